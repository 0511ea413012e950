"""How a run's rate rises: what the law cannot judge, and a real run may not survive."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from jaxsched._core import Schedule, as_decimal
from jaxsched._report import values_at, whole_stages

Rates: TypeAlias = Callable[[np.ndarray], np.ndarray]

_PROBES = 1500  # of each spacing; with the corners, they fit one call of a schedule


class Ascent(NamedTuple):
    first: float  # the rate of the first update
    peak: float
    warmup_steps: int  # the first step at the peak

    @classmethod
    def of_rates(cls, rates: Rates, corners: np.ndarray, total_steps: float) -> Self:
        """`corners` are the steps at which a sharp peak may lie."""
        spacings = np.linspace(0, total_steps, _PROBES), np.geomspace(1, total_steps, _PROBES)
        steps = np.union1d(np.concatenate(spacings).round(), corners[corners <= total_steps])
        values = rates(steps)
        # The first summit of about full height, since the probes may hit a later cycle's better.
        rises = np.diff(values, append=-np.inf) > 0
        top = np.argmax(~rises & (values >= 0.98 * values.max()))
        first, peak = as_decimal(np.array([values[0], values.max()], np.float32)).tolist()
        return cls(first, peak, int(steps[top]))

    @classmethod
    def of(cls, schedule: Schedule, total_steps: float) -> Self:
        return cls.of_rates(functools.partial(values_at, schedule), corners(schedule), total_steps)


def corners(schedule: Schedule) -> np.ndarray:
    return np.array([stage.start for stage in whole_stages(schedule)])
