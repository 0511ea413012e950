"""Sampling a schedule on the host, at a cost that hardly grows with the length of the run.

A run can have 1e12 steps, so the reports cannot evaluate them all. They work on a `Survey`, which
is a sample of about 10,000 steps. Where they need an exact step, they search between two samples.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxsched._core import EXACT_BELOW, Schedule, Stage, in_order, stages_of

LONGEST_RUN = 2**53  # float64 holds every whole number up to here
STEPS_PER_CALL = 4096  # every call is padded to this size, so that a schedule compiles only once
ROUNDING = 2.0**-20  # the relative error that a few float32 operations can give a boundary

_LONGEST_UNSAMPLED_RUN = 16_384  # up to this length, every step is evaluated
_SAMPLES_OVER_THE_RUN = 8192
_SAMPLES_OVER_THE_STAGES = 1024
_MOST_JUMPS_LOCATED = 256

# A change from one step to the next is a jump if it is larger than all three of these.
_JUMP_FRACTION_OF_VALUE = 0.05  # times the value before or after it, whichever is larger
_JUMP_FRACTION_OF_LARGEST = 0.001  # times the largest value of the run
_JUMP_TIMES_SLOPE = 4  # times the change in the step before it and in the step after it

Condition = Callable[[np.ndarray], np.ndarray]  # from values to a boolean for each


def values_at(schedule: Schedule, steps: ArrayLike) -> np.ndarray:
    """The schedule's values as float64, in the shape of `steps`. Infinities become NaN."""
    flat = np.asarray(steps, np.float64).ravel()
    blocks = np.pad(flat, (0, -flat.size % STEPS_PER_CALL)).reshape(-1, STEPS_PER_CALL)
    values = np.array([schedule(block) for block in blocks], np.float64).ravel()[: flat.size]
    return np.where(np.isfinite(values), values, np.nan).reshape(np.shape(steps))


def value_at(schedule: Schedule, step: float) -> float:
    return float(values_at(schedule, step))


def whole_stages(schedule: Schedule) -> list[Stage]:
    """The schedule's stages, with each start rounded up to a whole step."""
    stages = (stage for stage in stages_of(schedule) if stage.start < LONGEST_RUN)
    return in_order(stage._replace(start=math.ceil(round(stage.start, 6))) for stage in stages)


def resolution_at(step: ArrayLike) -> np.ndarray:
    """How far apart two steps near `step` must be for a schedule to tell them apart for certain.

    That is 1 below 2**31. Larger steps have only the precision of float32.
    """
    return np.where(np.less(step, EXACT_BELOW), 1, np.ceil(np.multiply(step, ROUNDING)))


def first_step_where(schedule: Schedule, condition: Condition, low: float, high: float) -> int:
    """The step at which the condition turns true. It must be false at `low` and true at `high`."""
    while high - low > 1:
        steps = _evenly_spaced(low, high)
        index = max(int(np.argmax(condition(values_at(schedule, steps)))), 1)
        low, high = steps[index - 1], steps[index]
    return int(high)


def step_of_extreme(schedule: Schedule, low: float, high: float, sign: float = 1) -> int:
    """The step of the maximum from `low` to `high`, or of the minimum if `sign` is -1."""
    while True:
        steps = _evenly_spaced(low, high)
        best = index_of_maximum(sign * values_at(schedule, steps))
        if high - low < STEPS_PER_CALL:
            return int(steps[best])
        low, high = steps[max(best - 1, 0)], steps[min(best + 1, STEPS_PER_CALL - 1)]


def index_of_maximum(values: np.ndarray) -> int:
    """Like `np.nanargmax`, but 0 rather than an error if every value is NaN."""
    return int(np.argmax(np.where(np.isnan(values), -np.inf, values)))


def range_including_zero(values: np.ndarray) -> tuple[float, float]:
    """The bottom and the top of a vertical axis that shows 0 and all the values that aren't NaN."""
    return float(np.fmin.reduce(values, initial=0)), float(np.fmax.reduce(values, initial=0))


def _evenly_spaced(low: float, high: float) -> np.ndarray:
    """Whole steps from `low` to `high`: all of them, or as many as one call takes."""
    return np.linspace(low, high, int(min(high - low + 1, STEPS_PER_CALL))).round()


