"""What a user who changes a run's schedule probably does not mean."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator

from jaxsched._catalogue import Cooldown
from jaxsched._core import HOLD, Position, call_schedule, stages_of
from jaxsched._training import clocks
from jaxsched._training.groups import UNLABELLED
from jaxsched._training.run import Run, upcoming
from jaxsched._training.slots import RATE, Slot, is_rate

_JUMP = 0.01  # relative


def of_group(label: Hashable, notes: Iterable[str]) -> list[str]:
    return [note if label == UNLABELLED else f"In group {label!r}, {note}" for note in notes]


def about_a_change(old: Run, new: Run) -> Iterator[str]:
    yield from _jumps(old, new)
    before, after = (clocks.span_of(run.slots[RATE].uncooled) for run in (old, new))
    if after is None or (before and _number(before.total) == _number(after.total)):
        return
    if new.counters.clock == clocks.DECAY_BY_TOKENS:
        yield (
            "under DecayByTokens the run still ends at total_tokens, whatever total_steps is."
            " To end it sooner or later, use cool_down, or build the optimizer with another budget."
        )
    elif _number(after.total) < _number(after.warmup):
        yield (
            f"total_steps={_number(after.total):.10g} is inside the warmup, which will finish"
            " first. To cool down from the present rate, use cool_down."
        )


def left_out(run: Run, given: Collection[str]) -> Iterator[str]:
    """An optimizer with two rates, of which only one has changed."""
    cooling = run.slots[RATE].cooling
    unheld = () if cooling and cooling.active else run.unheld  # they follow a cooldown
    for name in (*run.slots, *unheld) if any(map(is_rate, given)) else ():
        if is_rate(name) and name not in given:
            yield f"{name} stays as it is. To cool all rates down, use cool_down."


def already_over(run: Run) -> Iterator[str]:
    slot = run.slots[RATE]
    position = clocks.position(int(run.counters.clock), run.counters, slot)
    now, end = _number(position), _end_of(slot, position)
    if slot.cooling and slot.cooling.active and slot.cooling.in_tokens:
        done = float(run.counters.tokens.beyond(slot.cooling.start_tokens))
        end = now if done >= _number(slot.cooling.steps) else None
    if end is not None and now >= end > 0:
        yield (
            f"the run is already over: its clock is at {now:,.0f}, and its schedule ends at"
            f" {end:,.0f}. To train on, override it with a longer one, or move the clock with"
            " set_progress."
        )


def _end_of(slot: Slot, position: Position) -> float | None:
    if slot.cooling and slot.cooling.active:
        return _number(slot.cooling.start) + _number(slot.cooling.steps)
    if isinstance(slot.uncooled, Cooldown):
        return float(slot.uncooled.start_step + slot.uncooled.steps)
    if span := clocks.span_of(slot.uncooled):
        return max(map(_number, span))
    last = stages_of(slot.uncooled)[-1]  # without a set length, a schedule ends if it rests at 0
    if last.curve in (HOLD, None) and call_schedule(slot.uncooled, position) == 0:
        return last.start
    return None


def _jumps(old: Run, new: Run) -> Iterator[str]:
    before_all, after_all = upcoming(old), upcoming(new)
    for name in filter(new.slots.__contains__, old.slots):
        before, after = float(before_all[name].value), float(after_all[name].value)
        if math.isnan(before):  # a plain function, of which the state has only the last value
            before = float(old.slots[name].value)
        if not math.isnan(before + after) and not math.isclose(before, after, rel_tol=_JUMP):
            yield (
                f"{name} jumps from {before:.4g} to {after:.4g} at step {old.counters.steps}."
                " Schedules count from the start of the run, not from now: give one that meets"
                " the old value there, or move the clock with set_progress."
            )


def _number(position: Position) -> float:
    return int(position.whole) + float(position.rest)
