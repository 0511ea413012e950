"""A sweep as rows: what varied, and what came out."""

import collections
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxsched._batches.outcome import StudyResult
from jaxsched._batches.rows import leading_size
from jaxsched._core import (
    FieldPath,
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


def tabulate(batch: Any, results: Any) -> list[dict[str, Any]]:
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
    columns: dict[str, list[Any]] = {}
    for name, values in (*input_columns(batch), *_outputs(results)):
        if name in columns:
            raise ValueError(f"tabulate: two columns are named {name!r}: rename the result.")
        columns[name] = values
    return [{name: values[row] for name, values in columns.items()} for row in range(size)]


def varying_fields(batch: Schedule) -> dict[str, list[Any]]:
    """The fields that differ within a batch, and `type` if the class does.

    A run that lacks a field has None there. Nested fields go by their own name where that is
    unique, and else by their path.
    """
    size = batch_size(batch) or 0
    columns: dict[FieldPath, list[Any]] = collections.defaultdict(lambda: [None] * size)
    for path, rows, values in _settings(batch, np.arange(size), ()):
        for row, value in zip(rows.tolist(), values, strict=True):
            columns[path][row] = value
    uses = collections.Counter(path[-1] for path in columns)
    typed = {path: list(map(_as_typed, x)) for path, x in columns.items() if len(set(x)) > 1}
    return {
        ".".join(path if uses[path[-1]] > 1 else path[-1:]): values
        for path, values in typed.items()
        if len(set(values)) > 1
    }


def _settings(
    batch: Any, rows: np.ndarray, path: FieldPath
) -> Iterator[tuple[FieldPath, np.ndarray, Any]]:
    """Each field of a batch, whole: its path, the rows that have it, and their values."""
    if is_record(batch) and (members := members_of(batch)):
        which = np.asarray(leaves_of(batch)["which"].whole)
        for index in dict.fromkeys(which.tolist()):
            own = which == index
            member = jax.tree.map(lambda leaf, own=own: np.asarray(leaf)[own], members[index])
            yield from _settings(member, rows[own], path)
    elif is_record(batch):
        yield (*path, "type"), rows, [type(batch).__name__] * len(rows)
        for place in own_fields(batch, path):
            for inner, child in place.children.items():
                yield from _settings(child, rows, inner)
            if not place.children:
                values = np.asarray(place.value).tolist()
                yield place.path, rows, (tuple(x) if type(x) is list else x for x in values)


def _as_typed(value: Any) -> Any:
    """0.1 for a float32 that was widened to 0.10000000149. A few bits, as in 2**-12, are meant."""
    if isinstance(value, tuple):
        return tuple(map(_as_typed, value))
    value = shares_as_text(value)
    if not isinstance(value, float) or not 0 < abs(value) < 2**24:
        return value
    was_float32 = float(np.float32(value)) == value and abs(value.as_integer_ratio()[0]) > 2**12
    return as_decimal(np.float32(value)).item() if was_float32 else value


def input_columns(batch: Any) -> Iterator[tuple[str, list[Any]]]:
    """The fields and plain values that vary, with a value for each run."""
    parts = jax.tree.leaves_with_path(batch, is_leaf=lambda part: isinstance(part, Schedule))
    several = sum(isinstance(part, Schedule) for _, part in parts) > 1
    for path, part in parts:
        if isinstance(part, Schedule):
            prefix = f"{column_name(path, 'input')}." if several else ""
            yield from ((prefix + name, values) for name, values in varying_fields(part).items())
        elif _is_scalar_column(part) and len(set(values := np.asarray(part).tolist())) > 1:
            yield column_name(path, "input"), list(map(_as_typed, values))


def _outputs(results: Any) -> Iterator[tuple[str, list[Any]]]:
    for path, leaf in jax.tree.leaves_with_path(results):
        if _is_scalar_column(leaf):
            yield column_name(path, "result"), np.asarray(leaf).tolist()


def _is_scalar_column(leaf: Any) -> bool:
    return leaf.ndim == 1 and not is_key(leaf)


def column_name(path: jax.tree_util.KeyPath, unnamed: str) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    if not path or isinstance(path[0], jax.tree_util.SequenceKey):
        return f"{unnamed}.{name}".rstrip(".")
    return name
