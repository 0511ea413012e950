"""Checking what `fit` and `adapt` are given, and making a `TrainingCurve` of each run.

A run may come as `(schedule, steps, losses)`, as `(schedule, log)`, as a log that has rates, or as
a row of a study.
"""

import contextlib
import dataclasses
import functools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxsched._batches import StudyResult, as_batch, column_name
from jaxsched._core import (
    PyTree,
    Schedule,
    batch_size,
    brief,
    is_key,
    is_record,
    length_of,
    suggest,
)
from jaxsched._logs import Log, is_held_out
from jaxsched._report import LoggedRates, as_concrete_schedule, check, labelled_runs, values_at
from jaxsched.forecast._ascent import Ascent, RateFunction, corners_of
from jaxsched.forecast._step_counting import counts_from_one

_ACCEPTED_FORMS = "(schedule, steps, losses), (schedule, log), or a log with rates"
# Logged rates get a warning if their rounding error may be above this fraction of their peak. Rates
# with two significant digits pass.
_COARSEST_ROUNDING = 0.06

# The usual keys, in a study's dict of runs, of the learning rate and of a random seed.
_RATE_KEY = re.compile(r"(^|\.)(learning_rate|lr|schedule)$")
_SEED_KEY = re.compile(r"seed|(^|[._])(key|rng)$")


@dataclasses.dataclass
class Reporter:
    """Collects warnings and makes errors, each of which begins with the name of the public call."""

    caller: str
    messages: list[str] = dataclasses.field(default_factory=list)

    def warn(self, message: str) -> None:
        self.messages.append(f"{self.caller}: {message}")

    def error(self, message: str, kind: type[Exception] = ValueError) -> Exception:
        return kind(f"{self.caller}: {message}")


@contextlib.contextmanager
def reporting(caller: str) -> Iterator[Reporter]:
    """Give the collected warnings at the end, and before an error too, as they may explain it."""
    report = Reporter(caller)
    try:
        yield report
    finally:
        for message in report.messages:
            warnings.warn(message, stacklevel=4)  # past contextlib and the public call


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingCurve:
    """The rates that one run used, and the losses that were measured."""

    name: str
    rates: RateFunction
    corners: np.ndarray  # the steps at which the rates may have a sharp peak
    steps: np.ndarray  # ascending, without repeats
    losses: np.ndarray  # positive and finite
    not_finite_from: float | None  # if the run ended in NaN or infinity, where that part was cut
    updates: int  # how many the run is known to have made
    has_logged_rates: bool = False  # True if the rates are a log's, and not a schedule's

    @functools.cached_property
    def ascent(self) -> Ascent:
        return Ascent.of_rates(
            self.rates, self.corners, self.not_finite_from or max(self.steps[-1], 1)
        )


def curves_of_runs(runs: object, report: Reporter) -> list[TrainingCurve]:
    """The curves of a list of runs, or of a single one."""
    if isinstance(runs, Log) or (isinstance(runs, tuple) and runs and callable(runs[0])):
        runs = [runs]
    if not isinstance(runs, Iterable) or isinstance(runs, Mapping):
        raise TypeError(
            f"fit: runs={brief(runs)} is not a list of runs, each {_ACCEPTED_FORMS}. For a study,"
            " call fit(batch, result) or fit(folder)."
        )
    listed = list(runs)
    curves = [_curve_of_run(f"run {index}", run, report) for index, run in enumerate(listed)]
    for run, curve in zip(listed, curves, strict=True):
        _check_axis(run, curve, report, is_over=curve.not_finite_from is None)

    logs = [run if isinstance(run, Log) else run[1] for run in listed]
    sources = {log.loss_name: log.source for log in logs if isinstance(log, Log) and log.loss_name}
    if len(set(map(is_held_out, sources))) > 1:
        found = ", ".join(f"{name!r} in {source}" for name, source in sources.items())
        report.warn(f"the logs mix training and validation losses: {found}. Name the same in each.")
    return curves


def curve_of_running(run: Any, report: Reporter) -> TrainingCurve:
    """The curve of a run in progress."""
    curve = _curve_of_run("the run", run, report)
    _check_axis(run, curve, report, is_over=False)
    return curve


