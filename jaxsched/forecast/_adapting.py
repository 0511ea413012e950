"""Carrying a law over to a run in progress, which may be of a larger model.

The run's own losses say how high its curve lies and how fast it falls. A plateau cannot show what
a decay will gain, so that is taken from the fitted runs and scaled.
"""

import numpy as np

from jaxsched.forecast._evidence import POOR_FIT, Evidence, Margins
from jaxsched.forecast._formula import Parameters, Units
from jaxsched.forecast._run_so_far import RunSoFar
from jaxsched.forecast._selection import late_rise, select_recent_losses
from jaxsched.forecast._solving import Estimate, Points, solve
from jaxsched.forecast._training_curves import Reporter, curve_of_running

# The ways in which another model's law may differ from the scaled one. Each entry is one standard
# deviation of the logarithms of the parameters that move together.
_DIFFERENCES = [
    {"L0": 1.0},
    {"A": 1.0, "E": -1.0},  # E multiplies A's term, so this leaves the noise as it is
    {"alpha": 0.15},
    {"D": 3.0},
    {"B": 0.3, "E": 0.3},  # the noise, and so what a decay gains
]
# A model whose loss falls more steeply is further from its limit, and gains less from a decay. Its
# noise is scaled by this power of the ratio of the slopes.
_NOISE_BY_STEEPNESS = -0.25
_OTHER_MODEL = 0.05  # losses that are this fraction off the law are surely of another model
_STUCK = 0.005  # a run is stuck if its loss falls by less than this fraction as its steps double


def adapt_to(
    run: object, law: Estimate, evidence: Evidence, report: Reporter
) -> tuple[Estimate, Evidence]:
    """The parameters and the evidence of the law for a run in progress."""
    curve = curve_of_running(run, report)
    recent = select_recent_losses(curve, report)
    points = Points([recent])
    units = _units_for(curve.ascent.peak, points, law.medians, evidence)
    estimate = solve(points, units, _prior_for(points, law, units))
    (fitted,) = points.beside(estimate.medians, units)

    if rise := late_rise(recent):
        report.warn(
            f"the loss of {curve.name} has lately risen by {rise:.1%}, as after a spike or when a"
            " model overfits. The law cannot follow that."
        )
    elif fitted.steps[-1] >= 2 * fitted.steps[0] and np.ptp(np.log(fitted.fitted)) < _STUCK:
        report.warn(
            f"the loss of {curve.name} has stayed near {fitted.losses[-1]:.4g} since step"
            f" {fitted.steps[0]:,.0f}. If it diverged at its start, do not rely on the forecasts."
        )
    elif fitted.bias > POOR_FIT:
        report.warn(
            f"the fit is poor: {curve.name} is {fitted.bias:.1%} off the law. Did it follow this"
            " schedule, with one batch size and one mix of data?"
        )
    # Whatever made the first law doubtful still does.
    margins = Margins.after_fit(fitted.bias, known_error=max(evidence.margins.misfit, 3 * rise))
    is_higher = (evidence.diverged_peak or 0) > 1.01 * curve.ascent.peak
    diverged_peak = evidence.diverged_peak if is_higher else None
    return estimate, Evidence((fitted,), units, margins, diverged_peak, RunSoFar.of(curve))


def _units_for(peak: float, points: Points, law: Parameters, evidence: Evidence) -> Units:
    """The units, with the rates rescaled if the run is of another model.

    Each model has its own range of good peaks. So the peak of another model stands for the nearest
    fitted one, whereas a lower peak of the same model really is lower. The distance of the run's
    losses from the law tells which is the case.
    """
    units = evidence.units
    distance = abs(np.log(_level(points, points.predicted(law, units))))
    factor = peak / np.clip(peak, evidence.lowest_peak, evidence.highest_peak)
    return units._replace(rate=float(units.rate * factor ** min(distance / _OTHER_MODEL, 1)))


def _prior_for(points: Points, law: Estimate, units: Units) -> Estimate:
    """The law scaled to the run's losses, and made less certain."""
    old = law.medians
    predicted = points.predicted(old, units)
    level = _level(points, predicted)
    moments = np.cov(predicted, points.losses / level, aweights=points.weights)
    steepness = np.clip(moments[0, 1] / max(moments[0, 0], 1e-30), 0.2, 5)
    noise = steepness**_NOISE_BY_STEEPNESS
    medians = old._replace(
        L0=old.L0 * level, A=old.A * level, B=old.B * level * noise, E=old.E * noise
    )
    differences = np.array([[each.get(name, 0) for name in old._asdict()] for each in _DIFFERENCES])
    return Estimate(medians, law.covariance + differences.T @ differences)


def _level(points: Points, predicted: np.ndarray) -> float:
    """The typical ratio of the run's losses to the predicted ones."""
    return float(np.exp(points.weights @ np.log(points.losses / predicted)))
