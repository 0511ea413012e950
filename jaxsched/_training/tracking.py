"""Counting tokens into an optimizer's state, and reading its rate and progress."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import Constant, Cooldown, Join
from jaxsched._core import (
    Array,
    Number,
    Position,
    Schedule,
    Steps,
    as_decimal,
    from_leaves,
    is_traced,
)
from jaxsched._training import clocks
from jaxsched._training.counters import ONE, Counters
from jaxsched._training.format_1 import current
from jaxsched._training.groups import State, chosen_groups, groups_in, map_groups, one_group
from jaxsched._training.reading import read_counters, read_outlines, read_run, read_value
from jaxsched._training.run import Run
from jaxsched._training.slots import RATE, Slot
from jaxsched._training.state import ScheduledState
from jaxsched._training.table import with_header
from jaxsched._training.tokens import MOST_IN_A_RUN, Tokens


class Progress(NamedTuple):
    """The finished updates, and their tokens."""

    steps: int
    tokens: int


def consume(opt_state: State, tokens: Number) -> State:
    """A copy of the state that has counted `tokens` toward the next update, in every group.

    Call it before each `update`, for micro-batches too. An update's rate comes from the tokens of
    the updates before it. On the step clock it only counts.

    One call may carry 2**53 tokens, or what a traced dtype holds, and the whole run 2**64 - 1. The
    tokens of a rejected update (`apply_if_finite`) count toward the next accepted one. A traced
    count that is negative, fractional or not finite is a warning when the state is next read
    outside `jit`. On a token clock, so is an update without `consume`.

    Args:
        opt_state: any state with `scheduled` in it.
        tokens: a whole number, which may be traced. Across devices, give their sum.
    """
    count = Tokens.checked(tokens, "consume: tokens")
    valid = Tokens.is_valid(tokens)
    for state in groups_in(opt_state, "consume").values():
        # Only huge counts can fill the counter, and reading it would stall the device.
        if not is_traced((count, state.counters)) and count.high:
            _check_room(read_counters(state), count)

    def add(state: ScheduledState) -> ScheduledState:
        state = current(state)
        counters = jax.tree.map(lambda words: _add_pending(words, count, valid), state.counters)
        return state._replace(counters=counters)

    return map_groups(add, opt_state)


def learning_rate(opt_state: Any, group: Hashable | None = None) -> jax.Array:
    """The rate that the last update applied, or `schedule(0)` before the first. Works in `jit`.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several.
    """
    state = one_group(opt_state, group, "learning_rate")
    return read_value(state, RATE, _checked_counters(state).fault)


def learning_rates(opt_state: Any) -> dict[Hashable, jax.Array]:
    """`learning_rate` of every group, by label. A group without a label is `"default"`.

    Args:
        opt_state: any state with `scheduled` in it.
    """
    rates = {}
    for label, state in groups_in(opt_state, "learning_rates").items():
        rates[label] = read_value(state, RATE, _checked_counters(state).fault)
    return rates


def hyperparameters(opt_state: Any, group: Hashable | None = None) -> dict[str, jax.Array]:
    """The value last applied of every scheduled argument, by name. Works in `jit`.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several.
    """
    state = one_group(opt_state, group, "hyperparameters")
    fault = _checked_counters(state).fault
    return {name: read_value(state, name, fault) for name in read_outlines(state)}


def progress(opt_state: Any, group: Hashable | None = None) -> Progress:
    """`.steps` and `.tokens` of the finished updates, as exact Python ints.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several and their counts differ.
    """
    found = {}
    for label, state in chosen_groups(opt_state, group, "progress").items():
        if is_traced(state.counters):
            raise TypeError(
                "progress: it gives Python ints, so call it outside jit, scan and vmap."
            )
        counters = _checked_counters(state)
        found[label] = Progress(cast(int, counters.steps.tolist()), counters.tokens.as_int())
    first, *others = found.values()
    if any(other != first for other in others):
        raise ValueError(f"progress: the groups disagree ({found}): pass one as group=.")
    return first


def in_force(opt_state: Any, group: Hashable | None = None) -> dict[str, Schedule]:
    """The schedules in force, by argument name. A cooldown shows as a `Cooldown`.

    A state cannot hold a plain function. In the learning rate, one that gives NaN stands in its
    place; another argument that is just a function is left out.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several.
    """
    state = one_group(opt_state, group, "in_force")
    if is_traced(state.counters):
        raise TypeError("in_force: the state is traced: call it outside jit, scan and vmap.")
    _checked_counters(state)
    run = read_run(state)
    return {name: _as_one_schedule(slot, run) for name, slot in run.slots.items()}


def _as_one_schedule(slot: Slot, run: Run) -> Schedule:
    schedule, cooling = slot.uncooled, slot.cooling
    if not (cooling and cooling.active):
        return schedule
    end, steps = cooling.end_value, cooling.steps
    if cooling.end_is_share:
        end = np.asarray(as_decimal(end) * as_decimal(np.float32(cooling.begin)), np.float32)
    if cooling.restarted:
        schedule = Join(
            [schedule, Constant(float(as_decimal(cooling.begin)))],
            boundaries=[Steps().decode(cooling.start)],
        )
    if cooling.in_tokens:
        steps = Position.on_host(
            clocks.steps_in(Steps().decode(steps), run.counters, run.slots[RATE])
        )
    leaves = {"schedule": schedule, "start_step": cooling.start, "steps": steps}
    return from_leaves(Cooldown, leaves | {"end_value": end, "curve": cooling.curve})


@jax.jit
def _add_pending(words: jax.Array, count: Tokens, valid: Array) -> jax.Array:
    if words.ndim > 2:
        return jax.vmap(_add_pending, (0, None, None))(words, count, valid)
    counters = read_counters(ScheduledState(None, None, words, None))
    counters = counters._replace(
        pending=counters.pending.plus(count),
        consumed=ONE,
        miscounted=counters.miscounted | (~valid).astype(jnp.uint32),
    )
    return with_header(words, jax.tree.leaves(counters))


def _check_room(counters: Counters, count: Tokens) -> None:
    parts = (counters.tokens, counters.pending, count)
    total = sum(max(np.array(part.as_int(), object).flat) for part in parts)
    if total > MOST_IN_A_RUN:
        raise ValueError(f"consume: {total:,} tokens are more than the 2**64 - 1 of a run.")


def _checked_counters(state: ScheduledState) -> Counters:
    """An update cannot warn from inside `jit`, so it leaves a flag for whoever reads the state."""
    counters = read_counters(state)
    if is_traced(counters):
        return counters
    if np.any(counters.ignored):
        warnings.warn(
            "A reschedule or cool_down had no effect on some value, because the optimizer is built"
            " with another schedule than the restored state was. Call resume, and repeat it.",
            stacklevel=3,
        )
    if np.any(counters.clock_changed):
        warnings.warn(
            "This run was saved on another kind of clock than it has now, so its schedule may be"
            " read in the wrong unit. If that is meant, call resume with policy='override'.",
            stacklevel=3,
        )
    if np.any(counters.miscounted):
        warnings.warn(
            "An update had no valid count of tokens: a traced one was negative, fractional or not"
            " finite, so the total is off. Give consume a whole number: a sum, not a mean.",
            stacklevel=3,
        )
    elif np.any((counters.clock != clocks.BY_STEPS) & (counters.uncounted == 1)):
        warnings.warn(
            "This run is on a token clock, but an update had no valid count of tokens, so the"
            " schedule is behind. Call opt_state = jaxsched.consume(opt_state, tokens) before each"
            " update.",
            stacklevel=3,
        )
    return counters
