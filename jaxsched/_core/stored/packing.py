"""A pytree's leaves packed into one float array.

Format 1 of the optimizer's state holds such arrays, so the encoding must never change. Eager calls
use it too, because one argument crosses a `jit` boundary faster than many.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.arrays import Array, PyTree, is_traced


def pack(tree: PyTree) -> Any:
    """The leaves in order. Integers and flags go in as 16-bit halves, which floats hold exactly."""
    xp = jnp if is_traced(tree) else np
    parts = [xp.zeros(0, float)]
    for leaf in jax.tree.leaves(tree):
        if _packed_type(leaf) is float:
            parts.append(xp.asarray(leaf, float).ravel())
        else:
            whole = xp.asarray(leaf, np.int32).ravel()
            parts += [(whole >> 16).astype(float), (whole & 0xFFFF).astype(float)]
    return xp.concatenate(parts)


@dataclasses.dataclass(frozen=True)
class Packing:
    """What it takes to undo `pack`."""

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], type], ...]

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:  # cached, because every eager call needs it
        return hash((self.structure, self.leaves))

    @staticmethod
    def of(tree: PyTree) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        return Packing(structure, tuple((np.shape(leaf), _packed_type(leaf)) for leaf in leaves))

    def unpack(self, packed: Array) -> PyTree:
        leaves, start = [], 0
        for shape, dtype in self.leaves:
            size = math.prod(shape) * (1 if dtype is float else 2)
            leaf, start = packed[start : start + size], start + size
            if dtype is not float:
                halves = leaf.astype(np.int32)
                leaf = (halves[: size // 2] << 16 | halves[size // 2 :]).astype(dtype)
            leaves.append(leaf.reshape(shape)[()])
        return jax.tree.unflatten(self.structure, leaves)


def _packed_type(leaf: Array) -> type:
    dtype = jax.dtypes.result_type(leaf)
    if jnp.issubdtype(dtype, jnp.floating):
        return float
    return bool if dtype == jnp.bool_ else np.int32
