"""Naming the fields of nested schedules: `peak_value`, or `schedules.1.peak_value` in full."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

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


def resolve(record: Record, name: str, caller: str) -> dict[Path, Field]:
    """The field that an axis names; in a mixed batch, that of every member.

    A full path wins. Otherwise the name must be the end of exactly one path.
    """
    if isinstance(record, Mixed):
        return {
            ("members", str(index), *path): field
            for index, member in enumerate(record._members())
            for path, field in resolve(member, name, caller).items()
        }
    fields = {path: field for path, _, field in walk(record)}
    given = tuple(name.replace("__", ".").split("."))
    found = [given] if given in fields else [p for p in fields if p[-len(given) :] == given]
    owner = type(record).__name__
    if not found:
        known = dict.fromkeys(path[-1] for path in fields)
        raise ValueError(f"{caller}: {owner} has no field {name!r}. {suggest(name, known)}")
    if len(found) > 1:
        options = ", ".join("__".join(path) for path in found)
        raise ValueError(f"{caller}: {name!r} is in {owner} several times. Name one of: {options}.")
    return {found[0]: fields[found[0]]}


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
