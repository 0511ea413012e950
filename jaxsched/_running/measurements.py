"""The measurements of a study's runs, and the rules that stop some of the runs."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import Rows, column_name
from jaxsched._core import PyTree, brief, is_real
from jaxsched._running.stored import History, Results

Keep: TypeAlias = Callable[[PyTree, int], object]  # (measurement, step) -> whether the run goes on

STOPPED_BY_KEEP = "keep returned False"


class StoppingRules:
    """Decides from a measurement whether a run has diverged, or is stopped by the user's `keep`."""

    def __init__(self, shapes: PyTree, every: int | None, keep: Keep | None) -> None:
        named = jax.tree.leaves_with_path(shapes)
        if not named or not all(is_real(np.zeros(0, _as_float(leaf))) for _, leaf in named):
            raise TypeError("study: measure must return real numbers, or a pytree of them.")
        self._names = [column_name(path, "result") for path, _ in named]
        self.every, self.keep = every, keep
        self.ones = Rows.of(jax.tree.map(lambda x: np.ones((1, *x.shape), _as_float(x)), shapes))
        if keep is not None:
            if not callable(keep):
                raise TypeError(f"study: keep={brief(keep)} is not a function of two arguments.")
            if not every:
                raise ValueError("study: keep is asked after every `every` updates: pass every=.")
            self._is_kept(self.ones, 0, every)

    def applies_at(self, step: int) -> bool:
        """Whether runs may be stopped at this step.

        Runs are also measured where another run ends. Stopping them there would make a run's result
        depend on the rest of its batch.
        """
        return self.every is not None and step % self.every == 0

    def divergence(self, measured: Rows) -> list[str]:
        """For each row, what shows that its run has diverged, or "".

        If a measurement is named `loss`, it alone decides. A run has diverged if one of the
        deciding numbers is NaN, or if all are infinite. A perplexity overflows in a healthy run.
        """
        deciding = {
            name: np.asarray(array.reshape(len(array), -1), np.result_type(array.dtype, float))
            for name, array in zip(self._names, measured.arrays, strict=True)
            if array.size and (name == "loss" or "loss" not in self._names)
        }
        causes = np.full(len(measured.arrays[0]), "", object)
        if deciding:
            is_infinite = np.isinf(np.hstack(list(deciding.values()))).all(axis=1)
            causes[is_infinite] = f"{next(iter(deciding))} is infinite"
        for name, numbers in reversed(deciding.items()):
            causes[np.isnan(numbers).any(axis=1)] = f"{name} is NaN"
        return causes.tolist()

    def first_stop(self, curve: Rows, steps: np.ndarray) -> int | None:
        """The step at which these rules stop a run that has such a curve, if they do."""
        diverged = self.divergence(curve)
        for point, step in enumerate(steps.tolist()):
            if self.applies_at(step) and (diverged[point] or self.keep_cause(curve, point, step)):
                return step
        return None

    def keep_cause(self, measured: Rows, row: int, step: int) -> str:
        return "" if self.keep is None or self._is_kept(measured, row, step) else STOPPED_BY_KEEP

    def _is_kept(self, measured: Rows, row: int, step: int) -> bool:
        assert self.keep is not None
        pairs = zip(measured.arrays, self.ones.arrays, strict=True)
        arrays = [array[row].astype(like.dtype) for array, like in pairs]
        answer = np.asarray(given := self.keep(self.ones.structure.unflatten(arrays), step))
        if answer.shape or answer.dtype != bool:
            raise TypeError(
                f"study: keep returned {brief(given)}: it gets one run's measurement and the step,"
                " and must return one True or False."
            )
        return bool(answer)


def _as_float(leaf: jax.ShapeDtypeStruct) -> np.typing.DTypeLike:
    """The dtype in which a measurement is recorded. Counts and flags need room for NaN too."""
    if jnp.issubdtype(leaf.dtype, jax.dtypes.extended):
        return object
    return leaf.dtype if jnp.issubdtype(leaf.dtype, jnp.inexact) else np.float64


class Measurements:
    """All that has been measured of a study's runs, with a row for each run."""

    def __init__(self, rules: StoppingRules, lengths: np.ndarray) -> None:
        def blank(*axes: int) -> Rows:
            arrays = [np.full(axes + x.shape[1:], np.nan, x.dtype) for x in rules.ones.arrays]
            return dataclasses.replace(rules.ones, arrays=arrays)

        self.rules, self.lengths, size = rules, lengths, len(lengths)
        self.steps = lengths[:0]  # of the curves
        if rules.every:
            self.steps = np.union1d(np.arange(rules.every, lengths.max(), rules.every), lengths)
        self.final, self.curves = blank(size), blank(size, len(self.steps))
        self.trained_steps = np.zeros(size, np.int32)  # 0 until a run has ended or is stopped
        self.stop_causes = np.full(size, "", object)

    def results_of(self, rows: np.ndarray) -> Results:
        causes = self.stop_causes[rows].tolist()
        history = History(self.curves[rows], self.steps, self.trained_steps[rows], causes)
        return Results(self.final[rows], history)

    def history_until(self, rows: np.ndarray, step: int) -> History:
        """The curves of runs that have come as far as `step`."""
        points = np.searchsorted(self.steps, step, side="right")
        curves = dataclasses.replace(
            self.curves, arrays=[x[rows, :points] for x in self.curves.arrays]
        )
        return History(
            curves, self.steps[:points], np.full(len(rows), step, np.int32), [""] * len(rows)
        )

    def fill_in(self, rows: np.ndarray, saved: Results) -> None:
        """Take over the results of runs that were finished earlier."""
        assert saved.history is not None
        self.final[rows] = saved.final
        self.fill_in_curves(rows, saved.history)
        self.trained_steps[rows] = saved.history.trained_steps
        self.stop_causes[rows] = saved.history.stop_causes

    def fill_in_curves(self, rows: np.ndarray, saved: History) -> None:
        """The saved curves come from a call with other runs, and may have other steps."""
        _, ours, theirs = np.intersect1d(self.steps, saved.steps, return_indices=True)
        for array, source in zip(self.curves.arrays, saved.curves.arrays, strict=True):
            array[np.ix_(rows, ours)] = source[:, theirs]

    def forget(self, rows: np.ndarray) -> None:
        for array in (*self.final.arrays, *self.curves.arrays):
            array[rows] = np.nan
        self.trained_steps[rows], self.stop_causes[rows] = 0, ""

    def agrees_with_keep(self, row: int) -> bool:
        """Whether today's `keep` would stop a saved run where it was stopped, and nowhere else."""
        trained, length = int(self.trained_steps[row]), int(self.lengths[row])
        if self.rules.keep is None and trained == length:
            return True
        points = np.searchsorted(self.steps, min(trained, length - 1), side="right")
        stop = self.rules.first_stop(self.curves[row][:points], self.steps[:points])
        return stop == (trained if trained < length else None)

    def stopped_runs(self) -> dict[int, str]:
        return {
            row: f"{self.stop_causes[row]} after {self.trained_steps[row]} updates"
            for row in np.flatnonzero(self.stop_causes != "").tolist()
        }
