"""Schedules as they are typed on a command line: a file or a class, and then `key=value` words."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from jaxsched._config.files import schedule_in
from jaxsched._config.mapping import from_config, read_field
from jaxsched._config.sections import split_key, with_value
from jaxsched._core import Child, Schedule, fields_of, find_fields, innermost, registry, split_name
from jaxsched._files import read_data


def read_schedule(source: str, settings: Sequence[str] = (), key: str | None = None) -> Schedule:
    """The schedule in a file or of a class, with these fields set, nested ones too."""
    path, typed = Path(source), read_settings(settings)
    if "type" in typed:
        raise ValueError("type is not a field: name the class in place of the file.")
    if _is_setting(source):
        raise ValueError(f"{source!r} is a setting: put a file or a class name before it.")
    if path.suffix or len(path.parts) != 1:
        schedule = _load_with(typed, path, key)
    else:
        fields = fields_of(registry.find(source))
        is_flat = not any(isinstance(innermost(field.kind), Child) for field in fields.values())
        own = {name: typed.pop(name) for name in list(typed) if is_flat or name in fields}
        schedule = from_config({"type": source, **own})
    found = find_fields(schedule, typed, source)
    return schedule.replace(
        **{name: read_field(typed[name], found[name][0].field.kind, name) for name in typed}
    )


def _load_with(typed: dict[str, Any], path: Path, key: str | None) -> Schedule:
    """As in Hydra, keys are set before `${...}` is followed. What is set is taken from `typed`."""
    content, start = read_data(path, foreign=key is not None), split_key(key or "")

    def set_keys(choices: dict[str, list[tuple[str, ...]]]) -> Schedule:
        nonlocal content
        for name, keys in choices.items():
            for place in keys:
                if changed := with_value(content, place, typed[name]):
                    content = changed
                    del typed[name]
                    break
        return schedule_in(content, path, key)

    # A key of the section, then a dotted one of the whole config, then a nested field's own name.
    paths = {name: split_name(name) for name in typed}
    schedule = set_keys({n: [start + p, p] if p[1:] else [start + p] for n, p in paths.items()})
    found = find_fields(schedule, typed, str(path))
    return set_keys({name: [start + found[name][0].path] for name in found}) if found else schedule


def split_at_sources(words: Iterable[str]) -> list[list[str]]:
    """The words of each of several schedules."""
    groups: list[list[str]] = []
    for word in words:
        if not (groups and _is_setting(word)):
            groups.append([])
        groups[-1].append(word)
    return groups


def _is_setting(word: str) -> bool:
    return "=" in word and not os.path.exists(word)


def read_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. Numbers stay text: their reader knows which fields are numbers."""
    pairs = []
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not (key and equals):
            raise ValueError(f"{setting!r} is not a setting: write it as key=value.")
        pairs.append((key, read_brackets(text, key)))
    _refuse_repeats(key for key, _ in pairs)
    return dict(pairs)


def read_brackets(text: str, name: str) -> Any:
    try:
        return yaml.load(text, _TextLoader) if text.startswith(("[", "{")) else text
    except (yaml.YAMLError, RecursionError):
        raise ValueError(
            f"The value of {name} is not a list or a mapping, such as [10, 20] or {{steps: 10}}."
        ) from None


class _TextLoader(yaml.BaseLoader):
    """YAML's brackets without its numbers, among which 0100 is 64."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        _refuse_repeats(str(key.value) for key, _ in node.value)
        return super().construct_mapping(node, deep)


def _refuse_repeats(keys: Iterable[str]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"{key} is set twice: keep one.")
        seen.add(key)
