"""Searching for the schedule with the lowest forecast loss.

`tune_fields` is behind `Law.optimize`, and `design_piecewise` is behind `Law.design`. The law
cannot predict divergence, so both keep to a peak and a warmup that are known to train.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from jaxsched._batches import stack
from jaxsched._catalogue import Piecewise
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
from jaxsched.forecast._evidence import Ascent
from jaxsched.forecast._formula import Parameters, Units, loss_of_cells, split_into_cells

_POPULATION = 64
# The search goes this far past each end of a field's range, and such points are clipped. So the
# ends themselves, which are often the best values, get tried exactly.
_OVERSHOOT = 0.05
_PENALTY = 1e9  # worse than any loss

_DECAY_KNOTS = np.array([0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1])  # as fractions of the decay
_DESIGN_CELLS = 1024


class _Candidate(NamedTuple):
    schedule: Schedule
    excess: float  # how far it goes past the limit; 0 if it keeps to it


class _Violation(NamedTuple):
    """One way in which a schedule rises higher or faster than the limit."""

    excess: float  # relative to the limit
    reason: str


def tune_fields(
    final_losses: Callable[[Schedule], np.ndarray],
    schedule: Schedule,
    names: Sequence[str],
    total_steps: int,
    limit: Ascent,
) -> Schedule:
    """The schedule with the named fields set for the lowest loss, within the limit on its ascent.

    It uses differential evolution, because a choice or the step of a jump has no gradient. A point
    of the search has a coordinate from 0 to 1 for each field. `final_losses` scores a whole batch.
    """
    places = find_fields(resolve(schedule), names, "optimize")
    scales = {name: _scale_of(name, found[0], total_steps, limit) for name, found in places.items()}

    def violations_of(schedule: Schedule) -> list[_Violation]:
        return _violations(Ascent.of(schedule, total_steps), limit)

    @functools.cache  # values are rounded, so many points give the same ones
    def candidate_with(values: tuple[object, ...]) -> _Candidate:
        try:
            changed = schedule.replace(**dict(zip(scales, values, strict=True)))
        except ValueError:  # the class does not allow this combination
            return _Candidate(schedule, _PENALTY)
        return _Candidate(changed, sum(excess for excess, _ in violations_of(changed)))

    def candidate_at(point: np.ndarray) -> _Candidate:
        coordinates = np.clip(point, 0, 1).tolist()
        pairs = zip(scales.values(), coordinates, strict=True)
        return candidate_with(tuple(scale(coordinate) for scale, coordinate in pairs))

    def scores(candidates: Sequence[_Candidate]) -> np.ndarray:
        """The losses. A penalty grows with the excess, which leads the search back to the limit."""
        schedules, excesses = zip(*candidates, strict=True)
        losses = np.nan_to_num(final_losses(stack(schedules)), nan=_PENALTY)
        return np.where(excesses, _PENALTY * (1 + np.array(excesses)), losses)

    random = np.random.default_rng(0)
    first_points = scipy.stats.qmc.Sobol(len(scales), rng=random).random(_POPULATION)
    result = scipy.optimize.differential_evolution(
        lambda points: scores(list(map(candidate_at, points.T))),
        [(-_OVERSHOOT, 1 + _OVERSHOOT)] * len(scales),
        strategy="randtobest1bin",
        init=first_points * (1 + 2 * _OVERSHOOT) - _OVERSHOOT,
        maxiter=100,
        tol=1e-6,
        rng=random,
        polish=False,
        updating="deferred",
        vectorized=True,
    )
    best = candidate_at(result.x).schedule
    if not violations_of(schedule):
        # The given schedule stays unless the search beat it. It is scored as a whole population,
        # because a batch of another size would need another compile.
        given_loss = scores([_Candidate(schedule, 0)] * _POPULATION)[0]
        return best if result.fun < given_loss else schedule
    if reasons := [reason for _, reason in violations_of(best)]:
        raise ValueError(
            f"optimize: whatever {', '.join(scales)} may be, {' and '.join(reasons)}. The law"
            " cannot see divergence: change that field, or name it too."
        )
    return best


def _violations(ascent: Ascent, limit: Ascent) -> list[_Violation]:
    violations = []
    if not ascent.peak <= limit.peak:  # also true of NaN
        excess = np.nan_to_num(ascent.peak / limit.peak - 1, nan=_PENALTY)
        reason = f"the peak is above the highest that trained, {wording.rate(limit.peak)}"
        violations.append(_Violation(excess, reason))
    if ascent.warmup_steps < limit.warmup_steps:
        excess = 1 - ascent.warmup_steps / limit.warmup_steps
        reason = f"the warmup is shorter than the fitted {wording.steps(limit.warmup_steps)}"
        violations.append(_Violation(excess, reason))
    elif limit.warmup_steps and ascent.first_rate > limit.first_rate:
        # A warmup that starts high is in effect a shorter one.
        excess = (ascent.first_rate - limit.first_rate) / limit.peak
        reason = f"the warmup starts above {wording.rate(limit.first_rate)}"
        violations.append(_Violation(excess, reason))
    return violations


def _scale_of(
    name: str, place: BoundField, total_steps: int, limit: Ascent
) -> Callable[[float], object]:
    """A function from a coordinate of the search, between 0 and 1, to a value of the field.

    Counts and rates go with the square of the coordinate, so small values are searched more finely.
    """
    kind, current, is_outermost = innermost(place.field.kind), place.value, len(place.path) == 1
    if isinstance(kind, Choice | Flag):
        options = kind.options
        return lambda x: options[min(int(x * len(options)), len(options) - 1)]
    if not isinstance(kind, Real) or isinstance(place.field.kind, NumberList):
        raise TypeError(
            f"optimize: {name} is not a number or a choice. For a table of rates, use design."
        )
    if isinstance(kind, Factor):
        # For a factor such as 0.99999, what matters is its distance from 1. So its logarithm is
        # varied, from a thousandth of the current one to a thousand times it.
        current_log = math.log(current) if current and current != 1 else math.log(0.5)

        def factor(x: float) -> float:
            distance_from_one = math.expm1(min(current_log * 1000 ** (2 * x - 1), 9))
            return round(1 + _three_digits(distance_from_one), 15)

        return factor
    if isinstance(kind, Steps):
        low = limit.warmup_steps if is_outermost and place.field.name == "warmup_steps" else 0
        return lambda x: min(low + round(_three_digits((total_steps - low) * x**2)), total_steps)
    if not place.field.name.endswith("value"):  # not a rate: an exponent, for example
        high = 4.0 * abs(current or 1)
    elif is_outermost:
        high = limit.peak
    else:  # a combinator may scale an inner schedule, so the inner rate may be far above the limit
        high = max(limit.peak, 4 * abs(current or 0))
    return lambda x: min(_three_digits(high * x**2), high)


def design_piecewise(
    law: Parameters, units: Units, total_steps: int, warmup_steps: int
) -> Piecewise:
    """The best schedule that warms up from 0, holds its peak, and then falls along straight lines.

    The search is over a vector of numbers from 0 to 1:

    - the plateau's length, as a fraction of the steps after the warmup;
    - the peak, as a fraction of the highest fitted one;
    - for each knot of the decay, its rate as a fraction of the rate at the knot before it.
    """
    edges = np.linspace(0, 1, _DESIGN_CELLS + 1)
    first_steps, widths = split_into_cells(np.asarray(float(total_steps)), edges)
    middles = first_steps + (widths - 1) / 2

    def knots(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps and the rates at the end of the warmup and at each knot of the decay."""
        plateau, peak, ratios = vector[0], vector[1], vector[2:]
        decay_start = warmup_steps + plateau * (total_steps - warmup_steps)
        steps = np.append(warmup_steps, decay_start + _DECAY_KNOTS * (total_steps - decay_start))
        return steps, units.rate * np.cumprod(np.append([peak, 1], ratios))

    def objective(vector: np.ndarray) -> float:
        steps, values = knots(vector)
        rates = np.interp(middles, np.append(0, steps), np.append(0, values))
        # Divided by B, so that the search's tolerance does not depend on the scale of the loss.
        return float(loss_of_cells(law, units, rates, widths).loss / law.B)

    # The search is local, so it starts from three linear decays of different lengths.
    linear_ratios = (1 - _DECAY_KNOTS[1:]) / (1 - _DECAY_KNOTS[:-1])
    starts = [np.array([plateau, 1, *linear_ratios]) for plateau in (0.1, 0.5, 0.8)]
    bounds = [(0, 0.99), (1e-3, 1), *[(0, 1)] * len(linear_ratios)]
    results = [scipy.optimize.minimize(objective, x, bounds=bounds, tol=1e-10) for x in starts]

    steps, values = knots(min(results, key=lambda result: result.fun).x)
    steps, kept = np.unique(steps.round().astype(int), return_index=True)  # knots may coincide
    rounded = [min(_three_digits(value), units.rate) for value in values[kept]]
    if not warmup_steps:
        return Piecewise(
            init_value=rounded[0], boundaries=steps[1:], values=rounded[1:], curve="linear"
        )
    return Piecewise(init_value=0.0, boundaries=steps, values=rounded, curve="linear")


def _three_digits(number: float) -> float:
    """Round to three significant digits, which is more than the law can tell apart."""
    return float(f"{number:.3g}")
