"""Schedules given as a table of steps and values."""

from typing import Any

import jax.numpy as jnp

from jaxsched._catalogue.rules import check_length, length_of
from jaxsched._core.curves import glide
from jaxsched._core.numbers import Boundaries, Value, Values
from jaxsched._core.operands import chosen
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule
from jaxsched._core.search import count_passed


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
