"""`check`: its arguments, and the order in which the checks run.

The checks themselves are in `value_checks`, `length_checks` and `log_checks`.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

import numpy as np

from jaxsched._core import PyTree, Schedule, ScheduleLike, batch_size, brief, suggest
from jaxsched._files import PathLike, is_path
from jaxsched._logs import Log, read_log
from jaxsched._report.extent import Extent
from jaxsched._report.findings import Finding, FindingKind
from jaxsched._report.length_checks import (
    all_warmup,
    climbs_back,
    ends_early,
    first_epoch_at_zero,
    idles,
    short_cycles,
)
from jaxsched._report.log_checks import log_mismatch
from jaxsched._report.report_arguments import as_concrete_schedule, as_total_steps, schedules_in
from jaxsched._report.run_checks import check_run, is_optimizer_state
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import Survey
from jaxsched._report.value_checks import above_the_peak, invalid_values, no_decay, unexpected_jumps
from jaxsched._report.wording import labelled_runs


def check(
    schedule: ScheduleLike | PyTree,
    total_steps: float | None = None,
    *,
    log: Log | PathLike | None = None,
    accept: FindingKind | Iterable[FindingKind] = (),
) -> list[Finding]:
    """Look for likely mistakes in a schedule, and return a `Finding` for each.

    A sound schedule gives an empty list. `check` reports:

    - a run that ends before the peak, or before the end of the decay;
    - a warmup that fills the run, a decay that ends at its peak, and a cosine that climbs back;
    - a run that spends many of its steps at zero, or at its lowest value;
    - a ratio given as a rate, such as `end_value=0.1` beside `peak_value=3e-4`;
    - a number of epochs given as a number of steps;
    - a jump that looks unintended, and a value that is negative or not finite.

    If a value is negative, not finite or far above the peak, `check` reports that and does not
    compare the schedule with the run's length. Fix the value, and check again.

    Args:
        schedule: a schedule, a function of the step, or a batch, of which every schedule is
            checked. It may be a dict as `grid` takes or returns it, whose plain values are passed
            over. It may also be the state of an optimizer from `scheduled`. That run is checked
            from the step at which its schedule last changed.
        total_steps: the number of steps that your loop runs. By default it is the schedule's
            `total_steps` or the end of its `Cooldown`, even inside a combination such as
            `2 * cosine`. If the schedule has neither, its length is not checked.
        log: the log of a run, as a path or from `read_log`. If its rates are not the schedule's,
            the finding names each usual cause that explains all of them. If a dict or an optimizer
            holds several schedules, the log has to match only one.
        accept: the kinds of finding that you intend, such as "over-early". They are left out.

    >>> schedule = js.WarmupCosine(peak_value=3e-4, warmup_steps=100, total_steps=900)
    >>> js.check(schedule, total_steps=900)
    []
    >>> [(finding.kind, finding.steps) for finding in js.check(schedule, total_steps=1000)]
    [('over-early', (900, 999))]
    >>> js.check(schedule, total_steps=1000, accept="over-early")
    []
    """
    total_steps = as_total_steps(total_steps, "check")
    log = None if log is None else _as_log_with_rates(log)
    accepted = _as_kinds(accept)
    if is_optimizer_state(schedule):
        found = check_run(schedule, log, lambda one: _check_one(one, total_steps, None, accepted))
        return _without(accepted, found)
    if isinstance(schedule, Mapping):
        return _check_named(schedules_in(schedule, "check"), total_steps, log, accepted)
    return _check_each(as_concrete_schedule(schedule, "check"), total_steps, log, accepted)


def _check_named(
    named: Mapping[str, Schedule], total_steps: int | None, log: Log | None, accepted: list[str]
) -> list[Finding]:
    """The findings of a dict's schedules. If there are several, each message names its own."""
    found = {name: _check_each(one, total_steps, log, accepted) for name, one in named.items()}
    if len(named) == 1:
        return found.popitem()[1]
    # A log holds one rate. If that is the learning rate's, the weight decay is not at fault.
    mismatched = [name for name in named if any(it.kind == "log" for it in found[name])]
    return [
        dataclasses.replace(finding, message=f"In {name!r}: {finding.message}")
        for name, findings in found.items()
        for finding in findings
        if finding.kind != "log" or len(mismatched) == len(named)
    ]


def _check_each(
    schedule: Schedule, total_steps: int | None, log: Log | None, accepted: list[str]
) -> list[Finding]:
    """The findings of a schedule, or of each schedule in a batch."""
    if not batch_size(schedule):
        return _check_one(schedule, total_steps, log, accepted)
    return [
        dataclasses.replace(finding, message=f"{label}: {finding.message}")
        for label, one in labelled_runs(schedule)
        for finding in _check_one(one, total_steps, log, accepted)
    ]


def _as_log_with_rates(given: object) -> Log:
    if is_path(given):
        return read_log(given, loss=False)
    if not isinstance(given, Log):
        raise TypeError(f"check: log={brief(given)} is neither a path nor a result of read_log.")
    if not len(given.rates):
        raise ValueError(f"check: {given.source} has no rates. Name them: read_log(rate=...).")
    return given


def _as_kinds(given: str | Iterable[str]) -> list[str]:
    kinds = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known = get_args(FindingKind)
    for kind in kinds:
        if kind not in known:
            raise ValueError(f"check: {brief(kind)} is no kind of finding. {suggest(kind, known)}")
    return kinds


def _check_one(
    schedule: Schedule, total_steps: int | None, log: Log | None, accepted: list[str]
) -> list[Finding]:
    """The findings of a single schedule, in the order of their steps."""
    extent = Extent.of(schedule)
    # The step at which a `Ramp` comes down is not stated as the run's length, and another factor
    # may go on after it. So the schedule is not held to it, and later values are checked too.
    run_length = total_steps or (extent.own_steps if extent.states_its_length else None)
    survey = Survey.of(schedule, run_length or max(extent.shown_steps, extent.last_boundary))
    findings = [
        *_values_then_lengths(survey, extent, accepted, knows_length=run_length is not None),
        *unexpected_jumps(survey),
        *(log_mismatch(schedule, log) if log else ()),
    ]
    return sorted(_without(accepted, findings), key=lambda finding: finding.steps)


def _values_then_lengths(
    survey: Survey, extent: Extent, accepted: list[str], *, knows_length: bool
) -> Iterator[Finding]:
    """The findings on wrong values or, if there are none, the findings on length.

    The checks on length look for the peak and the floor, which wrong values would misplace.
    """
    invalid = _without(accepted, invalid_values(survey))
    if invalid or np.isnan(survey.values).any():  # NaNs stop the checks even if they are accepted
        yield from invalid
        return
    segments = find_segments(survey)
    if too_high := _without(accepted, above_the_peak(survey, segments)):
        yield from too_high
        return
    zero_start = list(first_epoch_at_zero(survey))
    yield from zero_start
    yield from no_decay(survey, extent)
    if knows_length:
        after_zero_start = zero_start[0].steps[1] + 1 if zero_start else 0
        # `or` keeps one mistake from being reported twice.
        too_short = list(ends_early(survey, extent, segments))
        yield from too_short or all_warmup(survey, extent, segments)
        yield from idles(survey, extent, segments, after_zero_start)
        yield from list(short_cycles(survey, segments)) or climbs_back(survey, segments)


def _without(kinds: list[str], findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.kind not in kinds]
