"""Saving and loading schedules, also as one section of a whole training config.

A section may refer to other keys as OmegaConf does, with `${trainer.steps}`. We follow these
references ourselves. OmegaConf would also run resolvers such as `${oc.env:HOME}`, has no limit on
what references expand to, and refuses a whole file for a stray `${` in a key that we never read.
"""

import functools
import re
import sys
import warnings
from collections.abc import Mapping
from typing import BinaryIO, TypeAlias

from jaxsched._config.mapping import schedule_from_data, to_config
from jaxsched._core import Schedule, brief, suggest
from jaxsched._files import (
    MAX_BYTES,
    Data,
    PathLike,
    Scalar,
    Unreadable,
    check_size,
    parse_data,
    read_data,
    write_data,
)

STANDARD_INPUT = "-"  # in place of a file's name

# The keys that lead to a value in a config. The index of a list is text, as in ("groups", "0").
KeyPath: TypeAlias = tuple[Scalar, ...]

# `${a.b}` starts at the top of the config, `${.b}` in its own mapping, and `${..b}` one level up.
_REFERENCE = re.compile(r"\$\{\s*(?P<dots>\.*)(?P<key>[\w.\[\]-]+)\s*\}")
_MAX_REFERENCES = 32  # on the way to one value; any more are taken for a cycle


def save(schedule: Schedule, path: PathLike) -> None:
    """Write a schedule to a JSON or YAML file, which `load` reads back.

    If the writing fails, an older file of that name stays as it was.

    Args:
        schedule: one schedule, and not a batch. It must not hold a plain Python function, because
            a file cannot store one.
        path: a path, or a URL such as `gs://bucket/schedule.yaml`. Its extension picks the format:
            .json, .yaml or .yml.
    """
    write_data(to_config(schedule), path)


def load(path: PathLike, key: str | None = None) -> Schedule:
    """Read a schedule from a JSON, YAML or TOML file.

    The file is only data: loading it never imports a module or runs code.

    Args:
        path: a path, or a URL such as `gs://bucket/schedule.yaml`. Its extension picks the format:
            .json, .yaml, .yml or .toml. "-" reads JSON or YAML from standard input.
        key: where the schedule is, if the file is a larger config: "optimizer.schedule". Its
            fields may then refer to other keys of the file, as in `${trainer.steps}`.
    """
    return schedule_in(read_config(path, key), path, key)


def read_config(path: PathLike, key: str | None) -> Data:
    """The data of a file or of standard input. With a `key`, it may be any program's config."""
    if path != STANDARD_INPUT:
        return read_data(path, foreign=key is not None)
    content = _content_of(sys.stdin.buffer)
    return parse_data(content, ".yaml", source_name(path), foreign=key is not None)  # or JSON


@functools.lru_cache(maxsize=1)
def _content_of(pipe: BinaryIO) -> bytes:
    """A pipe can be read only once, but `jaxsched plan -` needs it for each run of its grid."""
    return pipe.read(MAX_BYTES + 1)


def source_name(path: PathLike) -> str:
    """What messages call the file."""
    return "standard input" if path == STANDARD_INPUT else str(path)


def schedule_in(config: Data, file: PathLike, key: str | None) -> Schedule:
    """The schedule under `key` in a parsed config. Errors name the file and the key."""
    try:
        return schedule_from_data(_section(config, key))
    except (TypeError, ValueError) as error:
        place = f"{source_name(file)}: {key}" if key else source_name(file)
        raise type(error)(f"{place}: {error}") from None


def split_key(key: str) -> KeyPath:
    """`("groups", "0", "rate")` for both `groups[0].rate` and `groups.0.rate`."""
    return tuple(re.findall(r"[^.\[\]]+", key))


def has_key(config: Data, path: KeyPath) -> bool:
    """Whether the path leads to a value, without following references."""
    if not path:
        return True
    entries = _entries(config)
    return path[0] in entries and has_key(entries[path[0]], path[1:])


