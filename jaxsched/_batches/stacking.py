"""Stacking runs into a batch, and taking them out again.

A run is described by a schedule, or by a dict of schedules and plain values, such as
`{"schedule": cosine, "seed": 0}`. A batch has the same structure as one run, and every leaf has a
leading axis with a row for each run.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches.rows import Rows, leading_size
from jaxsched._catalogue import Constant
from jaxsched._core import (
    Array,
    Number,
    PyTree,
    Schedule,
    ScheduleLike,
    as_schedule,
    batch_size,
    brief,
    broadcast_leaves,
    call_batch,
    concatenate,
    is_record,
    is_traced,
    numpy_for,
    rows_of,
    unmixed,
)

ScheduleT = TypeVar("ScheduleT", bound=Schedule)
RunMapping: TypeAlias = Mapping[str, object]  # as a user passes it
RunDict: TypeAlias = dict[str, Any]  # as it is returned: only the user knows each entry's type
Runs: TypeAlias = ScheduleLike | RunMapping  # one run, or a batch
Index: TypeAlias = int | np.integer | slice | Sequence[int] | Array


@overload
def stack(schedules: Iterable[ScheduleT]) -> ScheduleT: ...
@overload
def stack(schedules: Iterable[RunMapping]) -> RunDict: ...
@overload
def stack(schedules: Iterable[ScheduleLike]) -> Schedule: ...
def stack(schedules: Iterable[Runs]) -> Schedule | RunDict:
    """Schedules of any classes as one batch, for `jax.vmap`.

    Args:
        schedules: schedules or functions of the step, or else dicts of those and plain values.
            Batches are spliced in.

    >>> js.stack([js.Constant(0.1), js.Constant(0.2)]).value
    array([0.1, 0.2])
    """
    if not isinstance(schedules, Iterable) or isinstance(schedules, Mapping):
        raise TypeError(f"stack: {brief(schedules)} is not a list: call stack([one, another]).")
    items = list(schedules)
    if not items:
        raise ValueError("stack: the list is empty: give at least one schedule.")
    if any(isinstance(item, Mapping) for item in items):
        return concatenate_runs([as_batch(item, "stack", "item")[0] for item in items], "stack")
    for index, item in enumerate(items):
        if not callable(item):
            raise TypeError(
                f"stack: item {index} is {brief(item)}, not a jaxsched schedule or a function of"
                " the step. For a number, use Constant."
            )
    return concatenate(as_schedule(item, "stack", "item") for item in items)


@overload
def unstack(batch: ScheduleT) -> list[ScheduleT]: ...
@overload
def unstack(batch: RunMapping) -> list[RunDict]: ...
@overload
def unstack(batch: ScheduleLike) -> list[Schedule]: ...
def unstack(batch: Runs) -> Sequence[Schedule | RunDict]:
    """The schedules or dicts of a batch, in order.

    Args:
        batch: what `stack`, `grid` or `sample` gave.

    >>> js.unstack(js.grid(js.Constant(0), value=[0.1, 0.2]))
    [Constant(0.1), Constant(0.2)]
    """
    runs, size = _require_batch(batch, "unstack")
    if not is_traced(runs):
        runs = Rows.of(runs).tree()  # copy from the device once, and not once for each run
    return [_select(runs, index) for index in range(size)]


@overload
def take(batch: ScheduleT, index: Index) -> ScheduleT: ...
@overload
def take(batch: RunMapping, index: Index) -> RunDict: ...
@overload
def take(batch: ScheduleLike, index: Index) -> Schedule: ...
def take(batch: Runs, index: Index) -> Schedule | RunDict:
    """One run of a batch, or a smaller batch, without unstacking all.

    Args:
        batch: what `stack`, `grid` or `sample` gave.
        index: an integer for one run; a list, an array, a slice or a mask for a batch.
            Negative ones count from the end. A traced one that is out of range gives NaN.

    >>> js.take(js.grid(js.Constant(0), value=[0.1, 0.2, 0.3]), -1)
    Constant(0.3)
    """
    runs, size = _require_batch(batch, "take")
    wanted = np.arange(size)[index] if isinstance(index, slice) else index
    rows: Array = jnp.asarray(wanted) if is_traced(wanted) else np.asarray(wanted)
    if rows.dtype == bool and rows.shape == (size,) and not is_traced(rows):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError(f"take: index={brief(index)} picks nothing: give at least one index.")
    if rows.dtype.kind not in "iu" or rows.ndim > 1:
        raise TypeError(
            f"take: index={brief(index)} is not an integer, a list of them, or a mask of {size}."
        )
    if not is_traced(rows):
        outside = rows[(rows < -size) | (rows >= size)]
        if outside.size:
            raise IndexError(
                f"take: index={outside[0]} is out of range for a batch of {size}: give one from 0"
                f" to {size - 1}."
            )
    return _select(runs, rows)


def evaluate(schedule_or_batch: ScheduleLike, steps: Number | Sequence[float]) -> jax.Array:
    """The values of a schedule, of shape `[steps]`, or of a batch, of shape `[batch, steps]`.

    Args:
        schedule_or_batch: a schedule, a function of the step, or a batch.
        steps: a step, or a list or an array of them.

    >>> js.evaluate(js.grid(js.Constant(0), value=[1, 2]), range(3)).tolist()
    [[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]
    """
    schedule = as_schedule(schedule_or_batch, "evaluate")
    return schedule(steps) if batch_size(schedule) is None else call_batch(schedule, steps)


def as_batch(given: Runs, caller: str, name: str = "schedule") -> tuple[PyTree, int | None]:
    """Return `(batch, size)`. A single run becomes a batch of one row, and its size is None.

    A dict is a batch if it holds a batch of schedules, or if all its entries are arrays. An entry
    without a leading axis, such as `"seed": 0`, is then repeated for every run. Any other dict is
    a single run, in which an array or a list is one value.
    """
    if not isinstance(given, Mapping):
        given = as_schedule(given, caller, name)
    tree = as_pytree(given, caller, name if is_record(given) else "")
    parts = jax.tree.leaves(tree, is_leaf=is_record)
    if not parts:
        raise ValueError(f"{caller}: the dict is empty: give each setting, as in {{'seed': 0}}.")
    with_rows = [part for part in parts if _has_rows(part)]
    is_batch = len(with_rows) == len(parts) or any(map(is_record, with_rows))
    if not is_batch:
        return broadcast_leaves(tree, (1,)), None

    _refuse_ambiguous_entries(given, caller)
    only_with_rows = jax.tree.map(lambda x: x if _has_rows(x) else None, tree, is_leaf=is_record)
    size = leading_size(only_with_rows, f"{caller}: runs")
    batch = jax.tree.map(
        lambda part: part if _has_rows(part) else broadcast_leaves(part, (size,)),
        tree,
        is_leaf=is_record,
    )
    return batch, size


def as_pytree(value: object, caller: str, name: str) -> PyTree:
    """Convert a user's value to what JAX can trace, at every depth of its dicts and tuples.

    A function becomes a schedule, and a number or a list of numbers becomes an array.
    """
    if isinstance(value, Mapping):
        return {
            key: as_pytree(entry, caller, f"{name}.{key}".lstrip("."))
            for key, entry in value.items()
        }
    if type(value) is tuple:
        return tuple(as_pytree(item, caller, name) for item in value)
    if value is None or isinstance(value, jax.Array):
        return value
    if callable(value):
        return as_schedule(value, caller, name)
    try:
        array = numpy_for(value).asarray(value)
    except (TypeError, ValueError):
        array = None
    if array is None or not (array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number)):
        raise TypeError(
            f"{caller}: {name}={brief(value)} is not a schedule, a number, an array or a random"
            " key, and JAX can trace nothing else. For a choice, give its index."
        )
    return array


def concatenate_runs(batches: Sequence[PyTree], caller: str) -> PyTree:
    """Concatenate batches that have the same keys.

    If an entry is a schedule in some of them and a number in others, the numbers become `Constant`.
    """

    def concatenate_entry(path: jax.tree_util.KeyPath, *parts: PyTree) -> PyTree:
        if any(map(is_record, parts)):
            return concatenate(part if is_record(part) else as_constants(part) for part in parts)
        try:
            return numpy_for(parts).concatenate(parts)
        except (TypeError, ValueError):
            kinds = " and ".join(dict.fromkeys(f"{x.dtype}{list(x.shape[1:])}" for x in parts))
            name = jax.tree_util.keystr(path, simple=True, separator=".") or "the values"
            raise ValueError(f"{caller}: {name} cannot be both {kinds}: make them alike.") from None

    # With `...` for every value, a dict compares and prints by its keys alone: {'seed': ...}.
    forms = [jax.tree.map(lambda _: ..., batch, is_leaf=is_record) for batch in batches]
    for form in forms:
        if form != forms[0]:
            both = f"{forms[0]} and {form}".replace("Ellipsis", "...")
            raise ValueError(f"{caller}: {both} differ in form: give every run the same keys.")
    return jax.tree.map_with_path(concatenate_entry, *batches, is_leaf=is_record)


def as_constants(values: Array) -> Constant:
    """A batch with one `Constant` for each value."""
    return broadcast_leaves(Constant(0), (len(values),)).replace(value=values)


def _has_rows(part: PyTree) -> bool:
    """Whether a schedule or an array has a leading axis."""
    return bool(batch_size(part) if is_record(part) else part.ndim)


def _refuse_ambiguous_entries(batch: Runs, caller: str) -> None:
    """Refuse an entry that may be meant as one value, but would be split into one for each run.

    In a batch of two runs, `betas=[0.9, 0.95]` would give each run one beta. An old-style
    `PRNGKey` would give each run half of the key.
    """
    for path, part in jax.tree.leaves_with_path(batch, lambda x: type(x) is list or is_record(x)):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if type(part) is list:
            raise ValueError(
                f"{caller}: {name}={brief(part)} could be one value, or one for each run. Write a"
                " tuple for the first, and a NumPy array for the second."
            )
        if getattr(part, "shape", ()) == (2,) and part.dtype == np.uint32:
            raise ValueError(f"{caller}: {name} looks like a PRNGKey: use jax.random.key.")


def _require_batch(given: Runs, caller: str) -> tuple[PyTree, int]:
    """As `as_batch`, but a single run is an error."""
    batch, size = as_batch(given, caller, "batch")
    if size is None:
        one = "one run" if isinstance(given, Mapping) else "one schedule"
        raise ValueError(f"{caller}: {brief(given)} is {one}: give a batch from stack or grid.")
    return batch, size


def _select(batch: PyTree, rows: Array | int) -> PyTree:
    """The given rows of a batch. A single run gets its own class and its Python numbers back."""

    def restore_python_number(part: object) -> object:
        # These are the dtypes that NumPy gave to Python's float, int and bool.
        return part.item() if isinstance(part, np.float64 | np.int64 | np.bool_) else part

    return jax.tree.map(restore_python_number, unmixed(rows_of(batch, rows)), is_leaf=is_record)
