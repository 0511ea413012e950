"""Running the rules between fields, which classes state in `__check_init__`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np

from jaxsched._core.errors import BadValue
from jaxsched._core.kinds import Leaves, is_traced
from jaxsched._core.numbers import OUT_OF_ORDER, NumberList
from jaxsched._core.shares import without_shares
from jaxsched._core.structure import batch_shape, value_of, view_of

if TYPE_CHECKING:
    from jaxsched._core.record import Record


def refuse(record: Record, name: str, reason: str) -> NoReturn:
    """The error of a rule between fields, about the field `name`."""
    raise BadValue(value_of(record, name), reason).about(type(record).__name__, name)


class _FieldIsTraced(BaseException):
    """Ends a rule that reads a traced field. A rule's own `except Exception` lets it through."""


def run_checks(record: Record, rows: np.ndarray | bool) -> None:
    """Run each class's `__check_init__`: in a batch, once for each set of values that it reads."""
    rules = [rule for cls in type(record).__mro__ if (rule := vars(cls).get("__check_init__"))]
    if any(isinstance(f.kind, NumberList) and f.base for f in record._fields.values()):
        rules.append(_check_order_of_shares)
    if not rules or not np.any(rows):
        return
    record, shape = without_shares(record), batch_shape(record)
    for rule in rules:
        if not shape:
            _run(rule, record, set())
            continue
        read: set[str] = set()
        known: set[str] = set()
        _run(rule, record, read, int(np.argmax(rows)))
        while read != known:
            known, candidates = set(read), np.flatnonzero(np.broadcast_to(rows, shape))
            for row in _distinct_rows([record._leaves[name] for name in known], candidates):
                _run(rule, record, read, row)


def _run(
    rule: Callable[[Any], None], record: Record, seen: set[str], row: int | None = None
) -> None:
    def read(name: str) -> Any:
        if is_traced(record._leaves[name]):
            raise _FieldIsTraced
        seen.add(name)
        return value_of(item, name)

    item = record if row is None else jax.tree.map(lambda leaf: leaf[row], record)
    try:
        rule(view_of(item, read))
    except _FieldIsTraced:
        return


def _distinct_rows(tree: Leaves, rows: np.ndarray) -> list[int]:
    leaves = [np.asarray(leaf)[rows].reshape(len(rows), -1) for leaf in jax.tree.leaves(tree)]
    varying = [column for leaf in leaves for column in leaf.T if (column != column[0]).any()]
    if not varying:
        return rows[:1].tolist()
    order = np.lexsort(varying)
    differs = np.any([column[order][1:] != column[order][:-1] for column in varying], axis=0)
    return np.sort(rows[order][np.append(True, differs)]).tolist()


def _check_order_of_shares(record: Record) -> None:
    for name, field in record._fields.items():
        ordered = isinstance(field.kind, NumberList) and field.kind.ordered
        if ordered and list(steps := getattr(record, name)) != sorted(steps):
            refuse(record, name, OUT_OF_ORDER)
