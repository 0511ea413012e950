"""The best values of a schedule's fields."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from jaxsched._batches import stack
from jaxsched._core import (
    BoundField,
    Choice,
    Factor,
    Flag,
    NumberList,
    Real,
    Schedule,
    Steps,
    find_fields,
    innermost,
    resolve,
)
from jaxsched._report import wording
from jaxsched.forecast._ascent import Ascent

_CANDIDATES = 64
_MARGIN = 0.05  # around the unit interval, so that the ends of a range are tried exactly
_REFUSED = 1e9  # worse than any loss


def tune(
    final_losses: Callable[[Schedule], np.ndarray],
    schedule: Schedule,
    names: Sequence[str],
    total_steps: int,
    limit: Ascent,
) -> Schedule:
    """Differential evolution, since choices and the steps of jumps have no gradient."""
    places = find_fields(resolve(schedule), names, "optimize")
    ranges = {name: _range(name, found[0], total_steps, limit) for name, found in places.items()}

    @functools.cache
    def candidate(values: tuple[Any, ...]) -> tuple[Schedule, float]:
        """The schedule with these values, and how far it oversteps the limit."""
        try:
            changed = schedule.replace(**dict(zip(ranges, values, strict=True)))
        except ValueError:
            return schedule, _REFUSED
        faults = _faults(Ascent.of(changed, total_steps), limit)
        return changed, sum(excess for excess, _ in faults)

    def at(point: np.ndarray) -> tuple[Schedule, float]:
        shares = np.clip(point, 0, 1).tolist()
        return candidate(tuple(value(x) for value, x in zip(ranges.values(), shares, strict=True)))

    def scores(candidates: Sequence[tuple[Schedule, float]]) -> np.ndarray:
        schedules, excess = zip(*candidates, strict=True)
        losses = np.nan_to_num(final_losses(stack(schedules)), nan=_REFUSED)
        return np.where(excess, _REFUSED * (1 + np.array(excess)), losses)

    random = np.random.default_rng(0)
    points = scipy.stats.qmc.Sobol(len(ranges), rng=random).random(_CANDIDATES)
    found = scipy.optimize.differential_evolution(
        lambda points: scores(list(map(at, points.T))),
        [(-_MARGIN, 1 + _MARGIN)] * len(ranges),
        strategy="randtobest1bin",
        init=points * (1 + 2 * _MARGIN) - _MARGIN,
        maxiter=100,
        tol=1e-6,
        rng=random,
        polish=False,
        updating="deferred",
        vectorized=True,
    )
    best = at(found.x)[0]
    if not any(_faults(Ascent.of(schedule, total_steps), limit)):
        own = scores([(schedule, 0)] * _CANDIDATES)[0]  # in a batch of the compiled size
        return best if found.fun < own else schedule
    if faults := [reason for _, reason in _faults(Ascent.of(best, total_steps), limit)]:
        raise ValueError(
            f"optimize: whatever {', '.join(ranges)} may be, {' and '.join(faults)}. The law cannot"
            " see divergence: change that field, or name it too."
        )
    return best


def _faults(ascent: Ascent, limit: Ascent) -> Iterator[tuple[float, str]]:
    """Each way of being bolder than the limit: by how much, and in words."""
    if not ascent.peak <= limit.peak:
        excess = np.nan_to_num(ascent.peak / limit.peak - 1, nan=_REFUSED)
        yield excess, f"the peak is above the highest that trained, {wording.rate(limit.peak)}"
    if ascent.warmup_steps < limit.warmup_steps:
        excess = 1 - ascent.warmup_steps / limit.warmup_steps
        yield excess, f"the warmup is shorter than the fitted {wording.steps(limit.warmup_steps)}"
    elif limit.warmup_steps and ascent.first > limit.first:
        excess = (ascent.first - limit.first) / limit.peak
        yield excess, f"the warmup starts above {wording.rate(limit.first)}"


def _range(name: str, place: BoundField, total_steps: int, limit: Ascent) -> Callable[[float], Any]:
    """A field's values, from 0 to 1. Numbers have three digits: more than the law knows."""
    kind, own, is_outermost = innermost(place.field.kind), place.value, len(place.path) == 1
    if isinstance(kind, Choice | Flag):
        options = kind.options
        return lambda x: options[min(int(x * len(options)), len(options) - 1)]
    if not isinstance(kind, Real) or isinstance(place.field.kind, NumberList):
        raise TypeError(
            f"optimize: {name} is not a number or a choice. For a table of rates, use design."
        )
    if isinstance(kind, Factor):
        exponent = math.log(own) if own and own != 1 else math.log(0.5)
        return lambda x: round(1 + _short(math.expm1(min(exponent * 1000 ** (2 * x - 1), 9))), 15)
    if isinstance(kind, Steps):
        low = limit.warmup_steps if is_outermost and place.field.name == "warmup_steps" else 0
        return lambda x: min(low + round(_short((total_steps - low) * x**2)), total_steps)
    high = 4.0 * abs(own or 1)
    if place.field.name.endswith("value"):  # a rate, though an inner one may be scaled later
        high = limit.peak if is_outermost else max(limit.peak, 4 * abs(own or 0))
    return lambda x: min(_short(high * x**2), high)


def _short(number: float) -> float:
    return float(f"{number:.3g}")
