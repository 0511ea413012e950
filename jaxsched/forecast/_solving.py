"""Finding the law's most probable parameters for some curves, and how uncertain they are."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from jaxsched.forecast._evidence import FittedCurve
from jaxsched.forecast._formula import Cells, Parameters, Units, loss_of_sums, split_into_cells
from jaxsched.forecast._selection import BinnedCurve

# The law's errors are nearly the same from one step to the next. So, against the prior, all the
# losses together count as only this many independent measurements.
_EFFECTIVE_SAMPLE_SIZE = 5
_NOISE_LIMITS = (1e-4, 2e-3)  # the least and the most error to assume in the logarithm of a loss
_CELLS = 128
_RATES_PER_CELL = 16  # a cell's rate is the mean of this many samples


class Estimate(NamedTuple):
    """A log-normal distribution of the parameters: a prior, or the result of a fit."""

    medians: Parameters
    covariance: np.ndarray  # of the parameters' logarithms


class Points:
    """The losses of some curves as one array, with their weights and the rates before each."""

    def __init__(self, curves: list[BinnedCurve]) -> None:
        self.curves = curves
        self.losses = np.concatenate([curve.losses for curve in curves])
        # Every run has the same total weight. Within a run the weights grow with the square of the
        # step, because the late losses say the most about a longer run.
        weights = [curve.steps**2 / np.sum(curve.steps**2) for curve in curves]
        self.weights = np.concatenate(weights) / len(curves)
        self._rates, self._widths = map(np.concatenate, zip(*map(_cells_of, curves), strict=True))

    def predicted(self, law: Parameters, units: Units) -> np.ndarray:
        return self.predictor(units)(law)

    def predictor(self, units: Units) -> Callable[[Parameters], np.ndarray]:
        """`predicted` as a function of the law alone, for a search.

        A search finds its slopes by changing one parameter at a time. That leaves most of the sums
        over the cells as they were, so the latest ones are remembered.
        """
        cells, remembered = Cells(units, self._rates, self._widths), functools.lru_cache(maxsize=4)
        learning, weights = remembered(cells.learning), remembered(cells.noise_weights)
        added_noise = remembered(cells.added_noise)

        @remembered
        def noise(q: float, C: float, beta: float) -> np.ndarray:
            return np.asarray((weights(C, beta) * added_noise(q)).sum(-1))

        def predicted(law: Parameters) -> np.ndarray:
            r, h, q, C, beta = map(float, (law.r, law.h, law.q, law.C, law.beta))
            return np.asarray(loss_of_sums(law, learning(r, h), noise(q, C, beta)))

        return predicted

    def beside(self, law: Parameters, units: Units) -> tuple[FittedCurve, ...]:
        """Each curve's losses beside those of the law."""
        ends = np.cumsum([len(curve.steps) for curve in self.curves])[:-1]
        parts = np.split(self.predicted(law, units), ends)
        return tuple(
            FittedCurve(source.name, source.ascent, int(source.steps[-1]), steps, losses, fitted)
            for (source, steps, losses), fitted in zip(self.curves, parts, strict=True)
        )


def solve(points: Points, units: Units, prior: Estimate) -> Estimate:
    """Robust least squares on the logarithms of the losses, with the prior as further residuals.

    The search is over z-scores: the distances from the prior's medians along its principal axes, in
    standard deviations.
    """
    variances, directions = np.linalg.eigh(prior.covariance)
    axes = directions * np.sqrt(np.maximum(variances, 0))
    predicted = points.predictor(units)

    def parameters(z_scores: np.ndarray) -> Parameters:
        return Parameters(*(np.array(prior.medians) * np.exp(axes @ z_scores)).tolist())

    def log_errors(z_scores: np.ndarray) -> np.ndarray:
        return np.log(predicted(parameters(z_scores)) / points.losses)

    def best_fit(noise: float, sample_size: float) -> scipy.optimize.OptimizeResult:
        def residuals(z_scores: np.ndarray) -> np.ndarray:
            # This is the soft L1 loss. SciPy's `loss="soft_l1"` would soften the prior's residuals
            # too, and would soften the errors after they are weighted, where we need it before.
            errors = log_errors(z_scores) / noise
            softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors)))
            return np.append(softened * np.sqrt(sample_size * points.weights), z_scores)

        start = np.zeros(len(variances))
        return scipy.optimize.least_squares(
            residuals, start, bounds=(-8, 8), ftol=1e-6, max_nfev=100
        )

    # A first fit almost ignores the prior. Its error shows how closely the law can follow these
    # runs at best, and that sets the noise for the real fit.
    closest = best_fit(noise=1e-3, sample_size=100 * _EFFECTIVE_SAMPLE_SIZE)
    least_error = points.weights @ np.abs(log_errors(closest.x))
    best = best_fit(np.clip(3 * least_error, *_NOISE_LIMITS), _EFFECTIVE_SAMPLE_SIZE)

    # The Gauss-Newton approximation, turned back from z-scores to logarithms.
    return Estimate(parameters(best.x), axes @ np.linalg.inv(best.jac.T @ best.jac) @ axes.T)


def _cells_of(curve: BinnedCurve) -> tuple[np.ndarray, np.ndarray]:
    """The mean rate and the width of each cell before each point, of shape `[points, cells]`."""
    first_steps, widths = split_into_cells(curve.steps, np.linspace(0, 1, _CELLS + 1))
    fractions = (np.arange(_RATES_PER_CELL) + 0.5) / _RATES_PER_CELL
    sampled_steps = np.floor(first_steps[..., None] + widths[..., None] * fractions)
    return curve.source.rates(sampled_steps).mean(-1), np.asarray(widths)
