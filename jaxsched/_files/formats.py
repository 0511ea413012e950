"""Reading JSON, YAML, TOML and protobuf text, and writing JSON and YAML. Reading never runs code.

In one of our own configs every key matters, so any flaw is an error. In a "foreign" file, which is
another program's config, a repeated key or an unknown YAML tag only makes that value `Unreadable`.

YAML goes through PyYAML with loaders of our own. ruamel.yaml would read the numbers and find most
repeated keys by itself. But it misses a repeat beside a merge key (`<<`), has no limit on aliases,
and writes `1e-05`, which PyYAML, and so many a user's program, reads as text.
"""

import json
import re
import tomllib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias, TypeVar

import yaml

from jaxsched._files.disk import ENCODING, PathLike, as_path, write_whole
from jaxsched._files.parsed import (
    MAX_BYTES,
    MAX_DEPTH,
    Data,
    Unreadable,
    check_data,
    check_size,
    common_value,
    merge_repeats,
    refuse_repeats,
)
from jaxsched._files.protobuf_text import read_protobuf_text
from jaxsched._files.scalars import read_number

T = TypeVar("T")
Parser: TypeAlias = Callable[[bytes], Data]

# A file of only these bytes is empty: white space and byte-order marks, in UTF-8 or UTF-16.
_BLANK_BYTES = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"

_TOML_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""  # a, "a" or 'a'
# A dotted key, as in `a.b.c = 1` or `[a.b.c]`, that has more than MAX_DEPTH parts.
_TOO_DEEP_TOML_KEY = re.compile(
    rf"(?:^|[{{,])[ \t\[]*+(?:{_TOML_KEY_PART}[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}", re.MULTILINE
)


def read_data(path: PathLike, *, foreign: bool = False) -> Data:
    """The data in a file, in the format that its extension names. Errors name the file.

    If the file is `foreign`, it may also be protobuf text, and may hold `Unreadable` values.
    """
    file = as_path(path)
    with file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    return parse_data(content, file.suffix, str(path), foreign=foreign)


def parse_data(content: bytes, extension: str, source: str, *, foreign: bool = False) -> Data:
    """Like `read_data`, for bytes that have been read already. Errors name `source`."""
    try:
        parse = _by_extension(extension, _FOREIGN_PARSERS if foreign else _PARSERS)
        check_size(size=len(content))
        data = parse(content) if content.strip(_BLANK_BYTES) else None
        if data is None:
            raise ValueError("The file is empty.")
        check_data(data)
    except RecursionError:
        raise ValueError(
            f"{source}: it is nested deeper than the limit of {MAX_DEPTH} levels."
        ) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{source}: {error}. Save the file as UTF-8.") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, yaml.YAMLError) as error:
        raise ValueError(f"{source}: it is not valid {extension[1:].upper()}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return data


def write_data(data: object, path: PathLike) -> None:
    """Write data atomically, as JSON or YAML by extension, unless it is too large to read back."""
    file = as_path(path)
    try:
        content = format_data(data, file.suffix).encode()
        check_size(size=len(content))
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    write_whole(file, content)


def format_data(data: object, extension: str) -> str:
    """The text of a file with this extension, such as `".json"`, that holds the data."""
    return _by_extension(extension, _FORMATTERS)(data)


def read_brackets(text: str, name: str) -> Data:
    """Read `[10, 20]` or `{steps: 10}`, typed as the value of `name`. Other text stays as it is.

    The items stay text too, because only the caller knows which of them are numbers.
    """
    if not text.startswith(("[", "{")):
        return text
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError):
        raise ValueError(
            f"The value of {name} is not a list or a mapping, such as [10, 20] or {{steps: 10}}."
        ) from None


def _by_extension(extension: str, formats: Mapping[str, T]) -> T:
    if extension.lower() not in formats:
        raise ValueError(f"The extension {extension!r} is not one of {', '.join(formats)}.")
    return formats[extension.lower()]


