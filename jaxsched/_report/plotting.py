"""`plot`: schedules as lines in matplotlib. `result_plots` draws the results of a sweep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import jax
import numpy as np

from jaxsched._batches import Plan, stack
from jaxsched._core import PyTree, Schedule, ScheduleLike, batch_size
from jaxsched._report.extent import Extent
from jaxsched._report.figures import add_legend, axes_for, colours_for, literal
from jaxsched._report.plan_plots import plot_plan
from jaxsched._report.report_arguments import as_concrete_schedule, as_total_steps, schedules_in
from jaxsched._report.result_plots import plot_results
from jaxsched._report.survey import Survey
from jaxsched._report.wording import labelled_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 1024  # the horizontal resolution of a line

# The keys of a dict become labels through `str`, so they may be of any type.
Plottable: TypeAlias = ScheduleLike | Sequence[ScheduleLike] | Mapping[Any, object]


@overload
def plot(
    *schedules: Plottable | Plan,
    total_steps: float | None = None,
    results: None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Axes: ...


@overload
def plot(
    batch: PyTree,
    /,
    *,
    results: np.ndarray | jax.Array | list[float],
    log: bool = False,
    ax: Axes | None = None,
) -> Axes: ...


# Whether a dict or a study gives one `Axes` or an array of them depends on how many results it
# holds. As for `pyplot.subplots`, a union would make every caller narrow it.
@overload
def plot(
    batch: PyTree,
    /,
    *,
    results: object,
    log: bool = False,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Any: ...


def plot(
    *schedules: object,
    total_steps: float | None = None,
    results: object = None,
    log: bool = False,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Axes | np.ndarray:
    """Draw schedules, or the results of a sweep, with matplotlib, and return the axes.

    Each schedule is one line, whose jumps and corners are drawn at their exact steps. The legend
    has at most 16 entries.

    With `results`, it draws how the runs of a sweep did. A curve for each run, such as its loss, is
    drawn as a line. A number for each run is drawn against the numeric field that has the most
    values, with one line for each combination of the other fields. A red cross marks a result that
    is NaN or infinite.

    Args:
        schedules: what to draw. Pass schedules one by one, in a list, or in a dict, whose keys
            label the lines. A dict's plain values, such as a seed, are left out. The lines of a
            batch are labelled with the fields that vary. What `plan` returns is drawn as a tree.
        total_steps: how many steps to draw. By default it is as many as `describe` shows, and for
            several schedules the most of those.
        results: what `sweep` or `study` returned for the batch. If it holds several measurements,
            each gets its own axes, and you get an array of those in the sorted order of the names.
        log: whether the vertical axis is logarithmic.
        ax: the matplotlib axes to draw in, or a list with one for each measurement. By default,
            `plot` makes a new figure.

    >>> batch = js.grid(js.WarmupCosine(peak_value=1, total_steps=100), warmup_steps=[0, 20])
    >>> [line.get_label() for line in js.plot(batch).lines]
    ['warmup_steps=0', 'warmup_steps=20']
    """
    total_steps = as_total_steps(total_steps, "plot")
    if results is not None:
        if len(schedules) != 1 or total_steps:
            raise TypeError("plot: with results, give the batch of the sweep, and no total_steps.")
        return plot_results(schedules[0], results, log=log, ax=ax)

    if len(schedules) == 1 and isinstance(schedules[0], Plan):
        if total_steps or log:
            raise TypeError("plot: a plan is drawn whole: leave out total_steps and log.")
        return plot_plan(schedules[0], ax)

    labelled = _labelled_schedules(schedules)
    # By default, draw one step past the run, to show the value at which the schedule arrives.
    length = total_steps or max(Extent.of(schedule).shown_steps for _, schedule in labelled) + 1
    curves = [Survey.of(schedule, length).points_to_draw(_COLUMNS) for _, schedule in labelled]
    if log and not any((values > 0).any() for _, values in curves):
        raise ValueError("plot: log=True, but no value is above 0: leave it out.")

    (axes,) = axes_for(ax, 1)
    lines = []
    for (label, _), curve, colour in zip(labelled, curves, colours_for(len(curves)), strict=True):
        lines += axes.plot(*curve, label=literal(label), color=colour)
    axes.set(xlabel=axes.get_xlabel() or "step", ylabel=axes.get_ylabel() or "learning rate")
    if log:
        axes.set_yscale("log")
        if ax is None:
            _crop_log_axis(axes, curves)
    if len(lines) > 1 or isinstance(schedules[0], Mapping):
        add_legend(axes, lines, own_figure=ax is None)
    return axes


def _labelled_schedules(arguments: Sequence[object]) -> list[tuple[str, Schedule]]:
    """A label and a single schedule for each line to draw.

    A schedule without a name is labelled by its class. If two of those have the same class, they
    are labelled by the fields in which they differ, as the schedules of a batch are.
    """
    named = list(_named_schedules(arguments))
    if not named:
        raise TypeError("plot: there is nothing to draw: give a schedule, several, or a batch.")
    unnamed = [schedule for name, schedule in named if name is None and not batch_size(schedule)]
    default_labels = [type(schedule).__name__ for schedule in unnamed]
    if len(set(default_labels)) < len(default_labels):
        default_labels = [label for label, _ in labelled_runs(stack(unnamed))]

    labelled, unused_labels = [], iter(default_labels)
    for name, schedule in named:
        if batch_size(schedule):
            prefix = "" if name is None else f"{name}: "
            labelled += [(prefix + label, one) for label, one in labelled_runs(schedule)]
        else:
            labelled.append((next(unused_labels) if name is None else name, schedule))
    return labelled


def _named_schedules(arguments: Sequence[object]) -> Iterator[tuple[str | None, Schedule]]:
    """Each schedule or batch in the arguments, with its dict key or function name if it has one."""
    for argument in arguments:
        if isinstance(argument, Mapping):
            yield from schedules_in(argument, "plot").items()
            continue
        for item in argument if isinstance(argument, list | tuple) else [argument]:
            name = None if isinstance(item, Schedule) else getattr(item, "__name__", "function")
            yield name, as_concrete_schedule(item, "plot")


def _crop_log_axis(axes: Axes, curves: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """Raise the bottom of a logarithmic axis, so that it ignores the first and last 1% of a run.

    The last steps of a long decay to 0 span many decades. Showing them would flatten all the rest.
    """
    inner_values = np.concatenate(
        [np.interp(np.linspace(0, steps[-1], 101)[1:-1], steps, values) for steps, values in curves]
    )
    top = max(np.fmax.reduce(values, initial=0) for _, values in curves)
    bottom = inner_values[inner_values > 0].min(initial=top * 1e-3) / 2
    if axes.get_ylim()[0] < bottom / 10:
        axes.set_ylim(bottom, top * 1.5)
