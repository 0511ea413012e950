"""Validating the two arguments that every report takes: the schedule and `total_steps`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxsched._batches import stack, unstack
from jaxsched._core import Schedule, as_schedule, batch_size, brief, is_real, is_traced, unmixed
from jaxsched._report.survey import LONGEST_RUN


def as_concrete_schedule(given: object, caller: str) -> Schedule:
    """A schedule or batch that holds no tracers. A plain function of the step is wrapped in one."""
    schedule = as_schedule(given, caller)
    if is_traced(schedule):
        raise TypeError(f"{caller}: the schedule is traced. Call {caller} outside jit and vmap.")
    return unmixed(schedule)


def schedules_in(run: Mapping[Any, object], caller: str) -> dict[str, Schedule]:
    """The schedules by name in a dict such as `{"schedule": cosine, "seed": 0}`, as `grid` takes.

    A grid over seeds repeats each schedule. Only one of each is kept, so none is reported twice.
    """
    found = {name: as_concrete_schedule(entry, caller) for name, entry in _callables(run, "")}
    if not found:
        raise TypeError(
            f"{caller}: the dict {brief(run)} holds no schedule. If it is a schedule's config, pass"
            " jaxsched.from_config(config)."
        )
    return {name: _without_repeats(schedule) for name, schedule in found.items()}


def _callables(part: object, name: str) -> Iterator[tuple[str, object]]:
    """Each schedule or function at any depth, with a name such as `rates.head`."""
    if callable(part):
        yield name, part
    elif isinstance(part, Mapping | tuple | list):
        for key, entry in part.items() if isinstance(part, Mapping) else enumerate(part):
            yield from _callables(entry, f"{name}.{key}" if name else str(key))


def _without_repeats(schedule: Schedule) -> Schedule:
    if not batch_size(schedule):
        return schedule
    distinct = list(dict.fromkeys(unstack(schedule)))
    return stack(distinct) if len(distinct) > 1 else distinct[0]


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
