"""Which numbers the table of a state holds, under which names and in which order."""

import itertools
from collections.abc import Mapping

import jax
import numpy as np

from jaxsched._core import Array, stored_leaves
from jaxsched._training.outlines import Outlines, as_text
from jaxsched._training.slots import RATE, Slot
from jaxsched._training.table import Table, tag_of

SIDES = ("configured", "replacement")


def numbers_of(
    slots: Mapping[str, Slot], unheld: Mapping[str, Array] = {}, *, defaults: bool = False
) -> dict[str, Array]:
    """All that a table holds; or with `defaults`, what stands in for whatever one lacks."""
    numbers: dict[str, Array] = {}
    names = sorted(slots, key=lambda name: (name != RATE, name))
    for name in names:
        slot = Slot.fresh(name, slots[name].configured) if defaults else slots[name]
        numbers |= _leaves_by_name(name, _without_schedules(slot))
    for name, side in itertools.product(names, SIDES):
        leaves = stored_leaves(getattr(slots[name], side), (name, side))
        numbers[f"{name}.{side}"] = np.asarray(sum(np.size(x.leaf) > 0 for x in leaves), np.int32)
        for key, leaf, default in leaves:
            if defaults:
                fits = default is not None and np.shape(default) in ((), leaf.shape)
                leaf = np.full(leaf.shape, default if fits else 0, leaf.dtype)
            numbers[key] = leaf
    numbers |= {f"{name}.value": unheld[name] for name in sorted(unheld)}
    text = text_of(slots, unheld).encode()
    return numbers | {"text": np.frombuffer(text + b" " * (-len(text) % 4), "<u4")}


def layout_of(slots: Mapping[str, Slot]) -> np.uint32:
    """A checksum of the entries' names and shapes, and of the schedules' outlines."""
    shapes = [(name, np.shape(number)) for name, number in numbers_of(slots).items()]
    return tag_of(repr(shapes) + text_of(slots))


def arguments_of(slots: Mapping[str, Slot]) -> np.uint32:
    return tag_of(repr(sorted(slots)))


def text_of(slots: Mapping[str, Slot], unheld: Mapping[str, Array] = {}) -> str:
    held = {name: slot.outlines for name, slot in slots.items()}
    return as_text(held | dict.fromkeys(unheld, Outlines()))


def slot_in(table: Table, name: str, like: Slot) -> Slot:
    leaves = [table[leaf] for leaf in _leaves_by_name(name, like)]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _leaves_by_name(name: str, slot: Slot) -> dict[str, Array]:
    """A slot's leaves, in their pytree order."""
    schedules = (side for side in SIDES if getattr(slot, side) is not None)
    leaves = {
        x.name: x.leaf
        for side in schedules
        for x in stored_leaves(getattr(slot, side), (name, side))
    }
    for path, leaf in jax.tree.leaves_with_path(_without_schedules(slot)):
        leaves[f"{name}.{jax.tree_util.keystr(path, simple=True, separator='.')}"] = leaf
    return leaves


def _without_schedules(slot: Slot) -> Slot:
    return slot._replace(configured=None, replacement=None)  # type: ignore[arg-type]
