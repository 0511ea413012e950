"""Schedules, settings and counts as they are typed on a command line."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import yaml

import jaxsched


class StepCount(click.ParamType):
    """A whole number from 1 on, in any spelling: `100000`, `100_000`, `1e5`."""

    name = "count"

    def convert(self, value: Any, param: Any, ctx: Any) -> int:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not (1 <= number <= 2**53 and number.is_integer()):
            self.fail(f"{value!r} is not a whole number from 1 to 2**53, such as 1000 or 1e5.")
        return int(number)


def read_schedule(source: str, settings: Sequence[str] = ()) -> jaxsched.Schedule:
    """The schedule in a file or of a class, with these `key=value` fields set."""
    path, fields = Path(source), read_settings(settings)
    if "type" in fields:
        raise click.UsageError("type is not a field: name the class in place of the file.")
    if "=" in source and not path.exists():
        raise click.UsageError(f"{source!r} is a setting: put a file or a class name before it.")
    if not path.suffix and len(path.parts) == 1:
        return jaxsched.from_config({"type": source, **fields})
    schedule = jaxsched.load(path)
    return jaxsched.from_config(jaxsched.to_config(schedule) | fields) if fields else schedule


def read_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. Numbers stay text: their reader knows which fields are numbers."""
    pairs = []
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not (key and equals):
            raise click.UsageError(f"{setting!r} is not a setting: write it as key=value.")
        try:
            pairs.append(
                (key, yaml.load(text, _TextLoader) if text.startswith(("[", "{")) else text)
            )
        except (yaml.YAMLError, RecursionError):
            raise click.UsageError(
                f"The value of {key} is not a list or a mapping, such as [10, 20] or {{steps: 10}}."
            ) from None
    _refuse_repeats(key for key, _ in pairs)
    return dict(pairs)


class _TextLoader(yaml.BaseLoader):
    """YAML's brackets without its numbers, among which 0100 is 64."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        _refuse_repeats(str(key.value) for key, _ in node.value)
        return super().construct_mapping(node, deep)


def _refuse_repeats(keys: Iterable[str]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise click.UsageError(f"{key} is set twice: keep one.")
        seen.add(key)
