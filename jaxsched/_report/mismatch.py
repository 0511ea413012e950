"""Why a run's logged rates are not those of its schedule."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from jaxsched._core import Schedule
from jaxsched._logs import Log
from jaxsched._report.finding import Finding
from jaxsched._report.logged import LoggedRates
from jaxsched._report.probing import value_at
from jaxsched._report.wording import rate, span

_CANDIDATES = 512  # tried at once...
_SAMPLE = 32  # ...on this many rates
_MOST_RESTARTS = 10
_FEWEST_AFTER_A_RESTART = 3  # some restart can explain any one rate

Clocks = Callable[[np.ndarray | int, np.ndarray], np.ndarray]  # a `Clock` for each whole number
_NO_CAUSE = (
    "No usual cause fits: compare the run's peak, warmup and length with these. After cool_down or"
    " reschedule, check the schedule that in_force gives."
)


def mismatch(schedule: Schedule, log: Log) -> Iterator[Finding]:
    logged = LoggedRates.of(log.rate_steps, log.rates)
    if not len(missed := logged.misses(schedule)):
        return
    first, last = (int(step) for step in logged.steps[missed[[0, -1]]])
    causes = " Or else: ".join(_causes(schedule, logged))
    yield Finding(
        (first, last),
        f"{len(missed):,} of the {len(logged):,} rates in {log.source} are not the schedule's,"
        f" {span(first, last)}. The first is {rate(logged.rates[missed[0]])} in place of"
        f" {rate(value_at(schedule, first))}. " + (causes or _NO_CAUSE),
        "log",
    )


def _causes(schedule: Schedule, logged: LoggedRates) -> Iterator[str]:
    """Every usual mistake that would give all of the logged rates."""
    if not np.isfinite(logged.rates).all():
        yield "The log holds rates that are not finite."
        return
    if factor := _factor(schedule, logged):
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
    longest = int(logged.steps[-1])
    if times := _times_stepped(schedule, logged):
        yield (
            f"The schedule was stepped {times:,} times for each update, as by each device or each"
            " batch of an accumulation. Step it once for each update."
        )
    if length := _fit(schedule, logged, lambda n, step: step // n, 2, longest):
        yield (
            f"The schedule was stepped once every {length:,} steps, as if once an epoch. Step it"
            " at each update, or give its counts in epochs and use ByEpoch."
        )
    if length := _held_for(schedule, logged):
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


def _factor(schedule: Schedule, logged: LoggedRates) -> float | None:
    """The roundest factor on the schedule that gives all the rates, if there is one."""
    low, high = logged.bounds(schedule)
    if not (usable := low > 0).any() or not logged.rates.any():
        return None
    least = np.max((logged.rates - logged.tolerance)[usable] / high[usable])
    most = np.min((logged.rates + logged.tolerance)[usable] / low[usable])
    middle = float(least + most) / 2
    roundings = (float(f"{middle:.{digits}g}") for digits in range(1, 9))
    factor = next((rounded for rounded in roundings if least <= rounded <= most), None)
    return factor if factor and not len(logged.misses(schedule, factor=factor)) else None


def _times_stepped(schedule: Schedule, logged: LoggedRates) -> int | None:
    """Small numbers come first: a cyclic schedule that is stepped fast enough gives any rates."""
    if np.ptp(logged.rates) <= 2 * logged.tolerance.max():
        return None
    for fewest, most in ((2, 16), (17, 256), (257, 2**16)):
        if times := _fit(schedule, logged, np.multiply, fewest, most):
            low, high = logged.bounds(schedule, functools.partial(np.multiply, times))
            return times if np.median(high - low) < np.ptp(logged.rates) / 4 else None
    return None


def _held_for(schedule: Schedule, logged: LoggedRates) -> int | None:
    changes = logged.steps[1:][np.diff(logged.rates) != 0]
    if not 1 < len(changes) < len(logged) / 2:
        return None
    spacing = np.median(np.diff(changes))
    low, high = max(int(spacing / 2), 2), int(2 * spacing)
    return _fit(schedule, logged, lambda n, step: step // n * n, low, high)


def _restarts(schedule: Schedule, logged: LoggedRates) -> list[int]:
    """The steps at which the schedule began again, if they explain the whole log."""
    starts = [0]
    while len(missed := logged.misses(schedule, functools.partial(np.add, -starts[-1]))):
        logged, before = logged[missed[0] :], starts[-1]
        too_soon = len(starts) > 1 and missed[0] < _FEWEST_AFTER_A_RESTART
        if too_soon or len(starts) > _MOST_RESTARTS:
            return []
        if (start := _restart(schedule, logged, after=before)) is None:
            return []
        starts.append(start)
    return starts[1:]


def _restart(schedule: Schedule, logged: LoggedRates, after: int) -> int | None:
    """The start that explains the first of the rates, and as many of the next as any can."""
    latest, count = int(logged.steps[0]) + 2, len(logged)

    def clocks(earlier: np.ndarray | int, step: np.ndarray) -> np.ndarray:
        return step - (latest - earlier)

    while count >= _FEWEST_AFTER_A_RESTART:
        if earlier := _fit(schedule, logged[:count], clocks, 1, latest - after - 1):
            return latest - earlier
        count = count // 4 if count >= 16 else count - 3
    return None


def _fit(
    schedule: Schedule, logged: LoggedRates, clocks: Clocks, low: int, high: int
) -> int | None:
    """The number from `low` to `high` whose clock gives all the rates, if there is one.

    It is sought on a sample of them, which grows by rates that the last attempt missed.
    """
    count = len(logged)
    sample = np.union1d(_spread(np.arange(count)), np.geomspace(1, count, _SAMPLE).astype(int) - 1)
    for _ in range(12 if low <= high else 0):
        number = _best(schedule, logged[sample], clocks, low, high)
        clock = functools.partial(clocks, number)
        if len(logged[sample].misses(schedule, clock)):
            return None
        if not len(missed := logged.misses(schedule, clock)):
            return number
        sample = np.union1d(sample, _spread(missed))
    return None


def _best(schedule: Schedule, logged: LoggedRates, clocks: Clocks, low: int, high: int) -> int:
    """Narrow down on the number with the smallest gaps. Of several, the middle one."""
    while True:
        is_complete = high - low < _CANDIDATES
        spread = np.arange(low, high + 1) if is_complete else np.geomspace(low, high, _CANDIDATES)
        numbers = np.unique(spread.round())
        errors = logged.gaps(schedule, functools.partial(clocks, numbers[:, None])).sum(axis=1)
        (best,) = np.nonzero(errors <= errors.min() + 1e-4 * logged.tolerance.sum())
        around = numbers[np.clip([best[0] - 1, best[-1] + 1], 0, len(numbers) - 1)]
        if is_complete or around[1] - around[0] > (high - low) / 2:
            return int(numbers[best[len(best) // 2]])
        low, high = map(int, around)


def _spread(indices: np.ndarray) -> np.ndarray:
    return indices[np.linspace(0, len(indices) - 1, _SAMPLE).astype(int)]
