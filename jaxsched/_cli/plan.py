"""`jaxsched plan`: the segments that a grid of schedules needs, for any trainer."""

import inspect
import itertools
import json
import math
from collections.abc import Sequence

import click

import jaxsched
from jaxsched._batches import Plan
from jaxsched._cli.commands import StepCount
from jaxsched._config import read_schedule, read_settings
from jaxsched._core import Children, NumberList, Schedule, fields_of, split_name
from jaxsched._files import Data

_MOST_RUNS = 10_000


@click.command()
@click.argument("source", metavar="FILE|CLASS|-")
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE|KEY=[A,B,C]]...")
@click.option(
    "--key", metavar="A.B", help="Where the schedule is in a larger config: optimizer.schedule."
)
@click.option(
    "--total-steps",
    type=StepCount(),
    help="The length of every run. By default, each lasts until its schedule ends.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json"]),
    default="table",
    show_default=True,
    help="JSON has each segment's schedule as a config.",
)
def plan(
    source: str, settings: tuple[str, ...], key: str | None, total_steps: int | None, form: str
) -> None:
    """Show how to train a grid of schedules, with each common start trained once.

    The schedule comes from a config file, from the name of a class, or with - from a config on
    standard input. A setting with a list of values is an axis of the grid. For a field that is
    itself a list, give a list of lists.
    """
    schedules = _grid(source, settings, key)
    try:
        planned = jaxsched.plan(jaxsched.stack(schedules), total_steps)
    except ValueError as error:
        fix = "Pass steps=, a length or one for each run."
        raise ValueError(str(error).replace(fix, "Give --total-steps.")) from None
    if form == "json":
        click.echo(json.dumps(_as_data(planned, schedules), indent=2))
    else:
        click.echo(planned)
        click.echo("\nThe schedule of each run:")
        click.echo("\n".join(f"{run:>4}  {schedule!r}" for run, schedule in enumerate(schedules)))


def _grid(source: str, settings: Sequence[str], key: str | None) -> list[Schedule]:
    """A schedule for each combination of the settings, with the last axis changing fastest."""
    axes = []
    for word, (name, value) in zip(settings, read_settings(settings).items(), strict=True):
        if not (isinstance(value, list) and _is_axis(name, value)):
            axes.append([word])
        elif value:
            axes.append([f"{name}={x if isinstance(x, str) else json.dumps(x)}" for x in value])
        else:
            raise click.UsageError(f"The axis {name} is empty: give at least one value.")
    if (count := math.prod(map(len, axes))) > _MOST_RUNS:
        raise click.UsageError(f"The grid has {count:,} runs, and the limit is {_MOST_RUNS:,}.")
    return [read_schedule(source, words, key) for words in itertools.product(*axes)]


def _is_axis(name: str, items: list[Data]) -> bool:
    """`boundaries=[10,20]` is one value, because that field is a list. `[[10],[20]]` is two."""
    public = (getattr(jaxsched, each) for each in jaxsched.__all__)
    classes = [each for each in public if inspect.isclass(each) and issubclass(each, Schedule)]
    is_list_field = any(
        field.name == split_name(name)[-1] and isinstance(field.kind, NumberList | Children)
        for cls in classes
        for field in fields_of(cls).values()
    )
    return not is_list_field or any(isinstance(item, list) for item in items)


def _as_data(planned: Plan, schedules: Sequence[Schedule]) -> dict[str, object]:
    configs = list(map(jaxsched.to_config, schedules))
    return {
        "updates": planned.updates,
        "separate_updates": planned.separate_updates,
        "runs": configs,
        "segments": [x._asdict() | {"schedule": configs[x.run]} for x in planned],
    }
