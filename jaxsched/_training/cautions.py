"""What `reschedule` and `resume` point out: likely mistakes, and differences from a checkpoint.

Each `about_...` function yields the sentences of a warning or an error, and nothing if all is well.
They work only outside `jit`.
"""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

import jax
import numpy as np

from jaxsched._core import (
    HOLD,
    BoundField,
    Position,
    Schedule,
    brief,
    call_schedule,
    holds_function,
    is_record,
    length_of,
    own_fields,
    stages_of,
    without_derived,
)
from jaxsched._training.clocks import DECAY_BY_TOKENS
from jaxsched._training.functions import are_different, fingerprint
from jaxsched._training.groups import UNLABELLED
from jaxsched._training.run import RATE, Run, is_rate

_JUMP = 0.01  # a value jumps if it changes by more than this fraction
_LONGEST_LIST_SHOWN = 6  # `brief` cuts a longer list short, which could hide the difference


def in_group(label: Hashable, notes: Iterable[str]) -> list[str]:
    return [note if label == UNLABELLED else f"In group {label!r}, {note}" for note in notes]


def about_a_change(old: Run, new: Run) -> Iterator[str]:
    """Report values that would jump, and a new `total_steps` at which the run would not end."""
    yield from _about_jumps(old, new)
    before, after = (length_of(run.arguments[RATE].uncooled).span for run in (old, new))
    if after is None or (before and _as_float(before.total) == _as_float(after.total)):
        return
    if new.clock.kind == DECAY_BY_TOKENS:
        yield (
            "under DecayByTokens the run still ends at total_tokens, whatever total_steps is."
            " To end it sooner or later, use cool_down, or build the optimizer with another budget."
        )
    elif _as_float(after.total) < _as_float(after.warmup):
        yield (
            f"total_steps={_as_float(after.total):.10g} is inside the warmup, which will finish"
            " first. To cool down from the present rate, use cool_down."
        )


def _about_jumps(old: Run, new: Run) -> Iterator[str]:
    old_upcoming, new_upcoming = old.upcoming(), new.upcoming()
    for name in old.arguments:
        if name not in new.arguments:
            continue
        before, after = float(old_upcoming[name].value), float(new_upcoming[name].value)
        if math.isnan(before):  # a plain function, of which the state has only the last value
            before = float(old.arguments[name].value)
        if not math.isnan(before + after) and not math.isclose(before, after, rel_tol=_JUMP):
            yield (
                f"{name} jumps from {before:.4g} to {after:.4g} at step {old.clock.steps}."
                " Schedules count from the start of the run, not from now: give one that meets"
                " the old value there, or move the clock with set_progress."
            )


def about_rates_left_out(run: Run, changed: Collection[str]) -> Iterator[str]:
    """Report the learning rates that stay as they were, if another one has been changed."""
    if not any(map(is_rate, changed)):
        return
    names = list(run.arguments)
    if not run.arguments[RATE].active_cooldown:  # in a cooldown, external rates fall with it
        names += run.external_values
    for name in names:
        if is_rate(name) and name not in changed:
            yield f"{name} stays as it is. To cool all rates down, use cool_down."


def about_a_finished_run(run: Run) -> Iterator[str]:
    """Report a clock that has reached the end of the learning rate's schedule."""
    position = run.position()
    now, end = _as_float(position), _end_of(run, position)
    if end is not None and now >= end > 0:
        yield (
            f"the run is already over: its clock is at {now:,.0f}, and its schedule ends at"
            f" {end:,.0f}. To train on, override it with a longer one, or move the clock with"
            " set_progress."
        )


def _end_of(run: Run, now: Position) -> float | None:
    """The position at which the learning rate in force ends, or None if that is not known."""
    schedule, cooldown = run.arguments[RATE].uncooled, run.arguments[RATE].active_cooldown
    if cooldown and cooldown.in_tokens:
        # It ends at a count of tokens, so its last position is not known until it is over.
        elapsed = float(run.clock.tokens.beyond(cooldown.start_tokens))
        return _as_float(now) if elapsed >= _as_float(cooldown.length) else None
    if cooldown:
        return _as_float(cooldown.start) + _as_float(cooldown.length)
    length = length_of(schedule)
    if length.is_stated and math.isfinite(end := float(length.steps)):
        if length.span and end == _as_float(length.span.total):
            return max(end, _as_float(length.span.warmup))  # a warmup that is longer still finishes
        return end
    # The schedule states no length, as for a `Ramp`. The run is over only if the rate stays at 0.
    last = stages_of(schedule)[-1]
    if last.curve in (HOLD, None) and call_schedule(schedule, now) == 0:
        return last.start
    return None


def _as_float(position: Position) -> float:
    return int(position.whole) + float(position.rest)


def about_differences(run: Run, given: Mapping[str, Schedule]) -> Iterator[str]:
    """Report each difference between the given schedules and the run's configured ones."""
    differences = list(_about_fields(run, given))
    yield from differences
    functions = fingerprint(given, int(run.clock.kind))
    if not differences and are_different(run.setup.functions, functions):
        names = " or ".join(name for name, schedule in given.items() if holds_function(schedule))
        yield f"{names}: a plain function with other values than the checkpoint's"


def _about_fields(run: Run, given: Mapping[str, Schedule]) -> Iterator[str]:
    for name in run.arguments:
        if name not in given:
            yield f"{name}: scheduled in the checkpoint, not now"
    for name, schedule in given.items():
        if name in run.arguments:
            yield from _differences(run.arguments[name].configured, schedule, name)
        else:
            yield f"{name}: not scheduled in the checkpoint, but now"


def _differences(saved: object, given: object, path: str) -> Iterator[str]:
    """A line for each field that differs. Plain functions are not compared here."""
    if _class_name(saved) != _class_name(given):
        yield _difference(f"{path}.type", _class_name(saved), _class_name(given))
        return
    if not (is_record(saved) and is_record(given)):
        return
    for old, new in zip(own_fields(saved), own_fields(given), strict=True):
        field_path = f"{path}.{old.field.name}"
        old_children, new_children = old.children, new.children
        if len(old_children) != len(new_children):
            yield _difference(
                field_path, f"{len(old_children)} items", f"{len(new_children)} items"
            )
        for key, child in old_children.items():
            if key in new_children:
                index = "".join(f"[{number}]" for number in key[1:])
                yield from _differences(child, new_children[key], field_path + index)
        if not old_children and _numbers_in(old) != _numbers_in(new):
            yield from _different_values(field_path, old.value, new.value)


def _numbers_in(field: BoundField) -> list[object]:
    """The field's numbers, to compare: integers exactly, and floats rounded to float32."""
    leaves = map(np.asarray, jax.tree.leaves(without_derived(field.leaves)))
    return [(x.astype(np.float32) if x.dtype.kind == "f" else x).ravel().tolist() for x in leaves]


def _different_values(path: str, old: object, new: object) -> Iterator[str]:
    if (
        isinstance(old, tuple)
        and isinstance(new, tuple)
        and len(old) == len(new) > _LONGEST_LIST_SHOWN
    ):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            if old_item != new_item:
                yield _difference(f"{path}[{index}]", repr(old_item), repr(new_item))
    else:
        yield _difference(path, brief(old), brief(new))


def _class_name(schedule: object) -> str:
    return type(schedule).__name__ if is_record(schedule) else "a plain function"


def _difference(path: str, saved: str, given: str) -> str:
    return f"{path}: {saved} in the checkpoint, {given} now"
