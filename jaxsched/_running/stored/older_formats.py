"""Reading folders of formats 1 and 2, which belonged to one batch and knew a run by its row.

Their manifest has digests of the batch and the shared data, and `rows-FIRST-LAST.npz` has the
results as raw bytes. Format 2 added the names of the arrays, a stamp that ties each file to its
manifest, and `columns.npz`, which says what the bytes mean. None of these files is ever changed:
a call that continues such a folder copies its runs into files of today's format.
"""

import dataclasses
import itertools
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import Rows, input_columns
from jaxsched._core import (
    REQUIRED,
    BoundField,
    PyTree,
    default_of,
    is_record,
    nested_fields,
)
from jaxsched._core.stored import AddedFields, format_1_leaves
from jaxsched._files import AnyPath
from jaxsched._running.devices import bytes_of, data_digest
from jaxsched._running.stored import files
from jaxsched._running.stored.files import Damaged, Json
from jaxsched._running.stored.identity import Call
from jaxsched._running.stored.results import (
    History,
    Results,
    blank,
    optimizer_states_in,
    private_arrays_of,
    selected,
    stored_tree,
)
from jaxsched._running.stored.run_keys import is_default, named_leaves
from jaxsched._training.stored import unwrapped, upgraded_format_1_arrays

CHUNKS = "rows-*.npz"
_COLUMNS = "columns.npz"
_MOST_GUESSES = 500

_MEANINGS = {
    "batch": "a different batch",
    "shared": "different shared data",
    "steps": "runs of other lengths",
    "every": "a different value of every",
}


def is_older(path: AnyPath, manifest: Json | None) -> bool:
    """Whether the folder is of format 1 or 2, and has not been continued in today's format."""
    was_older = manifest["format"] < files.FORMAT if manifest else files.listed(path, CHUNKS)
    return bool(was_older) and not files.listed(path, files.TRUSTED)


class _Chunk(NamedTuple):
    rows: np.ndarray
    names: list[str] | None  # format 1 has the arrays in order, without names
    raws: list[np.ndarray]

    def fits(self, arrays: Sequence[np.ndarray]) -> bool:
        sizes = [len(self.rows) * array[:1].nbytes for array in arrays]
        return [raw.nbytes for raw in self.raws] == sizes

    def copy_into(self, array: np.ndarray, place: int) -> None:
        shape = len(self.rows), *array.shape[1:]
        if self.raws[place].nbytes != shape[0] * array[:1].nbytes or self.rows.max() >= len(array):
            raise Damaged("its arrays have other sizes")
        array[self.rows] = self.raws[place].view(array.dtype).reshape(shape)


