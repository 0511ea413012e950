"""The state of `scheduled`, as JAX and checkpoint libraries see it."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxsched._core import Array, is_traced

FORMAT_1_COUNTERS = (16,)  # their shape, by which that format is known
_GRADIENTS = "restore_with_jaxsched_template"  # orbax prints this key when a target lacks it
_KEY_LENGTH = 48  # without OCDBT, orbax makes a file name of each leaf's path


class _Fields(NamedTuple):
    inner_state: Any
    rate: Any  # a copy to look at: nothing reads it
    counters: Any  # the table of the counters and the schedules
    schedules: Any  # zeros that carry the table's gradients; see `with_outlines`


class ScheduledState(_Fields):
    """Named tuples, dicts and arrays only, which every checkpoint library takes.

    Checkpoints hold the fields' names, and pickles this module's: they must never change.
    """

    __slots__ = ()

    # The configured schedules' outlines. A trace needs them, and a restore takes them from its
    # target, so they belong to the state's class: see `state_class`.
    outlines: ClassVar[str] = ""

    def __new__(cls, *fields: Any, **named: Any) -> "ScheduledState":
        state: Any = super().__new__(cls, *fields, **named) if named else tuple.__new__(cls, fields)
        # flax restores by keywords. Orbax and old pickles end here too, with format 1.
        shape = getattr(state.counters, "shape", ())
        is_old = type(state.schedules) is dict and shape[-1:] == FORMAT_1_COUNTERS
        return _as_restored(state) if named or is_old else state

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.outlines, *self)


def is_state(part: object) -> bool:
    return isinstance(part, ScheduledState)


@functools.cache
def state_class(outlines: str) -> type[ScheduledState]:
    return type("ScheduledState", (ScheduledState,), {"__slots__": (), "outlines": outlines})


def restore(outlines: str, *fields: Any) -> ScheduledState:
    return _as_restored(state_class(outlines)(*fields))


def _as_restored(state: ScheduledState) -> ScheduledState:
    # Looked up only now, because reading a state is built on this module.
    return importlib.import_module("jaxsched._training.restoring").brought_up_to_date(state)


def with_outlines(gradients: Array, text: str) -> dict[str, Array]:
    """`schedules` while another class is in force. Its keys spell out the outlines, for a trace."""
    pieces = (text[start : start + _KEY_LENGTH] for start in range(0, len(text), _KEY_LENGTH))
    keys = (f"{index:04}_{piece}" for index, piece in enumerate(pieces))
    return {_GRADIENTS: gradients, **{key: np.zeros((), np.float32) for key in keys}}


def outlines_in_keys(state: ScheduledState) -> str:
    keys = state.schedules if isinstance(state.schedules, Mapping) else ()
    return "".join(key.partition("_")[2] for key in sorted(keys) if key[0].isdigit())


def unwrapped(field: Any) -> Any:
    """The array in a field of the state. flax NNX wraps each in a variable."""
    array, *others = jax.tree.leaves(field)
    if others:
        raise ValueError(
            "The optimizer's state holds arrays of two layouts, as after nnx.update with another"
            " class. To change the class, assign the result of resume or reschedule to opt_state."
        )
    return array


def readable(field: Any) -> Array:
    """The same on the host, unless it is traced."""
    array = unwrapped(field)
    return array if is_traced(array) else np.asarray(array)


def stored_like(field: Any, new: Array) -> Any:
    """`new`, wrapped and placed as `field` is. Any other placement would recompile the step."""

    def place(old: Any) -> Any:
        if is_traced((old, new)):
            return jnp.asarray(new)
        if not isinstance(old, jax.Array | jax.ShapeDtypeStruct):
            return np.asarray(new)
        sharding = old.sharding if getattr(old, "committed", True) else None
        if isinstance(sharding, NamedSharding) and old.shape != np.shape(new):
            sharding = sharding.update(spec=PartitionSpec())
        if isinstance(old, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(new.shape, new.dtype, sharding=sharding)
        return jax.device_put(np.asarray(new), sharding)

    return jax.tree.map(place, field)
