"""Runs in the forms that `fit` takes, checked and brought into one."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from jaxsched._core import Schedule, batch_size, brief
from jaxsched._logs import Log, is_held_out
from jaxsched._report import LoggedRates, as_concrete_schedule, check, values_at
from jaxsched.forecast._ascent import Ascent, Rates, corners

Warn: TypeAlias = Callable[[str], None]

_FORMS = "(schedule, steps, losses), (schedule, log), or a log with rates"
_COARSE = 0.06  # the rounding of logged rates, over their peak; two digits are within it


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """Steps ascend and never repeat. The losses are positive and finite."""

    name: str
    rates: Rates
    corners: np.ndarray
    steps: np.ndarray
    losses: np.ndarray
    not_finite_from: float | None  # the step from which the losses were cut off

    @functools.cached_property
    def ascent(self) -> Ascent:
        return Ascent.of_rates(self.rates, self.corners, max(self.steps[-1], 1))


def as_runs(given: Any, warn: Warn) -> list[Run]:
    if isinstance(given, Log) or (isinstance(given, tuple) and given and callable(given[0])):
        given = [given]
    if not isinstance(given, Iterable) or isinstance(given, str | Mapping):
        raise TypeError(
            f"fit: runs={brief(given)} is not a list of runs, each {_FORMS}. For a study, call"
            " fit(batch, result)."
        )
    given = list(given)
    runs = [_as_run(f"run {index}", item, warn) for index, item in enumerate(given)]
    logs = [item if isinstance(item, Log) else item[1] for item in given]
    names = {log.loss_name: log.source for log in logs if isinstance(log, Log) and log.loss_name}
    if len(set(map(is_held_out, names))) > 1:
        found = ", ".join(f"{name!r} in {source}" for name, source in names.items())
        warn(f"the logs mix training and validation losses: {found}. Name the same in each.")
    return runs


def _as_run(name: str, given: Any, warn: Warn) -> Run:
    match given:
        case Log():
            rates = _logged_rates(given, warn)
            return _checked(given.source, rates, given.rate_steps, given.steps, given.losses)
        case (schedule, Log() as log):
            run = scheduled_run(log.source, schedule, log.steps, log.losses)
            for finding in check(schedule, log=log) if len(log.rates) else ():
                if finding.kind == "log":
                    warn(f"{finding.message} The fit goes by the schedule.")
            return run
        case (schedule, steps, losses):
            return scheduled_run(name, schedule, steps, losses)
    raise TypeError(f"fit: {name} is {brief(given)}: give {_FORMS}. Read files with read_log.")


def scheduled_run(name: str, given: Any, steps: Any, losses: Any) -> Run:
    schedule: Schedule = as_concrete_schedule(given, f"fit: {name}")
    if batch_size(schedule) is not None:
        raise ValueError(f"fit: {name} has a batch of schedules: give one, from unstack(batch).")
    return _checked(name, functools.partial(values_at, schedule), corners(schedule), steps, losses)


def _checked(name: str, rates: Rates, corners: np.ndarray, steps: Any, losses: Any) -> Run:
    steps, losses = _numbers(name, "steps", steps), _numbers(name, "losses", losses)
    if len(steps) != len(losses):
        raise ValueError(
            f"fit: {name} has {len(steps):,} steps but {len(losses):,} losses: give one for each."
        )
    if not len(steps):
        raise ValueError(f"fit: {name} has no losses.")
    if (odd := steps[~((steps >= 0) & (steps <= 2**53) & (steps == steps.round()))]).size:
        raise ValueError(f"fit: {name} has the step {odd[0]:g}, which is no count of updates.")

    steps, from_the_end = np.unique(steps[::-1], return_index=True)  # a restart's record wins
    losses, not_finite_from = losses[::-1][from_the_end], None
    (finite,) = np.nonzero(np.isfinite(losses))
    if len(finite) and (end := finite[-1] + 1) < len(steps):
        steps, losses, not_finite_from = steps[:end], losses[:end], steps[end]
    if (odd := ~(np.isfinite(losses) & (losses > 0))).any():
        raise ValueError(
            f"fit: {name} has the loss {losses[odd][0]:g} at step {steps[odd][0]:,.0f}, but losses"
            " must be positive and finite."
        )
    return Run(name, rates, corners, steps, losses, not_finite_from)


def _numbers(name: str, what: str, given: Any) -> np.ndarray:
    try:
        if (array := np.asarray(given, np.float64)).ndim == 1:
            return array
    except (TypeError, ValueError):
        pass
    raise TypeError(f"fit: the {what} of {name} are {brief(given)}, not a list of numbers.")


def _logged_rates(log: Log, warn: Warn) -> Rates:
    """Lines between the logged rates. What came before the first may have been a warmup from 0."""
    steps, rates, fix = log.rate_steps, log.rates, "Give its schedule with it."
    if len(steps) < 2:
        raise ValueError(f"fit: {log.source} has no learning rates to go by. {fix}")
    usual_gap = max(2 * np.percentile(np.diff(steps), 90), 0.01 * steps[-1])
    last = log.steps.max(initial=0)
    if steps[0] > usual_gap or last - steps[-1] > usual_gap:
        raise ValueError(
            f"fit: {log.source} has learning rates from step {steps[0]:,} to {steps[-1]:,}, but the"
            f" law needs them from 0 to {last:,}. {fix}"
        )
    if LoggedRates.of(steps, rates).tolerance.max() > _COARSE * np.abs(rates).max():
        warn(f"the rates of {log.source} look too coarsely rounded to go by. {fix}")
    if steps[0] > 0:
        steps, rates = np.append(0, steps), np.append(0, rates)
    return lambda wanted: np.interp(wanted, steps, rates)
