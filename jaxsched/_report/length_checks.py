"""The checks on lengths: whether the schedule fits the run, and counts steps and not epochs."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxsched._catalogue import Warmup
from jaxsched._core import HOLD, Schedule, nested_fields, resolve, stage_at
from jaxsched._report.extent import Extent
from jaxsched._report.findings import Finding
from jaxsched._report.segments import Segment
from jaxsched._report.survey import (
    LONGEST_RUN,
    ROUNDING,
    STEPS_PER_CALL,
    Survey,
    first_step_where,
    values_at,
)
from jaxsched._report.wording import digits_to_tell_apart, percentage, rate, span, steps

# How much a run that ends too early may miss without a finding.
_MOST_OF_THE_PEAK_MISSED = 0.01
_MOST_OF_THE_FALL_MISSED = 0.05  # of the fall from the peak to the lowest value
_MOST_OF_THE_STEPS_MISSED = 0.10  # of the steps up to the end of the decay

# The fraction of a run that may be spent in each of these ways without a finding.
_MOST_IN_THE_WARMUP = 0.9
_MOST_AT_ZERO = 0.05
_MOST_AFTER_THE_END = 0.04
_MOST_AFTER_AN_END_AT_ZERO = 0.015
_MOST_AT_A_FLOOR = 1 / 3
_MOST_ON_THE_LAST_STAIR = 0.9

# An exploration probability is meant to decay early and then stay low. A shorter hold than this
# fraction of the run looks more like a wrong length, and is still reported.
_SHORTEST_HOLD_OF_A_PROBABILITY = 0.2
_NEGLIGIBLE = 1e-6  # a value below this fraction of the peak counts as 0

_MOST_CLIMBED_BACK = 0.01  # of a cosine's fall
# A cosine that stays above this fraction of its start may be a momentum, which is meant to return.
_HIGHEST_TROUGH = 0.5

_MOST_SHORT_CYCLES = 20  # so many cycles pass, however short they are
_LONGEST_PERIOD_IN_EPOCHS = 200  # a longer period was hardly meant as a number of epochs
_CYCLE_NOISE = 1e-4  # in counting cycles, changes below this fraction of the peak are ignored


def ends_early(survey: Survey, extent: Extent, segments: list[Segment]) -> Iterator[Finding]:
    """The run ends before the schedule reaches its peak, or the bottom of its decay."""
    total = survey.total_steps
    just_after_the_run = total + 1  # frameworks differ by one step on where a schedule ends
    horizon = max(extent.last_boundary, extent.peaked_by)
    if horizon <= just_after_the_run:
        return
    whole = Survey.of(survey.schedule, min(horizon + 1, LONGEST_RUN))

    (peak_step, peak), (_, reached) = whole.highest(), survey.highest()
    if peak_step > just_after_the_run and reached < (1 - _MOST_OF_THE_PEAK_MISSED) * peak:
        yield Finding(
            (total, peak_step),
            f"The run ends at step {total:,}, before the peak of {rate(peak)} at step"
            f" {peak_step:,}: it gets to {rate(reached)}. Shorten the warmup, or train longer.",
            "no-peak",
        )
        return

    low_step, low = whole.lowest(start=total - 1)
    last = survey.at(total - 1)
    if min(extent.last_boundary, low_step) <= just_after_the_run or not low < last:
        return
    if total == extent.own_steps and _only_switches_off(whole, total, low_step):
        return
    misses_the_fall = last - low > _MOST_OF_THE_FALL_MISSED * (peak - low)
    misses_the_steps = low_step - total > _MOST_OF_THE_STEPS_MISSED * low_step
    hint = _warmup_hint(segments, low_step - total, "added to")
    if misses_the_fall or misses_the_steps or hint:
        digits = digits_to_tell_apart(last, low)
        yield Finding(
            (total, low_step),
            f"The run ends at step {total:,} with the value {rate(last, digits)}, but the decay"
            f" reaches {rate(low, digits)} only at step {low_step:,}. Make the decay end at step"
            f" {total:,}, and check that both count the same unit.{hint}",
            "cut-short",
        )


def _only_switches_off(survey: Survey, end: int, low_step: int) -> bool:
    """Whether the value is held from `end` on, and then drops in one jump that is not a stair.

    `Annealing` drops to its `min_value` one step after `total_steps`. Under `ByEpoch` that is a
    whole epoch later, but a run that stops at the end has still missed nothing.
    """
    is_held = np.all(survey.values_between(end, low_step) == survey.at(end))
    return bool(is_held) and not stage_at(survey.stages, low_step).jump


def _warmup_hint(segments: list[Segment], difference: int, verb: str) -> str:
    """A sentence for the message if run and schedule differ by the warmup's length, or else "".

    That is hardly a coincidence, so callers report it even if the difference is small.
    """
    warmup = segments[0].stop if segments[0].trend == "rise" else 0
    if warmup > 2 and abs(difference - warmup) <= max(ROUNDING * segments[-1].stop, 1):
        return f" The difference is the warmup: was it {verb} a length that includes it?"
    return ""


def all_warmup(survey: Survey, extent: Extent, segments: list[Segment]) -> Iterator[Finding]:
    """The warmup takes the whole run, or nearly.

    A schedule that only rises, such as a `Ramp` for a loss weight, is no warmup. So the rise counts
    only if the schedule has a `warmup_steps`, or comes down afterwards.
    """
    # Some frameworks' schedules hold their first value for a step or two.
    rise = next((it for it in segments if it.trend == "rise" and it.start <= 2), None)
    if rise is None or rise.stop <= _MOST_IN_THE_WARMUP * survey.total_steps:
        return
    comes_down = extent.final_value is not None and extent.final_value < rise.end_value
    if comes_down or has_a_warmup(survey.schedule):
        fraction = rise.stop / survey.total_steps
        share = "all" if fraction == 1 else percentage(fraction)
        yield Finding(
            (0, rise.stop - 1),
            f"The warmup lasts until step {rise.stop:,}, which is {share} of the run. Shorten the"
            " warmup, and check that it counts the same unit as the run.",
            "all-warmup",
        )


def has_a_warmup(schedule: Schedule) -> bool:
    """Whether the schedule itself calls a part of it a warmup."""
    return any(
        place.field.name == ("steps" if isinstance(place.owner, Warmup) else "warmup_steps")
        and place.value
        for place in nested_fields(resolve(schedule))
    )


def climbs_back(survey: Survey, segments: list[Segment]) -> Iterator[Finding]:
    """A cosine goes on past its trough, as PyTorch's `CosineAnnealingLR` does after `T_max`."""
    for fall, climb in itertools.pairwise(segments):
        if not ("cosine" in fall.curve and fall.trend == "decay" and climb.trend == "rise"):
            continue
        low, high = climb.start_value, climb.end_value
        is_deep = low <= _HIGHEST_TROUGH * fall.start_value
        is_high = high - low > _MOST_CLIMBED_BACK * (fall.start_value - low)
        if is_deep and is_high and _mirrors(survey, fall, climb):
            yield Finding(
                (climb.start, survey.total_steps - 1),
                f"The cosine reaches {rate(low)} at step {climb.start:,}, and then climbs back to"
                f" {rate(high)}. Make it end with the run, at step {survey.total_steps:,}. In"
                " PyTorch that is T_max, which counts the calls of scheduler.step().",
                "climbs-back",
            )
            return


