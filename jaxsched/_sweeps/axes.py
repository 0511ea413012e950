"""From the values that a user lists for a field to the leaves of a batch."""

import itertools
from collections.abc import Iterable, Mapping, Set
from typing import Any

import jax
import numpy as np

from jaxsched._core.children import Child, Children
from jaxsched._core.errors import Refusal, brief
from jaxsched._core.fields import Field
from jaxsched._core.record import Record
from jaxsched._sweeps.batch import stack
from jaxsched._sweeps.paths import Path, resolve

MAX_BATCH_SIZE = 10_000_000


def check_batch_size(size: int, caller: str) -> None:
    if size > MAX_BATCH_SIZE:
        raise ValueError(
            f"{caller}: {size:,} schedules are more than the limit of {MAX_BATCH_SIZE:,}:"
            " use fewer values, or split the batch."
        )


def resolve_axes(record: Record, names: Iterable[str], caller: str) -> dict[str, dict[Path, Field]]:
    """The fields behind each axis. No two axes may set the same one."""
    axes = {name: resolve(record, name, caller) for name in names}
    claims = sorted((path, name) for name, fields in axes.items() for path in fields)
    for (outer, one), (inner, other) in itertools.pairwise(claims):
        if inner[: len(outer)] == outer:
            raise ValueError(f"{caller}: the axes {one} and {other} set the same field: keep one.")
    return axes


def listed(values: Any, name: str, caller: str) -> Any:
    """The values of an axis as something with an order and a length."""
    scalar = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    if scalar or isinstance(values, str | bytes | Set | Mapping):
        raise TypeError(f"{caller}: {name}={brief(values)} is not a list: write {name}=[...].")
    if not isinstance(values, np.ndarray | jax.Array | list | tuple | range):
        values = list(itertools.islice(values, MAX_BATCH_SIZE + 1))
    if not len(values):
        raise ValueError(f"{caller}: the axis {name} is empty: give at least one value.")
    return values


def column(field: Field, values: Any, name: str, owner: str) -> Any:
    """The checked leaves of a field, with a row for each value."""
    kind = field.kind
    try:
        if isinstance(kind, Children):
            raise Refusal(values, "varies a whole list: name one field in it, or use stack.")
        if isinstance(kind, Child):
            children = stack(map(kind.accept, values))
            if children._batch_shape() != (len(values),):
                raise Refusal(values, "holds a batch: list its schedules with unstack(batch).")
            return children
        return kind.column(list(values) if isinstance(values, range) else values)
    except Refusal as refusal:
        raise refusal.about(owner, name) from None
