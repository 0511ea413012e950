"""Combinators that change a schedule's values."""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.basic import Constant
from jaxsched._core import (
    Length,
    Number,
    Schedule,
    ScheduleLike,
    SignedValue,
    Span,
    Stage,
    Traced,
    at_least,
    at_most,
    is_traced,
    leaves_of,
    length_of,
    numbers_in,
    numpy_for,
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
        """A length that a side states wins, and two stated lengths must agree.

        Otherwise the result ends where both sides have come down, if the operation keeps a fall a
        fall. So `2 * decay` and `decay + decay` end, but `1 - decay` rises and has no end.
        """
        left, right = length_of(self.left), length_of(self.right)
        xp = numpy_for(self)
        operations = [xp.asarray(self.operation == name) for name in _SYMBOLS]
        adds, subtracts, multiplies, _ = operations
        numbers = xp.asarray(left.constant), xp.asarray(right.constant)

        both_stated = xp.where(left.updates == right.updates, left.steps, math.nan)
        cases = [
            (left.is_stated & right.is_stated, both_stated),
            (left.is_stated, left.steps),
            (right.is_stated, right.steps),
            (~xp.isnan(numbers[1]) & (adds | subtracts | (numbers[1] > 0)), left.steps),
            (~xp.isnan(numbers[0]) & (adds | (multiplies & (numbers[0] > 0))), right.steps),
            (adds | multiplies, xp.maximum(left.steps, right.steps)),
        ]
        steps = xp.select([applies for applies, _ in cases], [end for _, end in cases], math.inf)
        with np.errstate(all="ignore"):  # every operation is computed, even a division by 0
            results = [getattr(xp, name)(*numbers) for name in _SYMBOLS]
        is_stated, span = left.is_stated | right.is_stated, _common_span(left.span, right.span)
        return Length(steps, is_stated, span, xp.select(operations, results))


def _common_span(one: Span | None, other: Span | None) -> Span | None:
    if one is None or other is None:
        return one or other
    agree = is_traced((one, other)) or jax.tree.all(jax.tree.map(np.array_equal, one, other))
    return one if agree else None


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
        inner = length_of(self.schedule)
        xp = numpy_for(self)
        low, high = numbers_in(self, "min_value"), numbers_in(self, "max_value")
        constant = xp.where(inner.constant < low, low, inner.constant)
        return inner._replace(constant=xp.where(constant > high, high, constant))
