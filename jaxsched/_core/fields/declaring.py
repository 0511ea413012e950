"""From a class's annotations to its fields."""

import dataclasses
import inspect
import types
import typing
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, TypeVar

from jaxsched._core.fields.choices import Choice, Flag
from jaxsched._core.fields.kinds import FieldValue, Kind, OrNone, Wrapper, innermost
from jaxsched._core.fields.numbers import Real
from jaxsched._core.fields.shareable import Shareable, base_of

REQUIRED = inspect.Parameter.empty  # the default of a field that has none

_T = TypeVar("_T")
Traced: TypeAlias = Annotated[_T, "traced"]
"""A choice, flag or optional number that a formula reads as an array, and not as a Python value.

The formula is then traced once, which matters where it calls other schedules.
"""

# JAX takes an object with `shape` and `dtype` for an array, and optax one with `init` and `update`
# for an optimizer. `replace` and `formula` are methods, and `type` names the class in a config.
_RESERVED = ("shape", "dtype", "init", "update", "replace", "formula", "type")


@dataclasses.dataclass(frozen=True)
class Field:
    """A declared field. As a descriptor, it reads its value from the record."""

    name: str
    kind: Kind
    default: FieldValue
    positional: bool
    traced: bool  # whether it is annotated `Traced`
    base: str | None  # the field that it may be a share of

    def __get__(self, record: Any, owner: type | None = None) -> FieldValue:
        return self if record is None else record._read(self.name)

    def __set__(self, record: object, value: object) -> None:
        # `help` lists only descriptors with `__set__` as data. The record refuses the assignment.
        setattr(record, self.name, value)

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        default = "Required" if self.default is REQUIRED else f"By default {self.default!r}"
        return f"Takes {self.kind.takes}. {default}."


def declared_fields(cls: type) -> dict[str, Field]:
    """The fields of a class, inherited ones included: those without a default come first."""
    hints = typing.get_type_hints(cls, include_extras=True)
    kinds = {
        name: _required_kind(cls, name, hint)
        for name, hint in hints.items()
        if hint is not ClassVar and typing.get_origin(hint) is not ClassVar
    }
    fields = []
    for name, kind in kinds.items():
        default, positional = getattr(cls, name, REQUIRED), kind.positional
        if isinstance(default, Field):
            default, positional = default.default, default.positional
        elif isinstance(default, dataclasses.Field):
            positional = positional or default.kw_only is False
            default = REQUIRED if default.default is dataclasses.MISSING else default.default
        if base := base_of(name, innermost(kind), kinds):
            shareable = Shareable(innermost(kind), base)
            kind = (
                dataclasses.replace(kind, inner=shareable)
                if isinstance(kind, Wrapper)
                else shareable
            )
        traced = "traced" in getattr(hints[name], "__metadata__", ())
        fields.append(Field(name, kind, default, positional and default is REQUIRED, traced, base))
    fields.sort(key=lambda field: (not field.positional, field.default is not REQUIRED))
    return {field.name: field for field in fields}


def _required_kind(cls: type, name: str, annotation: object) -> Kind:
    if name in _RESERVED or name.startswith("_"):
        raise TypeError(f"{cls.__name__}: the field name {name!r} is reserved: rename it.")
    if kind := kind_of(annotation):
        return kind
    raise TypeError(
        f"{cls.__name__}: the field {name} is annotated {annotation!r}. Use jaxsched.Value,"
        " SignedValue, Count or Rate, any of them | None, Values, Boundaries, Schedule, Schedules,"
        " bool or a Literal."
    )


def signature_of(fields: dict[str, Field]) -> inspect.Signature:
    modes = {True: inspect.Parameter.POSITIONAL_OR_KEYWORD, False: inspect.Parameter.KEYWORD_ONLY}
    return inspect.Signature(
        [inspect.Parameter(f.name, modes[f.positional], default=f.default) for f in fields.values()]
    )


def kind_of(annotation: object) -> Kind | None:
    """The kind of field that an annotation declares, or None if it declares none."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        notes = (note for note in arguments[:0:-1] if isinstance(note, Kind))
        return next(notes, None) or kind_of(arguments[0])
    if origin is Literal:
        return Choice(arguments)
    if origin in (typing.Union, types.UnionType) and types.NoneType in arguments:
        inner, *others = (kind_of(a) for a in arguments if a is not types.NoneType)
        return OrNone(inner) if isinstance(inner, Real) and not others else None
    return Flag() if annotation is bool else getattr(annotation, "_kind", None)
