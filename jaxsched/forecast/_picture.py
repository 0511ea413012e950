"""The fitted runs and forecasts, drawn."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsched._report import add_legend, axes_for, colours_for, literal
from jaxsched.forecast._evidence import Evidence


class Band(NamedTuple):
    steps: np.ndarray
    losses: Any
    low: Any
    high: Any


def draw(evidence: Evidence, forecasts: Mapping[str, Band], ax: Any) -> Any:
    """Dots for the losses, lines for the law, and dashes within a band for a forecast."""
    (axes,) = axes_for(ax, 1)
    colours, lines = iter(colours_for(len(evidence.runs) + len(forecasts))), []
    for run in evidence.runs:
        lines += axes.plot(
            run.steps, run.fitted, label=literal(run.name), color=next(colours), lw=1
        )
        axes.plot(run.steps, run.losses, ".", color=lines[-1].get_color(), markersize=3)
    for name, (steps, losses, low, high) in forecasts.items():
        lines += axes.plot(steps, losses, "--", label=literal(name), color=next(colours))
        axes.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel=axes.get_xlabel() or "step", ylabel=axes.get_ylabel() or "loss")
    add_legend(axes, lines, own_figure=ax is None)
    return axes
