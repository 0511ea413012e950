"""From a class's annotations to its fields."""

import dataclasses
import inspect
import types
import typing
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from jaxsched._core.kinds import Choice, Flag, Kind, Maybe
from jaxsched._core.numbers import Real

REQUIRED: Any = inspect.Parameter.empty

# JAX and optax duck-type on the first four; the others are methods of every schedule.
_RESERVED = ("shape", "dtype", "init", "update", "replace", "formula", "type")


@dataclasses.dataclass(frozen=True)
class Field:
    """A declared field. As a descriptor, it reads its value back from the leaves."""

    name: str
    kind: Kind
    default: Any
    positional: bool

    def __get__(self, record: Any, owner: type | None = None) -> Any:
        return self if record is None else self.kind.decode(record._leaves[self.name])

    def show(self, record: Any) -> str:
        """This field as an argument of the call, or nothing where it has its default."""
        try:
            value = getattr(record, self.name)
        except (TypeError, ValueError, KeyError, AttributeError):
            value = record._leaves[self.name]  # placeholders, as from jax.eval_shape
        if isinstance(value, str | int | float | tuple | None) and value == self.default:
            return ""
        text = repr(list(value) if isinstance(value, tuple) else value)
        if isinstance(value, np.ndarray):
            text = " ".join(text.split())
        return text if self.positional else f"{self.name}={text}"


def declared_fields(cls: type) -> dict[str, Field]:
    """The fields of a class, inherited ones included: those without a default come first."""
    fields = []
    for name, annotation in typing.get_type_hints(cls, include_extras=True).items():
        if annotation is ClassVar or typing.get_origin(annotation) is ClassVar:
            continue
        if name in _RESERVED or name.startswith("_"):
            raise TypeError(f"{cls.__name__}: the field name {name!r} is reserved: rename it.")
        kind = kind_of(annotation)
        if kind is None:
            raise TypeError(
                f"{cls.__name__}: the field {name} is annotated {annotation!r}. Use jaxsched.Value,"
                " jaxsched.Count, either of them | None, bool, a Literal or jaxsched.Schedule."
            )
        default, positional = getattr(cls, name, REQUIRED), kind.positional
        if isinstance(default, Field):
            default, positional = default.default, default.positional
        elif isinstance(default, dataclasses.Field):
            positional = positional or default.kw_only is False
            default = REQUIRED if default.default is dataclasses.MISSING else default.default
        fields.append(Field(name, kind, default, positional and default is REQUIRED))
    fields.sort(key=lambda field: (not field.positional, field.default is not REQUIRED))
    return {field.name: field for field in fields}


def signature_of(fields: dict[str, Field]) -> inspect.Signature:
    modes = {True: inspect.Parameter.POSITIONAL_OR_KEYWORD, False: inspect.Parameter.KEYWORD_ONLY}
    return inspect.Signature(
        [inspect.Parameter(f.name, modes[f.positional], default=f.default) for f in fields.values()]
    )


def kind_of(annotation: Any) -> Kind | None:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return next((note for note in arguments[:0:-1] if isinstance(note, Kind)), None)
    if origin is Literal:
        return Choice(arguments)
    if origin in (typing.Union, types.UnionType) and types.NoneType in arguments:
        inner, *others = (kind_of(a) for a in arguments if a is not types.NoneType)
        return Maybe(inner) if isinstance(inner, Real) and not others else None
    return Flag() if annotation is bool else getattr(annotation, "_kind", None)
