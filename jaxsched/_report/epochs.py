"""Epochs where steps were meant, and steps where epochs were."""

from collections.abc import Iterator

import numpy as np

from jaxsched._core import HOLD
from jaxsched._report.finding import Finding
from jaxsched._report.probing import BLOCK, first_step, values_at
from jaxsched._report.segments import Segment
from jaxsched._report.survey import Survey
from jaxsched._report.wording import steps

_FEWEST_CYCLES = 20
_LONGEST_PERIOD = 200  # steps; few schedules have more epochs in a cycle
_NOISE = 1e-4  # of the highest value


def zero_start(run: Survey) -> Iterator[Finding]:
    """A warmup from 0 that moves in stairs, of which the first is spent at 0."""
    first, (moved,) = run.stages[0], np.nonzero(run.values)
    if first.curve == HOLD or not len(moved) or moved[0] < 2:
        return
    around = run.steps[moved[0] - 1 : moved[0] + 1]
    length = first_step(run.schedule, around[0], around[1], lambda values: values != 0)
    if first.period or run.at(length) == run.at(length + 1) > 1e-6 * run.extreme()[1]:
        yield Finding(
            (0, length - 1),
            f"The first {steps(length)} run at 0, since the warmup moves only once an epoch. Give"
            " ByEpoch staircase=False, or start the warmup above 0.",
            "zero-start",
        )


def short_cycles(run: Survey, segments: list[Segment]) -> Iterator[Finding]:
    """More cycles than there are steps in each."""
    for part in (segment for segment in segments if segment.trend == "cycles"):
        values = values_at(run.schedule, np.arange(part.start, min(part.start + BLOCK, part.stop)))
        changes = np.diff(values)
        (moves,) = np.nonzero(np.abs(changes) > _NOISE * np.abs(values).max())
        turns = moves[1:][np.diff(np.sign(changes[moves])) > 0]
        if len(turns) < _FEWEST_CYCLES - 2:  # one cycle came before, and one has no turn after it
            continue
        period = (turns[-1] - turns[0]) / (len(turns) - 1)
        count = round((part.stop - part.start) / period) + (part.start >= period)
        if period < _LONGEST_PERIOD and count > max(period, _FEWEST_CYCLES):
            yield Finding(
                (part.start, part.stop - 1),
                f"The run has about {count:,} cycles of {period:.3g} steps. If the period is"
                " meant in epochs, multiply it by the steps of an epoch, or use ByEpoch.",
                "short-cycles",
            )
