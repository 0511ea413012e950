"""What the name of an axis means: a field of a schedule, or a key of a dict of runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxsched._core import (
    Field,
    FieldPath,
    Leaves,
    field_names,
    find_fields,
    has_field,
    is_record,
    rebuild,
    split_name,
    suggest,
)


class _Meaning(NamedTuple):
    key: FieldPath
    field: str | None  # None for the entry itself

    def __str__(self) -> str:
        return "__".join(filter(None, (*self.key, self.field)))


def vary(
    batch: Any,
    names: Iterable[str],
    caller: str,
    *,
    of_field: Callable[[str, Field, str], Leaves],
    of_entry: Callable[[str, Any], Any],
) -> Any:
    """A copy with `of_field(name, field, owner)` or `of_entry(name, old)` in each name's place."""
    axes: dict[_Meaning, str] = {}
    for name in names:
        meaning = _Meaning((), name) if is_record(batch) else _meaning(batch, name, caller)
        if axes.setdefault(meaning, name) != name:
            raise ValueError(f"{caller}: {axes[meaning]} and {name} are the same axis: keep one.")

    def visit(key: FieldPath, entry: Any) -> Any:
        if (key, None) in axes:
            entry = of_entry(axes[_Meaning(key, None)], entry)
        if isinstance(entry, Mapping):
            return {k: visit(key + split_name(str(k)), inner) for k, inner in entry.items()}
        fields = {field: name for (at, field), name in axes.items() if at == key and field}
        if not fields:
            return entry
        owner = f"{caller} of {type(entry).__name__}"
        leaves = {
            path: of_field(fields[name], field, owner)
            for name, found in find_fields(entry, fields, caller).items()
            for path, _, field in found
        }
        return rebuild(entry, leaves)

    return visit((), batch)


def _meaning(runs: Mapping[str, Any], name: str, caller: str) -> _Meaning:
    wanted, entries = split_name(name), dict(_entries(runs))
    schedules = {key: entry for key, entry in entries.items() if is_record(entry)}
    keys = [key for key in entries if key[-len(wanted) :] == wanted]
    found = [_Meaning(key, None) for key in ([wanted] if wanted in keys else keys)]
    fields = _fields(schedules, wanted)
    if found and fields:
        raise ValueError(
            f"{caller}: {name!r} is both a key of the dict and a field of a schedule in it. For the"
            f" field, write {fields[0]}. For the key, give it another name."
        )
    found += fields
    if len(found) > 1:
        options = ", ".join(map(str, found))
        raise ValueError(
            f"{caller}: {name!r} is in the dict several times. Name one of: {options}."
        )
    if not found:
        known = ["__".join(key) for key in entries]
        known += [field for schedule in schedules.values() for field in field_names(schedule)]
        raise ValueError(f"{caller}: there is no key or field {name!r}. {suggest(name, known)}")
    return found[0]


def _fields(schedules: Mapping[FieldPath, Any], wanted: FieldPath) -> list[_Meaning]:
    """A name may begin with the key of its schedule. The longest such beginning wins."""
    for cut in reversed(range(len(wanted))):
        field = "__".join(wanted[cut:])
        keys = [key for key in schedules if not cut or key[-cut:] == wanted[:cut]]
        if found := [_Meaning(key, field) for key in keys if has_field(schedules[key], field)]:
            return found
    return []


def _entries(runs: Mapping[str, Any], prefix: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for name, entry in runs.items():
        key = prefix + split_name(str(name))
        yield key, entry
        if isinstance(entry, Mapping):
            yield from _entries(entry, key)
