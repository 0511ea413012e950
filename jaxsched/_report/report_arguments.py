"""Validating the two arguments that every report takes: the schedule and `total_steps`."""

import math

import numpy as np

from jaxsched._core import Schedule, as_schedule, brief, is_real, is_traced, unmixed
from jaxsched._report.survey import LONGEST_RUN


def as_concrete_schedule(given: object, caller: str) -> Schedule:
    """A schedule or batch that holds no tracers. A plain function of the step is wrapped in one."""
    schedule = as_schedule(given, caller)
    if is_traced(schedule):
        raise TypeError(f"{caller}: the schedule is traced. Call {caller} outside jit and vmap.")
    return unmixed(schedule)


def as_total_steps(given: object, caller: str) -> int | None:
    """The length of a run, rounded up to whole steps. None stays None."""
    if given is None:
        return None
    if not is_real(given) or is_traced(given) or np.asarray(given).ndim:
        raise TypeError(f"{caller}: total_steps={brief(given)} is not a number: give a count.")
    number = np.asarray(given).item()
    if not 1 <= number <= LONGEST_RUN:
        raise ValueError(
            f"{caller}: total_steps={brief(number)} is not the length of a run:"
            " give a count from 1 to 2**53."
        )
    return math.ceil(number)
