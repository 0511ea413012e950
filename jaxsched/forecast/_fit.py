"""From runs to a law."""

import warnings
from typing import Any

import numpy as np

from jaxsched._batches import StudyResult
from jaxsched.forecast._evidence import Evidence, FittedRun
from jaxsched.forecast._formula import Units
from jaxsched.forecast._law import Law
from jaxsched.forecast._runs import as_runs
from jaxsched.forecast._selection import require_enough, select
from jaxsched.forecast._solver import solve
from jaxsched.forecast._studies import runs_of_study

_POOR_FIT = 0.005  # of the loss; a good fit is within a fifth of that
_FLAT = 0.01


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
    notes: list[str] = []
    try:
        if results is not None:
            checked = runs_of_study(runs, results, loss, notes.append)
        elif loss is None:
            checked = as_runs(runs, notes.append)
        else:
            raise TypeError(
                "fit: loss= names a study's measurement. For a log, give it to read_log."
            )
        curves = select(checked, notes.append)
        require_enough(curves, notes.append)
    finally:  # runs that were left out may be the cause of an error
        for note in notes:
            warnings.warn(f"fit: {note}", stacklevel=2)

    units = Units(max(c.run.ascent.peak for c in curves), max(c.run.steps[-1] for c in curves))
    parameters, covariance, fitted = solve(curves, units)
    fitted_runs = tuple(
        FittedRun(run.name, run.ascent, int(run.steps[-1]), steps, losses, law_losses)
        for (run, steps, losses), law_losses in zip(curves, fitted, strict=True)
    )
    if (worst := max(fitted_runs, key=lambda run: run.bias)).bias > _POOR_FIT:
        warnings.warn(
            f"fit: the fit is poor: {worst.name} is {worst.bias:.1%} off the law. Do the runs share"
            " the model, data, batch size and weight decay, and did they follow these schedules?",
            stacklevel=2,
        )
    if np.ptp(np.log(np.concatenate(fitted))) < _FLAT:
        warnings.warn(
            f"fit: the law's losses vary by under {_FLAT:.0%}, which says little about a schedule."
            " Did the runs learn, and is this their loss?",
            stacklevel=2,
        )
    return Law(parameters, covariance, Evidence(fitted_runs))
