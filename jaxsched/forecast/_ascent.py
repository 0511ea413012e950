"""How high and how fast the rate of a run rises, which decides whether it may diverge."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from jaxsched._core import Schedule, as_decimal
from jaxsched._report import values_at, whole_stages

RateFunction: TypeAlias = Callable[[np.ndarray], np.ndarray]  # from steps to their rates

# The peak is looked for at this many evenly spaced steps, and as many geometrically spaced ones.
# Together with the corners, they fit into one of the blocks that `values_at` evaluates at once.
_PROBES = 1500


def corners_of(schedule: Schedule) -> np.ndarray:
    """The steps at which the schedule's stages begin. A sharp peak can only lie at one of them."""
    return np.array([stage.start for stage in whole_stages(schedule)])


class Ascent(NamedTuple):
    """How the rate of a run rises to its peak. A higher or a steeper rise may diverge."""

    first_rate: float
    peak: float
    warmup_steps: int  # the first step at the peak

    @classmethod
    def of(cls, schedule: Schedule, total_steps: float) -> Self:
        rates = functools.partial(values_at, schedule)
        return cls.of_rates(rates, corners_of(schedule), total_steps)

    @classmethod
    def of_rates(cls, rates: RateFunction, corners: np.ndarray, total_steps: float) -> Self:
        """Find the ascent by probing the rates. `corners` are steps at which a peak may lie."""
        spacings = np.linspace(0, total_steps, _PROBES), np.geomspace(1, total_steps, _PROBES)
        steps = np.union1d(np.concatenate(spacings).round(), corners[corners <= total_steps])
        values = rates(steps)
        # In a cyclic schedule, the probes may hit a later peak more exactly than the first one. So
        # the warmup ends at the first local maximum that is within 2% of the highest value.
        is_rising = np.diff(values, append=-np.inf) > 0
        top = np.argmax(~is_rising & (values >= 0.98 * values.max()))
        first_rate, peak = as_decimal(np.array([values[0], values.max()], np.float32)).tolist()
        return cls(first_rate, peak, int(steps[top]))
