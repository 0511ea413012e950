"""`sweep`: one function over a batch, in chunks, on all devices, with one compile."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import numpy as np
from jax.extend.core import JaxprEqn, primitives
from jax.sharding import Mesh

from jaxsched._batches import Rows
from jaxsched._catalogue import WarmupCosine
from jaxsched._core import PyTree, is_record, length_of
from jaxsched._files import PathLike
from jaxsched._running import arguments
from jaxsched._running import devices as placement
from jaxsched._running.callbacks import callbacks_digest
from jaxsched._running.devices import SPLIT, WHOLE
from jaxsched._running.progress_bar import announce, show_progress_bar
from jaxsched._running.stored import Call, Folder, Results, locate
from jaxsched._running.tracing import (
    Fingerprint,
    TraceScope,
    UserFunction,
    nested_jaxprs,
    reused,
    shapes_of,
    trace,
)

ChunkProgram: TypeAlias = Callable[[PyTree, PyTree], PyTree]  # (chunk, shared) -> results

_QUICK_CHUNK_SECONDS = 3


def sweep(
    train: UserFunction,
    batch: PyTree,
    *shared: PyTree,
    chunk_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    folder: PathLike | None = None,
    trust_folder: bool = False,
    progress_bar: bool | None = None,
) -> PyTree:
    """`train(item, *shared)` for every item of `batch`, stacked in order as NumPy arrays.

    Args:
        train: a function that JAX can trace. It is compiled once.
        batch: any pytree with one leading axis, such as `(schedules, keys)`.
        shared: pytrees of arrays that every run gets, such as the data.
        chunk_size: how many runs are in memory at once; by default up to 64 on each device.
        devices: those to spread each chunk over; by default all, of all processes.
        folder: a path or URL that keeps the finished runs. Any later call with the same function
            and shared data trains only the runs that the folder lacks.
        trust_folder: True promises that your code is unchanged. A folder asks for it when it cannot
            check that itself, as after an upgrade of JAX or on another kind of device.
        progress_bar: by default, a terminal or a notebook shows one after two seconds. True always
            shows it. False hides it, and also the line that says what the folder already holds.

    >>> js.sweep(lambda schedule: schedule(0), js.grid(js.Constant(0), value=[1, 2]))
    array([1., 2.], dtype=float32)
    """
    size = arguments.number_of_runs(batch, "batch", shared, "sweep")
    arguments.require_functions({"train": train}, "sweep")
    arguments.require_flags({"trust_folder": trust_folder}, "sweep")
    arguments.require_chunk_size(chunk_size, "sweep")
    mesh = placement.mesh_of(devices, "sweep")
    chunk_size = arguments.chunk_size_for(chunk_size, size, mesh.size)
    path = None if folder is None else locate(folder, "sweep")
    items, placed_shared = Rows.of(batch), placement.replicated(shared, mesh)

    def chunk_of(rows: np.ndarray) -> PyTree:
        """Short chunks are filled up with repeats, because another size would recompile."""
        return placement.split(items[np.resize(rows, chunk_size)], mesh)

    pending = np.arange(size)
    first_chunk, head_start = chunk_of(pending), reused((train, mesh), _HeadStart)
    is_alone = path is None and not mesh.is_multi_process
    early = head_start.begin(first_chunk, placed_shared) if is_alone else {}
    run_chunk, traced, fingerprint = _compiled(train, mesh, first_chunk, placed_shared)
    _warn_if_lengths_are_ignored(traced, items)
    if mesh.is_multi_process:
        for value, what in [
            (placement.data_digest((batch, shared)), "batches or shared data"),
            (fingerprint.digest, "functions, or functions that close over different numbers"),
            ((chunk_size, path is None), "chunk_size or folder arguments"),
        ]:
            placement.require_same_in_every_process(value, what, mesh, "sweep")

    results, saved = Rows.blank_like(traced.out_info, size), None
    if path is not None:
        call = _as_call(train, traced, items, shared, mesh)
        saved = Folder(path, call, Results(results), trust_folder)
        is_done = np.zeros(size, bool)
        for rows, loaded in saved.finished_runs():
            results[rows], is_done[rows] = loaded.final, True
        pending = pending[~placement.true_in_every_process(is_done, mesh)]
        saved.prepare(lacks_runs=len(pending) > 0)
        if done := size - len(pending):
            finished = f"{done:,} of {size:,} runs are finished"
            announce(f"sweep: resuming from {path}, where {finished}.", progress_bar)

    with show_progress_bar(size, size - len(pending), "run", progress_bar) as bar:
        for start in range(0, len(pending), chunk_size):
            rows = pending[start : start + chunk_size]
            began = time.monotonic()
            if run_chunk in early:
                results[rows] = Rows.of(early.pop(run_chunk))[: len(rows)]
            else:
                results[rows] = Rows.of(run_chunk(chunk_of(rows), placed_shared))[: len(rows)]
            head_start.note(run_chunk, traced, seconds=time.monotonic() - began)
            if saved is not None:
                saved.save_results(rows, Results(results[rows]))
            bar.update(len(rows))
    return results.tree()


class _HeadStart:
    """Lets the devices begin a quick sweep with the last call's program, while `train` is traced.

    Tracing takes a tenth of a second or more, which shows only beside a quick chunk. The early
    results are used only if the fresh trace leads to that very program.
    """

    def __init__(self) -> None:
        self._program: ChunkProgram | None = None

    def note(self, program: ChunkProgram, traced: jax.stages.Traced, seconds: float) -> None:
        """Remember a chunk's program for the next call."""
        # Work that is begun cannot be called off, so it must be short and without side effects.
        is_harmless = seconds < _QUICK_CHUNK_SECONDS and not traced.jaxpr.effects
        self._program = program if is_harmless else None

    def begin(self, chunk: PyTree, shared: PyTree) -> dict[ChunkProgram, PyTree]:
        """The program that was begun, if any, with the results that it is computing."""
        if program := self._program:
            with contextlib.suppress(RuntimeError), jax.no_tracing(True):  # other shapes raise it
                return {program: program(chunk, shared)}
        return {}


