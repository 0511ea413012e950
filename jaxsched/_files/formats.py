"""JSON, YAML, TOML and protobuf text as plain data. Reading never runs code."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml

from jaxsched._core import brief
from jaxsched._files.limits import MAX_BYTES, MAX_DEPTH, check_data, check_size
from jaxsched._files.protobuf_text import read_protobuf_text
from jaxsched._files.scalars import read_number
from jaxsched._files.unreadable import Unreadable, agreed, with_repeats_marked

_BLANK = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"  # white space and byte-order marks, in any UTF
_TOML_NAME = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_TOML_KEY = re.compile(
    rf"(?:^|[{{,])[ \t\[]*+(?:{_TOML_NAME}[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}", re.MULTILINE
)


def read_data(path: Path, *, foreign: bool = False) -> Any:
    """The data in a file, in the format that its extension names. Errors name the file.

    In a `foreign` file, another program's, a repeated key or a tag gives an `Unreadable` value.
    """
    try:
        parse = _format(path, _FOREIGN_PARSERS if foreign else _PARSERS)
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MAX_BYTES + 1)
        check_size(size=len(content))
        if not content.strip(_BLANK) or (data := parse(content)) is None:
            raise ValueError("The file is empty.")
        check_data(data)
    except RecursionError:
        raise ValueError(
            f"{path}: it is nested deeper than the limit of {MAX_DEPTH} levels."
        ) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: {error}. Save the file as UTF-8.") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: it is not valid {path.suffix[1:].upper()}: {error}") from None
    except ValueError as error:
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
        self.settle_repeats(node)
        return node

    def settle_repeats(self, node: yaml.MappingNode) -> None:
        _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))


# YAML 1.1 reads 0100 as octal 64 and 1:30 as 90. Nobody means that in a training config.
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: read_number(node.value))


class _ForeignLoader(_Loader):
    """Gathers the values of a repeated key, and leaves a tag such as `!include` unread."""

    def settle_repeats(self, node: yaml.MappingNode) -> None:
        _unique((key.value, None) for key, _ in node.value if key.value == "<<")
        repeats: dict[Any, tuple[yaml.Node, list[yaml.Node]]] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else key
            repeats.setdefault(name, (key, []))[1].append(value)
        node.value = [
            (key, yaml.SequenceNode("repeated", values) if values[1:] else values[0])
            for key, values in repeats.values()
        ]

    def construct_repeated(self, node: Any) -> Any:
        return agreed(self.construct_sequence(node, deep=True))

    def construct_tuple(self, node: Any) -> list[Any]:
        return self.construct_sequence(node, deep=True)

    def construct_tagged(self, tag: str, node: yaml.Node) -> Unreadable:
        text = f"!{tag} {node.value if isinstance(node, yaml.ScalarNode) else '...'}"
        return Unreadable(text, "has a tag, which is not followed.", hides_keys=True)


_ForeignLoader.add_constructor("repeated", _ForeignLoader.construct_repeated)
_ForeignLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ForeignLoader.construct_tuple)
_ForeignLoader.add_multi_constructor("!", _ForeignLoader.construct_tagged)


def _parse_toml(content: bytes) -> Any:
    text = content.decode("utf-8-sig")
    if _DEEP_TOML_KEY.search(text):  # tomllib's memory grows with the square of a key's parts
        check_size(depth=MAX_DEPTH + 1)
    return tomllib.loads(text)


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".json": lambda content: json.loads(content, object_pairs_hook=_unique),
    **dict.fromkeys((".yaml", ".yml"), lambda content: yaml.load(content, _Loader)),
    ".toml": _parse_toml,
}
_FOREIGN_PARSERS = _PARSERS | {
    ".json": lambda content: json.loads(content, object_pairs_hook=with_repeats_marked),
    **dict.fromkeys((".yaml", ".yml"), lambda content: yaml.load(content, _ForeignLoader)),
    ".config": lambda content: read_protobuf_text(content.decode("utf-8-sig")),
}
_WRITERS: dict[str, Callable[[Any], str]] = {
    ".json": lambda data: json.dumps(data, indent=2, allow_nan=False) + "\n",
    **dict.fromkeys((".yaml", ".yml"), lambda data: yaml.safe_dump(data, sort_keys=False)),
}
