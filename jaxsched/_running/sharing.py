"""Which runs start alike: the stage tree of Shin et al., arXiv:2006.11972, from their values."""

import dataclasses
import itertools
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxsched._batches import Rows
from jaxsched._core import Array, call_batch, is_record
from jaxsched._running.stored import as_jax_sees, bytes_of

_VALUES_AT_ONCE = 2**16
_TIED = np.iinfo(np.int64).max


class Branch(NamedTuple):
    """Runs that are in one state, because their values have been equal so far."""

    first: int
    stop: int  # the runs are `order[first:stop]`
    until: int  # the number of updates after which they part, or the first of them ends
    parent: int  # the lane that holds the state to go on from

    @property
    def size(self) -> int:
        return self.stop - self.first


@dataclasses.dataclass(frozen=True)
class Tree:
    """The runs sorted by their values, like words in a dictionary. So a branch is a range."""

    order: np.ndarray
    lengths: np.ndarray  # in that order
    common: np.ndarray  # how many updates each has in common with the one before it

    @classmethod
    def of(cls, runs: Rows, lengths: np.ndarray) -> Self:
        size, parts = len(lengths), jax.tree.leaves(runs.raw_tree(), is_leaf=is_record)
        order, common = np.arange(size), np.r_[0, np.full(size - 1, _TIED)]
        for part in (part for part in parts if not is_record(part) and part.size):
            _sort_ties(order, common, _letters(part, size, 1), 0)

        start, block = 0, min(max(_VALUES_AT_ONCE // size, 16), 4096)
        while (common == _TIED).any():
            steps = np.arange(start, start + block)
            is_running = (steps < lengths[:, None])[..., None]  # a run that has ended sorts first
            values = [_letters(call_batch(x, steps), size, block) for x in parts if is_record(x)]
            _sort_ties(order, common, np.dstack([is_running, *values]) * is_running, start)
            start += block
            twins = (common == _TIED) & (lengths[order] < start)
            common[twins] = lengths[order][twins]
        return cls(order, lengths[order], common)

    @property
    def updates(self) -> int:
        return int(self.lengths.sum() - self.common.sum())

    def updates_left(self, branch: Branch, step: int) -> int:
        lengths, common = self.lengths[branch.first : branch.stop], self._inside(*branch[:2])
        return int(lengths.sum() - common.sum()) - step

    def roots(self) -> list[Branch]:
        return self.after(Branch(0, len(self.order), 0, 0), 0, 0)

    def after(self, branch: Branch, step: int, lane: int) -> list[Branch]:
        """What goes on from a branch that has made `step` updates in `lane`."""
        if step < branch.until:
            return [branch._replace(parent=lane)]
        cuts = branch.first + 1 + np.flatnonzero(self._inside(*branch[:2]) == step)
        return [
            Branch(first, stop, int(self._inside(first, stop).min(initial=length)), lane)
            for first, stop in itertools.pairwise([branch.first, *cuts.tolist(), branch.stop])
            if (length := self.lengths[first]) > step
        ]

    def _inside(self, first: int, stop: int) -> np.ndarray:
        return self.common[first + 1 : stop]


def _letters(values: Array, size: int, steps: int) -> np.ndarray:
    """Bytes of shape `[size, steps, ...]`. Equal is bit for bit, so sharing changes no result."""
    return bytes_of(as_jax_sees(values)).reshape(size, steps, -1)


def _sort_ties(order: np.ndarray, common: np.ndarray, letters: np.ndarray, start: int) -> None:
    """Sort the runs that were equal so far by their next letters, and note where they part."""
    is_tied = common == _TIED
    places = np.flatnonzero(is_tied | np.roll(is_tied, -1))
    words = letters[order[places]].reshape(len(places), letters[0].size)
    to_previous = is_tied[places[1:]]
    if (words[1:] == words[:-1]).all(axis=1)[to_previous].all():
        return
    by_word = np.argsort(words.view(f"V{words.shape[1]}").ravel(), kind="stable")
    group = np.cumsum(~is_tied[places])
    rank = by_word[np.argsort(group[by_word], kind="stable")]
    order[places], words = order[places][rank], words[rank]
    differs = words[1:] != words[:-1]
    parted = to_previous & differs.any(axis=1)
    common[places[1:][parted]] = start + differs[parted].argmax(axis=1) // letters.shape[2]
