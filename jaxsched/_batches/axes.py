"""The values that a user lists for a field."""

import itertools
from collections.abc import Iterable, Mapping, Set
from typing import Any

import jax
import numpy as np

from jaxsched._core import Share, brief

MAX_BATCH_SIZE = 10_000_000


def check_batch_size(size: int, caller: str) -> None:
    if size > MAX_BATCH_SIZE:
        raise ValueError(
            f"{caller}: {size:,} schedules are more than the limit of {MAX_BATCH_SIZE:,}:"
            " use fewer values, or split the batch."
        )


def listed(values: Any, name: str, caller: str) -> Any:
    """The values of an axis as something with an order and a length."""
    if isinstance(values, Share) and np.ndim(values.fraction) == 1:
        values = [Share(fraction) for fraction in values.fraction]  # type: ignore[union-attr]
    scalar = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    if scalar or isinstance(values, str | bytes | Set | Mapping):
        raise TypeError(f"{caller}: {name}={brief(values)} is not a list: write {name}=[...].")
    if not isinstance(values, np.ndarray | jax.Array | list | tuple | range):
        values = list(itertools.islice(values, MAX_BATCH_SIZE + 1))
    if not len(values):
        raise ValueError(f"{caller}: the axis {name} is empty: give at least one value.")
    return values
