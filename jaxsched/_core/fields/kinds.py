"""What a kind of field must do: check a value, store it as leaves, and read it back."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.arrays import Array, PyTree, immutable, is_list, is_traced, stack_leaves
from jaxsched._core.errors import BadValue

Leaves: TypeAlias = PyTree  # a field's arrays, in the structure that its kind gives them
FieldValue: TypeAlias = Any  # a field as users give and read it; its type depends on the kind
FieldPath: TypeAlias = tuple[str, ...]  # such as ("schedules", "1", "peak_value")


class Kind(abc.ABC):
    """How one kind of field, such as a count or a choice, is checked and stored.

    The structure and dtypes of the leaves never depend on the value. That is why schedules with
    different values share one trace, one batch and one checkpoint layout.
    """

    positional = False  # whether the constructor takes the field by position
    takes = ""  # what the field accepts, in words, for `help`

    @abc.abstractmethod
    def accept(self, given: FieldValue) -> FieldValue:
        """Check one schedule's value, and return it in immutable form. Raises `BadValue`."""

    @abc.abstractmethod
    def encode(self, value: FieldValue) -> Leaves:
        """The leaves of an accepted value."""

    @abc.abstractmethod
    def decode(self, leaves: Leaves) -> FieldValue:
        """The value behind the leaves: Python data, or arrays for a batch or a trace."""

    def accept_as(self, name: str, given: object, owner: str) -> FieldValue:
        """`accept`, with an error that names the field or argument, and its class or function."""
        try:
            return self.accept(given)
        except BadValue as fault:
            raise fault.about(owner, name) from None

    def column(self, values: FieldValue) -> Leaves:
        """Check and encode one value for each schedule of a batch."""
        return stack_leaves([self.encode(self.accept(value)) for value in values])

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        """The leading axes that batching has added to the leaves."""
        return {np.shape(leaf) for leaf in jax.tree.leaves(leaves)}

    def children(self, leaves: Leaves) -> dict[FieldPath, Any]:
        """The records and functions in the field, by their paths relative to it."""
        return {}


@dataclasses.dataclass(frozen=True)
class Wrapper(Kind):
    """A kind that is built on another: a list, an optional number, or a possible share."""

    inner: Kind


def innermost(kind: Kind) -> Kind:
    """The kind inside all wrappers."""
    return innermost(kind.inner) if isinstance(kind, Wrapper) else kind


class OptionalNumber(NamedTuple):
    present: Array
    number: Leaves


class OrNone(Wrapper):
    """A number or None. Both have the same leaves, so a checkpoint cannot drop the number."""

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"{self.inner.takes}; or None"

    def accept(self, given: FieldValue) -> FieldValue:
        return None if given is None else self.inner.accept(given)

    def encode(self, value: FieldValue) -> OptionalNumber:
        if value is None:
            return OptionalNumber(np.asarray(False), self.inner.encode(1))
        if isinstance(value, jax.core.Tracer) and jnp.issubdtype(value.dtype, jnp.floating):
            present = ~jnp.isnan(value)
            return OptionalNumber(present, self.inner.encode(jnp.where(present, value, 1)))
        return OptionalNumber(np.asarray(True), self.inner.encode(value))

    def column(self, values: FieldValue) -> OptionalNumber:
        if is_list(values):
            return super().column(values)
        numbers = self.inner.column(values)  # one `Share` that holds an array of fractions
        return OptionalNumber(np.ones(len(jax.tree.leaves(numbers)[0]), bool), numbers)

    def decode(self, leaves: OptionalNumber) -> FieldValue:
        present, number = leaves.present, self.inner.decode(leaves.number)
        if is_traced(leaves):
            # A trace cannot hold None, so it reads as NaN. `encode` turns NaN back into None.
            return jnp.where(present, number, jnp.nan)
        return number if np.all(present) else immutable(np.where(present, number, np.array(None)))


def accept_each(kind: Kind, given: Iterable[object]) -> tuple[FieldValue, ...]:
    """Check the items of a list. An error says which item it is about."""
    items = []
    for index, item in enumerate(given):
        try:
            items.append(kind.accept(item))
        except BadValue as fault:
            fault.item = f"[{index}]"
            raise
    return tuple(items)
