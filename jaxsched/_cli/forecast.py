"""The `forecast` command: its arguments, and what it prints."""

import math
import warnings
from collections.abc import Sequence

import click

import jaxsched
from jaxsched._cli.commands import StepCount, prepare_to_draw, save_picture
from jaxsched._cli.log_options import updates_per_step_option, where_option
from jaxsched._core import length_of
from jaxsched.forecast import Law, _risks, fit


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option("--total-steps", type=StepCount(), required=True, help="The length of the long run.")
@click.option("--warmup-steps", type=StepCount(), help="Its warmup. By default, that of the logs.")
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
    help="For logs without rates: the schedule of each, in their order.",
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
    """Fit a law to the logs of short runs, and recommend a schedule for a long one."""
    if output:
        prepare_to_draw(output)
    if schedules and len(schedules) != len(logs):
        raise click.UsageError(f"Give --schedule once for each of the {len(logs)} logs, or never.")
    ranked = {file: jaxsched.load(file) for file in candidates}
    runs = [
        jaxsched.read_log(
            log, loss=loss, rate=rate, step=step, updates_per_step=updates_per_step, where=where
        )
        for log in logs
    ]
    law = fit(list(zip(map(jaxsched.load, schedules), runs, strict=True)) if schedules else runs)

    best = law.design(total_steps=total_steps, warmup_steps=warmup_steps)
    ranked["recommended"] = best
    click.echo(f"{law}\n\nRecommended for {total_steps:,} steps:\n{best!r}\n")
    rows = sorted(_ranking_row(law, name, each, total_steps) for name, each in ranked.items())
    click.echo(f"{'final loss':>10}  {'nine times in ten':^20}  schedule")
    click.echo("\n".join(line for _, line in rows))
    click.echo("\nThe recommendation was tuned on this law, so its forecast is too hopeful.")
    if save:
        jaxsched.save(best, save)
    if output:
        with warnings.catch_warnings(action="ignore"):  # they would repeat those of the ranking
            axes = law.plot(ranked, total_steps=total_steps)
        save_picture(axes, output)


def _ranking_row(
    law: Law, name: str, schedule: jaxsched.Schedule, total_steps: int
) -> tuple[float, str]:
    """The forecast of a schedule's final loss, by which rows are sorted, and the line to print."""
    # Catch the forecast's warnings, and give them again with the name of the schedule.
    with warnings.catch_warnings(record=True) as caught:
        loss = float(law.predict(schedule, total_steps))
    for warning in caught:
        warnings.warn(f"{name}: {warning.message}", stacklevel=1)
    with warnings.catch_warnings(action="ignore"):  # they would repeat those of `predict`
        low, high = law.interval(schedule, total_steps)
    name += _note_on_length(schedule, total_steps)
    if reasons := _risks(law, schedule, total_steps):
        name += f" (may diverge: {' and '.join(reasons)} than any that trained)"
    return loss, f"{loss:>10.4f}  {low:>8.4f} to {high:<8.4f}  {name}"


def _note_on_length(schedule: jaxsched.Schedule, total_steps: int) -> str:
    """A note for the ranking if the schedule ends before or after the run does, or else nothing."""
    length = float(length_of(schedule).updates)
    if not math.isfinite(length) or length == total_steps:
        return ""
    wording = "its total_steps is" if hasattr(schedule, "total_steps") else "it ends at step"
    return f" ({wording} {length:,.0f})"
