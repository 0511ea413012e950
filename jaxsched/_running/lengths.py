"""How many updates each run makes."""

import functools

import jax
import numpy as np

from jaxsched._catalogue import Arithmetic, Clip, Constant
from jaxsched._core import (
    PyTree,
    brief,
    is_real,
    is_record,
    leaves_of,
    length_of,
    members_of,
    own_fields,
)

_MOST_STEPS = 2**31 - 1  # the index of an update is an int32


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

    If any of them states a length, as `total_steps` does, only the stated ones count. Otherwise all
    that are not constant count. So a `Ramp` of the weight decay cannot cut short a run whose
    learning rate has no end.
    """
    schedules = list(filter(is_record, jax.tree.leaves(runs, is_leaf=is_record)))
    shape = len(schedules), size
    updates, is_stated, is_constant = np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool)
    for index, schedule in enumerate(schedules):
        length = length_of(schedule)
        updates[index], is_stated[index] = length.updates, length.is_stated
        is_constant[index] = _is_constant(schedule)

    counts = np.where(is_stated.any(axis=0), is_stated, ~is_constant)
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
            f"{caller}: run {rows[0]} has no length: its schedules have no total_steps, and not"
            f" all of them end. {fix}"
        )
    if (rows := np.flatnonzero(shortest != longest)).size:
        raise ValueError(
            f"{caller}: run {rows[0]} has no one length: its schedules have lengths of"
            f" {shortest[rows[0]]:.0f} and of {longest[rows[0]]:.0f}. {fix}"
        )
    return longest


def _is_constant(batch: object) -> np.ndarray | bool:
    """For each run, whether the schedule is a `Constant`, or arithmetic on nothing else."""
    if is_record(batch) and (members := members_of(batch)):
        which = np.asarray(leaves_of(batch)["which"].whole)
        return np.any([(which == i) & _is_constant(x) for i, x in enumerate(members)], axis=0)
    if isinstance(batch, Arithmetic | Clip):
        children = (child for place in own_fields(batch) for child in place.children.values())
        return functools.reduce(np.logical_and, map(_is_constant, children))
    return isinstance(batch, Constant)
