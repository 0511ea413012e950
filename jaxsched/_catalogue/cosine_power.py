"""A cosine decay that is made steeper or flatter by a power."""

import jax
import jax.numpy as jnp

from jaxsched._catalogue.warmup import WarmedUpRun
from jaxsched._core import (
    Number,
    Stage,
    Value,
    blend,
    distance_from_nearer_end,
    power_of_rest,
    sine_squared,
)


class WarmupCosinePower(WarmedUpRun):
    """A linear warmup, then `end_value + (peak_value - end_value) * ((1 + cos(pi p)) / 2)**power`.

    `p` goes from 0 at the end of the warmup to 1 at `total_steps`. A power of 1 is `WarmupCosine`.

    Args:
        peak_value: the value at the end of the warmup.
        warmup_steps: the length of the warmup.
        init_value: the value at step 0.
        total_steps: the length of the run, warmup included.
        end_value: the value from `total_steps` on.
        power: above 1, the value falls sooner.

    >>> js.WarmupCosinePower(peak_value=1, total_steps=4, power=2)([0, 2, 4]).round(3).tolist()
    [1.0, 0.25, 0.0]
    """

    power: Value

    def _after_warmup(self, step: jax.Array) -> Number:
        distance, from_start = distance_from_nearer_end(step, self.warmup_steps, self.total_steps)
        left = jnp.where(from_start, 1 - sine_squared(distance), sine_squared(distance))
        return blend(self.end_value, self.peak_value, power_of_rest(left, self.power))

    def _stages(self) -> list[Stage]:
        return self._run_of("cosine power")
