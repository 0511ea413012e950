"""A schedule as an argument of tyro. Only tyro's own call imports this."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any

import tyro

from jaxsched._config.mapping import read_field
from jaxsched._config.words import read_brackets, read_schedule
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


@functools.cache
def marker_of(cls: type[Schedule]) -> object:
    """One flag for a schedule of any class, and for a known class a flag for each field."""
    if cls is Schedule:
        return _flag("*", "FILE|CLASS [KEY=VALUE ...]", _any_schedule)
    # Only for a dataclass does tyro fill in the fields that are left unset from the default.
    fields = [(name, _type_of(field, cls), _about(field)) for name, field in fields_of(cls).items()]
    # tyro shows a constructor only the default's attributes. This method is bound to the default.
    fields.append(("replace", tyro.conf.Suppress[object], dataclasses.field(default=None)))

    def build(_: type, /, replace: Any, **given: Any) -> Schedule:
        if replace is None:
            return cls(**given)
        if not isinstance(replace.__self__, cls):
            raise ValueError(
                f"The default is a {type(replace.__self__).__name__}, where the annotation says"
                f" {cls.__name__}. To take any class, annotate it with jaxsched.Schedule."
            )
        return replace(**given)

    class StandsIn(type):  # so that tyro finds a default's class in a union
        def __instancecheck__(self, given: object) -> bool:
            return isinstance(given, cls)

    base = StandsIn("Flags", (), {"__new__": build})
    flags = dataclasses.make_dataclass(cls.__name__, fields, bases=(base,), kw_only=True)
    flags.__doc__ = cls.__doc__
    return tyro.conf.arg(constructor=flags)


def _any_schedule(words: list[str]) -> Schedule:
    try:
        return read_schedule(words[0] if words else "", words[1:])
    except OSError as error:  # tyro would show a traceback
        raise ValueError(str(error)) from None


def _type_of(field: Field, cls: type) -> Any:
    def read(words: list[str]) -> Any:
        is_spread = is_list and not "".join(words).startswith("[")
        typed = words if is_spread else read_brackets(" ".join(words), field.name)
        return accept(field, read_field(typed, field.kind, field.name), cls.__name__)

    if isinstance(field.kind, Child):
        return Annotated[object, marker_of(Schedule)]
    is_list = isinstance(field.kind, NumberList)
    return Annotated[
        object, _flag("*", "[VALUE ...]", read) if is_list else _flag(1, "VALUE", read)
    ]


def _about(field: Field) -> Any:
    default = dataclasses.MISSING if field.default is REQUIRED else field.default
    return dataclasses.field(default=default, metadata={"help": f"Takes {field.kind.takes}."})


def _flag(nargs: Any, metavar: str, read: Callable[[list[str]], Any]) -> object:
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=nargs,
        metavar=metavar,
        instance_from_str=read,
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(shares_as_text(value))],
    )
