"""Lists of runs as batches, and their values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches.rows import Rows
from jaxsched._batches.runs import Runs, as_batch, joined
from jaxsched._core import (
    Array,
    Number,
    ScheduleLike,
    as_schedule,
    batch_size,
    brief,
    call_batch,
    concatenate,
    is_record,
    is_traced,
    rows_of,
    unmixed,
)


def stack(schedules: Iterable[Runs]) -> Any:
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
        return joined([as_batch(item, "stack", "item")[0] for item in items], "stack")
    for index, item in enumerate(items):
        if not callable(item):
            raise TypeError(
                f"stack: item {index} is {brief(item)}, not a jaxsched schedule or a function of"
                " the step. For a number, use Constant."
            )
    return concatenate(as_schedule(item, "stack", "item") for item in items)


def unstack(batch: Runs) -> list[Any]:
    """The schedules or dicts of a batch, in order.

    Args:
        batch: what `stack`, `grid` or `sample` gave.

    >>> js.unstack(js.grid(js.Constant(0), value=[0.1, 0.2]))
    [Constant(0.1), Constant(0.2)]
    """
    runs, size = _required_batch(batch, "unstack")
    on_host = runs if is_traced(runs) else Rows.of(runs).tree()
    return [_item(on_host, index) for index in range(size)]


def take(batch: Runs, index: int | slice | Sequence[int] | Array) -> Any:
    """One run of a batch, or a smaller batch, without unstacking all.

    Args:
        batch: what `stack`, `grid` or `sample` gave.
        index: an integer for one run; a list, an array, a slice or a mask for a batch.
            Negative ones count from the end. A traced one that is out of range gives NaN.

    >>> js.take(js.grid(js.Constant(0), value=[0.1, 0.2, 0.3]), -1)
    Constant(0.3)
    """
    runs, size = _required_batch(batch, "take")
    rows: Any = np.arange(size)[index] if isinstance(index, slice) else index
    rows = jnp.asarray(rows) if is_traced(rows) else np.asarray(rows)
    if rows.dtype == bool and rows.shape == (size,) and not is_traced(rows):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError(f"take: index={brief(index)} picks nothing: give at least one index.")
    if rows.dtype.kind not in "iu" or rows.ndim > 1:
        raise TypeError(
            f"take: index={brief(index)} is not an integer, a list of them, or a mask of {size}."
        )
    if not is_traced(rows) and (outside := rows[(rows < -size) | (rows >= size)]).size:
        raise IndexError(
            f"take: index={outside[0]} is out of range for a batch of {size}: give one from 0 to"
            f" {size - 1}."
        )
    return _item(runs, rows)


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


def _required_batch(given: Runs, caller: str) -> tuple[Any, int]:
    batch, size = as_batch(given, caller, "batch")
    if size is None:
        one = "one run" if isinstance(given, Mapping) else "one schedule"
        raise ValueError(f"{caller}: {brief(given)} is {one}: give a batch from stack or grid.")
    return batch, size


def _item(batch: Any, rows: Array | int) -> Any:
    def as_given(part: Any) -> Any:
        is_python = isinstance(part, np.float64 | np.int64 | np.bool_)
        return part.item() if is_python else part

    return jax.tree.map(as_given, unmixed(rows_of(batch, rows)), is_leaf=is_record)
