"""How many updates each run makes."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import jax
import numpy as np

from jaxsched._catalogue import Arithmetic, Cooldown
from jaxsched._core import (
    Array,
    PyTree,
    Schedule,
    brief,
    fields_of,
    is_real,
    is_record,
    leaves_of,
    length_of,
    members_of,
    own_fields,
)

_MOST_STEPS = 2**31 - 1  # the index of an update is an int32

_Flags: TypeAlias = Array | bool  # one for each run, or one for all


def lengths_of(runs: PyTree, steps: object, size: int, caller: str) -> np.ndarray:
    """The number of updates of each run: `steps` if given, or else the length of its schedules."""
    if steps is None:
        return _checked(_lengths_of_schedules(runs, size, caller), "total_steps", caller)
    try:
        given = np.asarray(steps)
    except ValueError:
        given = np.asarray(None)
    if not is_real(given) or given.shape not in ((), (size,)):
        raise ValueError(
            f"{caller}: steps={brief(steps)} is not a number, or a list with one for each of the"
            f" {size} runs."
        )
    return _checked(np.broadcast_to(given, size), "steps", caller)


def checked_interval(given: int | None, name: str) -> int | None:
    """A number of updates between two events of a study, such as its measurements."""
    if given is None:
        return None
    if not is_real(given) or np.ndim(given) or isinstance(given, bool):
        raise TypeError(f"study: {name}={brief(given)} is not a number: give a count of updates.")
    return int(_checked(np.ravel(given), name, "study")[0])


def _checked(counts: np.ndarray, name: str, caller: str) -> np.ndarray:
    valid = (counts >= 1) & (counts <= _MOST_STEPS) & (counts == np.floor(counts))
    if not valid.all():
        raise ValueError(
            f"{caller}: {name}={counts[~valid][0]:g} is not a count of updates: give a whole number"
            " from 1 to 2**31 - 1."
        )
    return counts.astype(np.int64)


def _lengths_of_schedules(runs: PyTree, size: int, caller: str) -> np.ndarray:
    """The length that the schedules of each run agree on.

    If one of them ends by a `total_steps` or a `Cooldown`, every schedule that has either of those
    somewhere inside must agree. So a short cosine cannot cut short a `Join` of a long cosine and a
    constant.

    Otherwise every schedule that is not constant must agree. So a `Ramp` of the weight decay cannot
    cut short a run whose learning rate has no end.
    """
    schedules = list(filter(is_record, jax.tree.leaves(runs, is_leaf=is_record)))
    shape = len(schedules), size
    updates = np.zeros(shape)
    is_stated, holds_a_length, is_constant = np.zeros((3, *shape), bool)
    for index, schedule in enumerate(schedules):
        length = length_of(schedule)
        updates[index] = np.where(_overrules_a_length(schedule), np.nan, length.updates)
        is_stated[index], holds_a_length[index] = length.is_stated, _holds_a_length(schedule)
        is_constant[index] = ~np.isnan(length.constant)

    counts = np.where(is_stated.any(axis=0), holds_a_length, ~is_constant)
    shortest = updates.min(axis=0, where=counts, initial=np.inf)
    longest = updates.max(axis=0, where=counts, initial=-np.inf)
    fix = "Pass steps=, a length or one for each run."
    if (rows := np.flatnonzero(np.isnan(longest))).size:
        raise ValueError(
            f"{caller}: run {rows[0]} has no one length: one of its schedules combines parts"
            f" of different lengths. {fix}"
        )
    if (rows := np.flatnonzero(np.isinf(longest))).size:
        raise ValueError(
            f"{caller}: run {rows[0]} has no length: one of its schedules never ends, or it has"
            f" no schedule with total_steps. {fix}"
        )
    if (rows := np.flatnonzero(shortest != longest)).size:
        raise ValueError(
            f"{caller}: run {rows[0]} has no one length: its schedules have lengths of"
            f" {shortest[rows[0]]:.0f} and of {longest[rows[0]]:.0f}. {fix}"
        )
    return longest


def _parts(batch: object, rows: _Flags = True) -> Iterator[tuple[Schedule, _Flags]]:
    """A schedule and those inside it, each with the runs that have it.

    It does not look inside a schedule that sets a length of its own.
    """
    if not isinstance(batch, Schedule):
        return
    if members := members_of(batch):
        which = np.asarray(leaves_of(batch)["which"].whole)
        for index, member in enumerate(members):
            yield from _parts(member, rows & (which == index))
        return
    yield batch, rows
    if not (isinstance(batch, Cooldown) or "total_steps" in fields_of(batch)):
        for field in own_fields(batch):
            for child in field.children.values():
                yield from _parts(child, rows)


def _holds_a_length(batch: object) -> _Flags:
    """For each run, whether the schedule has a `total_steps` or a `Cooldown` at any depth."""
    return _in_any(rows & length_of(part).is_stated for part, rows in _parts(batch))


def _overrules_a_length(batch: object) -> _Flags:
    """For each run, whether arithmetic ends with one side although the other holds another length.

    An example is `Repeat(cosine_1000) * cosine_100`.
    """
    return _in_any(
        rows
        & length_of(part).is_stated
        & _holds_a_length(side)
        & (length_of(side).updates != length_of(part).updates)
        for part, rows in _parts(batch)
        if isinstance(part, Arithmetic)
        for side in (part.left, part.right)
    )


def _in_any(flags: Iterable[_Flags]) -> _Flags:
    return functools.reduce(operator.or_, flags, False)
