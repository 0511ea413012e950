"""Schedules that go up and down: one cycle, triangles, and cosines with restarts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsched._catalogue.field_checks import check_geometric
from jaxsched._catalogue.warmup import WarmedUp
from jaxsched._core import (
    EXACT_BELOW,
    HOLD,
    Count,
    Curve,
    Number,
    PositiveCount,
    PositiveRate,
    Rate,
    Schedule,
    Stage,
    Traced,
    Value,
    as_plain_float,
    at_least,
    blend,
    interpolate,
    portable_expm1,
    refuse,
    to_float,
)


class OneCycle(Schedule):
    """A curve up to `peak_value` at `warmup_steps`, and down to `end_value` at `total_steps`.

    Smith and Topin, 2018, arXiv:1708.07120.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.OneCycle(peak_value=1, warmup_steps=2, total_steps=10)([0, 2, 10]).tolist()
    [0.0, 1.0, 0.0]
    """

    peak_value: Value
    total_steps: Count
    warmup_steps: Count
    init_value: Value = 0
    end_value: Value = 0
    curve: Traced[Curve] = "cosine"

    def __check_init__(self) -> None:
        check_geometric(self, self.curve, "init_value", "peak_value", "end_value")

    def formula(self, step: jax.Array) -> Number:
        rising = step < self.warmup_steps
        return interpolate(
            step,
            start=jnp.where(rising, 0, self.warmup_steps),
            stop=jnp.where(rising, self.warmup_steps, self.total_steps),
            begin=jnp.where(rising, self.init_value, self.peak_value),
            end=jnp.where(rising, self.peak_value, self.end_value),
            curve=self.curve,
        )

    def _stages(self) -> list[Stage]:
        end = max(self.warmup_steps, self.total_steps)
        return [Stage(0, self.curve), Stage(self.warmup_steps, self.curve), Stage(end, HOLD)]


class Cyclic(Schedule):
    """Triangles from `init_value` to `peak_value`, each `peak_decay` times as high as the last.

    Smith, 2017, arXiv:1506.01186.

    Args:
        init_value: the value between the triangles.
        peak_value: the top of the first triangle.
        up_steps: the length of each rise.
        down_steps: the length of each fall.
        peak_decay: the height of a triangle, relative to the one before.

    >>> cyclic = js.Cyclic(init_value=0, peak_value=1, up_steps=1, down_steps=2, peak_decay=0.5)
    >>> cyclic(range(5)).tolist()
    [0.0, 1.0, 0.5, 0.0, 0.5]
    """

    init_value: Value
    peak_value: Value
    up_steps: Count
    down_steps: Count
    peak_decay: Rate = 1

    def __check_init__(self) -> None:
        if self.up_steps == 0 and self.down_steps == 0:
            reason = "leaves no cycle when up_steps is 0 too: make one of them positive."
            refuse(self, "down_steps", reason)

    def formula(self, step: jax.Array) -> Number:
        period = self.up_steps + self.down_steps
        cycle, offset = divmod(step, jnp.where(period > 0, period, 1))
        height = jnp.exp(cycle * jnp.log(self.peak_decay))
        low, high = self.init_value, blend(self.init_value, self.peak_value, height)
        rising = interpolate(offset, stop=self.up_steps, begin=low, end=high)
        falling = interpolate(offset, start=self.up_steps, stop=period, begin=high, end=low)
        return jnp.where(offset < self.up_steps, rising, falling)

    def _stages(self) -> list[Stage]:
        period = self.up_steps + self.down_steps
        later = Stage(period, "triangles", jump=True, period=period)
        return [Stage(0, "linear"), Stage(self.up_steps, "linear"), later]


class CosineRestarts(WarmedUp):
    """A linear warmup, then cosines down to `end_value`, each followed by a restart.

    Cycle `k` lasts `period_steps * period_growth**k`, and starts from
    `end_value + (peak_value - end_value) * peak_decay**k`. Shrinking cycles run out after
    `period_steps / (1 - period_growth)` steps, and `end_value` follows.
    Loshchilov and Hutter, 2017, arXiv:1608.03983.

    Restarts fall on the exact step when `period_growth` is 1, or when it and `period_steps` are
    whole numbers. Otherwise their positions have about six significant digits with x64 off.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        period_steps: the length of the first cycle.
        period_growth: the length of a cycle, relative to the one before.
        peak_decay: its height, relative to the one before.
        end_value: where each cycle arrives.

    >>> js.CosineRestarts(peak_value=1, period_steps=8, period_growth=0.5)([8, 12, 14]).tolist()
    [1.0, 1.0, 1.0]
    """

    period_steps: PositiveCount
    period_growth: PositiveRate = 1
    peak_decay: Rate = 1
    end_value: Value = 0

    def _after_warmup(self, step: jax.Array) -> Number:
        step, period = at_least(step - self.warmup_steps, 0), self.period_steps
        log_growth = jnp.log(self.period_growth)
        even = log_growth == 0
        cycle, offset, length = jax.tree.map(
            lambda if_even, if_not: jnp.where(even, if_even, if_not),
            _even_cycle(step, period, log_growth),
            _growing_cycle(step, period, jnp.where(even, 1, log_growth), self.period_growth),
        )
        height = jnp.exp(cycle * jnp.log(self.peak_decay))
        top = blend(self.end_value, self.peak_value, height)
        return interpolate(offset, stop=length, begin=top, end=self.end_value, curve="cosine")

    def _stages(self) -> list[Stage]:
        restart = self.warmup_steps + self.period_steps
        later = Stage(restart, "cosine restarts", jump=True, period=self.period_steps)
        return [*self._warmup_then("cosine"), later]


class _Cycle(NamedTuple):
    """The cycle of `CosineRestarts` that a step is in."""

    number: jax.Array
    offset: jax.Array  # the steps since the cycle began
    length: Number


def _even_cycle(step: jax.Array, period: Number, log_growth: jax.Array) -> _Cycle:
    """For a growth of 1, where all cycles are equally long."""
    cycle, offset = divmod(step, period)
    # `log_growth` is 0 here, so these terms change no value. They are the first-order effect of
    # the growth, which gives `period_growth` the right gradient at 1.
    longer = period * (cycle * log_growth)
    return _Cycle(cycle, offset - longer * (cycle - 1) / 2, period + longer)


def _growing_cycle(
    step: jax.Array, period: Number, log_growth: jax.Array, growth: Number
) -> _Cycle:
    """For a growth other than 1. The length is 0 once the cycles have run out."""
    # Invert the geometric series of the cycles' lengths.
    reach = step / period * portable_expm1(log_growth)
    over = reach <= -1
    reach = jnp.where(over, 0, reach)
    log_reach = jnp.log1p(reach)
    # One step of Newton's method, because a backend's logarithm may be inexact.
    log_reach -= (portable_expm1(log_reach) - reach) / (1 + reach)
    guess = jnp.round(log_reach / log_growth)

    def start_of(cycle: jax.Array) -> jax.Array:
        return _cycle_start(cycle, period, log_growth, jnp.asarray(growth))

    # Rounding finds the nearest restart; an exact comparison says which side of it the step is on.
    cycle = jnp.where(step < start_of(guess), guess - 1, guess)
    start = start_of(cycle)
    return _Cycle(cycle, step - start, jnp.where(over, 0, start_of(cycle + 1) - start))


def _cycle_start(
    cycle: jax.Array, period: Number, log_growth: jax.Array, growth: jax.Array
) -> jax.Array:
    """`period * (1 + growth + ... + growth**(cycle - 1))`, in integers where both are whole."""
    start = period * portable_expm1(cycle * log_growth) / portable_expm1(log_growth)
    fixed = jax.lax.stop_gradient(start)

    factor, count = growth.astype(jnp.int32), cycle.astype(jnp.int32)
    total, power = jnp.zeros_like(count), jnp.ones_like(count)
    # Sum the series by repeated squaring. Five bits are enough, because a growth of 2 or more
    # overflows int32 within 32 cycles.
    for bit in (16, 8, 4, 2, 1):
        total, power = total * (1 + power), power * power
        odd = (count & bit) > 0
        total, power = jnp.where(odd, total + power, total), jnp.where(odd, power * factor, power)
    in_integers = to_float(total * jnp.asarray(period).astype(jnp.int32))
    whole = (factor > 1) & (to_float(factor) == growth) & (jnp.floor(period) == period)
    whole &= jnp.abs(as_plain_float(in_integers) - fixed) < float(EXACT_BELOW)  # no overflow

    # For a fractional growth, snap a start that is within rounding error of a whole step to that
    # step. With a period of 8 and a growth of 0.5, the fourth cycle starts at exactly 14.
    error = 2 * jnp.finfo(start.dtype).eps * fixed * (1 + jnp.maximum(cycle * log_growth, 0))
    snapped = jnp.where(jnp.abs(jnp.round(fixed) - fixed) <= error, jnp.round(fixed), fixed)
    return jnp.where(whole, in_integers, snapped) + (start - fixed)  # adds 0, with a gradient
