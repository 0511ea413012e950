"""Schedules as they are typed on a command line: a source, and then settings.

In `schedule.yaml peak_value=1e-3`, the source is the file, and `peak_value=1e-3` is a setting.
A source may also be the name of a class, or `-` for standard input.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from jaxsched._config.config_files import (
    STANDARD_INPUT,
    KeyPath,
    has_key,
    read_config,
    schedule_in,
    source_name,
    split_key,
    with_value,
)
from jaxsched._config.mapping import from_config, read_field
from jaxsched._core import Child, Schedule, fields_of, find_fields, innermost, registry, split_name
from jaxsched._files import Data, as_path, read_brackets, refuse_repeats

Settings: TypeAlias = dict[str, Data]


def read_schedule(source: str, settings: Sequence[str] = (), key: str | None = None) -> Schedule:
    """The schedule in a file or of a class, with the settings applied to its fields at any depth.

    `key` says where the schedule is in a larger config, as in `load`.
    """
    typed = read_settings(settings)
    if "type" in typed:
        raise ValueError("type is not a field: name the class in place of the file.")
    if _is_setting(source):
        raise ValueError(f"{source!r} is a setting: put a file or a class name before it.")
    path = as_path(source)
    if source == STANDARD_INPUT or path.suffix or len(path.parts) != 1:
        schedule, unused = _from_file(source, key, typed)
    else:
        schedule, unused = _from_class(source, typed)
    found = find_fields(schedule, unused, source_name(source))
    changes = {name: read_field(unused[name], found[name][0].field.kind, name) for name in unused}
    return schedule.replace(**changes)


def read_settings(settings: Iterable[str]) -> Settings:
    """Read `key=value` words. Numbers stay text: only the caller knows which keys are numbers."""
    pairs = []
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not (key and equals):
            raise ValueError(f"{setting!r} is not a setting: write it as key=value.")
        pairs.append((key, read_brackets(text, key)))
    return refuse_repeats(pairs, name_key=str)


def split_at_sources(words: Iterable[str]) -> list[list[str]]:
    """Group the words of several schedules: `a.yaml b.yaml x=1` into `[a.yaml], [b.yaml, x=1]`."""
    groups: list[list[str]] = []
    for word in words:
        if groups and _is_setting(word):
            groups[-1].append(word)
        else:
            groups.append([word])
    return groups


def _is_setting(word: str) -> bool:
    """Whether a word is `key=value`, and not a file such as `lr=0.1/config.yaml`."""
    # `Path.exists` would raise for a long list of values, which is too long to be a file's name.
    key, equals, _ = word.partition("=")
    return bool(equals) and "://" not in key and not os.path.exists(os.path.expanduser(word))


def _from_class(name: str, settings: Settings) -> tuple[Schedule, Settings]:
    """Build a schedule of this class. Also return the settings that are for nested schedules."""
    fields = fields_of(registry.find(name))
    has_children = any(isinstance(innermost(field.kind), Child) for field in fields.values())
    nested = {key: value for key, value in settings.items() if has_children and key not in fields}
    own = {key: value for key, value in settings.items() if key not in nested}
    return from_config({"type": name, **own}), nested


def _from_file(file: str, key: str | None, settings: Settings) -> tuple[Schedule, Settings]:
    """Load a schedule with the settings written into its config. Also return those left over.

    As in Hydra, a setting changes the config before references are followed, so it also changes
    each `${...}` that refers to its key. A setting is left over if the file has no key for it.
    """
    config, section = read_config(file, key), split_key(key or "")

    # A name is looked for in the section, and if it is dotted, then from the top of the config.
    candidates: dict[str, list[KeyPath]] = {}
    for name in settings:
        path = split_name(name)
        candidates[name] = [section + path, path] if len(path) > 1 else [section + path]
    config, settings = _set_existing_keys(config, settings, candidates)
    schedule = schedule_in(config, file, key)
    if not settings:
        return schedule, settings

    # Any other name may be short for a nested field. Only the schedule can tell where that is.
    found = find_fields(schedule, settings, source_name(file))
    candidates = {name: [section + found[name][0].path] for name in settings}
    config, settings = _set_existing_keys(config, settings, candidates)
    return schedule_in(config, file, key), settings


def _set_existing_keys(
    config: Data, settings: Settings, candidates: Mapping[str, list[KeyPath]]
) -> tuple[Data, Settings]:
    """Write each setting to the first of its paths that exists. Also return the other settings."""
    unused = dict(settings)
    for name, paths in candidates.items():
        if existing := [path for path in paths if has_key(config, path)]:
            config = with_value(config, existing[0], unused.pop(name))
    return config, unused
