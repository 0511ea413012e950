"""A schedule's leaves as checkpoints and sweep folders hold them: by name, and not by place.

So a class can gain a field: what was stored lacks its names, and its default stands in.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxsched._core.children import Children, StackedChildren
from jaxsched._core.fields import REQUIRED
from jaxsched._core.kinds import FieldPath
from jaxsched._core.position import Array
from jaxsched._core.record import Record
from jaxsched._core.shares import without_shares
from jaxsched._core.structure import BoundField, default_of, from_leaves, is_record, own_fields

AddedFields: TypeAlias = Collection[
    tuple[type, str]
]  # fields that classes have gained since format 1

_OF_A_SHARE = ("is_share", "fraction")


class StoredLeaf(NamedTuple):
    name: str  # such as "schedule.warmup_steps.whole". Stored data depends on these.
    leaf: Array
    default: Array | None  # what it is where it was not stored; None if it must be


def stored_leaves(record: Record, prefix: FieldPath = ()) -> list[StoredLeaf]:
    """The leaves in their pytree order."""
    found = []
    for place in own_fields(record, prefix):
        defaults = {}
        if place.field.default is not REQUIRED:
            owner = from_leaves(type(record), {place.field.name: default_of(place.field)})
            defaults = {name: leaf for name, leaf, _ in _of_field(place._replace(owner=owner))}
        found += [
            StoredLeaf(n, leaf, defaults.get(n, inner)) for n, leaf, inner in _of_field(place)
        ]
    return found


def _of_field(place: BoundField) -> Iterator[StoredLeaf]:
    children = (
        {place.path: place.leaves}
        if isinstance(place.field.kind, StackedChildren)
        else place.children
    )
    for path, child in children.items():
        yield from stored_leaves(child, path) if is_record(child) else ()
    for keys, leaf in () if children else jax.tree.leaves_with_path(place.leaves):
        part = keys[-1].name if keys else "number"
        absent = np.zeros((), leaf.dtype) if part in _OF_A_SHARE else None
        yield StoredLeaf(".".join((*place.path, part)), leaf, absent)


def format_1_leaves(tree: Any, lacking: AddedFields = ()) -> Iterator[Array]:
    """The leaves as format 1 held them, by place: without shares or the fields in `lacking`."""
    for part in jax.tree.leaves(tree, is_leaf=is_record):
        if not is_record(part):
            yield part
            continue
        for place in own_fields(part):
            if (type(part), place.field.name) in lacking:
                continue
            if children := place.children:
                yield from format_1_leaves(list(children.values()), lacking)
            else:
                yield from (x for n, x, _ in _of_field(place) if not n.endswith(_OF_A_SHARE))


def from_format_1(tree: Any, leaves: Iterator[Array], lacking: AddedFields = ()) -> Any:
    """A tree like `tree` with these `format_1_leaves`. What they lack stays as it is in `tree`."""

    def field(place: BoundField) -> Any:
        if (type(place.owner), place.field.name) in lacking:
            return place.leaves
        if children := list(place.children.values()):
            filled, kind = from_format_1(children, leaves, lacking), place.field.kind
            return kind.encode(filled if isinstance(kind, Children) else filled[0])
        own = [x if n.endswith(_OF_A_SHARE) else next(leaves) for n, x, _ in _of_field(place)]
        filled = jax.tree.unflatten(jax.tree.structure(place.leaves), own)
        return without_shares(filled)  # a default may have become a share since

    def part(old: Any) -> Any:
        if not is_record(old):
            return next(leaves)
        return from_leaves(type(old), {place.field.name: field(place) for place in own_fields(old)})

    return jax.tree.map(part, tree, is_leaf=is_record)
