"""The matplotlib parts that every plot uses: axes, colours and legends.

matplotlib is optional, so it is imported only inside the functions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxsched._core import brief

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

DISTINCT_COLOURS = 10  # the length of matplotlib's default colour cycle
_MOST_LEGEND_ENTRIES = 16
# A legend with more entries or longer labels would cover the lines, so it goes beside the axes.
_MOST_ENTRIES_INSIDE = 6
_LONGEST_LABEL_INSIDE = 50


def axes_for(given: object, count: int) -> list[Axes]:
    """The `count` axes to draw in: those that the user gave as `ax`, or those of a new figure."""
    try:
        import matplotlib.axes
    except ImportError as error:
        raise ImportError(
            "plot needs matplotlib. Install it with: pip install matplotlib"
        ) from error
    if given is None:
        return _new_axes(count)
    axes = list(np.asarray(given).flat)
    if len(axes) != count or not all(isinstance(ax, matplotlib.axes.Axes) for ax in axes):
        wanted = "one matplotlib Axes" if count == 1 else f"{count} matplotlib Axes, one a result"
        raise TypeError(f"plot: ax={brief(given)} does not fit: give {wanted}.")
    return axes


def _new_axes(count: int) -> list[Axes]:
    """The axes of a new figure, in rows of up to three."""
    from matplotlib import pyplot

    columns = min(count, 3)
    rows = math.ceil(count / columns)
    size = (7, 4) if count == 1 else (4.5 * columns, 3.8 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def colours_for(count: int) -> list[ColorType | None]:
    """A colour for each of `count` lines.

    For a few lines each is None, which leaves the choice to the axes' colour cycle. More lines
    would repeat its colours, so they get theirs from a colour map.
    """
    from matplotlib import colormaps

    if count <= DISTINCT_COLOURS:
        return [None] * count
    return list(colormaps["viridis"](np.linspace(0, 0.92, count)))


def literal(text: object) -> str:
    """The text with `$` escaped, so that matplotlib does not typeset it as mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Axes, lines: Sequence[Artist], *, own_figure: bool) -> None:
    """Add a legend for these lines, and for whatever already had a label in the axes.

    `own_figure` says that the figure is ours and not the user's, so that it may be widened.
    """
    # The handles are passed explicitly, or matplotlib would skip labels that start with "_".
    handles = list(dict.fromkeys([*ax.get_legend_handles_labels()[0], *lines]))
    title = None
    if len(handles) > _MOST_LEGEND_ENTRIES:
        title = f"{_MOST_LEGEND_ENTRIES} of {len(handles):,} lines"
        kept = np.linspace(0, len(handles) - 1, _MOST_LEGEND_ENTRIES)
        handles = [handles[round(index)] for index in kept]
    labels = [str(handle.get_label()) for handle in handles]
    is_large = len(labels) > _MOST_ENTRIES_INSIDE or max(map(len, labels)) > _LONGEST_LABEL_INSIDE
    if not (own_figure and is_large):
        ax.legend(handles, labels, title=title, fontsize="small", loc="best")
        return
    legend = ax.legend(
        handles,
        labels,
        title=title,
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
    )
    figure = ax.figure.figure  # the whole figure: for a type checker, `ax.figure` may be a part
    figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)
