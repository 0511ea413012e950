"""Whether the schedule and the run are of the same length."""

from collections.abc import Iterator

import numpy as np

from jaxsched._core import HOLD
from jaxsched._report.extent import Extent
from jaxsched._report.finding import Finding
from jaxsched._report.probing import LONGEST_RUN, ROUNDING
from jaxsched._report.segments import Segment
from jaxsched._report.survey import Survey
from jaxsched._report.wording import rate, share, span

_PEAK_MISSED = 0.01  # of the peak
_FALL_MISSED = 0.05  # of the fall from the peak
_STEPS_MISSED = 0.10  # of the steps up to the end of the decay
_NEGLIGIBLE = 1e-6  # of the peak

# The share of a run that may be spent...
_AT_ZERO = 0.05
_AFTER_THE_END = 0.04
_AFTER_AN_END_AT_ZERO = 0.015
_AT_A_FLOOR = 1 / 3
_ON_THE_LAST_STAIR = 0.9
_AFTER_EXPLORING = 0.2  # ...and from here on, a probability that has come down is meant to rest


def ends_early(run: Survey, extent: Extent, segments: list[Segment]) -> Iterator[Finding]:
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
            "no-peak",
        )
        return
    low_step, low = whole.extreme(start=total - 1, sign=-1)
    last = run.at(total - 1)
    if extent.planned <= total + 1 or low_step <= total + 1 or not low < last:
        return
    missed = last - low > _FALL_MISSED * (peak - low) or low_step - total > _STEPS_MISSED * low_step
    hint = _warmup_hint(segments, low_step - total, "added to")
    if missed or hint:
        yield Finding(
            (total, low_step),
            f"The run ends at step {total:,} with the value {rate(last)}, but the decay reaches"
            f" {rate(low)} only at step {low_step:,}. Make the decay end at step {total:,}, and"
            f" check that both count the same unit.{hint}",
            "cut-short",
        )


def _warmup_hint(segments: list[Segment], difference: int, verb: str) -> str:
    """A sentence if two lengths differ by just the warmup, however short that is."""
    warmup = segments[0].stop if segments[0].trend == "rise" else 0
    if warmup > 2 and abs(difference - warmup) <= max(ROUNDING * segments[-1].stop, 1):
        return f" The difference is the warmup: was it {verb} a length that includes it?"
    return ""


def idles(run: Survey, extent: Extent, segments: list[Segment], start: int) -> Iterator[Finding]:
    """Much of the run from `start` on is spent at zero, or where a decay has left it."""
    resting = _resting(run, extent, segments)
    if resting and resting.kind == "floor" and segments[-1].begin <= _negligible(run):
        resting = None  # no floor, but a decay that has died away
    yield from filter(None, (resting, _at_zero(run, start, resting.steps[0] if resting else None)))


def _resting(run: Survey, extent: Extent, segments: list[Segment]) -> Finding | None:
    """The hold that ends the run, if the value has come down to it and it lasts too long."""
    *earlier, rest = segments
    if not earlier or rest.curve != HOLD or earlier[-1].trend == "rise":
        return None
    if not rest.begin < max(earlier[-1].begin, run.between(earlier[-1].start, rest.start)[1].max()):
        return None
    total, hint = run.total_steps, ""
    fraction = (total - rest.start) / total
    has_ended = extent.end is not None and total - extent.end > 1
    is_last_stair = earlier[-1].curve == HOLD and rest.begin > 0
    if is_last_stair:
        is_too_long = fraction > _ON_THE_LAST_STAIR and rest.begin == extent.final_value
    elif extent.end is not None and has_ended:
        hint = _warmup_hint(segments, total - extent.end, "taken off")
        allowed = _AFTER_THE_END if rest.begin else _AFTER_AN_END_AT_ZERO
        is_meant = fraction >= _AFTER_EXPLORING and _is_probability(extent, segments)
        is_too_long = bool(hint) or (total - extent.end > allowed * total and not is_meant)
        is_too_long |= fraction > _AT_A_FLOOR and not is_meant  # a clamp came before the end
    else:
        is_too_long = fraction > _AT_A_FLOOR and rest.begin == extent.final_value
    if not is_too_long:
        return None
    return Finding(
        (rest.start, total - 1),
        f"The decay is over at step {rest.start:,}, and {share(fraction)} of the run sits at"
        f" {rate(rest.begin)}. Stretch the decay to step {total:,}, or stop the run earlier.{hint}",
        "over-early" if has_ended and not is_last_stair else "floor",
    )


def _is_probability(extent: Extent, segments: list[Segment]) -> bool:
    """One fall from near 1 to above 0, with no length of a run: as for epsilon-greedy play."""
    moves = [part for part in segments if part.trend != "hold"]
    is_one_fall = len(moves) == 1 and 0.5 <= moves[0].begin <= 1 and segments[-1].begin > 0
    return is_one_fall and extent.own_steps is None


def _negligible(run: Survey) -> float:
    return _NEGLIGIBLE * float(np.abs(run.values).max())


def _at_zero(run: Survey, start: int, stop: int | None) -> Finding | None:
    limit = _negligible(run)
    zero = (np.abs(run.values) <= limit) & (start <= run.steps) & (run.steps < (stop or np.inf))
    # A lone zero, as at the start of a warmup, is no stretch of the run.
    (pairs,) = np.nonzero(zero[:-1] & zero[1:])
    idle = np.isin(np.arange(len(zero)), [pairs, pairs + 1])
    fraction = run.summed(idle.astype(float)) / run.total_steps
    if fraction <= _AT_ZERO:
        return None
    first, last = run.span_of(idle, lambda values: np.abs(values) <= limit)
    exact = idle & (run.values == 0)
    is_exact = run.summed(exact.astype(float)) >= 0.99 * fraction * run.total_steps
    nearly = "" if is_exact else " or under a millionth of the peak"
    return Finding(
        (first, last),
        f"The value is 0{nearly} for {share(fraction)} of the run, {span(first, last)}, so nothing"
        " is learnt there. Stretch the phases over these steps, or set a floor above 0.",
        "zero",
    )
