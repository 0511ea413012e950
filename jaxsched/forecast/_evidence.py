"""What a law remembers of the runs that it was fitted to, and how far it can be trusted from them.

The law cannot predict divergence. So it also remembers how high and how fast the rate of each run
rose, and recommends no schedule that goes further.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Schedule, as_decimal
from jaxsched._report import values_at, whole_stages, wording
from jaxsched.forecast._formula import Parameters, Units
from jaxsched.forecast._prediction import Prediction

RateFunction: TypeAlias = Callable[[np.ndarray], np.ndarray]  # from steps to their rates

# The peak is looked for at this many evenly spaced steps, and as many geometrically spaced ones.
# Together with the corners, they fit into one of the blocks that `values_at` evaluates at once.
_PROBES = 1500

# A forecast gets a warning if its peak or its length is this many times beyond the fitted ones.
_FAR_PEAK_FACTOR = 2.05
_FAR_LENGTH_FACTOR = 5


def corners_of(schedule: Schedule) -> np.ndarray:
    """The steps at which the schedule's stages begin. A sharp peak can only lie at one of them."""
    return np.array([stage.start for stage in whole_stages(schedule)])


class Ascent(NamedTuple):
    """How the rate of a run rises to its peak. A higher or a steeper rise may diverge."""

    first_rate: float
    peak: float
    warmup_steps: int  # the first step at the peak

    @classmethod
    def of(cls, schedule: Schedule, total_steps: float) -> Self:
        rates = functools.partial(values_at, schedule)
        return cls.of_rates(rates, corners_of(schedule), total_steps)

    @classmethod
    def of_rates(cls, rates: RateFunction, corners: np.ndarray, total_steps: float) -> Self:
        """Find the ascent by probing the rates. `corners` are steps at which a peak may lie."""
        spacings = np.linspace(0, total_steps, _PROBES), np.geomspace(1, total_steps, _PROBES)
        steps = np.union1d(np.concatenate(spacings).round(), corners[corners <= total_steps])
        values = rates(steps)
        # In a cyclic schedule, the probes may hit a later peak more exactly than the first one. So
        # the warmup ends at the first local maximum that is within 2% of the highest value.
        is_rising = np.diff(values, append=-np.inf) > 0
        top = np.argmax(~is_rising & (values >= 0.98 * values.max()))
        first_rate, peak = as_decimal(np.array([values[0], values.max()], np.float32)).tolist()
        return cls(first_rate, peak, int(steps[top]))


@dataclasses.dataclass(frozen=True, eq=False)
class FittedCurve:
    """The losses of one run that the law was fitted to, beside the law's own."""

    name: str
    ascent: Ascent
    length: int  # the last step at which the run's loss was measured
    steps: np.ndarray
    losses: np.ndarray
    fitted: np.ndarray  # the law's losses at `steps`

    @property
    def mean_error(self) -> float:
        return float(np.abs(self.fitted - self.losses).mean())

    @property
    def bias(self) -> float:
        """The law's systematic error, relative to the loss.

        Noise cancels in the median over each fifth of the run. The sizes of those are averaged.
        """
        errors = self.fitted / self.losses - 1
        fifths = np.array_split(errors, min(len(errors), 5))
        return float(np.mean([abs(np.median(fifth)) for fifth in fifths]))


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """All the curves that a law was fitted to, and the range of peaks and steps that they cover."""

    curves: tuple[FittedCurve, ...]

    @functools.cached_property
    def units(self) -> Units:
        highest_peak = max(curve.ascent.peak for curve in self.curves)
        return Units(rate=highest_peak, steps=float(max(curve.length for curve in self.curves)))

    @property
    def lowest_peak(self) -> float:
        return min(curve.ascent.peak for curve in self.curves)

    @property
    def earliest_step(self) -> float:
        return float(min(curve.steps[0] for curve in self.curves))

    @property
    def steepest_ascent(self) -> Ascent:
        """The limit of what is known to train: the highest peak, with its shortest warmup.

        Peaks within 1% of the highest count as the same, since a log can miss its peak by a little.
        """
        highest_peak = self.units.rate
        ascents = [c.ascent for c in self.curves if c.ascent.peak >= 0.99 * highest_peak]
        return min(ascents, key=lambda ascent: ascent.warmup_steps)._replace(peak=highest_peak)

    def model_error(self, law: Parameters, prediction: Prediction, steps: jax.Array) -> jax.Array:
        """A margin for the formula itself being wrong, whatever its parameters are.

        It starts from the error on the fitted runs, and grows with the distance from their peaks
        and lengths. The constants are chosen so that `Law.interval` holds about nine in ten of the
        final losses of the public runs in docs/forecast.md.
        """
        peak_distance = _log_distance(prediction.peak, self.lowest_peak, self.units.rate)
        step_distance = _log_distance(steps, self.earliest_step, self.units.steps)
        misfit = 2 * np.mean([curve.bias for curve in self.curves]) + 1e-3
        return misfit * prediction.loss * (1 + step_distance) + 0.04 * law.B * peak_distance**2

    def reasons_for_doubt(self, prediction: Prediction, steps: np.ndarray) -> Iterator[str]:
        """A sentence for each reason not to rely on a forecast."""
        if not steps.size:
            return
        last, (highest, longest) = steps.max(), self.units
        peaks = np.asarray(prediction.peak).reshape(-1, steps.size).max(axis=1)  # by schedule
        if peaks.max() > _FAR_PEAK_FACTOR * highest:
            yield (
                f"the peak {wording.rate(peaks.max())} is far above the highest that was fitted,"
                f" {wording.rate(highest)}, and the law cannot see divergence."
            )
        if last > _FAR_LENGTH_FACTOR * longest:
            yield f"step {last:,.0f} is far beyond the longest fitted run, of {longest:,.0f} steps."
        if last < self.earliest_step / 2:
            yield f"step {last:,.0f} is far before the first fitted one, {self.earliest_step:,.0f}."
        elif peaks.min() < self.lowest_peak / _FAR_PEAK_FACTOR:  # earlier, it may be warming up
            yield (
                f"the peak {wording.rate(peaks.min())} is far below the lowest that was fitted,"
                f" {wording.rate(self.lowest_peak)}."
            )
        if np.any(np.asarray(prediction.error) > 1e-3 * np.asarray(prediction.loss)):
            yield "the schedule changes too often for the law's sum to follow it closely."


def _log_distance(value: jax.Array, low: float, high: float) -> jax.Array:
    """The logarithm of the factor by which `value` is outside a range. It is 0 inside the range."""
    value = jnp.maximum(value, low * 1e-9)  # keeps it finite at 0
    return jnp.abs(jnp.log(value / jnp.clip(value, low, high)))
