"""Making records from checked values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsched._core.checks import run_checks
from jaxsched._core.errors import suggest
from jaxsched._core.fields import REQUIRED, Field
from jaxsched._core.kinds import Leaves
from jaxsched._core.shares import rescale
from jaxsched._core.structure import (
    R,
    batch_shape,
    batch_shapes,
    broadcast_leaves,
    default_of,
    from_leaves,
    is_record,
)

if TYPE_CHECKING:
    from jaxsched._core.record import Record


def require_fields(cls: type[Record], names: Iterable[str]) -> None:
    for name in names:
        if name not in cls._fields:
            raise TypeError(f"{cls.__name__} has no field {name!r}. {suggest(name, cls._fields)}")


def accept(field: Field, given: Any, owner: str) -> Any:
    return field.kind.accept_as(field.name, given, owner)


def with_leaves(
    record: R,
    leaves: Mapping[str, Leaves],
    given: Mapping[str, Any] = {},
    rows: np.ndarray | bool = True,
) -> R:
    """A copy with new leaves in some fields, its shares brought up to date, and `rows` checked."""
    copy = from_leaves(type(record), record._leaves | dict(leaves))
    if shapes := (batch_shapes(copy) | {batch_shape(record)}) - {()}:
        _spread_single_fields(copy, shapes)
    else:
        kept = {name: value for name, value in record._given.items() if name not in leaves}
        vars(copy)["_given"] = kept | dict(given)
    for name, field in copy._fields.items():
        if field.base and (name in leaves or field.base in leaves):
            copy._leaves[name] = rescale(copy._leaves[name], copy._leaves[field.base])
    run_checks(copy, rows)
    return copy


def _spread_single_fields(record: Record, shapes: set[tuple[int, ...]]) -> None:
    """Around a batch, or in one, a value that is given once holds for every item."""
    if len(shapes) > 1:
        sizes = " and ".join(str(shape[0]) for shape in sorted(shapes))
        raise ValueError(f"{type(record).__name__}: its batches have {sizes} items: give one size.")
    (shape,) = shapes
    for name, field in record._fields.items():
        leaves = record._leaves[name]
        if field.kind.batch_shapes(leaves) == {()}:
            record._leaves[name] = broadcast_leaves(leaves, shape)
        elif () in field.kind.batch_shapes(leaves):  # a list of children, some of them batches
            widened = (
                x if is_record(x) and batch_shape(x) else broadcast_leaves(x, shape) for x in leaves
            )
            record._leaves[name] = tuple(widened)


def from_columns(cls: type[R], columns: Mapping[str, Any]) -> R:
    """A batch from a pickle. A field that the class has gained since gets its default."""
    require_fields(cls, columns)
    leaves = {}
    for name, field in cls._fields.items():
        if name not in columns and field.default is REQUIRED:
            raise TypeError(f"{cls.__name__}: the pickle has no {name}: give that field a default.")
        leaves[name] = field.kind.column(columns[name]) if name in columns else default_of(field)
    return with_leaves(from_leaves(cls, leaves), leaves, rows=False)
