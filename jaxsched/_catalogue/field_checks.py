"""Rules between fields that several schedules share."""

import numpy as np

from jaxsched._core import Record, is_traced, leaves_of, list_length, refuse

SMALLEST = float(np.finfo(np.float32).tiny)
FOR_GEOMETRIC = "for curve='geometric': raise it, or choose another curve."


def check_geometric(record: Record, curve: str, *ends: str) -> None:
    """A geometric curve needs positive values in the fields `ends`."""
    for name in ends if curve == "geometric" else ():
        if not is_traced(leaves_of(record)[name]) and np.any(
            np.less(getattr(record, name), SMALLEST)
        ):
            refuse(record, name, f"must be above 0 {FOR_GEOMETRIC}")


def check_list_size(record: Record, name: str, needed: int, why: str) -> None:
    if (length := list_length(record, name)) != needed:
        refuse(record, name, f"has {length} items and needs {needed}: {why}.")
