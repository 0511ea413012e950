"""What a folder's bytes mean, so that it can be read without its program or its batch."""

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import Rows, column_name, input_columns, leading_size
from jaxsched._core import PyTree, is_record
from jaxsched._core.stored import AddedFields
from jaxsched._files import PathLike
from jaxsched._running.stored import files
from jaxsched._running.stored.chunks import Chunk, Damaged, read_arrays, read_chunks, write_arrays
from jaxsched._running.stored.states import format_1_places, states_in, table_of

_FILE = "columns.npz"  # JSON in an archive, for the sake of its checksum


class Columns(NamedTuple):
    batch: PyTree
    results: Rows
    name_of: Callable[[jax.tree_util.KeyPath], str] = lambda path: column_name(path, "result")
    common: Mapping[str, list[int]] = {}  # arrays that are the same for every run

    def write(self, path: Path, stamp: str, lacking: AddedFields) -> None:
        tree = self.results.raw_tree()
        places = format_1_places(self.results, lacking)
        tables = {id(array) for state in states_in(self.results) for array in table_of(state)}
        key_kinds = dict(zip(map(id, self.results.arrays), self.results.key_kinds, strict=True))
        results = [
            {
                "column": self.name_of(keys),
                "name": jax.tree_util.keystr(keys),
                "place": places[id(leaf)],
                "dtype": str(leaf.dtype),
                "shape": leaf.shape[1:],
                "key_kind": key_kinds[id(leaf)] and str(key_kinds[id(leaf)]),
            }
            for keys, leaf in jax.tree.leaves_with_path(tree, is_leaf=is_record)
            if not is_record(leaf) and id(leaf) not in tables
        ]
        content = {
            "stamp": stamp,
            "size": leading_size(self.batch, "batch"),
            "inputs": list(input_columns(self.batch)),
            "results": results,
            "common": self.common,
        }
        text = json.dumps(content, default=str).encode()
        write_arrays(path / _FILE, {"json": np.frombuffer(text, np.uint8)})


def study_rows(final: Rows, curves: Rows | None, trained_steps: np.ndarray) -> Rows:
    """What a study saves of each run. The result holds the given arrays, not copies of them."""
    tree = {"final": final.raw_tree(), "trained_steps": trained_steps}
    if curves is not None:
        tree["curves"] = curves.raw_tree()
    return Rows.of(tree)


def study_columns(runs: PyTree, results: Rows, curve_steps: np.ndarray) -> Columns:
    """The description of results from `study_rows`."""

    def name_of(path: jax.tree_util.KeyPath) -> str:
        """A final measurement goes by its own name: `loss`, beside `curves.loss`."""
        return column_name(path[1:] if path[0].key == "final" else path, "result")

    common = {"curve_steps": curve_steps.tolist()} if len(curve_steps) else {}
    return Columns(runs, results, name_of, common)


def is_described(path: Path, stamp: str) -> bool:
    try:
        return bool(_read(path, stamp))
    except (FileNotFoundError, Damaged):
        return False


def _read(path: Path, stamp: str) -> dict[str, Any]:
    stored = read_arrays(path / _FILE)
    if "json" not in stored:
        raise Damaged("parts of it are missing")
    content = json.loads(stored["json"].tobytes())
    if content["stamp"] != stamp:
        raise Damaged(f"it does not go with {files.MANIFEST}")
    return content


def load_results(folder: PathLike) -> list[dict[str, Any]]:
    """A dict for each finished run in a folder: the fields that vary, and its results.

    They are named as `tabulate` names them, and arrays are included. A result that has a field's
    name becomes `result.NAME`. A study's curves are under `curves`, beside `curve_steps` and
    `trained_steps`. It needs neither the program nor the batch, runs no code, and can be called
    while the work goes on. Where the fields do not tell the runs apart, `run` is the row's index.

    Args:
        folder: what `sweep` or `study` was given.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = js.sweep(lambda s: s(0), js.grid(js.Constant(0), value=[1, 2]), folder=folder)
    ...     js.load_results(folder)
    [{'value': 1.0, 'result': 1.0}, {'value': 2.0, 'result': 2.0}]
    """
    path = files.locate(folder, "load_results")
    if not (path / files.MANIFEST).is_file():
        raise FileNotFoundError(
            f"load_results: {path} has no {files.MANIFEST}: give the folder of a sweep or a study."
        )
    manifest = files.read_manifest(path, "load_results")
    content = _description(path, manifest)
    size, results = content["size"], content["results"]
    arrays = [np.zeros((size, *part["shape"]), jnp.dtype(part["dtype"])) for part in results]

    def take(chunk: Chunk) -> None:
        for part, array in zip(results, arrays, strict=True):
            places = {name: place for place, name in enumerate(chunk.names or ())}
            place = part["place"] if chunk.names is None else places.get(part["name"])
            if place is None or place >= len(chunk.raws):
                raise Damaged(f"it lacks {part['column']}")
            chunk.copy_into(array, place)

    done, damage = read_chunks(path, manifest, size, take, "load_results")
    for message in damage:
        warnings.warn(f"{message}: its runs are left out.", stacklevel=2)

    columns = [(name, list(map(_with_tuples, values))) for name, values in content["inputs"]]
    if len({tuple(values[row] for _, values in columns) for row in range(size)}) < size:
        columns.insert(0, ("run", list(range(size))))
    columns += [(part["column"], _values(part, a)) for part, a in zip(results, arrays, strict=True)]
    columns += [(name, [np.array(array, int)] * size) for name, array in content["common"].items()]
    table: dict[str, Any] = {}
    for name, values in columns:
        while name in table:
            name = f"result.{name}"
        table[name] = values
    return [{name: values[row] for name, values in table.items()} for row in np.flatnonzero(done)]


def _description(path: Path, manifest: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return _read(path, files.stamp_of(manifest))
    except FileNotFoundError:
        cause = f"{path} has no {_FILE}"
        if manifest["format"] == 1:
            cause = f"{path} is of an older jaxsched, and holds raw bytes only"
    except Damaged as error:
        cause = f"{path / _FILE} is damaged ({error})"
    raise ValueError(
        f"load_results: {cause}. Make the same {manifest.get('kind', 'sweep')} call on it once"
        " more: that keeps the finished runs, and describes them."
    )


def _values(part: Mapping[str, Any], array: np.ndarray) -> Any:
    if part["key_kind"]:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=part["key_kind"])
    return array.tolist() if array.ndim == 1 else array


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
