"""What a schedule does over all steps, regardless of any run, and how many steps to show of it.

A schedule's length comes from `length_of` alone. Many schedules have none, such as plain functions,
stairs and endless decays. For those, this module picks a range of steps that shows their shape.
"""

import dataclasses
import functools
import math
from typing import Self

import numpy as np

from jaxsched._core import HOLD, Schedule, length_of, stage_at
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import (
    LONGEST_RUN,
    STEPS_PER_CALL,
    Survey,
    first_step_where,
    index_of_maximum,
    step_of_extreme,
    values_at,
    whole_stages,
)

# Steps at every scale that a run can have, each about 2% after the one before.
_GEOMETRIC_STEPS = np.geomspace(1, 1e15, STEPS_PER_CALL // 2).round()
_FEWEST_EQUAL_SAMPLES = 100  # so many of the last of those must be equal for a value to be final
# In float32, a curve can reach its final value up to this factor before its last step.
_EARLY_ARRIVAL = 1.02
_DEFAULT_STEPS_SHOWN = 1000  # of a schedule that has no scale of its own, such as a constant


@dataclasses.dataclass(frozen=True)
class Extent:
    """A single schedule's length, and the steps at which its values peak and stop changing.

    Attributes:
        own_steps: its length in whole updates, from `length_of`, or None if it has none.
        states_its_length: whether it says how long the run is, as by a `total_steps` field.
        constant_from: the step from which it is designed to hold one value. That is not its
            length: a warmup holds its peak, and the run goes on. It is None if the value never
            settles, or only because a decay meets its `min_value` or underflows.
        final_value: the value that it settles on for whatever reason, or None if it does not.
        last_boundary: the start of its last stage. If the curve of that stage is not declared,
            this is `constant_from`, or else 0.
        peaked_by: a step at or after its peak, or 0 if it rises for ever.
    """

    schedule: Schedule
    own_steps: int | None
    states_its_length: bool
    constant_from: int | None
    final_value: float | None
    last_boundary: int
    peaked_by: int

    @classmethod
    def of(cls, schedule: Schedule) -> Self:
        length = length_of(schedule)
        updates = float(length.updates)  # infinite without an end, and NaN if the parts disagree

        stages = whole_stages(schedule)
        starts = [stage.start for stage in stages]
        steps = np.union1d(_GEOMETRIC_STEPS, starts)
        values = values_at(schedule, steps)
        settled = _settling_step(schedule, steps, values)
        if stages[-1].curve is None:  # a plain function or a user's class: only the values can tell
            constant_from = _designed_end(schedule, settled, starts) if settled else None
            last_boundary, peaked_by = constant_from or 0, _peak_step(schedule, steps, values)
        else:
            constant_from = starts[-1] if stages[-1].curve == HOLD else None
            last_boundary = peaked_by = starts[-1]

        return cls(
            schedule,
            own_steps=int(updates) if 1 <= updates <= LONGEST_RUN else None,
            states_its_length=bool(length.is_stated),
            constant_from=constant_from,
            final_value=None if settled is None else float(values[-1]),
            last_boundary=last_boundary,
            peaked_by=peaked_by,
        )

    @functools.cached_property
    def shown_steps(self) -> int:
        """The steps that a report covers if the user gives no `total_steps`."""
        if self.own_steps:
            return self.own_steps
        if self.constant_from is not None:
            return min(_steps_to_show_the_end(self.schedule, self.constant_from), LONGEST_RUN)
        last = whole_stages(self.schedule)[-1]
        four_cycles = math.ceil(last.start + 4 * last.period)
        most_of_the_fall = _steps_to_show_the_fall(self.schedule, last.start)
        return min(max(most_of_the_fall, four_cycles), LONGEST_RUN)


def approximate_peak(schedule: Schedule) -> float:
    """The highest value at the stages' starts and at steps of every scale."""
    starts = [stage.start for stage in whole_stages(schedule)]
    values = values_at(schedule, np.union1d(_GEOMETRIC_STEPS, starts))
    return float(values[index_of_maximum(values)])


def _settling_step(schedule: Schedule, steps: np.ndarray, values: np.ndarray) -> int | None:
    """The step from which the value never changes, if these samples show that there is one."""
    (different,) = np.nonzero(values != values[-1])
    if not len(different):
        return 0
    last = different[-1]
    if last > len(steps) - _FEWEST_EQUAL_SAMPLES:
        return None
    is_final = functools.partial(np.equal, values[-1])
    return first_step_where(schedule, is_final, steps[last], steps[last + 1])


def _designed_end(schedule: Schedule, settled: int, starts: list[int]) -> int | None:
    """The step at which a curve ends, given that the value stops changing at `settled`.

    It is None if no curve ends there, and a decay has merely met a floor or underflowed.
    """
    for start in starts:
        if settled <= start <= settled * _EARLY_ARRIVAL:
            return start  # one of the schedule's own counts, which is more exact than `settled`
    last = find_segments(Survey.of(schedule, settled))[-1]
    if last.curve in (HOLD, "linear", "cosine"):
        return settled
    # Any other curve ends if it arrives at 0. One that underflows is tiny well before that.
    if last.end_value == 0 and values_at(schedule, 0.9 * settled) > 1e-6 * last.start_value:
        return settled
    return None


def _peak_step(schedule: Schedule, steps: np.ndarray, values: np.ndarray) -> int:
    """The step of the peak, or 0 if the samples rise until they end or overflow."""
    top = index_of_maximum(values)
    if top == len(steps) - 1 or np.isnan(values[top + 1]):
        return 0
    return step_of_extreme(schedule, steps[max(top - 1, 0)], steps[top + 1])


def _steps_to_show_the_end(schedule: Schedule, constant_from: int) -> int:
    """The steps to show of a schedule that has no length, but settles on a value.

    A decay is shown to its end. After a jump or a rise the run goes on at the last value, so some
    of that is shown too.
    """
    if constant_from == 0:
        return _DEFAULT_STEPS_SHOWN
    survey = Survey.of(schedule, min(math.ceil(constant_from * 4 / 3), LONGEST_RUN))
    # The last stair of a decay by epochs is a jump too, but it is where that decay ends.
    is_in_stairs = stage_at(survey.stages, constant_from - 1).period > 0
    if not is_in_stairs and any(jump >= constant_from * (1 - 1e-6) for jump in survey.jumps):
        return survey.total_steps
    _, peak = survey.highest()
    return 2 * constant_from if survey.at(constant_from) >= peak else constant_from


def _steps_to_show_the_fall(schedule: Schedule, last_boundary: int) -> int:
    """A round number of steps in which an endless decay does nine tenths of its fall."""
    steps = np.append(last_boundary, _GEOMETRIC_STEPS[last_boundary < _GEOMETRIC_STEPS])
    values = values_at(schedule, steps)
    top = index_of_maximum(values)
    low = np.fmin.reduce(values[top:])
    (fallen,) = np.nonzero(values[top:] < low + 0.1 * (values[top] - low))
    if not len(fallen):
        return max(2 * last_boundary, _DEFAULT_STEPS_SHOWN)
    length = int(steps[top + fallen[0]]) + 1
    leading_digit_unit = 10 ** (len(str(length)) - 1)
    return math.ceil(length / leading_digit_unit) * leading_digit_unit
