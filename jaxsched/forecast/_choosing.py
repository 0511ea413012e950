"""Searching for the schedule with the lowest forecast loss.

`tune_fields` is behind `Law.optimize`, and `design_schedule` is behind `Law.design`. The law
cannot predict divergence, so both keep to a peak and a warmup that are known to train. For a run in
progress, both also keep the rates that it has used.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy

from jaxsched._catalogue import Cooldown, Piecewise, WarmupCosine, WarmupLinear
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
from jaxsched._report import values_at, wording
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._evidence import Evidence
from jaxsched.forecast._formula import Parameters, loss_of_cells, split_into_cells
from jaxsched.forecast._run_so_far import RunSoFar

_FIRST_POINTS = 64  # spread evenly over the ranges of the fields
_POPULATION_PER_FIELD = 16  # the search goes on from so many of the best of those
# The search goes this far past each end of a field's range, and such points are clipped. So the
# ends themselves, which are often the best values, get tried exactly.
_OVERSHOOT = 0.05
_PENALTY = 1e9  # worse than any loss

_DECAY_KNOTS = np.array([0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1])  # as fractions of the decay
_DESIGN_CELLS = 1024
_SHORTER_COOLDOWNS = np.geomspace(0.9, 0.02, 24)  # as fractions of the steps that a run has left


class _Candidate(NamedTuple):
    schedule: Schedule
    score: float  # the lower, the better


class _Violation(NamedTuple):
    """One way in which a schedule rises higher or faster than the limit, or departs from a run."""

    excess: float  # relative to the limit
    reason: str


class _Start(NamedTuple):
    """The knots with which a design must begin: a warmup, or the rates of a run so far."""

    steps: list[float]
    values: list[float]
    least_scale: float  # the design may lower these rates down to this fraction


def tune_fields(
    final_loss: Callable[[Schedule], float],
    schedule: Schedule,
    names: Sequence[str],
    total_steps: int,
    limit: Ascent,
    running: RunSoFar | None,
) -> Schedule:
    """The schedule with the named fields set for the lowest loss, within the limit on its ascent.

    It uses differential evolution, because a choice or the step of a jump has no gradient. A point
    of the search has a coordinate from 0 to 1 for each field.
    """
    places = find_fields(resolve(schedule), names, "optimize")
    scales = {name: _scale_of(name, found[0], total_steps, limit) for name, found in places.items()}

    def violations_of(schedule: Schedule) -> list[_Violation]:
        if running and (departure := running.departure(schedule)):
            used = f"those that {running.name} has used up to step {running.step:,}"
            return [_Violation(min(departure, _PENALTY), f"the rates differ from {used}")]
        return _violations(Ascent.of(schedule, total_steps), limit)

    def score_of(candidate: Schedule) -> float:
        """The loss, or a penalty that grows with the excess and so leads back to the limit."""
        if excess := sum(excess for excess, _ in violations_of(candidate)):
            return _PENALTY * (1 + excess)
        loss = final_loss(candidate)
        return _PENALTY if math.isnan(loss) else loss

    @functools.cache  # values are rounded, so many points give the same ones
    def candidate_with(values: tuple[object, ...]) -> _Candidate:
        try:
            changed = schedule.replace(**dict(zip(scales, values, strict=True)))
        except ValueError:  # the class does not allow this combination
            return _Candidate(schedule, _PENALTY * (1 + _PENALTY))
        return _Candidate(changed, score_of(changed))

    def candidate_at(point: np.ndarray) -> _Candidate:
        coordinates = np.clip(point, 0, 1).tolist()
        pairs = zip(scales.values(), coordinates, strict=True)
        return candidate_with(tuple(scale(coordinate) for scale, coordinate in pairs))

    def score_at(point: np.ndarray) -> float:
        return candidate_at(point).score

    random = np.random.default_rng(0)
    spread = scipy.stats.qmc.Sobol(len(scales), rng=random).random(_FIRST_POINTS)
    first_points = sorted(spread * (1 + 2 * _OVERSHOOT) - _OVERSHOOT, key=score_at)
    result = scipy.optimize.differential_evolution(
        score_at,
        [(-_OVERSHOOT, 1 + _OVERSHOOT)] * len(scales),
        strategy="randtobest1bin",
        init=np.array(first_points[: _POPULATION_PER_FIELD * len(scales)]),
        maxiter=100,
        tol=1e-6,
        rng=random,
        polish=False,
        updating="deferred",
    )
    best = candidate_at(result.x).schedule
    if not violations_of(schedule):  # the given schedule stays unless the search beat it
        return best if result.fun < score_of(schedule) else schedule
    if reasons := [reason for _, reason in violations_of(best)]:
        advice = (
            "Give the run's own schedule, or a Cooldown of it, or use design."
            if running
            else "The law cannot see divergence: change that field, or name it too."
        )
        raise ValueError(
            f"optimize: whatever {', '.join(scales)} may be, {' and '.join(reasons)}. {advice}"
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


def design_schedule(
    law: Parameters, evidence: Evidence, total_steps: int, warmup_steps: int
) -> Schedule:
    """A linear or a cosine decay to 0, unless a free form gains more than the law can resolve."""
    edges = np.linspace(0, 1, _DESIGN_CELLS + 1)
    first_steps, widths = split_into_cells(np.asarray(float(total_steps)), edges)
    middles = first_steps + (widths - 1) / 2

    def loss_of_rates(rates: np.ndarray) -> float:
        return float(loss_of_cells(law, evidence.units, rates, widths).loss)

    def loss_of(schedule: Schedule) -> float:
        return loss_of_rates(values_at(schedule, middles))

    def loss_of_line(steps: np.ndarray, values: np.ndarray) -> float:
        # Divided by B, so that the search's tolerance does not depend on the scale of the loss.
        return loss_of_rates(np.interp(middles, steps, values)) / float(law.B)

    plain: list[Schedule] = []
    if running := evidence.running:
        past = running.schedule
        plain += _plain_cooldowns(running, total_steps)
        start = _Start([0, *past.boundaries], [float(past.init_value), *past.values], 1)
    else:
        highest = evidence.steepest_ascent.peak
        peaks = [min(_three_digits(x), highest) for x in highest * np.geomspace(1, 1e-3, 61)]
        for shape in (WarmupLinear, WarmupCosine):
            unit = shape(peak_value=1, warmup_steps=warmup_steps, total_steps=total_steps)
            rates = values_at(unit, middles)
            losses = [loss_of_rates(peak * rates) for peak in peaks]
            plain.append(unit.replace(peak_value=peaks[np.argmin(losses)]))
        start = _Start([0, warmup_steps], [0 if warmup_steps else highest, highest], 1e-3)

    best_plain, free = min(plain, key=loss_of), _free_form(loss_of_line, start, total_steps)
    gain = loss_of(best_plain) - loss_of(free)
    return free if gain > evidence.resolution(law, loss_of(free)) else best_plain


def _plain_cooldowns(running: RunSoFar, total_steps: int) -> list[Cooldown]:
    """Linear and cosine cooldowns that end with the run. They start now, or after a plateau."""
    left = total_steps - running.step
    shorter = [round(float(f"{steps:.2g}")) for steps in left * _SHORTER_COOLDOWNS]
    curves: tuple[Literal["linear", "cosine"], ...] = ("linear", "cosine")
    return [
        Cooldown(running.schedule, start_step=total_steps - steps, steps=steps, curve=curve)
        for steps in dict.fromkeys([left, *filter(None, shorter)])
        for curve in curves
    ]


def _free_form(
    loss_of_line: Callable[[np.ndarray, np.ndarray], float], start: _Start, total_steps: int
) -> Piecewise:
    """The best schedule that begins with `start`, holds its last rate, and falls along lines.

    The search is over a vector of numbers from 0 to 1:

    - the plateau's length, as a fraction of the steps after the start;
    - a factor for the rates of the start, which sets the peak;
    - for each knot of the decay, its rate as a fraction of the rate at the knot before it.
    """
    end_of_start = start.steps[-1]

    def knots(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        plateau, scale, ratios = vector[0], vector[1], vector[2:]
        decay_start = end_of_start + plateau * (total_steps - end_of_start)
        steps = np.append(start.steps, decay_start + _DECAY_KNOTS * (total_steps - decay_start))
        decay = start.values[-1] * np.cumprod(np.append(1, ratios))
        return steps, scale * np.append(start.values, decay)

    # The search is local, so it starts from three linear decays of different lengths.
    linear_ratios = (1 - _DECAY_KNOTS[1:]) / (1 - _DECAY_KNOTS[:-1])
    guesses = [np.array([plateau, 1, *linear_ratios]) for plateau in (0.1, 0.5, 0.8)]
    bounds = [(0, 0.99), (start.least_scale, 1), *[(0, 1)] * len(linear_ratios)]
    results = [
        scipy.optimize.minimize(lambda x: loss_of_line(*knots(x)), guess, bounds=bounds, tol=1e-10)
        for guess in guesses
    ]

    steps, values = knots(min(results, key=lambda result: result.fun).x)
    table: dict[int, float] = {}
    for step, value in zip(steps.round().astype(int).tolist(), values.tolist(), strict=True):
        rounded = value if value in start.values else min(_three_digits(value), start.values[-1])
        table.setdefault(step, rounded)  # knots may coincide
    return Piecewise(
        init_value=table.pop(0), boundaries=list(table), values=list(table.values()), curve="linear"
    )


def _three_digits(number: float) -> float:
    """Round to three significant digits, which is more than the law can tell apart."""
    return float(f"{number:.3g}")
