"""Every combination of some fields' values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.kinds import is_traced
from jaxsched._core.record import spread
from jaxsched._core.schedule import Schedule
from jaxsched._sweeps.axes import check_batch_size, column, listed, resolve_axes
from jaxsched._sweeps.batch import batch_size, require_schedule
from jaxsched._sweeps.paths import rebuild


def grid(schedule: Schedule, /, **axes: Any) -> Schedule:
    """The Cartesian product of the axes as a batch, with the last axis changing fastest.

    An axis is any field, at any depth; where a name occurs twice, give its path, as in
    `schedules__1__peak_value`. If `schedule` is a batch, it is the first axis.

    >>> batch = js.grid(js.WarmupConstant(peak_value=1), peak_value=[1, 2], warmup_steps=[0, 10])
    >>> batch.peak_value, batch.warmup_steps
    (array([1., 1., 2., 2.]), array([ 0, 10,  0, 10]))
    """
    given_size = batch_size(require_schedule(schedule, "grid: schedule"))
    if not axes:
        raise ValueError("grid: there is no axis: name a field, as in peak_value=[1e-4, 1e-3].")
    fields = resolve_axes(schedule, axes, "grid")
    axes = {name: listed(values, name, "grid") for name, values in axes.items()}
    shape = (given_size or 1, *map(len, axes.values()))
    check_batch_size(math.prod(shape), "grid")

    owner = f"grid of {type(schedule).__name__}"
    varied = {
        path: _along(column(field, values, name, owner), axis, shape)
        for axis, (name, values) in enumerate(axes.items(), start=1)
        for path, field in fields[name].items()
    }
    base = _along(schedule, 0, shape) if given_size else spread(schedule, (math.prod(shape),))
    return rebuild(base, varied)


def _along(leaves: Any, axis: int, shape: tuple[int, ...]) -> Any:
    """Leaves with a row for each value of one axis, repeated over the whole flattened grid."""
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def repeat(leaf: Any) -> Any:
        xp, item = jnp if is_traced(leaf) else np, leaf.shape[1:]
        blocks = xp.broadcast_to(leaf[:, None], (before, shape[axis], after, *item))
        return blocks.reshape(math.prod(shape), *item)

    return jax.tree.map(repeat, leaves)
