"""The `forecast` command: its arguments, and what it prints."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import click

import jaxsched
from jaxsched._cli.commands import StepCount, prepare_to_draw, save_picture
from jaxsched._cli.log_options import updates_per_step_option, where_option
from jaxsched._core import length_of
from jaxsched.forecast import Law, _resolution, _risks, _run_in_progress, fit

_COOLDOWNS = (0.05, 0.1, 0.2)  # the lengths to show for a run in progress, over its steps so far
_HEADER = f"{'final loss':>10}  {'nine times in ten':^20}"


class _Forecast(NamedTuple):
    loss: float
    low: float
    high: float
    name: str

    def __str__(self) -> str:
        return f"{self.loss:>10.4f}  {self.low:>8.4f} to {self.high:<8.4f}  {self.name}"


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option("--total-steps", type=StepCount(), required=True, help="The length of the long run.")
@click.option("--warmup-steps", type=StepCount(), help="Its warmup. By default, that of the logs.")
@click.option(
    "--running", metavar="LOG", help="The long run so far, which may be of a larger model."
)
@click.option(
    "--candidate",
    "candidates",
    multiple=True,
    metavar="FILE",
    help="A schedule to rank; repeat it.",
)
@click.option(
    "--schedule",
    "schedules",
    multiple=True,
    metavar="FILE",
    help="For logs without rates: the schedule of each in their order, with --running's last.",
)
@click.option("--loss", metavar="NAME", help="The column or tag of the losses.")
@click.option("--rate", metavar="NAME", help="The column or tag of the learning rates.")
@click.option("--step", metavar="NAME", help="The column or tag of the steps.")
@updates_per_step_option
@where_option
@click.option("--save", metavar="FILE", help="Write the recommended schedule, as JSON or YAML.")
@click.option("-o", "--output", metavar="PICTURE", help="Draw into a .png, .svg or .pdf file.")
def forecast(
    logs: Sequence[str],
    total_steps: int,
    warmup_steps: int | None,
    running: str | None,
    candidates: Sequence[str],
    schedules: Sequence[str],
    loss: str | None,
    rate: str | None,
    step: str | None,
    updates_per_step: float | None,
    where: dict[str, str],
    save: str | None,
    output: str | None,
) -> None:
    """Fit a law to the logs of short runs, and recommend a schedule for a long one.

    With --running, say what the long run would reach if it cooled down now, and how best to end it.
    """
    if output:
        prepare_to_draw(output)
    if len(schedules) not in (0, len(logs), len(logs) + bool(running)):
        raise click.UsageError(
            f"Give --schedule once for each of the {len(logs)} logs, or never."
            + (" One more is that of --running." if running else "")
        )
    if running and warmup_steps:
        raise click.UsageError("The run of --running is past its warmup: omit --warmup-steps.")
    ranked = {file: jaxsched.load(file) for file in candidates}
    runs: list[object] = [
        jaxsched.read_log(
            log, loss=loss, rate=rate, step=step, updates_per_step=updates_per_step, where=where
        )
        for log in (*logs, *([running] if running else []))
    ]
    for index, file in enumerate(schedules):
        runs[index] = jaxsched.load(file), runs[index]

    law = fit(runs[: len(logs)])
    summary = str(law)
    if running:
        law = law.adapt(runs[-1])
        summary += f"\n\nAdapted to the run in progress:\n{law}"
    best = law.design(total_steps=total_steps, warmup_steps=warmup_steps)
    ranked["recommended"] = best
    click.echo(f"{summary}\n")
    _print_cooldowns(law)
    click.echo(f"Recommended for {total_steps:,} steps:\n{best!r}\n")
    _print_ranking(law, ranked, total_steps)
    if isinstance(best, jaxsched.Piecewise):
        click.echo("\nThe recommendation was tuned on this law, so its forecast is too hopeful.")
    else:
        click.echo("\nThe recommendation is a plain decay, as no other shape is clearly better.")
    if save:
        jaxsched.save(best, save)
    if output:
        with warnings.catch_warnings(action="ignore"):  # they would repeat those of the ranking
            axes = law.plot(ranked, total_steps=total_steps)
        save_picture(axes, output)


def _print_cooldowns(law: Law) -> None:
    """For a run in progress, print where cooldowns of a few lengths would end if they began now."""
    if not (running := _run_in_progress(law)):
        return
    click.echo(f"If it cools down now, at step {running.step:,}, along a line to 0:")
    click.echo(f"{_HEADER}  cooldown")
    for share in _COOLDOWNS:
        cooldown = running.cooldown(running.step, share)
        steps = int(cooldown.steps)
        name = f"{steps:,} steps, to step {running.step + steps:,}"
        click.echo(_forecast_of(law, name, cooldown, running.step + steps))
    click.echo()


def _print_ranking(law: Law, schedules: dict[str, jaxsched.Schedule], total_steps: int) -> None:
    """Print the schedules from the best on, and mark those whose order is not to be trusted."""
    ranking = sorted(_forecast_of(law, name, each, total_steps) for name, each in schedules.items())
    click.echo(f"{_HEADER}  schedule")
    for place, row in enumerate(ranking):
        notes = _notes_on(law, schedules[row.name], total_steps)
        close = [x for x in ranking[:place] if row.loss - x.loss < _resolution(law, x.loss)]
        if close:
            notes += f" (cannot be told apart from {close[0].name})"
        click.echo(f"{row}{notes}")


def _forecast_of(law: Law, name: str, schedule: jaxsched.Schedule, total_steps: int) -> _Forecast:
    # Catch the forecast's warnings, and give them again with the name of the schedule.
    with warnings.catch_warnings(record=True) as caught:
        loss = float(law.predict(schedule, total_steps))
    for warning in caught:
        warnings.warn(f"{name}: {warning.message}", stacklevel=1)
    with warnings.catch_warnings(action="ignore"):  # they would repeat those of `predict`
        low, high = law.interval(schedule, total_steps)
    return _Forecast(loss, float(low), float(high), name)


def _notes_on(law: Law, schedule: jaxsched.Schedule, total_steps: int) -> str:
    """What speaks against a schedule, whatever its forecast is."""
    notes, running = _note_on_length(schedule, total_steps), _run_in_progress(law)
    if running and running.departure(schedule):
        notes += " (too late: the run has used other rates)"
    if reasons := _risks(law, schedule, total_steps):
        notes += f" (may diverge: {' and '.join(reasons)} than any that trained)"
    return notes


def _note_on_length(schedule: jaxsched.Schedule, total_steps: int) -> str:
    """A note for the ranking if the schedule ends before or after the run does, or else nothing."""
    length = float(length_of(schedule).updates)
    if not math.isfinite(length) or length == total_steps:
        return ""
    wording = "its total_steps is" if hasattr(schedule, "total_steps") else "it ends at step"
    return f" ({wording} {length:,.0f})"
