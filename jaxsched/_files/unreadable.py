"""Flaws in another program's config, which matter only in the keys that are read."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from jaxsched._files.scalars import read_number

_ABSENT = object()


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """Stands for a value that a file does not settle. `hides_keys` if it may be a section."""

    text: str
    reason: str
    hides_keys: bool

    def __repr__(self) -> str:
        return self.text


def with_repeats_marked(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A mapping in which whatever is set twice, differently, is `Unreadable`."""
    repeats: dict[Any, list[Any]] = {}
    for key, value in pairs:
        repeats.setdefault(key, []).append(value)
    return {key: agreed(values) for key, values in repeats.items()}


def agreed(values: Iterable[Any]) -> Any:
    """What all the values of one key say."""
    return functools.reduce(_agreed, values)


def _agreed(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        keys = first | second
        return {key: _agreed(first.get(key, _ABSENT), second.get(key, _ABSENT)) for key in keys}
    if read_number(first) == read_number(second):
        return first
    hides_keys = any(
        isinstance(value, dict) or getattr(value, "hides_keys", False) for value in (first, second)
    )
    return Unreadable("...", "is set twice, or in a section that is: keep one.", hides_keys)
