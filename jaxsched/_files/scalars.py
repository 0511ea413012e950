"""Numbers, flags and options as people type them.

Each reader returns unchanged what it cannot read. The caller, which knows the name of the setting,
then refuses it.
"""

import contextlib
from collections.abc import Iterable
from typing import TypeVar

from jaxsched._core import spelling_key

Given = TypeVar("Given")
Option = TypeVar("Option")

_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}


def read_number(typed: Given) -> Given | int | float:
    """Read text such as `"3e-4"`, `"2_000"` or `"0100"` as a decimal number."""
    if isinstance(typed, str):
        with contextlib.suppress(ValueError):
            return int(typed)
        with contextlib.suppress(ValueError):
            return float(typed)
    return typed


def read_flag(typed: Given) -> Given | bool:
    """Read text such as `"true"`, `"Yes"` or `"0"` as a bool."""
    if isinstance(typed, str):
        return _FLAGS.get(typed.strip().lower(), typed)
    return typed


def is_null(typed: object) -> bool:
    """Whether this is None, or the text `"null"` or `"None"` in upper or lower case."""
    return typed is None or (isinstance(typed, str) and typed.strip().lower() in ("null", "none"))


def read_option(typed: Given, options: Iterable[Option]) -> Given | Option:
    """The option that the text names, if there is exactly one.

    An exact match wins. Otherwise case, dashes and underscores are ignored.
    """
    if not isinstance(typed, str):
        return typed
    known = list(options)
    matches = [option for option in known if str(option) == typed]
    if not matches and (key := spelling_key(typed)):
        matches = [option for option in known if spelling_key(str(option)) == key]
    return matches[0] if len(matches) == 1 else typed
