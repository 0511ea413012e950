"""Fields that hold numbers: values, counts, rates and lists of them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxsched._core.arrays import (
    Array,
    Number,
    as_decimal,
    immutable,
    is_list,
    is_real,
    is_traced,
    numpy_for,
    stack_leaves,
)
from jaxsched._core.errors import BadValue
from jaxsched._core.exact.markers import as_count, as_position, as_rate, as_signed_count
from jaxsched._core.exact.positions import Position, to_float
from jaxsched._core.exact.rules import MOST_ACCURATE
from jaxsched._core.fields.kinds import FieldValue, Kind, Leaves, Wrapper, accept_each

LIKE_A_RATIO = "lies between 0 and 1, like a ratio: give a count, such as ratio * total_steps."
OUT_OF_ORDER = "is not in order: list the steps from first to last."
_NO_BASE = (
    "cannot be a percentage here: give a number. A count can be a percentage only in a class with"
    " total_steps, and init_value, end_value or min_value only in a class with peak_value."
)

_LARGEST = float(np.finfo(np.float32).max)
_LOG_OF_ZERO = -1e15  # finite, so that 0**0 is 1 and gradients stay finite


@dataclasses.dataclass(frozen=True)
class Real(Kind):
    """A finite number."""

    signed: bool = False
    positive: bool = False

    @property
    def takes(self) -> str:  # type: ignore[override]
        noun = "a count" if isinstance(self, Steps) else "a number"
        return noun + ("" if self.signed else " above 0" if self.positive else ", 0 or more")

    def faults(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        """For each rule: a mask of the numbers that break it, and the reason to give."""
        yield ~(np.abs(numbers) <= _LARGEST), "is not finite in float32: give a finite number."
        if self.positive:
            yield numbers <= 0, "is not positive: give a number above 0."
        elif not self.signed:
            yield numbers < 0, "is negative: give 0 or more."

    def accept(self, given: FieldValue) -> FieldValue:
        if isinstance(given, list | tuple) or getattr(given, "shape", ()) != ():
            reason = "is not a single number: to vary a field, use jaxsched.grid or jax.vmap."
            raise BadValue(given, reason, error=TypeError)
        if not is_real(given):
            if str(given).rstrip().endswith("%"):
                raise BadValue(given, _NO_BASE)
            raise BadValue(given, "is not a number: give an int or a float.", error=TypeError)
        if is_traced(given):
            return given
        number = given.item() if hasattr(given, "item") else given
        self._check(np.asarray(number if abs(number) <= _LARGEST else np.inf, np.float64), [number])
        return number

    def column(self, values: FieldValue) -> Leaves:
        if isinstance(values, list | tuple) and set(map(type, values)) <= {int, float}:
            values = np.array(values, np.float64)
        if not is_real(values) or values.ndim != 1:
            return super().column(values)
        if is_traced(values):
            return self.encode(values)
        numbers = np.array(values, np.float64)
        self._check(numbers, numbers)
        return self.encode(numbers)

    def _check(self, numbers: np.ndarray, given: Sequence[object] | np.ndarray) -> None:
        for broken, reason in self.faults(numbers):
            if broken.any():
                culprit = given[int(np.argmax(broken))]
                raise BadValue(culprit.item() if hasattr(culprit, "item") else culprit, reason)

    def encode(self, value: FieldValue) -> Leaves:
        # Concrete leaves stay float64 on the host, so that x64 may be switched on later.
        return to_float(value) if is_traced(value) else np.float64(value)

    def decode(self, leaves: Leaves) -> FieldValue:
        return leaves if is_traced(leaves) else immutable(as_decimal(leaves))


class Size(Real):
    """A number that people write as an integer, such as a model's width."""


