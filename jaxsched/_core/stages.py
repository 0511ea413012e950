"""A schedule's stages: where each begins, and what curve it follows.

The reports use them to know where to look closely. No value of a schedule depends on them.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from jaxsched._core.batches import unmixed
from jaxsched._core.fields.kinds import innermost
from jaxsched._core.fields.numbers import Steps
from jaxsched._core.fields.shareable import without_shares
from jaxsched._core.structure import RecordBase, is_record, own_fields

HOLD = "constant"


class Stage(NamedTuple):
    """A stretch of a schedule, from `start` to the next stage."""

    start: Any  # always a plain number, but fields are typed as possibly being arrays
    curve: str | None  # HOLD, the name of a curve, or None where only the values can tell
    jump: bool = False  # whether the value is meant to jump at `start`
    period: Any = 0  # the length of its stairs or cycles, if any; jumps between them are meant too

    def named(self, template: str) -> Stage:
        """The stage with its curve renamed, as in "{} by epoch". A hold stays a hold."""
        known = self.curve not in (HOLD, None)
        return self._replace(curve=template.format(self.curve)) if known else self


def stages_of(child: object, delay: Any = 0) -> list[Stage]:
    """The stages of a schedule or a plain function that begins at the step `delay`."""
    if not is_record(child):
        return [Stage(delay, None)]
    stages = in_order(without_shares(unmixed(child))._stages())  # type: ignore[attr-defined]
    return [stage._replace(start=stage.start + delay) for stage in stages]


def in_order(stages: Iterable[Stage]) -> list[Stage]:
    """The stages that apply at some step from 0 on. A later one replaces those it overtakes."""
    kept: list[Stage] = []
    for stage in stages:
        while kept and kept[-1].start >= max(stage.start, 0):
            kept.pop()
        kept.append(stage if stage.start > 0 else stage._replace(start=0, jump=False))
    return kept


def stage_at(stages: Sequence[Stage], step: float) -> Stage:
    return stages[bisect.bisect_right(stages, step, key=lambda stage: stage.start) - 1]


def overlap(*stage_lists: list[Stage]) -> list[Stage]:
    """The stages of a value that depends on several schedules at the same step."""
    stages = []
    for start in sorted({stage.start for own in stage_lists for stage in own}):
        parts = [stage_at(own, start) for own in stage_lists]
        curves = [part.curve for part in parts if part.curve != HOLD]
        curve = None if None in curves else " with ".join(map(str, curves)) or HOLD
        jump = any(part.jump and part.start == start for part in parts)
        stages.append(Stage(start, curve, jump, max(part.period for part in parts)))
    return stages


def stages_from_fields(record: RecordBase) -> list[Stage]:
    """The default for users' classes: stages of unknown curve, one from each of the counts."""
    stage_lists = [[Stage(0, None)]]
    for bound in own_fields(record):
        stage_lists += map(stages_of, bound.children.values())
        if isinstance(innermost(bound.field.kind), Steps) and bound.value is not None:
            counts = bound.value if isinstance(bound.value, tuple) else (bound.value,)
            stage_lists.append(in_order(Stage(count, None) for count in (0, *counts)))
    return overlap(*stage_lists)
