"""The rule of a field: how its value is checked, stored as leaves and read back."""

import abc
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.errors import BadValue
from jaxsched._core.position import Array

Leaves: TypeAlias = Any  # a pytree of arrays, in the form that the field's kind gives it
FieldPath: TypeAlias = tuple[str, ...]
_Tree = TypeVar("_Tree")


class Kind(abc.ABC):
    """The structure and dtypes of a kind's leaves never depend on its value."""

    positional = False
    takes = ""  # in words, for `help`

    @abc.abstractmethod
    def accept(self, given: Any) -> Any:
        """Check one schedule's value, and return it in immutable form. Raises `BadValue`."""

    @abc.abstractmethod
    def encode(self, value: Any) -> Leaves:
        """The leaves of an accepted value."""

    @abc.abstractmethod
    def decode(self, leaves: Leaves) -> Any:
        """The value behind the leaves: Python data, or arrays for a batch or a trace."""

    def accept_as(self, name: str, given: Any, owner: str) -> Any:
        """`accept`, with an error that names the field or argument, and its class or function."""
        try:
            return self.accept(given)
        except BadValue as fault:
            raise fault.about(owner, name) from None

    def column(self, values: Any) -> Leaves:
        """Check and encode one value for each schedule of a batch."""
        return stack_leaves([self.encode(self.accept(value)) for value in values])

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        """The leading axes that batching has added to the leaves."""
        return {np.shape(leaf) for leaf in jax.tree.leaves(leaves)}

    def children(self, leaves: Leaves) -> dict[FieldPath, Any]:
        """The records and functions in the field, by their place in it."""
        return {}


@dataclasses.dataclass(frozen=True)
class Wrapper(Kind):
    """A kind that adds something to another."""

    inner: Kind


def innermost(kind: Kind) -> Kind:
    return innermost(kind.inner) if isinstance(kind, Wrapper) else kind


class OptionalNumber(NamedTuple):
    present: Array
    number: Leaves


class OrNone(Wrapper):
    """A number or None. Both have the same leaves, so a checkpoint cannot drop the number."""

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"{self.inner.takes}; or None"

    def accept(self, given: Any) -> Any:
        return None if given is None else self.inner.accept(given)

    def encode(self, value: Any) -> OptionalNumber:
        if value is None:
            return OptionalNumber(np.asarray(False), self.inner.encode(1))
        if isinstance(value, jax.core.Tracer) and jnp.issubdtype(value.dtype, jnp.floating):
            present = ~jnp.isnan(value)
            return OptionalNumber(present, self.inner.encode(jnp.where(present, value, 1)))
        return OptionalNumber(np.asarray(True), self.inner.encode(value))

    def column(self, values: Any) -> OptionalNumber:
        if is_list(values):
            return super().column(values)
        numbers = self.inner.column(values)  # one object for the whole column, as a Share can be
        return OptionalNumber(np.ones(len(jax.tree.leaves(numbers)[0]), bool), numbers)

    def decode(self, leaves: OptionalNumber) -> Any:
        present, number = leaves.present, self.inner.decode(leaves.number)
        if is_traced(leaves):
            return jnp.where(present, number, jnp.nan)  # a trace has no None; `encode` undoes this
        return number if np.all(present) else plain(np.where(present, number, np.array(None)))


def accept_each(kind: Kind, given: Iterable[Any]) -> tuple[Any, ...]:
    """Check the items of a list. An error says which item it is about."""
    items = []
    for index, item in enumerate(given):
        try:
            items.append(kind.accept(item))
        except BadValue as fault:
            fault.item = f"[{index}]"
            raise
    return tuple(items)


def is_list(given: Any) -> bool:
    """Whether this is a sequence or an array with an axis. Text is not."""
    sequence = isinstance(given, Sequence) and not isinstance(given, str | bytes)
    return sequence or (isinstance(given, np.ndarray | jax.Array) and given.ndim > 0)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def numpy_for(tree: Any) -> Any:
    """NumPy, which keeps numbers on the host and in float64, but holds no tracer or random key."""
    leaves = jax.tree.leaves(tree)
    return jnp if any(isinstance(x, jax.core.Tracer) or is_key(x) for x in leaves) else np


def fresh_views(tree: _Tree) -> _Tree:
    """JAX caches a NumPy constant's float32 form by identity, and reuses it once x64 is on."""
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def plain(array: np.ndarray) -> Any:
    """A Python value for a single one, else a read-only array."""
    if array.ndim == 0:
        return array.item()
    array = array.view()
    array.flags.writeable = False
    return array


def stack_leaves(trees: Sequence[Leaves]) -> Leaves:
    return jax.tree.map(lambda *leaves: numpy_for(leaves).stack(leaves), *trees)


@jax.custom_jvp
def with_gradient_of(source: Array, value: Array) -> Array:
    """`value`, differentiated as if it were `source`."""
    return value


@with_gradient_of.defjvp
def _pass_on_gradient(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return with_gradient_of(*primals), tangents[0].astype(primals[1].dtype)
