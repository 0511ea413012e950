"""Parsed data: its type, the size limits, and what becomes of a key that is set twice."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeAlias, TypeVar

from jaxsched._core import brief
from jaxsched._files.disk import AnyPath
from jaxsched._files.scalars import read_number

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A placeholder for a value that cannot be known, such as YAML's `!include other.yaml`.

    Another program's config is mostly about other things than the schedule. So such a value is no
    error when the file is parsed, only when its key is read.
    """

    text: str  # how messages show the value
    reason: str  # ends a sentence that begins with the key: "has a tag, which is not followed."
    hides_keys: bool  # whether the value may be a mapping, whose keys are then unknown too

    def __repr__(self) -> str:
        return self.text


# YAML and TOML have dates, and in YAML any scalar can be a key.
Scalar: TypeAlias = str | int | float | bool | bytes | datetime.date | datetime.time | None
# What a JSON, YAML, TOML or protobuf text file holds.
Data: TypeAlias = Scalar | Unreadable | list["Data"] | dict[Scalar, "Data"]

# The limits of a config. They are far above real use, and keep a bad file from hanging a program.
MAX_BYTES = 2**20
MAX_VALUES = 50_000
MAX_DEPTH = 64

MAX_LOG_BYTES = 2**30  # several million rows


def check_size(*, values: int = 0, depth: int = 0, size: int = 0) -> None:
    """Refuse a config with too many `values`, levels of nesting (`depth`) or bytes (`size`)."""
    if size > MAX_BYTES:
        raise ValueError(f"The config is larger than the limit of {MAX_BYTES:,} bytes.")
    if values > MAX_VALUES:
        raise ValueError(f"The config holds more than the limit of {MAX_VALUES:,} values.")
    if depth > MAX_DEPTH:
        raise ValueError(f"The config is nested deeper than the limit of {MAX_DEPTH} levels.")


def check_data(data: object) -> None:
    """Refuse nested lists and mappings that hold too many values, or are nested too deeply.

    A list or mapping is counted each time it occurs, so one that contains itself is refused too.
    """
    pending, values = [(data, 0)], 1
    while pending:
        item, depth = pending.pop()
        if isinstance(item, Mapping | list | tuple):
            values += len(item)
            check_size(values=values, depth=depth + 1)
            parts = item.values() if isinstance(item, Mapping) else item
            pending.extend((part, depth + 1) for part in parts)


def check_log_size(files: Iterable[AnyPath]) -> None:
    """Refuse a log whose files together are too large, without reading them."""
    if sum(file.stat().st_size for file in files) > MAX_LOG_BYTES:
        raise ValueError(f"It is larger than the limit of {MAX_LOG_BYTES:,} bytes: thin it out.")


def refuse_repeats(
    pairs: Iterable[tuple[Key, Item]],
    name_key: Callable[[Key], str] = lambda key: f"The key {brief(key)}",
) -> dict[Key, Item]:
    """`dict(pairs)`, but a repeated key is an error. `name_key` words the key for the message."""
    mapping: dict[Key, Item] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{name_key(key)} is set twice: keep one.")
        mapping[key] = value
    return mapping


def merge_repeats(pairs: Iterable[tuple[Scalar, Data]]) -> dict[Scalar, Data]:
    """`dict(pairs)`, but a repeated key gets the `common_value` of all that it is set to."""
    values_by_key: dict[Scalar, list[Data]] = {}
    for key, value in pairs:
        values_by_key.setdefault(key, []).append(value)
    return {key: common_value(values) for key, values in values_by_key.items()}


def common_value(values: Iterable[Data]) -> Data:
    """The value of a key that is set several times, or `Unreadable` if the values differ.

    Mappings are compared key by key, so only the keys on which they differ become unreadable.
    """
    return functools.reduce(_common_value_of_two, values)


def _common_value_of_two(first: Data, second: Data) -> Data:
    if isinstance(first, dict) and isinstance(second, dict):
        # Where only one of them has a key, it depends on the reader whether the key is set at all.
        return {
            key: _common_value_of_two(first[key], second[key])
            if key in first and key in second
            else _set_twice(value)
            for key, value in (first | second).items()
        }
    if read_number(first) == read_number(second):
        return first
    return _set_twice(first, second)


def _set_twice(*values: Data) -> Unreadable:
    hides_keys = any(
        isinstance(value, dict) or (isinstance(value, Unreadable) and value.hides_keys)
        for value in values
    )
    return Unreadable("...", "is set twice, or in a section that is: keep one.", hides_keys)
