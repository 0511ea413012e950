"""The optimizer's state as a pytree: its fields, and how new arrays take the place of old ones.

A trace cannot read the table, yet it must know the classes of the schedules. So they are also in
the pytree's structure, in two places:

- The configured classes are in the state's own class. A restore takes that from its target, so it
  describes the optimizer as it is built now, and not the checkpoint.
- While a replacement of another class is in force, the keys of the `schedules` field spell out the
  structure text. Checkpoints do save keys.
"""

import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, PyTree, is_traced
from jaxsched._training.stored.placement import gathered, placed_like
from jaxsched._training.stored.structure_texts import scheduled_in

# The key of the gradients where `schedules` is a dict. It reads as advice, because orbax prints it
# when the target of a restore lacks it.
_GRADIENTS_KEY = "restore_with_jaxsched_template"
_KEY_LENGTH = 48  # without OCDBT, orbax makes a file name of each leaf's path


class _Fields(NamedTuple):
    """Checkpoints hold these names, so they cannot change. See the comments for their contents.

    Each of the last three is an array, which flax NNX may have wrapped in a variable.
    """

    inner_state: PyTree  # the state of the optimizer that the factory built
    rate: PyTree  # a float32 copy of the last learning rate, for people: no code reads it
    counters: PyTree  # the integer table, which holds the whole run
    schedules: PyTree  # `Table.gradients`, or a dict from `with_structure_in_keys`


class StoredState(_Fields):
    """Made of named tuples, dicts and arrays only, which every checkpoint library accepts."""

    __slots__ = ()

    configured_structure: ClassVar[str] = ""  # the structure text before any replacement

    @classmethod
    def subclass_for(cls, configured_structure: str) -> type[Self]:
        """The class of the states with this structure. The same text gives the same class."""
        base = cls.__bases__[0] if cls.configured_structure else cls
        return _subclass(base, configured_structure)

    @property
    def is_traced(self) -> bool:
        return is_traced(self.counters)


AnyState = TypeVar("AnyState", bound=StoredState)


@functools.cache
def _subclass(base: type, configured_structure: str) -> type:
    namespace = {"__slots__": (), "configured_structure": configured_structure}
    return type(base.__name__, (base,), namespace | {"__module__": base.__module__})


def with_structure_in_keys(gradients: Array, text: str) -> dict[str, Array]:
    """The `schedules` field as a dict whose numbered keys each hold a piece of the text."""
    pieces = (text[start : start + _KEY_LENGTH] for start in range(0, len(text), _KEY_LENGTH))
    keys = (f"{index:04}_{piece}" for index, piece in enumerate(pieces))
    return {_GRADIENTS_KEY: gradients, **{key: np.zeros((), np.float32) for key in keys}}


def structure_in_keys(state: StoredState) -> str:
    """The text that `with_structure_in_keys` was given, or else an empty one."""
    keys = state.schedules if isinstance(state.schedules, Mapping) else ()
    return "".join(key.partition("_")[2] for key in sorted(keys) if key[0].isdigit())


def unwrapped(field: PyTree) -> Array:
    """The array in a field of the state. flax NNX wraps each in a variable."""
    array, *others = jax.tree.leaves(field)
    if others:
        raise ValueError(
            "The optimizer's state holds arrays of two layouts, as after nnx.update with another"
            " class. To change the class, assign the result of resume or reschedule to opt_state."
        )
    return array


def read_array(field: PyTree) -> Array:
    """The array in a field of the state, gathered from wherever it is placed."""
    return gathered(unwrapped(field))


def gradients_field(state: StoredState) -> PyTree:
    """The part of `schedules` that holds its one array, with the wrapper that it may have."""
    if not isinstance(state.schedules, Mapping) or set(state.schedules) == {"value"}:
        return state.schedules  # "value" is the key of an NNX variable that was saved as a dict
    return state.schedules.get(_GRADIENTS_KEY, next(iter(state.schedules.values())))


def in_place_of(old: AnyState, new: AnyState, *, keep_pytree: bool = False) -> AnyState:
    """The arrays of `new`, with the inner state, wrappers, devices and float dtypes of `old`.

    A state that was upgraded from format 1 can still have that format's class, and its dict around
    `schedules`. `keep_pytree` keeps both where it can, because the carry of a loop and the
    variables of flax NNX must not change their structure.
    """

    def like(field: PyTree, array: Array) -> PyTree:
        dtype = unwrapped(field).dtype
        was_cast_down = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
        if was_cast_down and array.dtype == np.float32:
            array = array.astype(dtype)
        return placed_like(field, array)

    has_same_keys = structure_in_keys(old) == structure_in_keys(new)
    schedules: PyTree
    if structure_in_keys(new) and has_same_keys:
        schedules = {key: like(old.schedules[key], array) for key, array in new.schedules.items()}
    elif keep_pytree and has_same_keys:
        schedules = like(old.schedules, new.schedules)
    else:
        schedules = jax.tree.map(
            lambda array: like(gradients_field(old) if array.ndim else old.rate, array),
            new.schedules,
        )
    keep_class = keep_pytree and (
        scheduled_in(old.configured_structure) == scheduled_in(new.configured_structure)
    )
    rate, table = like(old.rate, new.rate), like(old.counters, new.counters)
    return type(old if keep_class else new)._make((old.inner_state, rate, table, schedules))
