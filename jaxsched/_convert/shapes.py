"""Compositions of the catalogue that several frameworks need."""

import math
from collections.abc import Sequence

from jaxsched._catalogue import (
    ByExamples,
    Constant,
    Join,
    Phase,
    Phases,
    Piecewise,
    PowerLaw,
    Repeat,
    Shift,
)
from jaxsched._core import Schedule


def cosine_wave(peak: float, floor: float, half_period: float) -> Schedule:
    """A cosine that falls for `half_period` steps, climbs back, and so on."""
    fall, climb = (Phase(steps=half_period, end_value=end, curve="cosine") for end in (floor, peak))
    return Repeat(Phases([fall, climb], init_value=peak), period_steps=2 * half_period)


def drops(peak: float, factor: float, steps: Sequence[float]) -> Schedule:
    """`peak`, multiplied by `factor` at each of the `steps`."""
    values = [peak * factor ** (i + 1) for i in range(len(steps))]
    return Piecewise(init_value=peak, boundaries=steps, values=values)


def hand_over(first: Schedule, second: Schedule, *, at: float, origin: float) -> Schedule:
    """`first` until the step `at`, then `second`, whose own step 0 lies at `origin`."""
    under_way = second if at == origin else Shift(second, steps=at - origin)
    return Join([first, under_way], boundaries=[at]) if at else under_way


def with_first_value(value: float, schedule: Schedule) -> Schedule:
    """`schedule`, except at step 0."""
    return hand_over(Constant(value), schedule, at=1, origin=0)


def accumulated(by_batch: Schedule, batches: int) -> Schedule:
    """A schedule that counts micro-batches, at the last of each update's `batches`."""
    if batches <= 1 or isinstance(by_batch, Constant):
        return by_batch
    return ByExamples(Shift(by_batch, steps=batches - 1), batch_sizes=[batches])


def inverse_time(peak: float, timescale: float) -> Schedule:
    """`peak / (1 + step / timescale)`."""
    # A timescale may not lie below 1, so a shorter one is counted in parts of a step.
    parts = 1 if timescale >= 1 else math.floor(1 / timescale) + 1
    decay = PowerLaw(peak_value=peak, timescale=timescale * parts, power=1)
    return decay if parts == 1 else ByExamples(decay, batch_sizes=[parts])
