"""The subcommands: their arguments, and what they print."""

import inspect
import io
import itertools
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click
import numpy as np

import jaxsched
from jaxsched._cli.log_options import updates_per_step_option, where_option
from jaxsched._config import read_schedule, read_settings, split_at_sources
from jaxsched._convert import Framework
from jaxsched._files import as_path, format_data, read_number, write_whole
from jaxsched._report import Finding, FindingKind

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS_AT_ONCE = 4096  # `values` computes and prints this many at a time
_MAX_WIDTH = 100  # of what `show` prints, in characters


class StepCount(click.ParamType):
    """A whole number of at least 1, in any spelling: `100000`, `100_000`, `1e5`."""

    name = "count"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        number = read_number(value)
        if not (isinstance(number, int | float) and 1 <= number <= 2**53 and number % 1 == 0):
            self.fail(f"{value!r} is not a whole number from 1 to 2**53, such as 1000 or 1e5.")
        return int(number)


# The arguments and options that several commands take.
_source = click.argument("source", metavar="FILE|CLASS|-")
_settings = click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
_key = click.option(
    "--key", metavar="A.B", help="Where the schedule is in a larger config: optimizer.schedule."
)
_total_steps = click.option(
    "--total-steps",
    type=StepCount(),
    help="The length of the run. By default, what the schedule suggests.",
)


@click.command("list")
def list_catalogue() -> None:
    """List the schedules with their fields."""
    for name in jaxsched.__all__:
        cls = getattr(jaxsched, name)
        is_schedule = inspect.isclass(cls) and issubclass(cls, jaxsched.Schedule)
        if (is_schedule and cls is not jaxsched.Schedule) or cls is jaxsched.Phase:
            fields = ", ".join(map(str, inspect.signature(cls).parameters.values()))
            first_paragraph = inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0]
            summary = " ".join(first_paragraph.split()).replace("`", "")
            click.echo(f"{name}({fields})\n    {summary}")


@click.command()
@_source
@_settings
@_key
@_total_steps
def show(source: str, settings: tuple[str, ...], key: str | None, total_steps: int | None) -> None:
    """Print a schedule's phases, a chart and the findings."""
    schedule = read_schedule(source, settings, key)
    description = jaxsched.describe(schedule, total_steps)
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    has_braille = (sys.stdout.encoding or "").lower().startswith("utf")
    chart = description.chart(width, plain=not has_braille)
    click.echo(f"{schedule!r}\n\n{description}\n\n{chart}\n")
    for line in _finding_lines(jaxsched.check(schedule, total_steps), total_steps):
        click.echo(textwrap.fill(line, max(width, 40), subsequent_indent="  "))


@click.command()
@_source
@_settings
@_key
@_total_steps
@click.option("--log", metavar="FILE", help="A run's log, whose rates must be the schedule's.")
@click.option("--rate", metavar="NAME", help="The log's column or tag of the rates.")
@click.option("--step", metavar="NAME", help="The log's column or tag of the steps.")
@updates_per_step_option
@where_option
@click.option("--accept", metavar="KIND", multiple=True, help="A kind of finding that you mean.")
def check(
    source: str,
    settings: tuple[str, ...],
    key: str | None,
    total_steps: int | None,
    log: str | None,
    rate: str | None,
    step: str | None,
    updates_per_step: float | None,
    where: dict[str, str],
    accept: tuple[FindingKind, ...],  # `jaxsched.check` refuses any other text
) -> None:
    """Look for mistakes. The exit status is 1 if there are findings."""
    if log is None and (rate or step):
        raise click.UsageError("--rate and --step name columns of a log: give it with --log.")
    if log is None and (updates_per_step is not None or where):
        raise click.UsageError("--updates-per-step and --where are for a log: give it with --log.")
    schedule = read_schedule(source, settings, key)
    logged = None
    if log is not None:
        logged = jaxsched.read_log(
            log, loss=False, rate=rate, step=step, updates_per_step=updates_per_step, where=where
        )
    findings = jaxsched.check(schedule, total_steps, log=logged, accept=accept)
    if logged:
        last_step = logged.rate_steps[-1]
        click.echo(f"Compared the rates of {logged.rate_name!r} up to step {last_step:,}.")
    click.echo("\n".join(_finding_lines(findings, total_steps)))
    click.get_current_context().exit(1 if findings else 0)


def _finding_lines(findings: Sequence[Finding], total_steps: int | None) -> list[str]:
    lines = [f"Finding: {each.message} [{each.kind}]" for each in findings] or ["No findings."]
    if total_steps is None:
        lines.append("Give --total-steps to check it against the length of your run.")
    return lines


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="(FILE|CLASS|- [KEY=VALUE]...)...")
@_key
@click.option("-o", "--output", required=True, metavar="PICTURE", help="A .png, .svg or .pdf file.")
@_total_steps
@click.option("--log", is_flag=True, help="Use a logarithmic scale for the rate.")
def plot(
    words: tuple[str, ...], key: str | None, output: str, total_steps: int | None, log: bool
) -> None:
    """Draw schedules into one picture."""
    prepare_to_draw(output)
    groups = split_at_sources(words)
    # The legend shows the names of the files and classes. If two are the same, it shows all words.
    stems = [Path(source).stem for source, *_ in groups]
    names = stems if len(set(stems)) == len(stems) else map(" ".join, groups)
    schedules = {
        name: read_schedule(source, settings, key)
        for name, (source, *settings) in zip(names, groups, strict=True)
    }
    save_picture(jaxsched.plot(schedules, total_steps=total_steps, log=log), output)


@click.command()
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
        padded = np.resize(block, _ROWS_AT_ONCE)  # a shorter last block would be compiled anew
        texts = np.asarray(schedule(padded)).astype(str)
        click.echo("\n".join(f"{step},{text}" for step, text in zip(block, texts, strict=False)))


@click.command()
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
    # click allows only one argument of variable length, so any further files lead `settings`.
    more_files = list(itertools.takewhile(_looks_like_a_file, settings))
    files = [Path(name) for name in (file, *more_files)]
    overrides = read_settings(settings[len(more_files) :])
    # `convert` itself refuses an unknown framework, and suggests the nearest name.
    schedule = jaxsched.convert(cast(Framework, framework), files, **overrides)
    if form == "python":
        click.echo(repr(schedule))
    else:
        click.echo(format_data(jaxsched.to_config(schedule), f".{form}"), nl=False)


def _looks_like_a_file(word: str) -> bool:
    return "=" not in word and bool(Path(word).suffix)


def prepare_to_draw(output: str) -> None:
    """Check the picture's name before any long work, and keep matplotlib from opening a window."""
    if not Path(output).suffix:  # matplotlib would add one, and so write to another file
        raise click.UsageError(f"{output!r} has no extension: end it in .png, .svg or .pdf.")
    os.environ["MPLBACKEND"] = "agg"


def save_picture(axes: "Axes", output: str) -> None:
    figure = cast("Figure", axes.figure)  # never a subfigure, since `plot` made the axes itself
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(output).suffix[1:], dpi=150)
    write_whole(as_path(output), picture.getvalue())


COMMANDS = [list_catalogue, show, check, plot, values, convert]
