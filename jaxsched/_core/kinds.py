"""The kinds of field: how each is checked, stored as leaves and read back."""

import abc
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.errors import Refusal, suggest
from jaxsched._core.operands import Chosen


class Kind(abc.ABC):
    """The rule of a field. The structure and dtypes of its leaves never depend on its value."""

    positional = False

    @abc.abstractmethod
    def accept(self, given: Any) -> Any:
        """Check one schedule's value, and return it in immutable form. Raises `Refusal`."""

    @abc.abstractmethod
    def encode(self, value: Any) -> Any:
        """The leaves of an accepted value."""

    @abc.abstractmethod
    def decode(self, leaves: Any) -> Any:
        """The value behind the leaves: Python data, or arrays for a batch or a trace."""

    def column(self, values: Any) -> Any:
        """Check and encode one value for each schedule of a batch."""
        return stack_leaves([self.encode(self.accept(value)) for value in values])

    def operand(self, leaves: Any) -> Any:
        """What an exact formula computes with."""
        return leaves

    def batch_shapes(self, leaves: Any) -> set[tuple[int, ...]]:
        """The leading axes that batching has added to the leaves."""
        return {np.shape(leaf) for leaf in jax.tree.leaves(leaves)}


class Choice(Kind):
    """One of a `Literal`'s options."""

    def __init__(self, options: Sequence[Any]) -> None:
        self.options = tuple(options)
        # Codes come from the names, so adding or reordering options never misreads a checkpoint.
        self.codes = np.array([zlib.crc32(str(o).encode()) >> 1 for o in options], np.int32)

    def accept(self, given: Any) -> Any:
        if isinstance(given, Chosen) and set(given.options) <= set(self.options):
            return given
        option = given.item() if isinstance(given, np.generic) else given
        if isinstance(option, str | int | float | None) and option in self.options:
            return self.options[self.options.index(option)]
        raise Refusal(given, f"is not an option. {suggest(given, map(str, self.options))}")

    def encode(self, value: Any) -> Any:
        if isinstance(value, Chosen):
            return jnp.asarray(Choice(value.options).codes)[value.index]
        return self.codes[self.options.index(value)]

    def decode(self, leaves: Any) -> Any:
        if is_traced(leaves):
            return self.operand(leaves)
        matches = np.asarray(leaves)[..., None] == self.codes
        if not matches.any(axis=-1).all():
            raise ValueError(f"The stored choice is none of {self.options}.")
        return plain(np.array(self.options, object)[matches.argmax(axis=-1), ...])

    def operand(self, leaves: Any) -> Chosen:
        xp: Any = jnp if isinstance(leaves, jax.Array) else np
        index = xp.zeros_like(leaves)
        for position, code in enumerate(self.codes[1:], start=1):
            index = xp.where(leaves == code, position, index)
        return Chosen(self.options, index)


class Flag(Kind):
    """True or False."""

    options = (False, True)

    def accept(self, given: Any) -> Any:
        if is_traced(given) and np.ndim(given) == 0:
            return given
        number = isinstance(given, int | np.generic | np.ndarray | jax.Array) and not np.ndim(given)
        if number and given in (0, 1):
            return bool(given)
        raise Refusal(given, "is not a flag: give True or False.", error=TypeError)

    def encode(self, value: Any) -> Any:
        return value.astype(bool) if is_traced(value) else np.bool_(value)

    def decode(self, leaves: Any) -> Any:
        return leaves if is_traced(leaves) else plain(np.asarray(leaves, bool))

    def operand(self, leaves: Any) -> Chosen:
        return Chosen(self.options, leaves.astype(np.int32))


class Maybe(Kind):
    """A number or None. Both have the same leaves, so a checkpoint cannot drop the number."""

    def __init__(self, inner: Kind) -> None:
        self.inner = inner

    def accept(self, given: Any) -> Any:
        return None if given is None else self.inner.accept(given)

    def encode(self, value: Any) -> Any:
        if value is None:
            return np.False_, self.inner.encode(1)
        if is_traced(value) and jnp.issubdtype(value.dtype, jnp.floating):
            present = ~jnp.isnan(value)
            return present, self.inner.encode(jnp.where(present, value, 1))
        return np.True_, self.inner.encode(value)

    def decode(self, leaves: Any) -> Any:
        present, number = leaves[0], self.inner.decode(leaves[1])
        if is_traced(leaves):
            return jnp.where(present, number, jnp.nan)  # a trace has no None; `encode` undoes this
        return number if np.all(present) else plain(np.where(present, number, np.array(None)))


def accept_each(kind: Kind, given: Sequence[Any]) -> tuple[Any, ...]:
    """Check the items of a list. A refusal says which item it is about."""
    items = []
    for index, item in enumerate(given):
        try:
            items.append(kind.accept(item))
        except Refusal as refusal:
            refusal.item = f"[{index}]"
            raise
    return tuple(items)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer | Chosen) for leaf in jax.tree.leaves(tree))


def plain(array: np.ndarray) -> Any:
    """A Python value for a single one, else a read-only array."""
    if array.ndim == 0:
        return array.item()
    array = array.view()
    array.flags.writeable = False
    return array


def stack_leaves(trees: Sequence[Any], axis: int = 0) -> Any:
    """Stack like pytrees. Concrete ones stay on the host, in float64."""
    stack = jnp.stack if is_traced(trees) else np.stack
    return jax.tree.map(lambda *leaves: stack(leaves, axis), *trees)
