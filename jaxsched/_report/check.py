"""Looking for the mistakes that otherwise show only after the run."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import get_args

import numpy as np

from jaxsched._core import Schedule, ScheduleLike, batch_size, brief, suggest
from jaxsched._logs import Log, read_log
from jaxsched._report import wording
from jaxsched._report.arguments import as_concrete_schedule, as_total_steps
from jaxsched._report.epochs import short_cycles, zero_start
from jaxsched._report.extent import Extent
from jaxsched._report.finding import Finding, FindingKind
from jaxsched._report.heights import above_the_peak
from jaxsched._report.jumps import unexpected_jumps
from jaxsched._report.mismatch import mismatch
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import Survey
from jaxsched._report.timing import ends_early, idles


def check(
    schedule: ScheduleLike,
    total_steps: float | None = None,
    *,
    log: Log | str | os.PathLike[str] | None = None,
    accept: str | Iterable[str] = (),
) -> list[Finding]:
    """The likely mistakes in a run of `total_steps`, each with `.kind`, `.steps` and `.message`.

    It finds a run that ends before the peak or the decay does, or that idles at zero or at a floor;
    a ratio typed as a rate; epochs taken for steps; a jump; and a negative or non-finite value.

    Args:
        schedule: a schedule, a function of the step, or a batch, of which every item is checked.
        total_steps: the length of the run; by default the schedule's field of that name. Without
            either, what depends on the length is not checked.
        log: the log of a run, from `read_log` or as a path. Its rates must be the schedule's.
        accept: the kinds of finding that you mean, which are left out.

    >>> schedule = js.WarmupCosine(peak_value=3e-4, warmup_steps=100, total_steps=900)
    >>> js.check(schedule, total_steps=900)
    []
    >>> [(finding.kind, finding.steps) for finding in js.check(schedule, total_steps=1000)]
    [('over-early', (900, 999))]
    >>> js.check(schedule, total_steps=1000, accept="over-early")
    []
    """
    schedule = as_concrete_schedule(schedule, "check")
    total_steps = as_total_steps(total_steps, "check")
    log = None if log is None else _as_log_with_rates(log)
    accepted = _as_kinds(accept)
    if not batch_size(schedule):
        return _check_one(schedule, total_steps, log, accepted)
    return [
        dataclasses.replace(finding, message=f"{label}: {finding.message}")
        for label, run in wording.labelled_runs(schedule)
        for finding in _check_one(run, total_steps, log, accepted)
    ]


def _as_log_with_rates(given: object) -> Log:
    if isinstance(given, str | os.PathLike):
        return read_log(given, loss=False)
    if not isinstance(given, Log):
        raise TypeError(f"check: log={brief(given)} is neither a path nor a result of read_log.")
    if not len(given.rates):
        raise ValueError(f"check: {given.source} has no rates. Name them: read_log(rate=...).")
    return given


def _as_kinds(given: str | Iterable[str]) -> list[str]:
    kinds = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for kind in kinds:
        if kind not in (known := get_args(FindingKind)):
            raise ValueError(f"check: {brief(kind)} is no kind of finding. {suggest(kind, known)}")
    return kinds


def _check_one(
    schedule: Schedule, total_steps: int | None, log: Log | None, accepted: list[str]
) -> list[Finding]:
    def unaccepted(*findings: Finding) -> list[Finding]:
        return [finding for finding in findings if finding.kind not in accepted]

    extent = Extent.of(schedule)
    total_steps = total_steps or extent.own_steps
    survey = Survey.of(schedule, total_steps or extent.shown_steps)
    findings = unaccepted(*_bad_values(survey))
    if not findings and not np.isnan(survey.values).any():
        segments = find_segments(survey)
        findings = unaccepted(*above_the_peak(survey, segments))
        if not findings:  # peaks and floors mean little among values like those
            findings = list(zero_start(survey))
            start = findings[0].steps[1] + 1 if findings else 0
            if total_steps:
                findings += ends_early(survey, extent, segments)
                findings += idles(survey, extent, segments, start)
                findings += short_cycles(survey, segments)
    findings += unexpected_jumps(survey)
    findings += mismatch(schedule, log) if log else ()
    return sorted(unaccepted(*findings), key=lambda finding: finding.steps)


def _bad_values(survey: Survey) -> Iterator[Finding]:
    if (flagged := np.isnan(survey.values)).any():
        span = survey.span_of(flagged, np.isnan)
        yield Finding(
            span,
            f"The value is not finite {wording.span(*span)}. Look for a division by zero, an"
            " overflow, or a root or logarithm of a negative number.",
            "not-finite",
        )
    if (flagged := survey.values < 0).any():
        span = survey.span_of(flagged, lambda values: values < 0)
        yield Finding(
            span,
            f"The value is negative {wording.span(*span)}, down to"
            f" {wording.rate(survey.extreme(sign=-1)[1])}, which climbs the loss. End the decay"
            " at 0, or use Clip(schedule, min_value=0).",
            "negative",
        )
