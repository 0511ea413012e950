"""Drawing the results of a sweep or a study, for `plot(batch, results=...)`.

A result is either a score, which is one number for each run, or a curve for each run. Each `_draw`
function returns the lines that belong in the legend.
"""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxsched._batches import StudyResult, tabulate
from jaxsched._core import PyTree, brief
from jaxsched._report import wording
from jaxsched._report.figures import DISTINCT_COLOURS, add_legend, axes_for, colours_for, literal
from jaxsched._report.wording import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


def plot_results(batch: PyTree, results: object, *, log: bool, ax: object) -> Axes | np.ndarray:
    """Draw each result in axes of its own. Returns an array of the axes if there are several."""
    runs = wording.distinguishing_settings(tabulate(batch, {}))
    study_with_curves = None
    if isinstance(results, StudyResult):
        study_with_curves = results if len(results.steps) else None
        measured = results.curves if study_with_curves else results.final
        # A study may also measure whole arrays, such as weights. Those cannot be drawn.
        results = jax.tree.map(lambda leaf: leaf if leaf.ndim <= 2 else None, measured)
    named = _named_arrays(results, len(runs))
    panels = axes_for(ax, len(named))
    for panel, (name, values) in zip(panels, named, strict=True):
        if values.ndim == 1:
            lines = _draw_scores(panel, runs, values)
        else:
            lines = _draw_curves(panel, runs, values, study_with_curves)
        if lines:
            add_legend(panel, lines, own_figure=ax is None)
        panel.set_ylabel(literal(name))
        if log:
            panel.set_yscale("log")
    return panels[0] if len(panels) == 1 else np.array(panels, object)


def _named_arrays(results: object, size: int) -> list[tuple[str, np.ndarray]]:
    """Each leaf of the results with its path, checked to have a number or a curve for each run."""
    named = []
    for path, leaf in jax.tree.leaves_with_path(results, lambda part: isinstance(part, list)):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "result"
        try:
            values = np.asarray(leaf, np.float64)
        except (TypeError, ValueError):
            raise TypeError(f"plot: {name}={brief(leaf)} is not an array of numbers.") from None
        if values.ndim not in (1, 2) or len(values) != size:
            raise ValueError(
                f"plot: {name} has the shape {values.shape}, but the batch has {size} runs."
                f" Give a number or a curve for each: the shape ({size},) or ({size}, steps)."
            )
        named.append((name, values))
    if not named:
        raise ValueError(f"plot: results={brief(results)} is empty: give what sweep returned.")
    return named


def _labels(runs: list[Settings]) -> list[str]:
    return [literal(wording.label(run) or f"run {row}") for row, run in enumerate(runs)]


def _draw_curves(
    ax: Axes, runs: list[Settings], curves: np.ndarray, study: StudyResult | None
) -> list[Line2D]:
    """Draw a line for each run. The label says if the run diverged or was stopped."""
    x, must_be_finite, note = np.arange(curves.shape[1]), curves, " (not finite)"
    if study:
        # A study's curve is also NaN after a short run has ended normally. Only a final value of
        # NaN shows that the run was stopped.
        x, must_be_finite, note = study.steps, jax.tree.leaves(study.final)[0], " (stopped)"
    lines = []
    for row, (label, colour) in enumerate(zip(_labels(runs), colours_for(len(runs)), strict=True)):
        label += "" if np.isfinite(must_be_finite[row]).all() else note
        is_one_point = np.isfinite(curves[row]).sum() == 1  # invisible without a marker
        marker = "o" if is_one_point else None
        # A run that a study loads from its folder may lack some points. Draw across those gaps.
        is_drawn = ~np.isnan(curves[row]) if study else slice(None)
        points = x[is_drawn], curves[row][is_drawn]
        lines += ax.plot(*points, label=label, color=colour, linewidth=1.2, marker=marker)
    ax.set_xlabel("step" if study else "index in the curve")
    return lines


def _draw_scores(ax: Axes, runs: list[Settings], scores: np.ndarray) -> list[Line2D]:
    """Draw the scores against the numeric field with the most values, or else against labels."""
    numeric = [name for name in runs[0] if all(type(run[name]) in (int, float) for run in runs)]
    x_field = max(numeric, key=lambda name: len({run[name] for run in runs}), default=None)
    if x_field is None:
        x = _set_categorical_axis(ax, _labels(runs))
        ax.plot(x, scores, "o")
        lines = []
    else:
        x = np.array([run[x_field] for run in runs], np.float64)
        others = [{name: value for name, value in run.items() if name != x_field} for run in runs]
        lines = _draw_groups(ax, x, scores, [wording.label(settings) for settings in others])
        _set_numeric_axis(ax, x_field, x)
    if (failed := ~np.isfinite(scores)).any():
        # matplotlib skips these points, which would hide a run that diverged. Mark them at the top.
        lines += ax.plot(
            x[failed],
            np.ones(failed.sum()),
            "rx",
            label="not finite",
            transform=ax.get_xaxis_transform(),
            clip_on=False,
        )
    return lines


def _set_categorical_axis(ax: Axes, labels: list[str]) -> np.ndarray:
    """Give each distinct label a tick on the horizontal axis. Returns the `x` of every label."""
    categories = list(dict.fromkeys(labels))
    ticks = [category.replace(", ", "\n") for category in categories]
    ax.set_xticks(range(len(ticks)), ticks, fontsize="small", rotation=90 * (len(ticks) > 4))
    ax.set_xlim(-0.5, len(ticks) - 0.5)
    return np.array([categories.index(label) for label in labels], np.float64)


def _set_numeric_axis(ax: Axes, name: str, x: np.ndarray) -> None:
    """Name the horizontal axis, and make it logarithmic if the values span a factor of ten."""
    ax.set_xlabel(literal(name))
    if x.min() > 0 and x.max() >= 10 * x.min():
        ax.set_xscale("log", subs=[3])
        if x.max() < 1000 * x.min():  # few powers of ten are in view, so label the minor ticks too
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("{x:g}")


def _draw_groups(ax: Axes, x: np.ndarray, scores: np.ndarray, labels: list[str]) -> list[Line2D]:
    """Draw a line through the scores of each group of runs that have the same label."""
    groups = collections.defaultdict(list)
    for row in np.argsort(x, kind="stable"):
        groups[labels[row]].append(row)
    if len(groups) > max(DISTINCT_COLOURS, len(x) // 2):
        ax.plot(x, scores, "o")  # as in a random search, most runs are alone in their group
        return []
    lines = []
    for label, colour in zip(dict.fromkeys(labels), colours_for(len(groups)), strict=True):
        rows = groups[label]
        has_repeats = len(set(x[rows])) < len(rows)  # such as seeds, through which a line zigzags
        style = "o" if has_repeats else "o-"
        lines += ax.plot(x[rows], scores[rows], style, label=literal(label), color=colour)
    return lines if len(groups) > 1 else []
