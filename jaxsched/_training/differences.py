"""Where two schedules differ, field by field."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsched._core import brief, is_record, own_fields, pack, without_derived

_LONGEST_SHOWN = 6  # items of a list; `brief` cuts off the rest


def differences(saved: Any, given: Any, place: str) -> Iterator[str]:
    """A line for each field that differs in float32. Plain functions cannot be compared."""
    if _name(saved) != _name(given):
        yield _line(f"{place}.type", _name(saved), _name(given))
        return
    for old, new in (
        zip(own_fields(saved), own_fields(given), strict=True) if is_record(saved) else ()
    ):
        path, were, are = f"{place}.{old.field.name}", old.children, new.children
        if len(were) != len(are):
            yield _line(path, f"{len(were)} items", f"{len(are)} items")
        for inside in filter(are.__contains__, were):
            index = "".join(f"[{number}]" for number in inside[1:])
            yield from differences(were[inside], are[inside], path + index)
        before, now = (pack(without_derived(x.leaves)).astype(np.float32) for x in (old, new))
        if not were and not np.array_equal(before, now):
            yield from _values(path, old.value, new.value)


def _values(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, tuple) and len(old) == len(new) and len(old) > _LONGEST_SHOWN:
        changed = (i for i in range(len(old)) if old[i] != new[i])
        yield from (_line(f"{path}[{i}]", repr(old[i]), repr(new[i])) for i in changed)
    else:
        yield _line(path, brief(old), brief(new))


def _name(record: Any) -> str:
    return type(record).__name__ if is_record(record) else "a plain function"


def _line(path: str, saved: str, given: str) -> str:
    return f"{path}: {saved} in the checkpoint, {given} now"
