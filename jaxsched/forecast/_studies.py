"""The runs of a study."""

import re
from typing import Any

import jax
import numpy as np

from jaxsched._batches import StudyResult, as_batch, column_name
from jaxsched._core import brief, is_key, is_record, suggest
from jaxsched._report import labelled_runs
from jaxsched.forecast._runs import Run, Warn, scheduled_run

_RATE = re.compile(r"(^|\.)(learning_rate|lr|schedule)$")
_SEED = re.compile(r"seed|(^|[._])(key|rng)$")


def runs_of_study(batch: Any, result: StudyResult, loss: str | None, warn: Warn) -> list[Run]:
    if not isinstance(result, StudyResult):
        raise TypeError(f"fit: results={brief(result)} is not what jaxsched.study returns.")
    if not len(result.steps):
        raise ValueError("fit: the study has no curves: run it with every=, to measure on the way.")
    schedules = labelled_runs(_learning_rates(as_batch(batch, "fit", "runs")[0]))
    finals, curves = _losses(result, loss)
    if len(schedules) != len(curves):
        raise ValueError(f"fit: the batch has {len(schedules)} runs, but the study {len(curves)}.")
    runs = []
    for row, (label, schedule) in enumerate(schedules):
        name = label if label == f"run {row}" else f"run {row} ({label})"
        measured = np.isfinite(curves[row])
        if not np.isfinite(finals[row]):
            warn(f"{name} is left out: it diverged or was stopped.")
        elif not measured.any():
            warn(f"{name} is left out: it ended before the first measurement.")
        else:
            runs.append(
                scheduled_run(name, schedule, result.steps[measured], curves[row, measured])
            )
    return runs


def _named(tree: Any) -> dict[str, Any]:
    parts = jax.tree.leaves_with_path(tree, is_leaf=is_record)
    return {column_name(path, "result"): part for path, part in parts}


def _learning_rates(batch: Any) -> Any:
    """The batch of learning rates among runs that differ in nothing else but their seeds."""
    parts = _named(batch)
    schedules = [name for name, part in parts.items() if is_record(part)]
    found = schedules if len(schedules) == 1 else list(filter(_RATE.search, schedules))
    if len(found) != 1:
        raise ValueError(
            f"fit: the learning rate is unclear among the schedules {schedules}: give one, and only"
            " one, the key 'learning_rate'."
        )
    for name, part in parts.items():
        if name == found[0] or is_key(part) or _SEED.search(name):
            continue
        if any(np.any(np.asarray(x) != np.asarray(x)[:1]) for x in jax.tree.leaves(part)):
            raise ValueError(
                f"fit: the runs differ in {name}, but one law holds only for runs that share all"
                " but the learning rate and the seed. Fit each group as a list of (schedule, steps,"
                " losses)."
            )
    return parts[found[0]]


def _losses(result: StudyResult, name: str | None) -> tuple[np.ndarray, np.ndarray]:
    curves = {key: curve for key, curve in _named(result.curves).items() if curve.ndim == 2}
    if name is None:
        found = [key for key in curves if "loss" in key.lower()] or list(curves)
        if len(found) != 1:
            raise ValueError(f"fit: the loss is unclear among {found}: name it with loss=.")
        name = found[0]
    if name not in curves:
        raise ValueError(f"fit: the study has no curve {name!r}. {suggest(name, curves)}")
    return _named(result.final)[name], curves[name]
