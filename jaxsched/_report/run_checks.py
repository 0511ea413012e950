"""`check` for an optimizer's state: the schedule in force, and the log since it last changed."""

import dataclasses
import warnings
from collections.abc import Callable

import jax

from jaxsched._core import PyTree, Schedule
from jaxsched._logs import Log
from jaxsched._report.findings import Finding
from jaxsched._report.log_checks import log_mismatch
from jaxsched._training import RateHistory, has_groups, rate_histories

_NO_CAUSE = "No usual cause fits: see that the log is this run's, and counts steps as it does."
_ESTIMATED = (
    " This assumes that the updates had about equally many tokens. If they had not, log the rate"
    " against the tokens."
)


def is_optimizer_state(given: object) -> bool:
    """Whether this is a state of optax or a tree with one in it, with or without `scheduled`."""

    def is_named_tuple(part: object) -> bool:
        return isinstance(part, tuple) and hasattr(part, "_asdict")

    parts = jax.tree.leaves(given, is_leaf=lambda part: callable(part) or is_named_tuple(part))
    return any(map(is_named_tuple, parts)) or has_groups(given)


def check_run(
    opt_state: PyTree, log: Log | None, check_schedule: Callable[[Schedule], list[Finding]]
) -> list[Finding]:
    """The findings of every group. A log holds one rate, so it need fit only one of them."""
    histories = rate_histories(opt_state, "check")
    mismatches = {label: _mismatches(history, log) for label, history in histories.items()}
    findings = []
    for label, history in histories.items():
        own = [f for f in check_schedule(history.in_force) if _is_since_the_change(f, history)]
        own += mismatches[label] if all(mismatches.values()) else []
        prefix = f"In group {label!r}: " if len(histories) > 1 else ""
        findings += [dataclasses.replace(f, message=prefix + f.message) for f in own]
    return findings


def _is_since_the_change(finding: Finding, history: RateHistory) -> bool:
    """Before the last change the run followed another schedule, so findings there are void."""
    change, (first, last) = history.first_position, finding.steps
    return (first if finding.kind == "jump" else last) >= change


def _mismatches(history: RateHistory, log: Log | None) -> list[Finding]:
    if log is None:
        return []
    updates = history.as_updates(log.rate_steps)
    # At the step of the change itself, some loggers still write the rate of the update before.
    is_since = (updates >= history.first_update + 1) | (history.first_update == 0)
    if not is_since.any():
        warnings.warn(
            f"check: {log.source} has no rate after update {history.first_update:,}, where the"
            " schedule last changed, so nothing in it was compared. Check again with a later log.",
            stacklevel=2,
        )
        return []
    since = dataclasses.replace(log, rate_steps=updates[is_since], rates=log.rates[is_since])
    note = _ESTIMATED if history.counts_tokens and updates is log.rate_steps else ""
    findings = log_mismatch(history.by_update(), since, _NO_CAUSE)
    return [dataclasses.replace(f, message=f.message + note) for f in findings]
