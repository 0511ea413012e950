"""The results of a sweep or a study, listed run by run beside the settings that varied."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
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


@dataclasses.dataclass(frozen=True)
class StudyResult:
    """The measurements of a study as NumPy arrays of floats, in the structure that `measure` gave.

    Args:
        final: a row for each run, measured after its last update. NaN if the run was stopped.
        steps: the numbers of updates after which the curves were measured.
        curves: of shape `[runs, steps, ...]`. NaN after a run has ended or was stopped.
        updates: how many were computed. An update that several runs have in common counts once,
            and runs that were loaded from a folder do not count.
    """

    final: PyTree
    steps: np.ndarray
    curves: PyTree
    updates: int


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
    parts = jax.tree.leaves_with_path(batch, is_leaf=lambda part: isinstance(part, Schedule))
    has_several_schedules = sum(isinstance(part, Schedule) for _, part in parts) > 1
    for path, part in parts:
        if isinstance(part, Schedule):
            prefix = f"{column_name(path, 'input')}." if has_several_schedules else ""
            for name, values in varying_fields(part).items():
                yield prefix + name, values
        elif _is_scalar_column(part):
            values = np.asarray(part).tolist()
            if len(set(values)) > 1:
                yield column_name(path, "input"), list(map(_as_written, values))


def varying_fields(batch: Schedule) -> dict[str, Column]:
    """The values of each field that differs within a batch, and `type` if the class differs.

    A run that lacks a field has None there. A nested field goes by its own name if that is unique,
    and otherwise by its path.
    """
    size = batch_size(batch) or 0
    columns: dict[FieldPath, Column] = collections.defaultdict(lambda: [None] * size)
    for path, rows, values in _field_values(batch, np.arange(size), ()):
        for row, value in zip(rows.tolist(), values, strict=True):
            columns[path][row] = value

    name_counts = collections.Counter(path[-1] for path in columns)
    varying = {}
    for path, values in columns.items():
        if len(set(values)) <= 1:
            continue
        written = list(map(_as_written, values))
        if len(set(written)) > 1:  # 0.1 in float32 and 0.1 in float64 are now the same
            name = path[-1] if name_counts[path[-1]] == 1 else ".".join(path)
            varying[name] = written
    return varying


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


def _as_written(value: object) -> object:
    """A value as the user wrote it: "5%" for a share, and 0.1 for the float32 0.10000000149.

    A float with few significant bits, such as 2**-12, is exact in float32, so it keeps all digits.
    """
    if isinstance(value, tuple):
        return tuple(map(_as_written, value))
    value = shares_as_text(value)
    if not isinstance(value, float) or not 0 < abs(value) < 2**24:
        return value
    fits_float32 = float(np.float32(value)) == value
    if fits_float32 and abs(value.as_integer_ratio()[0]) > 2**12:
        return as_decimal(np.float32(value)).item()
    return value