def curves_of_study(
    batch: PyTree, result: StudyResult, loss_name: str | None, report: Reporter
) -> tuple[list[TrainingCurve], list[Ascent]]:
    """The curves of a study's runs that trained to their end, and the ascents of the others."""
    if not isinstance(result, StudyResult):
        raise TypeError(f"fit: results={brief(result)} is not what jaxsched.study returns.")
    if not len(result.steps):
        raise ValueError("fit: the study has no curves: run it with every=, to measure on the way.")
    schedules = labelled_runs(_learning_rates_of_study(as_batch(batch, "fit", "runs")[0]))
    final_losses, losses = _losses_of_study(result, loss_name)
    if len(schedules) != len(losses):
        raise ValueError(f"fit: the batch has {len(schedules)} runs, but the study {len(losses)}.")
    curves, stopped = [], []
    for row, (label, schedule) in enumerate(schedules):
        name = label if label == f"run {row}" else f"run {row} ({label})"
        if not np.isfinite(final_losses[row]):
            report.warn(f"{name} is left out: it diverged or was stopped.")
            stopped.append(Ascent.of(schedule, result.steps[-1]))
            continue
        measured = np.isfinite(losses[row])
        points = dict(zip(result.steps[measured], losses[row, measured], strict=True))
        if not np.isclose(losses[row, measured][-1:], final_losses[row], 1e-6, 0).any():
            # Older results have no point at a run's end unless `every` divides its length.
            end, last = float(length_of(schedule).updates), max(points, default=0)
            if last < end < last + result.steps[0]:
                points[end] = final_losses[row]
            else:
                report.warn(f"the final loss of {name} is left out: its step is not known.")
        if points:
            curves.append(
                _curve_with_schedule(name, schedule, list(points), list(points.values()), report)
            )
    return curves, stopped


def _curve_of_run(name: str, run: Any, report: Reporter) -> TrainingCurve:
    match run:
        case Log() as log:
            rates, corners = _interpolate_logged_rates(log, report)
            curve = _checked_curve(log.source, rates, corners, log.steps, log.losses, report)
            curve = dataclasses.replace(curve, has_logged_rates=True)
        case (schedule, Log() as log):
            curve = _curve_with_schedule(log.source, schedule, log.steps, log.losses, report)
            for finding in check(schedule, log=log) if len(log.rates) else ():
                if finding.kind == "log":  # the logged rates are not the schedule's
                    report.warn(f"{finding.message} The fit goes by the schedule.")
        case (schedule, steps, losses):
            return _curve_with_schedule(name, schedule, steps, losses, report)
        case _:
            raise report.error(
                f"{name} is {brief(run)}: give {_ACCEPTED_FORMS}. Read files with read_log.",
                TypeError,
            )
    # A log may have rates beyond its last loss.
    return dataclasses.replace(curve, updates=int(log.rate_steps.max(initial=curve.updates)))


def _check_axis(run: Any, curve: TrainingCurve, report: Reporter, *, is_over: bool) -> None:
    """Warn if a run's steps do not fit its schedule, as when they count epochs.

    A log's rates are better evidence, and are compared with the schedule elsewhere.
    """
    if isinstance(run, Log) or (isinstance(run[1], Log) and len(run[1].rates)):
        return
    length, last = length_of(as_concrete_schedule(run[0], report.caller)), curve.steps[-1]
    end = float(length.updates) if length.is_stated else np.nan
    problem = f"{curve.name} ends at step {last:,.0f}, but its schedule"
    fix = "multiply them by the updates in each, or give read_log updates_per_step=."
    if last > 1.05 * end + 1:
        report.warn(
            f"{problem} at {end:,.0f}. If its steps count micro-batches or calls of a logger, {fix}"
        )
    elif is_over and last < 0.55 * end:  # the least factor, 2, makes a run look half as long
        report.warn(
            f"{problem} at {end:,.0f}. That is fine if it stopped early. If its steps count epochs"
            f" or calls of a logger, {fix}"
        )
    elif is_over and Ascent.of_rates(curve.rates, curve.corners, 2 * last + 1).warmup_steps > last:
        report.warn(
            f"{problem} has yet to reach its peak. If its steps count epochs or calls of a logger,"
            f" {fix}"
        )


def _curve_with_schedule(
    name: str, given: object, steps: object, losses: object, report: Reporter
) -> TrainingCurve:
    schedule = as_concrete_schedule(given, f"{report.caller}: {name}")
    if batch_size(schedule) is not None:
        raise report.error(f"{name} has a batch of schedules: give one, from unstack(batch).")
    rates = functools.partial(values_at, schedule)
    return _checked_curve(name, rates, corners_of(schedule), steps, losses, report)


