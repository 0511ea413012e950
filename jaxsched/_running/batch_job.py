"""What `sweep` and `study` have in common: checked arguments, devices and a folder."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsched._batches import Rows, leading_size
from jaxsched._core import PyTree, brief, forget_traces, is_traced
from jaxsched._files import PathLike
from jaxsched._running import devices as placement
from jaxsched._running.stored import (
    Columns,
    Folder,
    data_digest,
    is_finite,
    locate,
    program_digest,
    reproduces,
)

_RUNS_PER_DEVICE = 64
_ARGUMENT = {"sweep": "batch", "study": "runs"}


class BatchJob:
    """One call of `sweep` or `study`. `kind` is the name of the function."""

    def __init__(
        self,
        kind: str,
        batch: PyTree,
        shared: tuple[PyTree, ...],
        chunk_size: int | None,
        devices: Sequence[jax.Device] | None,
        folder: PathLike | None,
    ) -> None:
        if is_traced((batch, shared)):
            raise TypeError(
                f"{kind}: it compiles and places the work itself. Inside a trace, use vmap."
            )
        self.kind, self.size = kind, leading_size(batch, f"{kind}: {_ARGUMENT[kind]}")
        _refuse_wrapping({_ARGUMENT[kind]: batch, "shared": shared}, kind)
        self.mesh = placement.mesh_of(devices, kind)
        self.chunk_size = _chunk_size(chunk_size, self.size, self.mesh.size, kind)
        self.items, self.shared = Rows.of(batch), placement.replicated(shared, self.mesh)
        self._given_shared = shared
        self._path = None if folder is None else locate(folder, kind)
        self.folder: Folder | None = None
        self.is_compared = folder is not None or self.mesh.is_multi_process
        if self.is_compared:
            forget_traces()

    def traceable(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        """Work that is compared with a folder's or another process's is traced as it is now."""
        if not callable(function):
            raise TypeError(
                f"{self.kind}: {name}={brief(function)} is not a function: see the order of the"
                f" arguments in help(jaxsched.{self.kind})."
            )
        is_cached = isinstance(function, Hashable) and not self.is_compared
        return function if is_cached else functools.partial(function)

    def trace(self, one_run: jax.stages.Wrapped, *arguments: PyTree) -> jax.stages.Traced:
        """One run's program, so that the chunk size and the devices may change between attempts."""
        shared = Rows.of(self._given_shared).tree() if self.is_compared else self._given_shared
        return one_run.trace(*arguments, *shared)

    def identify(self, program: jax.stages.Traced, settings: Mapping[str, PyTree] = {}) -> None:
        """Check that the other processes and the folder, if there are any, have the same work."""
        data = {"batch": self.items, "shared": Rows.of(self._given_shared)}
        data |= {name: Rows.of(value) for name, value in settings.items()}
        digest = program_digest(program)
        if self.mesh.is_multi_process:
            arrays = [array for rows in data.values() for array in rows.arrays]
            self.check_same(data_digest(arrays), "batches, lengths or shared data")
            self.check_same(digest, "functions, or functions that close over different numbers")
            self.check_same((self.chunk_size, self._path is None), "chunk_size or folder arguments")
        if self._path is not None:
            self.folder = Folder(self._path, self.kind, digest, data)

    def check_same(self, value: object, what: str) -> None:
        if not placement.is_same_everywhere(value, self.mesh):
            raise ValueError(
                f"{self.kind}: the processes were given different {what}. Make the same call in"
                " each, or pass devices=jax.local_devices() for separate work."
            )

    def resume(
        self, columns: Columns, redo: Callable[[np.ndarray, Rows], Rows], scores: Rows
    ) -> np.ndarray:
        """Load what the folder has into `columns.results`, and return which rows that is.

        After an upgrade, `redo(rows, items)` gives fresh results to compare some saved ones with.
        `scores` is the part of the results that is finite unless a run has diverged.
        """
        if self.folder is None:
            return np.zeros(self.size, bool)
        results = columns.results
        done = placement.agreed(self.folder.load(results, self.size), self.mesh)

        def reproduced(*, diverged: bool) -> bool:
            rows = np.flatnonzero(done & (is_finite(scores) != diverged))
            rows = rows if is_batch_in_doubt else _spread(rows, self.chunk_size)
            chunks = np.split(rows, range(0, len(rows), self.chunk_size))[1:]
            return all(
                reproduces(results[x], self.items[x], functools.partial(redo, x), diverged=diverged)
                for x in chunks
            )

        if not placement.agreed(np.array(self.folder.is_verified), self.mesh):
            is_batch_in_doubt = not placement.agreed(
                np.array("batch" not in self.folder.in_doubt), self.mesh
            )
            # Runs that diverged and runs that did not say little of each other: redo both kinds.
            self.folder.settle(reproduced=reproduced(diverged=False) and reproduced(diverged=True))
        self.folder.prepare(columns, is_finished=bool(done.all()))
        return done


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int))]


def _refuse_wrapping(arguments: dict[str, PyTree], caller: str) -> None:
    """With x64 off, JAX would cut a 64-bit integer to 32 bits without a word."""
    for path, leaf in jax.tree.leaves_with_path(arguments):
        if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "iu" and leaf.size:
            limits = np.iinfo(jax.dtypes.result_type(leaf))
            if leaf.min() < limits.min or leaf.max() > limits.max:
                raise ValueError(
                    f"{caller}: {path[0].key}{jax.tree_util.keystr(path[1:])} holds integers that"
                    f" do not fit in {limits.dtype}: pass them as floats, or switch x64 on."
                )


def _chunk_size(given: int | None, size: int, device_count: int, caller: str) -> int:
    if given is None:
        given = math.ceil(size / math.ceil(size / (_RUNS_PER_DEVICE * device_count)))
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < 1:
        raise ValueError(f"{caller}: chunk_size={brief(given)} is not an integer, 1 or more.")
    return math.ceil(min(given, size) / device_count) * device_count
