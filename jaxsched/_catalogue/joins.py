"""Combinators that put one phase after another."""

import dataclasses
from typing import Any

import jax
import numpy as np
import optax

from jaxsched._catalogue.rules import (
    check_geometric,
    check_geometric_end,
    check_length,
    is_geometric,
    length_of,
)
from jaxsched._core.children import Child
from jaxsched._core.curves import Curve, glide
from jaxsched._core.errors import Refusal
from jaxsched._core.kinds import is_traced
from jaxsched._core.numbers import Boundaries, Count, Value
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule, ScheduleLike, Schedules
from jaxsched._core.stages import HOLD, Stage, stages_of


class Join(Schedule):
    """One schedule after another, as in `optax.join_schedules`.

    `schedules[i + 1]` takes over at `boundaries[i]`, and counts its own steps from 0.

    >>> js.Join([js.Constant(1), js.Constant(0.5)], boundaries=[10])([9, 10]).tolist()
    [1.0, 0.5]
    """

    schedules: Schedules = dataclasses.field(kw_only=False)
    boundaries: Boundaries

    def _check(self) -> None:
        needed = length_of(self, "schedules") - 1
        check_length(self, "boundaries", needed, "one between each two schedules")

    def _exact_formula(self, step: Position) -> Any:
        boundaries = [self.boundaries[i] for i in range(len(self.schedules) - 1)]
        return optax.join_schedules(self.schedules, boundaries)(step)

    def _stages(self) -> list[Stage]:
        parts = zip(self.schedules, (0, *self.boundaries), strict=True)
        return [stage for child, start in parts for stage in stages_of(child, start)]


def as_schedule(given: Any, caller: str, name: str = "schedule") -> Schedule:
    """An argument that may be a plain function of the step, as a schedule."""
    try:
        Child().accept(given)
    except Refusal as refusal:
        raise refusal.about(caller, name) from None
    return given if isinstance(given, Schedule) else Join([given], boundaries=[])


class Warmup(Schedule):
    """A curve from `init_value` to `schedule(0)` over `steps`, then all of `schedule`.

    The warmup comes on top of the inner schedule's length.

    >>> js.Warmup(js.Ramp(init_value=1, end_value=0, steps=2), steps=2)(range(5)).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    steps: Count
    init_value: Value = 0
    curve: Curve = "linear"

    def _check(self) -> None:
        check_geometric(self, "init_value")
        _check_geometric_handover(self, "must start above 0")

    def _peak(self) -> jax.Array:
        return self.schedule(Position.of(0))

    def _exact_formula(self, step: Position) -> Any:
        def rising(step: Position) -> jax.Array:
            begin, end = self.init_value, self._peak()
            return glide(step, stop=self.steps, begin=begin, end=end, curve=self.curve)

        return optax.join_schedules([rising, self.schedule], [self.steps])(step)

    def _stages(self) -> list[Stage]:
        return [Stage(0, self.curve), *stages_of(self.schedule, self.steps)]


class Cooldown(Schedule):
    """`schedule` until `start_step`, then a curve from its value there to `end_value`.

    >>> js.Cooldown(js.Constant(1), start_step=50, steps=10)([50, 55, 60]).tolist()
    [1.0, 0.5, 0.0]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    start_step: Count
    steps: Count
    end_value: Value = 0
    curve: Curve = "linear"

    def _check(self) -> None:
        check_geometric(self, "end_value")
        _check_geometric_handover(self, "must be above 0 at start_step")

    def _peak(self) -> jax.Array:
        return self.schedule(Position.of(self.start_step))

    def _exact_formula(self, step: Position) -> Any:
        def falling(step: Position) -> jax.Array:
            begin, end = self._peak(), self.end_value
            return glide(step, stop=self.steps, begin=begin, end=end, curve=self.curve)

        return optax.join_schedules([self.schedule, falling], [self.start_step])(step)

    def _stages(self) -> list[Stage]:
        start, end = self.start_step, self.start_step + self.steps
        return [*stages_of(self.schedule), Stage(start, self.curve), Stage(end, HOLD)]


def _check_geometric_handover(combinator: Warmup | Cooldown, fault: str) -> None:
    if np.any(is_geometric(combinator)) and not is_traced(combinator):
        peak_of = jax.vmap(_peak_of) if combinator._batch_shape() else _peak_of
        with jax.ensure_compile_time_eval():
            value = peak_of(combinator)
        check_geometric_end(combinator, "schedule", value, fault)


@jax.jit
def _peak_of(combinator: Warmup | Cooldown) -> jax.Array:
    return combinator._with_operands()._peak()
