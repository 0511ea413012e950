"""A schedule's phases in words."""

from collections.abc import Iterator
from typing import Any, Self

from jaxsched._core import ScheduleLike, batch_size
from jaxsched._report import wording
from jaxsched._report.arguments import as_concrete_schedule, as_total_steps
from jaxsched._report.extent import Extent
from jaxsched._report.heights import above_the_peak
from jaxsched._report.segments import find_segments
from jaxsched._report.survey import Survey
from jaxsched._report.terminal import draw_chart

_MOST_ROWS = 24


class Description(str):
    """Text that shows as itself at a prompt, and knows the run that it is about."""

    _survey: Survey

    @classmethod
    def of(cls, survey: Survey, extent: Extent) -> Self:
        text = cls("\n".join([*_table(survey), "", *_summary(survey, extent)]))
        text._survey = survey
        return text

    @property
    def total_steps(self) -> int:
        """The length of the run that is described."""
        return self._survey.total_steps

    def chart(self, width: int = 72, *, plain: bool = False) -> str:
        """The run drawn in characters; with `plain`, in ASCII only."""
        return draw_chart(self._survey, width, plain=plain)

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # a log entry should not carry the schedule along


def describe(schedule: ScheduleLike, total_steps: float | None = None) -> Description:
    """A table of the phases in a run of `total_steps`, with the peak and the summed rate.

    The result is a `str` with `.total_steps`, and `.chart(width=72, plain=False)` draws it in
    characters. A row excludes its last step, and `to` is where the curve arrives, or its last value
    before a jump. Cycles after the first share a row. The phases of your own classes and functions
    are found from their counts, children and values, so one begins where float32 sees the change.

    A schedule suggests its `total_steps`. One without is shown to the end of its last decay, twice
    as far as its last rise, or a third past its last jump. If it never ends, it is shown for at
    least nine tenths of its fall and four periods, and if it never changes for 1,000 steps.

    Args:
        schedule: a schedule, or a function of the step.
        total_steps: the length of the run; by default, what the schedule suggests.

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


def _table(survey: Survey) -> list[str]:
    segments = find_segments(survey)
    too_high = [finding.steps[0] for finding in above_the_peak(survey, segments)]
    rows, warming = [["steps", "phase", "curve", "from", "to"]], True
    for part in segments:
        warming &= part.trend in ("rise", "hold") and not any(0 < s < part.stop for s in too_high)
        phase = "warmup" if warming and part.trend == "rise" else part.trend
        values = map(wording.rate, (part.begin, part.end))
        rows.append([f"{part.start:,} to {part.stop:,}", phase, part.curve, *values])
    if len(segments) > _MOST_ROWS:
        half = _MOST_ROWS // 2
        rows[1 + half : -half] = [[f"({len(segments) - 2 * half:,} more)", "", "", "", ""]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _summary(survey: Survey, extent: Extent) -> Iterator[str]:
    total, (step, peak) = survey.total_steps, survey.extreme()
    yield f"Peak: {wording.rate(peak)} at step {step:,}."
    summed = survey.summed(survey.values)
    amount = wording.rate(summed) if len(survey.steps) == total else f"about {summed:.3g}"
    yield f"Summed rate over {wording.steps(total)}: {amount}."
    if extent.end is None:
        yield "The schedule has no set end."
    else:
        yield f"From step {extent.end:,} on, the value is {wording.rate(survey.at(extent.end))}."
