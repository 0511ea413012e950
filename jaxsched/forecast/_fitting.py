"""`fit`: the law for some runs, and the signs that it does not describe them."""

from typing import Any

import numpy as np

from jaxsched._batches import StudyResult
from jaxsched._files import is_path
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._evidence import POOR_FIT, Evidence, FittedCurve, Margins, mean_bias
from jaxsched.forecast._formula import Parameters, Units
from jaxsched.forecast._law import Law
from jaxsched.forecast._selection import (
    BinnedCurve,
    has_loss_after_decay,
    late_rise,
    require_enough,
    select_losses,
)
from jaxsched.forecast._solving import Estimate, Points, solve
from jaxsched.forecast._study_folders import study_in
from jaxsched.forecast._training_curves import (
    Reporter,
    curves_of_runs,
    curves_of_study,
    reporting,
)

_FLAT_LOSSES = 0.01  # losses that vary by less than this fraction get a warning

# Many sets of parameters fit a few short runs equally well, so a log-normal prior chooses among
# them. These are its medians, and the standard deviations of the logarithms. The medians of L0, A
# and B are fractions of the lowest loss. docs/forecast.md says on which runs they were chosen.
_PRIOR_MEDIANS = Parameters(
    L0=0.8, A=0.1, alpha=0.45, D=0.005, r=0.85, h=6, B=0.1, E=0.28, q=0.55, C=0.5, beta=0.22
)
_PRIOR_SPREADS = Parameters(
    L0=3, A=3, alpha=0.2, D=3, r=0.25, h=0.6, B=3, E=0.45, q=0.2, C=0.8, beta=0.25
)


def fit(runs: Any, results: StudyResult | None = None, *, loss: str | None = None) -> Law:
    """Fit the law to runs that share everything but the schedule. One of them must decay.

    The warmup and the first tenth of a typical run are left out. So is a run that diverged, with a
    warning. It also warns if there is only one schedule, if a run ends far from where its schedule
    does, or if the law does not describe the losses.

    Args:
        runs: a list of runs, the folder of a study with `every=`, or the batch of schedules that
            was given to `study`. Each run in a list is `(schedule, steps, losses)`,
            `(schedule, log)`, or a log with rates. `losses[i]` is the loss after `steps[i]`
            updates. Of a folder, all runs that have finished are fitted.
        results: what `study` returned for that batch, with `every=` set.
        loss: the name of the study's measurement to fit, if it has several.
    """
    if is_path(runs):
        if results is not None:
            raise TypeError("fit: a study's folder holds its results: call fit(folder).")
        runs, results = study_in(runs)
    with reporting("fit") as report:
        stopped: list[Ascent] = []
        if results is not None:
            given, stopped = curves_of_study(runs, results, loss, report)
        elif loss is None:
            given = curves_of_runs(runs, report)
        else:
            raise TypeError(
                "fit: loss= names a study's measurement. For a log, give it to read_log."
            )
        curves, diverged = select_losses(given, report)
        require_enough(curves, report)

        units = Units(
            rate=max(curve.source.ascent.peak for curve in curves),
            steps=float(max(curve.source.steps[-1] for curve in curves)),
        )
        estimate, fitted = _fit_curves(curves, units)
        _warn_of_poor_fit(fitted, report, is_study=results is not None)
        if np.ptp(np.log(np.concatenate([curve.fitted for curve in fitted]))) < _FLAT_LOSSES:
            report.warn(
                f"the law's losses vary by under {_FLAT_LOSSES:.0%}, which says little about a"
                " schedule. Did the runs learn, and is this their loss?"
            )
        margins = Margins.after_fit(
            mean_bias(fitted),
            known_error=max(
                _error_from_overfitting(curves, report),
                _error_from_averaging(curves, units, mean_bias(fitted), report),
            ),
        )
    evidence = Evidence(fitted, units, margins).with_divergence([*stopped, *diverged])
    return Law(*estimate, evidence)


def _fit_curves(
    curves: list[BinnedCurve], units: Units
) -> tuple[Estimate, tuple[FittedCurve, ...]]:
    points = Points(curves)
    lowest = points.losses.min()
    scaled = {name: getattr(_PRIOR_MEDIANS, name) * lowest for name in ("L0", "A", "B")}
    prior = Estimate(_PRIOR_MEDIANS._replace(**scaled), np.diag(np.array(_PRIOR_SPREADS) ** 2))
    medians, covariance = solve(points, units, prior)
    # The prior settles whatever the runs leave open. If they pull the parameters far from it, they
    # are unlike the runs that it was chosen on, and what it settles is less certain.
    z_scores = np.log(np.array(medians) / np.array(prior.medians)) / np.array(_PRIOR_SPREADS)
    widening = max(1, z_scores @ z_scores)  # for language models the sum is about 1 or less
    return Estimate(medians, widening * covariance), points.beside(medians, units)


def _warn_of_poor_fit(fitted: tuple[FittedCurve, ...], report: Reporter, *, is_study: bool) -> None:
    worst = max(fitted, key=lambda curve: curve.bias)
    if worst.bias <= POOR_FIT:
        return
    causes = (
        "The law does not describe losses that overfit, are very noisy or are a running mean, nor"
        " every task other than pretraining a language model."
    )
    if not is_study:  # the runs of a study share everything but the schedule, and did follow it
        causes = (
            "Do the runs share the model, data, batch size and weight decay, and did they follow"
            f" these schedules? {causes}"
        )
    report.warn(f"the fit is poor: {worst.name} is {worst.bias:.1%} off the law. {causes}")


def _error_from_overfitting(curves: list[BinnedCurve], report: Reporter) -> float:
    """The relative error to expect if a run's loss rises at its end, which the law's never does."""
    rises = {curve.source.name: late_rise(curve) for curve in curves}
    name, rise = max(rises.items(), key=lambda item: item[1])
    if rise:
        report.warn(
            f"the loss of {name} rises by {rise:.1%} at its end, as when a model overfits. The law"
            " cannot follow that, so its forecasts for longer runs are too low."
        )
    return 3 * rise  # a longer run overfits more


def _error_from_averaging(
    curves: list[BinnedCurve], units: Units, bias: float, report: Reporter
) -> float:
    """The relative error to expect if the losses are means since the start of the run, or else 0.

    The law fits such means well, though they lag far behind the model's loss. The sign is that it
    also fits the losses that they would be the means of. For true losses, undoing a mean that was
    never taken gives nonsense, which the law fits many times worse.
    """
    undone, gaps = [], []
    for source, steps, means in curves:
        if len(steps) > 1:
            losses = np.diff(steps * means) / np.diff(steps)
            undone.append(BinnedCurve(source, ((steps[1:] + steps[:-1]) / 2).round(), losses))
            gaps.append(1 - losses[-1] / means[-1])
    is_plausible = all(curve.losses.min() > 0 for curve in undone) and any(
        map(has_loss_after_decay, undone)
    )
    if not is_plausible or (gap := float(np.median(gaps))) < _FLAT_LOSSES:
        return 0
    if mean_bias(_fit_curves(undone, units)[1]) > min(2 * bias, POOR_FIT):
        return 0
    report.warn(
        "the losses look like a running mean since the start of each run, about"
        f" {gap:.0%} above the model's own loss. Fit a loss that is not averaged over the run."
    )
    return gap
