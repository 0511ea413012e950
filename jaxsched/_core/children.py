"""Fields that hold other schedules, or plain functions of the step."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.arrays import numpy_for
from jaxsched._core.errors import BadValue
from jaxsched._core.exact.markers import as_position
from jaxsched._core.exact.positions import to_float
from jaxsched._core.fields.kinds import FieldPath, FieldValue, Kind, Leaves, Wrapper, accept_each
from jaxsched._core.structure import RecordBase, batch_shapes, is_record


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A plain `step -> value` function as a child. It has no leaves, and compares by identity."""

    function: Callable[[jax.Array], jax.typing.ArrayLike]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.function is other.function

    def __hash__(self) -> int:
        return id(self.function)

    def __call__(self, step: jax.typing.ArrayLike) -> jax.Array:
        """Whole steps go in as int32, as they do in optax; the others as floats."""
        position = as_position(to_float(step))
        function = jnp.vectorize(lambda one: self.function(one))  # it may not take arrays
        with jax.numpy_dtype_promotion("standard"):
            at_whole = to_float(function(position.whole))
            try:
                between = to_float(function(to_float(position)))
            except (TypeError, ValueError):
                # The function needs an integer, say to index a list, so it has no value here.
                between = to_float(jnp.nan)
        return jnp.where(position.rest == 0, at_whole, between)


class Child(Kind):
    """A schedule, or any function of the step."""

    default_type: str | None = None  # the class to assume where a config names none

    positional, takes = True, "a schedule or a function of the step"

    def accept(self, given: FieldValue) -> FieldValue:
        if isinstance(given, type) or not callable(given):
            reason = "is not a schedule or a function of the step. For a number, use Constant."
            raise BadValue(given, reason, error=TypeError)
        return given

    def encode(self, value: FieldValue) -> RecordBase | Function:
        return value if is_record(value) or isinstance(value, Function) else Function(value)

    def column(self, values: FieldValue) -> Leaves:
        return self.encode(values)  # the caller has stacked the children into one batch

    def decode(self, leaves: RecordBase | Function) -> FieldValue:
        return leaves.function if isinstance(leaves, Function) else leaves

    def batch_shapes(self, leaves: RecordBase | Function) -> set[tuple[int, ...]]:
        return batch_shapes(leaves) if is_record(leaves) else set()

    def children(self, leaves: RecordBase | Function) -> dict[FieldPath, Any]:
        return {(): leaves}


class Children(Wrapper):
    """A list of at least one child."""

    positional = True

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"a list, each {self.inner.takes}"

    def accept(self, given: FieldValue) -> FieldValue:
        if isinstance(given, str) or not isinstance(given, Sequence):
            raise BadValue(given, "is not a list: put it in square brackets.", error=TypeError)
        if not given:
            raise BadValue(given, "is empty: give at least one.")
        return accept_each(self.inner, given)

    def encode(self, value: FieldValue) -> Leaves:
        return tuple(map(self.inner.encode, value))

    def column(self, values: FieldValue) -> Leaves:
        return self.encode(values)

    def decode(self, leaves: Leaves) -> FieldValue:
        return tuple(map(self.inner.decode, self.children(leaves).values()))

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        return set().union(*map(self.inner.batch_shapes, leaves))

    def children(self, leaves: Leaves) -> dict[FieldPath, Any]:
        return {(str(index),): child for index, child in enumerate(leaves)}


class StackedChildren(Children):
    """A list of records of one class, held as one record with the list along its last axis.

    Compiling then costs the same however long the list is.
    """

    def encode(self, value: FieldValue) -> Leaves:
        def stack_last(*leaves: Leaves) -> Leaves:
            xp = numpy_for(leaves)
            return xp.stack(xp.broadcast_arrays(*leaves), axis=-1)

        return jax.tree.map(stack_last, *value)

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        return {shape[:-1] for shape in batch_shapes(leaves)}

    def children(self, leaves: Leaves) -> dict[FieldPath, Any]:
        rows = range(np.shape(jax.tree.leaves(leaves)[0])[-1])
        return super().children([jax.tree.map(lambda x, i=i: x[..., i][()], leaves) for i in rows])


def holds_function(tree: object) -> bool:
    """Whether a plain function of the step is among the children, at any depth."""

    def is_function(part: object) -> bool:
        return isinstance(part, Function)

    return any(map(is_function, jax.tree.leaves(tree, is_function)))
