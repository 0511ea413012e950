"""The subcommands."""

import inspect
import itertools
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import yaml

import jaxsched
from jaxsched._cli.arguments import StepCount
from jaxsched._cli.forecast import forecast
from jaxsched._cli.program import Program, version
from jaxsched._config import read_schedule, read_settings, split_at_sources
from jaxsched._report import Finding

_ROWS_AT_ONCE = 4096
_WIDEST = 100

_source = click.argument("source", metavar="FILE|CLASS")
_settings = click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
_key = click.option(
    "--key", metavar="A.B", help="Where the schedule is in a larger config: optimizer.schedule."
)
_total_steps = click.option(
    "--total-steps",
    type=StepCount(),
    help="The length of the run. By default, what the schedule suggests.",
)


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(version(), prog_name="jaxsched")
def main() -> None:
    """See a learning-rate schedule before you train with it.

    A schedule is a JSON, YAML or TOML file, or a class with its fields:

    \b
      jaxsched show WarmupCosine peak_value=3e-4 warmup_steps=2000 total_steps=1e5
    """


@main.command("list")
def list_catalogue() -> None:
    """List the schedules with their fields."""
    for name in jaxsched.__all__:
        cls = getattr(jaxsched, name)
        if cls is jaxsched.Phase or (inspect.isclass(cls) and jaxsched.Schedule in cls.__mro__[1:]):
            fields = ", ".join(map(str, inspect.signature(cls).parameters.values()))
            summary = " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())
            click.echo(f"{name}({fields})\n    {summary.replace('`', '')}")


@main.command()
@_source
@_settings
@_key
@_total_steps
def show(source: str, settings: tuple[str, ...], key: str | None, total_steps: int | None) -> None:
    """Print a schedule's phases, a chart and the findings."""
    schedule = read_schedule(source, settings, key)
    description = jaxsched.describe(schedule, total_steps)
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    has_braille = (sys.stdout.encoding or "").lower().startswith("utf")
    chart = description.chart(width, plain=not has_braille)
    click.echo(f"{schedule!r}\n\n{description}\n\n{chart}\n")
    for line in _verdict(jaxsched.check(schedule, total_steps), total_steps):
        click.echo(textwrap.fill(line, max(width, 40), subsequent_indent="  "))


@main.command()
@_source
@_settings
@_key
@_total_steps
@click.option("--log", metavar="FILE", help="A run's log, whose rates must be the schedule's.")
@click.option("--rate", metavar="NAME", help="The log's column or tag of the rates.")
@click.option("--step", metavar="NAME", help="The log's column or tag of the steps.")
@click.option("--accept", metavar="KIND", multiple=True, help="A kind of finding that you mean.")
def check(
    source: str,
    settings: tuple[str, ...],
    key: str | None,
    total_steps: int | None,
    log: str | None,
    rate: str | None,
    step: str | None,
    accept: tuple[str, ...],
) -> None:
    """Look for mistakes. The exit status is 1 if there are findings."""
    if log is None and (rate or step):
        raise click.UsageError("--rate and --step name columns of a log: give it with --log.")
    schedule = read_schedule(source, settings, key)
    run = None if log is None else jaxsched.read_log(log, loss=False, rate=rate, step=step)
    findings = jaxsched.check(schedule, total_steps, log=run, accept=accept)
    if run:
        click.echo(f"Compared the rates of {run.rate_name!r} up to step {run.rate_steps[-1]:,}.")
    click.echo("\n".join(_verdict(findings, total_steps)))
    click.get_current_context().exit(1 if findings else 0)


def _verdict(findings: Sequence[Finding], total_steps: int | None) -> list[str]:
    lines = [f"Finding: {each.message} [{each.kind}]" for each in findings] or ["No findings."]
    if total_steps is None:
        lines.append("Give --total-steps to check it against the length of your run.")
    return lines


@main.command()
@click.argument("words", nargs=-1, required=True, metavar="(FILE|CLASS [KEY=VALUE]...)...")
@_key
@click.option("-o", "--output", required=True, metavar="PICTURE", help="A .png, .svg or .pdf file.")
@_total_steps
@click.option("--log", is_flag=True, help="Use a logarithmic scale for the rate.")
def plot(
    words: tuple[str, ...], key: str | None, output: str, total_steps: int | None, log: bool
) -> None:
    """Draw schedules into one picture."""
    if not Path(output).suffix:  # matplotlib would add one, and write another file than was asked
        raise click.UsageError(f"{output!r} has no extension: end it in .png, .svg or .pdf.")
    groups = split_at_sources(words)
    stems = [Path(source).stem for source, *_ in groups]
    names = stems if len(set(stems)) == len(stems) else map(" ".join, groups)
    read = (read_schedule(source, settings, key) for source, *settings in groups)
    schedules = dict(zip(names, read, strict=True))
    os.environ["MPLBACKEND"] = "agg"  # no window, whatever the shell has set
    axes = jaxsched.plot(schedules, total_steps=total_steps, log=log)
    axes.figure.savefig(os.path.expanduser(output), dpi=150)


@main.command()
@_source
@_settings
@_key
@_total_steps
@click.option("--every", type=StepCount(), default=1, help="Print only every so many steps.")
def values(
    source: str, settings: tuple[str, ...], key: str | None, total_steps: int | None, every: int
) -> None:
    """Print the value at each step, as CSV."""
    schedule = read_schedule(source, settings, key)
    steps = range(0, total_steps or jaxsched.describe(schedule).total_steps, every)
    click.echo("step,value")
    for first in range(0, len(steps), _ROWS_AT_ONCE):
        block = steps[first : first + _ROWS_AT_ONCE]
        texts = np.asarray(schedule(np.resize(block, _ROWS_AT_ONCE))).astype(str)
        click.echo("\n".join(f"{step},{text}" for step, text in zip(block, texts, strict=False)))


@main.command()
@click.argument("framework")
@click.argument("file", metavar="FILE...")
@_settings
@click.option(
    "--format",
    "form",
    type=click.Choice(["json", "yaml", "python"]),
    default="json",
    show_default=True,
    help="A config, or the Python call.",
)
def convert(framework: str, file: str, settings: tuple[str, ...], form: str) -> None:
    """Translate another framework's settings into a schedule."""
    more = list(itertools.takewhile(lambda word: "=" not in word and Path(word).suffix, settings))
    files = [Path(name) for name in (file, *more)]
    schedule = jaxsched.convert(framework, files, **read_settings(settings[len(more) :]))
    if form == "python":
        click.echo(repr(schedule))
    elif form == "yaml":
        click.echo(yaml.safe_dump(jaxsched.to_config(schedule), sort_keys=False), nl=False)
    else:
        click.echo(json.dumps(jaxsched.to_config(schedule), indent=2))


main.add_command(forecast)
