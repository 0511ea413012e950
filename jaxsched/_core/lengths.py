"""How long a schedule is: the one answer that the reports, studies and clocks share.

Each class states its own length in the hook `Schedule._length`. The hooks work on single
schedules, on batches and on traced schedules, so they use array operations and no Python `if`.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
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
    """

    steps: Number
    is_stated: bool | Array = False
    span: Span | None = None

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
    - A `Cooldown` ends with its cooldown, `Phases` with the last phase, and a `Join` with its
      last part. `Warmup`, `Shift`, `ByEpoch` and `ByExamples` move the end of the inner schedule.
    - A `Ramp`, a `LogRamp` or a curved `Piecewise` ends where it has come down. One that rises is
      a warmup, after which the run goes on, so it has no end.
    - Constants, stairs, cycles and open-ended decays have no end.
    - For arithmetic, see `common_length`.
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


def ends_if(condition: Array, steps: Number) -> Length:
    """An end at `steps` where the condition holds, and no end elsewhere."""
    return Length(numpy_for((condition, steps)).where(condition, steps, math.inf))


def common_length(lengths: Iterable[Length]) -> Length:
    """The length of a value that depends on several schedules at the same step.

    A stated length wins, and two stated lengths must agree. Otherwise the last end counts, so
    there is none if any part goes on forever.
    """
    return functools.reduce(_common_to_two, lengths)


def _common_to_two(one: Length, other: Length) -> Length:
    xp = numpy_for((one[:2], other[:2]))
    first, second = xp.asarray(one.steps), xp.asarray(other.steps)
    steps = xp.select(
        [one.is_stated & other.is_stated, one.is_stated, other.is_stated],
        [xp.where(first == second, first, math.nan), first, second],
        xp.maximum(first, second),
    )
    return Length(steps, one.is_stated | other.is_stated, _common_span(one.span, other.span))


def _common_span(one: Span | None, other: Span | None) -> Span | None:
    if one is None or other is None:
        return one or other
    agree = is_traced((one, other)) or jax.tree.all(jax.tree.map(np.array_equal, one, other))
    return one if agree else None
