"""Combinators that change which step a schedule sees."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxsched._catalogue.rules import check_length, length_of
from jaxsched._core.numbers import Boundaries, PositiveCount, PositiveCounts, SignedCount
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule, ScheduleLike
from jaxsched._core.search import count_passed
from jaxsched._core.stages import HOLD, Stage, stages_of


class ByEpoch(Schedule):
    """`schedule(step // steps_per_epoch)`: the inner schedule's counts are epochs.

    >>> by_epoch = js.ByEpoch(js.Ramp(init_value=1, end_value=0, steps=2), steps_per_epoch=100)
    >>> by_epoch([99, 100]).tolist()
    [1.0, 0.5]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    steps_per_epoch: PositiveCount

    def _exact_formula(self, step: Position) -> Any:
        epoch, _ = divmod(step, self.steps_per_epoch)
        return self.schedule(epoch)

    def _stages(self) -> list[Stage]:
        def in_steps(stage: Stage) -> Stage:
            epochs = 0 if stage.curve == HOLD else max(stage.period, 1)
            start, period = (n * self.steps_per_epoch for n in (math.ceil(stage.start), epochs))
            return stage.named("{} by epoch")._replace(start=start, period=period)

        return list(map(in_steps, stages_of(self.schedule)))


class ByExamples(Schedule):
    """`schedule(n)`, where `n` is the examples or tokens taken by the updates before this one.

    An update takes `batch_sizes[0]`, and `batch_sizes[i + 1]` from the step `boundaries[i]` on.

    >>> ramp = js.Ramp(init_value=0, end_value=1, steps=64)
    >>> js.ByExamples(ramp, batch_sizes=[8, 16], boundaries=[2])(range(4)).tolist()
    [0.0, 0.125, 0.25, 0.5]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    batch_sizes: PositiveCounts
    boundaries: Boundaries = ()

    def _check(self) -> None:
        needed = length_of(self, "boundaries") + 1
        check_length(self, "batch_sizes", needed, "one to start with, and one for each boundary")

    def _exact_formula(self, step: Position) -> Any:
        sizes, boundaries = Position.of(self.batch_sizes), Position.of(self.boundaries)
        starts = boundaries.with_zero_first()
        taken_before = ((boundaries - starts[:-1]) * sizes[:-1]).running_total()
        phase = count_passed(step, boundaries)
        return self.schedule(taken_before[phase] + (step - starts[phase]) * sizes[phase])

    def _stages(self) -> list[Stage]:
        sizes, starts = np.array(self.batch_sizes, float), np.array((0, *self.boundaries), float)
        taken_before = np.append(0, np.cumsum(np.diff(starts) * sizes[:-1]))

        def in_steps(stage: Stage) -> Stage:
            i = np.searchsorted(taken_before, stage.start, side="right") - 1
            start = starts[i] + (stage.start - taken_before[i]) / sizes[i]
            return stage.named("{} by examples")._replace(
                start=start, period=stage.period / sizes[i]
            )

        return list(map(in_steps, stages_of(self.schedule)))


class Repeat(Schedule):
    """`schedule(step % period_steps)`.

    >>> js.Repeat(js.Ramp(init_value=1, end_value=0, steps=2), period_steps=2)(range(4)).tolist()
    [1.0, 0.5, 1.0, 0.5]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    period_steps: PositiveCount

    def _exact_formula(self, step: Position) -> Any:
        _, offset = divmod(step, self.period_steps)
        return self.schedule(offset)

    def _stages(self) -> list[Stage]:
        later = Stage(self.period_steps, "repeats", jump=True, period=self.period_steps)
        return [*stages_of(self.schedule), later]


class Shift(Schedule):
    """`schedule(step + steps)`. With negative `steps`, the first value holds for that long.

    A shift by 1 skips a warmup's rate of 0, so that no update is wasted:

    >>> js.Shift(js.WarmupConstant(peak_value=1, warmup_steps=4), steps=1)(range(4)).tolist()
    [0.25, 0.5, 0.75, 1.0]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    steps: SignedCount

    def _exact_formula(self, step: Position) -> Any:
        return self.schedule((step + self.steps).at_least_zero())

    def _stages(self) -> list[Stage]:
        return [Stage(0, HOLD), *stages_of(self.schedule, -self.steps)]
