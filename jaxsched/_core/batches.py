"""Batches: records whose leaves have one leading axis."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import registry
from jaxsched._core.arrays import Array, broadcast_leaves, fresh_views, is_traced, numpy_for
from jaxsched._core.children import Child
from jaxsched._core.exact.positions import Position
from jaxsched._core.structure import (
    R,
    RecordBase,
    batch_shape,
    batch_shapes,
    from_leaves,
    is_record,
    leaves_of,
    members_of,
)

_Tree = TypeVar("_Tree")


def batch_size(record: Any) -> int | None:
    """The number of schedules in a batch, and None for a single one."""
    shapes = batch_shapes(record)
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ValueError(
            f"{type(record).__name__}: its leaves have the leading axes {sorted(shapes)}, but a"
            " batch has one, of one length. Build it with jaxsched.stack or jaxsched.grid."
        )
    return next((shape[0] for shape in shapes if shape), None)


def require_single(record: R) -> R:
    if shape := batch_shape(record):
        raise ValueError(
            f"{type(record).__name__}: this is a batch of {shape[0]} schedules, not one."
            " Use it inside jax.vmap, or get its values with jaxsched.evaluate(batch, steps)."
        )
    return record


def rows_of(batch: _Tree, rows: Array | int) -> _Tree:
    """The given rows of every leaf. A traced row that is out of range gives NaN."""
    if is_traced((batch, rows)):
        views = fresh_views(batch)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[rows].get(mode="fill"), views)
    return jax.tree.map(lambda leaf: leaf[np.asarray(rows)], batch)


def unmixed(tree: _Tree) -> _Tree:
    """Replace each single item of a mixed batch, at any depth, by the schedule that it stands for.

    Such an item still holds a member for every class. If its choice is traced, it stays as it is.
    """

    def visit(part: object) -> object:
        if not is_record(part):
            return part
        leaves = leaves_of(part)
        if members_of(part) and not (is_traced(leaves["which"]) or batch_shape(part)):
            return visit(members_of(part)[int(leaves["which"].whole)])
        parts = {name: unmixed(field) for name, field in leaves.items()}
        same = jax.tree.structure(parts) == jax.tree.structure(leaves)  # type: ignore[operator]
        return part if same else from_leaves(type(part), parts)

    return jax.tree.map(visit, tree, is_leaf=is_record)


def concatenate(schedules: Iterable[R]) -> R:
    """Schedules and batches of any classes as one batch.

    Those with the same pytree structure and shapes form a group. Several groups make a `Mixed`
    batch, in which each group is a member with a row for every item.
    """
    groups: dict[object, tuple[list[R], list[np.ndarray]]] = {}
    size = 0
    for schedule in schedules:
        for piece, rows in _uniform_pieces(schedule):
            leaves, structure = jax.tree.flatten(piece)
            layout = structure, tuple(np.shape(leaf)[1:] for leaf in leaves)
            pieces, destinations = groups.setdefault(layout, ([], []))
            pieces.append(piece)
            destinations.append(size + rows)
        size += batch_size(schedule) or 1

    which, members = np.zeros(size), []
    for number, (pieces, destinations) in enumerate(groups.values()):
        rows, sources = np.concatenate(destinations), np.zeros(size, int)
        which[rows], sources[rows] = number, np.arange(len(rows))
        joined = jax.tree.map(lambda *parts: numpy_for(parts).concatenate(parts), *pieces)
        members.append(rows_of(joined, sources))
    # A class without fields has no leaves to carry the batch axis, so it needs `Mixed` too.
    if len(members) == 1 and batch_size(members[0]):
        return members[0]
    fields = {"members": tuple(members), "which": Position.on_host(which)}
    return from_leaves(registry.stored_class("Mixed"), fields)


def _uniform_pieces(schedule: Any) -> list[tuple[Any, np.ndarray]]:
    """Batches of one class each, and the rows of `schedule` that they hold."""
    size, members = batch_size(schedule), members_of(schedule)
    if size is None:
        return [(broadcast_leaves(unmixed(schedule) if members else schedule, (1,)), np.arange(1))]
    if not members or is_traced(leaves_of(schedule)["which"]):
        return [(schedule, np.arange(size))]
    rows = [np.flatnonzero(schedule.which == index) for index in range(len(members))]
    return [(rows_of(m, r), r) for m, r in zip(members, rows, strict=True) if len(r)]


def as_record(given: object, caller: str, name: str) -> RecordBase:
    """A schedule as it is, and a plain function of the step wrapped in a `Join` of one part."""
    Child().accept_as(name, given, caller)
    return given if is_record(given) else registry.find("Join")([given], boundaries=[])
