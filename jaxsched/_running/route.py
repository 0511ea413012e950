"""The order in which the branches of a tree are trained, and how many lanes to compile for.

A lane holds the state of one branch. The lanes are trained side by side, under `vmap`.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jaxsched._running.sharing import Branch, Tree

S = TypeVar("S")  # the states of all lanes

_PLANNED_WIDTHS, _MOST_WIDTHS = 4, 5
_WORTH_A_COMPILE = 0.03  # the fraction of all updates that another width must save


class BranchGroup(NamedTuple):
    """Branches that are trained together, one in each lane."""

    branches: list[Branch]
    start: int
    stop: int  # where the first of them parts or ends
    has_waiting_siblings: bool  # if so, the states that the group starts from are needed again


class Outcome(NamedTuple, Generic[S]):
    """How far the training of a group came."""

    states: S
    step: int  # before the group's `stop`, if a branch was stopped
    goes_on: Sequence[bool] | np.ndarray  # for each branch


def traverse(
    tree: Tree,
    lanes: int,
    *,
    line_up: Callable[[S | None, BranchGroup], S],
    train: Callable[[S, BranchGroup], Outcome[S]],
) -> None:
    """Train every branch, depth first, in at most so many lanes.

    `line_up` puts the state that each branch starts from into its lane. It gets the states that
    hold the branches' parents, or None for roots.

    If there are more branches than lanes, the smaller ones go first, and never more than half. So
    each set of states that waits at least halves the runs in hand, and at most log2(runs) wait.
    """
    roots = collections.defaultdict(list)  # lanes share a step, so each start is a group apart
    for root in tree.roots():
        roots[int(tree.starts[root.first])].append(root)
    waiting: list[tuple[S | None, int, list[Branch]]] = [
        (None, start, _largest_first(branches)) for start, branches in roots.items()
    ]
    while waiting:
        states, start, branches = waiting.pop()
        if is_too_many := len(branches) > lanes:
            waiting.append((states, start, branches))
            branches = [branches.pop() for _ in range(min(lanes, len(branches) // 2))]
        stop = min(branch.until for branch in branches)
        # Those in which a run ends come first, because only they may have to be measured.
        branches.sort(key=lambda branch: tree.lengths[branch.first] != stop)
        group = BranchGroup(branches, start, stop, is_too_many)
        states = line_up(states, group)  # this frees the parents' states, unless they wait
        states, step, goes_on = train(states, group)
        children = [
            child
            for lane, branch in enumerate(branches)
            if goes_on[lane]
            for child in tree.after(branch, step, lane)
        ]
        if children:
            waiting.append((states, step, _largest_first(children)))


def _largest_first(branches: list[Branch]) -> list[Branch]:
    return sorted(branches, key=lambda branch: (branch.size, branch.until, branch.first))[::-1]


class Widths:
    """A few widths, which are numbers of lanes on each device.

    Each width costs a compile, and idle lanes cost time. So a dry run counts the steps at each
    width, and those widths are chosen that save the most.
    """

    def __init__(self, tree: Tree, chunk_size: int, devices: int) -> None:
        self._devices = devices
        steps_by_width: collections.Counter[int] = collections.Counter()

        def count(_: None, group: BranchGroup) -> Outcome[None]:
            steps_by_width[math.ceil(len(group.branches) / devices)] += group.stop - group.start
            return Outcome(None, group.stop, [True] * len(group.branches))

        traverse(tree, chunk_size, line_up=lambda *_: None, train=count)
        needed, steps = np.array(sorted(steps_by_width.items())).T
        self.widest, self._chosen = int(needed[-1]), [int(needed[-1])]
        while len(self._chosen) < _PLANNED_WIDTHS:
            now = np.array([self._smallest_for(width) for width in needed])
            saved = [steps @ ((now - width).clip(0) * (needed <= width)) for width in needed]
            if max(saved) <= _WORTH_A_COMPILE * (steps @ now):
                break
            self._chosen.append(int(needed[np.argmax(saved)]))

    def for_lanes(self, lanes: int, *, after_stops: bool = False) -> int:
        """The width to use. The dry run knew of no stopped runs, so those may add a narrow one."""
        needed = math.ceil(lanes / self._devices)
        has_room = after_stops and len(self._chosen) < _MOST_WIDTHS
        if has_room and 2 * needed <= self._smallest_for(needed):
            self._chosen.append(needed)
        return self._smallest_for(needed)

    def _smallest_for(self, needed: int) -> int:
        return min(width for width in self._chosen if width >= needed)
