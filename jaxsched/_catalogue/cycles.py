"""Schedules that go up and down."""

from typing import Any

import jax.numpy as jnp

from jaxsched._catalogue.rules import check_geometric
from jaxsched._core.curves import Curve, blend, glide
from jaxsched._core.kinds import is_traced
from jaxsched._core.numbers import Count, Rate, Value
from jaxsched._core.operands import log_of
from jaxsched._core.position import Position, pick, to_float
from jaxsched._core.schedule import Schedule
from jaxsched._core.stages import HOLD, Stage


class OneCycle(Schedule):
    """A curve up to `peak_value` at `warmup_steps`, and down to `end_value` at `total_steps`.

    Smith and Topin, 2018, arXiv:1708.07120.

    >>> js.OneCycle(peak_value=1, warmup_steps=2, total_steps=10)([0, 2, 10]).tolist()
    [0.0, 1.0, 0.0]
    """

    peak_value: Value
    total_steps: Count
    warmup_steps: Count
    init_value: Value = 0
    end_value: Value = 0
    curve: Curve = "cosine"

    def _check(self) -> None:
        check_geometric(self, "init_value", "peak_value", "end_value")

    def _exact_formula(self, step: Position) -> Any:
        rising = step < self.warmup_steps
        return glide(
            step,
            start=pick(rising, 0, self.warmup_steps),
            stop=pick(rising, self.warmup_steps, self.total_steps),
            begin=jnp.where(rising, self.init_value, self.peak_value),
            end=jnp.where(rising, self.peak_value, self.end_value),
            curve=self.curve,
        )

    def _stages(self) -> list[Stage]:
        end = max(self.warmup_steps, self.total_steps)
        return [Stage(0, self.curve), Stage(self.warmup_steps, self.curve), Stage(end, HOLD)]


class Cyclic(Schedule):
    """Triangles from `init_value` to `peak_value`, each `peak_decay` times as high as the last.

    Smith, 2017, arXiv:1506.01186.

    >>> cyclic = js.Cyclic(init_value=0, peak_value=1, up_steps=1, down_steps=2, peak_decay=0.5)
    >>> cyclic(range(5)).tolist()
    [0.0, 1.0, 0.5, 0.0, 0.5]
    """

    init_value: Value
    peak_value: Value
    up_steps: Count
    down_steps: Count
    peak_decay: Rate = 1

    def _check(self) -> None:
        if not is_traced((self.up_steps, self.down_steps)):
            reason = "leaves no cycle when up_steps is 0 too: make one of them positive."
            self._refuse("down_steps", self.up_steps + self.down_steps == 0, reason)

    def _exact_formula(self, step: Position) -> Any:
        period = Position.of(self.up_steps) + self.down_steps
        cycle, offset = divmod(step, pick(period > 0, period, 1))
        height = jnp.exp(to_float(cycle) * log_of(self.peak_decay))
        low, high = self.init_value, blend(self.init_value, self.peak_value, height)
        rising = glide(offset, stop=self.up_steps, begin=low, end=high)
        falling = glide(offset, start=self.up_steps, stop=period, begin=high, end=low)
        return jnp.where(offset < self.up_steps, rising, falling)

    def _stages(self) -> list[Stage]:
        period = self.up_steps + self.down_steps
        later = Stage(period, "triangles", jump=True, period=period)
        return [Stage(0, "linear"), Stage(self.up_steps, "linear"), later]
