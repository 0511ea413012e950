"""Where two schedules differ, field by field."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsched._core.children import Child, Children
from jaxsched._core.errors import brief
from jaxsched._core.packing import pack
from jaxsched._core.record import Record

_LONGEST_SHOWN = 6  # items of a list; `brief` cuts off the rest


def differences(saved: Any, given: Any, place: str) -> Iterator[str]:
    """A line for each field that differs in float32. Plain functions cannot be compared."""
    if _name(saved) != _name(given):
        yield _line(f"{place}.type", _name(saved), _name(given))
        return
    for name, field in saved._fields.items() if isinstance(saved, Record) else ():
        path, old, new = f"{place}.{name}", saved._leaves[name], given._leaves[name]
        if isinstance(field.kind, Child):
            yield from differences(old, new, path)
        elif isinstance(field.kind, Children):
            if len(old) != len(new):
                yield _line(path, f"{len(old)} items", f"{len(new)} items")
            for index, pair in enumerate(zip(old, new, strict=False)):
                yield from differences(*pair, f"{path}[{index}]")
        elif not np.array_equal(np.float32(pack(old)), np.float32(pack(new))):
            yield from _values(path, getattr(saved, name), getattr(given, name))


def _values(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, tuple) and len(old) == len(new) and len(old) > _LONGEST_SHOWN:
        changed = (i for i in range(len(old)) if old[i] != new[i])
        yield from (_line(f"{path}[{i}]", repr(old[i]), repr(new[i])) for i in changed)
    else:
        yield _line(path, brief(old), brief(new))


def _name(record: Any) -> str:
    return type(record).__name__ if isinstance(record, Record) else "a plain function"


def _line(path: str, saved: str, given: str) -> str:
    return f"{path}: {saved} in the checkpoint, {given} now"
