"""A schedule written phase by phase."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from jaxsched._catalogue.rules import SMALLEST
from jaxsched._core import (
    HOLD,
    BadValue,
    Child,
    Count,
    Curve,
    Length,
    Number,
    Record,
    Schedule,
    SignedValue,
    StackedChildren,
    Stage,
    TracedChoice,
    count_passed,
    interpolate,
    leaves_of,
    look_up,
    numbers_in,
    refuse,
    registry,
)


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

    def accept(self, given: Any) -> Any:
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
        table = leaves_of(self)["phases"]  # one Phase, whose fields are arrays
        knots = jnp.append(0, jnp.cumsum(table.steps))
        targets = jnp.append(self.init_value, table.end_value)  # NaN for a hold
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
        return Length(numbers_in(leaves_of(self)["phases"], "steps").sum(axis=-1))
