"""Making records: filling in their leaves, and checking the rules between their fields."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn, TypeAlias

import jax
import numpy as np

from jaxsched._core.arrays import broadcast_leaves, is_traced
from jaxsched._core.errors import BadValue, suggest
from jaxsched._core.fields.declaring import REQUIRED, Field
from jaxsched._core.fields.kinds import FieldValue, Leaves
from jaxsched._core.fields.numbers import OUT_OF_ORDER, NumberList
from jaxsched._core.fields.shareable import rescale, without_shares
from jaxsched._core.structure import (
    R,
    RecordBase,
    batch_shape,
    batch_shapes,
    default_of,
    from_leaves,
    is_record,
    value_of,
    view_of,
)

_Rule: TypeAlias = Callable[[RecordBase], None]


def require_fields(cls: type[RecordBase], names: Iterable[str]) -> None:
    for name in names:
        if name not in cls._fields:
            raise TypeError(f"{cls.__name__} has no field {name!r}. {suggest(name, cls._fields)}")


def accept(field: Field, given: object, owner: str) -> FieldValue:
    """The checked value of a field. An error names the field and the class `owner`."""
    return field.kind.accept_as(field.name, given, owner)


def with_leaves(
    record: R,
    leaves: Mapping[str, Leaves],
    given: Mapping[str, FieldValue] = {},
    rows: np.ndarray | bool = True,
) -> R:
    """A checked copy with new leaves in some fields, and with its shares brought up to date.

    Args:
        record: the record to copy.
        leaves: the new leaves, by the name of the field.
        given: the values that they encode, so that the fields read back as they were typed.
        rows: a mask of the items of a batch to check; True for all and False for none.
    """
    copy = from_leaves(type(record), record._leaves | dict(leaves))
    if shapes := (batch_shapes(copy) | {batch_shape(record)}) - {()}:
        _broadcast_single_fields(copy, shapes)
    else:
        kept = {name: value for name, value in record._given.items() if name not in leaves}
        vars(copy)["_given"] = kept | dict(given)
    for name, field in copy._fields.items():
        if field.base and (name in leaves or field.base in leaves):
            copy._leaves[name] = rescale(copy._leaves[name], copy._leaves[field.base])
    run_checks(copy, rows)
    return copy


def _broadcast_single_fields(record: RecordBase, shapes: set[tuple[int, ...]]) -> None:
    """Where some fields are batched, repeat the others for every item, in place."""
    if len(shapes) > 1:
        sizes = " and ".join(str(shape[0]) for shape in sorted(shapes))
        raise ValueError(f"{type(record).__name__}: its batches have {sizes} items: give one size.")
    (shape,) = shapes
    for name, field in record._fields.items():
        leaves = record._leaves[name]
        if field.kind.batch_shapes(leaves) == {()}:
            record._leaves[name] = broadcast_leaves(leaves, shape)
        elif () in field.kind.batch_shapes(leaves):  # a list of children, some of them batches
            batched = (
                x if is_record(x) and batch_shape(x) else broadcast_leaves(x, shape) for x in leaves
            )
            record._leaves[name] = tuple(batched)


def from_columns(cls: type[R], columns: Mapping[str, FieldValue]) -> R:
    """A batch from a pickle. A field that the class has gained since gets its default."""
    require_fields(cls, columns)
    leaves = {}
    for name, field in cls._fields.items():
        if name not in columns and field.default is REQUIRED:
            raise TypeError(f"{cls.__name__}: the pickle has no {name}: give that field a default.")
        leaves[name] = field.kind.column(columns[name]) if name in columns else default_of(field)
    return with_leaves(from_leaves(cls, leaves), leaves, rows=False)


def refuse(record: RecordBase, name: str, reason: str) -> NoReturn:
    """For `__check_init__`: raise an error that names the class, the field and its value."""
    raise BadValue(value_of(record, name), reason).about(type(record).__name__, name)


class _FieldIsTraced(BaseException):
    """Stops a `__check_init__` that reads a traced field.

    It is not an `Exception`, so that an `except Exception` in a user's rule cannot swallow it.
    """


def run_checks(record: RecordBase, rows: np.ndarray | bool) -> None:
    """Run the `__check_init__` of the class and of each base class."""
    rules = [rule for cls in type(record).__mro__ if (rule := vars(cls).get("__check_init__"))]
    if any(isinstance(f.kind, NumberList) and f.base for f in record._fields.values()):
        rules.append(_check_order_of_shares)
    if not rules or not np.any(rows):
        return
    record, shape = without_shares(record), batch_shape(record)
    for rule in rules:
        if shape:
            _run_on_batch(rule, record, np.flatnonzero(np.broadcast_to(rows, shape)))
        else:
            _run(rule, record)


def _run_on_batch(rule: _Rule, batch: RecordBase, rows: np.ndarray) -> None:
    """Run a rule once for each distinct combination of the fields that it reads.

    A grid of a million runs then needs only a few calls. Which fields a rule reads can depend on
    their values, so this repeats until no call has read a new one.
    """
    fields_read = _run(rule, batch, int(rows[0]))
    covered: set[str] = set()
    while fields_read != covered:
        covered = set(fields_read)
        for row in _distinct_rows([batch._leaves[name] for name in covered], rows):
            fields_read |= _run(rule, batch, row)


def _run(rule: _Rule, record: RecordBase, row: int | None = None) -> set[str]:
    """Run a rule on a record or on one row of a batch, and return the fields that it read."""
    fields_read = set()

    def read(name: str) -> FieldValue:
        if is_traced(record._leaves[name]):
            raise _FieldIsTraced
        fields_read.add(name)
        return value_of(item, name)

    item = record if row is None else jax.tree.map(lambda leaf: leaf[row], record)
    with contextlib.suppress(_FieldIsTraced):
        rule(view_of(item, read))
    return fields_read


def _distinct_rows(tree: Leaves, rows: np.ndarray) -> list[int]:
    """Among `rows`, the first row with each distinct combination of leaves."""
    leaves = [np.asarray(leaf)[rows].reshape(len(rows), -1) for leaf in jax.tree.leaves(tree)]
    varying = [column for leaf in leaves for column in leaf.T if (column != column[0]).any()]
    if not varying:
        return rows[:1].tolist()
    order = np.lexsort(varying)
    differs = np.any([column[order][1:] != column[order][:-1] for column in varying], axis=0)
    return np.sort(rows[order][np.append(True, differs)]).tolist()


def _check_order_of_shares(record: RecordBase) -> None:
    """The order of a list such as `[100, "5%"]` is known only once its shares are worked out."""
    for name, field in record._fields.items():
        ordered = isinstance(field.kind, NumberList) and field.kind.ordered
        if ordered and list(steps := getattr(record, name)) != sorted(steps):
            refuse(record, name, OUT_OF_ORDER)
