"""Fields that hold numbers: values, counts, rates and lists of them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.errors import Refusal
from jaxsched._core.kinds import Kind, accept_each, is_traced, plain, stack_leaves
from jaxsched._core.position import Number, Position, to_float

_LARGEST = float(np.finfo(np.float32).max)
_LOG_OF_ZERO = -1e15  # finite, so that 0**0 is 1 and gradients stay finite


@dataclasses.dataclass(frozen=True)
class Real(Kind):
    """A finite number."""

    signed: bool = False
    positive: bool = False

    def faults(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        """Each rule, as the numbers that break it and what to say of them."""
        yield ~(np.abs(numbers) <= _LARGEST), "is not finite in float32: give a finite number."
        if self.positive:
            yield numbers <= 0, "is not positive: give a number above 0."
        elif not self.signed:
            yield numbers < 0, "is negative: give 0 or more."

    def accept(self, given: Any) -> Any:
        if isinstance(given, list | tuple) or getattr(given, "shape", ()) != ():
            reason = "is not a single number: to vary a field, use jaxsched.grid or jax.vmap."
            raise Refusal(given, reason, error=TypeError)
        if not is_real(given):
            raise Refusal(given, "is not a number: give an int or a float.", error=TypeError)
        if is_traced(given):
            return given
        number = given.item() if hasattr(given, "item") else given
        self._check(np.asarray(number if abs(number) <= _LARGEST else np.inf, np.float64), [number])
        return number

    def column(self, values: Any) -> Any:
        if isinstance(values, list | tuple) and set(map(type, values)) <= {int, float}:
            values = np.array(values, np.float64)
        if not is_real(values) or values.ndim != 1:
            return super().column(values)
        if is_traced(values):
            return jax.vmap(self.encode)(values)
        numbers = np.array(values, np.float64)
        self._check(numbers, numbers)
        return self.encode(numbers)

    def _check(self, numbers: np.ndarray, given: Any) -> None:
        for broken, reason in self.faults(numbers):
            if broken.any():
                culprit = given[int(np.argmax(broken))]
                raise Refusal(culprit.item() if hasattr(culprit, "item") else culprit, reason)

    def encode(self, value: Any) -> Any:
        # Concrete leaves stay float64 on the host, so that x64 may be switched on later.
        return to_float(value) if is_traced(value) else np.float64(value)

    def decode(self, leaves: Any) -> Any:
        return leaves if is_traced(leaves) else plain(_as_typed(leaves))


class Steps(Real):
    """A count of steps, examples or tokens. Exact formulas see a `Position`."""

    def faults(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        yield from super().faults(numbers)
        yield (
            (np.abs(numbers) > 0) & (np.abs(numbers) < 1),
            "lies between 0 and 1, like a ratio: give a count, such as ratio * total_steps.",
        )

    def encode(self, value: Any) -> Position:
        return Position.of(value) if is_traced(value) else Position.on_host(value)

    def decode(self, leaves: Position) -> Any:
        if is_traced(leaves):
            return to_float(leaves)
        rest = np.asarray(leaves.rest)
        in_binary = (np.abs(rest) > 1) & (np.frexp(rest)[0] * 2**12 % 1 == 0)  # such as 3 * 2**32
        counts = np.asarray(np.asarray(leaves.whole) + np.where(in_binary, rest, _as_typed(rest)))
        whole = np.all((counts == np.floor(counts)) & (np.abs(counts) < 2**53))
        return plain(counts.astype(np.int64) if whole else counts)


class Factor(Real):
    """A number that is raised to large powers. Its leaves are itself and its logarithm.

    Rounded to float32, 0.99999 is 1.3% off after 1e6 steps. Its logarithm, taken in float64 on the
    host, loses nothing.
    """

    def encode(self, value: Any) -> Any:
        number, xp = super().encode(value), jnp if is_traced(value) else np
        log = xp.log(xp.where(number == 0, 1, number))
        return number, xp.where(number == 0, _LOG_OF_ZERO, log)[()]

    def decode(self, leaves: Any) -> Any:
        number, log = leaves
        if is_traced(leaves) or np.asarray(log).dtype == np.float64:
            return super().decode(number)
        return plain(np.vectorize(_factor_with_log, otypes=[float])(_as_typed(number), log))


@dataclasses.dataclass(frozen=True)
class Series(Kind):
    """A list of numbers, stored along the last axis of its leaves."""

    inner: Real
    ordered: bool = False

    def accept(self, given: Any) -> Any:
        array = isinstance(given, np.ndarray | jax.Array) and given.ndim == 1
        if not array and (isinstance(given, str | bytes) or not isinstance(given, Sequence)):
            raise Refusal(given, "is not a list: give a list of numbers.", error=TypeError)
        if array and is_traced(given):
            return given
        items = accept_each(self.inner, given.tolist() if array else given)
        known = [item for item in items if not is_traced(item)]
        if self.ordered and known != sorted(known):
            raise Refusal(given, "is not in order: list the steps from first to last.")
        return items

    def encode(self, value: Any) -> Any:
        if is_traced(value):
            return self.inner.column(value)
        return self.inner.encode(np.array(value, np.float64))

    def decode(self, leaves: Any) -> Any:
        numbers = self.inner.decode(leaves)
        return numbers if is_traced(leaves) or numbers.ndim > 1 else tuple(numbers.tolist())

    def column(self, values: Any) -> Any:
        accepted = [self.accept(value) for value in values]
        if len({len(value) for value in accepted}) > 1:
            raise Refusal(values, "has lists of different lengths: put them in jaxsched.stack.")
        return stack_leaves([self.encode(value) for value in accepted])

    def batch_shapes(self, leaves: Any) -> set[tuple[int, ...]]:
        return {shape[:-1] for shape in super().batch_shapes(leaves)}


def is_real(given: Any) -> bool:
    """Whether this is an integer or a float, or an array of them. Flags are not."""
    if isinstance(given, np.generic | np.ndarray | jax.Array):
        return jnp.issubdtype(given.dtype, jnp.integer) or jnp.issubdtype(given.dtype, jnp.floating)
    return isinstance(given, int | float) and not isinstance(given, bool)


def _as_typed(leaf: Any) -> np.ndarray:
    """Float64, reading the float32 of 3e-4 as 3e-4 and not as 0.00030000001424923539."""
    array = np.asarray(leaf)
    return (array.astype(str) if array.dtype == np.float32 else array).astype(np.float64)


def _factor_with_log(number: float, log: float) -> float:
    """The shortest decimal that has these float32 leaves. Near 1 only the logarithm tells it."""
    precise = np.exp(np.float64(log))
    for candidate in (number, *(float(f"{precise:.{digits}g}") for digits in range(7, 18))):
        found, wanted = np.array([Factor().encode(candidate), (number, log)], np.float32)
        if np.array_equal(found, wanted):
            return candidate
    return number


Value: TypeAlias = Annotated[Number, Real()]
"""A field that holds a finite number, 0 or more."""

Count: TypeAlias = Annotated[Number, Steps()]
"""A field that holds a number of steps or tokens: 0, or 1 and more."""

SignedValue: TypeAlias = Annotated[Number, Real(signed=True)]
PositiveValue: TypeAlias = Annotated[Number, Real(positive=True)]
SignedCount: TypeAlias = Annotated[Number, Steps(signed=True)]
PositiveCount: TypeAlias = Annotated[Number, Steps(positive=True)]
Rate: TypeAlias = Annotated[Number, Factor()]
PositiveRate: TypeAlias = Annotated[Number, Factor(positive=True)]

_Numbers: TypeAlias = Sequence[Number] | np.ndarray | jax.Array
Values: TypeAlias = Annotated[_Numbers, Series(Real())]
SignedValues: TypeAlias = Annotated[_Numbers, Series(Real(signed=True))]
PositiveCounts: TypeAlias = Annotated[_Numbers, Series(Steps(positive=True))]
Boundaries: TypeAlias = Annotated[_Numbers, Series(Steps(), ordered=True)]
