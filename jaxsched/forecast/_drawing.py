"""The picture of a law: the fitted runs as dots and lines, and forecasts with their bands."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from jaxsched._batches import stack
from jaxsched._core import Array, Schedule, ScheduleLike, require_single
from jaxsched._report import (
    add_legend,
    as_concrete_schedule,
    axes_for,
    colours_for,
    labelled_runs,
    literal,
)
from jaxsched.forecast._evidence import FittedCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Plottable: TypeAlias = ScheduleLike | Sequence[ScheduleLike] | Mapping[Any, ScheduleLike]


class ForecastCurve(NamedTuple):
    name: str
    steps: Array
    losses: Array
    low: Array
    high: Array  # infinite where the run may diverge


def draw(
    curves: Sequence[FittedCurve], forecasts: Sequence[ForecastCurve], ax: "Axes | None"
) -> "Axes":
    (axes,) = axes_for(ax, 1)
    colours, lines = iter(colours_for(len(curves) + len(forecasts))), []
    for curve in curves:
        label = literal(curve.name)
        lines += axes.plot(curve.steps, curve.fitted, label=label, color=next(colours), lw=1)
        axes.plot(curve.steps, curve.losses, ".", color=lines[-1].get_color(), markersize=3)
    for name, steps, losses, _, _ in forecasts:
        lines += axes.plot(steps, losses, "--", label=literal(name), color=next(colours))
    top = axes.get_ylim()[1]
    for (_, steps, _, low, high), line in zip(forecasts, lines[len(curves) :], strict=True):
        shown = np.where(np.isfinite(high), high, top)  # matplotlib would leave out an endless band
        axes.fill_between(steps, low, shown, color=line.get_color(), alpha=0.2, linewidth=0)
        if steps[0] == steps[-1]:  # a forecast for one step has no line or area to see
            line.set_marker("o")
            axes.vlines(steps[0], low[0], shown[0], color=line.get_color(), alpha=0.2, linewidth=6)
    axes.set(xlabel=axes.get_xlabel() or "step", ylabel=axes.get_ylabel() or "loss")
    add_legend(axes, lines, own_figure=ax is None)
    return axes


def labelled_schedules(arguments: Sequence[Plottable]) -> list[tuple[str, Schedule]]:
    """The schedules that `plot` was given, each with its label for the legend."""
    labelled: list[tuple[str, Schedule]] = []
    unnamed: list[ScheduleLike] = []
    for argument in arguments:
        if isinstance(argument, Mapping):
            labelled += [(str(k), as_concrete_schedule(v, "plot")) for k, v in argument.items()]
        elif isinstance(argument, Sequence) and not isinstance(argument, str):
            unnamed += argument
        else:
            unnamed.append(argument)
    if unnamed:  # these are labelled by the fields in which they differ
        runs = labelled_runs(stack(unnamed))
        labelled += [("forecast", runs[0][1])] if len(runs) == 1 else runs
    return [(label, require_single(schedule)) for label, schedule in labelled]
