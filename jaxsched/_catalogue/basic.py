"""A single phase: hold a value, or go from one to another."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from jaxsched._catalogue.rules import check_geometric
from jaxsched._core.curves import Curve, at_least, at_most, blend, glide
from jaxsched._core.numbers import Count, SignedValue, Value
from jaxsched._core.position import Position, to_float
from jaxsched._core.schedule import Schedule
from jaxsched._core.stages import HOLD, Stage


class Constant(Schedule):
    """`value` at every step.

    >>> float(js.Constant(0.5)(1000))
    0.5
    """

    value: SignedValue = dataclasses.field(kw_only=False)

    def _exact_formula(self, step: Position) -> Any:
        return self.value

    def _stages(self) -> list[Stage]:
        return [Stage(0, HOLD)]


class Ramp(Schedule):
    """The curve from `init_value` to `end_value` over `steps`, then `end_value`.

    >>> js.Ramp(init_value=1, end_value=0, steps=4)([0, 1, 4, 5]).tolist()
    [1.0, 0.75, 0.0, 0.0]
    """

    init_value: SignedValue
    end_value: SignedValue
    steps: Count
    curve: Curve = "linear"

    def _check(self) -> None:
        check_geometric(self, "init_value", "end_value")

    def _exact_formula(self, step: Position) -> Any:
        return glide(
            step, stop=self.steps, begin=self.init_value, end=self.end_value, curve=self.curve
        )

    def _stages(self) -> list[Stage]:
        return [Stage(0, self.curve), Stage(self.steps, HOLD)]


class LogRamp(Schedule):
    """From `init_value` to `end_value` in proportion to `log(1 + step)`, as DeepSpeed warms up.

    It arrives at `steps`. Unlike a curve's, its shape depends on its length.

    >>> js.LogRamp(init_value=0, end_value=1, steps=99)([0, 9, 99]).round(3).tolist()
    [0.0, 0.5, 1.0]
    """

    init_value: Value
    end_value: Value
    steps: Count

    def _exact_formula(self, step: Position) -> Any:
        length = to_float(self.steps)
        share = jnp.log1p(at_most(to_float(step), length)) / jnp.log1p(at_least(length, 1))
        return blend(self.init_value, self.end_value, jnp.where(step < self.steps, share, 1))

    def _stages(self) -> list[Stage]:
        return [Stage(0, "logarithmic"), Stage(self.steps, HOLD)]
