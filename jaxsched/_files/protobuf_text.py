"""The text format of protocol buffers, in which TorchEasyRec's `.config` files are written.

The protobuf library can parse it only with the compiled schema, which we do not have.
"""

import re
from collections.abc import Iterator
from typing import NoReturn

from jaxsched._core import brief
from jaxsched._files.parsed import Data, Scalar, check_size

# A quoted string, a comment, a name or number, or any other single character.
_TOKEN = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|#.*|[\w.+-]+|\S""")
_FLOAT_SUFFIX = re.compile(r"(?<=[\d.])f$", re.IGNORECASE)  # the f of 0.1f
_CLOSERS = {"{": "}", "<": ">"}  # a message stands in either kind of brackets
_END = ""  # the token after the last one


def read_protobuf_text(text: str) -> dict[Scalar, Data]:
    """Read messages as mappings, and values as text. A field with several values is a list."""
    return _Parser(text).message(_END, depth=0)


class _Parser:
    """A recursive-descent parser that looks one token ahead, at `_next`."""

    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._line, self._next = next(self._tokens)
        self._values = 0

    def message(self, closer: str, depth: int) -> dict[Scalar, Data]:
        """Read fields such as `name: value` and `name { ... }`, up to and including `closer`."""
        fields: dict[str, list[Data]] = {}
        while not self._skip(closer):
            if not self._next.isidentifier():
                self._refuse(f"a field's name or {closer!r}" if closer else "a field's name")
            values = fields.setdefault(self._take(), [])
            if not self._skip(":") and self._next not in (*_CLOSERS, "["):
                self._refuse("':' or '{'")
            values.extend(self._items(depth) if self._skip("[") else [self._value(depth)])
            self._skip(",", ";")
        return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}

    def _items(self, depth: int) -> list[Data]:
        """Read the rest of a list whose `[` has been taken."""
        items: list[Data] = []
        while not self._skip("]"):
            if items and not self._skip(","):
                self._refuse("',' or ']'")
            items.append(self._value(depth))
        return items

    def _value(self, depth: int) -> Data:
        """Read a message, a number, a name or a quoted string."""
        self._values += 1
        check_size(values=self._values, depth=depth + 1)
        if self._next in _CLOSERS:
            return self.message(_CLOSERS[self._take()], depth + 1)
        if re.match(r"[\w.+-]", self._next):
            return _FLOAT_SUFFIX.sub("", self._take())
        pieces = []
        while len(self._next) > 1 and self._next[0] in "\"'":  # "a" "b" is the string "ab"
            pieces.append(self._take()[1:-1])
        return "".join(pieces) if pieces else self._refuse("a value")

    def _take(self) -> str:
        token = self._next
        self._line, self._next = next(self._tokens, (self._line, _END))
        return token

    def _skip(self, *tokens: str) -> bool:
        """Take the next token if it is one of these, and say whether it was."""
        if self._next not in tokens:
            return False
        self._take()
        return True

    def _refuse(self, expected: str) -> NoReturn:
        found = brief(self._next) if self._next else "the end of the file"
        raise ValueError(f"Line {self._line} of protobuf text needs {expected}, but has {found}.")


def _tokens(text: str) -> Iterator[tuple[int, str]]:
    """Each token after the number of its line. Comments are left out."""
    lines = text.split("\n")
    for number, line in enumerate(lines, start=1):
        for token in _TOKEN.finditer(line):
            if not token[0].startswith("#"):
                yield number, token[0]
    yield len(lines), _END
