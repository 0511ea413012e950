"""Combinators that put one phase after another."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from jaxsched._catalogue.field_checks import (
    FOR_GEOMETRIC,
    SMALLEST,
    check_geometric,
    check_list_size,
)
from jaxsched._core import (
    HOLD,
    Boundaries,
    Count,
    Curve,
    Length,
    Number,
    Schedule,
    ScheduleLike,
    Schedules,
    Stage,
    Traced,
    Value,
    as_schedule,
    at_least,
    interpolate,
    length_of,
    list_length,
    numbers_in,
    refuse,
    stages_of,
)


class Join(Schedule):
    """One schedule after another, as in `optax.join_schedules`.

    `schedules[i + 1]` takes over at `boundaries[i]`, and counts its own steps from 0.

    Args:
        schedules: schedules, or functions of the step.
        boundaries: the steps at which the next one takes over, one fewer than `schedules`.

    >>> js.Join([js.Constant(1), js.Constant(0.5)], boundaries=[10])([9, 10]).tolist()
    [1.0, 0.5]
    """

    schedules: Schedules = dataclasses.field(kw_only=False)
    boundaries: Boundaries

    def __check_init__(self) -> None:
        needed = list_length(self, "schedules") - 1
        check_list_size(self, "boundaries", needed, "one between each two schedules")

    def formula(self, step: jax.Array) -> Number:
        boundaries = [self.boundaries[i] for i in range(len(self.schedules) - 1)]
        return optax.join_schedules(self.schedules, boundaries)(step)

    def _stages(self) -> list[Stage]:
        parts = zip(self.schedules, (0, *self.boundaries), strict=True)
        return [stage for child, start in parts for stage in stages_of(child, start)]

    def _length(self) -> Length:
        last = length_of(self.schedules[-1])
        if len(self.schedules) == 1:
            return last
        return last.retimed(numbers_in(self, "boundaries")[..., -1] + last.steps)


class Warmup(Schedule):
    """A curve from `init_value` to `schedule(0)` over `steps`, then all of `schedule`.

    The warmup comes on top of the inner schedule's length.

    Args:
        schedule: a schedule, or a function of the step.
        steps: the length of the warmup.
        init_value: the value at step 0.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.Warmup(js.Ramp(init_value=1, end_value=0, steps=2), steps=2)(range(5)).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    steps: Count
    init_value: Value = 0
    curve: Traced[Curve] = "linear"

    def __check_init__(self) -> None:
        check_geometric(self, self.curve, "init_value")
        if self.curve == "geometric" and _value_now(self.schedule, 0) < SMALLEST:
            refuse(self, "schedule", f"must start above 0 {FOR_GEOMETRIC}")

    def formula(self, step: jax.Array) -> Number:
        inner = self.schedule(at_least(step - self.steps, 0))  # during the warmup, its first value
        rising = interpolate(
            step, stop=self.steps, begin=self.init_value, end=inner, curve=self.curve
        )
        return jnp.where(step < self.steps, rising, inner)

    def _stages(self) -> list[Stage]:
        return [Stage(0, self.curve), *stages_of(self.schedule, self.steps)]

    def _length(self) -> Length:
        inner = length_of(self.schedule)
        return inner.retimed(numbers_in(self, "steps") + inner.steps)


class Cooldown(Schedule):
    """`schedule` until `start_step`, then a curve from its value there to `end_value`.

    Args:
        schedule: a schedule, or a function of the step.
        start_step: the step at which the cooldown begins.
        steps: its length.
        end_value: the value after it.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.Cooldown(js.Constant(1), start_step=50, steps=10)([50, 55, 60]).tolist()
    [1.0, 0.5, 0.0]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    start_step: Count
    steps: Count
    end_value: Value = 0
    curve: Traced[Curve] = "linear"

    def __check_init__(self) -> None:
        check_geometric(self, self.curve, "end_value")
        if self.curve == "geometric" and _value_now(self.schedule, self.start_step) < SMALLEST:
            refuse(self, "schedule", f"must be above 0 at start_step {FOR_GEOMETRIC}")

    def formula(self, step: jax.Array) -> Number:
        # Call the inner schedule only once. Two calls would double the compile at each nesting.
        before, since = step < self.start_step, step - self.start_step
        inner = self.schedule(jnp.where(before, step, self.start_step))
        falling = interpolate(
            since, stop=self.steps, begin=inner, end=self.end_value, curve=self.curve
        )
        return jnp.where(before, inner, falling)

    def _stages(self) -> list[Stage]:
        start, end = self.start_step, self.start_step + self.steps
        return [*stages_of(self.schedule), Stage(start, self.curve), Stage(end, HOLD)]

    def _length(self) -> Length:
        end = numbers_in(self, "start_step") + numbers_in(self, "steps")
        return Length(end, is_stated=True, span=length_of(self.schedule).span)


def _value_now(schedule: ScheduleLike, step: Number) -> float:
    """The value as a Python float, even if the constructor is called inside a `jit`."""
    with jax.ensure_compile_time_eval():
        return float(as_schedule(schedule, "check")(step))
