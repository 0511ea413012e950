"""`describe`: a run as a table of its phases, a summary, and a chart for the terminal."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from jaxsched._core import ScheduleLike, batch_size
from jaxsched._report import wording
from jaxsched._report.extent import Extent
from jaxsched._report.length_checks import has_a_warmup
from jaxsched._report.report_arguments import as_concrete_schedule, as_total_steps, schedules_in
from jaxsched._report.segments import Segment, find_segments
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
        segments = find_segments(survey)
        digits = _digits_needed(segments)
        table, summary = (
            _table_of_phases(survey, segments, digits),
            _summary(survey, extent, digits),
        )
        text = cls("\n".join([*table, "", *summary]))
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


def describe(
    schedule: ScheduleLike | Mapping[str, object], total_steps: float | None = None
) -> Description:
    """A table of a schedule's phases, with its peak and the sum of its rates over the run.

    The row "0 to 100" covers the steps 0 to 99. Its `to` is the value at which the curve arrives at
    step 100 or, if the value jumps there, the last one before the jump. All cycles after the first
    share one row.

    A rise at the start is called a warmup if the schedule declares one, as with `warmup_steps`, or
    if it at least doubles the value. Any other is called a rise.

    Your own classes and functions do not declare their phases, so those are worked out from their
    fields and values. A phase then begins at the first step where float32 shows the change.

    Without `total_steps`, the table covers the schedule's own length, such as its `total_steps`
    field. Constants, stairs, cycles, endless decays and plain functions have none. The table then
    covers:

    - the steps up to the end of the last decay;
    - twice the steps up to the end of the last rise, or a third more than those up to the last
      jump;
    - for an endless decay, the steps in which it does 90% of its fall, and for an endless cycle at
      least four periods;
    - 1,000 steps, if the value never changes.

    Args:
        schedule: a schedule, a function of the step, or a dict that holds one schedule beside plain
            values, such as a run of a `grid`.
        total_steps: the length of the run.

    Returns:
        A `str` with two extras. `.total_steps` is the length that it covers.
        `.chart(width=72, plain=False)` draws the curve in braille characters, or with `plain=True`
        in ASCII.

    >>> js.describe(js.WarmupCosine(peak_value=3e-4, warmup_steps=100, total_steps=1000))
    steps         phase   curve   from    to
    0 to 100      warmup  linear  0       0.0003
    100 to 1,000  decay   cosine  0.0003  0
    <BLANKLINE>
    Peak: 0.0003 at step 100.
    Summed rate over 1,000 steps: 0.15.
    From step 1,000 on, the value is 0.
    """
    if isinstance(schedule, Mapping):
        named = schedules_in(schedule, "describe")
        if len(named) > 1:
            raise ValueError(f"describe: the dict holds {' and '.join(named)}. Pass one of them.")
        (schedule,) = named.values()
    schedule = as_concrete_schedule(schedule, "describe")
    if size := batch_size(schedule):
        raise ValueError(
            f"describe: this is a batch of {size} schedules, not one."
            " Describe each of jaxsched.unstack(batch), or see them all with jaxsched.plot(batch)."
        )
    total_steps, extent = as_total_steps(total_steps, "describe"), Extent.of(schedule)
    return Description.of(Survey.of(schedule, total_steps or extent.shown_steps), extent)


def _digits_needed(segments: list[Segment]) -> int:
    """Enough digits to show the change within each row, and from each row's start to the next."""
    pairs = [(segment.start_value, segment.end_value) for segment in segments]
    pairs += itertools.pairwise(segment.start_value for segment in segments)
    return max(itertools.starmap(wording.digits_to_tell_apart, pairs))


def _phase_names(survey: Survey, segments: list[Segment]) -> Iterator[str]:
    """Each segment's trend, or "warmup" for a rise that is one."""
    too_high_from = [finding.steps[0] for finding in above_the_peak(survey, segments)]
    first_rise = next((segment for segment in segments if segment.trend == "rise"), None)
    may_be_warmup = True
    for segment in segments:
        # No warmup comes after a fall, or climbs far above the intended peak.
        climbs_too_high = any(0 < step < segment.stop for step in too_high_from)
        may_be_warmup &= segment.trend in ("rise", "hold") and not climbs_too_high
        # A warmup starts low. A momentum that goes from 0.85 to 0.95 merely rises.
        starts_low = 0 <= segment.start_value <= segment.end_value / 2
        is_declared = segment is first_rise and has_a_warmup(survey.schedule)
        is_warmup = may_be_warmup and segment.trend == "rise" and (starts_low or is_declared)
        yield "warmup" if is_warmup else segment.trend


def _table_of_phases(survey: Survey, segments: list[Segment], digits: int) -> list[str]:
    """The lines of the table: a header and a row for each segment, in aligned columns."""
    rows = [["steps", "phase", "curve", "from", "to"]]
    for segment, phase in zip(segments, _phase_names(survey, segments), strict=True):
        values = (wording.rate(value, digits) for value in (segment.start_value, segment.end_value))
        rows.append([f"{segment.start:,} to {segment.stop:,}", phase, segment.curve, *values])
    if len(segments) > _MOST_TABLE_ROWS:
        half = _MOST_TABLE_ROWS // 2
        rows[1 + half : -half] = [[f"({len(segments) - 2 * half:,} more)", "", "", "", ""]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _summary(survey: Survey, extent: Extent, digits: int) -> Iterator[str]:
    """The lines below the table."""
    peak_step, peak = survey.highest()
    yield f"Peak: {wording.rate(peak, digits)} at step {peak_step:,}."
    summed = survey.sum_over_run(survey.values)
    is_exact = len(survey.steps) == survey.total_steps
    amount = wording.rate(summed) if is_exact else f"about {summed:.3g}"
    yield f"Summed rate over {wording.steps(survey.total_steps)}: {amount}."
    if (end := extent.constant_from) is None:
        yield "The schedule has no set end."
    else:
        yield f"From step {end:,} on, the value is {wording.rate(survey.at(end), digits)}."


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
