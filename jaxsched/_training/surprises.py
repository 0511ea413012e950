"""What a user who swaps a schedule in mid-run probably does not mean."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxsched._core.calling import call
from jaxsched._training import clocks
from jaxsched._training.counters import Counters
from jaxsched._training.signatures import holds_function
from jaxsched._training.state import RATE, Slot

_JUMP = 0.01  # relative


def surprises(
    old: Mapping[str, Slot], new: Mapping[str, Slot], counters: Counters, last_rate: Any
) -> Iterator[str]:
    yield from _jumps(old, new, counters, last_rate)
    before, after = old[RATE].in_force, new[RATE].in_force
    total, warmup = getattr(after, "total_steps", None), getattr(after, "warmup_steps", 0)
    if total is None or total == getattr(before, "total_steps", None):
        return
    if counters.clock == clocks.DECAY_BY_TOKENS:
        yield (
            "reschedule: under DecayByTokens the run still ends at total_tokens, whatever"
            " total_steps is. To end it sooner or later, build the optimizer with another budget."
        )
    elif total < warmup:
        yield (
            f"reschedule: total_steps={total} is inside the warmup, which will finish first."
            " To cool down from the present rate, use Cooldown."
        )


def _jumps(
    old: Mapping[str, Slot], new: Mapping[str, Slot], counters: Counters, last_rate: Any
) -> Iterator[str]:
    def value(slots: Mapping[str, Slot], name: str) -> float:
        on_device = jax.tree.map(jnp.asarray, counters)
        position = clocks.position(int(counters.clock), on_device, slots[RATE].in_force)
        return float(call(slots[name].in_force, position))

    for name in old:
        before, after = value(old, name), value(new, name)
        if name == RATE and holds_function(old[name].in_force):
            before = float(last_rate)
        if not math.isnan(before) and not math.isclose(before, after, rel_tol=_JUMP):
            yield (
                f"reschedule: {name} jumps from {before:.4g} to {after:.4g} at step"
                f" {counters.steps}. Schedules count from the start of the run, not from now."
            )
