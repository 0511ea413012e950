"""Steps and counts that stay exact in 32 bits."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsched._core.arrays import Array, at_working_precision

EXACT_BELOW = 2**31


class Position(NamedTuple):
    """A step or a count, held as `whole + rest`.

    Below 2**31, `whole` is the integer part (int32) and `rest` the fraction. From there on `whole`
    is 0 and `rest` is the number. The dtypes never depend on the value, so 1000, 1000.5 and 1.5e13
    share one trace, one batch and one checkpoint layout. Gradients flow through `rest`.
    """

    whole: Array
    rest: Array

    @staticmethod
    def on_host(number: ArrayLike) -> Position:
        """Split concrete numbers in float64, before JAX can wrap or round them."""
        number = np.asarray(number, np.float64)
        whole = np.floor(np.where(np.abs(number) < EXACT_BELOW, number, 0))
        return Position(whole.astype(np.int32), number - whole)

    @staticmethod
    def of(number: jax.Array) -> Position:
        """Split a JAX array of any numeric dtype, which may be traced."""
        if np.can_cast(number.dtype, np.int32):
            return Position(number.astype(jnp.int32), jnp.zeros_like(number, float))
        value = to_float(number)
        if jnp.issubdtype(number.dtype, jnp.integer):
            fits = (number < np.asarray(EXACT_BELOW, number.dtype)) & (value > -float(EXACT_BELOW))
            return Position(jnp.where(fits, number, 0).astype(jnp.int32), jnp.where(fits, 0, value))
        whole = jnp.floor(jnp.where(jnp.abs(value) < float(EXACT_BELOW), value, 0))
        return Position(whole.astype(jnp.int32), value - whole)

    @property
    def is_large(self) -> jax.Array:
        """Whether the number is too large for `whole`, and so is held in `rest`."""
        return jnp.abs(self.rest) > 1


def to_float(number: Position | ArrayLike) -> jax.Array:
    """A JAX array of the working precision: float32, or float64 when x64 is on."""
    if isinstance(number, Position):
        return to_float(number.whole) + at_working_precision(number.rest)
    return jnp.asarray(number).astype(jnp.result_type(float))


def select_position(condition: ArrayLike, if_true: Position, if_false: Position) -> Position:
    """`jnp.where` for positions."""
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)


def unless_overflowed(exact: Position, estimate: jax.Array) -> Position:
    """`exact`, unless its int32 part has overflowed: then `estimate`, computed in floats."""
    fits = jnp.abs(to_float(exact) - estimate) < float(EXACT_BELOW)
    return Position(jnp.where(fits, exact.whole, 0), jnp.where(fits, exact.rest, estimate))


def carry(position: Position) -> Position:
    """Normalise after arithmetic: move the integer part of `rest` into `whole`."""
    of_rest = Position.of(jnp.asarray(position.rest))
    whole = jnp.where(of_rest.is_large, 0, position.whole + of_rest.whole)
    rest = jnp.where(of_rest.is_large, to_float(position), of_rest.rest)
    return unless_overflowed(Position(whole, rest), to_float(position))


def divide(step: Position, period: Position) -> tuple[Position, Position]:
    """`divmod`: the number of finished cycles, and the position in the current one.

    The result is exact where both numbers fit int32. Elsewhere it is computed in floats.
    """
    dividend, divisor = to_float(step), to_float(period)
    # Nudge the quotient up by its rounding error, so that an exact multiple of the period starts
    # the next cycle.
    quotient = dividend / divisor
    cycles = jnp.floor(
        quotient + jnp.minimum(jnp.abs(quotient) * (2 * _epsilon(quotient.dtype)), 0.25)
    )
    offset = dividend - cycles * jnp.where(cycles == 0, 0, divisor)  # avoids 0 * inf
    in_floats = Position.of(cycles), Position.of(jnp.where(offset * divisor < 0, 0, offset))

    beyond_int32 = step.is_large | period.is_large | ~(divisor >= 1)
    exact = _divide_exactly(step, period, jnp.floor(quotient).astype(jnp.int32))
    return select_position(beyond_int32, in_floats[0], exact[0]), select_position(
        beyond_int32, in_floats[1], exact[1]
    )


def _divide_exactly(
    step: Position, period: Position, guess: jax.Array
) -> tuple[Position, Position]:
    """`divmod` below 2**31, given a quotient that may be off by one.

    A float division alone will not do: XLA multiplies by the reciprocal, so at an exact multiple
    the quotient can fall just short, and the cycle would start a step late.
    """

    def reached(cycles: jax.Array) -> jax.Array:
        # The fraction of a period such as 100/3 has a rounding error. A cycle that is due within
        # that error counts as begun.
        error = period.rest * _epsilon(period.rest.dtype) + to_float(period) * _epsilon(np.float64)
        fractions = to_float(cycles) * (period.rest - error)
        return to_float(step.whole - cycles * period.whole) + step.rest >= fractions

    corrected = jnp.where(
        reached(guess + 1), guess + 1, jnp.where(reached(guess), guess, guess - 1)
    )
    by_integers = jax.lax.div(*jnp.broadcast_arrays(step.whole, jnp.maximum(period.whole, 1)))
    by_integers = jnp.where(by_integers * period.whole > step.whole, by_integers - 1, by_integers)
    cycles = jnp.where(period.rest == 0, by_integers, corrected)
    offset = Position(
        step.whole - cycles * period.whole, step.rest - to_float(cycles) * period.rest
    )
    early = to_float(offset) < 0
    return Position.of(cycles), jax.tree.map(lambda part: jnp.where(early, 0, part), offset)


def _epsilon(dtype: jax.typing.DTypeLike) -> float:
    return float(jnp.finfo(dtype).eps)
