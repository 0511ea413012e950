"""Token counts in two uint32 words. An int32 wraps within hours, and a float32 drifts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import (
    EXACT_BELOW,
    Array,
    Number,
    Position,
    brief,
    is_real,
    select_position,
    to_float,
)

MOST_AT_ONCE = 2**53
MOST_IN_A_RUN = 2**64 - 1
_WORD = 2**32


class Tokens(NamedTuple):
    low: Array
    high: Array

    @staticmethod
    def checked(count: Any, place: str) -> "Tokens":
        """The words of a count that a user gave."""
        if not is_real(count) or np.ndim(count):
            raise TypeError(f"{place}={brief(count)} is not a single number: give a total.")
        if isinstance(count, jax.core.Tracer):
            return Tokens.of_traced(count)
        number = count.item() if hasattr(count, "item") else count
        if not (0 <= number <= MOST_AT_ONCE and number % 1 == 0):
            raise ValueError(
                f"{place}={brief(number)} is not a count of tokens:"
                f" give a whole number from 0 to 2**53 ({MOST_AT_ONCE:,})."
            )
        high, low = divmod(int(number), _WORD)
        return Tokens(np.asarray(low, np.uint32), np.asarray(high, np.uint32))

    @staticmethod
    def is_valid(count: Number) -> Array:
        """What `checked` would have said of a traced count."""
        if not isinstance(count, jax.core.Tracer):
            return np.asarray(True)
        return (count >= 0) & (count % 1 == 0) & (to_float(count) <= float(MOST_AT_ONCE))

    @staticmethod
    def of_traced(count: jax.Array) -> "Tokens":
        count = jnp.where(count > 0, count, 0)
        if jnp.issubdtype(count.dtype, jnp.floating):
            high, low = jnp.divmod(jnp.round(to_float(count)), float(_WORD))
        else:
            low, high = count, count >> 32 if count.dtype.itemsize == 8 else jnp.zeros_like(count)
        return Tokens(low.astype(jnp.uint32), high.astype(jnp.uint32))

    def plus(self, other: "Tokens") -> "Tokens":
        low = jnp.add(self.low, other.low)
        return Tokens(low, self.high + other.high + (low < self.low).astype(jnp.uint32))

    def beyond(self, other: "Tokens") -> jax.Array:
        """`self - other` as a float, or 0 if that is negative. The subtraction is exact."""
        borrow = jnp.less(self.low, other.low)
        high = jnp.subtract(self.high, other.high) - borrow.astype(jnp.uint32)
        behind = (self.high < other.high) | ((self.high == other.high) & borrow)
        return jnp.where(behind, 0, Tokens(jnp.subtract(self.low, other.low), high).as_float())

    def as_float(self) -> jax.Array:
        return to_float(self.high) * float(_WORD) + to_float(self.low)

    def as_position(self) -> Position:
        exact = (self.high == 0) & (self.low < np.uint32(EXACT_BELOW))
        return select_position(
            exact,
            Position.of(jnp.asarray(self.low).astype(jnp.int32)),
            Position.of(self.as_float()),
        )

    def as_int(self) -> Any:
        """An exact Python int, or a list of them for a batch of runs."""
        low, high = (np.asarray(word, np.uint64) for word in self)
        return (high * np.uint64(_WORD) + low).tolist()
