"""Looking into records: their fields and leaves, their children, and their batch axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, TypeVar

import jax
import numpy as np

from jaxsched._core.fields import Field
from jaxsched._core.kinds import FieldPath, Leaves, numpy_for
from jaxsched._core.position import Position
from jaxsched._core.shares import NumberOrShare

if TYPE_CHECKING:
    from jaxsched._core.record import Record

R = TypeVar("R", bound="Record")


def is_record(part: Any) -> TypeGuard[Record]:
    return "_leaves" in getattr(part, "__dict__", ())


def fields_of(record: Record | type[Record]) -> dict[str, Field]:
    return record._fields


def leaves_of(record: Record) -> dict[str, Leaves]:
    return record._leaves


def value_of(record: Record, name: str) -> Any:
    """A field as it was given, or else as its leaves tell it."""
    if name in record._given:
        return record._given[name]
    return record._fields[name].kind.decode(record._leaves[name])


def members_of(record: Record) -> tuple[Record, ...]:
    """The classes' batches that make up a mixed batch, and nothing for any other record."""
    return record._leaves["members"] if record._is_mixed else ()


def default_of(field: Field) -> Leaves:
    return field.kind.encode(field.kind.accept(field.default))


def from_leaves(cls: type[R], leaves: dict[str, Leaves]) -> R:
    """Skips the checks: JAX unflattens gradients and placeholders too."""
    record = object.__new__(cls)
    vars(record)["_leaves"] = leaves
    return record


def view_of(record: R, read: Callable[[str], Any]) -> R:
    """The record as a hook sees it: each field is `read(name)`."""
    view = from_leaves(type(record), record._leaves)
    vars(view).update(_read=read, _given=record._given)
    return view


def is_view(record: Record) -> bool:
    return "_read" in vars(record)


class BoundField(NamedTuple):
    """A field somewhere in a schedule."""

    path: FieldPath
    owner: Record
    field: Field

    @property
    def children(self) -> dict[FieldPath, Any]:
        """The records and functions in the field, by their paths."""
        inside = self.field.kind.children(self.leaves)
        return {self.path + place: child for place, child in inside.items()}

    @property
    def leaves(self) -> Leaves:
        return self.owner._leaves[self.field.name]

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.field.name)


def own_fields(record: Record, prefix: FieldPath = ()) -> Iterator[BoundField]:
    """The record's own fields. Every traversal of a schedule is built on this."""
    return (BoundField((*prefix, name), record, field) for name, field in record._fields.items())


def nested_fields(record: Record, prefix: FieldPath = ()) -> Iterator[BoundField]:
    """The fields at every depth, each before those of its children."""
    for place in own_fields(record, prefix):
        yield place
        for path, child in place.children.items():
            yield from nested_fields(child, path) if is_record(child) else ()


def batch_shapes(record: Record) -> set[tuple[int, ...]]:
    fields = record._fields.items()
    return {s for name, field in fields for s in field.kind.batch_shapes(record._leaves[name])}


def batch_shape(record: Record) -> tuple[int, ...]:
    """`(n,)` for a batch of n, and `()` for a single record, as inside `vmap`."""
    return max(batch_shapes(record), key=len, default=())


def broadcast_leaves(leaves: Leaves, shape: tuple[int, ...]) -> Leaves:
    """The same leaves for every item of a batch."""
    return jax.tree.map(lambda x: numpy_for(x).broadcast_to(x, shape + np.shape(x)), leaves)


def count_of(record: Record, name: str) -> Position | None:
    """The count in the field `name`, exact even when traced, or None if there is none."""
    leaves = record._leaves.get(name)
    number = leaves.number if isinstance(leaves, NumberOrShare) else leaves
    return number if isinstance(number, Position) else None


def list_length(record: Record, name: str) -> int:
    """The length of a list field, which is known even where its items are traced."""
    leaves = record._leaves[name]
    return len(leaves) if type(leaves) is tuple else jax.tree.leaves(leaves)[0].shape[-1]
