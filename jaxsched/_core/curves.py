"""Going from one value to another without losing float32 precision at either end."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxsched._core.operands import Chosen
from jaxsched._core.position import Number, Position, gap, to_float

Curve: TypeAlias = Literal["linear", "cosine", "one_minus_sqrt", "geometric"]

# (near value, far value, distance from the near end in [0, 1/2], whether that end is the start)
_Shape: TypeAlias = Callable[[jax.Array, jax.Array, jax.Array, jax.Array], jax.Array]

# Minimax fit of sin(pi x / 2)**2 / x**2 in powers of x**2 on [0, 1/2]; relative error 8e-10.
_SINE_SQUARED = (2.467401098, -2.029355685, 0.6676195301, -0.1175343259, 0.0123078724)


def at_least(value: Any, floor: Any) -> jax.Array:
    """`jnp.maximum`, except that on a tie the whole gradient goes to `value`."""
    return jnp.where(value < floor, floor, value)


def at_most(value: Any, ceiling: Any) -> jax.Array:
    """`jnp.minimum`, except that on a tie the whole gradient goes to `value`."""
    return jnp.where(value > ceiling, ceiling, value)


def progress(
    step: Position, start: Position | Number, stop: Position | Number
) -> tuple[jax.Array, jax.Array]:
    """The fraction of a phase between `step` and its nearer end, and whether that is the start.

    The fraction is 0 outside the phase, and an empty phase is over at its start.
    """
    done, left, length = gap(step, start), gap(stop, step), gap(stop, start)
    length = jnp.where(length > 0, length, 1)
    from_start = (done < left) & (left > 0)
    return at_least(jnp.where(from_start, done, left), 0) * (1 / length), from_start


def glide(
    step: Position,
    *,
    start: Position | Number = 0,
    stop: Position | Number,
    begin: Any,
    end: Any,
    curve: str | Chosen = "linear",
) -> jax.Array:
    """`begin` until `start`, then the curve, and `end` from `stop` on."""
    begin, end = to_float(begin), to_float(end)

    def along(name: str) -> jax.Array:
        distance, from_start = progress(step, start, stop)
        near, far = jnp.where(from_start, begin, end), jnp.where(from_start, end, begin)
        return _SHAPES[name](near, far, distance, from_start)

    return along(curve) if isinstance(curve, str) else curve.select(along)


def blend(base: Any, top: Any, share: jax.Array) -> jax.Array:
    """`base + (top - base) * share`, exact where the share is 0 or 1."""
    return jnp.where(share > 0.5, top + (base - top) * (1 - share), base + (top - base) * share)


def power_of_rest(left: jax.Array, power: Any) -> jax.Array:
    """`left**power`, but 0 with a finite gradient where nothing is left."""
    return jnp.where(left > 0, jnp.where(left > 0, left, 1) ** power, 0)


def sine_squared(x: jax.Array) -> jax.Array:
    """`sin(pi x / 2)**2`, which is `(1 - cos(pi x)) / 2`, for `x` in [0, 1/2]."""
    if x.dtype == jnp.float64:
        return jnp.sin(math.pi / 2 * x) ** 2
    # On CPU, XLA's sine is a scalar library call. The polynomial is vectorised and as accurate.
    square = x * x
    total: Any = _SINE_SQUARED[-1]
    for coefficient in _SINE_SQUARED[-2::-1]:
        total = total * square + coefficient
    return total * square


def _linear(near: jax.Array, far: jax.Array, x: jax.Array, _: jax.Array) -> jax.Array:
    return near + (far - near) * x


def _cosine(near: jax.Array, far: jax.Array, x: jax.Array, _: jax.Array) -> jax.Array:
    return near + (far - near) * sine_squared(x)


def _one_minus_sqrt(
    near: jax.Array, far: jax.Array, x: jax.Array, from_start: jax.Array
) -> jax.Array:
    # The root has no finite slope at 0, and 1 - sqrt(1 - x) cancels unless it is rewritten.
    root = jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)
    return near + (far - near) * jnp.where(from_start, root, x / (1 + jnp.sqrt(1 - x)))


def _geometric(near: jax.Array, far: jax.Array, x: jax.Array, _: jax.Array) -> jax.Array:
    # Traced ends cannot be refused, so a curve that does not exist is NaN rather than a guess.
    exists = (near > 0) & (far > 0)
    ratio = jnp.where(exists, far, 1) / jnp.where(exists, near, 1)
    return jnp.where(exists | (x == 0), near * jnp.exp(x * jnp.log(ratio)), jnp.nan)


_SHAPES: Mapping[str, _Shape] = {
    "linear": _linear,
    "cosine": _cosine,
    "one_minus_sqrt": _one_minus_sqrt,
    "geometric": _geometric,
}
