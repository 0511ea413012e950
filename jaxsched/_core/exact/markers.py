"""Functions that tell `exactly` which floats in a trace are counts and rates.

Each is jitted, so it shows up in a trace as one call with its name. Outside `exactly` they do
nothing special.
"""

import jax

from jaxsched._core.arrays import Array
from jaxsched._core.exact.positions import Position, to_float


@jax.jit
def as_count(position: Position) -> jax.Array:
    """The float that stands for a position of 0 or more."""
    return to_float(position)


@jax.jit
def as_signed_count(position: Position) -> jax.Array:
    """The float that stands for a position that may be negative."""
    return to_float(position)


@jax.jit
def as_position(number: jax.Array) -> Position:
    """The exact position that a float stands for."""
    return Position.of(number)


@jax.jit
def as_rate(number: Array, log: Array) -> jax.Array:
    """`number`, whose powers are to be computed from its more precise logarithm."""
    return to_float(number)


@jax.jit
def as_plain_float(number: jax.Array) -> jax.Array:
    """Stop tracking a count. Arithmetic on the float alone is cheaper."""
    return +number
