"""Runs as a dict of schedules and plain values, in which each has a row for every run."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches.rows import leading_size
from jaxsched._catalogue import Constant
from jaxsched._core import (
    ScheduleLike,
    as_schedule,
    batch_size,
    brief,
    broadcast_leaves,
    concatenate,
    is_record,
    numpy_for,
)

Runs: TypeAlias = ScheduleLike | Mapping[str, Any]


def as_batch(given: Runs, caller: str, name: str = "schedule") -> tuple[Any, int | None]:
    """A batch, of one row if a single run was given, and its size, which is then None.

    A dict is a batch if it holds one, or nothing but arrays. In a batch, what has no axis is the
    same for every run. In a single run, an array or a list is one value.
    """
    if not isinstance(given, Mapping):
        given = as_schedule(given, caller, name)
    tree = _checked(given, caller, name if is_record(given) else "")
    parts = jax.tree.leaves(tree, is_leaf=is_record)
    if not parts:
        raise ValueError(f"{caller}: the dict is empty: give each setting, as in {{'seed': 0}}.")
    with_rows = [part for part in parts if _has_rows(part)]
    if len(with_rows) < len(parts) and not any(map(is_record, with_rows)):
        return broadcast_leaves(tree, (1,)), None
    _refuse_lookalikes(given, caller)
    varied = jax.tree.map(lambda x: x if _has_rows(x) else None, tree, is_leaf=is_record)
    size = leading_size(varied, f"{caller}: runs")
    filled = jax.tree.map(
        lambda part: part if _has_rows(part) else broadcast_leaves(part, (size,)),
        tree,
        is_leaf=is_record,
    )
    return filled, size


def _refuse_lookalikes(runs: Any, caller: str) -> None:
    """In a batch, these would be cut up into a row for each run."""
    for path, part in jax.tree.leaves_with_path(runs, lambda x: type(x) is list or is_record(x)):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if type(part) is list:
            raise ValueError(
                f"{caller}: {name}={brief(part)} could be one value, or one for each run. Write a"
                " tuple for the first, and a NumPy array for the second."
            )
        if getattr(part, "shape", ()) == (2,) and part.dtype == np.uint32:
            raise ValueError(f"{caller}: {name} looks like a PRNGKey: use jax.random.key.")


def _has_rows(part: Any) -> bool:
    return bool(batch_size(part) if is_record(part) else part.ndim)


def _checked(value: Any, caller: str, name: str) -> Any:
    """Functions as schedules, and numbers and lists of them as arrays."""
    if isinstance(value, Mapping):
        return {key: _checked(v, caller, f"{name}.{key}".lstrip(".")) for key, v in value.items()}
    if type(value) is tuple:
        return tuple(_checked(item, caller, name) for item in value)
    if value is None or isinstance(value, jax.Array):
        return value
    if callable(value):
        return as_schedule(value, caller, name)
    try:
        array = numpy_for(value).asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if not (array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number)):
        raise TypeError(
            f"{caller}: {name}={brief(value)} is not a schedule, a number, an array or a random"
            " key, and JAX can trace nothing else. For a choice, give its index."
        )
    return array


def joined(batches: Sequence[Any], caller: str) -> Any:
    """Batches of one structure in a row. Beside a schedule, a number becomes a `Constant`."""

    def join(path: jax.tree_util.KeyPath, *parts: Any) -> Any:
        if any(map(is_record, parts)):
            return concatenate(part if is_record(part) else as_constants(part) for part in parts)
        try:
            return numpy_for(parts).concatenate(parts)
        except (TypeError, ValueError):
            kinds = " and ".join(dict.fromkeys(f"{x.dtype}{list(x.shape[1:])}" for x in parts))
            name = jax.tree_util.keystr(path, simple=True, separator=".") or "the values"
            raise ValueError(f"{caller}: {name} cannot be both {kinds}: make them alike.") from None

    outlines = [jax.tree.map(lambda _: ..., batch, is_leaf=is_record) for batch in batches]
    if other := [outline for outline in outlines if outline != outlines[0]]:
        forms = f"{outlines[0]} and {other[0]}".replace("Ellipsis", "...")
        raise ValueError(f"{caller}: {forms} differ in form: give every run the same keys.")
    return jax.tree.map_with_path(join, *batches, is_leaf=is_record)


def as_constants(values: Any) -> Any:
    return broadcast_leaves(Constant(0), (len(values),)).replace(value=values)


def column_of(values: Any, like: Any, name: str, caller: str) -> Any:
    """The values of an axis, a row for each, to replace the entry `like` of a dict."""
    if isinstance(values, np.ndarray | jax.Array | range) or set(map(type, values)) <= {int, float}:
        column = _checked(list(values) if type(values) is tuple else values, caller, name)
    else:
        rows = [broadcast_leaves(_single(value, caller, name), (1,)) for value in values]
        column = joined(rows, f"{caller}: {name}")
    if not isinstance(column, np.ndarray | jax.Array):
        return column
    if is_record(like):
        return as_constants(column)
    is_float = hasattr(like, "dtype") and jnp.issubdtype(like.dtype, jnp.floating)
    is_whole = jnp.issubdtype(column.dtype, jnp.integer)
    return column.astype(float) if is_float and is_whole else column


def _single(value: Any, caller: str, name: str) -> Any:
    value = _checked(value, caller, name)
    if any(is_record(part) and batch_size(part) for part in jax.tree.leaves(value, is_record)):
        raise ValueError(f"{caller}: {name} holds a batch: list its schedules with unstack(batch).")
    return value
