"""The structure of a schedule as text: its classes, and the lengths of its lists."""

from typing import Any

import jax

from jaxsched._core.children import Function, StackedChildren
from jaxsched._core.numbers import NumberList
from jaxsched._core.structure import is_record, list_length, own_fields

_FUNCTION = "_function"


def structure_text(record: Any) -> str:
    """Such as `Join(schedules(Constant(),Ramp()),boundaries(1))`."""
    if not is_record(record):
        return _FUNCTION
    parts = []
    for place in own_fields(record):
        if isinstance(place.field.kind, NumberList | StackedChildren):
            parts.append(f"{place.field.name}({list_length(record, place.field.name)})")
        elif children := place.children:
            parts.append(f"{place.field.name}({','.join(map(structure_text, children.values()))})")
    return f"{type(record).__name__}({','.join(parts)})"


def holds_function(schedule: Any) -> bool:
    return any(map(_is_function, jax.tree.leaves(schedule, _is_function)))


def _is_function(part: Any) -> bool:
    return isinstance(part, Function)
