"""JSON, YAML and TOML text as plain data. Reading never runs code."""

import json
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml

from jaxsched._config.limits import MAX_BYTES, MAX_DEPTH, check_data, check_size
from jaxsched._config.scalars import read_number
from jaxsched._core.errors import brief


def read_data(path: Path) -> Any:
    """The data in a file, in the format that its extension names. Errors name the file."""
    try:
        parse = _format(path, _PARSERS)
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        check_size(size=len(content))
        data = parse(content)
        check_data(data)
    except RecursionError:
        raise ValueError(
            f"{path}: it is nested deeper than the limit of {MAX_DEPTH} levels."
        ) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: {error}. Save the file as UTF-8.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
    return data


def write_data(data: Any, path: Path) -> bytes:
    """The content of a file at `path` that holds `data`."""
    try:
        content = _format(path, _WRITERS)(data).encode()
        check_size(size=len(content))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return content


def _format(path: Path, formats: dict[str, Callable[[Any], Any]]) -> Callable[[Any], Any]:
    if path.suffix.lower() not in formats:
        raise ValueError(f"The extension {path.suffix!r} is not one of {', '.join(formats)}.")
    return formats[path.suffix.lower()]


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"The key {brief(key)} is set twice: keep one.")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """Safe YAML that counts what aliases expand to, and refuses repeated keys."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.depth = self.values = 0
        self.sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        before, is_key = self.values, isinstance(parent, yaml.MappingNode) and index is None
        self.depth += 1
        check_size(depth=self.depth - 1)
        node = super().compose_node(parent, index)
        self.depth -= 1
        self.values = before + self.sizes.setdefault(node, self.values - before + (not is_key))
        check_size(values=self.values)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return node


# YAML 1.1 reads 0100 as octal 64 and 1:30 as 90. Nobody means that in a training config.
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: read_number(node.value))

_PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".json": lambda content: json.loads(content, object_pairs_hook=_unique),
    **dict.fromkeys((".yaml", ".yml"), lambda content: yaml.load(content, _Loader)),
    ".toml": lambda content: tomllib.loads(content.decode("utf-8-sig")),
}
_WRITERS: dict[str, Callable[[Any], str]] = {
    ".json": lambda data: json.dumps(data, indent=2, allow_nan=False) + "\n",
    **dict.fromkeys((".yaml", ".yml"), lambda data: yaml.safe_dump(data, sort_keys=False)),
}
