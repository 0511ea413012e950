"""The finished runs in a study's folder, with all of their fields.

`load_results` checks the folder and gives each run once, but only with the fields that vary. The
fields that all runs have in common are taken from the headers of the folder's files.
"""

import contextlib
import io
import json
import zipfile
from typing import Any, NamedTuple

import numpy as np

from jaxsched._batches import InputKey, input_names
from jaxsched._files import AnyPath, PathLike, as_path, path_text
from jaxsched._running.stored import load_results, locate

_RESULTS = "runs-*.npz"


class SavedRun(NamedTuple):
    inputs: dict[InputKey, object]  # its plain values, and its schedules' fields at every depth
    steps: np.ndarray
    curves: dict[str, np.ndarray]  # by the name of the measurement, with a value for each step
    length: int | None  # None if it diverged or was stopped


def is_results_folder(folder: PathLike) -> bool:
    """Whether a sweep or a study wrote this folder. One of TensorBoard events is a log."""
    path = as_path(folder)
    return path.is_dir() and ((path / "sweep.json").exists() or any(path.glob(_RESULTS)))


def read_study(folder: PathLike) -> list[SavedRun]:
    """The runs in the order of `load_results`."""
    path, name = locate(folder, "fit"), path_text(folder)
    if not path.exists():
        raise FileNotFoundError(f"fit: the folder {name} does not exist.")
    if not is_results_folder(path):
        raise ValueError(
            f"fit: {name} is not the folder of a study. Read a log with read_log, and a saved law"
            " with forecast.load."
        )
    # The headers are read first. If a task adds runs meanwhile, the rows show what differs in them.
    usual = _inputs_in_headers(path)
    rows = load_results(path)
    if not rows:
        raise ValueError(f"fit: no run in {name} has finished yet.")
    if "trained_steps" not in rows[0]:
        raise ValueError(
            f"fit: {name} is the folder of a sweep, which records no loss curves. Give that of a"
            " study with every=, or each run as (schedule, steps, losses)."
        )
    if not len(rows[0].get("curve_steps", ())):
        raise ValueError(
            f"fit: the study in {name} has no curves: run it with every=, into another folder."
        )
    if not usual:
        raise ValueError(
            f"fit: {name} is of an older jaxsched, which did not record the schedules. Make the"
            " same study call on it once more, with trust_folder=True: that keeps its runs."
        )
    return [_saved_run(row, usual) for row in rows]


def _inputs_in_headers(path: AnyPath) -> dict[InputKey, object]:
    """Every input that a run has, each with its value in one of the runs."""
    inputs: dict[InputKey, object] = {}
    for file in path.glob(_RESULTS):
        # `load_results` warns of a damaged file, and leaves out its runs.
        with (
            contextlib.suppress(Exception),  # a flipped bit raises any of a dozen kinds
            zipfile.ZipFile(io.BytesIO(file.read_bytes())) as archive,
        ):
            members = {name: archive.read(name) for name in archive.namelist()}  # checks each CRC
            header = json.loads(np.load(io.BytesIO(members["header.npy"])).tobytes())
            inputs |= {tuple(key): values[0] for key, values in header["inputs"]}
    return inputs


def _saved_run(row: dict[str, Any], usual: dict[InputKey, object]) -> SavedRun:
    curves = {
        name.removeprefix("curves").removeprefix("."): curve
        for name, curve in row.items()
        if name.partition(".")[0] == "curves"
    }
    # A measurement may have the name of a field. It is renamed only if the row has that field too.
    fields = {name: x for name, x in row.items() if name not in curves or f"result.{name}" in row}
    inputs = {key: fields.get(name, usual[key]) for key, name in input_names(usual).items()}
    length = None if row.get("stopped") else row["trained_steps"]
    return SavedRun(inputs, row["curve_steps"], curves, length)