class _Loader(yaml.SafeLoader):
    """Safe YAML that keeps to the size limits, and refuses repeated keys.

    A few lines of aliases can expand to billions of values. So the values are counted while PyYAML
    composes its graph of nodes, which is before anything is expanded.
    """

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.depth = 0
        self.values = 0
        self.values_in: dict[yaml.Node, int] = {}  # what each node so far expands to

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        check_size(depth=self.depth)
        values_before = self.values
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        if node not in self.values_in:  # otherwise this is an alias of an earlier node
            is_key = isinstance(parent, yaml.MappingNode) and index is None
            self.values_in[node] = self.values - values_before + (0 if is_key else 1)
        self.values = values_before + self.values_in[node]
        check_size(values=self.values)
        return node

    def compose_mapping_node(self, anchor: str | None) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        self.handle_repeated_keys(node)
        return node

    def handle_repeated_keys(self, node: yaml.MappingNode) -> None:
        """PyYAML itself would keep the last value of a repeated key, without a word."""
        refuse_repeats(
            (key.value, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)
        )

    def construct_decimal(self, node: yaml.ScalarNode) -> Data:
        """YAML 1.1 reads 0100 as octal 64, and 1:30 as 90. No training config means that."""
        return read_number(node.value)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)


class _ForeignLoader(_Loader):
    """YAML in which a repeated key, or a tag such as `!include`, gives an `Unreadable` value."""

    def handle_repeated_keys(self, node: yaml.MappingNode) -> None:
        """Put the values of a repeated key into one list node, for `construct_repeated`."""
        # A repeated merge key (`<<`) could change any key of the mapping, so it stays an error.
        refuse_repeats((key.value, value) for key, value in node.value if key.value == "<<")
        entries: dict[Hashable, tuple[yaml.Node, list[yaml.Node]]] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else key
            _, values = entries.setdefault(name, (key, []))
            values.append(value)
        node.value = [
            (key, values[0] if len(values) == 1 else yaml.SequenceNode("repeated", values))
            for key, values in entries.values()
        ]

    def construct_repeated(self, node: yaml.SequenceNode) -> Data:
        return common_value(self.construct_sequence(node, deep=True))

    def construct_tuple(self, node: yaml.SequenceNode) -> list[Data]:
        """`yaml.dump` marks a tuple with a tag that safe YAML does not know. Read it as a list."""
        return self.construct_sequence(node, deep=True)

    def construct_tagged(self, tag: str, node: yaml.Node) -> Unreadable:
        text = f"!{tag} {node.value if isinstance(node, yaml.ScalarNode) else '...'}"
        return Unreadable(text, "has a tag, which is not followed.", hides_keys=True)


_ForeignLoader.add_constructor("repeated", _ForeignLoader.construct_repeated)
_ForeignLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ForeignLoader.construct_tuple)
_ForeignLoader.add_multi_constructor("!", _ForeignLoader.construct_tagged)


class _TextLoader(yaml.BaseLoader):
    """YAML in which every scalar stays text, and repeated keys are refused."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Data]:
        refuse_repeats(((str(key.value), value) for key, value in node.value), name_key=str)
        return super().construct_mapping(node, deep)


def _parse_toml(content: bytes) -> Data:
    text = content.decode(ENCODING)
    # Refuse such a key before parsing: tomllib's memory grows with the square of its length.
    if _TOO_DEEP_TOML_KEY.search(text):
        check_size(depth=MAX_DEPTH + 1)
    table: dict[Any, Data] = tomllib.loads(text)
    return table


def _format_yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False)


_PARSERS: dict[str, Parser] = {
    ".json": lambda content: json.loads(content, object_pairs_hook=refuse_repeats),
    ".yaml": lambda content: yaml.load(content, _Loader),
    ".yml": lambda content: yaml.load(content, _Loader),
    ".toml": _parse_toml,
}
_FOREIGN_PARSERS: dict[str, Parser] = {
    ".json": lambda content: json.loads(content, object_pairs_hook=merge_repeats),
    ".yaml": lambda content: yaml.load(content, _ForeignLoader),
    ".yml": lambda content: yaml.load(content, _ForeignLoader),
    ".toml": _parse_toml,
    ".config": lambda content: read_protobuf_text(content.decode(ENCODING)),
}
_FORMATTERS: dict[str, Callable[[object], str]] = {
    ".json": lambda data: json.dumps(data, indent=2, allow_nan=False) + "\n",
    ".yaml": _format_yaml,
    ".yml": _format_yaml,
}
