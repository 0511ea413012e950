"""A run's values at a bounded number of steps, placed so that they show its whole shape."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from jaxsched._core import Schedule, Stage
from jaxsched._report.probing import (
    BLOCK,
    first_step,
    grain,
    highest,
    turning_step,
    value_at,
    values_at,
    whole_stages,
)

EVERY_STEP_UP_TO = 16_384
_OVER_THE_RUN = 8192
_OVER_THE_STAGES = 1024
_FOLLOWED = 256  # the most jumps that are traced to their step

# A jump is a change in one step that is above all of these multiples.
_OF_THE_VALUE = 0.05
_OF_THE_LARGEST_VALUE = 0.001
_OF_THE_SLOPE_BESIDE_IT = 4


@dataclasses.dataclass(frozen=True)
class Survey:
    """`values` at ascending whole `steps`, from 0 to `total_steps - 1`."""

    schedule: Schedule
    total_steps: int
    stages: list[Stage]  # those after the run too
    steps: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, schedule: Schedule, total_steps: int) -> Self:
        stages = whole_stages(schedule)
        steps = _places([stage for stage in stages if stage.start < total_steps], total_steps)
        values = values_at(schedule, steps)
        if len(steps) < total_steps:
            found = _follow_steep_changes(schedule, steps, values)
            top = highest(values)
            around = steps[max(top - 1, 0)], steps[min(top + 1, len(steps) - 1)]
            extra = np.append(found, turning_step(schedule, *around))
            steps, order = np.unique(np.append(steps, extra), return_index=True)
            values = np.append(values, values_at(schedule, extra))[order]
        return cls(schedule, total_steps, stages, steps, values)

    def between(self, start: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
        """The steps from `start` to before `stop`, and their values."""
        part = slice(*np.searchsorted(self.steps, [start, stop]))
        return self.steps[part], self.values[part]

    def at(self, step: int) -> float:
        _, known = self.between(step, step + 1)
        return float(known[0]) if len(known) else value_at(self.schedule, step)

    def extreme(self, start: int = 0, sign: int = 1) -> tuple[int, float]:
        """The step and value of the first maximum from `start` on, or with -1 the minimum."""
        steps, values = self.between(start, self.total_steps)
        best = highest(sign * values)
        # In a long run, float32 rounds the steps just before a stage's start to the same value.
        slack = 1e-3 * steps[best]
        tied = steps[(values == values[best]) & (steps <= steps[best] + slack)]
        starts = np.intersect1d(tied, [stage.start for stage in self.stages])
        return int(starts[0] if len(starts) else steps[best]), float(values[best])

    def span_of(
        self, flagged: np.ndarray, holds: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[int, int]:
        """From the first flagged sample to the last, widened to the steps where `holds(value)`."""
        (index,) = np.nonzero(flagged)
        first, last, edges = index[0], index[-1], np.r_[-1, self.steps, self.total_steps]
        after = first_step(self.schedule, edges[last + 1], edges[last + 2], lambda v: ~holds(v))
        return first_step(self.schedule, edges[first], edges[first + 1], holds), after - 1

    def summed(self, values: np.ndarray) -> float:
        """The sum over all steps of something that is known at the surveyed ones."""
        return float(np.trapezoid(values, self.steps) + (values[0] + values[-1]) / 2)

    @functools.cached_property
    def jumps(self) -> list[int]:
        """The steps whose value is a jump away from that of the step before."""
        large = _is_large(self.values[:-1], self.values[1:], _largest(self.values))
        (index,) = np.nonzero(large & (np.diff(self.steps) == 1))
        steps, before, after = self.steps[index + 1], self.values[index], self.values[index + 1]
        beside = np.maximum([steps - 1 - grain(steps), steps + grain(steps)], 0)
        earlier, later = values_at(self.schedule, beside)
        sign = np.sign(after - before)
        slope = np.fmax(sign * (before - earlier), sign * (later - after))
        return [int(s) for s in steps[np.abs(after - before) > _OF_THE_SLOPE_BESIDE_IT * slope]]

    def thinned(self, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Few enough points to draw: each column's ends and extremes, the stages and the jumps."""
        marks = np.array([*(stage.start for stage in self.stages), *self.jumps[:_FOLLOWED]])
        evenly = np.linspace(0, self.total_steps, columns, endpoint=False)
        edges = np.unique([*evenly, *np.geomspace(1, self.total_steps, columns // 8), *marks])
        column = np.searchsorted(edges, self.steps, side="right")
        first = np.flatnonzero(np.diff(column, prepend=-1))
        ends = np.append(first, np.append(first[1:], len(column)) - 1)
        keep = np.union1d(ends, np.lexsort((self.values, column))[ends])
        return self.steps[keep], self.values[keep]


def _places(stages: list[Stage], total_steps: int) -> np.ndarray:
    if total_steps <= EVERY_STEP_UP_TO:
        return np.arange(total_steps, dtype=np.float64)
    # Evenly spaced steps could all fall on the same part of a cycle.
    jitter = np.random.default_rng(0).random(_OVER_THE_RUN)
    places = [(np.arange(_OVER_THE_RUN) + jitter) * (total_steps / _OVER_THE_RUN)]
    starts = np.array([stage.start for stage in stages], np.float64)
    edges = np.append(starts, total_steps)
    places += [edges + offset * grain(edges) for offset in range(-2, 3)] + [edges - 1]

    count, lengths = max(_OVER_THE_STAGES // len(stages), 8), np.diff(edges)
    first_cycles = np.minimum([4 * stage.period for stage in stages], lengths)
    places += [
        (starts + offsets).ravel()
        for offsets in (
            np.linspace(0, lengths, count),
            np.geomspace(1, lengths, count),
            np.linspace(0, first_cycles, count),
        )
    ]
    return np.unique(np.concatenate(places).round().clip(0, total_steps - 1))


def _follow_steep_changes(schedule: Schedule, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Narrow the largest changes between samples, until each is one step wide or has dissolved."""
    largest = _largest(values)
    (index,) = np.nonzero(_is_large(values[:-1], values[1:], largest) & (np.diff(steps) > 1))
    index = index[np.argsort(-np.abs(np.diff(values))[index], kind="stable")[:_FOLLOWED]]
    low, high = steps[index], steps[index + 1]
    while np.any(high - low > 1):
        points = np.linspace(low, high, BLOCK // len(low), axis=1).round()
        found = values_at(schedule, points)
        rows, at = np.arange(len(low)), np.nan_to_num(np.abs(np.diff(found))).argmax(axis=1)
        steep = _is_large(found[rows, at], found[rows, at + 1], largest)
        low, high = points[rows, at][steep], points[rows, at + 1][steep]
    return np.append(low, high)


def _is_large(before: np.ndarray, after: np.ndarray, largest: float) -> np.ndarray:
    local = _OF_THE_VALUE * np.maximum(np.abs(before), np.abs(after))
    return np.abs(after - before) > np.maximum(local, _OF_THE_LARGEST_VALUE * largest)


def _largest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(np.abs(values), initial=0))
