"""Megatron's classic schedule."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxsched._core import HOLD, Count, Number, Schedule, Stage, Value, at_least, interpolate

_HALVING = -0.693  # the original's rounding of log(1/2)


class Annealing(Schedule):
    """A linear warmup from 0, then a decay toward 0 that `min_value` cuts off.

    Unlike in `WarmupCosine`, the floor clamps the curve and does not rescale it. The step
    `warmup_steps` still belongs to the warmup, and `min_value` follows after `total_steps`.
    `"exponential"` halves the peak over the whole decay.

    Args:
        peak_value: the value at the end of the warmup.
        total_steps: the length of the run, warmup included.
        warmup_steps: the length of the warmup.
        style: the shape of the decay.
        min_value: the least value after the warmup.

    >>> js.Annealing(peak_value=1, total_steps=4, min_value=0.5)([0, 1, 3, 5]).tolist()
    [1.0, 0.75, 0.5, 0.5]
    """

    peak_value: Value
    total_steps: Count
    warmup_steps: Count = 0
    style: Literal["linear", "cosine", "exponential", "constant"] = "linear"
    min_value: Value = 0

    def formula(self, step: jax.Array) -> Number:
        peak, warmup, total = self.peak_value, self.warmup_steps, self.total_steps
        if self.style == "constant":
            factor: Number = 1
        elif self.style == "exponential":
            factor = jnp.exp(interpolate(step, start=warmup, stop=total, begin=0, end=_HALVING))
        else:
            factor = interpolate(step, start=warmup, stop=total, begin=1, end=0, curve=self.style)
        falling = jnp.where(step > total, self.min_value, at_least(peak * factor, self.min_value))
        rising = interpolate(step, stop=warmup, begin=0, end=peak)
        return jnp.where((warmup > 0) & (step <= warmup), rising, falling)

    def _stages(self) -> list[Stage]:
        warmup, arrives = self.warmup_steps, self.style in ("linear", "cosine")
        end = max(warmup, self.total_steps) + (0 if arrives else 1)
        return [Stage(0, "linear"), Stage(warmup, self.style), Stage(end, HOLD)]
