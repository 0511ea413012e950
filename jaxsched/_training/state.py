"""The state of `scheduled`: as it is stored, and as the helpers work on it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue.basic import Constant
from jaxsched._core.kinds import is_traced
from jaxsched._core.packing import Layout, pack
from jaxsched._core.schedule import Schedule
from jaxsched._training.counters import Counters
from jaxsched._training.signatures import holds_function, key_of, templates_of

RATE = "learning_rate"
_FORMAT = 1.0


class ScheduledState(NamedTuple):
    """Named tuples, dicts and arrays only, which every checkpoint library takes.

    Checkpoints hold these names, and pickles this module's: they must never change.
    """

    inner_state: Any
    rate: Any
    counters: Any
    configured: dict[str, Any]
    replacement: dict[str, Any]


class Slot(NamedTuple):
    """One scheduled argument. Its replacement is in force if `replaced`."""

    configured: Schedule
    replacement: Schedule
    replaced: Any

    @staticmethod
    def fresh(configured: Schedule) -> "Slot":
        # An unused copy reserves the room, so that a replacement of this class does not retrace.
        room = Constant(0) if holds_function(configured) else configured
        return Slot(configured, room, np.False_)

    @property
    def in_force(self) -> Schedule:
        """Only for a concrete state."""
        return self.replacement if self.replaced else self.configured


def read_slots(state: ScheduledState) -> dict[str, Slot]:
    configured, _ = _unpack(state.configured, flagged=False)
    replacements, flags = _unpack(state.replacement, flagged=True)
    return {name: Slot(configured[name], replacements[name], flags[name]) for name in configured}


def read_counters(state: ScheduledState) -> Counters:
    return Counters.from_array(readable(state.counters))


def stored_slots(slots: Mapping[str, Slot]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields `configured` and `replacement`."""
    configured = {name: slot.configured for name, slot in slots.items()}
    replacements = {name: slot.replacement for name, slot in slots.items()}
    flags = {name: slot.replaced for name, slot in slots.items()}
    return (
        {key_of(configured): pack((_FORMAT, configured, {}))},
        {key_of(replacements): pack((_FORMAT, replacements, flags))},
    )


def _unpack(stored: Mapping[str, Any], *, flagged: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    ((key, numbers),) = stored.items()
    templates, numbers = templates_of(key), readable(numbers)
    template = _FORMAT, templates, dict.fromkeys(templates if flagged else (), np.False_)
    if numbers.dtype not in (np.float32, np.float64) or numbers.shape != pack(template).shape:
        raise ValueError(
            f"The optimizer's state holds its schedules as {numbers.dtype}{list(numbers.shape)},"
            f" not as float32{list(pack(template).shape)}. Do not cast this state, and use a batch"
            " of states inside jax.vmap."
        )
    return Layout.of(template).unpack(numbers)[1:]


def unwrapped(field: Any) -> Any:
    """The array in a field of the state. flax NNX wraps each in a variable."""
    (array,) = jax.tree.leaves(field)
    return array


def readable(field: Any) -> Any:
    """The same on the host, unless it is traced."""
    array = unwrapped(field)
    return array if is_traced(array) else np.asarray(array)


def stored_like(field: Any, new: Any) -> Any:
    """`new`, wrapped and placed as `field` is. Any other placement would recompile the step."""

    def place(old: Any) -> Any:
        if is_traced((old, new)):
            return jnp.asarray(new, old.dtype)
        on_host = np.asarray(new, old.dtype)
        if not isinstance(old, jax.Array):
            return on_host
        return jax.device_put(on_host, old.sharding if old.committed else None)

    return jax.tree.map(place, field)