class Steps(Real):
    """A count of steps, examples or tokens."""

    def faults(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        yield from super().faults(numbers)
        yield (np.abs(numbers) > 0) & (np.abs(numbers) < 1), LIKE_A_RATIO

    def encode(self, value: FieldValue) -> Position:
        return as_position(value) if is_traced(value) else Position.on_host(value)

    def decode(self, leaves: Position) -> FieldValue:
        if is_traced(leaves):
            return as_signed_count(leaves) if self.signed else as_count(leaves)
        rest = np.asarray(leaves.rest)
        # A large count in float32 is read as the decimal that it was probably typed as, such as
        # 1.5e13. The exception is one with few binary digits, such as 3 * 2**32, which is exact.
        in_binary = (np.abs(rest) > 1) & (np.frexp(rest)[0] * 2**12 % 1 == 0)
        counts = np.asarray(np.asarray(leaves.whole) + np.where(in_binary, rest, as_decimal(rest)))
        whole = np.all((counts == np.floor(counts)) & (np.abs(counts) < 2**53))
        return immutable(counts.astype(np.int64) if whole else counts)


class NumberAndLog(NamedTuple):
    number: Array
    log: Array


class Factor(Real):
    """A number that is raised to large powers.

    Rounded to float32, 0.99999 is 1.3% off after 1e6 steps. Its logarithm, taken in float64 on the
    host, loses nothing.
    """

    def encode(self, value: FieldValue) -> NumberAndLog:
        number, xp = super().encode(value), numpy_for(value)
        nonzero = xp.where(number == 0, 1, number)
        log = np.log(nonzero) if xp is np else jax.lax.log(nonzero, accuracy=MOST_ACCURATE)
        return NumberAndLog(number, xp.where(number == 0, _LOG_OF_ZERO, log)[()])

    def decode(self, leaves: NumberAndLog) -> FieldValue:
        if is_traced(leaves):
            return as_rate(*leaves)
        if np.asarray(leaves.log).dtype == np.float64:
            return super().decode(leaves.number)
        find = np.vectorize(_factor_with_log, otypes=[float])
        return immutable(find(as_decimal(leaves.number), leaves.log))


@dataclasses.dataclass(frozen=True)
class NumberList(Wrapper):
    """A list of numbers, stored along the last axis of its leaves."""

    ordered: bool = False

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"a list{' in order' * self.ordered}, each {self.inner.takes}"

    def accept(self, given: FieldValue) -> FieldValue:
        array = isinstance(given, np.ndarray | jax.Array)
        if not is_list(given) or (array and given.ndim != 1):
            raise BadValue(given, "is not a list: give a list of numbers.", error=TypeError)
        if array and is_traced(given):
            return given
        items = accept_each(self.inner, given.tolist() if array else given)
        known = [item for item in items if is_real(item) and not is_traced(item)]
        if self.ordered and known != sorted(known):
            raise BadValue(given, OUT_OF_ORDER)
        return items

    def encode(self, value: FieldValue) -> Leaves:
        return self.inner.column(value)

    def decode(self, leaves: Leaves) -> FieldValue:
        numbers = self.inner.decode(leaves)
        return numbers if is_traced(leaves) or numbers.ndim > 1 else tuple(numbers.tolist())

    def column(self, values: FieldValue) -> Leaves:
        accepted = [self.accept(value) for value in values]
        if len({len(value) for value in accepted}) > 1:
            raise BadValue(values, "has lists of different lengths: put them in jaxsched.stack.")
        return stack_leaves([self.encode(value) for value in accepted])

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        return {shape[:-1] for shape in super().batch_shapes(leaves)}


def _factor_with_log(number: float, log: float) -> float:
    """The shortest decimal that encodes to these float32 leaves.

    Near 1, the logarithm holds more of its digits than the number itself does.
    """
    precise = np.exp(np.float64(log))
    for candidate in (number, *(float(f"{precise:.{digits}g}") for digits in range(7, 18))):
        found, wanted = np.array([Factor().encode(candidate), (number, log)], np.float32)
        if np.array_equal(found, wanted):
            return candidate
    return number


# A field has one annotation for both the constructor and the formula. The union with `Any` lets the
# constructor take "5%", while a type checker still treats the field as a number in the formula.
_Given: TypeAlias = Number | Any
_GivenList: TypeAlias = jax.Array | Any

Value: TypeAlias = Annotated[_Given, Real()]
"""A field that holds a finite number, 0 or more."""

SignedValue: TypeAlias = Annotated[_Given, Real(signed=True)]
"""A field that holds any finite number."""

Count: TypeAlias = Annotated[_Given, Steps()]
"""A field that holds a number of steps or tokens. It may be fractional, but not between 0 and 1."""

Rate: TypeAlias = Annotated[_Given, Factor()]
"""A field that holds a decay factor, such as 0.99999, with enough digits for `rate**step`."""

Values: TypeAlias = Annotated[_GivenList, NumberList(Real())]
"""A field that holds a list of `Value`s."""

Boundaries: TypeAlias = Annotated[_GivenList, NumberList(Steps(), ordered=True)]
"""A field that holds a list of `Count`s, in order."""

PositiveValue: TypeAlias = Annotated[_Given, Real(positive=True)]
PositiveSize: TypeAlias = Annotated[_Given, Size(positive=True)]
SignedCount: TypeAlias = Annotated[_Given, Steps(signed=True)]
PositiveCount: TypeAlias = Annotated[_Given, Steps(positive=True)]
PositiveRate: TypeAlias = Annotated[_Given, Factor(positive=True)]
SignedValues: TypeAlias = Annotated[_GivenList, NumberList(Real(signed=True))]
PositiveCounts: TypeAlias = Annotated[_GivenList, NumberList(Steps(positive=True))]
