"""The checks on the values themselves: invalid, above the peak, never decaying, or jumping."""

import bisect
import collections
import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxsched._core import (
    HOLD,
    RecordBase,
    as_schedule,
    field_names,
    fields_of,
    is_real,
    nested_fields,
    resolve,
    stage_at,
)
from jaxsched._report.extent import Extent, approximate_peak
from jaxsched._report.findings import Finding
from jaxsched._report.segments import Segment
from jaxsched._report.survey import ROUNDING, Survey
from jaxsched._report.wording import rate, span

_FIELDS_BELOW_THE_PEAK = ("init_value", "end_value", "min_value")
# Those fields may be up to this many times the peak. It is above 1 for schedules of the momentum,
# which go from 0.95 down to a "peak" of 0.85 and back.
_MOST_TIMES_THE_PEAK = 1.5
_LARGEST_CLIMB = 30  # a later value may be up to this many times the highest one before it
_LONGEST_CONSTANT_WARMUP = 0.1  # a step up within this first fraction of the run ends a warmup

# An undeclared curve that jumps this often in one direction is taken for a staircase or for cycles.
_FEWEST_REGULAR_JUMPS = 3
_MOST_JUMPS_LISTED = 5


def invalid_values(survey: Survey) -> Iterator[Finding]:
    """Values that are not finite, and values that are negative."""
    if (flagged := np.isnan(survey.values)).any():
        steps = survey.span_of(flagged, np.isnan)
        yield Finding(
            steps,
            f"The value is not finite {span(*steps)}. Look for a division by zero, an"
            " overflow, or a root or logarithm of a negative number.",
            "not-finite",
        )
    if (flagged := survey.values < 0).any():
        steps = survey.span_of(flagged, lambda values: values < 0)
        _, lowest = survey.lowest()
        yield Finding(
            steps,
            f"The value is negative {span(*steps)}, down to {rate(lowest)}, which climbs the loss."
            " End the decay at 0, or use Clip(schedule, min_value=0).",
            "negative",
        )


def above_the_peak(survey: Survey, segments: list[Segment]) -> list[Finding]:
    """Values far above the peak. They are mostly ratios that were typed where a rate belongs.

    An example is `end_value=0.1`, meant as a tenth of the peak, beside `peak_value=3e-4`.
    """
    return list(_fields_above_the_peak(survey)) or list(_late_climb(survey, segments))


def _fields_above_the_peak(survey: Survey) -> Iterator[Finding]:
    """Compare each `init_value`, `end_value` and `min_value` with the peak of its own schedule."""
    for place in nested_fields(resolve(survey.schedule)):
        name, owner = place.field.name, place.owner
        if name not in _FIELDS_BELOW_THE_PEAK or not is_real(value := place.value) or value <= 0:
            continue
        if getattr(owner, "warmup_steps", None) == 0:
            if name == "init_value":  # it is unused without a warmup
                continue
            if name == "end_value" and "schedules" in place.path:
                continue  # a rising part of a Join can be the warmup of the whole
        peak = _peak_of(owner)
        limit = _MOST_TIMES_THE_PEAK * peak
        if 0 < limit < value:
            yield Finding(
                _span_above(survey, limit),
                f"{type(owner).__name__}'s {name}={rate(value)} is {value / peak:,.4g} times the"
                f" peak of {rate(peak)}. It is a rate, not a ratio: for that much of the peak,"
                f" give {rate(value * peak)}.",
                "above-peak",
            )


def _peak_of(owner: RecordBase) -> float:
    """The record's `peak_value`, or the peak of the schedule that it wraps, or else 0."""
    fields = {name: getattr(owner, name) for name in fields_of(owner)}
    if is_real(fields.get("peak_value")):
        return float(fields["peak_value"])
    wrapped = fields.get("schedule")
    return approximate_peak(as_schedule(wrapped, "check")) if callable(wrapped) else 0


def _late_climb(survey: Survey, segments: list[Segment]) -> Iterator[Finding]:
    """A climb far above all earlier values, which is too late to be the warmup.

    This finds a ratio typed as a rate in classes without a `peak_value`, such as `Piecewise`.
    """
    _, highest = survey.highest()
    ends_at_its_highest = survey.values[-1] >= 0.99 * highest
    has_warmed_up = False
    for before, after in itertools.pairwise(segments):
        has_warmed_up |= before.trend == "rise"
        highest_so_far = max(float(survey.values_between(0, after.start).max()), before.end_value)
        limit = _LARGEST_CLIMB * highest_so_far
        if not 0 < limit < highest:
            continue
        is_late = after.start > _LONGEST_CONSTANT_WARMUP * survey.total_steps
        steps_up = is_late and after.start_value > limit
        rises_again = has_warmed_up and after.end_value > limit and ends_at_its_highest
        if steps_up or rises_again:
            yield Finding(
                _span_above(survey, limit),
                f"After step {after.start:,} the value climbs to {rate(highest)}, from at most"
                f" {rate(highest_so_far)} before. Values are rates, not ratios of an earlier one.",
                "above-peak",
            )
            return


def _span_above(survey: Survey, limit: float) -> tuple[int, int]:
    """The first and the last step with a value above `limit`, or the whole run if there is none.

    There is none if the faulty schedule is scaled down, or the run ends before the field is used.
    """
    flagged = survey.values > limit
    if not flagged.any():
        return 0, survey.total_steps - 1
    return survey.span_of(flagged, lambda values: values > limit)


