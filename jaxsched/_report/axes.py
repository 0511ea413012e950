"""What the pictures share: matplotlib's axes, colours and legends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsched._core import brief

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DISTINCT_COLOURS = 10  # in matplotlib's default cycle
_LONGEST_LEGEND = 16


def axes_for(given: Any, count: int) -> list[Axes]:
    """The caller's axes, or as many new ones side by side."""
    try:
        import matplotlib.axes
    except ImportError as error:
        raise ImportError(
            "plot needs matplotlib. Install it with: pip install matplotlib"
        ) from error
    if given is None:
        from matplotlib import pyplot

        across = min(count, 3)
        down = -(-count // across)
        size = (7, 4) if count == 1 else (4.5 * across, 3.8 * down)
        figure = pyplot.figure(figsize=size, layout="constrained")
        axes = [figure.add_subplot(down, across, index + 1) for index in range(count)]
        for ax in axes:
            ax.grid(alpha=0.25)
            ax.spines[["top", "right"]].set_visible(False)
        return axes
    axes = list(np.ravel(given))
    if len(axes) != count or not all(isinstance(ax, matplotlib.axes.Axes) for ax in axes):
        wanted = "one matplotlib Axes" if count == 1 else f"{count} matplotlib Axes, one a result"
        raise TypeError(f"plot: ax={brief(given)} does not fit: give {wanted}.")
    return axes


def colours_for(count: int) -> list[Any]:
    """None, for the axes' own cycle, unless that would give two lines the same colour."""
    from matplotlib import colormaps

    if count <= DISTINCT_COLOURS:
        return [None] * count
    return list(colormaps["viridis"](np.linspace(0, 0.92, count)))


def literal(text: object) -> str:
    """Text that matplotlib does not read as mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Axes, lines: Sequence[Any], *, own_figure: bool) -> None:
    """Label these lines, after whatever the axes already had a label for."""
    # Passed as a list, because matplotlib would skip a label that starts with an underscore.
    handles = list(dict.fromkeys([*ax.get_legend_handles_labels()[0], *lines]))
    style: dict[str, Any] = {"fontsize": "small", "loc": "best"}
    if len(handles) > _LONGEST_LEGEND:
        style["title"] = f"{_LONGEST_LEGEND} of {len(handles):,} lines"
        handles = [handles[round(i)] for i in np.linspace(0, len(handles) - 1, _LONGEST_LEGEND)]
    labels = [str(handle.get_label()) for handle in handles]
    if not own_figure or (len(handles) <= 6 and max(map(len, labels)) <= 50):
        ax.legend(handles, labels, **style)
        return
    style |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, labels, **style)
    figure: Any = ax.figure
    figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