def _mirrors(survey: Survey, fall: Segment, climb: Segment) -> bool:
    """Whether the climb retraces the fall. A second warmup has a pace of its own."""
    stair = stage_at(survey.stages, fall.start).period or 1
    reach = min(fall.stop - fall.start, climb.stop - 1 - climb.start)
    distances = np.linspace(0, reach, 16) // stair * stair
    before, after = values_at(survey.schedule, [climb.start - distances, climb.start + distances])
    return bool(np.abs(after - before).max() <= 0.1 * np.ptp(after))


def idles(survey: Survey, extent: Extent, segments: list[Segment], start: int) -> Iterator[Finding]:
    """Too much of the run is spent at 0, or at the value where the decay ended.

    Zeros before `start` are ignored, because the caller has reported them already.
    """
    final_hold = _long_final_hold(survey, extent, segments)
    if final_hold and final_hold.kind == "floor" and segments[-1].start_value <= _near_zero(survey):
        final_hold = None  # the decay has underflowed, which is reported as time at 0
    if final_hold:
        yield final_hold
    stop = final_hold.steps[0] if final_hold else survey.total_steps
    yield from _long_at_zero(survey, start, stop)


def _long_final_hold(survey: Survey, extent: Extent, segments: list[Segment]) -> Finding | None:
    """A finding if the value comes down to a constant, and stays there for too much of the run."""
    if not _ends_in_a_hold_after_a_fall(survey, segments):
        return None
    before, hold = segments[-2:]
    total, hint = survey.total_steps, ""
    fraction = (total - hold.start) / total
    steps_after_the_end = 0 if extent.constant_from is None else total - extent.constant_from
    holds_forever = hold.start_value == extent.final_value
    is_last_stair = before.curve == HOLD and hold.start_value > 0
    is_over = steps_after_the_end > 1 and not is_last_stair

    if is_last_stair:
        is_too_long = holds_forever and fraction > _MOST_ON_THE_LAST_STAIR
    elif is_over:
        allowed = _MOST_AFTER_THE_END if hold.start_value else _MOST_AFTER_AN_END_AT_ZERO
        # The hold can begin long before the schedule's end, if a clamp cuts the decay off.
        is_too_long = steps_after_the_end > allowed * total or fraction > _MOST_AT_A_FLOOR
        if fraction >= _SHORTEST_HOLD_OF_A_PROBABILITY and _is_probability(extent, segments):
            is_too_long = False
        hint = _warmup_hint(segments, steps_after_the_end, "taken off")
    else:
        is_too_long = holds_forever and fraction > _MOST_AT_A_FLOOR
    if not (is_too_long or hint):
        return None
    return Finding(
        (hold.start, total - 1),
        f"The decay is over at step {hold.start:,}, and {percentage(fraction)} of the run sits at"
        f" {rate(hold.start_value)}. Stretch the decay to step {total:,}, or stop the run"
        f" earlier.{hint}",
        "over-early" if is_over else "floor",
    )


