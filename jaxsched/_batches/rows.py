"""Pytrees with one row for each run."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import (
    Schedule,
    StoredLeaf,
    batch_size,
    is_key,
    is_record,
    stored_leaves,
    structure_text,
)


def leading_size(tree: Any, place: str) -> int:
    """The length of the leading axis that all the leaves share."""
    sizes = {}
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Schedule)):
        name = place + jax.tree_util.keystr(path)
        if isinstance(part, Schedule):
            size, fix = batch_size(part), "make a batch with jaxsched.stack or jaxsched.grid"
        else:
            size, fix = next(iter(np.shape(part)), None), "give an array with a row for each run"
        if size is None:
            raise ValueError(f"{name} has no leading axis: {fix}.")
        sizes[name] = size
    if len(set(sizes.values())) > 1:
        first, other = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"{first} has {sizes[first]} rows, but {other.split(': ')[-1]} has {sizes[other]}:"
            " give every leaf one row for each run."
        )
    if not any(sizes.values()):
        raise ValueError(f"{place} is empty: give at least one run.")
    return max(sizes.values())


@dataclasses.dataclass(frozen=True)
class Rows:
    """A pytree held on the host. NumPy cannot hold random keys, so they are held as their data."""

    structure: Any
    arrays: list[Any]
    key_kinds: list[Any]  # None for a leaf that is not a key

    @staticmethod
    def of(tree: Any) -> "Rows":
        leaves, structure = jax.tree.flatten(tree)
        raw = [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in leaves]
        kinds = [jax.random.key_impl(leaf) if is_key(leaf) else None for leaf in leaves]
        return Rows(structure, jax.device_get(raw), kinds)

    @staticmethod
    def blank_like(row: Any, size: int) -> "Rows":
        """Room for `size` rows with the shapes and dtypes of `row`."""
        return Rows.of(jax.tree.map(lambda x: jnp.zeros((0, *x.shape), x.dtype), row)).blank(size)

    def blank(self, size: int) -> "Rows":
        arrays = [np.zeros((size, *array.shape[1:]), array.dtype) for array in self.arrays]
        return dataclasses.replace(self, arrays=arrays)

    def __getitem__(self, rows: Any) -> "Rows":
        return dataclasses.replace(self, arrays=[array[rows] for array in self.arrays])

    def __setitem__(self, rows: Any, source: "Rows") -> None:
        for array, values in zip(self.arrays, source.arrays, strict=True):
            array[rows] = values

    def raw_tree(self) -> Any:
        """The pytree of these very arrays, with random keys as their data."""
        return jax.tree.unflatten(self.structure, self.arrays)

    def stored(self) -> list[StoredLeaf]:
        """The arrays under names that outlast a new field in a class."""
        leaves = []
        for path, part in jax.tree.leaves_with_path(self.raw_tree(), is_leaf=is_record):
            name = jax.tree_util.keystr(path)
            if is_record(part):
                leaves += stored_leaves(part, (f"{name}:{structure_text(part)}",))
            else:
                leaves.append(StoredLeaf(name, part, None))
        return leaves

    def tree(self, place: Callable[[Any], Any] = lambda array: array) -> Any:
        """The pytree again, with its arrays passed through `place`."""
        leaves = [
            array if kind is None else jax.random.wrap_key_data(array, impl=kind)
            for array, kind in zip(map(place, self.arrays), self.key_kinds, strict=True)
        ]
        return jax.tree.unflatten(self.structure, leaves)
