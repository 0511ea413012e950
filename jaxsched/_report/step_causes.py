"""Causes of a mismatch in which the right schedule was called with the wrong step.

Each is modelled as a `StepMap`, such as `step // n` for a schedule that is stepped once an epoch,
and `n` is then fitted to the log.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from jaxsched._core import Schedule
from jaxsched._report.findings import Cause
from jaxsched._report.logged_rates import SHIFTS, LoggedRates, StepMap
from jaxsched._report.survey import values_at

_CANDIDATES_AT_ONCE = 512  # the values of `n` that are tried in one round of the search
_SAMPLE_SIZE = 32  # the rates that are added at a time to those on which `n` is fitted
_MOST_ATTEMPTS = 12
_MOST_RESTARTS = 10
_FEWEST_RATES_AFTER_A_RESTART = 3  # fewer prove nothing: some restart fits almost any single rate

# A loss scaler starts at up to 2**32, and skips an update each time that it halves. Later it tries
# twice the scale every 1,000 or 2,000 updates, and mostly has to skip one and go back.
_MOST_EARLY_SKIPS = 32
_FEWEST_STEPS_PER_LATER_SKIP = 500
_MOST_SKIPS_AT_ONCE = 1024  # between two logged rates
_RATES_AT_ONCE = 128
_FURTHEST_AHEAD = 100  # times the length of the log
_SEVERAL = ("several", "...")  # an unknown `n`, in words and as the value of an argument

# A `StepMap` with a whole number `n` as its first argument. `n` may be a column of candidates.
StepMapFamily = Callable[[np.ndarray | int, np.ndarray], np.ndarray]


def step_causes(schedule: Schedule, logged: LoggedRates) -> Iterator[Cause]:
    """Each way of counting the steps wrongly that gives all of the logged rates."""
    for explain in (_skipped, _stepped_too_often, _stepped_too_seldom, _held, _restarted, _ahead):
        if explanation := explain(schedule, logged):
            text, step_map = explanation
            # In a rounded log, the fitted number can be a few steps off. That is no reason to
            # prefer another cause, so the rates get twice their precision here.
            is_exact = bool(np.all(logged.errors(schedule, step_map) <= 2 * logged.precision))
            if is_exact or logged.fits_closely(schedule, step_map, instead_of=schedule):
                yield Cause(text, is_exact)


def _skipped(schedule: Schedule, logged: LoggedRates) -> tuple[str, StepMap] | None:
    """The rates lag by a few steps, and the lag never shrinks."""
    if (lags := _lags(schedule, logged)) is None:
        return None
    least, most = lags[np.argmax(lags > 0)], lags[-1]
    amount = f"{least:,} to {most:,}" if least < most else f"{most:,}"
    text = (
        f"The rate lags the schedule by {amount} steps, as when the loss scaler of mixed precision"
        " skips updates and the schedule waits for it. A few skips are normal."
    )
    return text, lambda step: step - lags


def _lags(schedule: Schedule, logged: LoggedRates) -> np.ndarray | None:
    """For each rate, the fewest skipped updates that give it, or None if skips cannot explain it.

    A lag for each rate is a lot of freedom, so each rate must be met within its precision.
    """
    lags = np.zeros(len(logged), int)
    # A lag grows by at most a step for each step. A log's first step may be one update late.
    room = np.diff(logged.steps, prepend=-1)
    index, lag = 0, -1  # without a skip, a logger may even be a step ahead
    while index < len(logged):
        part = logged[index : index + _RATES_AT_ONCE]
        fits = np.abs(values_at(schedule, part.steps - lag) - part.rates) <= part.precision
        unchanged = len(part) if fits.all() else int(np.argmin(fits))
        lags[index : index + unchanged] = lag
        index += unchanged
        if not fits.all():
            step = logged.steps[index]
            most = min(_most_skips(step), lag + 1 + min(room[index], _MOST_SKIPS_AT_ONCE))
            longer = np.arange(lag + 1, int(most) + 1)
            errors = np.abs(values_at(schedule, step - longer) - logged.rates[index])
            if not len(fitting := longer[errors <= logged.precision[index]]):
                return None
            lag = lags[index] = fitting[0]
            index += 1
    return lags if lag > 1 else None


def _most_skips(step: float) -> float:
    """How many updates a loss scaler may have skipped by this step. It is never most of them."""
    return min(_MOST_EARLY_SKIPS + step // _FEWEST_STEPS_PER_LATER_SKIP, step + 1)


def _stepped_too_often(schedule: Schedule, logged: LoggedRates) -> tuple[str, StepMap] | None:
    """The rates are `schedule(n * step)`."""
    if not (n := _times_stepped_per_update(schedule, logged)):
        return None
    step_map = functools.partial(np.multiply, n)
    times, factor = (f"{n:,}", str(n)) if _is_sharp(schedule, logged, np.multiply, n) else _SEVERAL
    if n > 10 and factor == str(n) and not logged.fits_exactly(schedule, step_map):
        times, factor = f"about {times}", "..."  # as when each rate is the mean over an epoch
    text = (
        f"The schedule was stepped {times} times for each update, as by each device or each batch"
        " of an accumulation: step it once for each update. The log would look the same if all"
        f" lengths were {times} times shorter, or if the run was right and the log's step counts"
        f" epochs or evaluations of {times} updates: then pass updates_per_step={factor} to"
        " read_log."
    )
    return text, step_map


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


def _stepped_too_seldom(schedule: Schedule, logged: LoggedRates) -> tuple[str, StepMap] | None:
    """The rates are `schedule(step // n)`, or those of the schedule's step before or after."""

    def divided(shift: int, n: np.ndarray | int, step: np.ndarray) -> np.ndarray:
        return step // n + shift

    families = (functools.partial(divided, shift) for shift in SHIFTS)
    fits = [(it, n) for it in families if (n := _fit(schedule, logged, it, 2, logged.steps[-1]))]
    if not fits:
        return None
    errors = [logged.errors(schedule, functools.partial(family, n)).sum() for family, n in fits]
    family, n = fits[np.argmin(errors)]
    times, factor = (f"{n:,}", f"1/{n}") if _is_sharp(schedule, logged, family, n) else _SEVERAL
    shows_stairs = np.diff(logged.steps).min() < n
    longer = "" if shows_stairs else f"if all lengths were {times} times longer, or "
    text = (
        f"The schedule was stepped once every {times} steps, as if once an epoch: step it at each"
        " update, or give its counts in epochs and use ByEpoch. The log would look the same"
        f" {longer}if the run was right and the log's step counts {times} micro-batches or calls of"
        f" the logger for each update: then pass updates_per_step={factor} to read_log."
    )
    return text, functools.partial(family, n)


