"""Changing the schedule of a run: on purpose, or because a restored state disagrees."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, Literal, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.joins import as_schedule
from jaxsched._core.errors import brief, suggest
from jaxsched._core.kinds import is_traced
from jaxsched._core.schedule import Schedule
from jaxsched._training import clocks
from jaxsched._training.counters import KEPT, OVERRIDDEN, ZERO, Counters
from jaxsched._training.differences import differences
from jaxsched._training.groups import map_groups, one_group
from jaxsched._training.signatures import holds_function
from jaxsched._training.state import (
    RATE,
    ScheduledState,
    Slot,
    build_state,
    read_counters,
    read_slots,
    readable,
    stored_like,
)
from jaxsched._training.surprises import surprises

State = TypeVar("State")

_POLICIES = ("match", "checkpoint", "override")


def reschedule(
    opt_state: State,
    schedule: Schedule | None = None,
    *,
    group: Hashable | None = None,
    **schedules: Schedule,
) -> State:
    """A copy of the state with another schedule in force, on the same clock.

    `schedules` are other scheduled arguments, such as `weight_decay`. A schedule of the same
    structure does not retrace the step. A jump of more than 1% at the next update is a warning.
    """
    state = one_group(opt_state, group, "reschedule")
    slots, counters = read_slots(state), read_counters(state)
    given = _given(schedule, schedules, slots, "reschedule")
    if not given:
        raise TypeError("reschedule: no schedule is given: pass the one to put in force.")
    if RATE in given and not is_traced(counters):
        clocks.check_fits(int(counters.clock), given[RATE], "reschedule")
    changed = {name: _replaced(slots[name], new, "reschedule") for name, new in given.items()}
    if not is_traced((state.counters, state.schedules, given)):
        for message in surprises(slots, slots | changed, counters, readable(state.rate)):
            warnings.warn(message, stacklevel=2)
    return _with(opt_state, state, slots | changed, counters, given.get(RATE))


def resume(
    opt_state: State,
    schedule: Schedule,
    *,
    policy: Literal["match", "checkpoint", "override"] = "match",
    group: Hashable | None = None,
    **schedules: Schedule,
) -> State:
    """Settle a restored state against the schedules that the optimizer is now built with.

    With `"match"` any difference from the schedules as they were configured is an error. With
    `"checkpoint"` the saved ones win, and with `"override"` the given ones. The counts of steps and
    tokens always come from the checkpoint.
    """
    if policy not in _POLICIES:
        raise ValueError(f"resume: policy={brief(policy)} is unknown. {suggest(policy, _POLICIES)}")
    state = one_group(opt_state, group, "resume")
    if is_traced((state.counters, schedule, schedules)):
        raise TypeError(
            "resume: the state is traced: call it right after the restore, outside jit."
        )
    slots, counters = read_slots(state), read_counters(state)
    given = _given(schedule, schedules, slots, "resume")
    if missing := sorted(slots.keys() - given.keys()):
        raise TypeError(f"resume: {missing[0]} is scheduled too: pass it as {missing[0]}=....")

    if policy == "match":
        _require_match(slots, given)
        return opt_state
    settled = {name: Slot.fresh(new) for name, new in given.items()}
    for name, new in given.items():
        winner = slots[name].in_force if policy == "checkpoint" else new
        if policy == "checkpoint" or not holds_function(winner):
            settled[name] = _replaced(settled[name], winner, "resume")
    counters = counters._replace(resumed=KEPT)
    if policy == "override":
        counters = counters._replace(resumed=OVERRIDDEN, clock_changed=ZERO)
    return _with(opt_state, state, settled, counters, settled[RATE].in_force)


def _given(
    rate: Any, others: Mapping[str, Any], slots: Mapping[str, Slot], caller: str
) -> dict[str, Schedule]:
    if rate is not None and RATE in others:
        raise TypeError(f"{caller}: {RATE} is given twice: the schedule is the learning rate.")
    given = dict(others) if rate is None else {RATE: rate, **others}
    for name in given:
        if name not in slots:
            raise ValueError(
                f"{caller}: {name} is not scheduled in this state. {suggest(name, slots)}"
            )
        given[name] = as_schedule(given[name], caller, name)._require_single()
    return given


def _replaced(slot: Slot, replacement: Schedule, caller: str) -> Slot:
    if holds_function(replacement):
        raise TypeError(
            f"{caller}: the {type(replacement).__name__} holds a plain function, which an"
            " optimizer's state cannot hold. Build it from the catalogue or jaxsched.compat.optax."
        )
    return Slot(slot.configured, replacement, np.True_)


def _require_match(slots: Mapping[str, Slot], given: Mapping[str, Schedule]) -> None:
    found = [d for name in given for d in differences(slots[name].configured, given[name], name)]
    if found:
        raise ValueError(
            "resume: the schedule differs from the checkpoint's.\n"
            + "".join(f"  {line}\n" for line in found)
            + "Pass policy='checkpoint' to keep the saved one, or 'override' for the new one."
        )


def _with(
    opt_state: State,
    state: ScheduledState,
    slots: Mapping[str, Slot],
    counters: Counters,
    rate: Schedule | None,
) -> State:
    """`opt_state` with new slots and counters in the group `state`."""
    shown = readable(state.rate)
    if rate is not None:  # before the first update, the rate on show is the one that it will apply
        shown = jnp.where(counters.steps == 0, rate(0), shown)
    new, (numbers,) = build_state(shown, counters, slots), state.schedules.values()
    new = new._replace(
        rate=stored_like(state.rate, new.rate),
        counters=stored_like(state.counters, new.counters),
        schedules={key: stored_like(numbers, array) for key, array in new.schedules.items()},
    )
    return map_groups(lambda other: new if other is state else other, opt_state)
