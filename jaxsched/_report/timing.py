"""Whether the schedule and the run are of the same length."""

from collections.abc import Iterator

import numpy as np

from jaxsched._core.stages import HOLD
from jaxsched._report.extent import Extent
from jaxsched._report.finding import Finding
from jaxsched._report.probing import LONGEST_RUN
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import Survey
from jaxsched._report.wording import rate, share, span

_PEAK_MISSED = 0.01  # of the peak
_FALL_MISSED = 0.05  # of the fall from the peak
_STEPS_MISSED = 0.10  # of the steps up to the end of the decay
_NEGLIGIBLE = 1e-6  # of the peak

# The share of a run that may be spent...
_AT_ZERO = 0.05
_AFTER_THE_END = 0.05
_AT_A_FLOOR = 1 / 3
_ON_THE_LAST_STAIR = 0.9


def ends_early(run: Survey, extent: Extent) -> Iterator[Finding]:
    """The run stops short of the peak, or of the bottom of the decay."""
    total, reach = run.total_steps, max(extent.planned, extent.peak_by)
    if reach <= total + 1:  # conventions on the last step differ by one
        return
    whole = Survey.of(run.schedule, min(reach + 1, LONGEST_RUN))
    (peak_step, peak), (_, reached) = whole.extreme(), run.extreme()
    if peak_step > total + 1 and reached < (1 - _PEAK_MISSED) * peak:
        yield Finding(
            (total, peak_step),
            f"The run ends at step {total:,}, before the peak of {rate(peak)} at step"
            f" {peak_step:,}: it gets to {rate(reached)}. Shorten the warmup, or train longer.",
        )
        return
    low_step, low = whole.extreme(start=total - 1, sign=-1)
    last = run.at(total - 1)
    if extent.planned <= total + 1 or low_step <= total + 1 or not low < last:
        return
    if last - low > _FALL_MISSED * (peak - low) or low_step - total > _STEPS_MISSED * low_step:
        yield Finding(
            (total, low_step),
            f"The run ends at step {total:,} with the value {rate(last)}, but the decay reaches"
            f" {rate(low)} only at step {low_step:,}. Make the decay end at step {total:,}, and"
            " check that both count the same unit.",
        )


def idles(run: Survey, extent: Extent) -> Iterator[Finding]:
    """Much of the run is spent at zero, or at the value where a decay has left it."""
    if finding := _past_the_end(run, extent) or _at_zero(run) or _at_a_floor(run, extent):
        yield finding


def _past_the_end(run: Survey, extent: Extent) -> Finding | None:
    if extent.end is None or run.total_steps - extent.end <= max(
        _AFTER_THE_END * run.total_steps, 1
    ):
        return None
    return _resting(run, allowed=_AFTER_THE_END)


def _at_a_floor(run: Survey, extent: Extent) -> Finding | None:
    return _resting(run, allowed=_AT_A_FLOOR) if run.values[-1] == extent.final_value else None


def _resting(run: Survey, allowed: float) -> Finding | None:
    """The hold that ends the run, if the value has come down to it and it lasts too long."""
    *earlier, rest = find_segments(run)
    if not earlier or rest.curve != HOLD or earlier[-1].trend == "rise":
        return None
    if not rest.begin < max(earlier[-1].begin, run.between(earlier[-1].start, rest.start)[1].max()):
        return None
    if earlier[-1].curve == HOLD and rest.begin > 0:
        allowed = _ON_THE_LAST_STAIR
    total, fraction = run.total_steps, 1 - rest.start / run.total_steps
    if fraction <= allowed:
        return None
    return Finding(
        (rest.start, total - 1),
        f"The decay is over at step {rest.start:,}, and {share(fraction)} of the run sits"
        f" at {rate(rest.begin)}. Stretch the decay to step {total:,}, or stop the run earlier.",
    )


def _at_zero(run: Survey) -> Finding | None:
    limit = _NEGLIGIBLE * run.extreme()[1]
    zero = run.values <= limit
    # A lone zero, as at the start of a warmup, is no stretch of the run.
    (pairs,) = np.nonzero(zero[:-1] & zero[1:])
    idle = np.isin(np.arange(len(zero)), [pairs, pairs + 1])
    fraction = run.summed(idle.astype(float)) / run.total_steps
    if fraction <= _AT_ZERO:
        return None
    first, last = run.span_of(idle, lambda values: values <= limit)
    is_exact = run.summed((run.values == 0).astype(float)) >= 0.99 * fraction * run.total_steps
    nearly = "" if is_exact else " or under a millionth of the peak"
    return Finding(
        (first, last),
        f"The value is 0{nearly} for {share(fraction)} of the run, {span(first, last)}, so nothing"
        " is learnt there. Stretch the phases over these steps, or set a floor above 0.",
    )
