"""What a law remembers of the runs that it was fitted to, and how far it can be trusted from them.

The law cannot predict divergence. So it also remembers how high and how fast the rate of each run
rose, and recommends no schedule that goes further.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._report import wording
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._formula import Parameters, Units
from jaxsched.forecast._prediction import Prediction
from jaxsched.forecast._run_so_far import RunSoFar

POOR_FIT = 0.005  # a bias above this fraction of the loss gets a warning; a good fit has 0.001

# A forecast gets a warning if its peak or its length is this many times beyond the fitted ones.
_FAR_PEAK_FACTOR = 2.05
_FAR_LENGTH_FACTOR = 5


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


def mean_bias(curves: Sequence[FittedCurve]) -> float:
    return float(np.mean([curve.bias for curve in curves]))


class Margins(NamedTuple):
    """The sizes of the errors that come from the formula itself, whatever its parameters are.

    `Evidence.model_error` applies them. They are saved with a law, so its bands never change. The
    defaults were chosen on the runs in docs/forecast.md.
    """

    misfit: float  # a fraction of the loss, within the fitted peaks and lengths
    peak: float = 0.16  # a fraction of the loss above L0, for each factor of e in the peak
    peak_squared: float = 0  # a fraction of B, for the square of that distance
    fall: float = 0.5  # a fraction of how far the forecast lies below every fitted loss

    @classmethod
    def after_fit(cls, bias: float, known_error: float) -> Self:
        """`known_error` is the least relative error to expect, for reasons other than the bias."""
        # A small bias is mostly noise. A large one shows that the law has the wrong shape for these
        # runs, and forecasts are then off by up to ten times as much.
        return cls(misfit=max(5e-4 + bias * min(bias / 1e-3, 10), known_error))


class Warmup(NamedTuple):
    """A rise of the rate to `peak` within `steps` steps."""

    peak: float
    steps: int


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """All the curves that a law was fitted to, and the range of peaks and steps that they cover."""

    curves: tuple[FittedCurve, ...]
    units: Units
    margins: Margins
    diverged_peak: float | None = None  # the lowest peak that is known to diverge
    running: RunSoFar | None = None  # the run in progress that the law was adapted to
    diverged_warmup: Warmup | None = None  # the gentlest warmup that is known to be too fast

    def with_divergence(self, diverged: Sequence[Ascent]) -> Self:
        """The evidence with the peak and the warmup that are to blame for these diverged runs.

        A peak is not to blame if a higher one trained, or the same one with a longer warmup. The
        warmup is then to blame, if it rose faster than that of every run that trained.
        """
        _, highest, warmup = self.steepest_ascent
        blamed = [
            ascent.peak
            for ascent in diverged
            if ascent.peak > 1.01 * highest
            or (ascent.peak >= 0.99 * highest and ascent.warmup_steps >= 0.9 * warmup)
        ]
        too_fast = [
            Warmup(ascent.peak, ascent.warmup_steps)
            for ascent in diverged
            if ascent.peak not in blamed
            and self._highest_rate_by(ascent.warmup_steps) < 0.9 * ascent.peak
        ]
        return dataclasses.replace(
            self,
            diverged_peak=min(blamed, default=None),
            diverged_warmup=min(too_fast, key=lambda x: x.peak / (x.steps + 1), default=None),
        )

    def _highest_rate_by(self, step: int) -> float:
        """The highest rate that a fitted run had reached by `step`, if its warmup was linear."""
        ascents = [curve.ascent for curve in self.curves]
        return max(x.peak * min((step + 1) / (x.warmup_steps + 1), 1) for x in ascents)

    @property
    def unsafe_peak(self) -> float:
        """The peak from which on a run may well diverge. It is infinite if no run diverged.

        The true limit lies between the highest peak that trained and the one that diverged, so this
        is halfway. It is then lowered a little, since a forecast sees its peak only roughly.
        """
        if self.diverged_peak is None:
            return math.inf
        return 0.98 * math.sqrt(self.highest_peak * self.diverged_peak)

    @property
    def highest_peak(self) -> float:
        return max(curve.ascent.peak for curve in self.curves)

    @property
    def longest_run(self) -> float:
        return float(max(curve.length for curve in self.curves))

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
        ascents = [curve.ascent for curve in self.curves]
        # A peak that trained in one run may have diverged in another.
        ascents = [ascent for ascent in ascents if ascent.peak < self.unsafe_peak] or ascents
        peak = max(ascent.peak for ascent in ascents)
        highest = [ascent for ascent in ascents if ascent.peak >= 0.99 * peak]
        return min(highest, key=lambda ascent: ascent.warmup_steps)._replace(peak=peak)

    def model_error(self, law: Parameters, prediction: Prediction, steps: jax.Array) -> jax.Array:
        """A margin for the formula itself being wrong, whatever its parameters are.

        It starts from the error on the fitted runs, and grows with the distance from their lengths,
        their peaks and their losses.
        """
        loss, margins = prediction.loss, self.margins
        peak_distance = _log_distance(prediction.peak, self.lowest_peak, self.highest_peak)
        step_distance = _log_distance(steps, self.earliest_step, self.longest_run)
        misfit = margins.misfit * loss * (1 + step_distance)
        misfit += margins.peak_squared * law.B * peak_distance**2
        for_peak = margins.peak * (loss - law.L0) * peak_distance
        # A language model is within about a tenth of its limit L0, and the prior suits it. The more
        # of the loss is still to go, the less the forecast of a further fall can be trusted.
        fall = jnp.maximum(min(curve.losses.min() for curve in self.curves) - loss, 0)
        for_fall = margins.fall * (1 - law.L0 / loss) * fall
        return jnp.sqrt(misfit**2 + for_peak**2 + for_fall**2)

    def resolution(self, law: Parameters, loss: float) -> float:
        """The least gap between two forecasts near `loss` whose order can be trusted.

        For a language model it is about 0.01. On public runs, forecasts that are so far apart are
        in the right order at least nine times in ten.
        """
        return float(max(0.0025 * loss, 0.03 * (loss - law.L0)) + self.margins.misfit * loss)

    def reasons_for_doubt(self, peaks: np.ndarray, last: float) -> Iterator[str]:
        """A sentence for each reason to doubt forecasts up to step `last`, with a peak for each."""
        highest, longest = self.highest_peak, self.longest_run
        if self.diverged_peak and peaks.max() >= self.unsafe_peak:
            yield (
                f"the peak {wording.rate(peaks.max())} may diverge, as a run with the peak"
                f" {wording.rate(self.diverged_peak)} did."
            )
        elif peaks.max() > _FAR_PEAK_FACTOR * highest:
            yield (
                f"the peak {wording.rate(peaks.max())} is far above the highest that was fitted,"
                f" {wording.rate(highest)}, and the law cannot see divergence."
            )
        if last > _FAR_LENGTH_FACTOR * longest:
            known = "the run so far" if self.running else "the longest fitted run"
            yield f"step {last:,.0f} is far beyond {known}, of {longest:,.0f} steps."
        if last < self.earliest_step / 2:
            yield f"step {last:,.0f} is far before the first fitted one, {self.earliest_step:,.0f}."
        elif peaks.min() < self.lowest_peak / _FAR_PEAK_FACTOR:  # earlier, it may be warming up
            yield (
                f"the peak {wording.rate(peaks.min())} is far below the lowest that was fitted,"
                f" {wording.rate(self.lowest_peak)}."
            )


@jax.jit  # one compile for each shape, and not one for each operation
def _log_distance(value: jax.Array, low: float, high: float) -> jax.Array:
    """The logarithm of the factor by which `value` is outside a range. It is 0 inside the range."""
    value = jnp.maximum(value, low * 1e-9)  # keeps it finite at 0
    return jnp.abs(jnp.log(value / jnp.clip(value, low, high)))
