"""A run as the phases that a reader sees: its stages, divided and named by their values."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxsched._core import HOLD, Stage
from jaxsched._report.probing import first_step, grain, turning_step, values_at
from jaxsched._report.survey import Survey

UNNAMED = "other"
_SHORTEST_HOLD = 0.02  # of its stage. In float32, the flat ends of a long cosine are shorter holds.
_MOST_TURNS = 16  # more of them in one stage are a pattern, not phases
_NOISE = 1e-6


class Segment(NamedTuple):
    """The steps from `start` to before `stop`, which go from the value `begin` to `end`."""

    start: int
    stop: int
    curve: str
    trend: str  # "hold", "rise", "decay", "cycles" or "not finite"
    begin: float
    end: float
    fitted: bool  # whether the name of the curve comes from the values alone


def find_segments(survey: Survey) -> list[Segment]:
    stages = [stage for stage in survey.stages if stage.start < survey.total_steps]
    stops = [*(stage.start for stage in stages[1:]), survey.total_steps]
    segments: list[Segment] = []
    for stage, stop in zip(stages, stops, strict=True):
        for span in itertools.pairwise(_cuts(survey, stage, stop)):
            segment = _segment(survey, stage.curve, *span)
            if segments and (whole := _joined(survey, segments[-1], segment)):
                segments[-1] = whole
            else:
                segments.append(segment)
    return segments


def _cuts(survey: Survey, stage: Stage, stop: int) -> list[int]:
    if stage.curve == HOLD:
        return [stage.start, stop]
    cuts = {stage.start, *_edges_of_holds(survey, stage, stop), stop}
    if stage.curve is None:
        jumps = [] if stage.period else [s for s in survey.jumps if stage.start < s < stop]
        # Beyond 2**31, a jump that belongs to an edge of the stage is seen slightly beside it.
        jumps = [s for s in jumps if min(s - stage.start, stop - s) >= grain(s)]
        if len(jumps) <= _MOST_TURNS:
            spans = itertools.pairwise(sorted(cuts.union(jumps)))
            cuts.update(jumps, *(_turns(survey, *span) for span in spans))
    return sorted(cuts)


def _edges_of_holds(survey: Survey, stage: Stage, stop: int) -> Iterator[int]:
    """Where the value stops and starts moving, as at a floor or a cap."""
    steps, values = survey.between(stage.start, stop)
    firsts = np.flatnonzero(np.diff(values, prepend=np.nan))
    lasts = np.append(firsts[1:], len(steps)) - 1
    shortest = max(_SHORTEST_HOLD * (stop - stage.start), 2 * stage.period, 2)
    long = steps[lasts] - steps[firsts] >= shortest
    for first, last in zip(firsts[long], lasts[long], strict=True):
        level = values[first]
        if first > 0:
            span = steps[first - 1], steps[first]
            yield first_step(survey.schedule, *span, functools.partial(np.equal, level))
        if last < len(steps) - 1 and stop - steps[last] > 2 * grain(stop):
            span = steps[last], steps[last + 1]
            moved = first_step(survey.schedule, *span, functools.partial(np.not_equal, level))
            is_stair = moved in survey.jumps or survey.at(moved) == survey.at(moved + 1)
            yield moved if is_stair else moved - 1  # a curve starts from the held value


def _turns(survey: Survey, start: int, stop: int) -> list[int]:
    steps, values = _inside(survey, start, stop)
    moves, signs = _moves(values)
    (turns,) = np.nonzero(np.diff(signs))
    if len(turns) > _MOST_TURNS:
        return []
    return [
        turning_step(survey.schedule, steps[moves[i]], steps[moves[i + 1] + 1], signs[i])
        for i in turns
    ]


def _moves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the values change by more than rounding, and in which direction."""
    changes = np.diff(values)
    (moves,) = np.nonzero(np.abs(changes) > _NOISE * np.abs(values[1:]))
    return moves, np.sign(changes[moves])


def _inside(survey: Survey, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples of a span, without those that rounding may have put in the next one."""
    steps, values = survey.between(start + 1, stop - grain(stop) + 1)
    return np.append(start, steps), np.append(survey.at(start), values)


def _segment(survey: Survey, curve: str | None, start: int, stop: int) -> Segment:
    steps, values = _inside(survey, start, stop)
    begin = float(values[0])
    if np.all(values == begin) and (len(values) > 1 or curve == HOLD):
        return Segment(start, stop, HOLD, "hold", begin, begin, fitted=False)
    end = _arrival(survey, start, stop)
    if len(set(_moves(values)[1])) > 1:
        trend = "cycles"
    else:
        trend = "rise" if end > begin else "decay" if end < begin else "hold"
    if np.isnan([begin, end]).any():
        trend = "not finite"
    if curve is None or curve == HOLD:
        curve = _fit((steps - start) / (stop - start), values, begin, end)
        return Segment(start, stop, curve, trend, begin, end, fitted=True)
    return Segment(start, stop, curve, trend, begin, end, fitted=False)


def _arrival(survey: Survey, start: int, stop: int) -> float:
    """The value at `stop` if the curve leads there, and else its last value."""
    around = np.maximum(stop - grain(stop) * np.arange(3.0), start)
    following, last, earlier = values_at(survey.schedule, around)
    reach = 3 * abs(last - earlier) + _NOISE * abs(last)
    leads_there = (following - last) * (last - earlier) >= 0 and abs(following - last) <= reach
    return float(following if leads_there or stop - start == 1 else last)


def _fit(progress: np.ndarray, values: np.ndarray, begin: float, end: float) -> str:
    curves = {
        "linear": begin + (end - begin) * progress,
        "cosine": begin + (end - begin) * np.sin(np.pi / 2 * progress) ** 2,
    }
    if begin > 0 and end > 0:
        curves["exponential"] = begin * (end / begin) ** progress
    tolerance = 1e-3 * abs(end - begin)
    close = (name for name, fit in curves.items() if np.all(np.abs(values - fit) <= tolerance))
    return next(close, UNNAMED)


def _joined(survey: Survey, first: Segment, second: Segment) -> Segment | None:
    """Two segments as one, if nothing in the values sets them apart."""
    if first.curve == second.curve == HOLD and first.end == second.begin:
        return first._replace(stop=second.stop)
    alike = first.fitted and second.fitted and first.trend == second.trend
    if not alike or first.end != second.begin:
        return None
    whole = _segment(survey, None, first.start, second.stop)
    return whole if whole.curve != UNNAMED or first.curve == second.curve == UNNAMED else None
