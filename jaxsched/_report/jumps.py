"""Telling the jumps that are meant from those that are not."""

import bisect
import collections
from collections.abc import Iterator

import numpy as np

from jaxsched._core import HOLD, stage_at
from jaxsched._report.finding import Finding
from jaxsched._report.probing import ROUNDING
from jaxsched._report.survey import Survey
from jaxsched._report.wording import rate

_PATTERN = 3  # this many jumps the same way, in one stage of an unknown curve, are its design
_MOST_LISTED = 5


def unexpected_jumps(survey: Survey) -> Iterator[Finding]:
    jumps = [step for step in survey.jumps if step > 1 and not _is_declared(survey, step)]
    edges = sorted({*survey.jumps, *(stage.start for stage in survey.stages), survey.total_steps})
    kinds = [(stage_at(survey.stages, s), survey.at(s) > survey.at(s - 1)) for s in jumps]
    alike = collections.Counter(kinds)
    jumps = [
        step
        for step, kind in zip(jumps, kinds, strict=True)
        if not (kind[0].curve is None and alike[kind] >= _PATTERN)
        and not _is_stair_or_restart(survey, edges, step)
    ]
    for step in jumps[:_MOST_LISTED]:
        yield Finding(
            (step - 1, step),
            f"The value jumps from {rate(survey.at(step - 1))} to {rate(survey.at(step))} at step"
            f" {step:,}. Start the later phase from the value at which the earlier one ends.",
            "jump",
        )
    if rest := jumps[_MOST_LISTED:]:
        message = f"The value jumps {len(rest):,} more times, up to step {rest[-1]:,}."
        yield Finding((rest[0] - 1, rest[-1]), f"{message} Make the phases meet there too.", "jump")


def _margin(step: int) -> float:
    """How far a jump can lie from its boundary: token counts and users' steps are float32."""
    return max(step * ROUNDING, 1)


def _is_declared(survey: Survey, step: int) -> bool:
    margin = _margin(step)
    before, nearest = (stage_at(survey.stages, step + side * margin) for side in (-1, 1))
    one_step_curve = before.curve not in (HOLD, None) and before.start == step - 1
    at_its_start = [s for s in (before, stage_at(survey.stages, step), nearest) if s.jump]
    return bool(
        before.period
        or one_step_curve
        or any(abs(stage.start - step) <= margin for stage in at_its_start)
    )


def _is_stair_or_restart(survey: Survey, edges: list[int], step: int) -> bool:
    """Judged by the values on either side, as far as the next jump or stage."""
    margin = _margin(step)
    start = edges[max(bisect.bisect_right(edges, step - margin) - 1, 0)]
    stop = edges[min(bisect.bisect_left(edges, step + margin), len(edges) - 1)]
    (_, before), (_, after) = survey.between(start, step), survey.between(step, stop)
    peak = survey.between(0, step)[1].max()
    if after[0] < before[-1]:
        is_stair = np.all(before == before[0]) and np.all(after == after[0])
        warms_up_again = before[-1] <= before.max() / 2 and after.max() > before[-1]
        return bool(is_stair or warms_up_again)
    curves = {stage_at(survey.stages, step + side).curve for side in (-margin, margin - 1)}
    from_a_low = before[-1] <= after[0] / 2 and before[-1] < before.max()
    falls_again = curves <= {"cosine", None} and (len(after) == 1 or after.min() < after[0])
    holds_then_decays = np.median(after) == after[0] and survey.stages[-1].start > step + margin
    return bool(from_a_low and (falls_again or holds_then_decays) and after[0] <= 1.05 * peak)
