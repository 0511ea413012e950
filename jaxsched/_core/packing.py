"""A pytree's leaves in two flat arrays. Each array costs microseconds at a `jit` boundary."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.kinds import is_traced


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the leaves are: in order, the floats in one array and all others in an int32 one."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], str], ...]  # shape, and "f", "i" or "b"

    @staticmethod
    def of(tree: Any) -> "Layout":
        leaves, structure = jax.tree.flatten(tree)
        return Layout(structure, tuple((np.shape(leaf), _sort(leaf)) for leaf in leaves))

    def unpack(self, integers: Any, floats: Any) -> Any:
        leaves, used = [], {False: 0, True: 0}
        for shape, sort in self.leaves:
            is_float, size = sort == "f", math.prod(shape)
            leaf = (floats if is_float else integers)[used[is_float] : used[is_float] + size]
            leaves.append(leaf.reshape(shape).astype(bool) if sort == "b" else leaf.reshape(shape))
            used[is_float] += size
        return jax.tree.unflatten(self.structure, leaves)


def pack(tree: Any) -> tuple[Any, Any]:
    """The integers and the floats that `Layout.of(tree)` unpacks. Concrete ones stay NumPy."""
    xp: Any = jnp if is_traced(tree) else np
    leaves = jax.tree.leaves(tree)

    def joined(is_float: bool, dtype: Any) -> Any:
        parts = [xp.asarray(x, dtype).ravel() for x in leaves if (_sort(x) == "f") == is_float]
        return xp.concatenate([xp.zeros(0, dtype), *parts])

    return joined(False, np.int32), joined(True, float)


def _sort(leaf: Any) -> str:
    dtype = jax.dtypes.result_type(leaf)
    return "f" if jnp.issubdtype(dtype, jnp.floating) else "b" if dtype == jnp.bool_ else "i"
