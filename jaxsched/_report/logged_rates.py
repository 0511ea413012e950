"""A log's rates, and how closely a schedule gives them.

There are two standards. A rate within its `tolerance` is no finding, which forgives bfloat16 and
the small ways in which frameworks differ. A rate within its `precision` is the schedule's to the
last digit that was logged, which is how a true cause is told from one that merely comes close.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Self

import numpy as np

from jaxsched._core import Schedule
from jaxsched._report.survey import values_at

# A logged rate may be off by this fraction of itself, which covers bfloat16 and three digits...
_RELATIVE_TOLERANCE = 0.005
# ...plus this fraction of the highest rate, which is the error of a float32 cosine near its end.
_TOLERANCE_OF_THE_HIGHEST_RATE = 1e-6
_FLOAT32_ERROR = 2e-7
_ERROR_OF_A_FORMULA = 3e-6  # the relative error of our own values, as in docs/conventions.md
# A close fit leaves at most this fraction of the error that it is meant to explain.
_MOST_ERROR_LEFT = 0.1

# Loggers differ by a step. Some count the update, or step the schedule, before they log, and some
# afterwards.
SHIFTS = (0, -1, 1)

# From the steps in the log to the steps with which the schedule was called.
StepMap = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class LoggedRates:
    """A log's rates at ascending steps.

    Attributes:
        tolerance: for each rate, the largest error that is no mismatch.
        precision: for each rate, the largest error that rounding can explain.
    """

    steps: np.ndarray
    rates: np.ndarray
    tolerance: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray, rates: np.ndarray) -> Self:
        sizes = np.nan_to_num(np.abs(rates), posinf=0)
        near_the_end = _TOLERANCE_OF_THE_HIGHEST_RATE * sizes.max()
        rounding = _rounding_error(sizes)
        tolerance = np.maximum(_RELATIVE_TOLERANCE * sizes + near_the_end, rounding)
        precision = np.maximum(rounding, _half_of_the_last_digit(sizes)) + _computing_error(sizes)
        return cls(np.asarray(steps, np.float64), rates, tolerance, precision.clip(max=tolerance))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        columns = self.steps, self.rates, self.tolerance, self.precision
        return type(self)(*(column[part] for column in columns))

    @property
    def is_constant(self) -> bool:
        return bool(np.all(self.rates == self.rates[0]))

    @property
    def looks_coarse(self) -> bool:
        """Whether the rates seem to be rounded to fewer than three digits."""
        sizes = np.abs(self.rates)
        return bool(np.any(_rounding_error(sizes) > _RELATIVE_TOLERANCE * sizes.max()))

    def unrounded(self) -> Self:
        """The same rates, with the precision that they have if the logger did not round them."""
        return dataclasses.replace(self, precision=_computing_error(np.abs(self.rates)))

    def around(self, schedule: Schedule, step_map: StepMap = np.asarray) -> np.ndarray:
        """The schedule's values at the logged steps, with a row for each of the `SHIFTS`."""
        return values_at(schedule, [step_map(self.steps + shift) for shift in SHIFTS])

    def bounds(self, schedule: Schedule, step_map: StepMap = np.asarray) -> np.ndarray:
        """Two rows: the schedule's lowest and highest value within one step of each logged step."""
        around = self.around(schedule, step_map)
        return np.array([around.min(axis=0), around.max(axis=0)])

    def errors(
        self, schedule: Schedule, step_map: StepMap = np.asarray, factor: float = 1
    ) -> np.ndarray:
        """How far each rate lies outside `factor` times its `bounds`. A NaN is infinitely far."""
        low, high = factor * self.bounds(schedule, step_map)
        errors = np.abs(self.rates - np.clip(self.rates, low, high))
        return np.where(np.isnan(errors), np.inf, errors)

    def summed_error(self, schedule: Schedule, step_map: StepMap = np.asarray) -> np.ndarray:
        """What a fit minimises: the sum of the errors in units of precision, with the best shift.

        If `step_map` gives a row of steps for each of several candidates, there is a sum for each.
        """
        sums = np.sum(np.abs(self.around(schedule, step_map) - self.rates) / self.precision, -1)
        return np.asarray(np.where(np.isnan(sums), np.inf, sums).min(axis=0))

    def misses(
        self, schedule: Schedule, step_map: StepMap = np.asarray, factor: float = 1
    ) -> np.ndarray:
        """The indices of the rates whose error is above their tolerance."""
        return np.flatnonzero(self.errors(schedule, step_map, factor) > self.tolerance)

    def fits_exactly(
        self, schedule: Schedule, step_map: StepMap = np.asarray, factor: float = 1
    ) -> bool:
        """Whether one shift gives every rate within its precision.

        The logger's step may be shifted, and so may the schedule's step, which `step_map` returns.
        """
        shifted_steps = [
            step_map(self.steps + logged_shift) + called_shift
            for logged_shift, called_shift in itertools.product(SHIFTS, SHIFTS)
            if abs(logged_shift + called_shift) <= 1
        ]
        errors = np.abs(factor * values_at(schedule, shifted_steps) - self.rates)
        return bool(np.all(errors <= self.precision, axis=1).any())

    def fits_closely(
        self,
        schedule: Schedule,
        step_map: StepMap = np.asarray,
        factor: float = 1,
        *,
        instead_of: Schedule,
    ) -> bool:
        """Whether every rate is within its tolerance, and far nearer than it is to `instead_of`.

        If a log is only just outside the tolerance, almost any small change would bring it inside.
        """
        errors = self.errors(schedule, step_map, factor)
        if np.any(errors > self.tolerance):
            return False
        return bool(errors.sum() <= _MOST_ERROR_LEFT * self.errors(instead_of).sum())


