"""Lists of schedules as batches, and their values."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.calling import as_steps, call_batch, fresh_views
from jaxsched._core.errors import brief
from jaxsched._core.kinds import is_traced
from jaxsched._core.position import Number, Position
from jaxsched._core.record import spread
from jaxsched._core.schedule import Schedule
from jaxsched._sweeps.mixed import Mixed


def stack(schedules: Iterable[Schedule]) -> Schedule:
    """Schedules of any classes as one batch, for `jax.vmap`. Batches among them are spliced in.

    >>> js.stack([js.Constant(0.1), js.Constant(0.2)]).value
    array([0.1, 0.2])
    """
    if not isinstance(schedules, Iterable):
        raise TypeError(f"stack: {brief(schedules)} is not a list: call stack([one, another]).")
    groups: dict[Any, tuple[list[Schedule], list[np.ndarray]]] = {}
    size = 0
    for index, schedule in enumerate(schedules):
        require_schedule(schedule, f"stack: item {index}")
        for piece, rows in _uniform_pieces(schedule):
            leaves, structure = jax.tree.flatten(piece)
            layout = structure, tuple(np.shape(leaf)[1:] for leaf in leaves)
            pieces, places = groups.setdefault(layout, ([], []))
            pieces.append(piece)
            places.append(size + rows)
        size += batch_size(schedule) or 1
    if not groups:
        raise ValueError("stack: the list is empty: give at least one schedule.")

    which, members = np.zeros(size), []
    for number, (pieces, places) in enumerate(groups.values()):
        rows, sources = np.concatenate(places), np.zeros(size, int)
        which[rows], sources[rows] = number, np.arange(len(rows))
        xp = jnp if is_traced(pieces) else np
        members.append(take(jax.tree.map(lambda *x, xp=xp: xp.concatenate(x), *pieces), sources))
    if len(members) == 1 and batch_size(members[0]):  # a class without fields has no leaves
        return members[0]
    return Mixed._from_leaves({"members": tuple(members), "which": Position.on_host(which)})


def unstack(batch: Schedule) -> list[Schedule]:
    """The schedules of a batch, in order.

    >>> js.unstack(js.grid(js.Constant(0), value=[0.1, 0.2]))
    [Constant(0.1), Constant(0.2)]
    """
    size = batch_size(require_schedule(batch, "unstack: batch"))
    if size is None:
        raise ValueError(
            f"unstack: {brief(batch)} is one schedule: give a batch from stack or grid."
        )
    on_host = batch if is_traced(batch) else jax.device_get(batch)
    return [on_host._item(index) for index in range(size)]


def evaluate(schedule_or_batch: Schedule, steps: Number | Sequence[float]) -> jax.Array:
    """The values at `steps`: of shape `[steps]` for a schedule, and `[batch, steps]` for a batch.

    >>> js.evaluate(js.grid(js.Constant(0), value=[1, 2]), range(3)).tolist()
    [[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]
    """
    if batch_size(require_schedule(schedule_or_batch, "evaluate: schedule")) is None:
        return schedule_or_batch(steps)
    return call_batch(fresh_views(schedule_or_batch), as_steps(steps, "evaluate"))


def batch_size(schedule: Schedule) -> int | None:
    """The number of schedules in a batch, and None for a single one."""
    shapes = schedule._batch_shapes()
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ValueError(
            f"{type(schedule).__name__}: its leaves have the leading axes {sorted(shapes)}, but a"
            " batch has one, of one length. Build it with jaxsched.stack or jaxsched.grid."
        )
    return next((shape[0] for shape in shapes if shape), None)


def require_schedule(given: Any, place: str) -> Schedule:
    if not isinstance(given, Schedule):
        raise TypeError(
            f"{place} is {brief(given)}, not a jaxsched schedule."
            " Wrap a plain function as jaxsched.Join([function], boundaries=[])."
        )
    return given


def take(batch: Any, rows: Any) -> Any:
    """The given rows of every leaf."""
    if is_traced((batch, rows)):
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], batch)
    return jax.tree.map(lambda leaf: leaf[np.asarray(rows)], batch)


def _uniform_pieces(schedule: Schedule) -> list[tuple[Schedule, np.ndarray]]:
    """Batches of one class each, and the rows of `schedule` that they hold."""
    size = batch_size(schedule)
    if size is None:
        single = schedule if is_traced(schedule) else schedule._resolved()
        return [(spread(single, (1,)), np.arange(1))]
    if not isinstance(schedule, Mixed) or is_traced(schedule._leaves["which"]):
        return [(schedule, np.arange(size))]
    rows = [np.flatnonzero(schedule.which == i) for i in range(len(schedule.members))]
    return [(take(m, r), r) for m, r in zip(schedule.members, rows, strict=True) if len(r)]