class OlderFolder:
    """A folder of format 1 or 2. `manifest` is None if that file is damaged or missing."""

    def __init__(self, path: AnyPath, manifest: Json | None, caller: str) -> None:
        self._path, self._manifest, self._caller = path, manifest, caller
        self._gained: list[tuple[type, str]] = []  # the fields that a folder of format 1 lacks
        self.damage: list[str] = []
        self._columns: Json | None = None
        self._why_no_columns = f"{path} has no {_COLUMNS}"
        try:
            self._columns = json.loads(files.read_arrays(path / _COLUMNS)["json"].tobytes())
        except FileNotFoundError:
            if manifest and manifest["format"] == 1:
                self._why_no_columns = f"{path} is of an older jaxsched, and holds raw bytes only"
        except (Damaged, KeyError) as error:
            self._why_no_columns = f"{path / _COLUMNS} is damaged ({error})"

        self._stamp = files.checksum_of(manifest) if manifest else None
        if self._columns is not None and self._columns["stamp"] != self._stamp:
            # `columns.npz` has a checksum and the manifest has none, so the manifest is damaged.
            self._manifest, self._stamp = None, self._columns["stamp"]

    def table(self) -> tuple[Json, list[np.ndarray], np.ndarray]:
        """The content of `columns.npz`, an array for each result in it, and the finished rows."""
        if self._columns is None:
            raise ValueError(
                f"load_results: {self._why_no_columns}. Make the same"
                f" {(self._manifest or {}).get('kind', 'sweep')} call on it once more, with"
                " trust_folder=True: that keeps the finished runs, and describes them."
            )
        size, parts = self._columns["size"], self._columns["results"]
        arrays = [np.zeros((size, *part["shape"]), jnp.dtype(part["dtype"])) for part in parts]

        def take(chunk: _Chunk) -> None:
            places = {name: place for place, name in enumerate(chunk.names or ())}
            for part, array in zip(parts, arrays, strict=True):
                place = part["place"] if chunk.names is None else places.get(part["name"])
                if place is None or place >= len(chunk.raws):
                    raise Damaged(f"it lacks {part['column']}")
                chunk.copy_into(array, place)

        return self._columns, arrays, self._read_chunks(size, take)

    def other_work(self, call: Call) -> list[str]:
        """In what the folder's work differs from a call's, as far as the folder can show."""
        if call.batch_digests:
            return ["work without batches="]
        if self._manifest is None:
            if self._columns is None:
                raise ValueError(
                    f"{self._caller}: {self._path} holds results, but neither its {files.MANIFEST}"
                    f" nor its {_COLUMNS} can be read. Put one of them back from a copy, or name"
                    " another folder."
                )
            inputs = json.dumps(list(input_columns(call.runs.tree())), default=str)
            given = {"size": len(call.runs.arrays[0]), "inputs": json.loads(inputs)}
            is_same = all(self._columns[name] == value for name, value in given.items())
            return [] if is_same else [_MEANINGS["batch"]]
        if (kind := self._manifest.get("kind", "sweep")) != call.kind:
            return [f"a {kind}"]
        data = {"batch": call.runs.raw_tree(), "shared": call.shared.raw_tree()}
        if call.kind == "study":
            data |= {"steps": call.lengths, "every": np.int32(call.every or 0)}
        return [_MEANINGS[x] for x in data if not self._holds(self._manifest.get(x), data[x])]

    def _holds(self, saved: object, data: PyTree) -> bool:
        """Whether a digest is of this data, but for new fields that have their defaults.

        The states of `scheduled` have been encoded differently since. Format 2 can still compare
        their other arrays. Format 1 has one digest for all the data, which then says nothing.
        """
        states = optimizer_states_in(data)
        if isinstance(saved, dict):
            leaves = named_leaves(data)
            digests = {name: data_digest(leaf)[:32] for name, leaf, _ in leaves}
            private = {id(array) for state in states for array in private_arrays_of(state)}
            digests |= {name: saved.get(name, "") for name, x, _ in leaves if id(x) in private}
            gained = (leaf for leaf in leaves if leaf.name not in saved)
            return saved.items() <= digests.items() and all(is_default(*x[1:]) for x in gained)
        fields = _fields_gained(data, str(saved))
        self._gained += fields or ()
        return fields is not None or bool(states)

    def finished_runs(self, call: Call, like: Results) -> tuple[np.ndarray, Results] | None:
        """The rows and results of the finished runs, or None if they have another structure."""
        size, steps = len(call.runs.arrays[0]), np.arange(0)
        if call.every and call.lengths is not None:
            steps = np.arange(call.every, call.lengths.max() + 1, call.every)
        results = blank(like, size, steps)
        tree, misfits = stored_tree(results), []
        leaves = named_leaves(tree)
        by_name = {leaf.name: np.asarray(leaf.leaf) for leaf in leaves}
        required = {leaf.name for leaf in leaves if leaf.default is None}

        def take(chunk: _Chunk) -> None:
            if chunk.names is None:
                arrays = list(map(np.asarray, format_1_leaves(tree, self._gained)))
                chunk = _with_states_upgraded(chunk, tree, self._gained)
            else:
                is_known = required <= set(chunk.names) <= set(by_name)
                arrays = [by_name[name] for name in chunk.names] if is_known else []
            if not chunk.fits(arrays):
                misfits.append(chunk)
                return
            for place, array in enumerate(arrays):
                chunk.copy_into(array, place)

        rows = self._read_chunks(size, take)
        if misfits:
            return None
        if call.lengths is not None:
            rows, results = _as_study_of_today(rows, results, call.lengths, call.every)
        return rows, selected(results, rows)

    def _read_chunks(self, size: int, take: Callable[[_Chunk], None]) -> np.ndarray:
        """Give `take` each sound chunk, and return the rows that those hold."""
        is_done, damage = np.zeros(size, bool), []
        may_be_format_1 = self._manifest is None or self._manifest["format"] == 1
        for file in files.listed(self._path, CHUNKS):
            try:
                stored = files.read_arrays(file)
                if "rows" not in stored or ("stamp" in stored) != ("names" in stored):
                    raise Damaged("parts of it are missing")
                is_format_1 = may_be_format_1 and "stamp" not in stored
                if not is_format_1 and stored.pop("stamp", None) != self._stamp:
                    raise ValueError(
                        f"{self._caller}: {file} was not written for the work that"
                        f" {files.MANIFEST} describes. Move it out of the folder or, if"
                        f" {files.MANIFEST} was changed, put that back."
                    )
                rows = stored.pop("rows")
                names = None if is_format_1 else stored.pop("names").tolist()
                take(_Chunk(rows, names, list(stored.values())))
                is_done[rows] = True
            except Damaged as error:
                damage.append(f"{file} is damaged ({error})")
        self.damage = [] if is_done.all() else damage
        return np.flatnonzero(is_done)


