"""A run as the helpers work on it: its counters, and a slot for each scheduled argument."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp

from jaxsched._core import Array, at_working_precision, is_traced
from jaxsched._training import clocks
from jaxsched._training.counters import Counters
from jaxsched._training.slots import RATE, Slot


class Run(NamedTuple):
    counters: Counters
    slots: dict[str, Slot]
    # The last values of arguments that were given as plain functions or numbers. They come last
    # in the table, so that the slots' places do not depend on them.
    unheld: Mapping[str, Array] = {}


def upcoming(run: Run) -> dict[str, Slot]:
    """The slots with the values that the next update would apply."""
    position = clocks.position(run.counters.clock, run.counters, run.slots[RATE])
    return {name: slot.at(position, run.counters.tokens) for name, slot in run.slots.items()}


def showing_what_comes(run: Run) -> Run:
    """Before the first update, the values on show are those that it will apply."""
    if not is_traced(run.counters.updated) and run.counters.updated:
        return run
    slots = {}
    for name, slot in upcoming(run).items():
        keep = (run.counters.updated == 1) | jnp.isnan(slot.value)  # NaN for a plain function
        slots[name] = run.slots[name]._replace(
            value=jnp.where(keep, at_working_precision(run.slots[name].value), slot.value)
        )
    return run._replace(slots=slots)
