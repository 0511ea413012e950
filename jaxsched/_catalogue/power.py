"""Decays by a power of the step."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxsched._core.curves import at_most
from jaxsched._core.numbers import Count, PositiveValue, Value
from jaxsched._core.operands import or_else
from jaxsched._core.position import Position, to_float
from jaxsched._core.schedule import Schedule


class Noam(Schedule):
    """The Transformer's schedule: a linear warmup, then the inverse square root of the step.

    With `n = step + offset`: `scale * d_model**-0.5 * min(n**-0.5, n * warmup_steps**-1.5)`, at
    most `max_value`, and 0 at `n = 0`. Vaswani et al., 2017, arXiv:1706.03762.

    >>> js.Noam(d_model=4, warmup_steps=4)([0, 2, 4, 16]).tolist()
    [0.0, 0.125, 0.25, 0.125]
    """

    d_model: PositiveValue
    warmup_steps: Count = 4000
    scale: Value = 1
    offset: Count = 0
    max_value: Value | None = None

    def _exact_formula(self, step: Position) -> Any:
        n, warmup = to_float(step) + to_float(self.offset), to_float(self.warmup_steps)
        # During the warmup this is n / warmup**1.5, and from its end n / n**1.5.
        later = jnp.where(n < warmup, warmup, jnp.where(n > 0, n, 1))
        shape: jax.Array = n / later / jnp.sqrt(later)
        value = self.scale / jnp.sqrt(self.d_model) * shape
        return at_most(value, or_else(self.max_value, value))
