"""The outlines of a state's schedules as one text, and schedules from that text.

Checkpoint libraries save arrays and keys, but no classes, so the optimizer's state carries this.
"""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxsched._core import (
    REQUIRED,
    Child,
    Children,
    Choice,
    Field,
    Flag,
    Function,
    Leaves,
    NumberList,
    StackedChildren,
    default_of,
    fields_of,
    from_leaves,
    registry,
)


class Outlines(NamedTuple):
    """Of one scheduled argument. Both are empty for one whose schedule the state does not hold."""

    configured: str = ""
    replacement: str = ""


def as_text(arguments: Mapping[str, Outlines]) -> str:
    return ",".join(
        f"{name}({','.join(filter(None, arguments[name]))})" for name in sorted(arguments)
    )


def from_text(text: str) -> dict[str, Outlines]:
    calls = _parse(f"[{text}]").elts
    sides = ([ast.unparse(side).replace(" ", "") for side in call.args] for call in calls)
    return {call.func.id: Outlines(*pair) for call, pair in zip(calls, sides, strict=True)}


def held_in(text: str) -> dict[str, Outlines]:
    return {name: sides for name, sides in from_text(text).items() if sides.configured}


def blank(text: str) -> Any:
    """A schedule with this outline. Its numbers are arbitrary."""
    return _blank(_parse(text))


def listed_fields(text: str) -> dict[type, list[str]]:
    """The fields that the text names for each class. Format 1 named them all."""
    found: dict[type, list[str]] = {}

    def visit(node: Any) -> None:
        if isinstance(node, ast.Call):
            found[registry.stored_class(node.func.id)] = list(_fields_in(node))  # type: ignore[attr-defined]
            for parts in _fields_in(node).values():
                for part in parts:
                    visit(part)

    visit(_parse(text))
    return found


def _parse(text: str) -> Any:
    return ast.parse(text, mode="eval").body  # parsed, never evaluated


def _fields_in(node: Any) -> dict[str, list[Any]]:
    return {getattr(field, "func", field).id: getattr(field, "args", []) for field in node.args}


def _blank(node: Any) -> Any:
    if isinstance(node, ast.Name):
        return Function(plain_function)
    cls, stored = registry.stored_class(node.func.id), _fields_in(node)
    leaves = {name: _leaves(field, stored.get(name, [])) for name, field in fields_of(cls).items()}
    return from_leaves(cls, leaves)


def _leaves(field: Field, parts: list[Any]) -> Leaves:
    kind: Any = field.kind
    if not parts and field.default is not REQUIRED:
        return default_of(field)
    if not isinstance(kind, Child | Children | NumberList):
        return kind.encode(kind.options[0] if isinstance(kind, Choice | Flag) else 1)
    if not parts:
        raise ValueError(changed_fields("a class", field.name))
    if isinstance(kind, Child):
        return _blank(parts[0])
    if isinstance(kind, NumberList):
        return kind.encode([1] * parts[0].value)
    if isinstance(kind, StackedChildren) and hasattr(
        parts[0], "value"
    ):  # format 1 listed each record
        return kind.encode([blank("Phase()")] * parts[0].value)
    return kind.encode([_blank(part) for part in parts])


def changed_fields(what: str, names: str) -> str:
    return (
        f"The optimizer's state does not fit {what} as it is defined now ({names}). A class may"
        " gain fields with defaults, but not lose, rename or retype one: restore its definition."
    )


def plain_function(step: Any) -> float:
    """Stands for a plain function, which a state cannot hold."""
    return float("nan")
