"""Fields that hold other schedules, or plain functions of the step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import registry
from jaxsched._core.errors import BadValue
from jaxsched._core.exact import as_position
from jaxsched._core.kinds import FieldPath, Kind, Leaves, Wrapper, accept_each, numpy_for
from jaxsched._core.position import to_float
from jaxsched._core.structure import batch_shapes, is_record

if TYPE_CHECKING:
    from jaxsched._core.record import Record
    from jaxsched._core.schedule import Schedule


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A plain `step -> value` function as a child. It has no leaves, and is its own identity."""

    function: Callable[[jax.Array], jax.typing.ArrayLike]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.function is other.function

    def __hash__(self) -> int:
        return id(self.function)

    def __call__(self, step: jax.typing.ArrayLike) -> jax.Array:
        """Whole steps go in as int32, as they do in optax; the others as floats."""
        position = as_position(to_float(step))
        function = jnp.vectorize(lambda one: self.function(one))  # it may take only one step
        with jax.numpy_dtype_promotion("standard"):
            at_whole = to_float(function(position.whole))
            try:
                between = to_float(function(to_float(position)))
            except (TypeError, ValueError):  # it indexes a table: there is no value between steps
                between = to_float(jnp.nan)
        return jnp.where(position.rest == 0, at_whole, between)


class Child(Kind):
    """A schedule, or any function of the step."""

    default_type: str | None = None  # what a config may leave unsaid

    positional, takes = True, "a schedule or a function of the step"

    def accept(self, given: Any) -> Any:
        if isinstance(given, type) or not callable(given):
            reason = "is not a schedule or a function of the step. For a number, use Constant."
            raise BadValue(given, reason, error=TypeError)
        return given

    def encode(self, value: Any) -> Record | Function:
        return value if is_record(value) or isinstance(value, Function) else Function(value)

    def column(self, values: Any) -> Leaves:
        return self.encode(values)  # a batch of children is a child

    def decode(self, leaves: Record | Function) -> Any:
        return leaves.function if isinstance(leaves, Function) else leaves

    def batch_shapes(self, leaves: Record | Function) -> set[tuple[int, ...]]:
        return batch_shapes(leaves) if is_record(leaves) else set()

    def children(self, leaves: Record | Function) -> dict[FieldPath, Any]:
        return {(): leaves}


class Children(Wrapper):
    """A list of at least one child."""

    positional = True

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"a list, each {self.inner.takes}"

    def accept(self, given: Any) -> Any:
        if isinstance(given, str) or not isinstance(given, Sequence):
            raise BadValue(given, "is not a list: put it in square brackets.", error=TypeError)
        if not given:
            raise BadValue(given, "is empty: give at least one.")
        return accept_each(self.inner, given)

    def encode(self, value: Any) -> Leaves:
        return tuple(map(self.inner.encode, value))

    def column(self, values: Any) -> Leaves:
        return self.encode(values)

    def decode(self, leaves: Leaves) -> Any:
        return tuple(map(self.inner.decode, self.children(leaves).values()))

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        return set().union(*map(self.inner.batch_shapes, leaves))

    def children(self, leaves: Leaves) -> dict[FieldPath, Any]:
        return {(str(index),): child for index, child in enumerate(leaves)}


class StackedChildren(Children):
    """A list of records of one class, held as one record with the list along its last axis.

    Compiling then costs the same however long the list is.
    """

    def encode(self, value: Any) -> Leaves:
        def side_by_side(*leaves: Leaves) -> Leaves:
            xp = numpy_for(leaves)
            return xp.stack(xp.broadcast_arrays(*leaves), axis=-1)

        return jax.tree.map(side_by_side, *value)

    def batch_shapes(self, leaves: Leaves) -> set[tuple[int, ...]]:
        return {shape[:-1] for shape in batch_shapes(leaves)}

    def children(self, leaves: Leaves) -> dict[FieldPath, Any]:
        rows = range(np.shape(jax.tree.leaves(leaves)[0])[-1])
        return super().children([jax.tree.map(lambda x, i=i: x[..., i][()], leaves) for i in rows])


def as_schedule(given: Any, caller: str, name: str = "schedule") -> Schedule:
    """An argument that may be a plain function of the step, as a schedule."""
    Child().accept_as(name, given, caller)
    schedule: Any = given if is_record(given) else registry.find("Join")([given], boundaries=[])
    return schedule
