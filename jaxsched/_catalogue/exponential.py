"""Decays by a constant factor."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsched._catalogue.warmup import WarmedUp
from jaxsched._core.curves import at_least, at_most
from jaxsched._core.numbers import Count, PositiveCount, Rate, Value
from jaxsched._core.operands import chosen, log_of
from jaxsched._core.position import Position, gap, to_float
from jaxsched._core.stages import HOLD, Stage


class ExponentialDecay(WarmedUp):
    """A linear warmup, then a factor of `decay_rate` every `decay_steps`, down to `min_value`.

    After the warmup: `max(min_value, peak_value * decay_rate**p)`, where `p` is the number of
    `decay_steps` since the warmup, rounded down if `staircase`. The warmup is not clamped.

    >>> schedule = js.ExponentialDecay(peak_value=1, decay_steps=10, decay_rate=0.5, staircase=True)
    >>> schedule([9, 10]).tolist()
    [1.0, 0.5]
    """

    decay_steps: PositiveCount
    decay_rate: Rate
    staircase: bool = False
    min_value: Value = 0

    def _after_warmup(self, step: Position) -> Any:
        def decayed(staircase: bool) -> jax.Array:
            if staircase:
                stairs, _ = divmod(step - self.warmup_steps, self.decay_steps)
                exponent = to_float(stairs) * log_of(self.decay_rate)
            else:
                elapsed = at_least(gap(step, self.warmup_steps), 0)
                exponent = elapsed * (log_of(self.decay_rate) / to_float(self.decay_steps))
            return at_least(self.peak_value * jnp.exp(exponent), self.min_value)

        return chosen(self.staircase).select(decayed)

    def _stages(self) -> list[Stage]:
        if self.staircase:
            return self._warmup_then("staircase", period=self.decay_steps)
        return self._warmup_then("exponential")


class ThreeStage(WarmedUp):
    """A linear warmup, a decay by `decay_rate` over `decay_steps`, then `end_value`.

    The decay arrives at `peak_value * decay_rate`, so any other `end_value` is a jump.

    >>> schedule = js.ThreeStage(peak_value=1, decay_steps=2, decay_rate=0.25, end_value=0.125)
    >>> schedule([0, 1, 2]).tolist()
    [1.0, 0.5, 0.125]
    """

    decay_steps: Count
    decay_rate: Rate
    end_value: Value

    def _after_warmup(self, step: Position) -> Any:
        length = to_float(self.decay_steps)
        elapsed = at_most(at_least(gap(step, self.warmup_steps), 0), length)
        exponent = elapsed * (log_of(self.decay_rate) / jnp.where(length > 0, length, 1))
        stop = Position.of(self.warmup_steps) + self.decay_steps
        return jnp.where(step < stop, self.peak_value * jnp.exp(exponent), self.end_value)

    def _stages(self) -> list[Stage]:
        end = self.warmup_steps + self.decay_steps
        return [*self._warmup_then("exponential"), Stage(end, HOLD)]
