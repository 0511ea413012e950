"""Going from one value to another without losing float32 precision at either end."""

import math
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxsched._core.arrays import Number
from jaxsched._core.exact.markers import as_plain_float
from jaxsched._core.exact.positions import to_float
from jaxsched._core.fields.choices import TracedChoice, select

Curve: TypeAlias = Literal["linear", "cosine", "one_minus_sqrt", "geometric"]

_LONGEST_CHAIN = 32  # beyond this many boundaries, bisection is faster and compiles sooner

# Minimax fit of sin(pi x / 2)**2 / x**2 in powers of x**2 on [0, 1/2]; relative error 8e-10.
_SINE_SQUARED = (2.467401098, -2.029355685, 0.6676195301, -0.1175343259, 0.0123078724)

# log(2) in two parts. The first has so few digits that its product with an exponent is exact.
_LOG_2_HIGH = 0.693359375
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH


def at_least(value: Number, floor: Number) -> jax.Array:
    """`jnp.maximum`, except that on a tie the whole gradient goes to `value`."""
    return jnp.where(value < floor, floor, value)


def at_most(value: Number, ceiling: Number) -> jax.Array:
    """`jnp.minimum`, except that on a tie the whole gradient goes to `value`."""
    return jnp.where(value > ceiling, ceiling, value)


def or_else(optional: Number | None, default: Number) -> jax.Array:
    """The number in a `Traced` optional field, or `default` where it is absent."""
    number = jnp.nan if optional is None else optional
    return jnp.where(jnp.isnan(number), default, number)


def distance_from_nearer_end(
    step: Number, start: Number, stop: Number
) -> tuple[jax.Array, jax.Array]:
    """The distance from `step` to the nearer end of a phase, and whether that end is the start.

    The distance is a fraction of the phase's length, and 0 outside the phase. A phase that stops
    before it starts is over at `stop`.
    """
    start = jnp.minimum(start, stop) if isinstance(start, jax.Array) else start
    done, left, length = (
        as_plain_float(step - start),
        as_plain_float(stop - step),
        as_plain_float(stop - start),
    )
    from_start = done < left
    distance = at_least(jnp.where(from_start, done, left), 0)
    return distance * (1 / jnp.where(length > 0, length, 1)), from_start


def interpolate(
    step: Number,
    *,
    start: Number = 0,
    stop: Number,
    begin: Number,
    end: Number,
    curve: str | TracedChoice = "linear",
) -> jax.Array:
    """`begin` until `start`, then the curve, and `end` from `stop` on.

    The curve is taken from its nearer end, which gives exact end points and no cancellation.
    """
    begin, end = to_float(begin), to_float(end)
    distance, from_start = distance_from_nearer_end(step, start, stop)
    near = jnp.where(from_start, begin, end)

    def value_on(name: str) -> jax.Array:
        if name == "geometric":
            return _geometric(near, jnp.where(from_start, end, begin), distance)
        rise = jnp.where(from_start, end - begin, begin - end)
        if name == "one_minus_sqrt":
            return near + rise * _root(distance, from_start)
        return near + rise * (sine_squared(distance) if name == "cosine" else distance)

    return value_on(curve) if isinstance(curve, str) else select(curve, value_on)


def count_passed(step: jax.Array, boundaries: jax.Array, *, strictly: bool = False) -> jax.Array:
    """How many of the ordered boundaries `step` has reached, or gone past if `strictly`."""

    def passed(index: int | jax.Array) -> jax.Array:
        return step > boundaries[index] if strictly else step >= boundaries[index]

    # Unlike a sum or `jnp.searchsorted`, these fuse into the one loop over an array of steps.
    size, count = len(boundaries), jnp.int32(0)
    if size <= _LONGEST_CHAIN:
        for index in range(size):
            count = jnp.where(passed(index), index + 1, count)
        return count
    for bit in reversed(range(size.bit_length())):  # bisection
        probe = jnp.minimum(count + (1 << bit), size)
        count = jnp.where(passed(probe - 1), probe, count)
    return count


def look_up(table: jax.Array, index: jax.Array) -> jax.Array:
    """`table[index]`.

    A short table uses a select, because `vmap` cannot map a gather over explicit mesh axes.
    """
    if len(table) > _LONGEST_CHAIN:
        return table[index]
    return jax.lax.select_n(jnp.clip(index, 0, len(table) - 1), *table)


def blend(base: Number, top: Number, weight: jax.Array) -> jax.Array:
    """`base + (top - base) * weight`, exact where the weight is 0 or 1."""
    return jnp.where(weight > 0.5, top + (base - top) * (1 - weight), base + (top - base) * weight)


def power_of_remaining(left: jax.Array, power: Number) -> jax.Array:
    """`left**power`, but 0 with a finite gradient where nothing is left."""
    return jnp.where(left > 0, jnp.where(left > 0, left, 1) ** power, 0)


def sine_squared(x: jax.Array) -> jax.Array:
    """`sin(pi x / 2)**2`, which is `(1 - cos(pi x)) / 2`, for `x` in [0, 1/2]."""
    if x.dtype == jnp.float64:
        return jnp.sin(math.pi / 2 * x) ** 2
    # On CPU, XLA's sine is a scalar library call. The polynomial is vectorised and as accurate.
    square = x * x
    total: Number = _SINE_SQUARED[-1]
    for coefficient in _SINE_SQUARED[-2::-1]:
        total = total * square + coefficient
    return square * total


def portable_expm1(x: jax.Array) -> jax.Array:
    """`exp(x) - 1` from additions and multiplications alone, for working out boundaries.

    A backend's own `expm1` may be inexact, and on a TPU that would move a boundary by many steps.
    """
    if x.dtype == jnp.float64:
        return jnp.expm1(x)
    # Write x as n * log(2) + r. Then r is small enough for a Taylor series, and 2**n is exact.
    x = at_most(at_least(x, -80), 80)
    n = jnp.round(jax.lax.stop_gradient(x) * (1 / math.log(2)))
    r = x - n * _LOG_2_HIGH - n * _LOG_2_LOW
    series: Number = 1 / math.factorial(8)
    for order in range(7, 1, -1):
        series = series * r + 1 / math.factorial(order)
    two_to_n = jax.lax.bitcast_convert_type((n.astype(jnp.int32) + 127) << 23, jnp.float32)
    return two_to_n * (r + r * r * series) + (two_to_n - 1)


def _root(x: jax.Array, from_start: jax.Array) -> jax.Array:
    """`sqrt(x)` from the start of the curve, and `1 - sqrt(1 - x)` from its end."""
    # The first has no finite gradient at 0. The second is rewritten to avoid cancellation.
    root = jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)
    return jnp.where(from_start, root, x / (1 + jnp.sqrt(1 - x)))


def _geometric(near: jax.Array, far: jax.Array, x: jax.Array) -> jax.Array:
    # Traced ends cannot be refused, so a curve that does not exist is NaN rather than a guess.
    exists = (near > 0) & (far > 0)
    ratio = jnp.where(exists, far, 1) / jnp.where(exists, near, 1)
    return jnp.where(exists | (x == 0), near * jnp.exp(x * jnp.log(ratio)), jnp.nan)
