"""The measurements of all runs, and the rule that stops some of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import Rows
from jaxsched._core import PyTree, brief, is_real
from jaxsched._running.stored import is_finite, study_rows

Keep = Callable[[PyTree, int], Any]  # (measurement, step) -> whether the run goes on


@dataclasses.dataclass(frozen=True)
class Watch:
    """When runs are measured, and whether they go on."""

    example: Rows  # one measurement, of ones
    steps: np.ndarray
    keep: Keep | None

    @staticmethod
    def of(shapes: PyTree, every: int | None, lengths: np.ndarray, keep: Keep | None) -> "Watch":
        leaves = jax.tree.leaves(shapes)
        if not leaves or not all(is_real(np.zeros(0, _as_float(leaf))) for leaf in leaves):
            raise TypeError("study: measure must return real numbers, or a pytree of them.")
        example = jax.tree.map(lambda leaf: np.ones((1, *leaf.shape), _as_float(leaf)), shapes)
        steps = (
            np.union1d(np.arange(every, lengths.max(), every), lengths) if every else lengths[:0]
        )
        watch = Watch(Rows.of(example), steps, keep)
        if keep is not None:
            if not callable(keep):
                raise TypeError(f"study: keep={brief(keep)} is not a function of two arguments.")
            if not every:
                raise ValueError("study: keep is asked after every `every` updates: pass every=.")
            watch.keeps(watch.example, 0, every)
        return watch

    def keeps(self, measured: Rows, row: int, step: int) -> bool:
        if self.keep is None:
            return True
        pairs = zip(measured.arrays, self.example.arrays, strict=True)
        arrays = [array[row].astype(like.dtype) for array, like in pairs]
        answer = self.keep(jax.tree.unflatten(measured.structure, arrays), step)
        if np.shape(answer) or np.asarray(answer).dtype != bool:
            raise TypeError(
                f"study: keep returned {brief(answer)}: it gets one run's measurement and the step,"
                " and must return one True or False."
            )
        return bool(answer)


def _as_float(leaf: jax.ShapeDtypeStruct) -> np.typing.DTypeLike:
    """Counts and flags need room for NaN too."""
    if jnp.issubdtype(leaf.dtype, jax.dtypes.extended):
        return object
    return leaf.dtype if jnp.issubdtype(leaf.dtype, jnp.inexact) else np.float64


class Records:
    """All that is known of some runs. `rows` is what a folder stores; the rest are views of it."""

    def __init__(self, watch: Watch, lengths: np.ndarray) -> None:
        def blank(*axes: int) -> Rows:
            arrays = [np.full(axes + x.shape[1:], np.nan, x.dtype) for x in watch.example.arrays]
            return dataclasses.replace(watch.example, arrays=arrays)

        self.watch, self.lengths, size = watch, lengths, len(lengths)
        self.final, self.curves = blank(size), blank(size, len(watch.steps))
        self.trained = np.zeros(size, np.int32)
        curves = self.curves if len(watch.steps) else None
        self.rows = study_rows(self.final, curves, self.trained)

    def forget(self, rows: np.ndarray) -> None:
        """A run that only this process had saved is made again, and may then stop sooner."""
        for array in (*self.final.arrays, *self.curves.arrays):
            array[rows] = np.nan

    def agrees_with_keep(self, row: int) -> bool:
        """Whether today's `keep` would stop a saved run where it was stopped, and nowhere else."""
        points, trained, length = self.curves[row], self.trained[row], self.lengths[row]
        if self.watch.keep is None and trained == length:
            return True
        finite = is_finite(points)
        return all(
            bool(finite[point] and self.watch.keeps(points, point, step)) == (step < trained)
            for point, step in enumerate(self.watch.steps.tolist())
            if step <= trained and step < length
        )
