"""Small helpers for code that takes NumPy arrays, JAX arrays and tracers alike."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Number: TypeAlias = float | np.number | np.ndarray | jax.Array
Array: TypeAlias = np.ndarray | jax.Array
PyTree: TypeAlias = Any  # nested containers of arrays, as `jax.tree` handles them

_Tree = TypeVar("_Tree")


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_key(leaf: object) -> bool:
    """Whether this is an array of JAX's typed random keys."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_real(given: object) -> bool:
    """Whether this is an integer or a float, or an array of them. Booleans are not."""
    if isinstance(given, np.generic | np.ndarray | jax.Array):
        return jnp.issubdtype(given.dtype, jnp.integer) or jnp.issubdtype(given.dtype, jnp.floating)
    return isinstance(given, int | float) and not isinstance(given, bool)


def is_list(given: object) -> bool:
    """Whether this is a sequence, or an array with at least one axis. Text is not."""
    sequence = isinstance(given, Sequence) and not isinstance(given, str | bytes)
    return sequence or (isinstance(given, np.ndarray | jax.Array) and given.ndim > 0)


def numpy_for(tree: object) -> ModuleType:
    """`jax.numpy` if the tree holds a tracer or a random key, and otherwise NumPy.

    NumPy is preferred because it keeps numbers on the host and in float64.
    """
    leaves = jax.tree.leaves(tree)
    return jnp if any(isinstance(x, jax.core.Tracer) or is_key(x) for x in leaves) else np


def stack_leaves(trees: Sequence[_Tree]) -> _Tree:
    return jax.tree.map(lambda *leaves: numpy_for(leaves).stack(leaves), *trees)


def broadcast_leaves(tree: _Tree, shape: tuple[int, ...]) -> _Tree:
    """The tree with leading axes of this shape, along which every leaf is repeated."""
    return jax.tree.map(lambda x: numpy_for(x).broadcast_to(x, shape + np.shape(x)), tree)


def fresh_views(tree: _Tree) -> _Tree:
    """The tree with a new view of each NumPy array, to pass to `jit`.

    JAX caches the float32 form of a NumPy array by the array's identity. It would reuse that
    rounded form after x64 is turned on.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def at_working_precision(tree: _Tree) -> _Tree:
    """With x64 on, cast float32 leaves (such as those of an optimizer's state) to float64."""
    if jnp.result_type(float) == jnp.float32:
        return tree
    return jax.tree.map(
        lambda x: jnp.asarray(x).astype(float) if jnp.result_type(x) == jnp.float32 else x, tree
    )


def as_decimal(leaf: Number) -> np.ndarray:
    """Float64, reading the float32 of 3e-4 as 3e-4 and not as 0.00030000001424923539."""
    array = np.asarray(leaf)
    return (array.astype(str) if array.dtype == np.float32 else array).astype(np.float64)


def immutable(array: np.ndarray) -> Any:
    """A Python scalar for an array without axes, and otherwise a read-only view."""
    if array.ndim == 0:
        return array.item()
    array = array.view()
    array.flags.writeable = False
    return array


@jax.custom_jvp
def with_gradient_of(source: Array, value: Array) -> Array:
    """`value`, differentiated as if it were `source`."""
    return value


@with_gradient_of.defjvp
def _pass_on_gradient(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return with_gradient_of(*primals), tangents[0].astype(primals[1].dtype)
