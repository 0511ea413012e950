"""A single phase: hold a value, or go from one to another."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from jaxsched._catalogue.field_checks import check_geometric
from jaxsched._core import (
    HOLD,
    Count,
    Curve,
    Length,
    Number,
    Schedule,
    SignedValue,
    Stage,
    Traced,
    Value,
    at_least,
    at_most,
    blend,
    end_of_curve,
    interpolate,
    numbers_in,
    numpy_for,
)


class Constant(Schedule):
    """`value` at every step.

    Args:
        value: any finite number.

    >>> float(js.Constant(0.5)(1000))
    0.5
    """

    value: SignedValue = dataclasses.field(kw_only=False)

    def formula(self, step: jax.Array) -> Number:
        return self.value

    def _stages(self) -> list[Stage]:
        return [Stage(0, HOLD)]

    def _length(self) -> Length:
        return Length(math.inf, constant=numbers_in(self, "value"))


class Ramp(Schedule):
    """The curve from `init_value` to `end_value` over `steps`, then `end_value`.

    Args:
        init_value: the value at step 0.
        end_value: the value from `steps` on.
        steps: the length of the ramp.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.Ramp(init_value=1, end_value=0, steps=4)([0, 1, 4, 5]).tolist()
    [1.0, 0.75, 0.0, 0.0]
    """

    init_value: SignedValue
    end_value: SignedValue
    steps: Count
    curve: Traced[Curve] = "linear"

    def __check_init__(self) -> None:
        check_geometric(self, self.curve, "init_value", "end_value")

    def formula(self, step: jax.Array) -> Number:
        return interpolate(
            step, stop=self.steps, begin=self.init_value, end=self.end_value, curve=self.curve
        )

    def _stages(self) -> list[Stage]:
        return [Stage(0, self.curve), Stage(self.steps, HOLD)]

    def _length(self) -> Length:
        return _length_of_ramp(self)


class LogRamp(Schedule):
    """From `init_value` to `end_value` in proportion to `log(1 + step)`, as DeepSpeed warms up.

    It rises fastest at first, and arrives at `steps`. For a value that grows by the same factor at
    every step, as in a learning-rate range test, use `Ramp` with `curve="geometric"`.

    Args:
        init_value: the value at step 0.
        end_value: the value from `steps` on.
        steps: the length of the ramp.

    >>> js.LogRamp(init_value=0, end_value=1, steps=99)([0, 9, 99]).round(3).tolist()
    [0.0, 0.5, 1.0]
    """

    init_value: Value
    end_value: Value
    steps: Count

    def formula(self, step: jax.Array) -> Number:
        weight = jnp.log1p(at_most(step, self.steps)) / jnp.log1p(at_least(self.steps, 1))
        return blend(self.init_value, self.end_value, jnp.where(step < self.steps, weight, 1))

    def _stages(self) -> list[Stage]:
        return [Stage(0, "logarithmic"), Stage(self.steps, HOLD)]

    def _length(self) -> Length:
        return _length_of_ramp(self)


def _length_of_ramp(ramp: Ramp | LogRamp) -> Length:
    ends = numbers_in(ramp, "init_value"), numbers_in(ramp, "end_value")
    return end_of_curve(numpy_for(ends).stack(ends, axis=-1), numbers_in(ramp, "steps"))
