"""What a setting may hold. Each reader returns the value, or raises a `BadValue`."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from jaxsched._convert.sections import is_section
from jaxsched._core import OUT_OF_ORDER, BadValue, Flag, Real, Steps, is_real, suggest
from jaxsched._files import read_flag, read_number, read_option

T = TypeVar("T")
Reader: TypeAlias = Callable[[Any], T]


def _reader_of(kind: Real) -> Reader[float]:
    """What a field of this kind takes, as a number or as text."""

    def read(given: Any) -> float:
        value = read_number(given)
        if not is_real(value) or getattr(value, "shape", ()) != ():
            raise BadValue(given, "is not a single number.", error=TypeError)
        return kind.accept(value)

    return read


signed = _reader_of(Real(signed=True))
number = _reader_of(Real())
positive = _reader_of(Real(positive=True))
length = _reader_of(Steps())  # a number of steps that need not be whole
positive_length = _reader_of(Steps(positive=True))


def fraction(given: Any) -> float:
    if (value := number(given)) > 1:
        raise BadValue(given, "is not between 0 and 1.")
    return value


def count(given: Any) -> int:
    if (value := number(given)) != int(value):
        raise BadValue(given, "is not a whole number.")
    return int(value)


def positive_count(given: Any) -> int:
    return count(positive(given))


def count_or_unset(given: Any) -> int:
    """0 for the -1 that stands for no value."""
    return 0 if signed(given) == -1 else positive_count(given)


def flag(given: Any) -> bool:
    return Flag().accept(read_flag(given))


def text(given: Any) -> str:
    if not isinstance(given, str):
        raise BadValue(given, "is not a name.", error=TypeError)
    return given.strip()


def one_of(options: Iterable[str]) -> Reader[str]:
    known = tuple(options)

    def read(given: Any) -> str:
        if (name := read_option(text(given), known)) not in known:
            raise BadValue(given, f"is not one that convert reproduces. {suggest(given, known)}")
        return name

    return read


def list_of(read_item: Reader[T]) -> Reader[list[T]]:
    """A list, its JSON text, or the words of a flag such as `--rampup-batch-size 16 16 1000`."""

    def read(given: Any) -> list[T]:
        items = given
        if isinstance(given, str):
            items = _parsed(given) if given.lstrip().startswith("[") else given.split()
        if not isinstance(items, Iterable) or is_section(items):
            raise BadValue(given, "is not a list.", error=TypeError)
        try:
            return [read_item(item) for item in items]
        except BadValue as fault:
            reason = f"has an item that {fault.reason}"
            raise BadValue(given, reason, error=fault.error) from None

    return read


def ordered(read_item: Reader[float]) -> Reader[list[float]]:
    def read(given: Any) -> list[float]:
        if (steps := list_of(read_item)(given)) != sorted(steps):
            raise BadValue(given, OUT_OF_ORDER)
        return steps

    return read


def mapping(given: Any) -> Any:
    """A mapping, a namespace or the JSON text of a mapping."""
    value = _parsed(given) if isinstance(given, str) else given
    if not is_section(value):
        raise BadValue(given, "is not a mapping.", error=TypeError)
    return value


def _parsed(given: str) -> Any:
    try:
        return json.loads(given)
    except (ValueError, RecursionError) as error:
        raise BadValue(given, f"is not valid JSON ({error}).") from None