def _checked_curve(
    name: str,
    rates: RateFunction,
    corners: np.ndarray,
    given_steps: object,
    given_losses: object,
    report: Reporter,
) -> TrainingCurve:
    """Check the steps and losses, sort them, and cut off a tail of losses that are not finite."""
    steps = _as_vector(given_steps, f"the steps of {name}", report)
    losses = _as_vector(given_losses, f"the losses of {name}", report)
    if len(steps) != len(losses):
        raise report.error(
            f"{name} has {len(steps):,} steps but {len(losses):,} losses: give one for each."
        )
    if not len(steps):
        raise report.error(f"{name} has no losses.")
    bad_steps = steps[~((steps >= 0) & (steps <= 2**53) & (steps == steps.round()))]
    if bad_steps.size:
        raise report.error(f"{name} has the step {bad_steps[0]:g}, which is no count of updates.")

    # A run that restarted from a checkpoint records some steps twice. The later record counts.
    steps, index_from_end = np.unique(steps[::-1], return_index=True)
    losses = losses[::-1][index_from_end]

    not_finite_from, finite = None, np.flatnonzero(np.isfinite(losses))
    if len(finite) and (end := finite[-1] + 1) < len(steps):
        steps, losses, not_finite_from = steps[:end], losses[:end], steps[end]
    is_bad = ~(np.isfinite(losses) & (losses > 0))
    if is_bad.any():
        raise report.error(
            f"{name} has the loss {losses[is_bad][0]:g} at step {steps[is_bad][0]:,.0f}, but"
            " losses must be positive and finite."
        )
    return TrainingCurve(name, rates, corners, steps, losses, not_finite_from, int(steps[-1]))


def _as_vector(given: object, what: str, report: Reporter) -> np.ndarray:
    try:
        if (array := np.asarray(given, np.float64)).ndim == 1:
            return array
    except (TypeError, ValueError):
        pass
    raise report.error(f"{what} are {brief(given)}, not a list of numbers.", TypeError)


def _interpolate_logged_rates(log: Log, report: Reporter) -> tuple[RateFunction, np.ndarray]:
    """The rates of a run that has no schedule, and the schedule's steps at which they are known.

    They are interpolated linearly between those. If the log starts after step 0, the rate is taken
    to have warmed up from 0 until then.
    """
    steps, rates, fix = log.rate_steps, log.rates, "Give its schedule with it."
    if len(steps) < 2:
        raise report.error(f"{log.source} has no learning rates to go by. {fix}")
    # The rates may be missing at either end, but for no longer than they are between records.
    longest_gap = max(2 * np.percentile(np.diff(steps), 90), 0.01 * steps[-1])
    last = log.steps.max(initial=0)
    if steps[0] > longest_gap or last - steps[-1] > longest_gap:
        raise report.error(
            f"{log.source} has learning rates from step {steps[0]:,} to {steps[-1]:,}, but the"
            f" law needs them from 0 to {last:,}. {fix}"
        )
    logged = LoggedRates.of(steps, rates)
    if logged.tolerance.max() > _COARSEST_ROUNDING * np.abs(rates).max():
        report.warn(f"the rates of {log.source} look too coarsely rounded to go by. {fix}")
    steps = known = steps - 1 if counts_from_one(logged) else steps
    if steps[0] > 0:
        steps, rates = np.append(0, steps), np.append(0, rates)
    return lambda wanted: np.interp(wanted, steps, rates), known


def _learning_rates_of_study(batch: PyTree) -> Schedule:
    """Find the learning rate among a study's settings, and check that only it and seeds vary."""
    settings = _by_column_name(batch)
    schedules = [name for name, setting in settings.items() if is_record(setting)]
    candidates = schedules if len(schedules) == 1 else list(filter(_RATE_KEY.search, schedules))
    if len(candidates) != 1:
        raise ValueError(
            f"fit: the learning rate is unclear among the schedules {schedules}: give one, and only"
            " one, the key 'learning_rate'."
        )
    learning_rates = settings.pop(candidates[0])
    for name, setting in settings.items():
        if is_key(setting) or _SEED_KEY.search(name):
            continue
        if any(np.any(leaf != leaf[:1]) for leaf in map(np.asarray, jax.tree.leaves(setting))):
            raise ValueError(
                f"fit: the runs differ in {name}, but one law holds only for runs that share all"
                " but the learning rate and the seed. Fit each group as a list of (schedule, steps,"
                " losses)."
            )
    return learning_rates


def _losses_of_study(result: StudyResult, name: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The final values and the curves of one measurement: by default, the one that is a loss."""
    curves = {key: x for key, x in _by_column_name(result.curves).items() if x.ndim == 2}
    if name is None:
        candidates = [key for key in curves if "loss" in key.lower()] or list(curves)
        if len(candidates) != 1:
            raise ValueError(f"fit: the loss is unclear among {candidates}: name it with loss=.")
        name = candidates[0]
    if name not in curves:
        raise ValueError(f"fit: the study has no curve {name!r}. {suggest(name, curves)}")
    return _by_column_name(result.final)[name], curves[name]


def _by_column_name(tree: PyTree) -> dict[str, PyTree]:
    """The arrays and schedules of a pytree, under the names that `tabulate` gives them."""
    parts = jax.tree.leaves_with_path(tree, is_leaf=is_record)
    return {column_name(path, "result"): part for path, part in parts}
