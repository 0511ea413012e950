"""Reading and replacing the state's own arrays, wherever a trainer has put them.

Trainers treat all leaves of an optimizer's state alike: they shard those that divide evenly, and
may keep them in host memory. So an array is gathered before it is read, and the array that replaces
it is put in the same place. The training step then need not recompile.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from jaxsched._core import Array, PyTree, is_traced


def gathered(array: Array) -> Array:
    """A NumPy copy of the array. In a trace, the array replicated and in device memory.

    If other processes hold parts of it, they must all make this call.
    """
    if is_traced(array):
        kind = jax.typeof(array)
        if kind.memory_space == jax.memory.Space.Host:
            array = jax.device_put(array, jax.memory.Space.Device)
        if any(kind.sharding.spec):  # only explicit mesh axes show in a type
            array = jax.sharding.reshard(array, kind.sharding.update(spec=PartitionSpec()))
        return array
    if isinstance(array, jax.Array) and needs_other_processes(array):
        in_device_memory = array.sharding.with_memory_kind("device")
        array = jax.device_put(array, in_device_memory)
        array = jax.device_put(array, _replicated(in_device_memory))
    return np.asarray(array)


def needs_other_processes(array: jax.Array) -> bool:
    return not (array.is_fully_addressable or array.is_fully_replicated)


def placed_like(field: PyTree, new: Array) -> PyTree:
    """`new`, in the wrapper, on the devices and in the kind of memory of `field`."""
    return jax.tree.map(lambda old: _placed(new, old), field)


def _placed(new: Array, old: object) -> Array | jax.ShapeDtypeStruct:
    if is_traced((old, new)):
        return _placed_in_trace(jnp.asarray(new), old)
    if not isinstance(old, jax.Array | jax.ShapeDtypeStruct):
        return np.asarray(new)
    sharding = old.sharding if getattr(old, "committed", True) else None
    if sharding is not None and not _can_shard(new, like=old):
        sharding = _replicated(sharding)
    if isinstance(old, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(new.shape, new.dtype, sharding=sharding)
    if sharding is None or sharding.is_fully_addressable:
        return jax.device_put(np.asarray(new), sharding)
    # Every process has the same numbers, and supplies its own shards of them.
    return jax.make_array_from_callback(new.shape, sharding, np.asarray(new).__getitem__)


def _placed_in_trace(new: jax.Array, old: object) -> jax.Array:
    if not isinstance(old, jax.Array):
        return new
    kind = jax.typeof(old)
    if any(kind.sharding.spec) and _can_shard(new, like=old):
        new = jax.sharding.reshard(new, kind.sharding)
    if kind.memory_space == jax.memory.Space.Host:
        new = jax.device_put(new, jax.memory.Space.Host)
    return new


def _can_shard(new: Array, like: jax.Array | jax.ShapeDtypeStruct) -> bool:
    """Whether `new` divides as `like` does. Another schedule can change the table's width."""
    if np.ndim(new) != like.ndim:
        return False
    sharding = jax.typeof(like).sharding if is_traced(like) else like.sharding
    shard_shape = sharding.shard_shape(like.shape)
    shards = (size // part for size, part in zip(like.shape, shard_shape, strict=True))
    return all(size % count == 0 for size, count in zip(np.shape(new), shards, strict=True))


def _replicated(sharding: Sharding) -> Sharding:
    if isinstance(sharding, NamedSharding):
        return sharding.update(spec=PartitionSpec())
    return sharding
