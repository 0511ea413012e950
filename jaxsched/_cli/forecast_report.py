"""What the `forecast` command prints and draws: cooldowns, a recommendation and a ranking."""

import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import click

from jaxsched._catalogue import Cooldown, Piecewise
from jaxsched._core import Schedule, length_of
from jaxsched.forecast import Law, _plot_runs, _resolution, _risks, _run_in_progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COOLDOWNS_FROM_NOW = (0.05, 0.1, 0.2)  # their lengths, as fractions of the steps so far
_LATER_STARTS = 4
_RESCHEDULE = "    opt_state = js.reschedule(opt_state, js.load(FILE))"
_HEADER = f"{'final loss':>10}  {'nine times in ten':^20}"


class _Forecast(NamedTuple):
    loss: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.loss:>10.4f}  {self.low:>8.4f} to {self.high:<8.4f}"


def print_cooldowns(law: Law, total_steps: int | None) -> None:
    """For a run in progress, print where it would end if it cooled down now, or later."""
    if not (running := _run_in_progress(law)):
        return
    now = [running.cooldown(running.step, fraction) for fraction in _COOLDOWNS_FROM_NOW]
    _print_table(law, f"If it cools down now, at step {running.step:,}, along a line to 0:", now)
    cooldowns = running.cooldowns_until(total_steps or 2 * running.step, 1 + _LATER_STARTS)
    if later := [cooldown for cooldown in cooldowns if cooldown.start_step > running.step]:
        _print_table(law, "If it holds its present rate, and cools down later:", later)


def _print_table(law: Law, title: str, cooldowns: list[Cooldown]) -> None:
    click.echo(f"{title}\n{_HEADER}  cooldown")
    for cooldown in dict.fromkeys(cooldowns):  # where few steps are left, some are the same
        start, steps = int(cooldown.start_step), int(cooldown.steps)
        name = f"from step {start:,} for {steps:,} steps, to step {start + steps:,}"
        click.echo(f"{_forecast_of(law, name, cooldown, start + steps)}  {name}")
    click.echo()


def print_recommendation(law: Law, best: Schedule, total_steps: int) -> None:
    """Print the schedule. For a run in progress, print only what is still to be done."""
    click.echo(f"Recommended for {total_steps:,} steps:")
    running = _run_in_progress(law)
    if running and isinstance(best, Cooldown):
        _print_how_to_cool_down(best, running.step, total_steps)
    elif running and isinstance(best, Piecewise):
        click.echo(f"Follow straight lines between these rates:\n{'step':>12}  rate")
        for step, rate in zip(best.boundaries, best.values, strict=True):
            if step >= running.step:
                click.echo(f"{int(step):>12,}  {rate:.4g}")
        click.echo(f"Write that schedule with --save FILE, and put it in force:\n{_RESCHEDULE}")
    else:
        click.echo(repr(best))
    click.echo()


def _print_how_to_cool_down(best: Cooldown, now: int, total_steps: int) -> None:
    # The length comes from the run's own clock. The run may have gone on since its log was read,
    # and a log does not show whether its last step had been made or was about to be.
    curve = "" if best.curve == "linear" else f', curve="{best.curve}"'
    steps = f"{total_steps} - js.progress(opt_state).steps"
    call = f"    opt_state = js.cool_down(opt_state, steps={steps}{curve})"
    if (start := int(best.start_step)) == now:
        click.echo(f"Cool down now, at step {start:,}:\n{call}")
    else:
        click.echo(
            f"Hold the present rate, and cool down at step {start:,}:\n{call}\n"
            "If the run's schedule changes the rate before then, use --save FILE, and instead do"
            f" this now:\n{_RESCHEDULE}"
        )


def print_ranking(law: Law, schedules: Mapping[str, Schedule], total_steps: int) -> None:
    """Print the schedules from the best on, and mark those whose order is not to be trusted."""
    ends = {name: _last_step(schedule, total_steps) for name, schedule in schedules.items()}
    ranking = sorted((_forecast_of(law, x, schedules[x], ends[x]), x) for x in schedules)
    click.echo(f"{_HEADER}  {'at step':>11}  schedule")
    for place, (row, name) in enumerate(ranking):
        notes = _notes_on(law, schedules[name], total_steps)
        for better, better_name in ranking[:place]:
            if row.loss - better.loss < _resolution(law, better.loss):
                notes.append(f"cannot be told apart from {better_name}")
                break
        click.echo(f"{row}  {ends[name]:>11,}  {name}{''.join(f' ({note})' for note in notes)}")


def print_caveat(best: Schedule) -> None:
    if isinstance(best, Piecewise):
        click.echo("\nThe recommendation was tuned on this law, so its forecast is too hopeful.")
    else:
        click.echo("\nThe recommendation is a plain decay, as no other shape is clearly better.")


def picture(law: Law, schedules: Mapping[str, Schedule], total_steps: int | None) -> "Axes":
    """Draw each schedule as far as the step at which it is ranked."""
    runs = [(name, x, _last_step(x, total_steps)) for name, x in schedules.items() if total_steps]
    with warnings.catch_warnings(action="ignore"):  # they would repeat those of the tables
        return _plot_runs(law, runs, total_steps)


def _forecast_of(law: Law, name: str, schedule: Schedule, step: int) -> _Forecast:
    # Catch the forecast's warnings, and give them again with the name of the schedule.
    with warnings.catch_warnings(record=True) as caught:
        loss = float(law.predict(schedule, step))
    for warning in caught:
        warnings.warn(f"{name}: {warning.message}", stacklevel=1)
    with warnings.catch_warnings(action="ignore"):  # they would repeat those of `predict`
        low, high = law.interval(schedule, step)
    return _Forecast(loss, float(low), float(high))


def _last_step(schedule: Schedule, total_steps: int) -> int:
    """A run stops when its schedule ends, or when it has used up its steps.

    A schedule that ends on the last update, as MaxText's do, lasts for the whole run.
    """
    length = float(length_of(schedule).updates)
    return math.ceil(length) if length < total_steps - 1 else total_steps


def _notes_on(law: Law, schedule: Schedule, total_steps: int) -> list[str]:
    """What speaks against a schedule, whatever its forecast is."""
    notes, length = [], float(length_of(schedule).updates)
    if (end := _last_step(schedule, total_steps)) < total_steps:
        notes.append(f"a shorter run: it ends {total_steps - end:,} steps sooner")
    elif total_steps < length < math.inf:
        notes.append(f"cut off: it would end at step {length:,.0f}")
    if (running := _run_in_progress(law)) and running.departure(schedule):
        notes.append("too late: the run has used other rates")
    if reasons := _risks(law, schedule, end):
        notes.append(f"may diverge: {' and '.join(reasons)} than any that trained")
    return notes
