"""Schedules given as a table of steps and values."""

from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxsched._catalogue.rules import check_geometric, check_length, length_of
from jaxsched._core.curves import Curve, glide
from jaxsched._core.numbers import Boundaries, SignedValue, SignedValues, Value, Values
from jaxsched._core.operands import chosen
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule
from jaxsched._core.search import count_passed
from jaxsched._core.stages import HOLD, Stage


class ManualStep(Schedule):
    """`values[i]` from the step *after* `after_steps[i]`, as in Keras and TorchEasyRec.

    Before that `init_value`, or with `warmup` a line from it to `values[0]` at `after_steps[0]`.

    >>> js.ManualStep(init_value=1, after_steps=[10], values=[0.5])([10, 11]).tolist()
    [1.0, 0.5]
    """

    init_value: Value
    after_steps: Boundaries
    values: Values
    warmup: bool = False

    def _check(self) -> None:
        steps = length_of(self, "after_steps")
        check_length(self, "values", steps, "one for each of after_steps")
        if not steps:
            self._refuse(
                "warmup", self.warmup, "has no value to go to: give after_steps and values."
            )

    def _exact_formula(self, step: Position) -> Any:
        if not length_of(self, "values"):
            return self.init_value
        after, values = Position.of(self.after_steps), jnp.asarray(self.values)
        rising = glide(step, stop=after[0], begin=self.init_value, end=values[0])
        first = jnp.where(chosen(self.warmup).index == 1, rising, self.init_value)
        passed = count_passed(step, after, strictly=True)
        return jnp.where(passed == 0, first, values[passed - 1])

    def _stages(self) -> list[Stage]:
        stairs = [Stage(int(after) + 1, HOLD, jump=True) for after in self.after_steps]
        if self.warmup:
            return [Stage(0, "linear"), Stage(self.after_steps[0], HOLD), *stairs[1:]]
        return [Stage(0, HOLD), *stairs]


class Piecewise(Schedule):
    """`init_value` at step 0 and `values[i]` at `boundaries[i]`, held or joined by a curve.

    The values are absolute, not factors.

    >>> js.Piecewise(init_value=1, boundaries=[4], values=[0.5])([3, 4]).tolist()
    [1.0, 0.5]
    >>> js.Piecewise(init_value=1, boundaries=[4], values=[0.5], curve="linear")([2, 4]).tolist()
    [0.75, 0.5]
    """

    init_value: SignedValue
    boundaries: Boundaries
    values: SignedValues
    curve: Literal["step", Curve] = "step"

    def _check(self) -> None:
        check_length(self, "values", length_of(self, "boundaries"), "one for each boundary")
        check_geometric(self, "init_value", "values")

    def _exact_formula(self, step: Position) -> Any:
        boundaries = Position.of(self.boundaries)
        knots, values = (
            boundaries.with_zero_first(),
            jnp.append(self.init_value, jnp.asarray(self.values)),
        )
        last = count_passed(step, boundaries)
        following = jnp.minimum(last + 1, len(values) - 1)

        def along(curve: str) -> jax.Array:
            begin, end = values[last], values[following]
            if curve == "step":
                return begin
            start, stop = knots[last], knots[following]
            return glide(step, start=start, stop=stop, begin=begin, end=end, curve=curve)

        return chosen(self.curve).select(along)

    def _stages(self) -> list[Stage]:
        knots = (0, *self.boundaries)
        if self.curve == "step":
            return [Stage(knot, HOLD, jump=True) for knot in knots]
        return [*(Stage(knot, self.curve) for knot in knots), Stage(knots[-1], HOLD)]
