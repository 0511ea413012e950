"""Checking the arguments that `sweep` and `study` have in common."""

import math
from collections.abc import Mapping

import jax
import numpy as np

from jaxsched._batches import leading_size
from jaxsched._core import Array, PyTree, brief, is_traced

MOST_RUNS_PER_DEVICE = 64


def number_of_runs(batch: PyTree, name: str, shared: PyTree, caller: str) -> int:
    """Check the batch, whose argument is called `name`, and the shared data."""
    if is_traced((batch, shared)):
        raise TypeError(
            f"{caller}: it compiles and places the work itself. Inside a trace, use vmap."
        )
    size = leading_size(batch, f"{caller}: {name}")
    for label, tree in ((name, batch), ("shared", shared)):
        for path, leaf in jax.tree.leaves_with_path(tree):
            if isinstance(leaf, np.ndarray | np.generic):
                where = f"{caller}: {label}{jax.tree_util.keystr(path)}"
                refuse_wrapping(leaf, jax.dtypes.result_type(leaf), where)
    return size


def refuse_wrapping(array: Array | np.generic, dtype: np.dtype, where: str) -> None:
    """With x64 off, JAX would cut a 64-bit integer to 32 bits without a word."""
    if array.dtype != dtype and array.dtype.kind in "iu" and array.size:
        limits = np.iinfo(dtype)
        if array.min() < limits.min or array.max() > limits.max:
            raise ValueError(
                f"{where} holds integers that do not fit in {dtype}: pass them as floats, or"
                " switch x64 on."
            )


def require_functions(functions: Mapping[str, object], caller: str) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"{caller}: {name}={brief(function)} is not a function: see the order of the"
                f" arguments in help(jaxsched.{caller})."
            )


def require_flags(flags: Mapping[str, object], caller: str) -> None:
    """Text such as "false" would count as true."""
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{caller}: {name}={brief(flag)} is not True or False.")


def require_chunk_size(given: object, caller: str) -> None:
    if given is None:
        return
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < 1:
        raise ValueError(f"{caller}: chunk_size={brief(given)} is not an integer, 1 or more.")


def chunk_size_for(
    given: int | None, runs: int, devices: int, most_per_device: int = MOST_RUNS_PER_DEVICE
) -> int:
    """A multiple of the number of devices. By default the runs make chunks of equal size."""
    if given is None:
        chunks = math.ceil(runs / (most_per_device * devices))
        given = math.ceil(runs / chunks)
    return math.ceil(min(given, runs) / devices) * devices
