"""Every combination of some fields' values."""

import math
from typing import Any

import jax
import numpy as np

from jaxsched._batches.axes import check_batch_size, listed
from jaxsched._batches.runs import Runs, as_batch, column_of
from jaxsched._batches.varying import vary
from jaxsched._core import Array, Leaves, encode_column, numpy_for


def grid(schedule: Runs, /, **axes: Any) -> Any:
    """The Cartesian product of the axes as a batch, with the last axis changing fastest.

    Args:
        schedule: gives what does not vary: a schedule, or a dict of schedules and plain values. If
            it is a batch, it is the first axis.
        axes: a list of values for each field or key, at any depth. Where a name occurs twice, give
            its path, as in `schedules__1__peak_value`.

    >>> batch = js.grid(js.WarmupConstant(peak_value=1), peak_value=[1, 2], warmup_steps=[0, 10])
    >>> batch.peak_value, batch.warmup_steps
    (array([1., 1., 2., 2.]), array([ 0, 10,  0, 10]))
    >>> js.grid({"schedule": js.Constant(0), "seed": 0}, value=[1, 2], seed=range(2))["seed"]
    array([0, 1, 0, 1])
    """
    batch, given_size = as_batch(schedule, "grid")
    if not axes:
        raise ValueError("grid: there is no axis: name a field, as in peak_value=[1e-4, 1e-3].")
    axes = {name: listed(values, name, "grid") for name, values in axes.items()}
    shape = (given_size or 1, *map(len, axes.values()))
    check_batch_size(math.prod(shape), "grid")

    def over_the_grid(name: str, rows: Leaves) -> Leaves:
        return _along(rows, list(axes).index(name) + 1, shape)

    return vary(
        _along(batch, 0, shape),
        axes,
        "grid",
        of_field=lambda name, field, owner: over_the_grid(
            name, encode_column(field, axes[name], name, owner)
        ),
        of_entry=lambda name, old: over_the_grid(name, column_of(axes[name], old, name, "grid")),
    )


def _along(leaves: Leaves, axis: int, shape: tuple[int, ...]) -> Leaves:
    """Leaves with a row for each value of one axis, repeated over the whole flattened grid."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def repeat(leaf: Array) -> Array:
        xp, item = numpy_for(leaf), leaf.shape[1:]
        if xp is np and (leaf == leaf[0]).all():  # as the parts for a share mostly are
            return np.broadcast_to(leaf[0], (math.prod(shape), *item))
        blocks = xp.broadcast_to(leaf[:, None], (before, shape[axis], after, *item))
        return blocks.reshape(math.prod(shape), *item)

    return jax.tree.map(repeat, leaves)
