"""Schedules that go up and down."""

import jax
import jax.numpy as jnp

from jaxsched._catalogue.rules import check_geometric
from jaxsched._core import (
    HOLD,
    Count,
    Curve,
    Number,
    Rate,
    Schedule,
    Stage,
    Traced,
    Value,
    blend,
    interpolate,
    refuse,
)


class OneCycle(Schedule):
    """A curve up to `peak_value` at `warmup_steps`, and down to `end_value` at `total_steps`.

    Smith and Topin, 2018, arXiv:1708.07120.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".

    >>> js.OneCycle(peak_value=1, warmup_steps=2, total_steps=10)([0, 2, 10]).tolist()
    [0.0, 1.0, 0.0]
    """

    peak_value: Value
    total_steps: Count
    warmup_steps: Count
    init_value: Value = 0
    end_value: Value = 0
    curve: Traced[Curve] = "cosine"

    def __check_init__(self) -> None:
        check_geometric(self, self.curve, "init_value", "peak_value", "end_value")

    def formula(self, step: jax.Array) -> Number:
        rising = step < self.warmup_steps
        return interpolate(
            step,
            start=jnp.where(rising, 0, self.warmup_steps),
            stop=jnp.where(rising, self.warmup_steps, self.total_steps),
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

    Args:
        init_value: the value between the triangles.
        peak_value: the top of the first triangle.
        up_steps: the length of each rise.
        down_steps: the length of each fall.
        peak_decay: the height of a triangle, relative to the one before.

    >>> cyclic = js.Cyclic(init_value=0, peak_value=1, up_steps=1, down_steps=2, peak_decay=0.5)
    >>> cyclic(range(5)).tolist()
    [0.0, 1.0, 0.5, 0.0, 0.5]
    """

    init_value: Value
    peak_value: Value
    up_steps: Count
    down_steps: Count
    peak_decay: Rate = 1

    def __check_init__(self) -> None:
        if self.up_steps == 0 and self.down_steps == 0:
            reason = "leaves no cycle when up_steps is 0 too: make one of them positive."
            refuse(self, "down_steps", reason)

    def formula(self, step: jax.Array) -> Number:
        period = self.up_steps + self.down_steps
        cycle, offset = divmod(step, jnp.where(period > 0, period, 1))
        height = jnp.exp(cycle * jnp.log(self.peak_decay))
        low, high = self.init_value, blend(self.init_value, self.peak_value, height)
        rising = interpolate(offset, stop=self.up_steps, begin=low, end=high)
        falling = interpolate(offset, start=self.up_steps, stop=period, begin=high, end=low)
        return jnp.where(offset < self.up_steps, rising, falling)

    def _stages(self) -> list[Stage]:
        period = self.up_steps + self.down_steps
        later = Stage(period, "triangles", jump=True, period=period)
        return [Stage(0, "linear"), Stage(self.up_steps, "linear"), later]
