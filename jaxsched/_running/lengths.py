"""How many updates each run makes."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxsched._catalogue import Arithmetic, Clip, Cooldown
from jaxsched._core import brief, fields_of, is_real, is_record, members_of, own_fields

MOST_STEPS = 2**31 - 1  # the index of an update is an int32


def lengths_of(runs: Any, steps: Any, size: int) -> np.ndarray:
    """`steps` for each run, or else its schedules' `total_steps`."""
    if steps is None:
        return _checked(np.ceil(_own_lengths(runs, size)), "total_steps")
    try:
        given = np.asarray(steps)
    except ValueError:
        given = np.asarray(None)
    if not is_real(given) or given.shape not in ((), (size,)):
        raise ValueError(
            f"study: steps={brief(steps)} is not a number, or a list with one for each of the"
            f" {size} runs."
        )
    return _checked(np.broadcast_to(given, size), "steps")


def checked_every(every: Any) -> int | None:
    if every is None:
        return None
    if not is_real(every) or np.ndim(every):
        raise TypeError(f"study: every={brief(every)} is not a number: give a count of updates.")
    return int(_checked(np.ravel(every), "every")[0])


def _checked(counts: np.ndarray, name: str) -> np.ndarray:
    valid = (counts >= 1) & (counts <= MOST_STEPS) & (counts == np.floor(counts))
    if not valid.all():
        raise ValueError(
            f"study: {name}={counts[~valid][0]:g} is not a count of updates: give a whole number"
            " from 1 to 2**31 - 1."
        )
    return counts.astype(np.int64)


def _own_lengths(runs: Any, size: int) -> np.ndarray:
    parts = jax.tree.leaves(runs, is_leaf=is_record)
    found = np.array([np.full(size, np.nan), *(x for part in parts for x in _total_steps(part))])
    shortest, longest = np.fmin.reduce(found), np.fmax.reduce(found)
    fix = "Pass steps=, a length or one for each run."
    if (rows := np.flatnonzero(~np.isfinite(longest))).size:
        raise ValueError(
            f"study: run {rows[0]} has no length: its schedules have no total_steps, or one of"
            f" them has it inside a wrapper that changes the timing. {fix}"
        )
    if (rows := np.flatnonzero(shortest != longest)).size:
        raise ValueError(
            f"study: run {rows[0]} has no one length: its schedules have lengths of"
            f" {shortest[rows[0]]:g} and of {longest[rows[0]]:g}. {fix}"
        )
    return longest


def _total_steps(batch: Any) -> Iterator[np.ndarray]:
    """Every length, with NaN in the rows that lack one, and infinity where it is hidden."""
    if not is_record(batch):
        return
    if members := members_of(batch):
        which = np.asarray(batch.which)  # type: ignore[attr-defined]
        for index, member in enumerate(members):
            yield from (np.where(which == index, x, np.nan) for x in _total_steps(member))
    elif "total_steps" in fields_of(batch):
        total_steps = batch.total_steps  # type: ignore[attr-defined]
        yield from () if total_steps is None else [np.asarray(total_steps, np.float64)]
    elif isinstance(batch, Cooldown):
        yield np.asarray(batch.start_step + batch.steps, np.float64)
    else:
        children = (child for place in own_fields(batch) for child in place.children.values())
        for lengths in (lengths for child in children for lengths in _total_steps(child)):
            yield lengths if isinstance(batch, Arithmetic | Clip) else lengths * np.inf