def _ends_in_a_hold_after_a_fall(survey: Survey, segments: list[Segment]) -> bool:
    if len(segments) < 2:
        return False
    before, last = segments[-2:]
    if last.curve != HOLD or before.trend == "rise":
        return False
    highest_before = max(before.start_value, survey.values_between(before.start, last.start).max())
    return bool(last.start_value < highest_before)


def _is_probability(extent: Extent, segments: list[Segment]) -> bool:
    """Whether the schedule looks like the epsilon of epsilon-greedy, and not like a learning rate.

    Such a schedule falls once, from between 0.5 and 1 to above 0, and states no length of a run.
    """
    moves = [segment for segment in segments if segment.trend != "hold"]
    falls_once = len(moves) == 1 and 0.5 <= moves[0].start_value <= 1
    return falls_once and segments[-1].start_value > 0 and not extent.states_its_length


def _near_zero(survey: Survey) -> float:
    """The largest value that counts as 0 in this run."""
    return _NEGLIGIBLE * float(np.abs(survey.values).max())


def _long_at_zero(survey: Survey, start: int, stop: int) -> Iterator[Finding]:
    """A finding if the steps at 0, from `start` to before `stop`, are too much of the run."""
    limit = _near_zero(survey)
    is_zero = (np.abs(survey.values) <= limit) & (start <= survey.steps) & (survey.steps < stop)
    # Count a zero only if a neighbouring sample is 0 too. A warmup starts with a single one.
    (pairs,) = np.nonzero(is_zero[:-1] & is_zero[1:])
    is_idle = np.isin(np.arange(len(is_zero)), [pairs, pairs + 1])
    idle_steps = survey.sum_over_run(is_idle.astype(float))
    fraction = idle_steps / survey.total_steps
    if fraction <= _MOST_AT_ZERO:
        return
    first, last = survey.span_of(is_idle, lambda values: np.abs(values) <= limit)
    steps_at_exactly_zero = survey.sum_over_run((is_idle & (survey.values == 0)).astype(float))
    is_exact = steps_at_exactly_zero >= 0.99 * idle_steps
    nearly = "" if is_exact else " or under a millionth of the peak"
    yield Finding(
        (first, last),
        f"The value is 0{nearly} for {percentage(fraction)} of the run, {span(first, last)}, so"
        " nothing is learnt there. Stretch the phases over these steps, or set a floor above 0.",
        "zero",
    )


def first_epoch_at_zero(survey: Survey) -> Iterator[Finding]:
    """A warmup from 0 that moves only once an epoch, so that the whole first epoch is wasted."""
    first_stage = survey.stages[0]
    (nonzero,) = np.nonzero(survey.values)
    if first_stage.curve == HOLD or not len(nonzero) or nonzero[0] < 2:
        return
    low, high = survey.steps[nonzero[0] - 1], survey.steps[nonzero[0]]
    length = first_step_where(survey.schedule, lambda values: values != 0, low, high)
    # A plain function declares no stairs. It has them if its first value above 0 is repeated,
    # unless that value is so small that rounding could explain it.
    _, peak = survey.highest()
    if first_stage.period or survey.at(length) == survey.at(length + 1) > _NEGLIGIBLE * peak:
        yield Finding(
            (0, length - 1),
            f"The first {steps(length)} run at 0, since the warmup moves only once an epoch. Give"
            " ByEpoch staircase=False, or start the warmup above 0.",
            "zero-start",
        )


def short_cycles(survey: Survey, segments: list[Segment]) -> Iterator[Finding]:
    """There are more cycles than steps in a cycle, as when a period in epochs is given as steps."""
    for segment in segments:
        if segment.trend != "cycles" or (period := _measured_period(survey, segment)) is None:
            continue
        count = round((segment.stop - segment.start) / period)
        if segment.start >= period:  # the first cycle is a segment of its own, before this one
            count += 1
        if period < _LONGEST_PERIOD_IN_EPOCHS and count > max(period, _MOST_SHORT_CYCLES):
            yield Finding(
                (segment.start, segment.stop - 1),
                f"The run has about {count:,} cycles of {period:.3g} steps. If the period is"
                " meant in epochs, multiply it by the steps of an epoch, or use ByEpoch.",
                "short-cycles",
            )


def _measured_period(survey: Survey, segment: Segment) -> float | None:
    """The mean distance between the minima in a segment's first steps, or None if they are few."""
    stop = min(segment.start + STEPS_PER_CALL, segment.stop)
    values = values_at(survey.schedule, np.arange(segment.start, stop))
    changes = np.diff(values)
    (moves,) = np.nonzero(np.abs(changes) > _CYCLE_NOISE * np.abs(values).max())
    minima = moves[1:][np.diff(np.sign(changes[moves])) > 0]
    # Two cycles show no minimum here: the first precedes the segment, and no rise follows the last.
    if len(minima) < _MOST_SHORT_CYCLES - 2:
        return None
    return float(minima[-1] - minima[0]) / (len(minima) - 1)
