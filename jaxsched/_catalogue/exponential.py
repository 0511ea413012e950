"""Decays by a constant factor."""

import jax
import jax.numpy as jnp

from jaxsched._catalogue.warmup import WarmedUp
from jaxsched._core import HOLD, Count, Number, PositiveCount, Rate, Stage, Value, at_least, at_most


class ExponentialDecay(WarmedUp):
    """A linear warmup, then a factor of `decay_rate` every `decay_steps`, down to `min_value`.

    After the warmup: `max(min_value, peak_value * decay_rate**p)`, where `p` is the number of
    `decay_steps` since the warmup, rounded down if `staircase`. The warmup is not clamped.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        decay_steps: the steps in which the value changes by `decay_rate`.
        decay_rate: the factor, such as 0.5.
        staircase: whether the value changes only every `decay_steps`.
        min_value: the least value after the warmup.

    >>> schedule = js.ExponentialDecay(peak_value=1, decay_steps=10, decay_rate=0.5, staircase=True)
    >>> schedule([9, 10]).tolist()
    [1.0, 0.5]
    """

    decay_steps: PositiveCount
    decay_rate: Rate
    staircase: bool = False
    min_value: Value = 0

    def _after_warmup(self, step: jax.Array) -> Number:
        elapsed = at_least(step - self.warmup_steps, 0)
        if self.staircase:
            exponent = (elapsed // self.decay_steps) * jnp.log(self.decay_rate)
        else:
            exponent = elapsed * (jnp.log(self.decay_rate) / self.decay_steps)
        return at_least(self.peak_value * jnp.exp(exponent), self.min_value)

    def _stages(self) -> list[Stage]:
        if self.staircase:
            return self._warmup_then("staircase", period=self.decay_steps)
        return self._warmup_then("exponential")


class ThreeStage(WarmedUp):
    """A linear warmup, a decay by `decay_rate` over `decay_steps`, then `end_value`.

    The decay arrives at `peak_value * decay_rate`, so any other `end_value` is a jump.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        decay_steps: the steps in which the value changes by `decay_rate`.
        decay_rate: the factor, such as 0.5.
        end_value: the value after the decay.

    >>> schedule = js.ThreeStage(peak_value=1, decay_steps=2, decay_rate=0.25, end_value=0.125)
    >>> schedule([0, 1, 2]).tolist()
    [1.0, 0.5, 0.125]
    """

    decay_steps: Count
    decay_rate: Rate
    end_value: Value

    def _after_warmup(self, step: jax.Array) -> Number:
        length, stop = self.decay_steps, self.warmup_steps + self.decay_steps
        elapsed = at_most(at_least(step - self.warmup_steps, 0), length)
        exponent = elapsed * (jnp.log(self.decay_rate) / jnp.where(length > 0, length, 1))
        return jnp.where(step < stop, self.peak_value * jnp.exp(exponent), self.end_value)

    def _stages(self) -> list[Stage]:
        end = self.warmup_steps + self.decay_steps
        return [*self._warmup_then("exponential"), Stage(end, HOLD)]
