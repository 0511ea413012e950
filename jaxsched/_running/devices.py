"""Spreading a chunk over devices and processes with JAX's own sharding."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsched._batches import Rows
from jaxsched._core import PyTree, brief
from jaxsched._running.stored import as_jax_sees

AXIS = "runs"
_SPLIT, _WHOLE = PartitionSpec(AXIS), PartitionSpec()


def mesh_of(devices: Sequence[jax.Device] | None, caller: str) -> Mesh:
    listed: Any = jax.devices() if devices is None else np.ravel(np.array(devices, object)).tolist()
    if not listed or not all(isinstance(device, jax.Device) for device in listed):
        raise ValueError(
            f"{caller}: devices={brief(devices)} is not a list such as jax.devices()[:2]."
        )
    return Mesh(np.array(list(dict.fromkeys(listed))), (AXIS,))


def on_each_device(function: Callable[[Any, Any], Any], mesh: Mesh) -> Callable[[Any, Any], Any]:
    """`function(own rows, what all have)`. Devices never talk while they train."""
    # Without check_vma, a scan's carry may start the same on all devices and then differ.
    return jax.shard_map(
        function, mesh=mesh, in_specs=(_SPLIT, _WHOLE), out_specs=_SPLIT, check_vma=False
    )


def readable(mesh: Mesh) -> NamedSharding:
    """How to leave results so that every process can read all their rows."""
    return NamedSharding(mesh, _WHOLE if mesh.is_multi_process else _SPLIT)


def split(items: Rows, mesh: Mesh) -> PyTree:
    return _placed(items, NamedSharding(mesh, _SPLIT))


def replicated(shared: tuple[PyTree, ...], mesh: Mesh) -> tuple[PyTree, ...]:
    sharding = NamedSharding(mesh, _WHOLE)
    if mesh.is_multi_process:
        return _placed(Rows.of(shared), sharding)
    return jax.device_put(shared, sharding)


def _placed(data: Rows, sharding: NamedSharding) -> PyTree:
    def place(leaf: Any) -> Any:
        if isinstance(leaf, int | float) and not isinstance(leaf, np.generic):
            return leaf  # as an array, it would lose its weak type
        array = as_jax_sees(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return data.tree(place)


def is_same_everywhere(value: object, mesh: Mesh) -> bool:
    if not mesh.is_multi_process:
        return True
    digest = np.frombuffer(hashlib.sha256(repr(value).encode()).digest(), np.uint8)
    return bool((multihost_utils.process_allgather(digest) == digest).all())


def agreed(done: np.ndarray, mesh: Mesh) -> np.ndarray:
    """The rows that every process has. They must all run the same chunks."""
    return multihost_utils.process_allgather(done).all(axis=0) if mesh.is_multi_process else done
