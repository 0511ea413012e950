"""A schedule's outline: where its stages begin, and what they are. No value depends on it."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from jaxsched._core.batches import unmixed
from jaxsched._core.kinds import innermost
from jaxsched._core.numbers import Steps
from jaxsched._core.record import Record
from jaxsched._core.shares import without_shares
from jaxsched._core.structure import own_fields

HOLD = "constant"


class Stage(NamedTuple):
    """A stretch of a schedule, from `start` to the next stage."""

    start: Any  # a plain number, as a field's type cannot promise
    curve: str | None  # HOLD, the name of a curve, or None where only the values can tell
    jump: bool = False  # whether a jump at `start` is meant
    period: Any = 0  # of its stairs or cycles, whose jumps are meant too

    def named(self, template: str) -> Stage:
        known = self.curve not in (HOLD, None)
        return self._replace(curve=template.format(self.curve)) if known else self


def stages_of(child: Any, delay: Any = 0) -> list[Stage]:
    """The stages of a schedule or a plain function that begins at the step `delay`."""
    if not isinstance(child, Record):
        return [Stage(delay, None)]
    stages = in_order(cast(Any, without_shares(unmixed(child)))._stages())
    return [stage._replace(start=stage.start + delay) for stage in stages]


def in_order(stages: Iterable[Stage]) -> list[Stage]:
    """The stages that are ever in force, from step 0 on."""
    kept: list[Stage] = []
    for stage in stages:
        while kept and kept[-1].start >= max(stage.start, 0):
            kept.pop()
        kept.append(stage if stage.start > 0 else stage._replace(start=0, jump=False))
    return kept


def stage_at(stages: Sequence[Stage], step: float) -> Stage:
    return stages[bisect.bisect_right(stages, step, key=lambda stage: stage.start) - 1]


def overlap(*outlines: list[Stage]) -> list[Stage]:
    """The stages of a value that depends on several schedules at the same step."""
    stages = []
    for start in sorted({stage.start for outline in outlines for stage in outline}):
        parts = [stage_at(outline, start) for outline in outlines]
        curves = [part.curve for part in parts if part.curve != HOLD]
        curve = None if None in curves else " with ".join(map(str, curves)) or HOLD
        jump = any(part.jump and part.start == start for part in parts)
        stages.append(Stage(start, curve, jump, max(part.period for part in parts)))
    return stages


def stages_from_fields(record: Record) -> list[Stage]:
    """No curve is known, but the counts and the children say where to look closely."""
    outlines = [[Stage(0, None)]]
    for place in own_fields(record):
        outlines += map(stages_of, place.children.values())
        if isinstance(innermost(place.field.kind), Steps) and place.value is not None:
            counts = place.value if isinstance(place.value, tuple) else (place.value,)
            outlines.append(in_order(Stage(count, None) for count in (0, *counts)))
    return overlap(*outlines)
