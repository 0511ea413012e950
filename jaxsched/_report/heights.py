"""Values far above the peak, which are mostly ratios that were typed as rates."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxsched._core import RecordBase, as_schedule, fields_of, is_real, nested_fields, resolve
from jaxsched._report.extent import highest_value
from jaxsched._report.finding import Finding
from jaxsched._report.segments import Segment
from jaxsched._report.survey import Survey
from jaxsched._report.wording import rate

_LOW_FIELDS = ("init_value", "end_value", "min_value")
_FIELD_OVER_PEAK = 1.5  # a momentum's "peak" of 0.85 may lie between values of 0.95
_CLIMB = 30  # times the highest value so far
_LONGEST_FLAT_WARMUP = 0.1  # of the run


def above_the_peak(run: Survey, segments: list[Segment]) -> list[Finding]:
    return list(_fields_above_the_peak(run)) or list(_late_climb(run, segments))


def _fields_above_the_peak(run: Survey) -> Iterator[Finding]:
    for place in nested_fields(resolve(run.schedule)):
        name, owner = place.field.name, place.owner
        if name not in _LOW_FIELDS or not is_real(value := place.value) or value <= 0:
            continue
        # Without a warmup, `init_value` is unused, and a part of a Join may itself be the warmup.
        is_joined_end = name == "end_value" and "schedules" in place.path
        if getattr(owner, "warmup_steps", None) == 0 and (name == "init_value" or is_joined_end):
            continue
        peak = _peak_of(owner)
        if 0 < (limit := _FIELD_OVER_PEAK * peak) < value:
            yield Finding(
                _span_above(run, limit),
                f"{type(owner).__name__}'s {name}={rate(value)} is {value / peak:,.4g} times the"
                f" peak of {rate(peak)}. It is a rate, not a ratio: for that share of the peak,"
                f" give {rate(value * peak)}.",
                "above-peak",
            )


def _peak_of(owner: RecordBase) -> float:
    """Its `peak_value`, or the highest value of what it wraps. 0 if it has neither."""
    known = {name: getattr(owner, name) for name in fields_of(owner)}
    if is_real(peak := known.get("peak_value")):
        return float(peak)  # type: ignore[arg-type]
    inner = known.get("schedule")
    return highest_value(as_schedule(inner, "check")) if callable(inner) else 0


def _late_climb(run: Survey, segments: list[Segment]) -> Iterator[Finding]:
    """The same mistake where no field is called the peak: in a table or in phases."""
    top, has_risen = run.extreme()[1], False
    for before, after in itertools.pairwise(segments):
        peak = float(run.between(0, after.start)[1].max())
        has_risen |= before.trend == "rise"
        if not 0 < (limit := _CLIMB * max(peak, before.end)) < top:
            continue
        is_late_stair = after.begin > limit and after.start > _LONGEST_FLAT_WARMUP * run.total_steps
        if is_late_stair or (has_risen and after.end > limit and run.values[-1] >= 0.99 * top):
            yield Finding(
                _span_above(run, limit),
                f"After step {after.start:,} the value climbs to {rate(top)}, from at most"
                f" {rate(limit / _CLIMB)} before. Values are rates, not ratios of an earlier one.",
                "above-peak",
            )
            return


def _span_above(run: Survey, limit: float) -> tuple[int, int]:
    if not np.any(flagged := run.values > limit):  # a factor around it, or a run that stops before
        return 0, run.total_steps - 1
    return run.span_of(flagged, lambda values: values > limit)
