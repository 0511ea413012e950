"""Readers check the value of one setting, such as a count or a fraction.

A reader returns the value in its proper type, or raises a `BadValue` with the reason. Numbers and
flags may be given as text, since they often come from a command line.
"""

import json
from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias, TypeVar

from jaxsched._convert.sections import is_section
from jaxsched._core import OUT_OF_ORDER, BadValue, Flag, Real, Steps, brief, is_real, suggest
from jaxsched._files import (
    check_data,
    check_size,
    read_flag,
    read_number,
    read_option,
    refuse_repeats,
)

T = TypeVar("T")
_Option = TypeVar("_Option", bound=str)
Reader: TypeAlias = Callable[[object], T]


def _reader_of(kind: Real) -> Reader[float]:
    """A reader of the single numbers that a schedule's field of this kind accepts."""

    def read(given: object) -> float:
        value = read_number(given)
        if not is_real(value) or getattr(value, "shape", ()) != ():
            raise BadValue(given, "is not a single number.", error=TypeError)
        return kind.accept(value)

    return read


signed = _reader_of(Real(signed=True))
number = _reader_of(Real())  # 0 or more
positive = _reader_of(Real(positive=True))
length = _reader_of(Steps())  # a number of steps that need not be whole
positive_length = _reader_of(Steps(positive=True))


def fraction(given: object) -> float:
    if (value := number(given)) > 1:
        raise BadValue(given, "is not between 0 and 1.")
    return value


def count(given: object) -> int:
    if (value := number(given)) != int(value):
        raise BadValue(given, "is not a whole number.")
    return int(value)


def positive_count(given: object) -> int:
    return count(positive(given))


def count_or_unset(given: object) -> int:
    """A positive count, or 0 if the setting is -1, which some frameworks use for "not set"."""
    return 0 if signed(given) == -1 else positive_count(given)


def flag(given: object) -> bool:
    return Flag().accept(read_flag(given))


def text(given: object) -> str:
    if not isinstance(given, str):
        raise BadValue(given, "is not a name.", error=TypeError)
    return given.strip()


def one_of(options: Iterable[_Option]) -> Reader[_Option]:
    """A reader of one of these names. Case, dashes and underscores do not matter."""
    known = tuple(options)

    def read(given: object) -> _Option:
        if (option := find_option(text(given), known)) is None:
            raise BadValue(given, f"is not one that convert reproduces. {suggest(given, known)}")
        return option

    return read


def known_option(given: object, options: Collection[_Option], subject: str) -> _Option:
    """Like `one_of`, for a name that is checked on its own. The error begins with `subject`."""
    if (option := find_option(given, options)) is None:
        raise ValueError(f"{subject}={brief(given)} is unknown. {suggest(given, options)}")
    return option


def find_option(given: object, options: Collection[_Option]) -> _Option | None:
    """The option that is spelt like this, apart from case, dashes and underscores."""
    if not isinstance(given, str):
        return None
    name = read_option(given, options)
    return next((option for option in options if option == name), None)


def list_of(read_item: Reader[T]) -> Reader[list[T]]:
    """A reader of a list, of its JSON text, or of words such as `"16 16 1000"`."""

    def read(given: object) -> list[T]:
        items = given
        if isinstance(given, str):
            items = _parse_json(given) if given.lstrip().startswith("[") else given.split()
        if not isinstance(items, Iterable) or is_section(items):
            raise BadValue(given, "is not a list.", error=TypeError)
        try:
            return [read_item(item) for item in items]
        except BadValue as fault:
            reason = f"has an item that {fault.reason}"
            raise BadValue(given, reason, error=fault.error) from None

    return read


def ordered(read_item: Reader[float]) -> Reader[list[float]]:
    """A reader of a list of numbers that never decrease."""

    def read(given: object) -> list[float]:
        if (steps := list_of(read_item)(given)) != sorted(steps):
            raise BadValue(given, OUT_OF_ORDER)
        return steps

    return read


def mapping(given: object) -> object:
    """The source for a `Section`: a mapping, a namespace or the JSON text of a mapping."""
    value = _parse_json(given) if isinstance(given, str) else given
    if not is_section(value):
        raise BadValue(given, "is not a mapping.", error=TypeError)
    return value


def _parse_json(given: str) -> object:
    """JSON inside a setting, which is held to the same limits as a file."""
    try:
        check_size(size=len(given))
        data = json.loads(given, object_pairs_hook=refuse_repeats)
        check_data(data)
    except (json.JSONDecodeError, RecursionError) as error:
        raise BadValue(given, f"is not valid JSON ({error}).") from None
    except ValueError as error:
        raise BadValue(given, f"cannot be read. {error}") from None
    return data
