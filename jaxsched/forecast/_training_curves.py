"""Checking what `fit` is given, and bringing it into one form: a `TrainingCurve` for each run.

A run may come as `(schedule, steps, losses)`, as `(schedule, log)`, as a log that has rates, or as
a row of a study.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxsched._batches import StudyResult, as_batch, column_name
from jaxsched._core import PyTree, Schedule, batch_size, brief, is_key, is_record, suggest
from jaxsched._logs import Log, is_held_out
from jaxsched._report import LoggedRates, as_concrete_schedule, check, labelled_runs, values_at
from jaxsched.forecast._evidence import Ascent, RateFunction, corners_of

Warn: TypeAlias = Callable[[str], None]

_ACCEPTED_FORMS = "(schedule, steps, losses), (schedule, log), or a log with rates"
# Logged rates get a warning if their rounding error may be above this fraction of their peak. Rates
# with two significant digits pass.
_COARSEST_ROUNDING = 0.06

# The usual keys, in a study's dict of runs, of the learning rate and of a random seed.
_RATE_KEY = re.compile(r"(^|\.)(learning_rate|lr|schedule)$")
_SEED_KEY = re.compile(r"seed|(^|[._])(key|rng)$")


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingCurve:
    """The rates that one run used, and the losses that were measured."""

    name: str
    rates: RateFunction
    corners: np.ndarray  # the steps at which the rates may have a sharp peak
    steps: np.ndarray  # ascending, without repeats
    losses: np.ndarray  # positive and finite
    not_finite_from: float | None  # if the run ended in NaN or infinity, where that part was cut

    @functools.cached_property
    def ascent(self) -> Ascent:
        return Ascent.of_rates(self.rates, self.corners, max(self.steps[-1], 1))


def curves_of_runs(runs: object, warn: Warn) -> list[TrainingCurve]:
    """The curves of a list of runs, or of a single one."""
    if isinstance(runs, Log) or (isinstance(runs, tuple) and runs and callable(runs[0])):
        runs = [runs]
    if not isinstance(runs, Iterable) or isinstance(runs, str | Mapping):
        raise TypeError(
            f"fit: runs={brief(runs)} is not a list of runs, each {_ACCEPTED_FORMS}. For a study,"
            " call fit(batch, result)."
        )
    listed = list(runs)
    curves = [_curve_of_run(f"run {index}", run, warn) for index, run in enumerate(listed)]

    logs = [run if isinstance(run, Log) else run[1] for run in listed]
    sources = {log.loss_name: log.source for log in logs if isinstance(log, Log) and log.loss_name}
    if len(set(map(is_held_out, sources))) > 1:
        found = ", ".join(f"{name!r} in {source}" for name, source in sources.items())
        warn(f"the logs mix training and validation losses: {found}. Name the same in each.")
    return curves


def curves_of_study(
    batch: PyTree, result: StudyResult, loss_name: str | None, warn: Warn
) -> list[TrainingCurve]:
    """The curves of those runs of a study that were measured and that trained to their end."""
    if not isinstance(result, StudyResult):
        raise TypeError(f"fit: results={brief(result)} is not what jaxsched.study returns.")
    if not len(result.steps):
        raise ValueError("fit: the study has no curves: run it with every=, to measure on the way.")
    schedules = labelled_runs(_learning_rates_of_study(as_batch(batch, "fit", "runs")[0]))
    final_losses, losses = _losses_of_study(result, loss_name)
    if len(schedules) != len(losses):
        raise ValueError(f"fit: the batch has {len(schedules)} runs, but the study {len(losses)}.")
    curves = []
    for row, (label, schedule) in enumerate(schedules):
        name = label if label == f"run {row}" else f"run {row} ({label})"
        measured = np.isfinite(losses[row])
        if not np.isfinite(final_losses[row]):
            warn(f"{name} is left out: it diverged or was stopped.")
        elif not measured.any():
            warn(f"{name} is left out: it ended before the first measurement.")
        else:
            steps = result.steps[measured]
            curves.append(_curve_with_schedule(name, schedule, steps, losses[row, measured]))
    return curves


def _curve_of_run(name: str, run: Any, warn: Warn) -> TrainingCurve:
    match run:
        case Log():
            rates = _interpolate_logged_rates(run, warn)
            return _checked_curve(run.source, rates, run.rate_steps, run.steps, run.losses)
        case (schedule, Log() as log):
            curve = _curve_with_schedule(log.source, schedule, log.steps, log.losses)
            for finding in check(schedule, log=log) if len(log.rates) else ():
                if finding.kind == "log":  # the logged rates are not the schedule's
                    warn(f"{finding.message} The fit goes by the schedule.")
            return curve
        case (schedule, steps, losses):
            return _curve_with_schedule(name, schedule, steps, losses)
    raise TypeError(
        f"fit: {name} is {brief(run)}: give {_ACCEPTED_FORMS}. Read files with read_log."
    )


def _curve_with_schedule(name: str, given: object, steps: object, losses: object) -> TrainingCurve:
    schedule = as_concrete_schedule(given, f"fit: {name}")
    if batch_size(schedule) is not None:
        raise ValueError(f"fit: {name} has a batch of schedules: give one, from unstack(batch).")
    rates = functools.partial(values_at, schedule)
    return _checked_curve(name, rates, corners_of(schedule), steps, losses)


def _checked_curve(
    name: str, rates: RateFunction, corners: np.ndarray, given_steps: object, given_losses: object
) -> TrainingCurve:
    """Check the steps and losses, sort them, and cut off a tail of losses that are not finite."""
    steps, losses = _as_vector(name, "steps", given_steps), _as_vector(name, "losses", given_losses)
    if len(steps) != len(losses):
        raise ValueError(
            f"fit: {name} has {len(steps):,} steps but {len(losses):,} losses: give one for each."
        )
    if not len(steps):
        raise ValueError(f"fit: {name} has no losses.")
    bad_steps = steps[~((steps >= 0) & (steps <= 2**53) & (steps == steps.round()))]
    if bad_steps.size:
        raise ValueError(
            f"fit: {name} has the step {bad_steps[0]:g}, which is no count of updates."
        )

    # A run that restarted from a checkpoint records some steps twice. The later record counts.
    steps, index_from_end = np.unique(steps[::-1], return_index=True)
    losses = losses[::-1][index_from_end]

    not_finite_from, finite = None, np.flatnonzero(np.isfinite(losses))
    if len(finite) and (end := finite[-1] + 1) < len(steps):
        steps, losses, not_finite_from = steps[:end], losses[:end], steps[end]
    is_bad = ~(np.isfinite(losses) & (losses > 0))
    if is_bad.any():
        raise ValueError(
            f"fit: {name} has the loss {losses[is_bad][0]:g} at step {steps[is_bad][0]:,.0f}, but"
            " losses must be positive and finite."
        )
    return TrainingCurve(name, rates, corners, steps, losses, not_finite_from)


def _as_vector(run_name: str, what: str, given: object) -> np.ndarray:
    try:
        if (array := np.asarray(given, np.float64)).ndim == 1:
            return array
    except (TypeError, ValueError):
        pass
    raise TypeError(f"fit: the {what} of {run_name} are {brief(given)}, not a list of numbers.")


def _interpolate_logged_rates(log: Log, warn: Warn) -> RateFunction:
    """The rates of a run that has no schedule, interpolated linearly between the logged ones.

    If the log starts after step 0, the rate is taken to have warmed up from 0 until then.
    """
    steps, rates, fix = log.rate_steps, log.rates, "Give its schedule with it."
    if len(steps) < 2:
        raise ValueError(f"fit: {log.source} has no learning rates to go by. {fix}")
    # The rates may be missing at either end, but for no longer than they are between records.
    longest_gap = max(2 * np.percentile(np.diff(steps), 90), 0.01 * steps[-1])
    last = log.steps.max(initial=0)
    if steps[0] > longest_gap or last - steps[-1] > longest_gap:
        raise ValueError(
            f"fit: {log.source} has learning rates from step {steps[0]:,} to {steps[-1]:,}, but the"
            f" law needs them from 0 to {last:,}. {fix}"
        )
    if LoggedRates.of(steps, rates).tolerance.max() > _COARSEST_ROUNDING * np.abs(rates).max():
        warn(f"the rates of {log.source} look too coarsely rounded to go by. {fix}")
    if steps[0] > 0:
        steps, rates = np.append(0, steps), np.append(0, rates)
    return lambda wanted: np.interp(wanted, steps, rates)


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
