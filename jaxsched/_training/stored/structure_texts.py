"""The classes of a run's schedules as one text, and blank schedules built from that text.

Checkpoint libraries save arrays and keys but no classes, so the state carries a text such as
`b2(),learning_rate(WarmupCosine(),Constant())`. For each argument it has the structure texts of the
configured schedule and of the replacement. An external argument, like `b2` here, has neither.

The text has Python's syntax so that `ast` can parse it. It is never evaluated.
"""

import ast
from collections.abc import Iterable, Mapping
from typing import NamedTuple, cast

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
    Record,
    Schedule,
    StackedChildren,
    default_of,
    fields_of,
    from_leaves,
    registry,
    structure_text,
)
from jaxsched._training.run import ScheduledArgument


class Structures(NamedTuple):
    """The structure texts of one argument's schedules. Both are empty for an external argument."""

    configured: str = ""
    replacement: str = ""

    @staticmethod
    def of(argument: ScheduledArgument) -> "Structures":
        return Structures(structure_text(argument.configured), structure_text(argument.replacement))


def text_of(arguments: Mapping[str, ScheduledArgument], external: Iterable[str] = ()) -> str:
    structures = {name: Structures.of(argument) for name, argument in arguments.items()}
    return as_text(structures | dict.fromkeys(external, Structures()))


def as_text(structures: Mapping[str, Structures]) -> str:
    return ",".join(
        f"{name}({','.join(filter(None, structures[name]))})" for name in sorted(structures)
    )


def from_text(text: str) -> dict[str, Structures]:
    return {
        _name_of(node): Structures(*(ast.unparse(x).replace(" ", "") for x in _parts_of(node)))
        for node in cast(ast.List, _parse(f"[{text}]")).elts
    }


def scheduled_in(text: str) -> dict[str, Structures]:
    """`from_text`, without the external arguments."""
    return {name: each for name, each in from_text(text).items() if each.configured}


def blank_schedule(text: str) -> Schedule:
    """A schedule with this structure text. Its numbers are arbitrary."""
    return cast(Schedule, _blank(_parse(text)))


def blank_argument(name: str, structures: Structures) -> ScheduledArgument:
    argument = ScheduledArgument.fresh(name, blank_schedule(structures.configured))
    return argument._replace(replacement=blank_schedule(structures.replacement))


def listed_fields(text: str) -> dict[type[Record], list[str]]:
    """The fields that a structure text names for each class. Format 1 named every field."""
    found: dict[type[Record], list[str]] = {}

    def visit(node: ast.expr) -> None:
        if isinstance(node, ast.Call):
            fields = _fields_in(node)
            found[registry.stored_class(_name_of(node))] = list(fields)
            for parts in fields.values():
                for part in parts:
                    visit(part)

    visit(_parse(text))
    return found


def changed_class_error(what: str, detail: str) -> ValueError:
    return ValueError(
        f"The optimizer's state does not fit {what} as it is defined now ({detail}). A class may"
        " gain fields with defaults, but not lose, rename or retype one: restore its definition."
    )


def plain_function(step: object) -> float:
    """Takes the place of a plain function in a decoded schedule, since a state cannot hold one."""
    return float("nan")


def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _name_of(node: ast.expr) -> str:
    """The `name` in `name(parts)`, or a bare name."""
    return cast(ast.Name, node.func if isinstance(node, ast.Call) else node).id


def _parts_of(node: ast.expr) -> list[ast.expr]:
    return node.args if isinstance(node, ast.Call) else []


def _fields_in(node: ast.expr) -> dict[str, list[ast.expr]]:
    return {_name_of(field): _parts_of(field) for field in _parts_of(node)}


def _blank(node: ast.expr) -> Record | Function:
    if isinstance(node, ast.Name):
        return Function(plain_function)
    cls, listed = registry.stored_class(_name_of(node)), _fields_in(node)
    leaves = {
        name: _blank_leaves(field, listed.get(name, [])) for name, field in fields_of(cls).items()
    }
    return from_leaves(cls, leaves)


def _blank_leaves(field: Field, parts: list[ast.expr]) -> Leaves:
    """Leaves for a field. `parts` is what the text says of it: its children, or a list's length."""
    kind = field.kind
    if not parts and field.default is not REQUIRED:
        return default_of(field)
    if not isinstance(kind, Child | Children | NumberList):
        return kind.encode(kind.options[0] if isinstance(kind, Choice | Flag) else 1)
    if not parts:
        raise changed_class_error("a class", field.name)
    if isinstance(kind, Child):
        return _blank(parts[0])
    if isinstance(kind, NumberList):
        return kind.encode([1] * ast.literal_eval(parts[0]))
    # The text has the number of phases. Format 1 listed each of them, like other children.
    if isinstance(kind, StackedChildren) and isinstance(parts[0], ast.Constant):
        return kind.encode([_blank(_parse("Phase()"))] * ast.literal_eval(parts[0]))
    return kind.encode([_blank(part) for part in parts])
