"""A schedule's leaves as format 1 of checkpoints and of result folders held them.

That format stored leaves by position, and had no shares.
"""

from collections.abc import Collection, Iterator
from typing import TypeAlias

import jax

from jaxsched._core.arrays import Array, PyTree
from jaxsched._core.children import Children
from jaxsched._core.fields.shareable import without_shares
from jaxsched._core.stored.leaves import SHARE_LEAVES, leaves_of_field
from jaxsched._core.structure import BoundField, from_leaves, is_record, own_fields

# The fields that classes have gained since the data was stored, each as its class and its name.
AddedFields: TypeAlias = Collection[tuple[type, str]]


def format_1_leaves(tree: PyTree, lacking: AddedFields = ()) -> Iterator[Array]:
    """The leaves in format 1's order, without those of shares or of the fields in `lacking`."""
    for part in jax.tree.leaves(tree, is_leaf=is_record):
        if not is_record(part):
            yield part
            continue
        for bound in own_fields(part):
            if (type(part), bound.field.name) in lacking:
                continue
            if children := bound.children:
                yield from format_1_leaves(list(children.values()), lacking)
            else:
                yield from (x for n, x, _ in leaves_of_field(bound) if not n.endswith(SHARE_LEAVES))


def from_format_1(tree: PyTree, leaves: Iterator[Array], lacking: AddedFields = ()) -> PyTree:
    """The inverse of `format_1_leaves`. Fields that format 1 lacks keep their values in `tree`."""

    def fill_field(bound: BoundField) -> PyTree:
        if (type(bound.owner), bound.field.name) in lacking:
            return bound.leaves
        if children := list(bound.children.values()):
            filled, kind = from_format_1(children, leaves, lacking), bound.field.kind
            return kind.encode(filled if isinstance(kind, Children) else filled[0])
        own = [
            x if n.endswith(SHARE_LEAVES) else next(leaves) for n, x, _ in leaves_of_field(bound)
        ]
        filled = jax.tree.unflatten(jax.tree.structure(bound.leaves), own)
        return without_shares(filled)  # a default may have become a share since

    def fill(old: PyTree) -> PyTree:
        if not is_record(old):
            return next(leaves)
        return from_leaves(
            type(old), {bound.field.name: fill_field(bound) for bound in own_fields(old)}
        )

    return jax.tree.map(fill, tree, is_leaf=is_record)
