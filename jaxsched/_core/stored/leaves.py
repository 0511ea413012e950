"""A schedule as checkpoints and result folders hold it: its structure, and its leaves by name.

Because leaves go by name and not by position, a class can gain a field. Older data lacks that
field's names, and its default is used.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxsched._core.arrays import Array
from jaxsched._core.children import StackedChildren
from jaxsched._core.fields.declaring import REQUIRED
from jaxsched._core.fields.kinds import FieldPath
from jaxsched._core.fields.numbers import NumberList
from jaxsched._core.structure import (
    BoundField,
    RecordBase,
    default_of,
    from_leaves,
    is_record,
    list_length,
    own_fields,
)

SHARE_LEAVES = ("is_share", "fraction")  # 0 in data from before the field could be a share
_FUNCTION = "_function"


class StoredLeaf(NamedTuple):
    name: str  # such as "schedule.warmup_steps.whole". Stored data depends on these.
    leaf: Array
    default: Array | None  # the value to use if the stored data lacks it; None if it is required


def structure_text(record: object) -> str:
    """The classes and the lengths of the lists in a schedule, as text.

    An example is `Join(schedules(Constant(),Ramp()),boundaries(1))`.
    """
    if not is_record(record):
        return _FUNCTION
    parts = []
    for bound in own_fields(record):
        if isinstance(bound.field.kind, NumberList | StackedChildren):
            parts.append(f"{bound.field.name}({list_length(record, bound.field.name)})")
        elif children := bound.children:
            parts.append(f"{bound.field.name}({','.join(map(structure_text, children.values()))})")
    return f"{type(record).__name__}({','.join(parts)})"


def stored_leaves(record: RecordBase, prefix: FieldPath = ()) -> list[StoredLeaf]:
    """The leaves in their pytree order."""
    found = []
    for bound in own_fields(record, prefix):
        defaults = {}
        if bound.field.default is not REQUIRED:
            owner = from_leaves(type(record), {bound.field.name: default_of(bound.field)})
            defaults = {
                name: leaf for name, leaf, _ in leaves_of_field(bound._replace(owner=owner))
            }
        found += [
            StoredLeaf(n, leaf, defaults.get(n, inner)) for n, leaf, inner in leaves_of_field(bound)
        ]
    return found


def leaves_of_field(bound: BoundField) -> Iterator[StoredLeaf]:
    """The leaves of one field, with those of the records in it."""
    children = (
        {bound.path: bound.leaves}
        if isinstance(bound.field.kind, StackedChildren)
        else bound.children
    )
    for path, child in children.items():
        yield from stored_leaves(child, path) if is_record(child) else ()
    for keys, leaf in () if children else jax.tree.leaves_with_path(bound.leaves):
        part = keys[-1].name if keys else "number"
        absent = np.zeros((), leaf.dtype) if part in SHARE_LEAVES else None
        yield StoredLeaf(".".join((*bound.path, part)), leaf, absent)
