"""A schedule as an argument of tyro.

`Schedule` imports this module by name when tyro inspects a class, so tyro stays optional.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import MethodType
from typing import Annotated, Literal

import tyro

from jaxsched._config.command_line import read_schedule
from jaxsched._config.mapping import read_field
from jaxsched._core import (
    REQUIRED,
    Child,
    Field,
    NumberList,
    Schedule,
    accept,
    fields_of,
    shares_as_text,
)
from jaxsched._files import read_brackets


@functools.cache
def marker_of(cls: type[Schedule]) -> object:
    """The annotation that tells tyro how to read an argument of this class.

    `Schedule` itself gets one flag, which takes a file or a class name and then settings. Any other
    class gets a flag for each field.
    """
    if cls is Schedule:
        return _flag("*", "FILE|CLASS [KEY=VALUE ...]", _read_any_schedule)
    return tyro.conf.arg(constructor=_stand_in_dataclass(cls))


def _stand_in_dataclass(cls: type[Schedule]) -> type:
    """A dataclass with the fields of `cls`, whose constructor returns a schedule.

    When an argument has a default, the flags that the user leaves out must take their values from
    it. tyro does that only for a dataclass.
    """
    fields = [
        (name, _annotation_of(field, cls), _default_and_help(field))
        for name, field in fields_of(cls).items()
    ]
    # A default may be of a subclass, which the result must keep. tyro never passes the default to
    # the constructor, only its attributes. So a hidden field picks up its bound method `replace`.
    fields.append(("replace", tyro.conf.Suppress[object], dataclasses.field(default=None)))

    def build(_: type, /, replace: MethodType | None, **given: object) -> Schedule:
        if replace is None:  # the argument has no default
            return cls(**given)
        default = replace.__self__
        if not isinstance(default, cls):
            raise ValueError(
                f"The default is a {type(default).__name__}, where the annotation says"
                f" {cls.__name__}. To take any class, annotate it with jaxsched.Schedule."
            )
        return default.replace(**given)

    class StandInType(type):
        """In a union of classes, tyro finds the default's class with `isinstance`."""

        def __instancecheck__(self, given: object) -> bool:
            return isinstance(given, cls)

    base = StandInType("Flags", (), {"__new__": build})
    stand_in = dataclasses.make_dataclass(cls.__name__, fields, bases=(base,), kw_only=True)
    stand_in.__doc__ = cls.__doc__
    return stand_in


def _read_any_schedule(words: list[str]) -> Schedule:
    try:
        return read_schedule(words[0] if words else "", words[1:])
    except OSError as error:  # tyro reports a ValueError in a line, and this with a traceback
        raise ValueError(str(error)) from None


def _annotation_of(field: Field, cls: type[Schedule]) -> object:
    """The annotation that makes tyro read a field's flag as a config's value is read."""
    if isinstance(field.kind, Child):
        return Annotated[object, marker_of(Schedule)]
    is_list = isinstance(field.kind, NumberList)

    def read(words: list[str]) -> object:
        text = " ".join(words)
        # A list may be typed as `5 9` or as `[5, 9]`.
        is_word_per_item = is_list and not text.startswith("[")
        typed = words if is_word_per_item else read_brackets(text, field.name)
        return accept(field, read_field(typed, field.kind, field.name), cls.__name__)

    flag = _flag("*", "[VALUE ...]", read) if is_list else _flag(1, "VALUE", read)
    return Annotated[object, flag]


def _default_and_help(field: Field) -> object:
    default = dataclasses.MISSING if field.default is REQUIRED else field.default
    return dataclasses.field(default=default, metadata={"help": f"Takes {field.kind.takes}."})


def _flag(nargs: int | Literal["*"], metavar: str, read: Callable[[list[str]], object]) -> object:
    """tyro's description of one flag, whose words `read` turns into a value."""
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=nargs,
        metavar=metavar,
        instance_from_str=read,
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(shares_as_text(value))],
    )
