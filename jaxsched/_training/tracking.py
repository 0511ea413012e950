"""Counting tokens into an optimizer's state, and reading its rate and progress."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.kinds import is_traced
from jaxsched._training.clocks import BY_STEPS
from jaxsched._training.counters import Counters
from jaxsched._training.groups import groups_in, map_groups, one_group
from jaxsched._training.state import ScheduledState, read_counters, unwrapped
from jaxsched._training.tokens import MOST_IN_A_RUN, Tokens

State = TypeVar("State")


class Progress(NamedTuple):
    """The finished updates, and their tokens."""

    steps: int
    tokens: int


def consume(opt_state: State, tokens: Any) -> State:
    """A copy of the state that has counted `tokens` toward the next update, in every group.

    Call it before each `update`, for micro-batches too. An update's rate comes from the tokens of
    the updates before it. On the step clock it only counts.
    """
    count = Tokens.checked(tokens, "consume: tokens")
    valid = jnp.isfinite(tokens) & (tokens >= 0) if is_traced(tokens) else np.True_
    for state in groups_in(opt_state, "consume").values():
        # Only huge counts can fill the counter, and reading it would stall the device.
        if not is_traced((count, state.counters)) and count.high:
            _check_room(read_counters(state), count)

    def add(state: ScheduledState) -> ScheduledState:
        counters = jax.tree.map(lambda words: _add_pending(words, count, valid), state.counters)
        return state._replace(counters=counters)

    return map_groups(add, opt_state)


def learning_rate(opt_state: Any, group: Hashable | None = None) -> jax.Array:
    """The rate that the last update applied, or `schedule(0)` before the first. Works in `jit`."""
    state = one_group(opt_state, group, "learning_rate")
    _warn_about_the_clock(state)
    return jnp.asarray(unwrapped(state.rate))


def learning_rates(opt_state: Any) -> dict[Hashable, jax.Array]:
    """`learning_rate` of every group, by label. A group without a label is `"default"`."""
    groups = groups_in(opt_state, "learning_rates")
    for state in groups.values():
        _warn_about_the_clock(state)
    return {name: jnp.asarray(unwrapped(state.rate)) for name, state in groups.items()}


def progress(opt_state: Any, group: Hashable | None = None) -> Progress:
    """`.steps` and `.tokens` of the finished updates, as exact Python ints."""
    state = one_group(opt_state, group, "progress")
    if is_traced(state.counters):
        raise TypeError("progress: it gives Python ints, so call it outside jit, scan and vmap.")
    _warn_about_the_clock(state)
    counters = read_counters(state)
    return Progress(counters.steps.tolist(), counters.tokens.as_int())


@jax.jit
def _add_pending(words: jax.Array, count: Tokens, valid: Any) -> jax.Array:
    counters = Counters.from_array(words)
    return counters._replace(
        pending=counters.pending.plus(count),
        consumed=jnp.ones_like(counters.consumed),
        miscounted=counters.miscounted | (~valid).astype(jnp.uint32),
    ).to_array()


def _check_room(counters: Counters, count: Tokens) -> None:
    parts = (counters.tokens, counters.pending, count)
    total = sum(max(np.array(part.as_int(), object).flat) for part in parts)
    if total > MOST_IN_A_RUN:
        raise ValueError(f"consume: {total:,} tokens are more than the 2**64 - 1 of a run.")


def _warn_about_the_clock(state: ScheduledState) -> None:
    if is_traced(state.counters):
        return
    counters = read_counters(state)
    if np.any(counters.clock_changed):
        warnings.warn(
            "This run was saved on another kind of clock than it has now, so its schedule may be"
            " read in the wrong unit. If that is meant, call resume with policy='override'.",
            stacklevel=3,
        )
    if np.any((counters.clock != BY_STEPS) & (counters.miscounted == 1)):
        warnings.warn(
            "This run is on a token clock, but an update had no valid count of tokens, so the"
            " schedule is behind. Call opt_state = jaxsched.consume(opt_state, tokens) before each"
            " update.",
            stacklevel=3,
        )
