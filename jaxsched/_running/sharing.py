"""Which runs start alike: the stage tree of Shin et al., arXiv:2006.11972, from their values."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxsched._batches import Rows
from jaxsched._core import Array, PyTree, call_batch, holds_function, is_record
from jaxsched._running.devices import as_jax_sees, bytes_of
from jaxsched._running.tracing import Fingerprint, TraceScope, reused, shapes_of, trace

SERIES_LENGTH = 512

_SERIES_AT_ONCE = 16
# Runs are compared in blocks of steps, which hold about so many values.
_VALUES_AT_ONCE, _SHORTEST_BLOCK, _LONGEST_BLOCK = 2**16, 16, 4096
_LONG_START = 2**15
_TIED = np.iinfo(np.int64).max  # in `common`: the two runs have not differed so far
_CATALOGUE_SCOPE = TraceScope()


class Series(NamedTuple):
    """In place of a schedule: its values at `SERIES_LENGTH` steps in a row."""

    values: Array


def values_at(run: PyTree, offset: int | jax.Array) -> PyTree:
    """One run as the user's functions see it, with a number in place of each `Series`."""

    def is_series(part: object) -> bool:
        return isinstance(part, Series)

    return jax.tree.map(lambda x: x.values[offset] if is_series(x) else x, run, is_leaf=is_series)


def schedules_digest(run: PyTree) -> str:
    """A digest of the code of one run's schedules, from a fresh trace."""

    def evaluated(run: PyTree, step: jax.Array) -> PyTree:
        return [part(step) for part in jax.tree.leaves(run, is_leaf=is_record) if callable(part)]

    with TraceScope().entered():
        return Fingerprint.of(trace(evaluated, *shapes_of((run, np.int32(0))))).digest


class Evaluator:
    """Computes the values of runs like these, by the code that their schedules have now."""

    def __init__(self, runs: Rows) -> None:
        self._scope = _CATALOGUE_SCOPE
        if _has_users_code(runs.raw_tree()):  # it may read a global that has changed
            self._scope = reused((runs.structure, schedules_digest(runs[0].tree())), TraceScope)

    def values(self, schedules: PyTree, start: int, count: int) -> np.ndarray:
        """For each schedule of a batch, its values at `count` steps from `start` on."""
        steps, size = np.arange(start, start + count), len(jax.tree.leaves(schedules)[0])
        with self._scope.entered():
            if count != SERIES_LENGTH:
                return np.asarray(call_batch(schedules, steps))
            # Always the same number of runs at once, because another number would recompile.
            groups = np.resize(
                np.arange(size), (math.ceil(size / _SERIES_AT_ONCE), _SERIES_AT_ONCE)
            )
            batches = (jax.tree.map(operator.itemgetter(rows), schedules) for rows in groups)
            return np.concatenate([call_batch(batch, steps) for batch in batches])[:size]

    def with_series(self, runs: Rows, start: int) -> Rows:
        """The runs with each schedule replaced by its `Series` from step `start` on."""

        def evaluated(part: PyTree) -> PyTree:
            return Series(self.values(part, start, SERIES_LENGTH)) if is_record(part) else part

        return Rows.of(jax.tree.map(evaluated, runs.tree(), is_leaf=is_record))


def _has_users_code(runs: PyTree) -> bool:
    def is_users_class(part: object) -> bool:
        return is_record(part) and not type(part).__module__.startswith("jaxsched.")

    return holds_function(runs) or any(map(is_record, jax.tree.leaves(runs, is_users_class)))


class Branch(NamedTuple):
    """Runs that are in one state, because their values have been equal so far."""

    first: int
    stop: int  # the runs are `order[first:stop]` of the tree
    until: int  # the number of updates after which they part, or the first of them ends
    parent: int  # the lane that holds the state to go on from

    @property
    def size(self) -> int:
        return self.stop - self.first


