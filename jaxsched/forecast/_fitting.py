"""`fit`: finding the law's most probable parameters, and how uncertain they are."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxsched._batches import StudyResult
from jaxsched.forecast._evidence import Evidence, FittedCurve
from jaxsched.forecast._formula import Parameters, Units, loss_of_cells, split_into_cells
from jaxsched.forecast._law import Law
from jaxsched.forecast._selection import BinnedCurve, require_enough, select_losses
from jaxsched.forecast._training_curves import curves_of_runs, curves_of_study

_POOR_FIT = 0.005  # a bias above this fraction of the loss gets a warning; a good fit has 0.001
_FLAT_LOSSES = 0.01  # so do losses that vary by less than this fraction

# Many sets of parameters fit a few short runs equally well, so a log-normal prior chooses among
# them. These are its medians, and the standard deviations of the logarithms. The medians of L0, A
# and B are fractions of the lowest loss.
_PRIOR_MEDIANS = Parameters(
    L0=0.8, A=0.1, alpha=0.45, D=0.005, r=0.8, h=2, B=0.1, q=0.7, C=0.03, beta=0.4
)
_PRIOR_SPREADS = Parameters(L0=3, A=3, alpha=0.2, D=3, r=0.2, h=0.6, B=3, q=0.2, C=2, beta=0.6)

# The law's errors are nearly the same from one step to the next. So, against the prior, all the
# losses together count as only this many independent measurements.
_EFFECTIVE_SAMPLE_SIZE = 6
_NOISE_LIMITS = (1e-4, 2e-3)  # the least and the most error to assume in the logarithm of a loss
_CELLS = 128
_RATES_PER_CELL = 16  # a cell's rate is the mean of this many samples


def fit(runs: Any, results: StudyResult | None = None, *, loss: str | None = None) -> Law:
    """Fit the law to runs that share everything but the schedule. One of them must decay.

    Early losses and diverged runs are left out. It warns of those runs, of one run alone, and of a
    poor fit.

    Args:
        runs: a list, each `(schedule, steps, losses)`, `(schedule, log)`, or a log with rates.
            `losses[i]` is the loss after `steps[i]` updates. Or else the batch of a study.
        results: what `study` returned for that batch, with `every=` set.
        loss: the name of the study's measurement to fit, if it has several.
    """
    messages: list[str] = []
    try:
        if results is not None:
            given = curves_of_study(runs, results, loss, messages.append)
        elif loss is None:
            given = curves_of_runs(runs, messages.append)
        else:
            raise TypeError(
                "fit: loss= names a study's measurement. For a log, give it to read_log."
            )
        curves = select_losses(given, messages.append)
        require_enough(curves, messages.append)
    finally:  # warn before an error too, since its cause may be that runs were left out
        for message in messages:
            warnings.warn(f"fit: {message}", stacklevel=2)

    solution = _solve(curves)
    fitted_curves = tuple(
        FittedCurve(source.name, source.ascent, int(source.steps[-1]), steps, losses, fitted)
        for (source, steps, losses), fitted in zip(curves, solution.fitted, strict=True)
    )
    worst = max(fitted_curves, key=lambda curve: curve.bias)
    if worst.bias > _POOR_FIT:
        warnings.warn(
            f"fit: the fit is poor: {worst.name} is {worst.bias:.1%} off the law. Do the runs share"
            " the model, data, batch size and weight decay, and did they follow these schedules?",
            stacklevel=2,
        )
    if np.ptp(np.log(np.concatenate(solution.fitted))) < _FLAT_LOSSES:
        warnings.warn(
            f"fit: the law's losses vary by under {_FLAT_LOSSES:.0%}, which says little about a"
            " schedule. Did the runs learn, and is this their loss?",
            stacklevel=2,
        )
    return Law(solution.parameters, solution.covariance, Evidence(fitted_curves))


class _Solution(NamedTuple):
    parameters: Parameters
    covariance: np.ndarray  # of the parameters' logarithms
    fitted: list[np.ndarray]  # for each curve, the law's losses at its steps


def _solve(curves: list[BinnedCurve]) -> _Solution:
    """Robust least squares on the logarithms of the losses, with the prior as further residuals.

    The search is over z-scores: each parameter's distance from its prior median, in prior standard
    deviations.
    """
    units = Units(
        rate=max(curve.source.ascent.peak for curve in curves),
        steps=max(curve.source.steps[-1] for curve in curves),
    )
    rates, widths = map(np.concatenate, zip(*map(_cells_of, curves), strict=True))
    losses = np.concatenate([curve.losses for curve in curves])
    # Every run has the same total weight. Within a run the weights grow with the square of the
    # step, because the late losses say the most about a longer run.
    weights = np.concatenate([c.steps**2 / np.sum(c.steps**2) for c in curves]) / len(curves)

    scaled = {name: getattr(_PRIOR_MEDIANS, name) * losses.min() for name in ("L0", "A", "B")}
    medians, spreads = np.array(_PRIOR_MEDIANS._replace(**scaled)), np.array(_PRIOR_SPREADS)
    log_medians = np.log(medians)

    def parameters(z_scores: np.ndarray) -> Parameters:
        return Parameters(*np.exp(log_medians + spreads * z_scores).tolist())

    def log_errors(z_scores: np.ndarray) -> np.ndarray:
        return np.log(loss_of_cells(parameters(z_scores), units, rates, widths).loss / losses)

    def best_fit(noise: float, sample_size: float) -> scipy.optimize.OptimizeResult:
        def residuals(z_scores: np.ndarray) -> np.ndarray:
            # This is the soft L1 loss. SciPy's `loss="soft_l1"` would soften the prior's residuals
            # too, and would soften the errors after they are weighted, where we need it before.
            errors = log_errors(z_scores) / noise
            softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors)))
            return np.append(softened * np.sqrt(sample_size * weights), z_scores)

        start = np.zeros(len(log_medians))
        return scipy.optimize.least_squares(
            residuals, start, bounds=(-8, 8), ftol=1e-6, max_nfev=100
        )

    # A first fit almost ignores the prior. Its error shows how closely the law can follow these
    # runs at best, and that sets the noise for the real fit.
    closest = best_fit(noise=1e-3, sample_size=100 * _EFFECTIVE_SAMPLE_SIZE)
    least_error = weights @ np.abs(log_errors(closest.x))
    best = best_fit(np.clip(3 * least_error, *_NOISE_LIMITS), _EFFECTIVE_SAMPLE_SIZE)

    # The Gauss-Newton approximation, scaled back from z-scores to logarithms.
    covariance = np.linalg.inv(best.jac.T @ best.jac) * np.outer(spreads, spreads)
    curve_ends = np.cumsum([len(curve.steps) for curve in curves])[:-1]
    fitted = np.split(losses * np.exp(log_errors(best.x)), curve_ends)
    return _Solution(parameters(best.x), covariance, fitted)


def _cells_of(curve: BinnedCurve) -> tuple[np.ndarray, np.ndarray]:
    """The mean rate and the width of each cell before each point, of shape `[points, cells]`."""
    first_steps, widths = split_into_cells(curve.steps, np.linspace(0, 1, _CELLS + 1))
    fractions = (np.arange(_RATES_PER_CELL) + 0.5) / _RATES_PER_CELL
    sampled_steps = np.floor(first_steps[..., None] + widths[..., None] * fractions)
    return curve.source.rates(sampled_steps).mean(-1), np.asarray(widths)
