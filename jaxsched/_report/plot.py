"""Pictures of schedules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsched._batches import stack
from jaxsched._core import Schedule, batch_size
from jaxsched._report.arguments import as_concrete_schedule, as_total_steps
from jaxsched._report.axes import add_legend, axes_for, colours_for, literal
from jaxsched._report.extent import Extent
from jaxsched._report.results import plot_results
from jaxsched._report.survey import Survey
from jaxsched._report.wording import labelled_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 1024


def plot(
    *schedules: Any,
    total_steps: float | None = None,
    results: Any = None,
    log: bool = False,
    ax: Any = None,
) -> Any:
    """Draw schedules, or the results of a sweep, with matplotlib. Returns the axes.

    Both sides of every boundary are drawn, and the legend has at most 16 entries.

    Results of one number for each run are drawn against the numeric field with the most values,
    with a line for each setting of the others. A red cross marks one that is not finite.

    Args:
        schedules: one, several (one by one, in a list, or in a dict of names), or a batch, whose
            lines are labelled by the fields that vary.
        total_steps: the length to draw; by default, the longest that a schedule suggests.
        results: what `sweep` or `study` returned for the batch, to draw in its place: a number or
            a curve for each run. A dict gives several axes, in the sorted order of its keys.
        log: whether the vertical axis is logarithmic.
        ax: the matplotlib axes to draw in, or a list with one for each result; by default new ones.

    >>> batch = js.grid(js.WarmupCosine(peak_value=1, total_steps=100), warmup_steps=[0, 20])
    >>> [line.get_label() for line in js.plot(batch).lines]
    ['warmup_steps=0', 'warmup_steps=20']
    """
    total_steps = as_total_steps(total_steps, "plot")
    if results is not None:
        if len(schedules) != 1 or total_steps:
            raise TypeError("plot: with results, give the batch of the sweep, and no total_steps.")
        return plot_results(schedules[0], results, log=log, ax=ax)

    lines = _labelled(schedules)
    # One step more than a schedule suggests shows the value at which it arrives.
    length = total_steps or max(Extent.of(schedule).shown_steps for _, schedule in lines) + 1
    points = [Survey.of(schedule, length).thinned(_COLUMNS) for _, schedule in lines]
    if log and not any((values > 0).any() for _, values in points):
        raise ValueError("plot: log=True, but no value is above 0: leave it out.")
    (axes,) = axes_for(ax, 1)
    drawn = [
        axes.plot(steps, values, label=literal(label), color=colour)[0]
        for (label, _), (steps, values), colour in zip(
            lines, points, colours_for(len(lines)), strict=True
        )
    ]
    axes.set(xlabel=axes.get_xlabel() or "step", ylabel=axes.get_ylabel() or "learning rate")
    if log:
        axes.set_yscale("log")
        if ax is None:
            _leave_out_the_depths(axes, points)
    if len(lines) > 1 or isinstance(schedules[0], Mapping):
        add_legend(axes, drawn, own_figure=ax is None)
    return axes


def _labelled(arguments: tuple[Any, ...]) -> list[tuple[str, Schedule]]:
    given = list(_named(arguments))
    if not given:
        raise TypeError("plot: there is nothing to draw: give a schedule, several, or a batch.")
    unnamed = [schedule for name, schedule in given if name is None and not batch_size(schedule)]
    kinds = [type(schedule).__name__ for schedule in unnamed]
    if len(set(kinds)) < len(kinds):  # their classes do not tell them apart
        kinds = [label for label, _ in labelled_runs(stack(unnamed))]
    lines, spare = [], iter(kinds)
    for name, schedule in given:
        if batch_size(schedule):
            prefix = "" if name is None else f"{name}: "
            lines += [(prefix + label, run) for label, run in labelled_runs(schedule)]
        else:
            lines.append((next(spare) if name is None else name, schedule))
    return lines


def _named(arguments: tuple[Any, ...]) -> Iterator[tuple[str | None, Schedule]]:
    for argument in arguments:
        if isinstance(argument, Mapping):
            yield from (
                (str(name), as_concrete_schedule(item, "plot")) for name, item in argument.items()
            )
            continue
        for item in argument if isinstance(argument, list | tuple) else [argument]:
            name = None if isinstance(item, Schedule) else getattr(item, "__name__", "function")
            yield name, as_concrete_schedule(item, "plot")


def _leave_out_the_depths(axes: Axes, points: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """The last steps of a long decay to 0 span many decades, which would flatten all the rest."""
    seen = np.concatenate([np.interp(np.linspace(0, x[-1], 101)[1:-1], x, y) for x, y in points])
    top = max(np.fmax.reduce(values, initial=0) for _, values in points)
    bottom = seen[seen > 0].min(initial=top * 1e-3) / 2
    if axes.get_ylim()[0] < bottom / 10:
        axes.set_ylim(bottom, top * 1.5)
