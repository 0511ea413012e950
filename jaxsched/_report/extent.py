"""How far a schedule reaches, whatever the length of the run."""

import dataclasses
import functools
import math
from typing import Self

import numpy as np

from jaxsched._core import HOLD, Schedule, fields_of, stage_at
from jaxsched._report.probing import (
    BLOCK,
    LONGEST_RUN,
    first_step,
    highest,
    turning_step,
    values_at,
    whole_stages,
)
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import Survey

_FAR = np.geomspace(1, 1e15, BLOCK // 2).round()
_WITHOUT_A_SCALE = 1000  # the steps shown of a schedule that suggests no length


@dataclasses.dataclass(frozen=True)
class Extent:
    schedule: Schedule
    end: int | None  # where it is designed to finish and hold; a mere floor is no end
    planned: int  # the step by which all that happens only once has happened
    peak_by: int  # a step by which it has peaked, or 0 if it never does
    final_value: float | None  # what it holds in the end, be that only a floor
    own_steps: int | None  # its `total_steps` field

    @classmethod
    def of(cls, schedule: Schedule) -> Self:
        stages = whole_stages(schedule)
        last, starts = stages[-1], [stage.start for stage in stages]
        steps = np.union1d(_FAR, starts)
        values = values_at(schedule, steps)
        settled = _settling_step(schedule, steps, values)

        if last.curve is None:
            end = settled if settled and _is_designed(schedule, settled, starts) else None
            if end:  # float32 arrives a little before the count that says so
                end = next((start for start in starts if end <= start <= end * 1.02), end)
            planned, top = end or 0, highest(values)
            bounded = top < len(steps) - 1 and not np.isnan(values[top + 1])
            peak_by = turning_step(schedule, *steps[[max(top - 1, 0), top + 1]]) if bounded else 0
        else:
            end = last.start if last.curve == HOLD else None
            planned = peak_by = last.start

        own = (
            getattr(schedule, "total_steps", None) if "total_steps" in fields_of(schedule) else None
        )
        own_steps = math.ceil(own) if own and 1 <= own <= LONGEST_RUN else None
        final_value = None if settled is None else float(values[-1])
        return cls(schedule, end, planned, peak_by, final_value, own_steps)

    @functools.cached_property
    def shown_steps(self) -> int:
        """The run to report on when none is given."""
        if self.own_steps:
            return self.own_steps
        if self.end is not None:
            return min(_length_with_end(self.schedule, self.end), LONGEST_RUN)
        last = whole_stages(self.schedule)[-1]
        cycles = math.ceil(last.start + 4 * last.period)
        return min(max(_length_of_most_of_the_fall(self.schedule, last.start), cycles), LONGEST_RUN)


def highest_value(schedule: Schedule) -> float:
    """The peak, or nearly: it is sought at the stages' starts and at ever longer distances."""
    values = values_at(schedule, np.union1d(_FAR, [s.start for s in whole_stages(schedule)]))
    return float(values[highest(values)])


def _settling_step(schedule: Schedule, steps: np.ndarray, values: np.ndarray) -> int | None:
    """The step from which the value never changes, if there is one."""
    (different,) = np.nonzero(values != values[-1])
    if not len(different):
        return 0
    last = different[-1]
    if last > len(steps) - 100:  # too few equal values to tell
        return None
    return first_step(schedule, steps[last], steps[last + 1], lambda found: found == values[-1])


def _is_designed(schedule: Schedule, settled: int, starts: list[int]) -> bool:
    """Whether the values settle because a curve arrives, and not by a floor or by underflow."""
    if any(settled <= start <= settled * 1.02 for start in starts):
        return True
    last = find_segments(Survey.of(schedule, settled))[-1]
    to_zero = last.end == 0 and values_at(schedule, 0.9 * settled) > 1e-6 * last.begin
    return last.curve in (HOLD, "linear", "cosine") or bool(to_zero)


def _length_with_end(schedule: Schedule, end: int) -> int:
    """Up to the end of a decay. After a rise or a jump, the last value needs room to be seen."""
    if end == 0:
        return _WITHOUT_A_SCALE
    survey = Survey.of(schedule, min(math.ceil(end * 4 / 3), LONGEST_RUN))
    in_stairs = stage_at(survey.stages, end - 1).period > 0
    if not in_stairs and any(jump >= end * (1 - 1e-6) for jump in survey.jumps):
        return survey.total_steps
    return 2 * end if survey.at(end) >= survey.extreme()[1] else end


def _length_of_most_of_the_fall(schedule: Schedule, last_start: int) -> int:
    """A round number of steps in which an endless decay does nine tenths of its fall."""
    steps = np.append(last_start, _FAR[last_start < _FAR])
    values = values_at(schedule, steps)
    top = highest(values)
    low = np.fmin.reduce(values[top:])
    (fallen,) = np.nonzero(values[top:] < low + 0.1 * (values[top] - low))
    if not len(fallen):
        return max(2 * last_start, _WITHOUT_A_SCALE)
    length = int(steps[top + fallen[0]]) + 1
    unit = 10 ** (len(str(length)) - 1)
    return math.ceil(length / unit) * unit