def _computing_error(sizes: np.ndarray) -> np.ndarray:
    """How far two float32 implementations of one formula may differ."""
    return _ERROR_OF_A_FORMULA * sizes + _TOLERANCE_OF_THE_HIGHEST_RATE * float(sizes.max())


def _rounding_error(sizes: np.ndarray) -> np.ndarray:
    """Half a unit of each rate's last digit, if the logger evidently rounded them.

    Two formats are recognised: two significant digits (`2.9e-04`), and a fixed number of decimals
    (`0.000293`). A few round rates, such as 0.1, 0.01 and 0.001, are no evidence of either.
    """
    positive = sizes > 0
    distinct, unit = np.unique(sizes[positive]), np.zeros_like(sizes)
    if len(distinct) > 4 and _are_multiples(distinct, _unit_of_digit(distinct, 2)).all():
        unit[positive] = _unit_of_digit(sizes[positive], 2)
    for decimal_place in 10.0 ** -np.arange(1, 13):
        if _are_multiples(distinct, decimal_place).all():
            need_this_place = ~_are_multiples(distinct, 10 * decimal_place)
            if need_this_place.sum() > 1:
                unit = np.maximum(unit, decimal_place)
            break
    return unit / 2 + _FLOAT32_ERROR * sizes


def _half_of_the_last_digit(sizes: np.ndarray) -> np.ndarray:
    """Like `_rounding_error`, for three to six significant digits. That is within any tolerance."""
    positive, unit = sizes > 0, np.zeros_like(sizes)
    for digit in range(3, 7):
        units = _unit_of_digit(sizes[positive], digit)
        if _are_multiples(sizes[positive], units).all():
            unit[positive] = units
            break
    return unit / 2


def _unit_of_digit(sizes: np.ndarray, digit: int) -> np.ndarray:
    """For example, the second digit of 2.9e-4 has the unit 1e-5."""
    return 10 ** (np.floor(np.log10(sizes) + _FLOAT32_ERROR) + 1 - digit)


def _are_multiples(sizes: np.ndarray, unit: float | np.ndarray) -> np.ndarray:
    return np.abs(sizes - np.round(sizes / unit) * unit) <= _FLOAT32_ERROR * sizes