def _is_sharp(schedule: Schedule, logged: LoggedRates, family: StepMapFamily, n: int) -> bool:
    """Whether the log shows `n` to within a tenth. A few rates on stairs may fit many numbers."""
    others = (n - math.ceil(n / 10), n + math.ceil(n / 10))
    return not any(logged.fits_exactly(schedule, functools.partial(family, it)) for it in others)


def _ahead(schedule: Schedule, logged: LoggedRates) -> tuple[str, StepMap] | None:
    """The rates are `schedule(step + n)`."""
    n = _fit(schedule, logged, np.add, 2, _FURTHEST_AHEAD * logged.steps[-1])
    if not n or not _is_sharp(schedule, logged, np.add, n):
        return None
    text = (
        f"The schedule was about {n:,} steps ahead of the log's step, as when a resumed run logs"
        " from step 0 again, or the schedule was stepped before the training began."
    )
    return text, functools.partial(np.add, n)


def _held(schedule: Schedule, logged: LoggedRates) -> tuple[str, StepMap] | None:
    """The right rate was set every `n` steps, and then held."""

    def held(n: np.ndarray | int, step: np.ndarray) -> np.ndarray:
        return step // n * n

    changes = logged.steps[1:][np.diff(logged.rates) != 0]
    if not 1 < len(changes) < len(logged) / 2:
        return None
    spacing = np.median(np.diff(changes))
    shortest = max(spacing // 2, 2 * np.median(np.diff(logged.steps)))  # so that a hold shows
    if not (n := _fit(schedule, logged, held, shortest, 2 * spacing)):
        return None
    text = f"The rate was held for {n:,} steps, as if set once an epoch. Set it at each update."
    return text, functools.partial(held, n)


def _restarted(schedule: Schedule, logged: LoggedRates) -> tuple[str, StepMap] | None:
    """The schedule began again from its step 0, once or several times."""
    if not (restarts := _restarts(schedule, logged)):
        return None
    # If no rate was logged before the restart, the log must begin late, as that of a resumed run
    # does. Otherwise the schedule has merely started a little late.
    first, second = logged.steps[:2]
    if restarts[0] <= min(first, max(second - first, _most_skips(first))):
        return None
    # Rates that are all on a plateau fit a restart at any earlier step, and so show none.
    if len(np.unique(logged.rates[logged.steps >= restarts[-1] - 1])) < 2:
        return None
    starts = np.array([0, *restarts])
    text = (
        "The schedule restarted from its step 0 near step"
        f" {' and '.join(f'{step:,}' for step in restarts)}, as at a resume. Restore its count with"
        " the checkpoint."
    )
    return text, lambda step: step - starts[np.searchsorted(restarts, step, side="right")]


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
    schedule: Schedule, logged: LoggedRates, family: StepMapFamily, low: float, high: float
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
        n = _best_candidate(schedule, logged[sample], family, int(low), int(high))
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
    """The `n` from `low` to `high` with the smallest summed error.

    A wide range is searched on a geometric grid, which is narrowed around its best points.
    """
    while True:
        tries_all = high - low < _CANDIDATES_AT_ONCE
        if tries_all:
            candidates = np.arange(low, high + 1)
        else:
            candidates = np.unique(np.geomspace(low, high, _CANDIDATES_AT_ONCE).round())
        errors = logged.summed_error(schedule, functools.partial(family, candidates[:, None]))
        (best,) = np.nonzero(errors <= errors.min() + 1e-4 * len(logged))
        new_low = int(candidates[max(best[0] - 1, 0)])
        new_high = int(candidates[min(best[-1] + 1, len(candidates) - 1)])
        has_stalled = new_high - new_low > (high - low) / 2  # most of the range is tied
        if tries_all or has_stalled:
            tied = [int(n) for n in candidates[best]]
            middle = tied[len(tied) // 2]
            # Of a tie, take the roundest, and of those the one nearest to the middle.
            return min(tied, key=lambda n: (len(str(n).rstrip("0")), abs(n - middle)))
        low, high = new_low, new_high


def _even_sample(indices: np.ndarray) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, _SAMPLE_SIZE).astype(int)]
