"""Schedules given as a table of steps and values, or phase by phase."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import jax
import jax.numpy as jnp

from jaxsched._catalogue.field_checks import SMALLEST, check_geometric, check_list_size
from jaxsched._core import (
    ENDLESS,
    HOLD,
    BadValue,
    Boundaries,
    Child,
    Count,
    Curve,
    Length,
    Number,
    Record,
    Schedule,
    SignedValue,
    SignedValues,
    StackedChildren,
    Stage,
    Traced,
    TracedChoice,
    Value,
    Values,
    count_passed,
    end_of_curve,
    interpolate,
    leaves_of,
    list_length,
    look_up,
    numbers_in,
    numpy_for,
    refuse,
    registry,
    select,
)


class ManualStep(Schedule):
    """`values[i]` from the step *after* `after_steps[i]`, as in Keras and TorchEasyRec.

    Until the first change, the value is `init_value`. With `warmup`, it instead goes along a line
    from there to `values[0]` at `after_steps[0]`.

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
        check_list_size(self, "values", steps, "one for each of after_steps")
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
        check_list_size(self, "values", list_length(self, "boundaries"), "one for each boundary")
        check_geometric(self, self.curve, "init_value", "values")

    def formula(self, step: jax.Array) -> Number:
        knots, values = jnp.append(0, self.boundaries), jnp.append(self.init_value, self.values)
        last = count_passed(step, self.boundaries)
        following = jnp.minimum(last + 1, len(values) - 1)
        start, begin, stop, end = (
            look_up(x, i) for i in (last, following) for x in (knots, values)
        )

        def value_on(curve: str) -> jax.Array:
            if curve == "step":
                return begin
            return interpolate(step, start=start, stop=stop, begin=begin, end=end, curve=curve)

        return select(self.curve, value_on)

    def _stages(self) -> list[Stage]:
        knots = (0, *self.boundaries)
        if self.curve == "step":
            return [Stage(knot, HOLD, jump=True) for knot in knots]
        return [*(Stage(knot, self.curve) for knot in knots), Stage(knots[-1], HOLD)]

    def _length(self) -> Length:
        if not list_length(self, "values"):
            return ENDLESS
        first, values = numbers_in(self, "init_value"), numbers_in(self, "values")
        last_step = numbers_in(self, "boundaries")[..., -1]
        xp = numpy_for((first, values, last_step, self.curve))
        # A staircase has no end: the run goes on at its last value for as long as the user likes.
        steps = xp.where(self.curve == "step", math.inf, last_step)
        return end_of_curve(xp.concatenate([first[..., None], values], axis=-1), steps)


class Phase(Record):
    """One part of `Phases`: a curve to `end_value` over `steps`, or a hold if that is None.

    Args:
        steps: the length of the phase.
        end_value: where it arrives, or None to hold the value.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.Phase(steps=100, end_value=0.1, curve="cosine")
    Phase(steps=100, end_value=0.1, curve='cosine')
    """

    steps: Count
    end_value: SignedValue | None = None
    curve: Curve = "linear"


registry.register(Phase)


class _OnePhase(Child):
    default_type, takes = "Phase", "a Phase"

    def accept(self, given: object) -> Phase:
        if not isinstance(given, Phase):
            raise BadValue(given, "is not a Phase: use Join to chain schedules.", error=TypeError)
        return given


class Phases(Schedule):
    """Phases in a row. Each starts where the last one ended, the first at `init_value`.

    Args:
        phases: a list of `Phase`.
        init_value: the value at step 0.

    >>> warmup, hold = js.Phase(steps=2, end_value=1), js.Phase(steps=2)
    >>> js.Phases([warmup, hold, js.Phase(steps=2, end_value=0)])(range(7)).tolist()
    [0.0, 0.5, 1.0, 1.0, 1.0, 0.5, 0.0]
    """

    phases: Annotated[Sequence[Phase], StackedChildren(_OnePhase())] = dataclasses.field(
        kw_only=False
    )
    init_value: SignedValue = 0

    def __check_init__(self) -> None:
        level = self.init_value
        for index, phase in enumerate(self.phases):
            if phase.end_value is not None:
                if phase.curve == "geometric" and min(level, phase.end_value) < SMALLEST:
                    reason = (
                        f"has a geometric phase at index {index}, whose ends must both be above 0."
                    )
                    refuse(self, "phases", reason)
                level = phase.end_value

    def formula(self, step: jax.Array) -> Number:
        table = leaves_of(self)["phases"]  # all phases as one `Phase`, whose fields are arrays
        knots = jnp.append(0, jnp.cumsum(table.steps))
        targets = jnp.append(self.init_value, table.end_value)  # NaN for a hold
        # A hold keeps the value of the last phase before it that has one.
        last_set = jax.lax.cummax(jnp.where(jnp.isnan(targets), 0, jnp.arange(len(targets))))
        levels = targets[last_set]

        now = count_passed(step, knots[1:-1])
        start, begin, stop, end = (look_up(x, i) for i in (now, now + 1) for x in (knots, levels))
        curve = TracedChoice(table.curve.options, look_up(table.curve.index, now))
        moving = interpolate(step, start=start, stop=stop, begin=begin, end=end, curve=curve)
        return jnp.where(jnp.isnan(look_up(targets, now + 1)), begin, moving)

    def _stages(self) -> list[Stage]:
        starts = itertools.accumulate((phase.steps for phase in self.phases), initial=0)
        curves = [HOLD if phase.end_value is None else phase.curve for phase in self.phases]
        jumps = [False, *(not phase.steps for phase in self.phases)]
        return list(map(Stage, starts, [*curves, HOLD], jumps))

    def _length(self) -> Length:
        table, first = leaves_of(self)["phases"], numbers_in(self, "init_value")
        xp = numpy_for(self)
        targets = xp.concatenate([first[..., None], numbers_in(table, "end_value")], axis=-1)
        # A hold has NaN as its target, and so sets neither the highest nor the last value.
        last_set = xp.argmax(xp.cumsum(~xp.isnan(targets), axis=-1), axis=-1, keepdims=True)
        highest = xp.nanmax(targets, axis=-1, keepdims=True)
        levels = xp.concatenate([highest, xp.take_along_axis(targets, last_set, -1)], axis=-1)
        return end_of_curve(levels, numbers_in(table, "steps").sum(axis=-1))
