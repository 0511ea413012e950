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
from jaxsched._report.findings import Finding
from jaxsched._report.logged_rates import LoggedRates
from jaxsched._report.step_causes import step_causes
from jaxsched._report.survey import value_at
from jaxsched._report.wording import rate, span

_NO_CAUSE = (
    "No usual cause fits: compare the run's peak, warmup and length with these. After cool_down or"
    " reschedule, pass the optimizer's state in place of the schedule."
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
    """What may have led to these rates. A cause that fits exactly rules out those that do not."""
    if not np.isfinite(logged.rates).all():
        return ["The log holds rates that are not finite."]
    if len(logged) == 1:
        return []
    causes = list(scaling(schedule, logged))
    is_constant = np.all(logged.rates == logged.rates[0])
    if is_constant and not causes:
        return [
            "The logged rate never changes: the schedule was stepped only once an epoch or never,"
            " or it restarted on its plateau, or its decay begins later, or the logger writes a"
            " setting."
        ]
    # Each cause has a number that is fitted, so some cause would explain any single wrong rate.
    if np.sum(logged.errors(schedule) > logged.precision) > 1:
        causes += [] if is_constant else step_causes(schedule, logged)
        causes += field_causes(schedule, logged)
    exact = [cause for cause in causes if cause.is_exact]
    return [cause.text for cause in exact or causes]
