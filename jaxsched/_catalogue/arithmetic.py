"""Combinators that change a schedule's values."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.basic import Constant
from jaxsched._core.curves import at_least, at_most
from jaxsched._core.kinds import is_traced
from jaxsched._core.numbers import SignedValue
from jaxsched._core.operands import chosen, or_else
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule, ScheduleLike
from jaxsched._core.stages import Stage, overlap, stages_of

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


class Arithmetic(Schedule):
    """What `+`, `-`, `*` and `/` build from schedules and numbers.

    >>> schedule = 0.5 * js.Ramp(init_value=1, end_value=0, steps=2) + 1
    >>> schedule(range(3)).tolist()
    [1.5, 1.25, 1.0]
    """

    left: ScheduleLike = dataclasses.field(kw_only=False)
    right: ScheduleLike = dataclasses.field(kw_only=False)
    operation: Literal["add", "subtract", "multiply", "divide"]

    def _check(self) -> None:
        if isinstance(self.right, Constant) and not is_traced((self.right, self.operation)):
            broken = np.logical_and(self.operation == "divide", self.right.value == 0)
            self._refuse("right", broken, "cannot be divided by: give another divisor.")

    def _exact_formula(self, step: Position) -> Any:
        left, right, operation = self.left(step), self.right(step), chosen(self.operation)
        divisor = jnp.where(operation == "divide", right, 1)
        results: dict[str, jax.Array] = {
            "add": left + right,
            "subtract": left - right,
            "multiply": left * right,
            "divide": left / divisor,
        }
        return operation.select(results.__getitem__)

    def __repr__(self) -> str:
        sides = (self.left, self.right)
        concrete = isinstance(self._leaves["operation"], np.generic)
        if not (concrete and all(isinstance(side, Schedule) for side in sides)):
            return super().__repr__()
        left, right = map(repr, sides)
        if isinstance(self.right, Constant):
            right = repr(self.right.value)
        elif isinstance(self.left, Constant):
            left = repr(self.left.value)
        return f"({left} {_SYMBOLS[self.operation]} {right})"

    def _stages(self) -> list[Stage]:
        name = "1 / {}" if self.operation == "divide" else "{}"
        return overlap(stages_of(self.left), [s.named(name) for s in stages_of(self.right)])


class Clip(Schedule):
    """`schedule`, kept between `min_value` and `max_value`.

    >>> js.Clip(js.Ramp(init_value=1, end_value=0, steps=2), min_value=0.25)(range(3)).tolist()
    [1.0, 0.5, 0.25]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    min_value: SignedValue | None = None
    max_value: SignedValue | None = None

    def _check(self) -> None:
        (has_low, low), (has_high, high) = self._leaves["min_value"], self._leaves["max_value"]
        reason = "is above max_value: swap them, or leave one out."
        self._refuse("min_value", has_low & has_high & (low > high), reason)

    def _exact_formula(self, step: Position) -> Any:
        value = self.schedule(step)
        value = at_least(value, or_else(self.min_value, value))
        return at_most(value, or_else(self.max_value, value))

    def _stages(self) -> list[Stage]:
        return stages_of(self.schedule)
