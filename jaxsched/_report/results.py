"""Pictures of a sweep's results."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxsched._batches import StudyResult, tabulate
from jaxsched._core import brief
from jaxsched._report import wording
from jaxsched._report.axes import DISTINCT_COLOURS, add_legend, axes_for, colours_for, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

Run = dict[str, Any]  # the settings that set a run apart


def plot_results(batch: Any, results: Any, *, log: bool, ax: Any) -> Any:
    runs = wording.distinguishing(tabulate(batch, {}))
    study = results if isinstance(results, StudyResult) and len(results.steps) else None
    if isinstance(results, StudyResult):
        results = results.curves if study else results.final
        results = jax.tree.map(lambda x: x if x.ndim <= 2 else None, results)
    named = _arrays(results, len(runs))
    axes = axes_for(ax, len(named))
    for panel, (name, values) in zip(axes, named, strict=True):
        if values.ndim == 1:
            lines = _draw_scores(panel, runs, values)
        else:
            lines = _draw_curves(panel, runs, values, study)
        if lines:
            add_legend(panel, lines, own_figure=ax is None)
        panel.set_ylabel(literal(name))
        if log:
            panel.set_yscale("log")
    return axes[0] if len(axes) == 1 else np.array(axes, object)


def _arrays(results: Any, size: int) -> list[tuple[str, np.ndarray]]:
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


def _labels(runs: list[Run]) -> list[str]:
    return [literal(wording.label(run) or f"run {row}") for row, run in enumerate(runs)]


def _draw_curves(
    ax: Axes, runs: list[Run], curves: np.ndarray, study: StudyResult | None
) -> list[Line2D]:
    """Like the functions below, it returns the lines that belong in the legend."""
    x, must_be_finite, note = np.arange(curves.shape[1]), curves, " (not finite)"
    if study:  # its curves are NaN after every run's end, so only the final values tell
        x, must_be_finite, note = study.steps, jax.tree.leaves(study.final)[0], " (stopped)"
    lines = []
    for row, (label, colour) in enumerate(zip(_labels(runs), colours_for(len(runs)), strict=True)):
        label += "" if np.isfinite(must_be_finite[row]).all() else note
        marker = "o" if np.isfinite(curves[row]).sum() == 1 else None  # no line would show
        lines += ax.plot(x, curves[row], label=label, color=colour, linewidth=1.2, marker=marker)
    ax.set_xlabel("step" if study else "index in the curve")
    return lines


def _draw_scores(ax: Axes, runs: list[Run], scores: np.ndarray) -> list[Line2D]:
    """Against the numeric field with the most values, in one line for each setting of the rest."""
    numeric = [name for name in runs[0] if all(type(run[name]) in (int, float) for run in runs)]
    across = max(numeric, key=lambda name: len({run[name] for run in runs}), default=None)
    if across is None:
        labels = _labels(runs)
        places = list(dict.fromkeys(labels))
        x = np.array([places.index(label) for label in labels], np.float64)
        ax.plot(x, scores, "o")
        ticks = [place.replace(", ", "\n") for place in places]
        ax.set_xticks(range(len(ticks)), ticks, fontsize="small", rotation=90 * (len(ticks) > 4))
        ax.set_xlim(-0.5, len(ticks) - 0.5)
        lines = []
    else:
        x = np.array([run[across] for run in runs], np.float64)
        rest = [{name: value for name, value in run.items() if name != across} for run in runs]
        lines = _draw_groups(ax, x, scores, [wording.label(run) for run in rest])
        ax.set_xlabel(literal(across))
        if x.min() > 0 and x.max() >= 10 * x.min():
            ax.set_xscale("log", subs=[3])
            if x.max() < 1000 * x.min():  # the powers of ten alone may leave a single label
                ax.xaxis.set_major_formatter("{x:g}")
                ax.xaxis.set_minor_formatter("{x:g}")
    if (failed := ~np.isfinite(scores)).any():  # left out, a run that diverged would go unnoticed
        top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        lines += ax.plot(x[failed], np.ones(failed.sum()), "rx", label="not finite", **top)
    return lines


def _draw_groups(ax: Axes, x: np.ndarray, scores: np.ndarray, labels: list[str]) -> list[Line2D]:
    groups = collections.defaultdict(list)
    for row in np.argsort(x, kind="stable"):
        groups[labels[row]].append(row)
    if len(groups) > max(DISTINCT_COLOURS, len(x) // 2):  # a random search has no lines to follow
        ax.plot(x, scores, "o")
        return []
    lines = []
    for label, colour in zip(dict.fromkeys(labels), colours_for(len(groups)), strict=True):
        rows = groups[label]
        style = "o-" if len(set(x[rows])) == len(rows) else "o"  # repeats, such as seeds
        lines += ax.plot(x[rows], scores[rows], style, label=literal(label), color=colour)
    return lines if len(groups) > 1 else []
