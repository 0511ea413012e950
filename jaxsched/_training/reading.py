"""From a state's arrays to its counters and slots."""

import itertools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import (
    Array,
    is_traced,
    numpy_for,
    stored_leaves,
    structure_text,
    with_gradient_of,
)
from jaxsched._training.counters import ZERO, Counters, Fault, damaged, raise_if_damaged
from jaxsched._training.layout import SIDES, layout_of, numbers_of, slot_in
from jaxsched._training.outlines import Outlines, blank, changed_fields, from_text
from jaxsched._training.run import Run
from jaxsched._training.slots import Slot
from jaxsched._training.state import (
    ScheduledState,
    outlines_in_keys,
    readable,
)
from jaxsched._training.table import HEADER, Table, floats_in, tag_of


def read_counters(state: ScheduledState) -> Counters:
    """Damage is an error, or in a trace a `fault`."""
    counters = Counters.read(_words_of(state))
    if not is_traced(counters):
        raise_if_damaged(counters)
    return counters


def read_outlines(state: ScheduledState) -> dict[str, Outlines]:
    """Those that the table holds. A trace cannot see them, and goes by the keys or the class."""
    if is_traced(state.counters):
        usual = from_text(state.outlines)
        unheld = {name: sides for name, sides in usual.items() if not sides.configured}
        return unheld | (from_text(outlines_in_keys(state)) or usual)
    words = _words_of(state).reshape(-1, *_words_of(state).shape[-2:])[0]
    length = int(np.ravel(read_counters(state).text_columns)[0])
    start = int(np.argmax(words[0] == tag_of("text")))
    return from_text(words[1, start : start + length].astype("<u4").tobytes().decode().rstrip())


def read_value(state: ScheduledState, name: str, fault: Array) -> jax.Array:
    """The value that an argument last had. The state may be a batch."""
    words = _words_of(state)
    xp, here = numpy_for(words), words[..., 0, :] == tag_of(f"{name}.value")
    column = xp.moveaxis(xp.where(here[..., None, :], words, 0).max(axis=-1), -1, 0)
    value = xp.where(here.any(axis=-1) & (fault == 0), floats_in(column[1:]), np.nan)
    value = jnp.asarray(value.astype(jnp.result_type(float)))
    gradients = _gradients_of(state, words)
    if not is_traced(gradients):
        return value
    return jnp.asarray(with_gradient_of(jnp.where(here, gradients, 0).sum(axis=-1), value))


def read_run(state: ScheduledState) -> Run:
    """The run with its schedules as they were saved."""
    outlines = read_outlines(state)
    slots = {name: blank_slot(name, sides) for name, sides in outlines.items() if sides.configured}
    if is_traced(state.counters):
        counters, table = read_in_place(state, slots)
        counters = counters.with_fault(counters.layout != layout_of(slots), Fault.UNREADABLE)
    else:
        counters, table = read_counters(state), _read_by_name(state, slots)
    unheld = {name: read_value(state, name, ZERO) for name in outlines if name not in slots}
    return Run(counters, {name: slot_in(table, name, slots[name]) for name in slots}, unheld)


def blank_slot(name: str, sides: Outlines) -> Slot:
    return Slot.fresh(name, blank(sides.configured))._replace(replacement=blank(sides.replacement))


def read_in_place(
    state: ScheduledState, slots: Mapping[str, Slot], unheld: Mapping[str, Array] = {}
) -> tuple[Counters, Table]:
    """For a trace, where looking names up would cost each step too much.

    The numbers are read by place. All are right if `counters.layout` is that of `slots`. A slot's
    value, flags and cooldown need only `counters.arguments` to be, and the learning rate's nothing.
    """
    words = _single(_words_of(state))
    table = Table.empty_for(numbers_of(slots, unheld))
    return read_counters(state), table.with_words(words, _gradients_of(state, words))


def _words_of(state: ScheduledState) -> Array:
    words = readable(state.counters)
    if words.dtype != np.uint32:
        raise ValueError(damaged(f"were cast to {words.dtype}, or averaged"))
    if words.ndim < 2 or words.shape[-2] != 4 or words.shape[-1] <= HEADER:
        raise ValueError(damaged(f"were reshaped to {words.shape}"))
    return words


def _read_by_name(state: ScheduledState, slots: Mapping[str, Slot]) -> Table:
    """A field that a class has gained since gets its default."""
    words = np.asarray(_single(_words_of(state)))
    defaults = numbers_of(slots, defaults=True)
    table, found = Table.empty_for(defaults).holding(defaults).filled_from(words)
    for name, side in itertools.product(slots, SIDES):
        schedule = getattr(slots[name], side)
        leaves = [leaf for leaf in stored_leaves(schedule, (name, side)) if np.size(leaf.leaf)]
        missing = [leaf.name for leaf in leaves if leaf.default is None and leaf.name not in found]
        if missing or sum(leaf.name in found for leaf in leaves) != table[f"{name}.{side}"]:
            raise ValueError(changed_fields(structure_text(schedule), ", ".join(missing) or name))
    return table


def _single(words: Array) -> Array:
    if words.ndim > 2:
        raise ValueError(f"The optimizer's state is a batch of {len(words)}: use jax.vmap.")
    return words


def _gradients_of(state: ScheduledState, words: Array) -> Array:
    shape = (*words.shape[:-2], words.shape[-1])
    traced = (x for x in jax.tree.leaves(state.schedules) if is_traced(x) and x.shape == shape)
    return next(traced, np.zeros(shape, np.float32)).astype(np.float32)
