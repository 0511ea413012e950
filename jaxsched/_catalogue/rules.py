"""Rules between fields that several schedules share."""

from typing import Any

import jax
import numpy as np

from jaxsched._core.kinds import is_traced
from jaxsched._core.record import Record

SMALLEST = float(np.finfo(np.float32).tiny)


def check_geometric(record: Record, *ends: str) -> None:
    """A geometric curve needs positive values in the fields `ends`."""
    for name in ends if np.any(is_geometric(record)) else ():
        check_geometric_end(record, name, record._leaves[name], "must be above 0")


def check_geometric_end(record: Record, name: str, end: Any, fault: str) -> None:
    """The same for a value, or a list of them, that follows from the field `name`."""
    if not is_traced(end):
        too_small = np.less(end, SMALLEST)
        too_small = too_small.any(axis=tuple(range(len(record._batch_shape()), too_small.ndim)))
        reason = f"{fault} for curve='geometric': raise it, or choose another curve."
        record._refuse(name, is_geometric(record) & too_small, reason)


def is_geometric(record: Record) -> Any:
    """Where the record's curve is known to be geometric."""
    code = record._leaves["curve"]
    return not is_traced(code) and np.equal(code, record._fields["curve"].kind.encode("geometric"))


def length_of(record: Record, name: str) -> int:
    """The length of a list field, which is the same throughout a batch."""
    leaves = record._leaves[name]
    return len(leaves) if isinstance(leaves, tuple) else jax.tree.leaves(leaves)[0].shape[-1]


def check_length(record: Record, name: str, needed: int, why: str) -> None:
    length = length_of(record, name)
    record._refuse(name, length != needed, f"has {length} items and needs {needed}: {why}.")
