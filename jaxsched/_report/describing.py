"""`describe`: a run as a table of its phases, a summary, and a chart for the terminal."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from jaxsched._core import ScheduleLike, batch_size
from jaxsched._report import wording
from jaxsched._report.extent import Extent
from jaxsched._report.report_arguments import as_concrete_schedule, as_total_steps
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import Survey, range_including_zero
from jaxsched._report.value_checks import above_the_peak

_MOST_TABLE_ROWS = 24
_CHART_LINES = 10
# A braille character is a grid of 4 by 2 dots. Its code point is that of the blank character plus
# the bit of each raised dot.
_BLANK_BRAILLE = 0x2800
_BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


class Description(str):
    """The text that `describe` returns. A prompt shows it without quotes or escapes."""

    _survey: Survey

    @classmethod
    def of(cls, survey: Survey, extent: Extent) -> Self:
        text = cls("\n".join([*_table_of_phases(survey), "", *_summary(survey, extent)]))
        text._survey = survey
        return text

    @property
    def total_steps(self) -> int:
        """The length of the run that is described."""
        return self._survey.total_steps

    def chart(self, width: int = 72, *, plain: bool = False) -> str:
        """The run drawn in braille characters, or with `plain` in ASCII."""
        return _chart(self._survey, width, plain=plain)

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        # Pickle only the text, so that logging a description does not store the schedule too.
        return str, (str(self),)


def describe(schedule: ScheduleLike, total_steps: float | None = None) -> Description:
    """A table of the phases in a run of `total_steps`, with the peak and the summed rate.

    The result is a `str` with `.total_steps`, and `.chart(width=72, plain=False)` draws it in
    characters. A row excludes its last step. Its `to` is the value at which the curve arrives, or
    the last value before a jump. All cycles after the first are one row.

    In your own classes and functions, the phases are found from the counts, the children and the
    values. A phase then begins at the first step where float32 shows the change.

    Without `total_steps`, the run has the schedule's own length. That is its `total_steps` field,
    or where a `Cooldown`, `Phases` or a falling `Ramp` ends. A combinator passes it on, and a
    `Join` ends where its last part does. If the schedule has no length, the table reaches:

    - to the end of the last decay;
    - twice as far as the last rise, or a third past the last jump;
    - over nine tenths of the fall and over four periods, if the schedule never ends;
    - over 1,000 steps, if the value never changes.

    Args:
        schedule: a schedule, or a function of the step.
        total_steps: the length of the run.

    >>> js.describe(js.WarmupCosine(peak_value=3e-4, warmup_steps=100, total_steps=1000))
    steps         phase   curve   from    to
    0 to 100      warmup  linear  0       0.0003
    100 to 1,000  decay   cosine  0.0003  0
    <BLANKLINE>
    Peak: 0.0003 at step 100.
    Summed rate over 1,000 steps: 0.15.
    From step 1,000 on, the value is 0.
    """
    schedule = as_concrete_schedule(schedule, "describe")
    if size := batch_size(schedule):
        raise ValueError(
            f"describe: this is a batch of {size} schedules, not one."
            " Describe each of jaxsched.unstack(batch), or see them all with jaxsched.plot(batch)."
        )
    total_steps, extent = as_total_steps(total_steps, "describe"), Extent.of(schedule)
    return Description.of(Survey.of(schedule, total_steps or extent.shown_steps), extent)


def _table_of_phases(survey: Survey) -> list[str]:
    """The lines of the table: a header and a row for each segment, in aligned columns."""
    segments = find_segments(survey)
    too_high_from = [finding.steps[0] for finding in above_the_peak(survey, segments)]
    rows, in_warmup = [["steps", "phase", "curve", "from", "to"]], True
    for segment in segments:
        # A rise is a warmup until the value first falls, or climbs far above the intended peak.
        climbs_too_high = any(0 < step < segment.stop for step in too_high_from)
        in_warmup &= segment.trend in ("rise", "hold") and not climbs_too_high
        phase = "warmup" if in_warmup and segment.trend == "rise" else segment.trend
        values = map(wording.rate, (segment.start_value, segment.end_value))
        rows.append([f"{segment.start:,} to {segment.stop:,}", phase, segment.curve, *values])
    if len(segments) > _MOST_TABLE_ROWS:
        half = _MOST_TABLE_ROWS // 2
        rows[1 + half : -half] = [[f"({len(segments) - 2 * half:,} more)", "", "", "", ""]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _summary(survey: Survey, extent: Extent) -> Iterator[str]:
    """The lines below the table."""
    peak_step, peak = survey.highest()
    yield f"Peak: {wording.rate(peak)} at step {peak_step:,}."
    summed = survey.sum_over_run(survey.values)
    is_exact = len(survey.steps) == survey.total_steps
    amount = wording.rate(summed) if is_exact else f"about {summed:.3g}"
    yield f"Summed rate over {wording.steps(survey.total_steps)}: {amount}."
    if (end := extent.constant_from) is None:
        yield "The schedule has no set end."
    else:
        yield f"From step {end:,} on, the value is {wording.rate(survey.at(end))}."


def _chart(survey: Survey, width: int, *, plain: bool) -> str:
    """The curve with its axes, in lines of `width` characters."""
    low, high = range_including_zero(survey.values)
    labels = [wording.rate(high), *[""] * (_CHART_LINES - 2), wording.rate(low)]
    margin = max(map(len, labels))
    columns = max(width - margin - 2, 10)

    bits = np.ones((1, 1), int) if plain else _BRAILLE_BITS
    dots_down, dots_across = bits.shape
    dots = _dots(survey, low, high, _CHART_LINES * dots_down, columns * dots_across)
    dots_by_character = dots.reshape(_CHART_LINES, dots_down, columns, dots_across)
    codes = np.einsum("ldca,da->lc", dots_by_character, bits)  # the sum of each character's bits

    def character(code: int) -> str:
        if not code:
            return " "
        return "*" if plain else chr(_BLANK_BRAILLE + code)

    lines = [
        f"{label:>{margin}} |{''.join(map(character, line))}".rstrip()
        for label, line in zip(labels, codes, strict=True)
    ]
    axis = f"{'':{margin}} +{'-' * columns}"
    axis_labels = f"{'':{margin}}  0{survey.total_steps:>{columns - 1},}"
    return "\n".join([*lines, axis, axis_labels])


def _dots(survey: Survey, low: float, high: float, rows: int, columns: int) -> np.ndarray:
    """The curve as a boolean image, whose first row is the value `high` and last row `low`.

    Each column is filled from its lowest value to its highest, so that even a spike of one step
    shows.
    """
    last_step = max(survey.total_steps - 1, 1)
    at_edges = np.interp(np.linspace(0, last_step, columns + 1), survey.steps, survey.values)
    lowest, highest = np.fmin(at_edges[:-1], at_edges[1:]), np.fmax(at_edges[:-1], at_edges[1:])
    column_of_sample = np.minimum(survey.steps / last_step * columns, columns - 1).astype(int)
    np.fmin.at(lowest, column_of_sample, survey.values)
    np.fmax.at(highest, column_of_sample, survey.values)

    def row_of(values: np.ndarray) -> np.ndarray:
        top = high if high > low else 1  # a run of zeros is drawn along the bottom
        return np.round((top - values) / (top - low) * (rows - 1))

    row = np.arange(rows)[:, None]
    return (row_of(highest) <= row) & (row <= row_of(lowest))
