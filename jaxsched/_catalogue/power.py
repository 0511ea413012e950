"""Decays by a power of the step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.warmup import WarmedUp, WarmedUpRun
from jaxsched._core.curves import at_least, at_most, blend, power_of_rest, progress
from jaxsched._core.kinds import is_traced
from jaxsched._core.numbers import Count, PositiveCount, PositiveValue, Value
from jaxsched._core.operands import or_else
from jaxsched._core.position import Position, gap, to_float
from jaxsched._core.schedule import Schedule
from jaxsched._core.stages import Stage


class WarmupPolynomial(WarmedUpRun):
    """A linear warmup, then `end_value + (peak_value - end_value) * (1 - p)**power`.

    `p` goes from 0 at the end of the warmup to 1 at `total_steps`.

    >>> js.WarmupPolynomial(peak_value=1, total_steps=4, power=2)([0, 2, 4]).tolist()
    [1.0, 0.25, 0.0]
    """

    power: Value

    def _after_warmup(self, step: Position) -> Any:
        distance, from_start = progress(step, self.warmup_steps, self.total_steps)
        left = jnp.where(from_start, 1 - distance, distance)
        return blend(self.end_value, self.peak_value, power_of_rest(left, self.power))

    def _stages(self) -> list[Stage]:
        return self._run_of("polynomial")


class PolynomialCycles(Schedule):
    """A polynomial decay whose end moves out by `period_steps` each time the run passes it.

    `end_value + (peak_value - end_value) * (1 - step / T)**power`, where `T` is the first multiple
    of `period_steps` that is not before the step. This is Keras's `PolynomialDecay(cycle=True)`.

    >>> js.PolynomialCycles(peak_value=1, period_steps=2, power=1)(range(5)).tolist()
    [1.0, 0.5, 0.0, 0.25, 0.0]
    """

    peak_value: Value
    period_steps: PositiveCount
    power: Value
    end_value: Value = 0

    def _exact_formula(self, step: Position) -> Any:
        _, offset = divmod(step, self.period_steps)
        ahead = jnp.where((offset > 0) | (step <= 0), gap(self.period_steps, offset), 0)
        left = ahead / (to_float(step) + ahead)
        return blend(self.end_value, self.peak_value, power_of_rest(left, self.power))

    def _stages(self) -> list[Stage]:
        later = Stage(self.period_steps, "polynomial cycles", jump=True, period=self.period_steps)
        return [Stage(0, "polynomial"), later]


class PowerLaw(WarmedUp):
    """A linear warmup, then `peak_value * (1 + t / timescale)**-power`, down to `min_value`.

    `t` is the number of steps since the warmup. The run's length need not be known.

    >>> js.PowerLaw(peak_value=1, timescale=10, power=1)([0, 10, 30]).tolist()
    [1.0, 0.5, 0.25]
    """

    timescale: PositiveCount
    power: Value
    min_value: Value = 0

    def _after_warmup(self, step: Position) -> Any:
        elapsed = at_least(gap(step, self.warmup_steps), 0)
        factor = (1 + elapsed / to_float(self.timescale)) ** -self.power
        return at_least(self.peak_value * factor, self.min_value)

    def _stages(self) -> list[Stage]:
        return self._warmup_then("power law")


class InverseSqrt(WarmedUp):
    """`PowerLaw` with a power of 1/2. `timescale` defaults to `warmup_steps`.

    With that default, the value after the warmup is `peak_value * sqrt(warmup_steps / step)`.

    >>> js.InverseSqrt(peak_value=1, warmup_steps=4)([2, 4, 16]).tolist()
    [0.5, 1.0, 0.5]
    """

    timescale: PositiveCount | None = None
    min_value: Value = 0

    def _check(self) -> None:
        present, _ = self._leaves["timescale"]
        if not is_traced((present, self.warmup_steps)):
            broken = np.logical_not(present) & np.equal(self.warmup_steps, 0)
            self._refuse("timescale", broken, "has no warmup to default to: give a timescale.")

    def _after_warmup(self, step: Position) -> Any:
        elapsed = at_least(gap(step, self.warmup_steps), 0)
        timescale = to_float(or_else(self.timescale, self.warmup_steps))
        root = jnp.sqrt(1 + elapsed / jnp.where(timescale > 0, timescale, 1))
        return jnp.where(timescale > 0, at_least(self.peak_value / root, self.min_value), jnp.nan)

    def _stages(self) -> list[Stage]:
        return self._warmup_then("inverse sqrt")


class Noam(Schedule):
    """The Transformer's schedule: a linear warmup, then the inverse square root of the step.

    With `n = step + offset`: `scale * d_model**-0.5 * min(n**-0.5, n * warmup_steps**-1.5)`, at
    most `max_value`, and 0 at `n = 0`. Vaswani et al., 2017, arXiv:1706.03762.

    >>> js.Noam(d_model=4, warmup_steps=4)([0, 2, 4, 16]).tolist()
    [0.0, 0.125, 0.25, 0.125]
    """

    d_model: PositiveValue
    warmup_steps: Count = 4000
    scale: Value = 1
    offset: Count = 0
    max_value: Value | None = None

    def _exact_formula(self, step: Position) -> Any:
        n, warmup = to_float(step) + to_float(self.offset), to_float(self.warmup_steps)
        # During the warmup this is n / warmup**1.5, and from its end n / n**1.5.
        later = jnp.where(n < warmup, warmup, jnp.where(n > 0, n, 1))
        shape: jax.Array = n / later / jnp.sqrt(later)
        value = self.scale / jnp.sqrt(self.d_model) * shape
        return at_most(value, or_else(self.max_value, value))

    def _stages(self) -> list[Stage]:
        return [Stage(0, "linear"), Stage(self.warmup_steps - self.offset, "inverse sqrt")]