@dataclasses.dataclass(frozen=True)
class Survey:
    """A sample of a run's values that shows its whole shape.

    A short run is evaluated at every step. A long one is sampled evenly, and also around the
    start of each stage, on both sides of each jump, and at the peak.
    """

    schedule: Schedule
    total_steps: int
    stages: list[Stage]  # all of the schedule's, including those that start after the run
    steps: np.ndarray  # whole numbers in ascending order, from 0 to `total_steps - 1`
    values: np.ndarray  # one for each of `steps`; NaN where the schedule is not finite

    @classmethod
    def of(cls, schedule: Schedule, total_steps: int) -> Self:
        stages = whole_stages(schedule)
        in_the_run = [stage for stage in stages if stage.start < total_steps]
        steps = _steps_to_sample(in_the_run, total_steps)
        values = values_at(schedule, steps)
        if len(steps) < total_steps:  # a jump or the peak may lie between two samples
            beside_jumps = _locate_jumps(schedule, steps, values)
            top = index_of_maximum(values)
            around_top = steps[max(top - 1, 0)], steps[min(top + 1, len(steps) - 1)]
            extra = np.append(beside_jumps, step_of_extreme(schedule, *around_top))
            steps, order = np.unique(np.append(steps, extra), return_index=True)
            values = np.append(values, values_at(schedule, extra))[order]
        return cls(schedule, total_steps, stages, steps, values)

    def between(self, start: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
        """The sampled steps with `start <= step < stop`, and their values."""
        part = slice(*np.searchsorted(self.steps, [start, stop]))
        return self.steps[part], self.values[part]

    def values_between(self, start: float, stop: float) -> np.ndarray:
        return self.between(start, stop)[1]

    def at(self, step: int) -> float:
        """The value at any step. The schedule is called only if the step was not sampled."""
        sampled = self.values_between(step, step + 1)
        return float(sampled[0]) if len(sampled) else value_at(self.schedule, step)

    def highest(self) -> tuple[int, float]:
        """The step and the value of the first maximum."""
        return self._extreme(0, sign=1)

    def lowest(self, start: int = 0) -> tuple[int, float]:
        """The step and the value of the first minimum from `start` on."""
        return self._extreme(start, sign=-1)

    def _extreme(self, start: int, sign: int) -> tuple[int, float]:
        steps, values = self.between(start, self.total_steps)
        best = index_of_maximum(sign * values)
        # In a long run, float32 rounds a curve's last steps to its final value. If a stage starts
        # within those tied steps, report its start, which is the number that the user wrote.
        slack = 1e-3 * steps[best]
        tied = steps[(values == values[best]) & (steps <= steps[best] + slack)]
        starts = np.intersect1d(tied, [stage.start for stage in self.stages])
        return int(starts[0] if len(starts) else steps[best]), float(values[best])

    def span_of(self, flagged: np.ndarray, condition: Condition) -> tuple[int, int]:
        """The exact first and last step of the stretch that the flagged samples lie in.

        `flagged` has a boolean for each sample. The stretch begins somewhere before the first
        flagged sample and ends somewhere after the last, so `condition` is searched for there.
        """
        (indices,) = np.nonzero(flagged)
        first, last = indices[0], indices[-1]
        padded = np.r_[-1, self.steps, self.total_steps]  # sample `i` is `padded[i + 1]`
        start = first_step_where(self.schedule, condition, padded[first], padded[first + 1])
        stop = first_step_where(
            self.schedule, lambda values: ~condition(values), padded[last + 1], padded[last + 2]
        )
        return start, stop - 1

    def sum_over_run(self, samples: np.ndarray) -> float:
        """The sum of a quantity over every step, interpolated from its value at each of `steps`."""
        # The trapezoid rule counts only half of the first and of the last step.
        return float(np.trapezoid(samples, self.steps) + (samples[0] + samples[-1]) / 2)

    @functools.cached_property
    def jumps(self) -> list[int]:
        """Each step at which the value has jumped since the step before."""
        large = _is_large_change(self.values[:-1], self.values[1:], _largest(self.values))
        (index,) = np.nonzero(large & (np.diff(self.steps) == 1))
        steps, before, after = self.steps[index + 1], self.values[index], self.values[index + 1]
        # A steep curve also changes a lot in one step, but then so do the neighbouring steps.
        distance = resolution_at(steps)
        neighbours = np.maximum([steps - 1 - distance, steps + distance], 0)
        earlier, later = values_at(self.schedule, neighbours)
        direction = np.sign(after - before)
        slope = np.fmax(direction * (before - earlier), direction * (later - after))
        return [int(step) for step in steps[np.abs(after - before) > _JUMP_TIMES_SLOPE * slope]]

    def points_to_draw(self, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Fewer samples that look the same in a picture that is `columns` wide.

        The steps are split into bins, and each bin keeps its first, last, lowest and highest
        sample. A new bin begins at each stage and each jump, so that corners stay sharp.
        """
        corners = [*(stage.start for stage in self.stages), *self.jumps[:_MOST_JUMPS_LOCATED]]
        even = np.linspace(0, self.total_steps, columns, endpoint=False)
        early = np.geomspace(1, self.total_steps, columns // 8)
        bins = np.searchsorted(np.unique([*even, *early, *corners]), self.steps, side="right")
        firsts = np.flatnonzero(np.diff(bins, prepend=-1))
        lasts = np.append(firsts[1:], len(bins)) - 1
        ends = np.append(firsts, lasts)
        by_value_within_bins = np.lexsort((self.values, bins))
        keep = np.union1d(ends, by_value_within_bins[ends])
        return self.steps[keep], self.values[keep]


def _steps_to_sample(stages: list[Stage], total_steps: int) -> np.ndarray:
    """The steps to evaluate before any value is known."""
    if total_steps <= _LONGEST_UNSAMPLED_RUN:
        return np.arange(total_steps, dtype=np.float64)
    # Without jitter, the samples of a cyclic schedule could all fall on the same part of a cycle.
    jitter = np.random.default_rng(0).random(_SAMPLES_OVER_THE_RUN)
    spacing = total_steps / _SAMPLES_OVER_THE_RUN
    samples = [(np.arange(_SAMPLES_OVER_THE_RUN) + jitter) * spacing]

    # The steps on both sides of each boundary.
    starts = np.array([stage.start for stage in stages], np.float64)
    boundaries = np.append(starts, total_steps)
    samples += [boundaries + offset * resolution_at(boundaries) for offset in range(-2, 3)]
    samples.append(boundaries - 1)

    # However short a stage is, it is sampled evenly, near its start, and over its first cycles.
    count, lengths = max(_SAMPLES_OVER_THE_STAGES // len(stages), 8), np.diff(boundaries)
    first_cycles = np.minimum([4 * stage.period for stage in stages], lengths)
    for offsets in (
        np.linspace(0, lengths, count),
        np.geomspace(1, lengths, count),
        np.linspace(0, first_cycles, count),
    ):
        samples.append((starts + offsets).ravel())
    return np.unique(np.concatenate(samples).round().clip(0, total_steps - 1))


def _locate_jumps(schedule: Schedule, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The steps just before and just after the jumps that lie between samples.

    Each interval with a large change is subdivided, and narrowed to its steepest part. A jump
    stays large until the interval is one step wide. A smooth change shrinks, and is dropped.
    """
    largest = _largest(values)
    is_large = _is_large_change(values[:-1], values[1:], largest)
    (index,) = np.nonzero(is_large & (np.diff(steps) > 1))
    largest_first = np.argsort(-np.abs(np.diff(values))[index], kind="stable")
    index = index[largest_first[:_MOST_JUMPS_LOCATED]]
    low, high = steps[index], steps[index + 1]
    while np.any(high - low > 1):
        points = np.linspace(low, high, STEPS_PER_CALL // len(low), axis=1).round()
        found = values_at(schedule, points)  # a row for each interval
        rows = np.arange(len(low))
        steepest = np.nan_to_num(np.abs(np.diff(found))).argmax(axis=1)
        kept = _is_large_change(found[rows, steepest], found[rows, steepest + 1], largest)
        low, high = points[rows, steepest][kept], points[rows, steepest + 1][kept]
    return np.append(low, high)


def _is_large_change(before: np.ndarray, after: np.ndarray, largest: float) -> np.ndarray:
    """Whether each change is large enough for a jump, given the largest value of the run."""
    relative = _JUMP_FRACTION_OF_VALUE * np.maximum(np.abs(before), np.abs(after))
    return np.abs(after - before) > np.maximum(relative, _JUMP_FRACTION_OF_LARGEST * largest)


def _largest(values: np.ndarray) -> float:
    """The largest magnitude, ignoring NaNs."""
    return float(np.fmax.reduce(np.abs(values), initial=0))
