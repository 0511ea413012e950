"""Decays by a power of the step."""

import jax
import jax.numpy as jnp

from jaxsched._catalogue.warmup import WarmedUp, WarmupThenDecay
from jaxsched._core import (
    Count,
    Number,
    PositiveCount,
    PositiveSize,
    Schedule,
    Stage,
    Value,
    at_least,
    at_most,
    blend,
    distance_from_nearer_end,
    power_of_remaining,
    refuse,
)


class WarmupPolynomial(WarmupThenDecay):
    """A linear warmup, then `end_value + (peak_value - end_value) * (1 - p)**power`.

    `p` goes from 0 at the end of the warmup to 1 at `total_steps`.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.
        power: 1 is a line; above 1, the value falls sooner.

    >>> js.WarmupPolynomial(peak_value=1, total_steps=4, power=2)([0, 2, 4]).tolist()
    [1.0, 0.25, 0.0]
    """

    power: Value

    def _after_warmup(self, step: jax.Array) -> Number:
        distance, from_start = distance_from_nearer_end(step, self.warmup_steps, self.total_steps)
        left = jnp.where(from_start, 1 - distance, distance)
        return blend(self.end_value, self.peak_value, power_of_remaining(left, self.power))

    def _stages(self) -> list[Stage]:
        return self._stages_with_decay("polynomial")


class PolynomialCycles(Schedule):
    """A polynomial decay whose end moves out by `period_steps` each time the run passes it.

    `end_value + (peak_value - end_value) * (1 - step / T)**power`, where `T` is the first multiple
    of `period_steps` that is not before the step. This is Keras's `PolynomialDecay(cycle=True)`.

    Args:
        peak_value: the value at step 0.
        period_steps: the length of the first decay.
        power: 1 is a line.
        end_value: where each decay arrives.

    >>> js.PolynomialCycles(peak_value=1, period_steps=2, power=1)(range(5)).tolist()
    [1.0, 0.5, 0.0, 0.25, 0.0]
    """

    peak_value: Value
    period_steps: PositiveCount
    power: Value
    end_value: Value = 0

    def formula(self, step: jax.Array) -> Number:
        offset = step % self.period_steps
        ahead = jnp.where((offset > 0) | (step <= 0), self.period_steps - offset, 0)
        left = ahead / (step + ahead)
        return blend(self.end_value, self.peak_value, power_of_remaining(left, self.power))

    def _stages(self) -> list[Stage]:
        later = Stage(self.period_steps, "polynomial cycles", jump=True, period=self.period_steps)
        return [Stage(0, "polynomial"), later]


class PowerLaw(WarmedUp):
    """A linear warmup, then `peak_value * (1 + t / timescale)**-power`, down to `min_value`.

    `t` is the number of steps since the warmup. The run's length need not be known.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        timescale: the steps after the warmup in which the value falls by `2**power`.
        power: the exponent of the decay.
        min_value: the least value after the warmup.

    >>> js.PowerLaw(peak_value=1, timescale=10, power=1)([0, 10, 30]).tolist()
    [1.0, 0.5, 0.25]
    """

    timescale: PositiveCount
    power: Value
    min_value: Value = 0

    def _after_warmup(self, step: jax.Array) -> Number:
        elapsed = at_least(step - self.warmup_steps, 0)
        factor = (1 + elapsed / self.timescale) ** -self.power
        return at_least(self.peak_value * factor, self.min_value)

    def _stages(self) -> list[Stage]:
        return self._warmup_then("power law")


class InverseSqrt(WarmedUp):
    """`PowerLaw` with a power of 1/2. `timescale` defaults to `warmup_steps`.

    With that default, the value after the warmup is `peak_value * sqrt(warmup_steps / step)`.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        timescale: the steps after the warmup in which the value falls by `sqrt(2)`.
        min_value: the least value after the warmup.

    >>> js.InverseSqrt(peak_value=1, warmup_steps=4)([2, 4, 16]).tolist()
    [0.5, 1.0, 0.5]
    """

    timescale: PositiveCount | None = None
    min_value: Value = 0

    def __check_init__(self) -> None:
        if self.timescale is None and self.warmup_steps == 0:
            refuse(self, "timescale", "has no warmup to default to: give a timescale.")

    def _after_warmup(self, step: jax.Array) -> Number:
        elapsed = at_least(step - self.warmup_steps, 0)
        timescale = self.warmup_steps if self.timescale is None else self.timescale
        root = jnp.sqrt(1 + elapsed / jnp.where(timescale > 0, timescale, 1))
        return jnp.where(timescale > 0, at_least(self.peak_value / root, self.min_value), jnp.nan)

    def _stages(self) -> list[Stage]:
        return self._warmup_then("inverse sqrt")


class Noam(Schedule):
    """The Transformer's schedule: a linear warmup, then the inverse square root of the step.

    With `n = step + offset`: `scale * d_model**-0.5 * min(n**-0.5, n * warmup_steps**-1.5)`, at
    most `max_value`, and 0 at `n = 0`. Vaswani et al., 2017, arXiv:1706.03762.

    Args:
        d_model: the width of the model.
        warmup_steps: the length of the warmup.
        scale: a factor on every value.
        offset: the steps to add to each step.
        max_value: the greatest value, or None for no limit.

    >>> js.Noam(d_model=4, warmup_steps=4)([0, 2, 4, 16]).tolist()
    [0.0, 0.125, 0.25, 0.125]
    """

    d_model: PositiveSize
    warmup_steps: Count = 4000
    scale: Value = 1
    offset: Count = 0
    max_value: Value | None = None

    def formula(self, step: jax.Array) -> Number:
        n, warmup = step + self.offset, self.warmup_steps
        # During the warmup this is n / warmup**1.5, and from its end n / n**1.5.
        later = jnp.where(n < warmup, warmup, jnp.where(n > 0, n, 1))
        shape: jax.Array = n / later / jnp.sqrt(later)
        value = self.scale / jnp.sqrt(self.d_model) * shape
        return value if self.max_value is None else at_most(value, self.max_value)

    def _stages(self) -> list[Stage]:
        return [Stage(0, "linear"), Stage(self.warmup_steps - self.offset, "inverse sqrt")]
