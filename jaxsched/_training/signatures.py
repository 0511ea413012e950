"""The structure of schedules as text, for the keys of the optimizer's state.

Checkpoint libraries save arrays and keys, but no static fields. With classes, field names and list
lengths in a key, one schedule's numbers cannot be restored into another.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

from jaxsched._catalogue.rules import length_of
from jaxsched._core import registry
from jaxsched._core.children import Child, Children, Function
from jaxsched._core.kinds import Choice, Flag, Kind
from jaxsched._core.numbers import Series
from jaxsched._core.record import Record

_FUNCTION = "_function"


def key_of(configured: Mapping[str, Any], replacements: Mapping[str, Any]) -> str:
    """Such as `learning_rate(Constant(value),Constant(value))`: configured, then replacement."""
    pairs = {name: map(signature, (configured[name], replacements[name])) for name in configured}
    return ",".join(f"{name}({','.join(pairs[name])})" for name in sorted(pairs))


def signature(record: Any) -> str:
    if not isinstance(record, Record):
        return _FUNCTION
    fields = []
    for name, field in record._fields.items():
        leaves = record._leaves[name]
        if isinstance(field.kind, Child | Children):
            children = leaves if isinstance(leaves, tuple) else (leaves,)
            name += f"({','.join(map(signature, children))})"
        elif isinstance(field.kind, Series):
            name += f"({length_of(record, name)})"
        fields.append(name)
    return f"{type(record).__name__}({','.join(fields)})"


def holds_function(schedule: Record) -> bool:
    return _FUNCTION in re.findall(r"\w+", signature(schedule))


def templates_of(key: str) -> list[dict[str, Any]]:
    """Arguments of `key_of` that give this key. Their numbers are arbitrary."""
    parsed: Any = ast.parse(f"[{key}]", mode="eval").body  # parsed, never evaluated
    return [{call.func.id: _template(call.args[side]) for call in parsed.elts} for side in (0, 1)]


def _template(node: Any) -> Any:
    if isinstance(node, ast.Name):
        return Function(_lost_function)
    cls = registry.stored_class(node.func.id)
    stored = {getattr(field, "func", field).id: getattr(field, "args", []) for field in node.args}
    if list(stored) != list(cls._fields):
        raise ValueError(
            f"The optimizer's state holds a {cls.__name__} with the fields {', '.join(stored)}, but"
            f" that class now has {', '.join(cls._fields)}. Restore its earlier definition."
        )
    return cls._from_leaves({n: _leaves(cls._fields[n].kind, parts) for n, parts in stored.items()})


def _leaves(kind: Kind, parts: list[Any]) -> Any:
    if isinstance(kind, Children):
        return tuple(map(_template, parts))
    if isinstance(kind, Child):
        return _template(parts[0])
    if isinstance(kind, Series):
        return kind.encode([1] * parts[0].value)
    return kind.encode(kind.options[0] if isinstance(kind, Choice | Flag) else 1)


def _lost_function(step: Any) -> float:
    """Stands for a plain function, which a state cannot hold."""
    return float("nan")
