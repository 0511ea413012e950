"""Dividing a run into segments, which are the rows of `describe`'s table.

A class declares its stages, but they are not always what a reader sees. A decay that reaches its
`min_value` is one stage and two segments: the decay, then a hold. A plain function declares
nothing, so its segments and the names of their curves are all found from its values.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from jaxsched._core import HOLD, Stage
from jaxsched._report.survey import (
    Survey,
    first_step_where,
    resolution_at,
    step_of_extreme,
    values_at,
)

_UNKNOWN_CURVE = "other"
# Equal values count as a hold only if they last for this fraction of their stage. Shorter ones can
# come from rounding: in float32, both ends of a long cosine are flat.
_SHORTEST_HOLD = 0.02
_MOST_CUTS = 16  # a stage with more jumps or turning points than this is not cut at each of them
_NOISE = 1e-6  # a smaller relative change is taken for rounding

Trend = Literal["hold", "rise", "decay", "cycles", "not finite"]


class Segment(NamedTuple):
    """The steps with `start <= step < stop`, over which the value follows one curve."""

    start: int
    stop: int
    curve: str
    trend: Trend
    start_value: float
    end_value: float  # where the curve arrives at `stop`, or its last value if a jump follows
    is_fitted: bool  # whether `curve` was recognised from the values, and not declared by a class


def find_segments(survey: Survey) -> list[Segment]:
    """Cut each stage where its values change course, and merge neighbours that are one curve."""
    stages = [stage for stage in survey.stages if stage.start < survey.total_steps]
    stops = [*(stage.start for stage in stages[1:]), survey.total_steps]
    segments: list[Segment] = []
    for stage, stop in zip(stages, stops, strict=True):
        for span in itertools.pairwise(_cuts(survey, stage, stop)):
            segment = _segment(survey, stage.curve, *span)
            if segments and (merged := _merged(survey, segments[-1], segment)):
                segments[-1] = merged
            else:
                segments.append(segment)
    return segments


def _cuts(survey: Survey, stage: Stage, stop: int) -> list[int]:
    """The steps that divide a stage into segments, including its start and `stop`."""
    if stage.curve == HOLD:
        return [stage.start, stop]
    cuts = {stage.start, *_edges_of_holds(survey, stage, stop), stop}
    if stage.curve is None:  # an undeclared curve is also cut at its jumps and turning points
        jumps = [] if stage.period else [s for s in survey.jumps if stage.start < s < stop]
        # Beyond 2**31, rounding can move a jump at the stage's boundary slightly into the stage.
        jumps = [s for s in jumps if min(s - stage.start, stop - s) >= resolution_at(s)]
        if len(jumps) <= _MOST_CUTS:
            cuts.update(jumps)
            for span in itertools.pairwise(sorted(cuts)):
                cuts.update(_turning_points(survey, *span))
    return sorted(cuts)


def _edges_of_holds(survey: Survey, stage: Stage, stop: int) -> Iterator[int]:
    """The steps within a stage at which the value stops or starts moving, as at a `min_value`."""
    steps, values = survey.between(stage.start, stop)
    # The indices at which each stretch of equal values begins and ends.
    firsts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lasts = np.append(firsts[1:], len(steps)) - 1
    # One stair of a declared staircase is no hold, so a hold must last for two periods.
    shortest = max(_SHORTEST_HOLD * (stop - stage.start), 2 * stage.period, 2)
    is_hold = steps[lasts] - steps[firsts] >= shortest
    for first, last in zip(firsts[is_hold], lasts[is_hold], strict=True):
        if first > 0:
            is_held = functools.partial(np.equal, values[first])
            yield first_step_where(survey.schedule, is_held, steps[first - 1], steps[first])
        if last < len(steps) - 1 and stop - steps[last] > 2 * resolution_at(stop):
            has_moved = functools.partial(np.not_equal, values[first])
            moved = first_step_where(survey.schedule, has_moved, steps[last], steps[last + 1])
            is_stair = moved in survey.jumps or survey.at(moved) == survey.at(moved + 1)
            # A curve's first step still has the held value, so it starts a step before it moves.
            yield moved if is_stair else moved - 1


def _turning_points(survey: Survey, start: int, stop: int) -> list[int]:
    """The steps of the local maxima and minima, or none if there are too many to list."""
    steps, values = _samples_within(survey, start, stop)
    moves, directions = _moves(values)
    (turns,) = np.nonzero(np.diff(directions))
    if len(turns) > _MOST_CUTS:
        return []
    return [
        step_of_extreme(survey.schedule, steps[moves[i]], steps[moves[i + 1] + 1], directions[i])
        for i in turns
    ]


def _moves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices after which the value changes by more than rounding, and each change's sign."""
    changes = np.diff(values)
    (moves,) = np.nonzero(np.abs(changes) > _NOISE * np.abs(values[1:]))
    return moves, np.sign(changes[moves])


