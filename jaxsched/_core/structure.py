"""Looking into records: their fields and leaves, their children, and their batch axis."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeGuard, TypeVar

import jax

from jaxsched._core.exact.positions import Position
from jaxsched._core.fields.declaring import Field
from jaxsched._core.fields.kinds import FieldPath, FieldValue, Leaves
from jaxsched._core.fields.shareable import NumberOrShare


class RecordBase:
    """What a record holds. `Record` adds the constructor and the other methods.

    A record is an immutable pytree of declared fields: a `Schedule`, or a `Phase`.
    """

    _fields: ClassVar[dict[str, Field]] = {}
    _is_mixed: ClassVar[bool] = False

    # These two are set on each instance. `ClassVar` tells type checkers that they are not fields.
    _leaves: ClassVar[dict[str, Leaves]]
    _given: ClassVar[Mapping[str, FieldValue]] = {}  # the values as typed, where they are known


R = TypeVar("R", bound=RecordBase)


def is_record(part: object) -> TypeGuard[RecordBase]:
    return isinstance(part, RecordBase)


def fields_of(record: RecordBase | type[RecordBase]) -> dict[str, Field]:
    return record._fields


def leaves_of(record: RecordBase) -> dict[str, Leaves]:
    return record._leaves


def value_of(record: RecordBase, name: str) -> FieldValue:
    """A field as it was typed if that is known, and otherwise decoded from its leaves."""
    if name in record._given:
        return record._given[name]
    return record._fields[name].kind.decode(record._leaves[name])


def members_of(record: RecordBase) -> tuple[RecordBase, ...]:
    """For a batch of mixed classes, the batch of each class. For any other record, nothing."""
    return record._leaves["members"] if record._is_mixed else ()


def default_of(field: Field) -> Leaves:
    return field.kind.encode(field.kind.accept(field.default))


def from_leaves(cls: type[R], leaves: dict[str, Leaves]) -> R:
    """A record with these leaves, unchecked: JAX also unflattens gradients and placeholders."""
    record = object.__new__(cls)
    vars(record)["_leaves"] = leaves
    return record


def view_of(record: R, read: Callable[[str], FieldValue]) -> R:
    """A copy whose fields read as `read(name)`, to pass to `formula` or `__check_init__`."""
    view = from_leaves(type(record), record._leaves)
    vars(view).update(_read=read, _given=record._given)
    return view


def is_view(record: RecordBase) -> bool:
    return "_read" in vars(record)


class BoundField(NamedTuple):
    """A field of one particular record, with its path from the outermost schedule."""

    path: FieldPath
    owner: RecordBase
    field: Field

    @property
    def children(self) -> dict[FieldPath, Any]:
        """The records and functions in the field, by their paths."""
        inside = self.field.kind.children(self.leaves)
        return {self.path + key: child for key, child in inside.items()}

    @property
    def leaves(self) -> Leaves:
        return self.owner._leaves[self.field.name]

    @property
    def value(self) -> FieldValue:
        return getattr(self.owner, self.field.name)


def own_fields(record: RecordBase, prefix: FieldPath = ()) -> Iterator[BoundField]:
    """The record's own fields. Every traversal of a schedule is built on this."""
    return (BoundField((*prefix, name), record, field) for name, field in record._fields.items())


def nested_fields(record: RecordBase, prefix: FieldPath = ()) -> Iterator[BoundField]:
    """The fields at every depth, each before those of its children."""
    for bound in own_fields(record, prefix):
        yield bound
        for path, child in bound.children.items():
            yield from nested_fields(child, path) if is_record(child) else ()


def batch_shapes(record: RecordBase) -> set[tuple[int, ...]]:
    """The leading axes of every field. A sound batch has the same in all of them."""
    fields = record._fields.items()
    return {s for name, field in fields for s in field.kind.batch_shapes(record._leaves[name])}


def batch_shape(record: RecordBase) -> tuple[int, ...]:
    """`(n,)` for a batch of n, and `()` for a single record, as inside `vmap`."""
    return max(batch_shapes(record), key=len, default=())


def count_of(record: RecordBase, name: str) -> Position | None:
    """The count in the field `name`, exact even when traced, or None if there is none."""
    leaves = record._leaves.get(name)
    number = leaves.number if isinstance(leaves, NumberOrShare) else leaves
    return number if isinstance(number, Position) else None


def list_length(record: RecordBase, name: str) -> int:
    """The length of a list field, which is known even where its items are traced."""
    leaves = record._leaves[name]
    return len(leaves) if type(leaves) is tuple else jax.tree.leaves(leaves)[0].shape[-1]
