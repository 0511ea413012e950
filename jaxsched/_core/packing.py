"""A pytree's leaves as one float array. Each array costs microseconds at a `jit` boundary.

The optimizer's checkpoints of format 1 hold such arrays, so the encoding must never change.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.kinds import is_traced


def pack(tree: Any) -> Any:
    """The leaves in order. Integers and flags go in as 16-bit halves, which floats hold exactly."""
    xp: Any = jnp if is_traced(tree) else np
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

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], type], ...]

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:  # every eager call looks its layout up
        return hash((self.structure, self.leaves))

    @staticmethod
    def of(tree: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        return Packing(structure, tuple((np.shape(leaf), _packed_type(leaf)) for leaf in leaves))

    def unpack(self, packed: Any) -> Any:
        leaves, start = [], 0
        for shape, dtype in self.leaves:
            size = math.prod(shape) * (1 if dtype is float else 2)
            leaf, start = packed[start : start + size], start + size
            if dtype is not float:
                halves = leaf.astype(np.int32)
                leaf = (halves[: size // 2] << 16 | halves[size // 2 :]).astype(dtype)
            leaves.append(leaf.reshape(shape)[()])
        return jax.tree.unflatten(self.structure, leaves)


def _packed_type(leaf: Any) -> type:
    dtype = jax.dtypes.result_type(leaf)
    if jnp.issubdtype(dtype, jnp.floating):
        return float
    return bool if dtype == jnp.bool_ else np.int32
