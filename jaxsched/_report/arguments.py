"""The arguments that all reports share."""

import math
from typing import Any

import numpy as np

from jaxsched._core import Schedule, as_schedule, brief, is_real, is_traced, unmixed
from jaxsched._report.probing import LONGEST_RUN


def as_concrete_schedule(given: Any, caller: str) -> Schedule:
    """A concrete schedule or batch. A plain function of the step becomes a schedule."""
    given = as_schedule(given, caller)
    if is_traced(given):
        raise TypeError(f"{caller}: the schedule is traced. Call {caller} outside jit and vmap.")
    return unmixed(given)


def as_total_steps(given: Any, caller: str) -> int | None:
    if given is None:
        return None
    if not is_real(given) or np.ndim(given) or is_traced(given):
        raise TypeError(f"{caller}: total_steps={brief(given)} is not a number: give a count.")
    number = given.item() if hasattr(given, "item") else given
    if not 1 <= number <= LONGEST_RUN:
        raise ValueError(
            f"{caller}: total_steps={brief(number)} is not the length of a run:"
            " give a count from 1 to 2**53."
        )
    return math.ceil(number)
