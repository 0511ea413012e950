"""The axes of `grid` and `sample`: what their names refer to, and how their values are filled in.

An axis is a keyword argument, such as `peak_value=[1, 2]`. Its name refers either to a field of a
schedule, or to an entry of a dict of runs. Both may be nested, and the name then needs only as much
of the path as makes it unique. In `{"adam": {"b2": 0.95, "rate": cosine}}`, `b2` is an entry, and
`peak_value` is short for the field `adam__rate__peak_value`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches.stacking import as_constants, as_pytree, concatenate_runs
from jaxsched._core import (
    Array,
    Field,
    FieldPath,
    Leaves,
    PyTree,
    Schedule,
    Share,
    batch_size,
    brief,
    broadcast_leaves,
    field_names,
    find_fields,
    has_field,
    is_record,
    rebuild,
    split_name,
    suggest,
)

AxisValues: TypeAlias = Sequence[object] | Array

MAX_BATCH_SIZE = 10_000_000


def check_batch_size(size: int, caller: str) -> None:
    if size > MAX_BATCH_SIZE:
        raise ValueError(
            f"{caller}: {size:,} schedules are more than the limit of {MAX_BATCH_SIZE:,}:"
            " use fewer values, or split the batch."
        )


def as_axis_values(values: object, name: str, caller: str) -> AxisValues:
    """What the user gave for an axis, as a sequence or an array that is not empty."""
    if isinstance(values, Share) and np.ndim(values.fraction) == 1:
        values = [Share(fraction) for fraction in values.fraction]  # type: ignore[union-attr]
    if (
        not isinstance(values, Iterable)
        or getattr(values, "ndim", 1) == 0
        or isinstance(values, str | bytes | Set | Mapping)
    ):
        raise TypeError(f"{caller}: {name}={brief(values)} is not a list: write {name}=[...].")
    if not isinstance(values, np.ndarray | jax.Array | list | tuple | range):
        # A generator may never end. One value past the limit is enough to have it refused.
        values = list(itertools.islice(values, MAX_BATCH_SIZE + 1))
    if not len(values):
        raise ValueError(f"{caller}: the axis {name} is empty: give at least one value.")
    return values


def entry_column(values: AxisValues, old_entry: PyTree, name: str, caller: str) -> PyTree:
    """Stack the values of an axis, to replace `old_entry` in a dict of runs.

    Numbers follow the entry that they replace. In place of a schedule they become `Constant`, and
    in place of a float, integers become floats.
    """
    is_array = isinstance(values, np.ndarray | jax.Array | range)
    if is_array or set(map(type, values)) <= {int, float}:
        # `as_pytree` would keep a tuple as it is, as one value that has several parts.
        column = as_pytree(list(values) if type(values) is tuple else values, caller, name)
    else:
        rows = [broadcast_leaves(_single_value(value, caller, name), (1,)) for value in values]
        column = concatenate_runs(rows, f"{caller}: {name}")
    if not isinstance(column, np.ndarray | jax.Array):
        return column
    if is_record(old_entry):
        return as_constants(column)
    was_float = hasattr(old_entry, "dtype") and jnp.issubdtype(old_entry.dtype, jnp.floating)
    is_integer = jnp.issubdtype(column.dtype, jnp.integer)
    return column.astype(float) if was_float and is_integer else column


def _single_value(value: object, caller: str, name: str) -> PyTree:
    """One value of an axis. It must not hold a batch, which would stand for several."""
    tree = as_pytree(value, caller, name)
    if any(is_record(part) and batch_size(part) for part in jax.tree.leaves(tree, is_record)):
        raise ValueError(f"{caller}: {name} holds a batch: list its schedules with unstack(batch).")
    return tree


class _Target(NamedTuple):
    """What the name of an axis refers to."""

    key: FieldPath  # the keys that lead to an entry of the dict; empty if there is no dict
    field: str | None  # a field of the schedule in that entry, or None for the entry itself

    def __str__(self) -> str:
        return "__".join(filter(None, (*self.key, self.field)))


def fill_axes(
    batch: PyTree,
    names: Iterable[str],
    caller: str,
    *,
    new_field: Callable[[str, Field, str], Leaves],
    new_entry: Callable[[str, PyTree], PyTree],
) -> PyTree:
    """A copy of the batch in which each named field or entry has new values, one for each run.

    Args:
        batch: a batch of schedules or of dicts, already of its final size.
        names: those of the axes.
        caller: the public function, for error messages.
        new_field: `new_field(name, field, owner)` gives the new leaves of a schedule's field.
            `owner` is for error messages, and reads like "grid of WarmupCosine".
        new_entry: `new_entry(name, old_entry)` gives the new entry of a dict.
    """
    axis_names: dict[_Target, str] = {}
    for name in names:
        target = _Target((), name) if is_record(batch) else _find_target(batch, name, caller)
        earlier = axis_names.setdefault(target, name)
        if earlier != name:
            raise ValueError(f"{caller}: {earlier} and {name} are the same axis: keep one.")

    def fill(key: FieldPath, entry: PyTree) -> PyTree:
        # The entry is replaced first, so that other axes can vary the fields of its new schedules.
        if _Target(key, None) in axis_names:
            entry = new_entry(axis_names[_Target(key, None)], entry)
        if isinstance(entry, Mapping):
            return {k: fill(key + split_name(str(k)), inner) for k, inner in entry.items()}
        axis_of_field = {
            target.field: name
            for target, name in axis_names.items()
            if target.key == key and target.field
        }
        if not axis_of_field:
            return entry
        owner = f"{caller} of {type(entry).__name__}"
        leaves = {
            place.path: new_field(axis_of_field[field_name], place.field, owner)
            for field_name, places in find_fields(entry, axis_of_field, caller).items()
            for place in places
        }
        return rebuild(entry, leaves)

    return fill((), batch)


def _find_target(runs: Mapping[str, object], name: str, caller: str) -> _Target:
    """The one entry or field of a dict of runs that the name refers to."""
    wanted, entries = split_name(name), dict(_nested_entries(runs))
    schedules = {key: entry for key, entry in entries.items() if isinstance(entry, Schedule)}
    # A full path wins over the longer paths that end with it.
    keys = [wanted] if wanted in entries else [k for k in entries if k[-len(wanted) :] == wanted]
    fields = _matching_fields(schedules, wanted)
    if keys and fields:
        raise ValueError(
            f"{caller}: {name!r} is both a key of the dict and a field of a schedule in it. For the"
            f" field, write {fields[0]}. For the key, give it another name."
        )
    targets = [_Target(key, None) for key in keys] + fields
    if len(targets) > 1:
        options = ", ".join(map(str, targets))
        raise ValueError(
            f"{caller}: {name!r} is in the dict several times. Name one of: {options}."
        )
    if not targets:
        known = ["__".join(key) for key in entries]
        known += [field for schedule in schedules.values() for field in field_names(schedule)]
        raise ValueError(f"{caller}: there is no key or field {name!r}. {suggest(name, known)}")
    return targets[0]


def _matching_fields(schedules: Mapping[FieldPath, Schedule], wanted: FieldPath) -> list[_Target]:
    """The fields that a name can refer to, among the schedules of a dict.

    In `muon__rate__peak_value`, the first parts may be the dict's keys and the rest a field's path.
    Every way to split the name is tried, and the match that uses the most keys wins.
    """
    for key_count in reversed(range(len(wanted))):
        wanted_keys, field = wanted[:key_count], "__".join(wanted[key_count:])
        matches = [
            _Target(key, field)
            for key, schedule in schedules.items()
            if (not wanted_keys or key[-key_count:] == wanted_keys) and has_field(schedule, field)
        ]
        if matches:
            return matches
    return []


def _nested_entries(
    runs: Mapping[str, object], prefix: FieldPath = ()
) -> Iterator[tuple[FieldPath, object]]:
    """The entries of a dict at every depth, each with the keys that lead to it."""
    for name, entry in runs.items():
        key = prefix + split_name(str(name))
        yield key, entry
        if isinstance(entry, Mapping):
            yield from _nested_entries(entry, key)
