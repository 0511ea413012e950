"""A linear warmup, then a plateau or a decay that ends at `total_steps`."""

import abc
from typing import Literal

import jax
import jax.numpy as jnp

from jaxsched._catalogue.field_checks import check_geometric
from jaxsched._core import (
    HOLD,
    Count,
    Curve,
    Number,
    Schedule,
    Stage,
    Traced,
    Value,
    at_least,
    blend,
    distance_from_nearer_end,
    interpolate,
    power_of_remaining,
    sine_squared,
)

_HALVING = -0.693  # log(1/2), rounded as in Megatron's original of `Annealing`


class WarmedUp(Schedule, internal=True):
    """A line from `init_value` to `peak_value` over `warmup_steps`, then the subclass's formula."""

    peak_value: Value
    warmup_steps: Count = 0
    init_value: Value = 0

    def formula(self, step: jax.Array) -> Number:
        rising = interpolate(
            step, stop=self.warmup_steps, begin=self.init_value, end=self.peak_value
        )
        return jnp.where(step < self.warmup_steps, rising, self._after_warmup(step))

    @abc.abstractmethod
    def _after_warmup(self, step: jax.Array) -> Number:
        """The value from the end of the warmup on. It must be finite during the warmup too."""

    def _warmup_then(self, curve: str, period: Number = 0) -> list[Stage]:
        return [Stage(0, "linear"), Stage(self.warmup_steps, curve, period=period)]


class WarmupConstant(WarmedUp):
    """A linear warmup, then `peak_value` forever.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.

    >>> js.WarmupConstant(peak_value=1, warmup_steps=2)([0, 1, 2, 3]).tolist()
    [0.0, 0.5, 1.0, 1.0]
    """

    def _after_warmup(self, step: jax.Array) -> Number:
        return self.peak_value

    def _stages(self) -> list[Stage]:
        return self._warmup_then(HOLD)


class WarmupThenDecay(WarmedUp, internal=True):
    """A warmup and a decay that arrives at `end_value` at `total_steps`, warmup included."""

    total_steps: Count
    end_value: Value = 0

    def _stages_with_decay(self, curve: str) -> list[Stage]:
        return [*self._warmup_then(curve), Stage(max(self.warmup_steps, self.total_steps), HOLD)]


class WarmupLinear(WarmupThenDecay):
    """A linear warmup, then a line to `end_value` at `total_steps`.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.

    >>> js.WarmupLinear(peak_value=1, warmup_steps=1, total_steps=5)([0, 1, 2, 5]).tolist()
    [0.0, 1.0, 0.75, 0.0]
    """

    def _after_warmup(self, step: jax.Array) -> Number:
        start, stop = self.warmup_steps, self.total_steps
        peak, end = self.peak_value, self.end_value
        return interpolate(step, start=start, stop=stop, begin=peak, end=end, curve="linear")

    def _stages(self) -> list[Stage]:
        return self._stages_with_decay("linear")


class WarmupCosine(WarmupThenDecay):
    """A linear warmup, then half a cosine to `end_value` at `total_steps`.

    After the warmup: `end_value + (peak_value - end_value) * (1 + cos(pi * p)) / 2`, with `p` going
    from 0 to 1. Loshchilov and Hutter, 2017, arXiv:1608.03983.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.

    >>> js.WarmupCosine(peak_value=1, warmup_steps=2, total_steps=6)([1, 2, 6]).tolist()
    [0.5, 1.0, 0.0]
    """

    def _after_warmup(self, step: jax.Array) -> Number:
        start, stop = self.warmup_steps, self.total_steps
        peak, end = self.peak_value, self.end_value
        return interpolate(step, start=start, stop=stop, begin=peak, end=end, curve="cosine")

    def _stages(self) -> list[Stage]:
        return self._stages_with_decay("cosine")


class WarmupStableDecay(WarmupThenDecay):
    """A linear warmup, a plateau, and a curve over the last `decay_steps` of `total_steps`.

    The decay never starts before the warmup has ended. Hu et al., 2024, arXiv:2404.06395.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.
        decay_steps: the length of the decay.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.WarmupStableDecay(peak_value=1, total_steps=10, decay_steps=2)([8, 9, 10]).tolist()
    [1.0, 0.5, 0.0]
    """

    decay_steps: Count
    curve: Traced[Curve] = "linear"

    def __check_init__(self) -> None:
        check_geometric(self, self.curve, "peak_value", "end_value")

    def _after_warmup(self, step: jax.Array) -> Number:
        start = jnp.maximum(self.total_steps - self.decay_steps, self.warmup_steps)
        stop, peak, end = self.total_steps, self.peak_value, self.end_value
        return interpolate(step, start=start, stop=stop, begin=peak, end=end, curve=self.curve)

    def _stages(self) -> list[Stage]:
        *rise, end = self._stages_with_decay(HOLD)
        start = max(self.warmup_steps, self.total_steps - self.decay_steps)
        return [*rise, Stage(start, self.curve), end]


class WarmupCosinePower(WarmupThenDecay):
    """A linear warmup, then `end_value + (peak_value - end_value) * ((1 + cos(pi p)) / 2)**power`.

    `p` goes from 0 at the end of the warmup to 1 at `total_steps`. A power of 1 is `WarmupCosine`.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.
        power: above 1, the value falls sooner.

    >>> js.WarmupCosinePower(peak_value=1, total_steps=4, power=2)([0, 2, 4]).round(3).tolist()
    [1.0, 0.25, 0.0]
    """

    power: Value

    def _after_warmup(self, step: jax.Array) -> Number:
        distance, from_start = distance_from_nearer_end(step, self.warmup_steps, self.total_steps)
        left = jnp.where(from_start, 1 - sine_squared(distance), sine_squared(distance))
        return blend(self.end_value, self.peak_value, power_of_remaining(left, self.power))

    def _stages(self) -> list[Stage]:
        return self._stages_with_decay("cosine power")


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