def _samples_within(survey: Survey, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps and values from `start` to before `stop`. The first step is always `start`.

    Beyond 2**31 the last few are left out, because rounding may put them in the next segment.
    """
    steps, values = survey.between(start + 1, stop - float(resolution_at(stop)) + 1)
    return np.append(start, steps), np.append(survey.at(start), values)


def _segment(survey: Survey, declared_curve: str | None, start: int, stop: int) -> Segment:
    """The steps from `start` to before `stop` as one segment, with its trend and curve."""
    steps, values = _samples_within(survey, start, stop)
    first = float(values[0])
    if np.all(values == first) and (len(values) > 1 or declared_curve == HOLD):
        return Segment(start, stop, HOLD, "hold", first, first, is_fitted=False)
    end = _end_value(survey, start, stop)
    trend = _trend(values, end)
    if declared_curve is None or declared_curve == HOLD:
        curve = _recognise_curve((steps - start) / (stop - start), values, first, end)
        return Segment(start, stop, curve, trend, first, end, is_fitted=True)
    return Segment(start, stop, declared_curve, trend, first, end, is_fitted=False)


def _trend(values: np.ndarray, end_value: float) -> Trend:
    if np.isnan([values[0], end_value]).any():
        return "not finite"
    _, directions = _moves(values)
    if len(set(directions)) > 1:
        return "cycles"
    if end_value == values[0]:
        return "hold"
    return "rise" if end_value > values[0] else "decay"


def _end_value(survey: Survey, start: int, stop: int) -> float:
    """The value at `stop` if the curve leads there smoothly, and otherwise the value before it."""
    steps = np.maximum(stop - resolution_at(stop) * np.arange(3.0), start)
    at_stop, last, second_last = values_at(survey.schedule, steps)
    slope, next_change = last - second_last, at_stop - last
    keeps_direction = next_change * slope >= 0
    keeps_pace = abs(next_change) <= 3 * abs(slope) + _NOISE * abs(last)
    return float(at_stop if (keeps_direction and keeps_pace) or stop - start == 1 else last)


def _recognise_curve(fractions: np.ndarray, values: np.ndarray, first: float, end: float) -> str:
    """The name of a curve from `first` to `end` that has these values at these fractions of it."""
    curves = {
        "linear": first + (end - first) * fractions,
        "cosine": first + (end - first) * np.sin(np.pi / 2 * fractions) ** 2,
    }
    if first > 0 and end > 0:
        curves["exponential"] = first * (end / first) ** fractions
    tolerance = 1e-3 * abs(end - first)
    for name, expected in curves.items():
        if np.all(np.abs(values - expected) <= tolerance):
            return name
    return _UNKNOWN_CURVE


def _merged(survey: Survey, first: Segment, second: Segment) -> Segment | None:
    """Two neighbouring segments as one, or None if their values show that they differ."""
    if first.end_value != second.start_value:
        return None
    if first.curve == second.curve == HOLD:
        return first._replace(stop=second.stop)
    if not (first.is_fitted and second.is_fitted and first.trend == second.trend):
        return None
    merged = _segment(survey, None, first.start, second.stop)
    # Two lines of different slopes would become one unknown curve, which tells the reader less.
    if merged.curve != _UNKNOWN_CURVE or first.curve == second.curve == _UNKNOWN_CURVE:
        return merged
    return None
