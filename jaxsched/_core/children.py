"""Fields that hold other schedules, or plain functions of the step."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxsched._core.errors import Refusal
from jaxsched._core.kinds import Kind, accept_each
from jaxsched._core.position import Position, to_float
from jaxsched._core.record import Record


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A plain `step -> value` function as a child. It has no leaves, and is its own identity."""

    function: Callable[[Any], Any]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.function is other.function

    def __hash__(self) -> int:
        return id(self.function)

    def __call__(self, step: Position | jax.Array) -> jax.Array:
        """Whole steps go in as int32, as they do in optax; the others as floats."""
        step = Position.of(step)
        function = jnp.vectorize(lambda one: self.function(one))  # it may take only one step
        with jax.numpy_dtype_promotion("standard"):
            at_whole = to_float(function(step.whole))
            try:
                between = to_float(function(to_float(step)))
            except (TypeError, ValueError):  # it indexes a table: there is no value between steps
                between = to_float(jnp.nan)
        return jnp.where(step.rest == 0, at_whole, between)


class Child(Kind):
    """A schedule, or any function of the step."""

    default_type: str | None = None  # what a config may leave unsaid

    positional = True

    def accept(self, given: Any) -> Any:
        if isinstance(given, type) or not callable(given):
            reason = "is not a schedule or a function of the step. For a number, use Constant."
            raise Refusal(given, reason, error=TypeError)
        return given

    def encode(self, value: Any) -> Any:
        return value if isinstance(value, Record | Function) else Function(value)

    def column(self, values: Any) -> Any:
        return self.encode(values)  # a batch of children is a child

    def decode(self, leaves: Any) -> Any:
        return leaves.function if isinstance(leaves, Function) else leaves

    def batch_shapes(self, leaves: Any) -> set[tuple[int, ...]]:
        return leaves._batch_shapes() if isinstance(leaves, Record) else set()


@dataclasses.dataclass(frozen=True)
class Children(Kind):
    """A list of at least one child."""

    inner: Child
    positional = True

    def accept(self, given: Any) -> Any:
        if isinstance(given, str) or not isinstance(given, Sequence):
            raise Refusal(given, "is not a list: put it in square brackets.", error=TypeError)
        if not given:
            raise Refusal(given, "is empty: give at least one.")
        return accept_each(self.inner, given)

    def encode(self, value: Any) -> Any:
        return tuple(map(self.inner.encode, value))

    def column(self, values: Any) -> Any:
        return self.encode(values)

    def decode(self, leaves: Any) -> Any:
        return tuple(map(self.inner.decode, leaves))

    def batch_shapes(self, leaves: Any) -> set[tuple[int, ...]]:
        return set().union(*map(self.inner.batch_shapes, leaves))
