"""`plan`: the tree that a study trains, written out for any trainer."""

from collections.abc import Sequence

import numpy as np

from jaxsched._batches import Plan, Rows, Segment
from jaxsched._core import PyTree
from jaxsched._running.arguments import number_of_runs
from jaxsched._running.lengths import lengths_of
from jaxsched._running.sharing import Branch, Evaluator, Tree


def plan(runs: PyTree, steps: int | Sequence[int] | np.ndarray | None = None) -> Plan:
    """The training that the runs need if what they have in common is trained only once.

    It trains nothing, so it serves any trainer that can resume from a checkpoint. `study` carries
    out this same plan.

    Args:
        runs: a batch, or any pytree with one leading axis, such as a `grid` over a dict.
        steps: a length, or one for each run; by default each run lasts until its schedules end.

    >>> wsd = js.WarmupStableDecay(peak_value=1, total_steps=100, decay_steps=20)
    >>> print(js.plan(js.grid(wsd, total_steps=[100, 200])))
    segment  parent  start  stop  run  ends
          0       -      0    81    1
          1       0     81   100    0  run 0 (total_steps=100)
          2       0     81   200    1  run 1 (total_steps=200)
    219 updates, where separate runs take 300.
    """
    size, items = number_of_runs(runs, "runs", (), "plan"), Rows.of(runs)
    lengths = lengths_of(items.raw_tree(), steps, size, "plan")
    tree = Tree.of(items, lengths, Evaluator(items))

    def last_run_first(branches: list[Branch]) -> list[Branch]:
        return sorted(branches, key=lambda branch: -tree.order[branch.first : branch.stop].min())

    segments: list[Segment] = []
    waiting: list[tuple[int | None, Branch]] = [(None, x) for x in last_run_first(tree.roots())]
    while waiting:
        parent, branch = waiting.pop()
        rows = np.sort(tree.order[branch.first : branch.stop])
        start = 0 if parent is None else segments[parent].stop
        ends = tuple(rows[lengths[rows] == branch.until].tolist())
        longest = int(rows[lengths[rows].argmax()])
        children = last_run_first(tree.after(branch, branch.until, lane=0))
        waiting += [(len(segments), child) for child in children]
        segments.append(Segment(parent, start, branch.until, longest, ends))
    return Plan(runs, segments)