def _as_study_of_today(
    rows: np.ndarray, results: Results, lengths: np.ndarray, every: int | None
) -> tuple[np.ndarray, Results]:
    """Add the last point to each curve, and the cause to each run that was stopped.

    Any measurement that was not finite used to stop a run. A stopped run is left out, and so is
    trained again, unless its curve shows that it would be stopped today as well.
    """
    assert results.history is not None
    old, steps, trained_steps, causes = results.history
    kept = []
    for row in rows.tolist():
        if np.isnan(_numbers(results.final[row])).any():
            if trained_steps[row] == lengths[row]:
                continue
            last = _numbers(old[row][np.searchsorted(steps, trained_steps[row])])
            if not (np.isfinite(last).all() or np.isnan(last).all()):
                continue
            causes[row] = "keep returned False" if np.isfinite(last).all() else "all are NaN"
        kept.append(row)
    if not every:
        return np.array(kept, int), results

    new_steps, arrays = np.union1d(steps, lengths), []
    for curve, final in zip(old.arrays, results.final.arrays, strict=True):
        array = np.full((len(curve), len(new_steps), *curve.shape[2:]), np.nan, curve.dtype)
        array[:, np.searchsorted(new_steps, steps)] = curve
        array[np.arange(len(curve)), np.searchsorted(new_steps, lengths)] = final
        arrays.append(array)
    history = History(dataclasses.replace(old, arrays=arrays), new_steps, trained_steps, causes)
    return np.array(kept, int), Results(results.final, history)


def _numbers(measurement: Rows) -> np.ndarray:
    return np.concatenate([np.ravel(array).astype(complex) for array in measurement.arrays])


def _fields_gained(tree: PyTree, saved: str) -> AddedFields | None:
    """The fields without which this is the data of a format 1 digest, or None if it is not.

    That format did not name the fields, so those that have their default are tried.
    """
    at_default: dict[tuple[type, str], bool] = {}
    for record in filter(is_record, jax.tree.leaves(tree, is_leaf=is_record)):
        for place in nested_fields(record):
            key = type(place.owner), place.field.name
            at_default[key] = at_default.get(key, True) and _has_its_default(place)
    if any(name.endswith("is_share") and np.any(leaf) for name, leaf, _ in named_leaves(tree)):
        return None
    # A new field is most often the last of its class.
    last = dict(list(at_default))
    candidates = sorted(filter(at_default.get, at_default), key=lambda key: last[key[0]] != key[1])
    subsets = (itertools.combinations(candidates, size) for size in range(len(candidates) + 1))
    guesses = itertools.islice(itertools.chain.from_iterable(subsets), _MOST_GUESSES)
    return next((g for g in guesses if data_digest(list(format_1_leaves(tree, g))) == saved), None)


def _has_its_default(place: BoundField) -> bool:
    if place.field.default is REQUIRED or place.children:
        return False
    pairs = zip(*map(jax.tree.leaves, (place.leaves, default_of(place.field))), strict=True)
    return all(is_default(*pair) for pair in pairs)


def _with_states_upgraded(chunk: _Chunk, tree: PyTree, lacking: AddedFields) -> _Chunk:
    """A chunk of format 1 with the states of `scheduled` among its results in today's layout."""
    states, raws = optimizer_states_in(tree), list(chunk.raws)
    new = {id(array) for state in states for array in private_arrays_of(state)[2:]}  # it had two
    old = [id(array) for array in format_1_leaves(tree, lacking) if id(array) not in new]
    if len(raws) != len(old):
        return chunk
    for state in reversed(states):
        first, real = old.index(id(unwrapped(state.rate))), jax.dtypes.result_type(float)
        rate, words, numbers = (raw.reshape(len(chunk.rows), -1) for raw in raws[first : first + 3])
        arrays = rate.view(real).ravel(), words.view(np.uint32), numbers.view(real)
        if (upgraded := upgraded_format_1_arrays(state, *arrays, lacking)) is None:
            raise Damaged("its optimizer states are of classes that cannot be told")
        raws[first : first + 3] = [bytes_of(np.asarray(x)) for x in jax.tree.leaves(upgraded)]
    return chunk._replace(raws=raws)
