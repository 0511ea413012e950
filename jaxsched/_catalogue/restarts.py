"""Cosines that start again, each longer or shorter than the last."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsched._catalogue.warmup import WarmedUp
from jaxsched._core import (
    EXACT_BELOW,
    Number,
    PositiveCount,
    PositiveRate,
    Rate,
    Stage,
    Value,
    as_plain_float,
    at_least,
    blend,
    interpolate,
    to_float,
)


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
    number: jax.Array
    offset: jax.Array  # of the step in it
    length: Number


def _even_cycle(step: jax.Array, period: Number, log_growth: jax.Array) -> _Cycle:
    cycle, offset = divmod(step, period)
    # `log_growth` is 0 here. These terms give the growth its gradient, and change no value.
    longer = period * (cycle * log_growth)
    return _Cycle(cycle, offset - longer * (cycle - 1) / 2, period + longer)


def _growing_cycle(
    step: jax.Array, period: Number, log_growth: jax.Array, growth: Number
) -> _Cycle:
    """For a growth other than 1. The length is 0 once the cycles have run out."""
    reach = step / period * jnp.expm1(log_growth)
    over = reach <= -1
    guess = jnp.round(jnp.log1p(jnp.where(over, 0, reach)) / log_growth)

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
    start = period * jnp.expm1(cycle * log_growth) / jnp.expm1(log_growth)
    fixed = jax.lax.stop_gradient(start)

    factor, count = growth.astype(jnp.int32), cycle.astype(jnp.int32)
    total, power = jnp.zeros_like(count), jnp.ones_like(count)
    for bit in (16, 8, 4, 2, 1):  # a growth of 2 or more leaves int32 within 32 cycles
        total, power = total * (1 + power), power * power
        odd = (count & bit) > 0
        total, power = jnp.where(odd, total + power, total), jnp.where(odd, power * factor, power)
    in_integers = to_float(total * jnp.asarray(period).astype(jnp.int32))
    whole = (factor > 1) & (to_float(factor) == growth) & (jnp.floor(period) == period)
    whole &= jnp.abs(as_plain_float(in_integers) - fixed) < float(
        EXACT_BELOW
    )  # or int32 has wrapped

    # Otherwise a start within rounding error of a whole step, as 8 + 4 + 2 is, lies on that step.
    error = 2 * jnp.finfo(start.dtype).eps * fixed * (1 + jnp.maximum(cycle * log_growth, 0))
    snapped = jnp.where(jnp.abs(jnp.round(fixed) - fixed) <= error, jnp.round(fixed), fixed)
    return jnp.where(whole, in_integers, snapped) + (start - fixed)
