"""Naming and changing the fields of nested schedules: `peak_value`, or `schedules.1.peak_value`."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxsched._core.arrays import PyTree, is_list, is_traced
from jaxsched._core.batches import as_record, batch_size, concatenate
from jaxsched._core.building import accept, with_leaves
from jaxsched._core.children import Child, Children
from jaxsched._core.errors import BadValue, brief, suggest
from jaxsched._core.fields.declaring import Field
from jaxsched._core.fields.kinds import FieldPath, FieldValue, Leaves
from jaxsched._core.fields.numbers import NumberList
from jaxsched._core.shares import Share
from jaxsched._core.structure import (
    BoundField,
    R,
    RecordBase,
    batch_shape,
    fields_of,
    is_record,
    leaves_of,
    members_of,
    nested_fields,
    own_fields,
)


class _Match(NamedTuple):
    """A field that a name may mean."""

    name: FieldPath  # its full path as a user writes it, which leaves out a mixed batch's members
    fields: list[BoundField]  # one, or in a mixed batch one for each member
    lacking: tuple[str, ...] = ()  # the classes in a mixed batch that have no such field


def find_fields(
    record: RecordBase, names: Iterable[str], caller: str, error: type[Exception] = ValueError
) -> dict[str, list[BoundField]]:
    """The field that each name means; in a mixed batch, that of every member.

    A full path wins. Otherwise a name must be the end of exactly one path.
    """
    found = {name: _find(record, name, caller, error) for name in names}
    paths = sorted((bound.path, name) for name in found for bound in found[name])
    for (outer, one), (inner, other) in itertools.pairwise(paths):
        if inner[: len(outer)] == outer:
            raise error(f"{caller}: {one} and {other} set the same field: keep one.")
    return found


def split_name(name: str) -> FieldPath:
    return tuple(name.replace("__", ".").split("."))


def has_field(record: RecordBase, name: str) -> bool:
    return bool(_matches(record, split_name(name)))


def field_names(record: RecordBase) -> list[str]:
    return [bound.field.name for bound in nested_fields(record) if not members_of(bound.owner)]


def _find(record: RecordBase, name: str, caller: str, error: type[Exception]) -> list[BoundField]:
    if name in fields_of(record) and not members_of(record):
        return [BoundField((name,), record, fields_of(record)[name])]
    found, owner = _matches(record, split_name(name)), type(record).__name__
    if len(found) > 1:
        options = ", ".join("__".join(match.name) for match in found)
        raise error(f"{caller}: {name!r} is in {owner} several times. Name one of: {options}.")
    if not found:
        raise error(
            f"{caller}: {owner} has no field {name!r}. {suggest(name, field_names(record))}"
        )
    if found[0].lacking:
        raise error(
            f"{caller}: {found[0].lacking[0]} has no field {name!r}."
            " Set it in the classes that have it, and stack the results."
        )
    return found[0].fields


def _matches(
    record: object, wanted: FieldPath, name: FieldPath = (), path: FieldPath = ()
) -> list[_Match]:
    """The fields whose names end in `wanted`. `name` and `path` lead to `record`."""
    if not is_record(record):
        return []
    if members_of(record):
        return _in_every_member(record, wanted, name, path)
    found = []
    for bound in own_fields(record, path):
        if (*name, bound.field.name)[-len(wanted) :] == wanted:
            found.append(_Match((*name, bound.field.name), [bound]))
        for inside, child in bound.children.items():
            found += _matches(child, wanted, name + inside[len(path) :], inside)
    return [match for match in found if match.name == wanted] or found


def _in_every_member(
    mixed: RecordBase, wanted: FieldPath, name: FieldPath, path: FieldPath
) -> list[_Match]:
    matches: list[_Match] = []
    lacking: list[str] = []
    for index, member in enumerate(members_of(mixed)):
        found = _matches(member, wanted, name, (*path, "members", str(index)))
        if len(found) > 1:
            return found
        matches += found
        lacking += found[0].lacking if found else [type(member).__name__]
    everywhere = [bound for match in matches for bound in match.fields]
    return [_Match(matches[0].name, everywhere, tuple(lacking))] if matches else []


def replace(record: R, values: Mapping[str, object]) -> R:
    """The work behind `Record.replace`."""
    shape, leaves, given = batch_shape(record), {}, {}
    for name, found in find_fields(record, values, "replace", TypeError).items():
        for path, owner, field in found:
            value, label = values[name], type(owner).__name__
            if shape and (count := _count_of_values(field, value)) is not None:
                if count != shape[0]:
                    raise ValueError(
                        f"{label}: {name}={brief(value)} has {count} values, but the batch has"
                        f" {shape[0]} schedules: give one for each, or a single one for all."
                    )
                leaves[path] = encode_column(field, value, name, label)
            else:
                given[path] = accept(field, value, label)
                leaves[path] = field.kind.encode(given[path])
    return rebuild(record, leaves, given)


def _count_of_values(field: Field, value: FieldValue) -> int | None:
    """The length of a list that has a value for each item, and None for a single value."""
    value = value.fraction if isinstance(value, Share) else value
    if not is_list(value) or isinstance(field.kind, Children):
        return None
    if isinstance(field.kind, NumberList) and not (len(value) and is_list(value[0])):
        return None
    return len(value)


def encode_column(field: Field, values: FieldValue, name: str, owner: str) -> Leaves:
    """The checked leaves of a field, with a row for each value."""
    try:
        if isinstance(field.kind, Children):
            raise BadValue(values, "varies a whole list: name one field in it, or use stack.")
        if not isinstance(field.kind, Child):
            return field.kind.column(list(values) if isinstance(values, range) else values)
        children = concatenate(as_record(value, owner, name) for value in values)
        if batch_size(children) != len(values):
            raise BadValue(values, "holds a batch: list its schedules with unstack(batch).")
        return children
    except BadValue as fault:
        raise fault.about(owner, name) from None


def rebuild(
    record: R,
    leaves: Mapping[FieldPath, Leaves],
    given: Mapping[FieldPath, FieldValue] = {},
    prefix: FieldPath = (),
    rows: np.ndarray | bool = True,
) -> R:
    """A checked copy with the leaves of the fields at these paths replaced."""

    def contains_a_target(path: FieldPath) -> bool:
        return any(target[: len(path)] == path for target in leaves)

    def rebuilt(path: FieldPath, child: PyTree) -> PyTree:
        own = rows
        if members_of(record) and not is_traced(which := leaves_of(record)["which"]):
            # Check only the rows that belong to this member. Its other rows are padding.
            own = rows & (np.asarray(which.whole) == int(path[-1]))
        return rebuild(child, leaves, given, path, own) if contains_a_target(path) else child

    new = {}
    for bound in own_fields(record, prefix):
        if bound.path in leaves:
            new[bound.field.name] = leaves[bound.path]
        elif contains_a_target(bound.path):
            children = list(itertools.starmap(rebuilt, bound.children.items()))
            kind = bound.field.kind
            new[bound.field.name] = kind.encode(
                children if isinstance(kind, Children) else children[0]
            )
    typed = {path[-1]: value for path, value in given.items() if path[:-1] == prefix}
    return with_leaves(record, new, typed, rows)
