"""Steps and counts that stay exact in 32 bits."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Number: TypeAlias = float | np.number | np.ndarray | jax.Array

EXACT_BELOW = 2**31


def to_float(number: Any) -> jax.Array:
    """A JAX array of the working precision: float32, or float64 when x64 is on."""
    if isinstance(number, Position):
        return to_float(number.whole) + number.rest
    return jnp.asarray(number).astype(jnp.result_type(float))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Position:
    """A step or a count, held as `whole + rest`.

    Below 2**31, `whole` is the integer part (int32) and `rest` the fraction. From there on `whole`
    is 0 and `rest` is the number. The dtypes never depend on the value, so 1000, 1000.5 and 1.5e13
    share one trace, one batch and one checkpoint layout. Gradients flow through `rest`.
    """

    whole: Any
    rest: Any

    @staticmethod
    def on_host(number: Any) -> Position:
        """Split concrete numbers in float64, before JAX can wrap or round them."""
        number = np.asarray(number, np.float64)
        whole = np.floor(np.where(np.abs(number) < EXACT_BELOW, number, 0))
        return Position(whole.astype(np.int32), number - whole)

    @staticmethod
    def of(number: Any) -> Position:
        """Split any number, traced or not."""
        if isinstance(number, Position):
            return number
        if not isinstance(number, jax.Array):
            return jax.tree.map(jnp.asarray, Position.on_host(number))
        if np.can_cast(number.dtype, np.int32):
            # A scalar `rest` keeps its arithmetic out of the loop over an array of steps.
            return Position(number.astype(jnp.int32), to_float(0))
        value = to_float(number)
        if jnp.issubdtype(number.dtype, jnp.integer):
            fits = (number < np.asarray(EXACT_BELOW, number.dtype)) & (value > -float(EXACT_BELOW))
            return Position(jnp.where(fits, number, 0).astype(jnp.int32), jnp.where(fits, 0, value))
        whole = jnp.floor(jnp.where(jnp.abs(value) < float(EXACT_BELOW), value, 0))
        return Position(whole.astype(jnp.int32), value - whole)

    @property
    def is_large(self) -> jax.Array:
        return jnp.abs(self.rest) > 1

    def __getitem__(self, index: Any) -> Position:
        return Position(self.whole[index], self.rest[index])

    def __lt__(self, other: Any) -> jax.Array:
        return gap(self, other) < 0

    def __le__(self, other: Any) -> jax.Array:
        return gap(self, other) <= 0

    def __gt__(self, other: Any) -> jax.Array:
        return gap(self, other) > 0

    def __ge__(self, other: Any) -> jax.Array:
        return gap(self, other) >= 0

    def __add__(self, other: Position | Number) -> Position:
        other = Position.of(other)
        return carry(
            self.whole + other.whole, self.rest + other.rest, to_float(self) + to_float(other)
        )

    def __sub__(self, other: Position | Number) -> Position:
        """The steps since `other`, which are 0 before it. `gap` gives a signed distance."""
        other = Position.of(other)
        since = carry(self.whole - other.whole, self.rest - other.rest, gap(self, other))
        return since.at_least_zero()

    def __mul__(self, other: Position | Number) -> Position:
        other = Position.of(other)
        rest = to_float(self.whole) * other.rest + self.rest * to_float(other)
        return carry(self.whole * other.whole, rest, to_float(self) * to_float(other))

    def __divmod__(self, period: Position | Number) -> tuple[Position, Position]:
        """The finished cycles, and the position in the current one."""
        period = Position.of(period)
        large = self.is_large | period.is_large
        cycles, offset = _divide_exactly(self, period)
        rough_cycles, rough_offset = _divide_roughly(to_float(self), to_float(period))
        return pick(large, rough_cycles, cycles), pick(large, rough_offset, offset)

    def running_total(self) -> Position:
        """The sum of the items before each item of a list, and then of all of them."""
        parts = (self.whole, self.rest, to_float(self))
        return carry(*(jnp.cumsum(jnp.pad(part, (1, 0)), dtype=part.dtype) for part in parts))

    def with_zero_first(self) -> Position:
        """A list of boundaries as the list of the steps at which the phases start."""
        return jax.tree.map(lambda part: jnp.pad(part, (1, 0)), self)

    def at_least_zero(self) -> Position:
        return pick(to_float(self) < 0, 0, self)


def gap(later: Position | Number, earlier: Position | Number) -> jax.Array:
    """`later - earlier` as a float. The integers are subtracted first, so its sign is exact."""
    later, earlier = Position.of(later), Position.of(earlier)
    return to_float(later.whole - earlier.whole) + (later.rest - earlier.rest)


def pick(condition: Any, if_true: Position | Number, if_false: Position | Number) -> Position:
    """`jnp.where` for positions."""
    options = Position.of(if_true), Position.of(if_false)
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), *options)


def carry(whole: jax.Array, rest: jax.Array, estimate: jax.Array) -> Position:
    """Move whole steps from `rest` to `whole`. Where int32 has wrapped, `estimate` stands in."""
    spill = Position.of(rest)
    exact = Position(whole + spill.whole, spill.rest)
    fits = ~spill.is_large & (jnp.abs(to_float(exact) - estimate) < float(EXACT_BELOW))
    return pick(fits, exact, estimate)


def _divide_exactly(step: Position, period: Position) -> tuple[Position, Position]:
    # XLA turns a float division into a product with the reciprocal, which floors a step late.
    by_integers = jax.lax.div(*jnp.broadcast_arrays(step.whole, jnp.maximum(period.whole, 1)))
    by_floats = jnp.floor(to_float(step) / to_float(period)).astype(jnp.int32)

    def reached(cycles: jax.Array) -> jax.Array:
        # A fraction such as 1/3 is rounded, and a cycle that is due within that error has begun.
        error = period.rest * _epsilon(period.rest.dtype) + to_float(period) * _epsilon(np.float64)
        fractions = to_float(cycles) * (period.rest - error)
        return to_float(step.whole - cycles * period.whole) + step.rest >= fractions

    mended = jnp.where(reached(by_floats + 1), 1, jnp.where(reached(by_floats), 0, -1))
    cycles = jnp.where(period.rest == 0, by_integers, by_floats + mended.astype(jnp.int32))
    whole, rest = step.whole - cycles * period.whole, step.rest - to_float(cycles) * period.rest
    return Position.of(cycles), carry(whole, rest, to_float(whole) + rest).at_least_zero()


def _divide_roughly(step: jax.Array, period: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Rounding must not make a cycle begin after an exact multiple of the period.
    cycles = jnp.floor(step / period * (1 + 2 * _epsilon(step.dtype)))
    offset = step - cycles * period
    return cycles, jnp.where(offset < 0, 0, offset)


def _epsilon(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps)