def _compiled(
    train: UserFunction, mesh: Mesh, chunk: PyTree, shared: PyTree
) -> tuple[ChunkProgram, jax.stages.Traced, Fingerprint]:
    """The program for a chunk, and a fresh trace of one run with its fingerprint."""
    scope, one_run = TraceScope(), jax.jit(functools.partial(train))
    # Without check_vma, a scan's carry may start the same on all devices and then differ.
    on_each_device = functools.partial(
        jax.shard_map, mesh=mesh, in_specs=(SPLIT, WHOLE), check_vma=False
    )

    def first_run(items: PyTree, shared: PyTree) -> PyTree:
        return one_run(jax.tree.map(lambda leaf: leaf[0], items), *shared)

    def all_runs(items: PyTree, shared: PyTree) -> PyTree:
        return jax.vmap(lambda item: one_run(item, *shared))(items)

    def build() -> ChunkProgram:
        on_all = on_each_device(all_runs, out_specs=SPLIT)
        return scope.bind(jax.jit(on_all, out_shardings=placement.readable(mesh)), mesh)

    # The one run is traced inside `shard_map` too, so that the program for a chunk can reuse it.
    traced = scope.bind(trace, mesh)(on_each_device(first_run, out_specs=WHOLE), chunk, shared)
    fingerprint = Fingerprint.of(traced)
    return reused((train, mesh, fingerprint), build), traced, fingerprint


def _as_call(
    train: UserFunction, traced: jax.stages.Traced, items: Rows, shared: PyTree, mesh: Mesh
) -> Call:
    scope = TraceScope()

    def digest_of(item: PyTree) -> str:
        with scope.entered():
            return Fingerprint.of(trace(train, *shapes_of((item, *shared)))).digest

    # The program depends on the classes in the batch. With a fixed schedule in their place, it can
    # be compared between calls that have no class in common. A function that reads the fields of
    # its own class cannot be traced so, and is otherwise compared only class by class.
    stand_in, functions = WarmupCosine(peak_value=1, total_steps=1), "needs its own class"
    item = jax.tree.map(
        lambda part: stand_in if is_record(part) else part, items[0].tree(), is_leaf=is_record
    )
    with contextlib.suppress(Exception):
        functions = digest_of(item)
    on_host, callbacks = placement.on_host(shared), callbacks_digest([traced])
    return Call("sweep", items, on_host, functions, digest_of, mesh, callbacks)


def _warn_if_lengths_are_ignored(traced: jax.stages.Traced, items: Rows) -> None:
    """Warn if the runs differ in length, but the length of every loop is fixed in the trace."""

    def is_table_look_up(equation: JaxprEqn) -> bool:
        return "searchsorted" in str(equation.params.get("name"))  # it has a loop of its own

    jaxprs = nested_jaxprs(traced.lojax.jaxpr, skip=is_table_look_up)
    used = {equation.primitive for jaxpr in jaxprs for equation in jaxpr.eqns}
    if primitives.scan_p not in used or primitives.while_p in used:
        return
    for schedule in filter(is_record, jax.tree.leaves(items.raw_tree(), is_leaf=is_record)):
        length = length_of(schedule)
        updates, is_stated = np.broadcast_arrays(length.updates, length.is_stated)
        stated = updates[is_stated & np.isfinite(updates)]
        if stated.size and stated.min() < stated.max():
            warnings.warn(
                f"sweep: the runs have lengths from {stated.min():,.0f} to {stated.max():,.0f},"
                " but every loop in train has a fixed length, so all runs are trained equally"
                " long. Use jaxsched.study, which trains each run for its own length.",
                stacklevel=3,
            )
            return
