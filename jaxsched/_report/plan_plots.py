"""Drawing the tree of a plan, for `plot(plan)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxsched._batches import Plan
from jaxsched._report.figures import axes_for, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 80
_INCHES_PER_LABEL = 0.2


def plot_plan(plan: Plan, ax: object) -> Axes:
    """Each run has a row, with a dot where it ends. A segment lies in the row of its `run`.

    So the length of all the lines together is the plan's cost.
    """
    (axes,) = axes_for(ax, 1)
    ends = [(run, segment.stop) for segment in plan for run in segment.ends]
    row_of = {run: row for row, (run, _) in enumerate(ends)}
    rows = [row_of[segment.run] for segment in plan]
    axes.hlines(rows, [segment.start for segment in plan], [segment.stop for segment in plan])

    # A thin line leads from a segment's end to each of its children, and to each run that ends.
    links = [
        (x.start, rows[x.parent], row)
        for x, row in zip(plan, rows, strict=True)
        if x.parent is not None
    ]
    links += [
        (x.stop, row, row_of[run]) for x, row in zip(plan, rows, strict=True) for run in x.ends
    ]
    steps, from_rows, to_rows = zip(*links, strict=True)
    axes.vlines(steps, from_rows, to_rows, colors="grey", linewidths=0.7)
    axes.plot([stop for _, stop in ends], range(len(ends)), "o", markersize=4)

    if len(ends) <= _MOST_LABELS:
        labels = plan.labels()
        names = [literal(labels[run]) for run, _ in ends]
        axes.set_yticks(range(len(ends)), names, fontsize="small")
        if ax is None:
            height = max(4, 1 + _INCHES_PER_LABEL * len(ends))
            axes.figure.figure.set_size_inches(6 + max(map(len, names)) / 15, height)
    else:
        axes.set_yticks([])
    axes.set_ylim(len(ends) - 0.5, -0.5)
    axes.set_xlabel("step")
    axes.set_title(f"{plan.updates:,} updates, where separate runs take {plan.separate_updates:,}")
    return axes
