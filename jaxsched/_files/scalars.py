"""Numbers, flags and options as people type them. What cannot be read is left as it is."""

import contextlib
from collections.abc import Iterable
from typing import Any

from jaxsched._core import spelling_key

_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}


def read_number(typed: Any) -> Any:
    """`"3e-4"`, `"2_000"` and `"0100"` as the decimal numbers that they look like."""
    if isinstance(typed, str):
        for number_type in (int, float):
            with contextlib.suppress(ValueError):
                return number_type(typed)
    return typed


def read_flag(typed: Any) -> Any:
    return _FLAGS.get(typed.strip().lower(), typed) if isinstance(typed, str) else typed


def is_null(typed: Any) -> bool:
    return typed is None or (isinstance(typed, str) and typed.strip().lower() in ("null", "none"))


def read_option(typed: Any, options: Iterable[Any]) -> Any:
    """The one option that is spelled like this, apart from case, dashes and underscores."""
    if not isinstance(typed, str):
        return typed
    exact = [option for option in options if str(option) == typed]
    alike = exact or [o for o in options if spelling_key(str(o)) == spelling_key(typed) != ""]
    return alike[0] if len(alike) == 1 else typed
