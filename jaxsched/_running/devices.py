"""Moving arrays between the host and the devices, and keeping several processes in agreement."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsched._batches import Rows
from jaxsched._core import Array, PyTree, brief, is_key

AXIS = "runs"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def mesh_of(devices: Sequence[jax.Device] | None, caller: str) -> Mesh:
    """The devices along one axis, over which the runs of a chunk are spread."""
    listed = np.ravel(np.array(jax.devices() if devices is None else devices, object))
    if not listed.size or not all(isinstance(device, jax.Device) for device in listed):
        raise ValueError(
            f"{caller}: devices={brief(devices)} is not a list such as jax.devices()[:2]."
        )
    return Mesh(np.array(list(dict.fromkeys(listed))), (AXIS,))


def readable(mesh: Mesh) -> NamedSharding:
    """How to leave results so that every process can read all their rows."""
    return NamedSharding(mesh, WHOLE if mesh.is_multi_process else SPLIT)


def split(rows: Rows, mesh: Mesh) -> PyTree:
    """The rows as a pytree on the devices, with an equal part on each."""
    return rows.tree(lambda array: place(array, NamedSharding(mesh, SPLIT)))


def replicated(tree: PyTree, mesh: Mesh) -> PyTree:
    """The whole of every leaf on each device."""
    sharding = NamedSharding(mesh, WHOLE)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    # A Python number stays one, because as an array it would lose its weak type.
    return on_host(tree).tree(lambda x: x if type(x) in (int, float) else place(x, sharding))


def onto_mesh(tree: PyTree, mesh: Mesh) -> PyTree:
    """Arrays that are on the mesh keep their shardings. All others are replicated."""
    devices = set(mesh.devices.flat)

    def is_there(leaf: object) -> bool:
        sharding = getattr(leaf, "sharding", None)
        return isinstance(sharding, NamedSharding) and sharding.device_set == devices

    return jax.tree.map(lambda leaf: leaf if is_there(leaf) else replicated(leaf, mesh), tree)


def place(array: Array, sharding: jax.sharding.Sharding) -> jax.Array:
    """An array that every process holds, as one array on the devices."""
    whole = as_jax_sees(array)
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)


def on_host(tree: PyTree) -> Rows:
    """The leaves as NumPy arrays, gathered from the other processes where they hold a part."""

    def gathered(leaf: Array) -> Array:
        if not isinstance(leaf, jax.Array) or leaf.is_fully_addressable or leaf.is_fully_replicated:
            return leaf
        if is_key(leaf):
            raw = gathered(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(jnp.asarray(raw), impl=jax.random.key_impl(leaf))
        return multihost_utils.process_allgather(leaf, tiled=True)

    return Rows.of(jax.tree.map(gathered, tree))


def as_jax_sees(leaf: Array) -> np.ndarray:
    """The leaf in the dtype that JAX would give it: float32 for a float64, unless x64 is on."""
    return np.asarray(leaf, jax.dtypes.result_type(leaf))


def bytes_of(array: Array) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def data_digest(tree: PyTree) -> str:
    """A SHA-256 of the dtypes, shapes and values of the leaves. Folders record such digests."""
    digest = hashlib.sha256()
    leaves = jax.tree.leaves(tree)
    is_on_host = all(isinstance(leaf, np.ndarray | np.generic | int | float) for leaf in leaves)
    for array in map(as_jax_sees, leaves if is_on_host else on_host(leaves).arrays):
        digest.update(f"{dtype_name(array.dtype)}{array.shape}".encode())
        digest.update(bytes_of(array).data)
    return digest.hexdigest()


@functools.cache
def dtype_name(dtype: object) -> str:
    """NumPy is slow to spell a dtype, and a fingerprint needs thousands."""
    return str(dtype)


def memory_per_device(mesh: Mesh) -> int:
    """The bytes of memory that the smallest device has. CPU devices share those of the host."""
    local = mesh.local_devices
    limits = [(device.memory_stats() or {}).get("bytes_limit") for device in local]
    own = min(limit or _host_memory() // len(local) for limit in limits)
    return int(from_each_process(np.float32(own), mesh).min())


def _host_memory() -> int:
    limits = [sys.maxsize]
    with contextlib.suppress(AttributeError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError, ValueError):  # outside a container, or "max"
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def from_each_process(value: np.ndarray | np.generic, mesh: Mesh) -> np.ndarray:
    """The values that the mesh's processes gave, stacked. Each of them must make this call."""
    if not mesh.is_multi_process:
        return np.asarray(value)[None]
    return np.asarray(multihost_utils.process_allgather(np.asarray(value)))


def true_in_every_process(flags: np.ndarray, mesh: Mesh) -> np.ndarray:
    return np.asarray(from_each_process(flags, mesh).all(axis=0))


def known_to_every_process(names: Collection[str], mesh: Mesh) -> set[str]:
    """Those of the names that every process has. Another job may add files while they look."""
    if not mesh.is_multi_process:
        return set(names)
    digests = np.zeros((from_each_process(np.int32(len(names)), mesh).max() + 1, 32), np.uint8)
    for row, name in enumerate(names):
        digests[row] = _digest(name)
    common = set.intersection(*(set(map(bytes, x)) for x in from_each_process(digests, mesh)))
    return {name for name in names if _digest(name).tobytes() in common}


def require_same_in_every_process(value: object, what: str, mesh: Mesh, caller: str) -> None:
    if mesh.is_multi_process and (from_each_process(_digest(value), mesh) != _digest(value)).any():
        raise ValueError(
            f"{caller}: the processes were given different {what}. Make the same call in each, or"
            " pass devices=jax.local_devices() for separate work."
        )


def _digest(value: object) -> np.ndarray:
    return np.frombuffer(hashlib.sha256(repr(value).encode()).digest(), np.uint8)
