"""Whether saved results are those of today's function, where an upgrade has changed its trace."""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxsched._batches import Rows
from jaxsched._running.stored.states import states_in, table_of

_ROUNDING = 1e-5  # relative
_TIMES_THE_NOISE = 30
_CHAOS = 1e-3  # rounding that has grown this far may as well have grown further


def reproduces(saved: Rows, items: Rows, run: Callable[[Rows], Rows], *, diverged: bool) -> bool:
    """Whether `run(items)` gives the saved results, but for rounding.

    A run near divergence blows rounding up. So a difference is excused where a change in the last
    digit of the run's own numbers makes a like one, as long as some run does agree, or all
    have `diverged`.
    """
    redone = run(items)
    error = _distance(saved, redone)
    if (error > _ROUNDING).any():
        nudged = [x * x.dtype.type(1 + 2**-22) if x.dtype.kind == "f" else x for x in items.arrays]
        noise = _distance(redone, run(dataclasses.replace(items, arrays=nudged)))
        if ((error > _ROUNDING + _TIMES_THE_NOISE * noise) & (noise < _CHAOS)).any():
            return False
    return diverged or bool((error < _CHAOS).any())


def is_finite(results: Rows) -> np.ndarray:
    return np.all([np.isfinite(_flat(array)).all(axis=1) for array in results.arrays], axis=0)


def _distance(one: Rows, other: Rows) -> np.ndarray:
    """For each run, the largest relative difference in any of its results."""
    distances, tables = [], [id(array) for state in states_in(one) for array in table_of(state)]
    for ours, theirs in zip(one.arrays, other.arrays, strict=True):
        if id(ours) in tables:  # bits and checksums, which the least rounding changes wholly
            continue
        is_float = jnp.issubdtype(ours.dtype, jnp.inexact)
        last_digit = float(jnp.finfo(ours.dtype).eps) if is_float else 0
        ours, theirs = _flat(ours), _flat(theirs)
        if not ours.size:
            continue
        # Rounding in a number near 0 is measured against the array's typical one.
        sizes = np.abs(np.where(np.isfinite(ours), ours, 0))
        scale = np.maximum(sizes, np.quantile(sizes, 0.5, axis=1, keepdims=True, method="lower"))
        with np.errstate(all="ignore"):
            apart = np.nan_to_num(np.abs(ours - theirs) / scale, nan=np.inf, posinf=np.inf)
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        distances.append(np.where(same, 0, apart - last_digit).max(axis=1, initial=0))
    return np.max(distances or [[0]], axis=0)


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:])).astype(
        complex if array.dtype.kind == "c" else float
    )