@dataclasses.dataclass(frozen=True)
class Tree:
    """The runs sorted by their values, like words in a dictionary. So a branch is a range of them.

    All the arrays are in that sorted order.
    """

    order: np.ndarray  # each run's row in the batch
    lengths: np.ndarray
    common: np.ndarray  # how many updates a run has in common with the one before it
    starts: np.ndarray  # the step of the saved state that a run starts from, or 0

    @classmethod
    def of(cls, runs: Rows, lengths: np.ndarray, evaluator: Evaluator) -> Self:
        size, parts = len(lengths), jax.tree.leaves(runs.raw_tree(), is_leaf=is_record)
        order, common = np.arange(size), np.r_[0, np.full(size - 1, _TIED)]
        for plain in (part for part in parts if not is_record(part) and part.size):
            _sort_ties(order, common, _as_bytes(plain, size, 1), 0)

        schedules = list(filter(is_record, parts))
        start = 0
        while (common == _TIED).any():
            # Training needs the program for a series anyway. Longer blocks cost another compile.
            longest = SERIES_LENGTH if start < _LONG_START else _LONGEST_BLOCK
            block = min(max(_VALUES_AT_ONCE // size, _SHORTEST_BLOCK), longest)
            steps = np.arange(start, start + block)
            is_running = (steps < lengths[:, None])[..., None]  # a run that has ended sorts first
            values = [_as_bytes(evaluator.values(x, start, block), size, block) for x in schedules]
            _sort_ties(order, common, np.dstack([is_running, *values]) * is_running, start)
            start += block
            twins = (common == _TIED) & (lengths[order] < start)  # equal from start to end
            common[twins] = lengths[order][twins]
        return cls(order, lengths[order], common, np.zeros(size, int))

    def common_with(self, place: int) -> np.ndarray:
        """How many updates each run has in common with the run at this place."""
        before = np.minimum.accumulate(self.common[place:0:-1])[::-1]
        after = np.minimum.accumulate(self.common[place + 1 :])
        return np.concatenate([before, self.lengths[place : place + 1], after])

    def subtrees(self, groups: Sequence[tuple[np.ndarray, int]]) -> "Tree":
        """A tree of some runs. Each group is their places in rising order, and their start."""
        common = [
            np.r_[0, np.minimum.reduceat(self.common[: places[-1] + 1], places[:-1] + 1)]
            for places, _ in groups
        ]
        starts = [np.full(len(places), start) for places, start in groups]
        kept = np.concatenate([places for places, _ in groups])
        return Tree(self.order[kept], self.lengths[kept], *map(np.concatenate, (common, starts)))

    @property
    def updates(self) -> int:
        """The cost of training the whole tree."""
        return int(self.lengths.sum() - self.common.sum() - self.starts[self.common == 0].sum())

    def updates_left(self, branch: Branch, step: int) -> int:
        lengths = self.lengths[branch.first : branch.stop]
        return int(lengths.sum() - self._common_within(branch.first, branch.stop).sum()) - step

    def roots(self) -> list[Branch]:
        return self.after(Branch(0, len(self.order), 0, 0), 0, 0)

    def after(self, branch: Branch, step: int, lane: int) -> list[Branch]:
        """The branches that go on from one that has made `step` updates in `lane`."""
        if step < branch.until:
            return [branch._replace(parent=lane)]
        parted = np.flatnonzero(self._common_within(branch.first, branch.stop) == step)
        cuts = [branch.first, *(branch.first + 1 + parted).tolist(), branch.stop]
        return [
            Branch(first, stop, int(self._common_within(first, stop).min(initial=shortest)), lane)
            for first, stop in itertools.pairwise(cuts)
            if (shortest := self.lengths[first]) > step
        ]

    def _common_within(self, first: int, stop: int) -> np.ndarray:
        return self.common[first + 1 : stop]


def _as_bytes(values: Array, size: int, steps: int) -> np.ndarray:
    """Of shape `[size, steps, bytes]`. Only runs that are equal bit for bit share a state."""
    return bytes_of(as_jax_sees(values)).reshape(size, steps, -1)


def _sort_ties(order: np.ndarray, common: np.ndarray, values: np.ndarray, start: int) -> None:
    """Sort the runs that are still identical by their next values, which begin at step `start`.

    Where neighbours now differ, record the step in `common`. Both arrays are changed in place.
    """
    is_tied = common == _TIED
    places = np.flatnonzero(is_tied | np.roll(is_tied, -1))
    keys = values[order[places]].reshape(len(places), values[0].size)
    is_tied_to_previous = is_tied[places[1:]]
    if (keys[1:] == keys[:-1]).all(axis=1)[is_tied_to_previous].all():
        return
    by_key = np.argsort(keys.view(f"V{keys.shape[1]}").ravel(), kind="stable")
    tie_numbers = np.cumsum(~is_tied[places])  # a run may only move among those it is tied with
    rank = by_key[np.argsort(tie_numbers[by_key], kind="stable")]
    order[places], keys = order[places][rank], keys[rank]
    differs = keys[1:] != keys[:-1]
    parted = is_tied_to_previous & differs.any(axis=1)
    common[places[1:][parted]] = start + differs[parted].argmax(axis=1) // values.shape[2]