def no_decay(survey: Survey, extent: Extent) -> Iterator[Finding]:
    """The schedule has a decay, but stays at its peak for ever, as with `end_value=peak_value`."""
    peak_step, peak = survey.highest()
    stays = np.all(survey.values_between(peak_step, survey.total_steps) == peak)
    if not (peak > 0 and stays and extent.final_value == peak):
        return
    # In a table of points or phases, a level line is the way to write a plateau.
    is_table = not {"phases", "values"}.isdisjoint(field_names(survey.schedule))
    ends = [*(stage.start for stage in survey.stages[1:]), math.inf]
    for stage, end in zip(survey.stages, ends, strict=True):
        # A first line that ends before the schedule does is a warmup, even if it is level.
        is_warmup = stage.start == 0 and end < (extent.own_steps or math.inf)
        may_be_level = "linear" in str(stage.curve) and (is_table or is_warmup)
        if stage.curve in (HOLD, None) or may_be_level:
            continue
        if stage.start >= survey.total_steps or survey.at(stage.start) != peak:
            continue
        yield Finding(
            (stage.start, survey.total_steps - 1),
            f"The decay from step {stage.start:,} on goes nowhere: the value stays at its peak of"
            f" {rate(peak)}. Lower the end value, or use WarmupConstant if no decay is meant.",
            "no-decay",
        )
        return


def unexpected_jumps(survey: Survey) -> Iterator[Finding]:
    """Jumps that look like a mistake, such as two parts of a `Join` that do not meet."""
    jumps = [step for step in survey.jumps if step > 1 and not _is_declared(survey, step)]
    regular = _regular_jumps(survey, jumps)
    edges = sorted({*survey.jumps, *(stage.start for stage in survey.stages), survey.total_steps})
    jumps = [
        step
        for step in jumps
        if step not in regular and not _is_stair_or_restart(survey, edges, step)
    ]
    for step in jumps[:_MOST_JUMPS_LISTED]:
        yield Finding(
            (step - 1, step),
            f"The value jumps from {rate(survey.at(step - 1))} to {rate(survey.at(step))} at step"
            f" {step:,}. Start the later phase from the value at which the earlier one ends.",
            "jump",
        )
    if rest := jumps[_MOST_JUMPS_LISTED:]:
        message = f"The value jumps {len(rest):,} more times, up to step {rest[-1]:,}."
        yield Finding((rest[0] - 1, rest[-1]), f"{message} Make the phases meet there too.", "jump")


def _rounding_margin(step: int) -> float:
    """How far float32 can move a jump from its boundary, in token counts and users' formulas."""
    return max(step * ROUNDING, 1)


def _is_declared(survey: Survey, step: int) -> bool:
    """Whether the schedule's stages say that a jump at this step is intended."""
    margin = _rounding_margin(step)
    before, at, after = (stage_at(survey.stages, step + shift) for shift in (-margin, 0, margin))
    if before.period:  # stairs or cycles
        return True
    if before.curve not in (HOLD, None) and before.start == step - 1:  # a curve of a single step
        return True
    return any(stage.jump and abs(stage.start - step) <= margin for stage in (before, at, after))


def _regular_jumps(survey: Survey, jumps: list[int]) -> set[int]:
    """The jumps that recur in one direction, within one stage whose curve is not declared."""
    groups = collections.defaultdict(list)
    for step in jumps:
        stage = stage_at(survey.stages, step)
        if stage.curve is None:
            is_upward = survey.at(step) > survey.at(step - 1)
            groups[stage, is_upward].append(step)
    return {s for steps in groups.values() if len(steps) >= _FEWEST_REGULAR_JUMPS for s in steps}


def _is_stair_or_restart(survey: Survey, edges: list[int], step: int) -> bool:
    """Whether the values on both sides of a jump show a step decay or a restart.

    Each side reaches as far as the nearest of `edges`, the other jumps and the stages' starts.
    """
    margin = _rounding_margin(step)
    start = edges[max(bisect.bisect_right(edges, step - margin) - 1, 0)]
    stop = edges[min(bisect.bisect_left(edges, step + margin), len(edges) - 1)]
    before, after = survey.values_between(start, step), survey.values_between(step, stop)
    jumps_from, jumps_to = before[-1], after[0]

    if jumps_to < jumps_from:
        is_stair = np.all(before == before[0]) and np.all(after == jumps_to)
        warms_up_again = jumps_from <= before.max() / 2 and after.max() > jumps_from
        return bool(is_stair or warms_up_again)

    # A jump up is a restart if it follows a decay, returns to about the old peak, and decays again.
    follows_a_decay = jumps_from <= jumps_to / 2 and jumps_from < before.max()
    stays_near_the_peak = jumps_to <= 1.05 * survey.values_between(0, step).max()
    curves = {stage_at(survey.stages, step + shift).curve for shift in (-margin, margin - 1)}
    decays_at_once = curves <= {"cosine", None} and (len(after) == 1 or after.min() < jumps_to)
    holds_then_decays = np.median(after) == jumps_to and survey.stages[-1].start > step + margin
    return bool(follows_a_decay and stays_near_the_peak and (decays_at_once or holds_then_decays))
