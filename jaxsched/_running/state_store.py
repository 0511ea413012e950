"""The states that a study saves: checkpoints to go on from, and the last states of its runs.

A saved state is known by a run that passes through it, and by its step. Any run whose values equal
that run's up to the step can go on from it.
"""

import collections
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding

from jaxsched._batches import Rows
from jaxsched._core import Array, PyTree
from jaxsched._running import devices
from jaxsched._running.functions import StateLayout
from jaxsched._running.measurements import Measurements
from jaxsched._running.sharing import Evaluator, Tree
from jaxsched._running.stored import DamagedState, SavedState, StateFiles


class Remaining(NamedTuple):
    """The training that is still to be done."""

    tree: Tree
    origins: dict[int, SavedState]  # by row: the state that a run goes on from, if there is one


@dataclasses.dataclass
class StateStore:
    """Saves states, finds the latest on each run's way, and gives `StudyResult.state` its answers.

    The arrays of a state are on the host and stacked, with a row for each lane. On the user's mesh,
    they are those of one state, as they are sharded.
    """

    layout: StateLayout
    measurements: Measurements
    files: StateFiles | None  # None without a folder
    shardings: Callable[[], list[Sharding]] | None  # None without the user's mesh
    checkpoint_every: int | None
    keep_states: bool
    # By row: the last state of a run, in the folder or as arrays in memory.
    _last: dict[int, SavedState | list[Array]] = dataclasses.field(default_factory=dict)

    def remaining(self, runs: Rows, evaluator: Evaluator) -> Remaining | None:
        """The tree of the runs that lack their results or a state to be kept, if there are any."""
        measurements = self.measurements
        is_finished = measurements.trained_steps > 0
        lacks_state = np.array([row not in self._last for row in range(len(is_finished))])
        lacks_state &= self.keep_states & (measurements.stop_causes == "")
        rows = np.flatnonzero(~is_finished | lacks_state)
        if not len(rows):
            return None

        tree, latest = self._tree_with_saved_runs(runs, rows, evaluator)
        groups, origins = collections.defaultdict(list), {}
        for place in np.flatnonzero(tree.order >= 0).tolist():
            row, origin = int(tree.order[place]), latest[place]
            if origin is not None and origin.step == measurements.lengths[row]:
                self._last[row] = origin
                if is_finished[row]:
                    continue
            groups[origin].append(place)
            if origin is not None:
                origins[row] = origin
                measurements.fill_in_curves(np.array([row]), origin.history)
        starts = [(np.array(places), x.step if x else 0) for x, places in groups.items()]
        return Remaining(tree.subtrees(starts), origins) if starts else None

    def _tree_with_saved_runs(
        self, runs: Rows, rows: np.ndarray, evaluator: Evaluator
    ) -> tuple[Tree, np.ndarray]:
        """A tree of the given rows, and for each of its places the latest state on its way.

        The tree also holds the runs that the saved states are known by, as row -1.
        """
        lengths = self.measurements.lengths[rows]
        saved = [] if self.files is None else self.files.by_run(int(lengths.max()))
        parts = [runs[rows], *(run for run, _ in saved)]
        arrays = [np.concatenate(x) for x in zip(*(part.arrays for part in parts), strict=True)]
        tree = Tree.of(
            dataclasses.replace(runs, arrays=arrays),
            np.array([*lengths, *(states[-1].step for _, states in saved)]),
            evaluator,
        )
        latest, latest_step = np.full(len(tree.order), None), np.zeros(len(tree.order), int)
        for (_, states), place in zip(saved, np.argsort(tree.order)[len(rows) :], strict=True):
            usable = np.array([None, *filter(self._passes_keep, states)])
            steps = np.array([0, *(state.step for state in usable[1:])])
            reached = np.searchsorted(steps, tree.common_with(place), side="right") - 1
            is_later = steps[reached] > latest_step
            latest[is_later], latest_step[is_later] = (
                usable[reached[is_later]],
                steps[reached[is_later]],
            )
        order = np.r_[rows, np.full(len(saved), -1)][tree.order]
        return dataclasses.replace(tree, order=order), latest

    def _passes_keep(self, state: SavedState) -> bool:
        """Whether today's `keep` lets a run come as far as this state.

        The call that saved it may have had a milder one. About the state's own step, the trainer
        asks `keep` after loading it.
        """
        rules, history = self.measurements.rules, state.history
        if rules.keep is None:
            return True
        return rules.first_stop(history.curves[0], history.steps) in (None, state.step)

    def read(self, states: Sequence[SavedState]) -> list[list[Array]]:
        assert self.files is not None
        return self.files.read(states, self.shardings() if self.shardings else None)

    def give_up(self, damage: DamagedState) -> None:
        assert self.files is not None
        warnings.warn(f"study: {damage}. Going on from an earlier state.", stacklevel=4)
        self.files.ignore(damage)
        self._last = {row: x for row, x in self._last.items() if not damage.concerns(x)}

    def is_checkpoint(self, step: int) -> bool:
        return self.checkpoint_every is not None and step % self.checkpoint_every == 0

    def save(
        self, arrays: list[Array], step: int, rows: np.ndarray, ending: Sequence[np.ndarray]
    ) -> None:
        """Save some lanes' states. Each has a run that passes through it, and those that end."""
        saved = None
        if self.files is not None:
            history = self.measurements.history_until(rows, step)
            saved = self.files.write(arrays, rows, history, stacked=self.shardings is None)
        for lane, ends in enumerate(ending if self.keep_states else ()):
            if saved is not None:
                self._last |= dict.fromkeys(ends.tolist(), saved[lane])
            elif len(ends):  # there is no folder, or its disk is full
                own = arrays if self.shardings else [array[lane] for array in arrays]
                copies = [np.array(devices.on_host(array).arrays[0]) for array in own]
                self._last |= dict.fromkeys(ends.tolist(), copies)

    def last_state(self, run: int) -> PyTree:
        """A run's state after its last update, as `step` returned it."""
        if cause := self.measurements.stopped_runs().get(run):
            raise ValueError(f"state: run {run} has no last state, since it was stopped: {cause}.")
        kept = self._last[run]
        if isinstance(kept, SavedState):
            try:
                (arrays,) = self.read([kept])
            except DamagedState as damage:
                raise ValueError(
                    f"state: {damage}. Delete it and call study again, which trains run {run} from"
                    " an earlier state."
                ) from damage
        elif self.shardings:
            arrays = list(map(devices.place, kept, self.shardings()))
        else:
            arrays = kept
        # Copies, because the user may donate them.
        return self.layout.unflatten(list(map(functools.partial(jnp.array, copy=True), arrays)))
