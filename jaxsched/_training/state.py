"""The state of `scheduled`: as it is stored, and as the helpers work on it."""

import zlib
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
    schedules: dict[str, Any]  # one array, since each costs a small step about 3% of its time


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


def read_counters(state: ScheduledState) -> Counters:
    return Counters.from_array(readable(state.counters))


def read_slots(state: ScheduledState) -> dict[str, Slot]:
    if len(state.schedules) != 1:
        raise ValueError(
            "The optimizer's state holds schedules of two classes, as after nnx.update with a new"
            " class. To change the class, assign the result of resume or reschedule to opt_state."
        )
    ((key, numbers),) = state.schedules.items()
    template, numbers = (_FORMAT, *templates_of(key)), readable(numbers)
    if numbers.dtype not in (np.float32, np.float64) or numbers.shape != pack(template).shape:
        raise ValueError(
            f"The optimizer's state holds its schedules as {numbers.dtype}{list(numbers.shape)},"
            f" not as float32{list(pack(template).shape)}. Do not cast this state. Use a batch"
            " of states inside jax.vmap, and an abstract one inside jax.eval_shape."
        )
    _, configured, replacements = Layout.of(template).unpack(numbers)
    counters = read_counters(state)
    intact = counters.checksum == _checksum(key)
    if not is_traced(intact) and not intact:
        raise ValueError(
            "The optimizer's state was saved with other classes of schedule, and restored without"
            " checking its keys. Restore all of it, into a template with the saved classes."
        )
    bits = counters.replaced * intact.astype(np.uint32)
    return {
        name: Slot(configured[name], replacements[name], (bits >> index) & 1 == 1)
        for index, name in enumerate(sorted(configured))
    }


def build_state(
    rate: Any,
    counters: Counters,
    slots: Mapping[str, Slot],
    same_replacements: ScheduledState | None = None,
) -> ScheduledState:
    """A state without its `inner_state`. An earlier one spares it packing the replacements."""
    configured = {name: slot.configured for name, slot in slots.items()}
    replacements = {name: slot.replacement for name, slot in slots.items()}
    key = key_of(configured, replacements)
    if same_replacements and key in same_replacements.schedules:
        numbers, head = same_replacements.schedules[key], pack((_FORMAT, configured))
        padded = (jnp if is_traced(head) else np).pad(head, (0, len(numbers) - len(head)))
        # One kernel, where `.at[].set` takes two.
        numbers = jnp.where(
            np.arange(len(numbers)) < len(head), padded.astype(numbers.dtype), numbers
        )
    else:
        numbers = jnp.asarray(pack((_FORMAT, configured, replacements)))
    bits = sum(slots[name].replaced.astype(np.uint32) << i for i, name in enumerate(sorted(slots)))
    counters = counters._replace(replaced=bits, checksum=_checksum(key))
    return ScheduledState(None, rate, counters.to_array(), {key: numbers})


def _checksum(key: str) -> np.uint32:
    return np.uint32(zlib.crc32(key.encode()))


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
