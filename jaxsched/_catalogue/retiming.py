"""Combinators that change which step a schedule sees."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.field_checks import check_list_size
from jaxsched._core import (
    HOLD,
    Boundaries,
    Length,
    Number,
    PositiveCount,
    PositiveCounts,
    Rate,
    Schedule,
    ScheduleLike,
    SignedCount,
    Stage,
    Traced,
    count_passed,
    length_of,
    list_length,
    look_up,
    numbers_in,
    numpy_for,
    stages_of,
)


class ByEpoch(Schedule):
    """`schedule(step // steps_per_epoch)`: the inner schedule's counts are epochs.

    Args:
        schedule: a schedule, or a function of the step.
        steps_per_epoch: the length of an epoch, which may be fractional.
        staircase: with False, `schedule(step / steps_per_epoch)`, which changes at every step.

    >>> by_epoch = js.ByEpoch(js.Ramp(init_value=1, end_value=0, steps=2), steps_per_epoch=100)
    >>> by_epoch([99, 100]).tolist()
    [1.0, 0.5]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    steps_per_epoch: PositiveCount
    staircase: Traced[bool] = True

    def formula(self, step: jax.Array) -> Number:
        epoch, offset = divmod(step, self.steps_per_epoch)
        return self.schedule(epoch + jnp.where(self.staircase, 0, offset / self.steps_per_epoch))

    def _stages(self) -> list[Stage]:
        def in_steps(stage: Stage) -> Stage:
            epochs = stage.start, stage.period
            if self.staircase:
                epochs = math.ceil(stage.start), 0 if stage.curve == HOLD else max(stage.period, 1)
                stage = stage.named("{} by epoch")
            start, period = (count * self.steps_per_epoch for count in epochs)
            return stage._replace(start=start, period=period)

        return list(map(in_steps, stages_of(self.schedule)))

    def _length(self) -> Length:
        inner, per_epoch = length_of(self.schedule), numbers_in(self, "steps_per_epoch")
        xp = numpy_for((inner.steps, self.staircase))
        return inner.retimed(xp.where(self.staircase, inner.updates, inner.steps) * per_epoch)


class ByExamples(Schedule):
    """`schedule(n)`, where `n` is the examples or tokens taken by the updates before this one.

    An update takes `batch_sizes[0]`, and `batch_sizes[i + 1]` from the step `boundaries[i]` on.

    Args:
        schedule: a schedule, or a function of the step.
        batch_sizes: the examples or tokens of an update, in each stretch of the run.
        boundaries: the steps at which the batch size changes.

    >>> ramp = js.Ramp(init_value=0, end_value=1, steps=64)
    >>> js.ByExamples(ramp, batch_sizes=[8, 16], boundaries=[2])(range(4)).tolist()
    [0.0, 0.125, 0.25, 0.5]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    batch_sizes: PositiveCounts
    boundaries: Boundaries = ()

    def __check_init__(self) -> None:
        needed = list_length(self, "boundaries") + 1
        check_list_size(self, "batch_sizes", needed, "one to start with, and one for each boundary")

    def formula(self, step: jax.Array) -> Number:
        sizes, starts = self.batch_sizes, jnp.append(0, self.boundaries)
        taken_before = jnp.append(0, jnp.cumsum(jnp.diff(starts) * sizes[:-1]))
        phase = count_passed(step, self.boundaries)
        taken, start, size = (look_up(table, phase) for table in (taken_before, starts, sizes))
        return self.schedule(taken + (step - start) * size)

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

    def _length(self) -> Length:
        inner = length_of(self.schedule)
        sizes, boundaries = numbers_in(self, "batch_sizes"), numbers_in(self, "boundaries")
        xp = numpy_for((inner.steps, sizes, boundaries))
        starts = xp.concatenate([xp.zeros_like(sizes[..., :1]), boundaries], axis=-1)
        # Each stretch of one batch size adds the steps that it spends on the examples still left.
        taken = xp.diff(starts, axis=-1) * sizes[..., :-1]
        taken_before = xp.concatenate([starts[..., :1], xp.cumsum(taken, axis=-1)], axis=-1)
        left = xp.maximum(xp.asarray(inner.steps)[..., None] - taken_before, 0)
        in_earlier = (xp.minimum(left[..., :-1], taken) / sizes[..., :-1]).sum(axis=-1)
        return inner.retimed(in_earlier + left[..., -1] / sizes[..., -1])


class Repeat(Schedule):
    """`schedule(step % period_steps)`, times `peak_decay**k` in cycle `k`.

    Args:
        schedule: a schedule, or a function of the step.
        period_steps: the length of a cycle.
        peak_decay: a factor on each cycle, relative to the one before.

    >>> js.Repeat(js.Ramp(init_value=1, end_value=0, steps=2), period_steps=2)(range(4)).tolist()
    [1.0, 0.5, 1.0, 0.5]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    period_steps: PositiveCount
    peak_decay: Rate = 1

    def formula(self, step: jax.Array) -> Number:
        cycle, offset = divmod(step, self.period_steps)
        return self.schedule(offset) * self.peak_decay**cycle

    def _stages(self) -> list[Stage]:
        later = Stage(self.period_steps, "repeats", jump=True, period=self.period_steps)
        return [*stages_of(self.schedule), later]


class Shift(Schedule):
    """`schedule(step + steps)`. With negative `steps`, the first value holds for that long.

    Args:
        schedule: a schedule, or a function of the step.
        steps: the steps to skip, or if negative to wait.

    A shift by 1 skips a warmup's rate of 0, so that no update is wasted:

    >>> js.Shift(js.WarmupConstant(peak_value=1, warmup_steps=4), steps=1)(range(4)).tolist()
    [0.25, 0.5, 0.75, 1.0]
    """

    schedule: ScheduleLike = dataclasses.field(kw_only=False)
    steps: SignedCount

    def formula(self, step: jax.Array) -> Number:
        return self.schedule(step + self.steps)

    def _stages(self) -> list[Stage]:
        return [Stage(0, HOLD), *stages_of(self.schedule, -self.steps)]

    def _length(self) -> Length:
        inner = length_of(self.schedule)
        steps = inner.steps - numbers_in(self, "steps")
        return inner.retimed(numpy_for(steps).maximum(steps, 0))
