"""A schedule in a notebook: its `repr` and a small SVG picture, drawn without matplotlib."""

import html
import itertools

import numpy as np

from jaxsched._batches import take
from jaxsched._core import Schedule, batch_size
from jaxsched._report import wording
from jaxsched._report.extent import Extent
from jaxsched._report.report_arguments import as_concrete_schedule
from jaxsched._report.survey import Survey, range_including_zero

_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf")
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 8, 320, 90  # the area of the curves, in pixels


def as_html(schedule: Schedule) -> str | None:
    """The HTML for `Schedule._repr_html_`, which imports this module by its name.

    It is None if the schedule cannot be evaluated. The notebook then shows the plain `repr`.
    """
    try:
        picture = _picture(as_concrete_schedule(schedule, "display"))
    except Exception:  # the leaves may be tracers, shapes or gradients, or a user's formula fails
        return None
    call = html.escape(repr(schedule))
    return f'<div><code style="white-space:pre-wrap">{call}</code><br/>{picture}</div>'


def _picture(schedule: Schedule) -> str:
    """An SVG of the schedule. Of a large batch it shows one schedule for each colour."""
    size = batch_size(schedule)
    rows = np.unique(np.linspace(0, (size or 1) - 1, len(_COLOURS)).round().astype(int))
    shown = [take(schedule, row) for row in rows] if size else [schedule]
    total_steps = max(Extent.of(one).shown_steps for one in shown)
    lines = [Survey.of(one, total_steps + 1).points_to_draw(_WIDTH // 2) for one in shown]
    low, high = range_including_zero(np.concatenate([values for _, values in lines]))

    bottom, right = _TOP + _HEIGHT, _LEFT + _WIDTH
    parts = [f'<path d="M{_LEFT - 3} {_TOP}V{bottom + 3}H{right}" fill="none" stroke="#888"/>']
    for (steps, values), colour in zip(lines, _COLOURS, strict=False):
        x = _LEFT + steps / total_steps * _WIDTH
        y = bottom - (values - low) / (high - low or 1) * _HEIGHT
        parts.append(f'<path d="{_path(x, y)}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
    note = f"{len(shown)} of {size:,} schedules, " if size and size > len(shown) else ""
    for x_text, y_text, text in (
        (_LEFT - 7, _TOP + 4, wording.rate(high)),
        (_LEFT - 7, bottom + 4, wording.rate(low)),
        (right, bottom + 17, note + wording.steps(total_steps)),
    ):
        parts.append(f'<text x="{x_text}" y="{y_text}" text-anchor="end">{text}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + 8}" height="{bottom + 22}"'
        f' font-family="sans-serif" font-size="11" fill="currentColor">{"".join(parts)}</svg>'
    )


def _path(x: np.ndarray, y: np.ndarray) -> str:
    """The SVG commands for a line through the points, with a gap wherever `y` is NaN."""
    follows_a_gap = np.isnan(np.append(np.nan, y[:-1]))
    letters = np.where(follows_a_gap, "M", "L")  # "move to" and "line to"
    points = zip(letters, x, y, strict=True)
    commands = [f"{letter}{a:.1f} {b:.1f}" for letter, a, b in points if not np.isnan(b)]
    # Neighbouring points often round to the same command, which is written once.
    return "".join(command for command, _ in itertools.groupby(commands))
