"""A schedule written phase by phase."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.rules import SMALLEST, is_geometric
from jaxsched._core import registry
from jaxsched._core.children import Child, Children
from jaxsched._core.curves import Curve, glide
from jaxsched._core.errors import Refusal
from jaxsched._core.kinds import is_traced
from jaxsched._core.numbers import Count, SignedValue
from jaxsched._core.operands import or_else
from jaxsched._core.position import Position
from jaxsched._core.record import Record
from jaxsched._core.schedule import Schedule
from jaxsched._core.search import count_passed
from jaxsched._core.stages import HOLD, Stage


class Phase(Record):
    """One part of `Phases`: a curve to `end_value` over `steps`, or a hold if that is None.

    >>> js.Phase(steps=100, end_value=0.1, curve="cosine")
    Phase(steps=100, end_value=0.1, curve='cosine')
    """

    steps: Count
    end_value: SignedValue | None = None
    curve: Curve = "linear"


registry.register(Phase)


class _OnePhase(Child):
    default_type = "Phase"

    def accept(self, given: Any) -> Any:
        if not isinstance(given, Phase):
            raise Refusal(given, "is not a Phase: use Join to chain schedules.", error=TypeError)
        return given


class Phases(Schedule):
    """Phases in a row. Each starts where the last one ended, the first at `init_value`.

    >>> warmup, hold = js.Phase(steps=2, end_value=1), js.Phase(steps=2)
    >>> js.Phases([warmup, hold, js.Phase(steps=2, end_value=0)])(range(7)).tolist()
    [0.0, 0.5, 1.0, 1.0, 1.0, 0.5, 0.0]
    """

    phases: Annotated[Sequence[Phase], Children(_OnePhase())] = dataclasses.field(kw_only=False)
    init_value: SignedValue = 0

    def _check(self) -> None:
        begin = self._leaves["init_value"]
        for index, phase in enumerate(self.phases):
            moves, target = phase._leaves["end_value"]
            if is_traced((begin, moves, target)):
                return
            end = np.where(moves, target, begin)
            broken = is_geometric(phase) & moves & (np.minimum(begin, end) < SMALLEST)
            reason = f"has a geometric phase at index {index}, whose ends must both be above 0."
            self._refuse("phases", broken, reason)
            begin = end

    def _exact_formula(self, step: Position) -> Any:
        table = jax.tree.map(lambda *parts: jnp.stack(parts), *self.phases)._with_operands()
        levels = [self.init_value]
        for phase in self.phases:
            levels.append(or_else(phase._with_operands().end_value, levels[-1]))
        knots, values = table.steps.running_total(), jnp.stack(levels)

        now = count_passed(step, knots[1:-1])
        begin, end = values[now], values[now + 1]
        start, stop = knots[now], knots[now + 1]
        moving = glide(step, start=start, stop=stop, begin=begin, end=end, curve=table.curve[now])
        has_end_value, _ = table.end_value
        return jnp.where(has_end_value[now], moving, begin)

    def _stages(self) -> list[Stage]:
        starts = itertools.accumulate((phase.steps for phase in self.phases), initial=0)
        curves = [HOLD if phase.end_value is None else phase.curve for phase in self.phases]
        jumps = [False, *(not phase.steps for phase in self.phases)]
        return list(map(Stage, starts, [*curves, HOLD], jumps))
