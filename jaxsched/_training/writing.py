"""From a run's counters and slots to a state's arrays."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, is_traced, numpy_for, with_gradient_of
from jaxsched._training.counters import Counters
from jaxsched._training.layout import (
    arguments_of,
    layout_of,
    numbers_of,
    text_of,
)
from jaxsched._training.outlines import held_in
from jaxsched._training.reading import (
    read_counters,
    read_run,
)
from jaxsched._training.run import Run
from jaxsched._training.slots import NO, RATE, digest_of, spare_for
from jaxsched._training.state import (
    ScheduledState,
    outlines_in_keys,
    state_class,
    stored_like,
    unwrapped,
    with_outlines,
)
from jaxsched._training.table import Table


def new_state(run: Run, table: Table | None = None) -> ScheduledState:
    """A state without its `inner_state`. What came from `table` needs no encoding again."""
    slots = {
        name: slot._replace(digest=digest_of(slot.configured)) for name, slot in run.slots.items()
    }
    numbers = numbers_of(slots, run.unheld)
    table = table or Table.empty_for(numbers)
    others = (slot.is_changed for name, slot in slots.items() if name != RATE)
    counters = run.counters._replace(
        layout=np.asarray(layout_of(slots)),
        arguments=np.asarray(arguments_of(slots)),
        others_changed=functools.reduce(operator.or_, others, NO).astype(np.uint32),
        text_columns=np.asarray(len(numbers["text"]), np.uint32),
    )
    table = table.holding(numbers, jax.tree.leaves(counters))
    gradients: Array = np.zeros(table.gradients.shape, np.float32)
    if is_traced(table.gradients):
        gradients = with_gradient_of(table.gradients, gradients)
    fresh = {
        name: slot._replace(replacement=spare_for(slot.configured))
        for name, slot in run.slots.items()
    }
    text, usual = text_of(run.slots), text_of(fresh)
    schedules = gradients if text == usual else with_outlines(gradients, text)
    rate = numpy_for(run.slots[RATE].value).asarray(run.slots[RATE].value, np.float32)
    return state_class(text_of(fresh, run.unheld))(None, rate, table.words, schedules)


def in_place_of(
    old: ScheduledState, new: ScheduledState, *, keep_form: bool = False
) -> ScheduledState:
    """`new` with the inner state of `old`, and with its wrappers, devices and float dtypes.

    With `keep_form`, what format 1 has left in the pytree's structure stays where it can, since a
    loop's carry and NNX's variables must not change theirs.
    """

    def like(field: Any, array: Array) -> Any:
        dtype = unwrapped(field).dtype
        narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
        return stored_like(
            field, array.astype(dtype) if narrow and array.dtype == np.float32 else array
        )

    if outlines_in_keys(old) != outlines_in_keys(new):
        schedules = jax.tree.map(lambda array: like(old.rate, array), new.schedules)
    elif outlines_in_keys(new):
        schedules = {key: like(old.schedules[key], array) for key, array in new.schedules.items()}
    else:
        schedules = like(old.schedules if keep_form else old.rate, new.schedules)
    keeps_class = keep_form and held_in(old.outlines) == held_in(new.outlines)
    fields = like(old.rate, new.rate), like(old.counters, new.counters), schedules
    return type(old if keeps_class else new)._make((old.inner_state, *fields))


def laid_out(state: ScheduledState) -> ScheduledState:
    """A restored state as a trace can read it, if a class has gained a field. Else the same."""
    new = new_state(read_run(state))
    same = Counters.read(new.counters).layout == read_counters(state).layout
    same &= isinstance(state.schedules, Mapping) == isinstance(new.schedules, Mapping)
    same &= outlines_in_keys(state) == outlines_in_keys(new)
    return state if same else in_place_of(state, new)
