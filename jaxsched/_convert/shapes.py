"""Schedules that several frameworks have in common, built from the catalogue."""

import math
from collections.abc import Sequence
from typing import TypedDict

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
    WarmupConstant,
    WarmupCosine,
    WarmupLinear,
    WarmupStableDecay,
)
from jaxsched._core import Curve, Schedule

# A cycle that differs from the one before it is a schedule of its own, and adds to compile time.
MAX_CYCLES = 100


class WarmupFields(TypedDict):
    """The keyword arguments that all the catalogue's classes with a warmup take."""

    peak_value: float
    warmup_steps: float
    init_value: float


def warmup_stable_decay(
    peak: float, end: float, curve: Curve, *, warmup: int, decay: int, total: int, init: float = 0
) -> Schedule:
    """`WarmupStableDecay`, or a simpler class if there is no decay or no plateau."""
    rise = WarmupFields(peak_value=peak, warmup_steps=warmup, init_value=init if warmup else 0)
    if not decay:
        return WarmupConstant(**rise)
    if warmup + decay >= total and curve in ("linear", "cosine"):
        simpler = WarmupLinear if curve == "linear" else WarmupCosine
        return simpler(**rise, total_steps=total, end_value=end)
    return WarmupStableDecay(
        **rise, total_steps=total, decay_steps=decay, end_value=end, curve=curve
    )


def cosine_wave(peak: float, floor: float, half_period: float) -> Schedule:
    """A cosine that falls for `half_period` steps, climbs back, and so on."""
    fall, climb = (Phase(steps=half_period, end_value=end, curve="cosine") for end in (floor, peak))
    return Repeat(Phases([fall, climb], init_value=peak), period_steps=2 * half_period)


def drops(peak: float, factor: float, steps: Sequence[float]) -> Schedule:
    """`peak`, multiplied by `factor` at each of the `steps`."""
    values = [peak * factor ** (i + 1) for i in range(len(steps))]
    return Piecewise(init_value=peak, boundaries=steps, values=values)


def inverse_time(peak: float, timescale: float) -> Schedule:
    """`peak / (1 + step / timescale)`."""
    # `PowerLaw` refuses a timescale below 1. Multiplying both the step and the timescale by the
    # same whole number avoids that, and leaves their ratio as it is.
    scale = 1 if timescale >= 1 else math.floor(1 / timescale) + 1
    decay = PowerLaw(peak_value=peak, timescale=timescale * scale, power=1)
    return decay if scale == 1 else ByExamples(decay, batch_sizes=[scale])


def hand_over(first: Schedule, second: Schedule, *, at: float, origin: float) -> Schedule:
    """`first(step)` before the step `at`, and `second(step - origin)` from there on."""
    shifted = second if at == origin else Shift(second, steps=at - origin)
    return Join([first, shifted], boundaries=[at]) if at else shifted


def with_first_value(value: float, schedule: Schedule) -> Schedule:
    """`value` at step 0, and `schedule` at all later steps."""
    return hand_over(Constant(value), schedule, at=1, origin=0)


def accumulated(by_micro_batch: Schedule, micro_batches: int) -> Schedule:
    """A schedule that counts micro-batches, as a function of the update.

    With gradient accumulation, an update uses the rate of the last of its `micro_batches`.
    """
    if micro_batches <= 1 or isinstance(by_micro_batch, Constant):
        return by_micro_batch
    return ByExamples(Shift(by_micro_batch, steps=micro_batches - 1), batch_sizes=[micro_batches])
