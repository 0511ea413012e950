"""`load_results`: a folder's runs as dicts, read without the program or the batch."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import InputKey, input_names
from jaxsched._files import AnyPath, PathLike
from jaxsched._running.stored import files
from jaxsched._running.stored.files import Damaged, Json
from jaxsched._running.stored.identity import Identity
from jaxsched._running.stored.older_formats import OlderFolder, is_older
from jaxsched._running.stored.results import arrays_by_name

_LEFT_OUT = "what it held is left out."


def load_results(folder: PathLike) -> list[dict[str, Any]]:
    """A dict for each finished run in a folder: its fields that vary, and its results.

    If a run was the only one of its call, all fields are given. They are named as `tabulate` names
    them, and arrays are included. A result that has a field's name becomes `result.NAME`. A study's
    curves are under `curves`, beside `curve_steps` and `trained_steps`. If any run was stopped,
    `stopped` has the cause. Where the fields do not tell the runs apart, `run` is the run's index
    in its call.

    It needs neither the program nor the batch, runs no code, and can be called while the work goes
    on.

    Args:
        folder: the path or URL that `sweep` or `study` was given.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = js.sweep(lambda s: s(0), js.grid(js.Constant(0), value=[1, 2]), folder=folder)
    ...     js.load_results(folder)
    [{'value': 1.0, 'result': 1.0}, {'value': 2.0, 'result': 2.0}]
    """
    path = files.locate(folder, "load_results")
    manifest = sound_manifest(path, "load_results")
    if is_older(path, manifest):
        older = OlderFolder(path, manifest, "load_results")
        rows = _older_rows(older)
        for message in older.damage:
            warnings.warn(f"{message}: {_LEFT_OUT}", stacklevel=2)
        return rows
    if not ((path / files.MANIFEST).exists() or files.listed(path, files.RESULTS)):
        raise FileNotFoundError(
            f"load_results: {path} has no {files.MANIFEST}: give the folder of a sweep or a study."
        )
    return _as_rows(finished_runs(path, manifest, "load_results"))


def sound_manifest(path: AnyPath, caller: str) -> Json | None:
    """None if it is missing or damaged. Each file of results also describes itself."""
    try:
        return files.read_json(path / files.MANIFEST, caller)
    except (Damaged, FileNotFoundError, NotADirectoryError):
        return None


class FinishedRun(NamedTuple):
    key: str
    batch: str  # a digest of all the runs of its call
    started: float  # the time of that call
    row: int
    inputs: dict[InputKey, object]
    varying: tuple[InputKey, ...]  # the inputs that varied in that call
    results: list[tuple[str, object]]
    stop_cause: str


def finished_runs(path: AnyPath, manifest: Json | None, caller: str) -> list[FinishedRun]:
    """The runs in all sound files, each once. A damaged file gives a warning."""
    runs = []
    identities = [manifest["identity"]] if manifest and "identity" in manifest else []
    for file in files.listed(path, files.RESULTS):
        try:
            header, raw = files.read_archive(file, caller)
            arrays = arrays_by_name(header, raw)
        except Damaged as error:
            warnings.warn(f"{file} is damaged ({error}): {_LEFT_OUT}", stacklevel=3)
            continue
        if header["identity"] not in identities:
            _require_same_work(header["identity"], identities, file, caller)
            identities.append(header["identity"])

        shown = [part for part in header["arrays"] if part["column"]]
        columns = [(part["column"], _values(part, arrays[part["name"]])) for part in shown]
        size, varying = len(header["rows"]), tuple(map(tuple, header["varying"]))
        if header.get("curve_steps"):
            columns.append(("curve_steps", [np.array(header["curve_steps"])] * size))
        causes = header.get("stop_causes", [""] * size)
        for index, (key, row) in enumerate(zip(header["keys"], header["rows"], strict=True)):
            inputs = {tuple(name): _with_tuples(values[index]) for name, values in header["inputs"]}
            own = [(name, values[index]) for name, values in columns]
            call = header["batch"], header["started"]
            runs.append(FinishedRun(key, *call, row, inputs, varying, own, causes[index]))
    return _each_once(runs)


def _require_same_work(identity: Json, earlier: Iterable[Json], file: AnyPath, caller: str) -> None:
    for other in earlier:
        if differences := Identity(**identity).other_work(Identity(**other)):
            raise ValueError(
                f"{caller}: {file} was not written for the same work as the rest of the folder,"
                f" which belongs to {' and '.join(differences)}. Move it out of the folder."
            )


def _each_once(runs: list[FinishedRun]) -> list[FinishedRun]:
    """In the order of their calls and rows, without those that an earlier call also trained."""
    started: dict[str, float] = {}  # a call that was killed and repeated counts as one
    for run in runs:
        started[run.batch] = min(run.started, started.get(run.batch, np.inf))
    first_batch: dict[str, str] = {}
    kept = {}
    for run in sorted(runs, key=lambda run: (started[run.batch], run.batch, run.row)):
        if first_batch.setdefault(run.key, run.batch) == run.batch:
            kept[run.batch, run.row] = run
    return list(kept.values())


def _as_rows(runs: list[FinishedRun]) -> list[dict[str, Any]]:
    keys = dict.fromkeys(key for run in runs for key in run.inputs)
    varying = {key for keys_of_call in {run.varying for run in runs} for key in keys_of_call}
    shown = [key for key in keys if key in varying or len({x.inputs.get(key) for x in runs}) > 1]
    settings = [tuple(run.inputs.get(key) for key in shown) for run in runs]
    needs_index = len(set(settings)) < len(runs) or not shown
    has_stopped_runs = any(run.stop_cause for run in runs)

    names, rows = input_names(keys), []
    for run, values in zip(runs, settings, strict=True):
        entries: list[tuple[str, object]] = [("run", run.row)] if needs_index else []
        entries += [*zip((names[key] for key in shown), values, strict=True), *run.results]
        entries += [("stopped", run.stop_cause or None)] if has_stopped_runs else []
        rows.append(_with_distinct_names(entries))
    return rows


def _older_rows(folder: OlderFolder) -> list[dict[str, Any]]:
    content, arrays, finished = folder.table()
    size = content["size"]
    columns = [(name, list(map(_with_tuples, values))) for name, values in content["inputs"]]
    if len({tuple(values[row] for _, values in columns) for row in range(size)}) < size:
        columns.insert(0, ("run", list(range(size))))
    columns += [
        (x["column"], _values(x, a)) for x, a in zip(content["results"], arrays, strict=True)
    ]
    columns += [(name, [np.array(array, int)] * size) for name, array in content["common"].items()]
    return [_with_distinct_names((name, x[row]) for name, x in columns) for row in finished]


def _with_distinct_names(entries: Iterable[tuple[str, object]]) -> dict[str, object]:
    row: dict[str, object] = {}
    for name, value in entries:
        while name in row:
            name = f"result.{name}"
        row[name] = value
    return row


def _values(part: Json, array: np.ndarray) -> list[object]:
    """For each run: a Python number, an array or a random key."""
    if part["key_kind"]:
        return list(jax.random.wrap_key_data(jnp.asarray(array), impl=part["key_kind"]))
    return array.tolist() if array.ndim == 1 else list(array)


def _with_tuples(value: object) -> object:
    """JSON has turned the tuples into lists."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
