"""Running one function over a batch: in chunks, on all devices, with one compile."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsched._batches import Rows
from jaxsched._core import PyTree
from jaxsched._files import PathLike
from jaxsched._running import devices as placement
from jaxsched._running.batch_job import BatchJob
from jaxsched._running.progress_bar import show_progress_bar
from jaxsched._running.stored import Columns


def sweep(
    train: Callable[..., Any],
    batch: PyTree,
    *shared: PyTree,
    chunk_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    folder: PathLike | None = None,
    progress_bar: bool | None = None,
) -> PyTree:
    """`train(item, *shared)` for every item of `batch`, stacked in order as NumPy arrays.

    Args:
        train: a function that JAX can trace. It is compiled once.
        batch: any pytree with one leading axis, such as `(schedules, keys)`.
        shared: pytrees of arrays that every run gets, such as the data.
        chunk_size: how many runs are in memory at once; by default up to 64 on each device.
        devices: those to spread each chunk over; by default all, of all processes.
        folder: keeps the finished chunks, so that the same call continues a killed sweep.
        progress_bar: always, never, or by default once the work has taken two seconds.

    >>> js.sweep(lambda schedule: schedule(0), js.grid(js.Constant(0), value=[1, 2]))
    array([1., 2.], dtype=float32)
    """
    job = BatchJob("sweep", batch, shared, chunk_size, devices, folder)
    train = job.traceable(train, "train")
    compiled = _compiled(train, job.mesh)

    def run(chunk: Rows) -> Rows:
        count = len(chunk.arrays[0])
        padded = chunk[np.resize(np.arange(count), job.chunk_size)]  # or it would recompile
        with jax.set_mesh(job.mesh):  # in place of any that the caller has set
            return Rows.of(compiled(placement.split(padded, job.mesh), *job.shared))[:count]

    results, pending = None, np.arange(job.size)
    if job.is_compared:
        program = job.trace(jax.jit(train), job.items[0].tree())
        job.identify(program)
        results = Rows.blank_like(program.out_info, job.size)
        done = job.resume(Columns(batch, results), lambda _, items: run(items), scores=results)
        pending = pending[~done]

    with show_progress_bar(job.size, job.size - len(pending), "run", progress_bar) as bar:
        for start in range(0, len(pending), job.chunk_size):
            rows = pending[start : start + job.chunk_size]
            chunk = run(job.items[rows])
            results = chunk.blank(job.size) if results is None else results
            results[rows] = chunk
            if job.folder is not None:
                job.folder.save(rows, chunk)
            bar.update(len(rows))
    assert results is not None
    return results.tree()


@functools.lru_cache(maxsize=8)
def _compiled(train: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    def over_a_chunk(items: PyTree, shared: tuple[PyTree, ...]) -> PyTree:
        return jax.vmap(lambda item: train(item, *shared))(items)

    on_all = placement.on_each_device(over_a_chunk, mesh)
    return jax.jit(
        lambda items, *shared: on_all(items, shared), out_shardings=placement.readable(mesh)
    )
