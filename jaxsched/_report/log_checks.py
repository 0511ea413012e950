"""The check of a log: whether its rates are the schedule's, and if not, which mistake explains it.

Most mistakes call the right schedule with the wrong step. Each is modelled as a `StepMap`, such as
`step // n` for a schedule that is stepped once an epoch, and `n` is then fitted to the log.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from jaxsched._core import Schedule
from jaxsched._logs import Log
from jaxsched._report.findings import Finding
from jaxsched._report.survey import value_at, values_at
from jaxsched._report.wording import rate, span

# A logged rate may be off by this fraction of itself, which covers bfloat16 and three digits...
_RELATIVE_TOLERANCE = 0.005
# ...plus this fraction of the highest rate, which is the error of a float32 cosine near its end.
_TOLERANCE_OF_THE_HIGHEST_RATE = 1e-6
_FLOAT32_ERROR = 2e-7

_CANDIDATES_AT_ONCE = 512  # the values of `n` that are tried in one round of the search
_SAMPLE_SIZE = 32  # the rates that are added at a time to those on which `n` is fitted
_MOST_ATTEMPTS = 12
_MOST_RESTARTS = 10
_FEWEST_RATES_AFTER_A_RESTART = 3  # fewer prove nothing: some restart fits almost any single rate

_NO_CAUSE = (
    "No usual cause fits: compare the run's peak, warmup and length with these. After cool_down or"
    " reschedule, pass the optimizer's state in place of the schedule."
)

# From the steps in the log to the steps with which the schedule was called.
StepMap = Callable[[np.ndarray], np.ndarray]
# A `StepMap` with a whole number `n` as its first argument. `n` may be a column of candidates.
StepMapFamily = Callable[[np.ndarray | int, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class LoggedRates:
    """A log's rates at ascending steps, each with the error that its rounding can explain."""

    steps: np.ndarray
    rates: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray, rates: np.ndarray) -> Self:
        sizes = np.nan_to_num(np.abs(rates), posinf=0)
        least = _RELATIVE_TOLERANCE * sizes + _TOLERANCE_OF_THE_HIGHEST_RATE * sizes.max()
        return cls(np.asarray(steps, np.float64), rates, np.maximum(least, _rounding_error(sizes)))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return type(self)(self.steps[part], self.rates[part], self.tolerance[part])

    def bounds(self, schedule: Schedule, step_map: StepMap = np.asarray) -> np.ndarray:
        """Two rows: the schedule's lowest and highest value within one step of each logged step.

        One step is allowed either way because loggers differ. Some count the update, or step the
        schedule, before they log, and some afterwards.
        """
        around = values_at(schedule, [step_map(self.steps + shift) for shift in (-1, 0, 1)])
        return np.array([around.min(axis=0), around.max(axis=0)])

    def errors(self, schedule: Schedule, step_map: StepMap, factor: float = 1) -> np.ndarray:
        """How far each rate lies outside `factor` times its `bounds`. A NaN is infinitely far."""
        low, high = factor * self.bounds(schedule, step_map)
        errors = np.abs(self.rates - np.clip(self.rates, low, high))
        return np.where(np.isnan(errors), np.inf, errors)

    def misses(
        self, schedule: Schedule, step_map: StepMap = np.asarray, factor: float = 1
    ) -> np.ndarray:
        """The indices of the rates whose error is above their tolerance."""
        return np.flatnonzero(self.errors(schedule, step_map, factor) > self.tolerance)


def _rounding_error(sizes: np.ndarray) -> np.ndarray:
    """Half a unit of each rate's last digit, if the logger evidently rounded them.

    Two formats are recognised: two significant digits (`2.9e-04`), and a fixed number of decimals
    (`0.000293`). A few round rates, such as 0.1, 0.01 and 0.001, are no evidence of either.
    """
    positive = sizes > 0
    distinct, unit = np.unique(sizes[positive]), np.zeros_like(sizes)
    if len(distinct) > 4 and _are_multiples(distinct, _unit_of_second_digit(distinct)).all():
        unit[positive] = _unit_of_second_digit(sizes[positive])
    for decimal_place in 10.0 ** -np.arange(1, 13):
        if _are_multiples(distinct, decimal_place).all():
            need_this_place = ~_are_multiples(distinct, 10 * decimal_place)
            if need_this_place.sum() > 1:
                unit = np.maximum(unit, decimal_place)
            break
    return unit / 2 + _FLOAT32_ERROR * sizes


