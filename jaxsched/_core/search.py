"""Finding the phase that a step is in."""

import jax
import jax.numpy as jnp

from jaxsched._core.position import Number, Position

_LONGEST_CHAIN = 32  # beyond this many boundaries, bisection is faster and compiles sooner


def count_passed(step: Position, boundaries: Position, *, strictly: bool = False) -> jax.Array:
    """How many of the ordered boundaries `step` has reached, or gone past if `strictly`."""

    def passed(index: Number) -> jax.Array:
        return step > boundaries[index] if strictly else step >= boundaries[index]

    size = len(boundaries.whole)
    count = jnp.zeros_like(step.whole)
    if size <= _LONGEST_CHAIN:
        for index in range(size):
            count = jnp.where(passed(index), index + 1, count)
        return count
    for bit in reversed(range(size.bit_length())):
        probe = jnp.minimum(count + (1 << bit), size)
        count = jnp.where(passed(probe - 1), probe, count)
    return count
