"""The results of a sweep or a study, listed run by run beside the settings that varied."""

import collections
import dataclasses
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxsched._batches.rows import leading_size
from jaxsched._core import (
    Array,
    FieldPath,
    PyTree,
    Schedule,
    as_decimal,
    batch_size,
    is_key,
    is_record,
    leaves_of,
    members_of,
    own_fields,
    shares_as_text,
)

Column: TypeAlias = list[Any]  # a Python value for each run: a number, text, a tuple or None
# The name of a run's entry, such as "schedule", and then the path of a field in it. A plain value
# has only the name.
InputKey: TypeAlias = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class StudyResult:
    """The measurements of a study as NumPy arrays of floats, in the structure that `measure` gave.

    Args:
        final: a row for each run, measured after its last update. NaN if the run was stopped.
        steps: the numbers of updates after which the curves were measured: the multiples of
            `every`, and the runs' lengths.
        curves: of shape `[runs, steps, ...]`. NaN after a run has ended or was stopped.
        updates: how many were computed. An update that several runs have in common counts once,
            and what was loaded from a folder does not count.
        stopped: the index of each run that was stopped, with the cause.
        _last_state: what `state` calls, if the states were kept.
    """

    final: PyTree
    steps: np.ndarray
    curves: PyTree
    updates: int
    stopped: dict[int, str] = dataclasses.field(default_factory=dict)
    _last_state: Callable[[int], PyTree] | None = dataclasses.field(default=None, repr=False)

    def state(self, run: int | np.integer) -> PyTree:
        """A run's state after its last update. The study must have had `keep_states=True`."""
        if self._last_state is None:
            raise ValueError(
                "state: the states were not kept: call study with keep_states=True. With a folder,"
                " that trains each run only from its latest checkpoint."
            )
        size = len(jax.tree.leaves(self.final)[0])
        if not -size <= operator.index(run) < size:
            raise IndexError(f"state: there is no run {run}: give one from 0 to {size - 1}.")
        return self._last_state(operator.index(run) % size)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the measurements. The states are tied to this process's functions."""
        return vars(self) | {"_last_state": None}

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update({"stopped": {}} | fields)


def tabulate(batch: PyTree, results: StudyResult | PyTree) -> list[dict[str, Any]]:
    """One dict for each run, with the fields that vary and the scalar results, as Python values.

    Args:
        batch: what `sweep` or `study` took.
        results: what it gave. A bare array is the column `result`. Results that are not one number
            for each run, such as loss curves, are left out.

    >>> import numpy as np
    >>> js.tabulate(js.grid(js.Constant(0), value=[0.1, 0.2]), {"loss": np.array([3.0, 2.0])})
    [{'value': 0.1, 'loss': 3.0}, {'value': 0.2, 'loss': 2.0}]
    """
    results = results.final if isinstance(results, StudyResult) else results
    size = leading_size(batch, "tabulate: batch")
    if jax.tree.leaves(results) and (rows := leading_size(results, "tabulate: results")) != size:
        raise ValueError(f"tabulate: the batch has {size} runs, but the results have {rows}.")
    columns: dict[str, Column] = {}
    for name, values in (*input_columns(batch), *_result_columns(results)):
        if name in columns:
            raise ValueError(f"tabulate: two columns are named {name!r}: rename the result.")
        columns[name] = values
    return [{name: values[row] for name, values in columns.items()} for row in range(size)]


def input_columns(batch: PyTree) -> Iterator[tuple[str, Column]]:
    """The name and the values of each field or plain value that differs between the runs."""
    inputs = all_inputs(batch)
    names = input_names(inputs)
    for key, values in inputs.items():
        if len(set(values)) > 1:
            written = list(map(as_written, values))
            if len(set(written)) > 1:  # 0.1 in float32 and 0.1 in float64 are now the same
                yield names[key], written


def varying_fields(batch: Schedule) -> dict[str, Column]:
    """The values of each field that differs within a batch, and `type` if the class differs."""
    return dict(input_columns(batch))


