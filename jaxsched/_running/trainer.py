"""The loop of a study: train a group of branches, measure them, stop bad runs, and save."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from jaxsched._batches import Rows
from jaxsched._core import Array, PyTree
from jaxsched._running.devices import require_same_in_every_process
from jaxsched._running.functions import State
from jaxsched._running.measurements import Measurements
from jaxsched._running.route import BranchGroup, Outcome, traverse
from jaxsched._running.sharing import SERIES_LENGTH, Evaluator
from jaxsched._running.state_store import Remaining, StateStore
from jaxsched._running.stored import Folder
from jaxsched._running.stream import Block, Reader


class Engine(Protocol):
    """What runs the user's functions on the devices: `Lanes` or `Sharded`.

    A `series` has a row for each lane, with the values of its run at some steps in a row.
    """

    count: int  # of lanes

    def start(self, series: Rows) -> State:
        """New states, from `init`."""

    def load(self, saved: Sequence[Sequence[Array]]) -> State:
        """The given states, one for each branch."""

    def branch(self, states: State, group: BranchGroup) -> State:
        """The state of each branch's parent, in the branch's own lane."""

    def place_series(self, series: Rows, branches: int, *, after_stops: bool) -> PyTree:
        """The series on the devices, as `advance` takes it."""

    def advance(
        self, states: State, series: PyTree, series_start: int, steps: range, block: Block | None
    ) -> State:
        """Start to make the updates `steps`. The given states are used up.

        It first waits for those states. So the host prepares a call while the devices work on the
        one before, but never runs further ahead.
        """

    def measure(self, states: State, lanes: int) -> Rows:
        """A row for each of the first so many lanes."""

    def to_save(self, states: State, lanes: np.ndarray) -> list[Array]:
        """The states of these lanes, as the `StateStore` takes them."""


@dataclasses.dataclass
class Trainer:
    """Trains what remains of a study, and records it in `measurements`, `store` and `folder`."""

    runs: Rows
    remaining: Remaining
    engine: Engine
    mesh: Mesh
    evaluator: Evaluator
    reader: Reader | None
    measurements: Measurements
    store: StateStore
    folder: Folder | None
    progress_bar: tqdm
    updates: int = 0  # made so far
    _has_stopped_runs: bool = False
    _is_resuming: bool = False  # whether the group in training starts from saved states

    def train(self) -> None:
        traverse(self.remaining.tree, self.engine.count, line_up=self._line_up, train=self._train)

    def _line_up(self, states: State | None, group: BranchGroup) -> State:
        self._is_resuming = states is None and group.start > 0
        if states is not None:
            return self.engine.branch(states, group)
        if group.start == 0:
            return self.engine.start(self._series(group, 0))
        origins = [self.remaining.origins[row] for row in self._first_rows(group).tolist()]
        return self.engine.load(self.store.read(origins))

    def _first_rows(self, group: BranchGroup) -> np.ndarray:
        """For each branch, one of its runs."""
        return self.remaining.tree.order[[branch.first for branch in group.branches]]

    def _series(self, group: BranchGroup, start: int) -> Rows:
        rows = np.resize(self._first_rows(group), self.engine.count)
        return self.evaluator.with_series(self.runs[rows], start)

    def _train(self, states: State, group: BranchGroup) -> Outcome[State]:
        """Train a group up to its stop, or until one of its branches is stopped."""
        tree, branches = self.remaining.tree, group.branches
        rows = np.concatenate([tree.order[branch.first : branch.stop] for branch in branches])
        lanes = np.repeat(np.arange(len(branches)), [branch.size for branch in branches])
        longest = int(self.measurements.lengths[rows].max())

        step, window, series = group.start, range(0), None
        # A saved state may be the last of a shorter run, about which `keep` has not been asked.
        pause = step if self._is_resuming else self._next_pause(step, group.stop)
        while True:
            while step < pause:
                if step not in window:
                    window = range(step, step + SERIES_LENGTH)
                    series = self.engine.place_series(
                        self._series(group, step), len(branches), after_stops=self._has_stopped_runs
                    )
                block = self.reader.block_with(step, longest) if self.reader else None
                steps = range(step, min(pause, window.stop, block.updates.stop if block else pause))
                states = self.engine.advance(states, series, window.start, steps, block)
                step = steps.stop
                self.updates += len(steps) * len(branches)
                self.progress_bar.update(len(steps) * len(branches))

            goes_on, is_over = self._measure(states, step, rows, lanes)
            is_last = step == group.stop or not goes_on.all()
            if step > group.start:  # otherwise the states have just been loaded
                if self.reader and (is_last or self.store.is_checkpoint(step)):
                    self.reader.record(step - 1)
                self._save_states(states, step, rows, lanes)
            if self.folder is not None and is_over.any():
                over = np.sort(rows[is_over])
                self.folder.save_results(over, self.measurements.results_of(over))
            if is_last:
                break
            pause = self._next_pause(step, group.stop)

        for lane in np.flatnonzero(~goes_on):
            spared = tree.updates_left(branches[lane], step)
            self.progress_bar.total = (self.progress_bar.total or 0) - spared
            self._has_stopped_runs = True
        return Outcome(states, step, goes_on)

    def _next_pause(self, step: int, stop: int) -> int:
        """The next step at which there is something to measure or to save."""
        points, interval = self.measurements.steps, self.store.checkpoint_every
        next_point = points[np.searchsorted(points, step, side="right") :][:1].tolist()
        next_checkpoint = [step - step % interval + interval] if interval else []
        return min([stop, *next_point, *next_checkpoint])

    def _measure(
        self, states: State, step: int, rows: np.ndarray, lanes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Record what is due at this step. The run `rows[i]` is in the lane `lanes[i]`.

        Returns which lanes go on, and which of the rows have now ended or are stopped.
        """
        record, rules = self.measurements, self.measurements.rules
        goes_on, ends = np.ones(lanes[-1] + 1, bool), record.lengths[rows] == step
        point = int(np.searchsorted(record.steps, step))
        is_point = point < len(record.steps) and record.steps[point] == step
        if not (is_point or ends.any()):
            return goes_on, ends

        measured = self.engine.measure(states, len(goes_on) if is_point else lanes[ends].max() + 1)
        causes = np.array(rules.divergence(measured), object)
        if is_point:
            record.curves[rows, point] = measured[lanes]
        record.stop_causes[rows[ends]] = causes[lanes[ends]]
        is_scored = ends & (record.stop_causes[rows] == "")
        record.final[rows[is_scored]] = measured[lanes[is_scored]]

        if rules.applies_at(step):
            for lane in np.unique(lanes[~ends]):
                causes[lane] = causes[lane] or rules.keep_cause(measured, lane, step)
                goes_on[lane] = not causes[lane]
            if rules.keep is not None:
                require_same_in_every_process(
                    goes_on.tolist(), "keep functions", self.mesh, "study"
                )
        is_stopped = ~ends & ~goes_on[lanes]
        record.stop_causes[rows[is_stopped]] = causes[lanes[is_stopped]]
        record.trained_steps[rows[ends | is_stopped]] = step
        return goes_on, ends | is_stopped

    def _save_states(self, states: State, step: int, rows: np.ndarray, lanes: np.ndarray) -> None:
        record, store = self.measurements, self.store
        is_sound = record.stop_causes[rows] == ""
        ends = is_sound & (record.lengths[rows] == step)
        is_wanted = is_sound if store.is_checkpoint(step) else ends & store.keep_states
        saved, first = np.unique(lanes[is_wanted], return_index=True)
        if len(saved):
            ending = [rows[ends & (lanes == lane)] for lane in saved]
            store.save(self.engine.to_save(states, saved), step, rows[is_wanted][first], ending)
