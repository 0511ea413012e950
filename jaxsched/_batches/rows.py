"""Pytrees in which every leaf has a leading axis, with one row for each run."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import (
    Array,
    PyTree,
    Schedule,
    batch_size,
    from_leaves,
    is_key,
    is_record,
    leaves_of,
    members_of,
)

_RowIndex: TypeAlias = int | np.integer | slice | np.ndarray


def leading_size(tree: PyTree, label: str) -> int:
    """The number of rows, which must be the same for every leaf.

    `label` names the tree in error messages, as in "sweep: batch".
    """
    sizes = {}
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Schedule)):
        name = label + jax.tree_util.keystr(path)
        if isinstance(part, Schedule):
            size, fix = batch_size(part), "make a batch with jaxsched.stack or jaxsched.grid"
        else:
            size, fix = next(iter(np.shape(part)), None), "give an array with a row for each run"
        if size is None:
            raise ValueError(f"{name} has no leading axis: {fix}.")
        sizes[name] = size
    if len(set(sizes.values())) > 1:
        shortest, longest = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        without_caller = longest.split(": ")[-1]
        raise ValueError(
            f"{shortest} has {sizes[shortest]} rows, but {without_caller} has {sizes[longest]}:"
            " give every leaf one row for each run."
        )
    if not any(sizes.values()):
        raise ValueError(f"{label} is empty: give at least one run.")
    return max(sizes.values())


def rows_by_class(batch: PyTree, size: int) -> list[np.ndarray]:
    """The rows of a batch, in groups within which all runs have the same classes of schedules."""

    def choices(tree: PyTree) -> list[np.ndarray]:
        found = []
        for record in filter(is_record, jax.tree.leaves(tree, is_leaf=is_record)):
            found += [np.asarray(leaves_of(record)["which"].whole)] if members_of(record) else []
            found += choices(leaves_of(record))
        return found

    if not (columns := choices(batch)):
        return [np.arange(size)]
    _, groups = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    return [np.flatnonzero(groups.ravel() == group) for group in range(groups.max() + 1)]


def in_own_classes(batch: PyTree) -> PyTree:
    """One group from `rows_by_class`, without the other classes of the mixed batch it came from.

    The result holds the same arrays, not copies of them.
    """

    def visit(part: object) -> object:
        if not is_record(part):
            return part
        if members := members_of(part):
            return visit(members[int(leaves_of(part)["which"].whole[0])])
        fields = {name: in_own_classes(field) for name, field in leaves_of(part).items()}
        return from_leaves(type(part), fields)

    return jax.tree.map(visit, batch, is_leaf=is_record)


@dataclasses.dataclass(frozen=True)
class Rows:
    """A flattened pytree of NumPy arrays, whose rows are read and assigned by indexing it.

    NumPy cannot hold JAX's random keys. So a key is kept as its raw data, and `tree` wraps it
    again.
    """

    structure: jax.tree_util.PyTreeDef
    arrays: list[Any]  # NumPy arrays, except that a Python number stays one
    key_kinds: list[Any]  # for each array, its `jax.random.key_impl`, or None if it is not a key

    @staticmethod
    def of(tree: PyTree) -> "Rows":
        """Flatten a pytree, and copy its arrays to the host."""
        leaves, structure = jax.tree.flatten(tree)
        raw = [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in leaves]
        kinds = [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]
        return Rows(structure, jax.device_get(raw), kinds)

    @staticmethod
    def blank_like(row: PyTree, size: int) -> "Rows":
        """`size` rows of zeros, each with the shapes and dtypes of `row`."""
        no_rows = jax.tree.map(lambda leaf: jnp.zeros((0, *leaf.shape), leaf.dtype), row)
        return Rows.of(no_rows).blank(size)

    def blank(self, size: int) -> "Rows":
        """`size` rows of zeros, each with the shapes and dtypes of these rows."""
        arrays = [np.zeros((size, *array.shape[1:]), array.dtype) for array in self.arrays]
        return dataclasses.replace(self, arrays=arrays)

    def __getitem__(self, rows: _RowIndex) -> "Rows":
        return dataclasses.replace(self, arrays=[array[rows] for array in self.arrays])

    def __setitem__(self, rows: _RowIndex | tuple[_RowIndex, ...], source: "Rows") -> None:
        for array, values in zip(self.arrays, source.arrays, strict=True):
            array[rows] = values

    def tree(self, place: Callable[[np.ndarray], Array] = lambda array: array) -> PyTree:
        """The original pytree. Each array goes through `place`, which may put it on a device."""
        leaves = [
            array if kind is None else jax.random.wrap_key_data(jnp.asarray(array), impl=kind)
            for array, kind in zip(map(place, self.arrays), self.key_kinds, strict=True)
        ]
        return jax.tree.unflatten(self.structure, leaves)

    def raw_tree(self) -> PyTree:
        """The pytree with random keys left as raw data. Its leaves are the arrays, not copies."""
        return jax.tree.unflatten(self.structure, self.arrays)
