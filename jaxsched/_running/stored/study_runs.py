"""The finished runs in a study's folder with all of their fields, as a forecast needs them."""

import warnings
from typing import NamedTuple

import numpy as np

from jaxsched._batches import InputKey
from jaxsched._core import is_key
from jaxsched._files import PathLike, as_path, path_text
from jaxsched._running.stored import files
from jaxsched._running.stored.loading import FinishedRun, finished_runs, sound_manifest
from jaxsched._running.stored.older_formats import is_older


class SavedRun(NamedTuple):
    inputs: dict[InputKey, object]  # its plain values, and its schedules' fields at every depth
    steps: np.ndarray
    curves: dict[str, np.ndarray]  # by the name of the measurement, with a value for each step
    length: int | None  # None if it diverged or was stopped


def is_results_folder(folder: PathLike) -> bool:
    """Whether a sweep or a study wrote this folder, and not a logger such as TensorBoard's."""
    path = as_path(folder)
    return path.is_dir() and ((path / files.MANIFEST).exists() or any(path.glob(files.RESULTS)))


def read_study(folder: PathLike, caller: str) -> list[SavedRun]:
    """The runs in the order of `load_results`. An input that only other runs have is None."""
    path, name = files.locate(folder, caller), path_text(folder)
    if not path.exists():
        raise FileNotFoundError(f"{caller}: the folder {name} does not exist.")
    if not is_results_folder(path):
        raise ValueError(
            f"{caller}: {name} is not the folder of a study. Read a log with read_log, and a saved"
            " law with forecast.load."
        )
    manifest = sound_manifest(path, caller)
    if is_older(path, manifest):
        raise ValueError(
            f"{caller}: {name} is of an older jaxsched, which did not record the schedules. Make"
            " the same study call on it once more, with trust_folder=True: that keeps its runs."
        )
    runs = finished_runs(path, manifest, caller)
    if not runs:
        raise ValueError(f"{caller}: no run in {name} has finished yet.")
    results = dict(runs[0].results)
    if "trained_steps" not in results:
        raise ValueError(
            f"{caller}: {name} is the folder of a sweep, which records no loss curves. Give that of"
            " a study with every=, or each run as (schedule, steps, losses)."
        )
    if "curve_steps" not in results:
        raise ValueError(
            f"{caller}: the study in {name} has no curves: run it with every=, into another folder."
        )
    if _differ_in_an_array(runs):
        warnings.warn(
            f"{caller}: some runs in {name} differ only in a setting that is an array, whose value"
            " the folder does not record. They are fitted as repeats of one run, which is right"
            " only if it is a random key. Otherwise give fit each group's batch and result.",
            stacklevel=2,
        )
    absent = dict.fromkeys(key for run in runs for key in run.inputs)
    return [_saved_run(run._replace(inputs=absent | run.inputs)) for run in runs]


def _differ_in_an_array(runs: list[FinishedRun]) -> bool:
    """A run's key covers all of its settings and its length, but `inputs` leaves out arrays."""
    keys: dict[object, str] = {}
    for run in (run for run in runs if not run.stop_cause):
        recorded = frozenset(run.inputs.items()), dict(run.results)["trained_steps"]
        if keys.setdefault(recorded, run.key) != run.key:
            return True
    return False


def _saved_run(run: FinishedRun) -> SavedRun:
    results = {name: np.asarray(x) for name, x in run.results if not is_key(x)}
    curves = {
        name.removeprefix("curves").removeprefix("."): curve
        for name, curve in results.items()
        if name.partition(".")[0] == "curves"
    }
    length = None if run.stop_cause else int(results["trained_steps"])
    return SavedRun(run.inputs, results["curve_steps"], curves, length)
