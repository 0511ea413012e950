"""A log's rates, and whether a schedule could have given them."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from jaxsched._core import Schedule
from jaxsched._report.probing import values_at

_OF_THE_RATE = 0.005  # covers three digits, as spreadsheets keep them, and bfloat16
_OF_THE_HIGHEST_RATE = 1e-6  # a cosine in float32 is no more exact near its end
_FLOAT32 = 2e-7

Clock = Callable[[np.ndarray], np.ndarray]  # from the log's step to the schedule's


@dataclasses.dataclass(frozen=True)
class LoggedRates:
    """`rates` at ascending `steps`, each of which may be off by its `tolerance`."""

    steps: np.ndarray
    rates: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray, rates: np.ndarray) -> Self:
        sizes = np.nan_to_num(np.abs(rates), posinf=0)
        least = _OF_THE_RATE * sizes + _OF_THE_HIGHEST_RATE * sizes.max()
        return cls(np.asarray(steps, np.float64), rates, np.maximum(least, _rounding(sizes)))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return type(self)(self.steps[part], self.rates[part], self.tolerance[part])

    def bounds(self, schedule: Schedule, clock: Clock = np.asarray) -> np.ndarray:
        """The lowest and the highest value of the schedule within a step of each logged one.

        Loggers differ on whether they count an update, and step the schedule, before they log.
        """
        around = values_at(schedule, [clock(self.steps + side) for side in (-1, 0, 1)])
        return np.array([around.min(axis=0), around.max(axis=0)])

    def gaps(self, schedule: Schedule, clock: Clock, factor: float = 1) -> np.ndarray:
        """How far each rate lies outside those bounds."""
        gaps = np.abs(self.rates - np.clip(self.rates, *factor * self.bounds(schedule, clock)))
        return np.where(np.isnan(gaps), np.inf, gaps)

    def misses(
        self, schedule: Schedule, clock: Clock = np.asarray, factor: float = 1
    ) -> np.ndarray:
        """The indices of the rates that the schedule does not give."""
        return np.flatnonzero(self.gaps(schedule, clock, factor) > self.tolerance)


def _rounding(sizes: np.ndarray) -> np.ndarray:
    """Half a unit of the last place, in a log that keeps two digits or a set number of decimals.

    A few round rates, such as 0.1, 0.01 and 0.001, are no sign of rounding.
    """
    distinct, unit = np.unique(sizes[sizes > 0]), np.zeros_like(sizes)
    if len(distinct) > 4 and _are_multiples(distinct, _second_digit(distinct)).all():
        unit[sizes > 0] = _second_digit(sizes[sizes > 0])
    for place in 10.0 ** -np.arange(1, 13):
        if _are_multiples(distinct, place).all():
            if np.sum(~_are_multiples(distinct, 10 * place)) > 1:
                unit = np.maximum(unit, place)
            break
    return unit / 2 + _FLOAT32 * sizes


def _second_digit(sizes: np.ndarray) -> np.ndarray:
    return 10 ** (np.floor(np.log10(sizes) + _FLOAT32) - 1)


def _are_multiples(sizes: np.ndarray, unit: float | np.ndarray) -> np.ndarray:
    return np.abs(sizes - np.round(sizes / unit) * unit) <= _FLOAT32 * sizes