def all_inputs(batch: PyTree) -> dict[InputKey, Column]:
    """The values of every field and plain number. A run that lacks a field has None there."""
    columns: dict[InputKey, Column] = {}
    for path, part in jax.tree.leaves_with_path(batch, lambda part: isinstance(part, Schedule)):
        entry = column_name(path, "input")
        if isinstance(part, Schedule):
            size = batch_size(part) or 0
            for field_path, rows, values in _field_values(part, np.arange(size), ()):
                column = columns.setdefault((entry, *field_path), [None] * size)
                for row, value in zip(rows.tolist(), values, strict=True):
                    column[row] = value
        elif _is_scalar_column(part):
            columns[entry,] = np.asarray(part).tolist()
    return columns


def input_names(keys: Collection[InputKey]) -> dict[InputKey, str]:
    """A nested field goes by its own name if that is unique in its schedule, or else by its path.

    If a run has several schedules, the name of the entry comes first.
    """
    fields = [key for key in keys if len(key) > 1]
    has_several_schedules = len({key[0] for key in fields}) > 1
    counts = collections.Counter((key[0], key[-1]) for key in fields)

    def name_of(key: InputKey) -> str:
        entry, *path = key
        if not path:
            return entry
        name = path[-1] if counts[entry, path[-1]] == 1 else ".".join(path)
        return f"{entry}.{name}" if has_several_schedules else name

    return {key: name_of(key) for key in keys}


def column_name(path: jax.tree_util.KeyPath, unnamed: str) -> str:
    """The name for a leaf of a pytree, such as `test.loss`.

    A bare array has no name of its own, and is called `unnamed`. So are the items of a tuple or a
    list, with their index: `result.0`.
    """
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    if not path or isinstance(path[0], jax.tree_util.SequenceKey):
        return f"{unnamed}.{name}".rstrip(".")
    return name


def _result_columns(results: PyTree) -> Iterator[tuple[str, Column]]:
    for path, leaf in jax.tree.leaves_with_path(results):
        if _is_scalar_column(leaf):
            yield column_name(path, "result"), np.asarray(leaf).tolist()


def _is_scalar_column(leaf: Array) -> bool:
    """Whether the array holds one number for each run."""
    return leaf.ndim == 1 and not is_key(leaf)


def _field_values(
    batch: object, rows: np.ndarray, path: FieldPath
) -> Iterator[tuple[FieldPath, np.ndarray, Iterable[object]]]:
    """For each field at every depth: its path, the rows that have the field, and their values.

    The class of each schedule is given too, as a field called `type`.
    """
    if not is_record(batch):  # a plain function has no fields
        return
    if members := members_of(batch):
        # A mixed batch holds one full batch for each class, and `which` picks one for each row.
        which = np.asarray(leaves_of(batch)["which"].whole)
        for index in dict.fromkeys(which.tolist()):
            mask = which == index
            member = jax.tree.map(lambda leaf, mask=mask: np.asarray(leaf)[mask], members[index])
            yield from _field_values(member, rows[mask], path)
        return
    yield (*path, "type"), rows, [type(batch).__name__] * len(rows)
    for place in own_fields(batch, path):
        for child_path, child in place.children.items():
            yield from _field_values(child, rows, child_path)
        if not place.children:
            values = np.asarray(place.value).tolist()
            yield place.path, rows, (tuple(x) if type(x) is list else x for x in values)


def as_written(value: object) -> object:
    """A value as the user wrote it: "5%" for a share, and 0.1 for the float32 0.10000000149.

    A float with few significant bits, such as 2**-12, is exact in float32, so it keeps all digits.
    """
    if isinstance(value, tuple):
        return tuple(map(as_written, value))
    value = shares_as_text(value)
    if not isinstance(value, float) or not 0 < abs(value) < 2**24:
        return value
    fits_float32 = float(np.float32(value)) == value
    if fits_float32 and abs(value.as_integer_ratio()[0]) > 2**12:
        return as_decimal(np.float32(value)).item()
    return value
