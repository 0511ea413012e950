"""The check of a log: whether its rates are the schedule's, and if not, what explains them.

A wrong cause sends the user on a search for a bug that is not there, so it is worse than none. A
cause is named only if it gives every logged rate, and then so is every other cause that does. The
causes are fitted in `step_causes` and `field_causes`.
"""

from collections.abc import Iterator

import numpy as np

from jaxsched._core import Schedule
from jaxsched._logs import Log
from jaxsched._report.field_causes import field_causes, scaling
from jaxsched._report.findings import Cause, Finding
from jaxsched._report.logged_rates import LoggedRates
from jaxsched._report.step_causes import step_causes
from jaxsched._report.survey import value_at
from jaxsched._report.wording import rate, span

_NO_CAUSE = (
    "No usual cause fits: compare the run's peak, warmup and length with these. After cool_down or"
    " reschedule, pass the optimizer's state in place of the schedule."
)
_NEVER_CHANGES = (
    "The logged rate never changes: the schedule was stepped only once an epoch or never, or it"
    " restarted on its plateau, or its decay begins later, or the logger writes a setting."
)


def log_mismatch(schedule: Schedule, log: Log, no_cause: str = _NO_CAUSE) -> Iterator[Finding]:
    """A finding if any logged rate is not the schedule's, with the likely causes."""
    logged = LoggedRates.of(log.rate_steps, log.rates)
    if not len(missed := logged.misses(schedule)):
        return
    first, last = (int(step) for step in logged.steps[missed[[0, -1]]])
    causes = " Or else: ".join(_causes(schedule, logged))
    yield Finding(
        (first, last),
        f"{len(missed):,} of the {len(logged):,} rates in {log.source} are not the schedule's,"
        f" {span(first, last)}. The first is {rate(logged.rates[missed[0]])} in place of"
        f" {rate(value_at(schedule, first))}. " + (causes or no_cause),
        "log",
    )


def _causes(schedule: Schedule, logged: LoggedRates) -> list[str]:
    """A sentence or two on each thing that may have led to these rates."""
    if not np.isfinite(logged.rates).all():
        return ["The log holds rates that are not finite."]
    if len(logged) == 1:
        return []
    causes = _best_fitting(schedule, logged) if logged.rates.any() else []
    if not causes and logged.is_constant:
        return [_NEVER_CHANGES]
    # Rates such as 0.0001 and 0.0002 look coarsely rounded, and then many causes fit. They may
    # just as well be exact, and a cause that gives them exactly is no coincidence.
    if len(causes) > 1 and logged.looks_coarse:
        sharper = _best_fitting(schedule, logged.unrounded())
        causes = [cause for cause in sharper if cause.is_exact] or causes
    return [cause.text for cause in causes]


def _best_fitting(schedule: Schedule, logged: LoggedRates) -> list[Cause]:
    """The causes that fit exactly or, if there are none, those that come close."""
    causes = list(scaling(schedule, logged))
    if logged.is_constant and not causes:
        return []
    # Each cause has a number that is fitted, so some cause would explain any single wrong rate.
    if np.sum(logged.errors(schedule) > logged.precision) > 1:
        causes += [] if logged.is_constant else step_causes(schedule, logged)
        causes += field_causes(schedule, logged)
    return [cause for cause in causes if cause.is_exact] or causes
