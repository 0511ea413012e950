"""Asking a schedule for values, and searching for a step at a cost that ignores the distance."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsched._core import EXACT_BELOW, Schedule, Stage, in_order, stages_of

LONGEST_RUN = 2**53  # float64 holds every step up to here
BLOCK = 4096  # every call has this many steps, so that a schedule compiles once
ROUNDING = 2.0**-20  # how far, relatively, a few float32 operations can move a boundary


def values_at(schedule: Schedule, steps: ArrayLike) -> np.ndarray:
    """Float64 values in the shape of `steps`, with NaN for all that are not finite."""
    flat = np.asarray(steps, np.float64).ravel()
    blocks = np.pad(flat, (0, -flat.size % BLOCK)).reshape(-1, BLOCK)
    values = np.array([schedule(block) for block in blocks], np.float64).ravel()[: flat.size]
    return np.where(np.isfinite(values), values, np.nan).reshape(np.shape(steps))


def value_at(schedule: Schedule, step: float) -> float:
    return float(values_at(schedule, step))


def whole_stages(schedule: Schedule) -> list[Stage]:
    """The stages, each from the first whole step that is in it."""
    stages = (stage for stage in stages_of(schedule) if stage.start < LONGEST_RUN)
    return in_order(stage._replace(start=math.ceil(round(stage.start, 6))) for stage in stages)


def grain(step: Any) -> Any:
    """The distance at which steps surely differ: from 2**31 on, they have float32's precision."""
    return np.where(np.less(step, EXACT_BELOW), 1, np.ceil(np.multiply(step, ROUNDING)))


def first_step(
    schedule: Schedule, after: float, by: float, holds: Callable[[np.ndarray], np.ndarray]
) -> int:
    """The step at which `holds(value)` turns true, if it is false at `after` and true at `by`."""
    while by - after > 1:
        steps = _spread(after, by)
        index = max(int(np.argmax(holds(values_at(schedule, steps)))), 1)
        after, by = steps[index - 1], steps[index]
    return int(by)


def turning_step(schedule: Schedule, low: float, high: float, sign: float = 1) -> int:
    """The step of the maximum from `low` to `high`, or of the minimum if `sign` is -1."""
    while True:
        steps = _spread(low, high)
        best = highest(sign * values_at(schedule, steps))
        if high - low < BLOCK:
            return int(steps[best])
        low, high = steps[max(best - 1, 0)], steps[min(best + 1, BLOCK - 1)]


def highest(values: np.ndarray) -> int:
    """The index of the first maximum, whatever NaNs there are."""
    return int(np.argmax(np.where(np.isnan(values), -np.inf, values)))


def _spread(low: float, high: float) -> np.ndarray:
    return np.linspace(low, high, int(min(high - low + 1, BLOCK))).round()
