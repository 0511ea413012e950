"""Combinators that change a schedule's values."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.basic import Constant
from jaxsched._core import (
    ENDLESS,
    Length,
    Number,
    Schedule,
    ScheduleLike,
    SignedValue,
    Stage,
    Traced,
    at_least,
    at_most,
    common_length,
    leaves_of,
    length_of,
    or_else,
    overlap,
    refuse,
    select,
    stages_of,
)

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


class Arithmetic(Schedule):
    """What `+`, `-`, `*` and `/` build from schedules and numbers.

    Args:
        left: a schedule, or a function of the step.
        right: likewise.
        operation: "add", "subtract", "multiply" or "divide".

    >>> schedule = 0.5 * js.Ramp(init_value=1, end_value=0, steps=2) + 1
    >>> schedule(range(3)).tolist()
    [1.5, 1.25, 1.0]
    """

    left: ScheduleLike = dataclasses.field(kw_only=False)
    right: ScheduleLike = dataclasses.field(kw_only=False)
    operation: Traced[Literal["add", "subtract", "multiply", "divide"]]

    def __check_init__(self) -> None:
        if self.operation == "divide" and isinstance(self.right, Constant) and not self.right.value:
            refuse(self, "right", "cannot be divided by: give another divisor.")

    def formula(self, step: jax.Array) -> Number:
        left, right, operation = self.left(step), self.right(step), self.operation
        divisor = jnp.where(operation == "divide", right, 1)
        results: dict[str, jax.Array] = {
            "add": left + right,
            "subtract": left - right,
            "multiply": left * right,
            "divide": left / divisor,
        }
        return select(operation, results.__getitem__)

    def __repr__(self) -> str:
        sides = (self.left, self.right)
        concrete = isinstance(leaves_of(self)["operation"], np.generic)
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

    def _length(self) -> Length:
        varying = [side for side in (self.left, self.right) if not isinstance(side, Constant)]
        return common_length(map(length_of, varying)) if varying else ENDLESS


class Clip(Schedule):
    """`schedule`, kept between `min_value` and `max_value`.

    Args:
        schedule: a schedule, or a function of the step.
        min_value: the least value, or None for no limit.
        max_value: the greatest value, or None for no limit.

    >>> js.Clip(js.Ramp(init_value=1, end_value=0, steps=2), min_value=0.25)(range(3)).tolist()
    [1.0, 0.5, 0.25]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    min_value: Traced[SignedValue | None] = None
    max_value: Traced[SignedValue | None] = None

    def __check_init__(self) -> None:
        low, high = self.min_value, self.max_value
        if low is not None and high is not None and low > high:
            refuse(self, "min_value", "is above max_value: swap them, or leave one out.")

    def formula(self, step: jax.Array) -> Number:
        value = self.schedule(step)
        value = at_least(value, or_else(self.min_value, value))
        return at_most(value, or_else(self.max_value, value))

    def _stages(self) -> list[Stage]:
        return stages_of(self.schedule)

    def _length(self) -> Length:
        return length_of(self.schedule)
