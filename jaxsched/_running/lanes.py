"""Training and measuring the branches of one `BranchGroup` on the devices."""

from collections.abc import Callable

import jax
import numpy as np

from jaxsched._batches import Rows
from jaxsched._core import PyTree, call_batch, is_record
from jaxsched._running.batch_job import BatchJob
from jaxsched._running.devices import split
from jaxsched._running.programs import Programs, Series
from jaxsched._running.route import BranchGroup

_STEPS_AT_ONCE = 512


def with_series(runs: Rows, start: int) -> Rows:
    """The runs with each schedule's values from `start` on in its place."""
    steps = np.arange(start, start + _STEPS_AT_ONCE)

    def evaluated(part: PyTree) -> PyTree:
        return Series(call_batch(part, steps)) if is_record(part) else part

    return Rows.of(jax.tree.map(evaluated, runs.tree(), is_leaf=is_record))


class Lanes:
    """Lane `i` is on device `i % devices`, so that few lanes still use all the devices.

    Spare lanes repeat the real ones, and so never go past a run's end or compute on rubbish.
    """

    def __init__(self, job: BatchJob, programs: Programs, runs: Rows, widest: int) -> None:
        self._mesh, self._shared, self._programs = job.mesh, job.shared, programs
        self._runs, self._widest = runs, widest
        self.count = widest * job.mesh.size

    def _by_row(self, width: int) -> np.ndarray:
        """The lane in each row of an array that has `width` rows on each device."""
        return np.arange(width * self._mesh.size).reshape(width, -1).T.ravel()

    def line_up(self, states: PyTree, group: BranchGroup) -> PyTree:
        """A state for each branch in its lane: its parent's, or at the start a new one."""
        lanes = self._by_row(self._widest)
        if states is None:
            runs = split(self._values(group, 0)[lanes], self._mesh)
            return self._call(self._programs.start, runs, self._shared)
        parents = np.resize([branch.parent for branch in group.branches], self.count)
        sources = np.argsort(lanes)[parents[lanes]].astype(np.int32)
        return self._call(self._programs.regroup, states, sources)

    def advance(
        self,
        states: PyTree,
        group: BranchGroup,
        steps: range,
        width: int,
        report: Callable[[int], object],
    ) -> PyTree:
        for start in steps[::_STEPS_AT_ONCE]:
            stop = min(start + _STEPS_AT_ONCE, steps.stop)
            runs = split(self._values(group, start)[self._by_row(width)], self._mesh)
            ends = np.int32(start), np.int32(stop)
            states = self._call(self._programs.advance, states, runs, *ends, self._shared)
            jax.block_until_ready(states)
            report((stop - start) * len(group.branches))
        return states

    def measure(self, states: PyTree, width: int) -> Rows:
        """A row for each of the first lanes."""
        measured = self._call(self._programs.measure, states, width, self._shared)
        return Rows.of(measured)[np.argsort(self._by_row(width))]

    def _values(self, group: BranchGroup, start: int) -> Rows:
        rows = np.resize([branch.first for branch in group.branches], self.count)
        return with_series(self._runs[rows], start)

    def _call(self, program: jax.stages.Wrapped, *arguments: object) -> PyTree:
        with jax.set_mesh(self._mesh):  # in place of any that the caller has set
            return program(*arguments)