def _unit_of_second_digit(sizes: np.ndarray) -> np.ndarray:
    """For example, 1e-5 for 2.9e-4."""
    return 10 ** (np.floor(np.log10(sizes) + _FLOAT32_ERROR) - 1)


def _are_multiples(sizes: np.ndarray, unit: float | np.ndarray) -> np.ndarray:
    return np.abs(sizes - np.round(sizes / unit) * unit) <= _FLOAT32_ERROR * sizes


def log_mismatch(schedule: Schedule, log: Log, no_cause: str = _NO_CAUSE) -> Iterator[Finding]:
    """A finding if any logged rate is not the schedule's, with the likely causes."""
    logged = LoggedRates.of(log.rate_steps, log.rates)
    if not len(missed := logged.misses(schedule)):
        return
    first, last = (int(step) for step in logged.steps[missed[[0, -1]]])
    causes = " Or else: ".join(_causes(schedule, logged))
    yield Finding(
        (first, last),
        f"{len(missed):,} of the {len(logged):,} rates in {log.source} are not the schedule's,"
        f" {span(first, last)}. The first is {rate(logged.rates[missed[0]])} in place of"
        f" {rate(value_at(schedule, first))}. " + (causes or no_cause),
        "log",
    )


def _causes(schedule: Schedule, logged: LoggedRates) -> Iterator[str]:
    """A sentence for each common mistake that would give all of the logged rates."""
    if not np.isfinite(logged.rates).all():
        yield "The log holds rates that are not finite."
        return
    if factor := _scale_factor(schedule, logged):
        yield (
            f"The rate was scaled by {factor:g}: look for another peak, a group's multiplier,"
            " or scaling by the batch size or the devices."
        )
    if np.all(logged.rates == logged.rates[0]):
        if not factor and len(logged) > 1:
            yield (
                "The logged rate never changes: the schedule was stepped only once an epoch or"
                " never, or it restarted on its plateau, or the logger writes a setting."
            )
        return
    if times := _times_stepped_per_update(schedule, logged):
        yield (
            f"The schedule was stepped {times:,} times for each update, as by each device or each"
            " batch of an accumulation. Step it once for each update."
        )
    if length := _fit(schedule, logged, lambda n, step: step // n, 2, int(logged.steps[-1])):
        yield (
            f"The schedule was stepped once every {length:,} steps, as if once an epoch. Step it"
            " at each update, or give its counts in epochs and use ByEpoch."
        )
    if length := _steps_held(schedule, logged):
        yield (
            f"The rate was held for {length:,} steps, as if set once an epoch."
            " Set it at each update."
        )
    if restarts := _restarts(schedule, logged):
        steps = " and ".join(f"{step:,}" for step in restarts)
        yield (
            f"The schedule restarted from its step 0 near step {steps}, as at a resume."
            " Restore its count with the checkpoint."
        )


def _scale_factor(schedule: Schedule, logged: LoggedRates) -> float | None:
    """A factor on the schedule that gives all the rates, with as few digits as possible."""
    low, high = logged.bounds(schedule)
    if not (usable := low > 0).any() or not logged.rates.any():
        return None
    least = np.max((logged.rates - logged.tolerance)[usable] / high[usable])
    most = np.min((logged.rates + logged.tolerance)[usable] / low[usable])
    middle = float(least + most) / 2
    roundings = (float(f"{middle:.{digits}g}") for digits in range(1, 9))
    factor = next((rounded for rounded in roundings if least <= rounded <= most), None)
    return factor if factor and not len(logged.misses(schedule, factor=factor)) else None


def _times_stepped_per_update(schedule: Schedule, logged: LoggedRates) -> int | None:
    """The `n` for which the rates are `schedule(n * step)`, if there is one.

    With a large `n`, one logged step spans much of a cyclic schedule's period, and the `bounds`
    admit any rate. So small numbers are tried first, and a fit with wide bounds is rejected.
    """
    rate_range = np.ptp(logged.rates)
    if rate_range <= 2 * logged.tolerance.max():  # too flat to show how fast it was stepped
        return None
    for fewest, most in ((2, 16), (17, 256), (257, 2**16)):
        if times := _fit(schedule, logged, np.multiply, fewest, most):
            low, high = logged.bounds(schedule, functools.partial(np.multiply, times))
            return times if np.median(high - low) < rate_range / 4 else None
    return None


def _steps_held(schedule: Schedule, logged: LoggedRates) -> int | None:
    """The `n` for which the right rate was set every `n` steps and then held, if there is one."""
    changes = logged.steps[1:][np.diff(logged.rates) != 0]
    if not 1 < len(changes) < len(logged) / 2:
        return None
    spacing = np.median(np.diff(changes))
    low, high = max(int(spacing / 2), 2), int(2 * spacing)
    return _fit(schedule, logged, lambda n, step: step // n * n, low, high)


def _restarts(schedule: Schedule, logged: LoggedRates) -> list[int]:
    """The steps at which the schedule began again from 0, or [] if restarts don't explain it."""
    starts = [0]
    while len(missed := logged.misses(schedule, functools.partial(np.add, -starts[-1]))):
        too_soon = len(starts) > 1 and missed[0] < _FEWEST_RATES_AFTER_A_RESTART
        if too_soon or len(starts) > _MOST_RESTARTS:
            return []
        logged = logged[missed[0] :]  # the rates that the restarts so far do not explain
        if (start := _next_restart(schedule, logged, after=starts[-1])) is None:
            return []
        starts.append(start)
    return starts[1:]


def _next_restart(schedule: Schedule, logged: LoggedRates, after: int) -> int | None:
    """The step of a restart that explains the first of these rates, and many that follow.

    A further restart may come later in the log, so ever fewer rates are fitted until one fits.
    """
    latest = int(logged.steps[0]) + 2  # the restart came before this step

    def restarted(steps_before_latest: np.ndarray | int, step: np.ndarray) -> np.ndarray:
        return step - (latest - steps_before_latest)

    count = len(logged)
    while count >= _FEWEST_RATES_AFTER_A_RESTART:
        if steps_before_latest := _fit(schedule, logged[:count], restarted, 1, latest - after - 1):
            return latest - steps_before_latest
        count = count // 4 if count >= 16 else count - 3
    return None


def _fit(
    schedule: Schedule, logged: LoggedRates, family: StepMapFamily, low: int, high: int
) -> int | None:
    """The `n` from `low` to `high` whose step map gives all the rates, if there is one.

    For speed, `n` is fitted on a sample of the rates and then tested on all. If it fails there,
    some of the rates that it missed join the sample, and it is fitted again.
    """
    if low > high:
        return None
    early_indices = np.geomspace(1, len(logged), _SAMPLE_SIZE).astype(int) - 1
    sample = np.union1d(_even_sample(np.arange(len(logged))), early_indices)
    for _ in range(_MOST_ATTEMPTS):
        n = _best_candidate(schedule, logged[sample], family, low, high)
        step_map = functools.partial(family, n)
        if len(logged[sample].misses(schedule, step_map)):
            return None
        if not len(missed := logged.misses(schedule, step_map)):
            return n
        sample = np.union1d(sample, _even_sample(missed))
    return None


def _best_candidate(
    schedule: Schedule, logged: LoggedRates, family: StepMapFamily, low: int, high: int
) -> int:
    """The `n` from `low` to `high` with the smallest summed error. Of a tie, the middle one.

    A wide range is searched on a geometric grid, which is narrowed around its best points.
    """
    while True:
        tries_all = high - low < _CANDIDATES_AT_ONCE
        if tries_all:
            candidates = np.arange(low, high + 1)
        else:
            candidates = np.unique(np.geomspace(low, high, _CANDIDATES_AT_ONCE).round())
        errors = logged.errors(schedule, functools.partial(family, candidates[:, None])).sum(axis=1)
        (best,) = np.nonzero(errors <= errors.min() + 1e-4 * logged.tolerance.sum())
        new_low = int(candidates[max(best[0] - 1, 0)])
        new_high = int(candidates[min(best[-1] + 1, len(candidates) - 1)])
        has_stalled = new_high - new_low > (high - low) / 2  # most of the range is tied
        if tries_all or has_stalled:
            return int(candidates[best[len(best) // 2]])
        low, high = new_low, new_high


def _even_sample(indices: np.ndarray) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, _SAMPLE_SIZE).astype(int)]
