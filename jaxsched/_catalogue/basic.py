"""A single phase: hold a value, or go from one to another."""

import dataclasses
from typing import Any

from jaxsched._catalogue.rules import check_geometric
from jaxsched._core.curves import Curve, glide
from jaxsched._core.numbers import Count, SignedValue
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule


class Constant(Schedule):
    """`value` at every step.

    >>> float(js.Constant(0.5)(1000))
    0.5
    """

    value: SignedValue = dataclasses.field(kw_only=False)

    def _exact_formula(self, step: Position) -> Any:
        return self.value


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
