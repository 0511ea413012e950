"""Combinators that change which step a schedule sees."""

import dataclasses
from typing import Any

from jaxsched._core.numbers import PositiveCount
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule, ScheduleLike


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
