"""The part of a whole training config that holds a schedule."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from jaxsched._core import FieldPath, brief, suggest
from jaxsched._files import Unreadable, check_size

_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w.\[\]-]+)\s*\}")  # OmegaConf's ${a.b} and ${..b}
_MOST_LINKS = 32


def section_of(content: Any, key: str | None) -> Any:
    """What is under `key`, with references to other keys filled in."""
    if not isinstance(key, str | None):
        raise TypeError(f"key={brief(key)} is not text, such as 'optimizer.schedule'.")
    path, values = split_key(key or ""), 0

    def filled(path: FieldPath, depth: int) -> Any:
        nonlocal values
        check_size(values=(values := values + 1), depth=depth)
        path, part = _found(content, path)
        if isinstance(part, Mapping):
            return {name: filled((*path, name), depth + 1) for name in part}
        if isinstance(part, list):
            return [filled((*path, str(index)), depth + 1) for index in range(len(part))]
        return part

    if path and isinstance(content, Mapping):
        _warn_of_other_files(content.get("defaults"), path)
    return filled(path, 0)


def with_value(content: Any, path: FieldPath, value: Any) -> Any:
    """A copy in which the key at `path` has this value, or None if there is no such key."""
    if not path:
        return value
    names = _by_name(content)
    if path[0] not in names or (inner := with_value(names[path[0]], path[1:], value)) is None:
        return None
    changed = {**names, path[0]: inner}
    return list(changed.values()) if isinstance(content, list) else changed


def _by_name(part: Any) -> Mapping[Any, Any]:
    if isinstance(part, list):
        return {str(index): item for index, item in enumerate(part)}
    return part if isinstance(part, Mapping) else {}


def split_key(key: str) -> FieldPath:
    return tuple(re.findall(r"[^.\[\]]+", key))


def _found(content: Any, wanted: FieldPath) -> tuple[FieldPath, Any]:
    """Where a path leads once references are followed, and what is there."""
    part, rest, links, sought_by = content, list(wanted), 0, ""
    path: FieldPath = ()
    while rest:
        names, place = _by_name(part), ".".join(map(str, path)) or "the config"
        if rest[0] not in names:
            hint = suggest(rest[0], map(str, names))
            raise ValueError(f"{place} has no key {rest[0]!r}{sought_by}. {hint}")
        path, part = (*path, rest[0]), names[rest.pop(0)]
        place = ".".join(map(str, path))
        if isinstance(part, Unreadable):
            raise ValueError(f"{place} {part.reason}")
        if isinstance(part, str) and "${" in part:
            if not (link := _REFERENCE.fullmatch(part)) or (links := links + 1) > _MOST_LINKS:
                raise ValueError(
                    f"{place}={brief(part)} does not simply lead to another key, and nothing is"
                    " computed here. Write the value, or give OmegaConf's node to from_config."
                )
            sought_by = f", which {part} refers to"
            start = path[: -len(link[1])] if link[1] else ()
            part, path, rest = content, (), [*start, *split_key(link[2]), *rest]
    return path, part


def _warn_of_other_files(defaults: Any, path: FieldPath) -> None:
    """Hydra would merge them in, and a field that is set only there would be missed."""
    for entry in defaults if isinstance(defaults, list) else ():
        groups = entry if isinstance(entry, Mapping) else {}
        words = {word for name in groups if groups[name] for word in re.findall(r"\w+", str(name))}
        if words & {*path, "experiment", "_global_"} or not (groups or entry == "_self_"):
            warnings.warn(
                f"load: the config's defaults bring in {brief(entry)}, which is not read. If that"
                " sets a field of the schedule, load what Hydra prints with --cfg job.",
                stacklevel=5,
            )
