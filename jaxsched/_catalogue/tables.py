"""Schedules given as a table of steps and values."""

from typing import Literal

import jax
import jax.numpy as jnp

from jaxsched._catalogue.rules import check_geometric, check_length
from jaxsched._core import (
    ENDLESS,
    HOLD,
    Boundaries,
    Curve,
    Length,
    Number,
    Schedule,
    SignedValue,
    SignedValues,
    Stage,
    Traced,
    Value,
    Values,
    count_passed,
    ends_if,
    interpolate,
    list_length,
    look_up,
    numbers_in,
    refuse,
    select,
)


class ManualStep(Schedule):
    """`values[i]` from the step *after* `after_steps[i]`, as in Keras and TorchEasyRec.

    Before that `init_value`, or with `warmup` a line from it to `values[0]` at `after_steps[0]`.

    Args:
        init_value: the value at step 0.
        after_steps: the last step before each change, in order.
        values: one for each of `after_steps`.
        warmup: whether to go to `values[0]` along a line.

    >>> js.ManualStep(init_value=1, after_steps=[10], values=[0.5])([10, 11]).tolist()
    [1.0, 0.5]
    """

    init_value: Value
    after_steps: Boundaries
    values: Values
    warmup: Traced[bool] = False

    def __check_init__(self) -> None:
        steps = list_length(self, "after_steps")
        check_length(self, "values", steps, "one for each of after_steps")
        if not steps and self.warmup:
            refuse(self, "warmup", "has no value to go to: give after_steps and values.")

    def formula(self, step: jax.Array) -> Number:
        if not list_length(self, "values"):
            return self.init_value
        after, values = self.after_steps, self.values
        rising = interpolate(step, stop=after[0], begin=self.init_value, end=values[0])
        first = jnp.where(self.warmup, rising, self.init_value)
        passed = count_passed(step, after, strictly=True)
        return jnp.where(passed == 0, first, look_up(values, passed - 1))

    def _stages(self) -> list[Stage]:
        stairs = [Stage(int(after) + 1, HOLD, jump=True) for after in self.after_steps]
        if self.warmup:
            return [Stage(0, "linear"), Stage(self.after_steps[0], HOLD), *stairs[1:]]
        return [Stage(0, HOLD), *stairs]


class Piecewise(Schedule):
    """`init_value` at step 0 and `values[i]` at `boundaries[i]`, held or joined by a curve.

    The values are absolute, not factors.

    Args:
        init_value: the value at step 0.
        boundaries: steps, in order.
        values: one for each boundary.
        curve: "step" to hold each value, or "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.Piecewise(init_value=1, boundaries=[4], values=[0.5])([3, 4]).tolist()
    [1.0, 0.5]
    >>> js.Piecewise(init_value=1, boundaries=[4], values=[0.5], curve="linear")([2, 4]).tolist()
    [0.75, 0.5]
    """

    init_value: SignedValue
    boundaries: Boundaries
    values: SignedValues
    curve: Traced[Literal["step", Curve]] = "step"

    def __check_init__(self) -> None:
        check_length(self, "values", list_length(self, "boundaries"), "one for each boundary")
        check_geometric(self, self.curve, "init_value", "values")

    def formula(self, step: jax.Array) -> Number:
        knots, values = jnp.append(0, self.boundaries), jnp.append(self.init_value, self.values)
        last = count_passed(step, self.boundaries)
        following = jnp.minimum(last + 1, len(values) - 1)
        start, begin, stop, end = (
            look_up(x, i) for i in (last, following) for x in (knots, values)
        )

        def along(curve: str) -> jax.Array:
            if curve == "step":
                return begin
            return interpolate(step, start=start, stop=stop, begin=begin, end=end, curve=curve)

        return select(self.curve, along)

    def _stages(self) -> list[Stage]:
        knots = (0, *self.boundaries)
        if self.curve == "step":
            return [Stage(knot, HOLD, jump=True) for knot in knots]
        return [*(Stage(knot, self.curve) for knot in knots), Stage(knots[-1], HOLD)]

    def _length(self) -> Length:
        if not list_length(self, "values"):
            return ENDLESS
        values, boundaries = numbers_in(self, "values"), numbers_in(self, "boundaries")
        before = values[..., -2] if values.shape[-1] > 1 else numbers_in(self, "init_value")
        # The last stair of a staircase is still to be trained on, for as long as the user likes.
        comes_down = (self.curve != "step") & (values[..., -1] <= before)
        return ends_if(comes_down, boundaries[..., -1])
