"""How long a schedule is: the one answer that the reports, studies and clocks share.

Each class states its own length in the hook `Schedule._length`. The hooks work on single
schedules, on batches and on traced schedules, so they use array operations and no Python `if`.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxsched._core.arrays import Array, Number, is_traced, numpy_for
from jaxsched._core.exact.positions import Position
from jaxsched._core.fields.shareable import without_shares
from jaxsched._core.structure import RecordBase, count_of, fields_of, is_record, leaves_of


class Span(NamedTuple):
    """The `warmup_steps` and `total_steps` of a schedule, exact even when they are traced."""

    warmup: Position
    total: Position


class Length(NamedTuple):
    """Where a schedule ends. For a batch, `steps` and `is_stated` broadcast to its size.

    Attributes:
        steps: the step at which it ends, which may be fractional. It is infinite if the schedule
            has no end, and NaN if its parts state different lengths. It is float64 NumPy unless
            the schedule is traced.
        is_stated: True if the end comes from a `total_steps` or a `Cooldown`, which say how long
            the run is. False if it is only where a curve such as a `Ramp` comes down.
        span: the warmup and the total that `DecayByTokens` maps tokens to. It is None if the
            schedule lacks either, or if a combinator moves them in time.
        constant: the value of a schedule that is only a number, and NaN for any other.
    """

    steps: Number
    is_stated: bool | Array = False
    span: Span | None = None
    constant: Number = math.nan

    @property
    def updates(self) -> Array:
        """`steps` rounded up to whole updates, ignoring the rounding error of the arithmetic."""
        xp = numpy_for(self.steps)
        return xp.ceil(self.steps if is_traced(self.steps) else np.round(self.steps, 6))

    def retimed(self, steps: Number) -> "Length":
        """The same end, after a combinator has moved it to `steps`."""
        return Length(steps, self.is_stated)


ENDLESS = Length(math.inf)


def length_of(schedule: object) -> Length:
    """The length of a schedule or a batch. A plain function of the step has no known end.

    - A class with `total_steps` ends there, even if its warmup is longer.
    - A `Cooldown` ends with its cooldown, and a `Join` with its last part. `Warmup`, `Shift`,
      `ByEpoch` and `ByExamples` move the end of the inner schedule.
    - A `Ramp`, a `LogRamp`, `Phases` or a curved `Piecewise` ends at its last step if it has come
      down by then. One that never falls is a warmup, after which the run goes on.
    - Constants, stairs, cycles and open-ended decays have no end.
    - For arithmetic, see `Arithmetic._length`.
    """
    return schedule._length() if is_record(schedule) else ENDLESS  # type: ignore[attr-defined]


def numbers_in(record: RecordBase, name: str) -> Array:
    """A numeric field as an array, with shares worked out and NaN in place of None."""
    value = fields_of(record)[name].kind.decode(without_shares(leaves_of(record)[name]))
    return value if is_traced(value) else np.asarray(value, np.float64)


def length_from_fields(record: RecordBase) -> Length:
    """The default hook: the field `total_steps`, in any class that has one."""
    if "total_steps" not in fields_of(record):
        return ENDLESS
    steps = numbers_in(record, "total_steps")
    xp = numpy_for(steps)
    is_given = ~xp.isnan(steps)
    warmup, total = count_of(record, "warmup_steps"), count_of(record, "total_steps")
    span = None if warmup is None or total is None else Span(warmup, total)
    return Length(xp.where(is_given, steps, math.inf), is_given, span)


def end_of_curve(values: Array, steps: Number) -> Length:
    """An end at `steps` if the last of the values is below the highest, and otherwise no end."""
    xp = numpy_for((values, steps))
    return Length(xp.where(values[..., -1] < values.max(axis=-1), steps, math.inf))
