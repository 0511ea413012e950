"""The loop of a study: train a group of branches, record its measurements, and stop bad runs."""

import numpy as np
from tqdm import tqdm

from jaxsched._batches import Rows
from jaxsched._core import PyTree
from jaxsched._running.batch_job import BatchJob
from jaxsched._running.lanes import Lanes
from jaxsched._running.programs import Programs
from jaxsched._running.progress_bar import show_progress_bar
from jaxsched._running.records import Records
from jaxsched._running.route import Arrival, BranchGroup, Widths, travel
from jaxsched._running.sharing import Tree
from jaxsched._running.stored import Folder, is_finite


class Trainer:
    """Trains `runs`, and writes their measurements into the `rows` of `records`."""

    def __init__(
        self, job: BatchJob, programs: Programs, runs: Rows, records: Records, rows: np.ndarray
    ) -> None:
        self._job, self._records, self._watch = job, records, records.watch
        self._tree = tree = Tree.of(runs, records.lengths[rows])
        job.check_same((tree.order.tolist(), tree.common.tolist()), "values by their schedules")
        self._rows = rows[tree.order]
        self._widths = Widths(tree, job.chunk_size, job.mesh.size)
        self._lanes = Lanes(job, programs, runs[tree.order], self._widths.widest)
        self._updates, self._has_stopped = tree.updates, False

    def run(self, folder: Folder | None, progress_bar: bool | None) -> int:
        """Returns the number of updates that it took."""
        with show_progress_bar(self._updates, 0, "update", progress_bar) as bar:
            travel(
                self._tree,
                self._lanes.count,
                line_up=self._lanes.line_up,
                train=lambda states, group: self._train(states, group, folder, bar),
            )
        return self._updates

    def _train(
        self, states: PyTree, group: BranchGroup, folder: Folder | None, bar: tqdm
    ) -> Arrival:
        branches, records, points = group.branches, self._records, self._watch.steps
        rows = np.concatenate([self._rows[branch.first : branch.stop] for branch in branches])
        lanes = np.repeat(np.arange(len(branches)), [branch.size for branch in branches])
        width = self._widths.for_lanes(len(branches), after_stops=self._has_stopped)
        step, going = group.start, np.ones(len(branches), bool)
        while step < group.stop and going.all():
            point = np.searchsorted(points, step, side="right")
            is_watched = point < len(points) and points[point] <= group.stop
            start, step = step, int(points[point]) if is_watched else group.stop
            states = self._lanes.advance(states, group, range(start, step), width, bar.update)
            ends = records.lengths[rows] == step
            if not (is_watched or ends.any()):
                break

            needed = len(branches) if is_watched else lanes[ends].max() + 1
            measured = self._lanes.measure(states, self._widths.for_lanes(needed))[:needed]
            finite = is_finite(measured)
            if is_watched:
                records.curves[rows, point] = measured[lanes]
                going = self._going(measured, finite, np.unique(lanes[~ends]), step)
            scored = np.flatnonzero(ends)[finite[lanes[ends]]]
            records.final[rows[scored]] = measured[lanes[scored]]
            over = np.sort(rows[ends | ~going[lanes]])
            records.trained[over] = step
            if folder is not None and len(over):
                folder.save(over, records.rows[over])

        for lane in np.flatnonzero(~going):
            self._updates -= self._tree.updates_left(branches[lane], step)
            bar.total, self._has_stopped = self._updates, True
        return Arrival(states, step, going)

    def _going(
        self, measured: Rows, finite: np.ndarray, lanes: np.ndarray, step: int
    ) -> np.ndarray:
        """Which lanes go on. Only the given ones have runs that could."""
        going = np.ones(len(finite), bool)
        going[lanes] = [finite[lane] and self._watch.keeps(measured, lane, step) for lane in lanes]
        if self._watch.keep is not None:
            self._job.check_same(going.tolist(), "keep functions")
        return going
