"""Naming the fields of nested schedules: `peak_value`, or `schedules.1.peak_value` in full."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from jaxsched._core.errors import suggest
from jaxsched._core.fields import Field
from jaxsched._core.record import Record
from jaxsched._sweeps.mixed import Mixed

Path: TypeAlias = tuple[str, ...]


def walk(record: Record, prefix: Path = ()) -> Iterator[tuple[Path, Record, Field]]:
    """Every field at any depth, with its path and its owner."""
    for name, field in record._fields.items():
        yield (*prefix, name), record, field
        for place, child in _children(record._leaves[name]).items():
            yield from walk(child, (*prefix, name, *place))


class _Match(NamedTuple):
    name: Path  # as a user writes it: the members of a mixed batch are no part of it
    fields: dict[Path, Field]  # one, or one in each member
    lacking: tuple[str, ...] = ()  # the members' classes that have no such field


def resolve(record: Record, name: str, caller: str) -> dict[Path, Field]:
    """The field that an axis names; in a mixed batch, that of every member.

    A full path wins. Otherwise the name must be the end of exactly one path.
    """
    found, owner = (
        _matches(record, tuple(name.replace("__", ".").split("."))),
        type(record).__name__,
    )
    if len(found) > 1:
        options = ", ".join("__".join(match.name) for match in found)
        raise ValueError(f"{caller}: {name!r} is in {owner} several times. Name one of: {options}.")
    if found and found[0].lacking:
        raise ValueError(
            f"{caller}: {found[0].lacking[0]} has no field {name!r}."
            " Vary it in the classes that have it, and stack the results."
        )
    if not found:
        known = {
            path[-1]: None for path, holder, _ in walk(record) if not isinstance(holder, Mixed)
        }
        raise ValueError(f"{caller}: {owner} has no field {name!r}. {suggest(name, known)}")
    return found[0].fields


def _matches(record: Record, wanted: Path, name: Path = (), path: Path = ()) -> list[_Match]:
    if isinstance(record, Mixed):
        return _in_every_member(record, wanted, name, path)
    found = []
    for key, field in record._fields.items():
        if (*name, key)[-len(wanted) :] == wanted:
            found.append(_Match((*name, key), {(*path, key): field}))
        for place, child in _children(record._leaves[key]).items():
            found += _matches(child, wanted, (*name, key, *place), (*path, key, *place))
    return [match for match in found if match.name == wanted] or found


def _in_every_member(mixed: Mixed, wanted: Path, name: Path, path: Path) -> list[_Match]:
    matches: list[_Match] = []
    lacking: list[str] = []
    for index, member in enumerate(mixed._members()):
        found = _matches(member, wanted, name, (*path, "members", str(index)))
        if len(found) > 1:
            return found
        matches += found
        lacking += found[0].lacking if found else [type(member).__name__]
    fields = {place: field for match in matches for place, field in match.fields.items()}
    return [_Match(matches[0].name, fields, tuple(lacking))] if matches else []


def rebuild(record: Any, leaves: Mapping[Path, Any], prefix: Path = ()) -> Any:
    """A checked copy with the leaves of the fields at these paths replaced."""
    if prefix in leaves:
        return leaves[prefix]
    if not any(path[: len(prefix)] == prefix for path in leaves):
        return record
    if isinstance(record, tuple):
        return tuple(rebuild(item, leaves, (*prefix, str(i))) for i, item in enumerate(record))
    parts = {name: rebuild(part, leaves, (*prefix, name)) for name, part in record._leaves.items()}
    copy = record._from_leaves(parts)
    copy._check()
    return copy


def _children(leaves: Any) -> dict[Path, Record]:
    if isinstance(leaves, tuple):
        return {(str(i),): item for i, item in enumerate(leaves) if isinstance(item, Record)}
    return {(): leaves} if isinstance(leaves, Record) else {}