def with_value(config: Data, path: KeyPath, value: Data) -> Data:
    """A copy of the config with a new value at a path that exists.

    It copies because a YAML alias puts one mapping in several places, and only one must change.
    """
    if not path:
        return value
    entries = dict(_entries(config))
    entries[path[0]] = with_value(entries[path[0]], path[1:], value)
    return list(entries.values()) if isinstance(config, list) else entries


def _entries(part: Data) -> Mapping[Scalar, Data]:
    """The values directly in a mapping or a list, by their keys in a `KeyPath`."""
    if isinstance(part, list):
        return {str(index): item for index, item in enumerate(part)}
    return part if isinstance(part, dict) else {}


def _section(config: Data, key: str | None) -> Data:
    """What is under `key`, with each reference replaced by the value that it refers to."""
    if not isinstance(key, str | None):
        raise TypeError(f"key={brief(key)} is not text, such as 'optimizer.schedule'.")
    section_path = split_key(key or "")
    if section_path and isinstance(config, dict):
        _warn_of_hydra_defaults(config.get("defaults"), section_path)
    values = 0

    def resolve(path: KeyPath, depth: int) -> Data:
        nonlocal values
        values += 1
        check_size(values=values, depth=depth)  # references can multiply a section, as aliases can
        path, part = _look_up(config, path)
        if isinstance(part, dict):
            return {name: resolve((*path, name), depth + 1) for name in part}
        if isinstance(part, list):
            return [resolve((*path, str(index)), depth + 1) for index in range(len(part))]
        return part

    return resolve(section_path, 0)


def _look_up(config: Data, wanted: KeyPath) -> tuple[KeyPath, Data]:
    """Walk along a path, following references. Return the value's real path, and the value."""
    path: KeyPath = ()
    part, keys_left = config, list(wanted)
    references = 0
    referred_by = ""  # names the last reference, for the error about a missing key
    while keys_left:
        key, entries = keys_left.pop(0), _entries(part)
        if key not in entries:
            hint = suggest(key, map(str, entries))
            place = _dotted(path) or "the config"
            raise ValueError(f"{place} has no key {key!r}{referred_by}. {hint}")
        path, part = (*path, key), entries[key]
        if isinstance(part, Unreadable):
            raise ValueError(f"{_dotted(path)} {part.reason}")
        if isinstance(part, str) and "${" in part:
            reference = _REFERENCE.fullmatch(part)
            references += 1
            if not reference or references > _MAX_REFERENCES:
                raise ValueError(
                    f"{_dotted(path)}={brief(part)} does not simply lead to another key, and"
                    " nothing is computed here. Write the value, or give OmegaConf's node to"
                    " from_config."
                )
            referred_by = f", which {part} refers to"
            # Start again from the top: first to where the reference leads, then along the rest.
            levels_up = len(reference["dots"])
            start = path[:-levels_up] if levels_up else ()
            keys_left = [*start, *split_key(reference["key"]), *keys_left]
            path, part = (), config
    return path, part


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _warn_of_hydra_defaults(defaults: Data, section_path: KeyPath) -> None:
    """Warn of each file in Hydra's `defaults` list that may set a field of the schedule.

    Hydra merges those files into the config. We read one file, so we would miss such a field.
    """
    if not isinstance(defaults, list):
        return
    for entry in defaults:
        if _may_affect(entry, section_path):
            warnings.warn(
                f"load: the config's defaults bring in {brief(entry)}, which is not read. If that"
                " sets a field of the schedule, load what Hydra prints with --cfg job.",
                stacklevel=5,  # the caller of `load`
            )


def _may_affect(entry: Data, section_path: KeyPath) -> bool:
    """Whether an entry of Hydra's `defaults` list may set a key of the section."""
    if not (entry and isinstance(entry, dict)):
        return entry != "_self_"  # a plain file name, such as `base`: that file may set any key
    # `{optimizer: adam}` sets keys under `optimizer`, and `{optimizer: null}` sets none. Files of
    # the package `_global_` may set any key, and by convention the group `experiment` holds such.
    groups = [str(group) for group, choice in entry.items() if choice]
    words = {word for group in groups for word in re.findall(r"\w+", group)}
    return not words.isdisjoint({*section_path, "experiment", "_global_"})
