"""The order in which a tree is trained, and the numbers of lanes that are worth compiling for."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxsched._core import PyTree
from jaxsched._running.sharing import Branch, Tree

_PLANNED_WIDTHS, _MOST_WIDTHS = 4, 5
_WORTH_A_COMPILE = 0.03  # of all the updates


class BranchGroup(NamedTuple):
    """Branches that are trained side by side, one in each lane."""

    branches: list[Branch]
    start: int
    stop: int  # where the first of them parts or ends


class Arrival(NamedTuple):
    states: PyTree
    step: int  # before the group's `stop`, if a branch was stopped
    going: Sequence[bool] | np.ndarray


def travel(
    tree: Tree,
    lanes: int,
    *,
    line_up: Callable[[PyTree, BranchGroup], PyTree],
    train: Callable[[PyTree, BranchGroup], Arrival],
) -> None:
    """Train every branch, depth first, in at most so many lanes.

    Where there are more branches, the smaller ones go first, and never more than half. So each set
    of states that waits at least halves the runs in hand, and at most log2(runs) sets wait.
    """
    waiting: list[tuple[PyTree, int, list[Branch]]] = [(None, 0, _largest_first(tree.roots()))]
    while waiting:
        states, start, branches = waiting.pop()
        if len(branches) > lanes:
            waiting.append((states, start, branches))
            branches = [branches.pop() for _ in range(min(lanes, len(branches) // 2))]
        stop = min(branch.until for branch in branches)
        # Those in which a run ends come first, because only they may have to be measured.
        branches.sort(key=lambda branch: tree.lengths[branch.first] != stop)
        group = BranchGroup(branches, start, stop)
        states = line_up(states, group)
        states, step, going = train(states, group)
        onward = [tree.after(b, step, lane) for lane, b in enumerate(branches) if going[lane]]
        if children := [child for family in onward for child in family]:
            waiting.append((states, step, _largest_first(children)))


def _largest_first(branches: list[Branch]) -> list[Branch]:
    return sorted(branches, key=lambda branch: (branch.size, branch.until, branch.first))[::-1]


class Widths:
    """A few numbers of lanes for each device. Each costs a compile, and idle lanes cost time."""

    def __init__(self, tree: Tree, chunk_size: int, devices: int) -> None:
        self._devices = devices
        updates: collections.Counter[int] = collections.Counter()

        def count(_: None, group: BranchGroup) -> Arrival:
            updates[math.ceil(len(group.branches) / devices)] += group.stop - group.start
            return Arrival(None, group.stop, [True] * len(group.branches))

        travel(tree, chunk_size, line_up=lambda *_: None, train=count)
        needed, steps = np.array(sorted(updates.items())).T
        self.widest, self._chosen = int(needed[-1]), [int(needed[-1])]
        while len(self._chosen) < _PLANNED_WIDTHS:
            now = np.array([self._smallest_for(width) for width in needed])
            saved = [steps @ ((now - width).clip(0) * (needed <= width)) for width in needed]
            if max(saved) <= _WORTH_A_COMPILE * (steps @ now):
                break
            self._chosen.append(int(needed[np.argmax(saved)]))

    def for_lanes(self, lanes: int, *, after_stops: bool = False) -> int:
        """Stopped runs were not planned for, so they may earn a narrower width."""
        needed = math.ceil(lanes / self._devices)
        has_room = after_stops and len(self._chosen) < _MOST_WIDTHS
        if has_room and 2 * needed <= self._smallest_for(needed):
            self._chosen.append(needed)
        return self._smallest_for(needed)

    def _smallest_for(self, needed: int) -> int:
        return min(width for width in self._chosen if width >= needed)
