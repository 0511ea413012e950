"""`study`: from the user's three functions and a batch of runs to their measurements."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh, Sharding

from jaxsched._batches import Rows, StudyResult
from jaxsched._core import PyTree, brief
from jaxsched._files import AnyPath, PathLike
from jaxsched._running import arguments
from jaxsched._running import devices as placement
from jaxsched._running.callbacks import callbacks_digest
from jaxsched._running.functions import Functions, Inputs
from jaxsched._running.lanes import LanePrograms, Lanes
from jaxsched._running.lengths import checked_interval, lengths_of
from jaxsched._running.measurements import STOPPED_BY_KEEP, Keep, Measurements, StoppingRules
from jaxsched._running.progress_bar import announce, show_progress_bar
from jaxsched._running.route import Widths
from jaxsched._running.sharded import Sharded, ShardedPrograms
from jaxsched._running.sharing import Evaluator, Tree, schedules_digest
from jaxsched._running.state_store import Remaining, StateStore
from jaxsched._running.stored import (
    Call,
    DamagedState,
    Folder,
    StateFiles,
    locate,
    require_place_for_states,
)
from jaxsched._running.stream import Batches, Reader, Stream
from jaxsched._running.tracing import UserFunction
from jaxsched._running.trainer import Engine, Trainer

# By default, the states of a chunk take at most this fraction of a device's memory. The rest is for
# their copy while branching, for the states that wait, and for gradients and activations.
_MEMORY_FOR_STATES = 1 / 8
_BATCHES_PER_BLOCK_IN_LANES, _BATCHES_PER_BLOCK_ON_A_MESH = 128, 16
_MOST_RUNS_NAMED = 5


def study(
    init: UserFunction,
    step: UserFunction,
    measure: UserFunction,
    runs: PyTree,
    *shared: PyTree,
    batches: Batches | None = None,
    steps: int | Sequence[int] | np.ndarray | None = None,
    every: int | None = None,
    keep: Keep | None = None,
    chunk_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    mesh: Mesh | None = None,
    folder: PathLike | None = None,
    checkpoint_every: int | None = None,
    keep_states: bool = False,
    trust_folder: bool = False,
    progress_bar: bool | None = None,
) -> StudyResult:
    """Train every run for its own length, and what runs have in common only once.

    The functions see `values`: one run, with each schedule replaced by its value at that step. Runs
    are trained as one for as long as their values are equal, and branch where they first differ.

    Args:
        init: `init(values, *shared)` gives the first state.
        step: `step(state, values, index, *shared)` makes the 0-based update `index`. With
            `batches`, it is `step(state, values, index, batch, *shared)`.
        measure: `measure(state, *shared)` gives a number or a pytree of them. A run stops if the
            one named `loss` is not finite. If none has that name, it stops if any is NaN or all are
            infinite.
        runs: a batch, or any pytree with one leading axis, such as a `grid` over a dict.
        shared: pytrees of arrays that every call gets, such as the data to measure on.
        batches: the training data, read on the host. It is anything indexed by the update, such as
            a list or a Grain `MapDataset`, or a function `batches(start)` that returns an iterator
            from that update on. All runs see the same batch at the same update.
        steps: a length, or one for each run; by default each run lasts until its schedules end.
        every: also measure after every so many updates, which gives the curves.
        keep: at each of those measurements, `keep(measurement, step)` says whether a run goes on.
            It is plain Python, and must depend on its arguments alone. Before training, it is
            tried on a measurement of ones.
        chunk_size: how many branches train at once; by default as many as fit into the devices'
            memory, up to 64 on each.
        devices: those to spread the branches over; by default all, of all processes.
        mesh: for a sharded model: train one branch at a time across this mesh, with the shardings
            that the functions choose.
        folder: a path or URL that keeps the finished runs. Any later call with the same functions
            and data trains only what its runs still lack.
        checkpoint_every: also save the states into the folder after every so many updates, so that
            a killed study, or a longer run, goes on from there. It needs orbax.
        keep_states: keep each run's last state for `result.state(run)`. With a folder they are
            saved there with orbax, and otherwise held in the host's memory.
        trust_folder: True promises that your code is unchanged. A folder asks for it when it cannot
            check that itself, as after an upgrade of JAX or on another kind of device.
        progress_bar: by default, a terminal or a notebook shows one after two seconds. True always
            shows it. False hides it, and also the line that says where a study resumes.

    >>> wsd = js.WarmupStableDecay(peak_value=1, total_steps=10, decay_steps=2)
    >>> runs = js.grid(wsd, total_steps=[10, 20])
    >>> result = js.study(lambda rate: 0.0, lambda total, rate, _: total + rate, abs, runs)
    >>> result.final.tolist(), result.updates
    ([9.5, 19.5], 21)
    """
    size = arguments.number_of_runs(runs, "runs", shared, "study")
    arguments.require_functions({"init": init, "step": step, "measure": measure}, "study")
    arguments.require_flags({"keep_states": keep_states, "trust_folder": trust_folder}, "study")
    arguments.require_chunk_size(chunk_size, "study")
    every = checked_interval(every, "every")
    checkpoint_every = checked_interval(checkpoint_every, "checkpoint_every")
    all_devices = _checked_mesh(mesh, devices, chunk_size)
    path = _checked_folder(folder, checkpoint_every, keep_states, all_devices)
    items = Rows.of(runs)
    lengths = lengths_of(items.raw_tree(), steps, size, "study")
    stream = None if batches is None else Stream(batches, int(lengths.max()))

    placed = (placement.onto_mesh if mesh else placement.replicated)(shared, all_devices)
    inputs = Inputs(items[0].tree(), (stream.first,) if stream else (), placed)
    functions = Functions(init, step, measure, inputs, mesh)
    measurements = Measurements(StoppingRules(functions.measurement_shapes, every, keep), lengths)
    work = _Study(items, placed, stream, functions, measurements, all_devices, Evaluator(items))
    engine_for, shardings = work.on_the_mesh() if mesh else work.in_lanes(chunk_size)
    work.require_same_in_every_process((chunk_size, path is None, checkpoint_every, keep_states))

    saved = None if path is None else work.open_folder(path, trust_folder, is_sharded=bool(mesh))
    names, shapes = functions.layout.array_names, functions.state_shapes
    files = None if saved is None else StateFiles(saved, names, shapes)
    store = StateStore(
        functions.layout, measurements, files, shardings, checkpoint_every, keep_states
    )
    updates = work.train(engine_for, store, saved, progress_bar)

    stopped = measurements.stopped_runs()
    _warn_of_divergence(stopped, size)
    final, curves = measurements.final.raw_tree(), measurements.curves.raw_tree()
    last_state = store.last_state if keep_states else None
    return StudyResult(final, measurements.steps, curves, updates, stopped, last_state)


def _checked_mesh(
    mesh: Mesh | None, devices: Sequence[jax.Device] | None, chunk_size: int | None
) -> Mesh:
    """The mesh that the study runs on: the user's, or one axis of devices for the lanes."""
    if mesh is None:
        return placement.mesh_of(devices, "study")
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(f"study: mesh={brief(mesh)} is not a mesh: make one with jax.make_mesh.")
    if devices is not None:
        raise ValueError(
            "study: give mesh= or devices=, not both. With mesh=, one branch at a time is trained"
            " across the mesh. With devices=, each device trains branches of its own."
        )
    if chunk_size not in (None, 1):
        raise ValueError("study: with mesh=, one branch trains at a time: leave out chunk_size.")
    return mesh


def _checked_folder(
    folder: PathLike | None, checkpoint_every: int | None, keep_states: bool, mesh: Mesh
) -> AnyPath | None:
    if folder is None:
        if checkpoint_every is not None:
            raise ValueError("study: checkpoint_every needs a place to save to: pass folder=.")
        return None
    path = locate(folder, "study")
    if checkpoint_every is not None or keep_states:
        require_place_for_states(path, mesh)
    return path


@dataclasses.dataclass(frozen=True)
class _Study:
    """A study whose arguments have been checked."""

    runs: Rows
    shared: PyTree  # on the devices
    stream: Stream | None
    functions: Functions
    measurements: Measurements
    mesh: Mesh
    evaluator: Evaluator

    def in_lanes(self, chunk_size: int | None) -> tuple[Callable[[Tree], Engine], None]:
        """What makes the engine for a tree. Saved states need no shardings."""
        programs, devices = self.functions.compiled(LanePrograms, self.mesh), self.mesh.size
        room = _MEMORY_FOR_STATES * placement.memory_per_device(self.mesh)
        fitting = np.clip(
            room // max(self.functions.state_bytes, 1), 1, arguments.MOST_RUNS_PER_DEVICE
        )
        runs = len(self.measurements.lengths)
        lanes = arguments.chunk_size_for(chunk_size, runs, devices, int(fitting))
        return lambda tree: Lanes(
            programs, self.mesh, self.shared, Widths(tree, lanes, devices)
        ), None

    def on_the_mesh(self) -> tuple[Callable[[Tree], Engine], Callable[[], list[Sharding]]]:
        """What makes the engine for a tree, and what gives the shardings of a saved state."""
        engine = Sharded(
            self.functions.compiled(ShardedPrograms, self.mesh), self.mesh, self.shared
        )

        @functools.cache
        def shardings() -> list[Sharding]:
            return engine.state_shardings(self.evaluator.with_series(self.runs[:1], 0))

        return lambda _: engine, shardings

    def require_same_in_every_process(self, options: tuple[object, ...]) -> None:
        if not self.mesh.is_multi_process:
            return
        data = placement.data_digest((self.runs.arrays, self.measurements.lengths, self.shared))
        for value, what in [
            (data, "runs, lengths or shared data"),
            (
                self.stream and self.stream.digests,
                "batches (one that is split must be a jax.Array)",
            ),
            (
                self.functions.fingerprint.digest,
                "functions, or ones that close over different numbers",
            ),
            (schedules_digest(self.runs[0].tree()), "schedules"),
            ((self.measurements.rules.every, *options), "options"),
        ]:
            placement.require_same_in_every_process(value, what, self.mesh, "study")

    def open_folder(self, path: AnyPath, trust: bool, *, is_sharded: bool) -> Folder:
        """Check that the folder is this study's, and take over the runs that it has finished."""
        measurements, stream = self.measurements, self.stream
        call = Call(
            "study",
            self.runs,
            placement.on_host(self.shared),
            self.functions.fingerprint.digest,
            schedules_digest,
            self.mesh,
            callbacks_digest(self.functions.traces),
            is_sharded=is_sharded,
            lengths=measurements.lengths,
            every=measurements.rules.every,
            batch_digests=stream.digests if stream else {},
        )
        folder = Folder(path, call, measurements.results_of(np.arange(0)), trust)
        if stream is not None:
            stream.compare_with_folder(folder.batch_digests)
        for rows, results in folder.finished_runs():
            measurements.fill_in(rows, results)
        is_finished = placement.true_in_every_process(measurements.trained_steps > 0, self.mesh)
        measurements.forget(np.flatnonzero(~is_finished))
        if not all(map(measurements.agrees_with_keep, np.flatnonzero(is_finished).tolist())):
            folder.refuse("a study whose keep stopped other runs")
        folder.prepare(lacks_runs=not is_finished.all())
        return folder

    def train(
        self,
        engine_for: Callable[[Tree], Engine],
        store: StateStore,
        folder: Folder | None,
        progress_bar: bool | None,
    ) -> int:
        """Train what the runs still lack, and return the number of updates that it took."""
        updates, remaining = 0, store.remaining(self.runs, self.evaluator)
        if folder is not None and (found := self._found_in_folder(remaining)):
            announce(f"study: resuming from {folder.path}, where {found}", progress_bar)
        # There is a second round only if a saved state turns out to be damaged.
        while remaining:
            tree = remaining.tree
            if self.mesh.is_multi_process:
                shape = tree.order.tolist(), tree.common.tolist(), tree.starts.tolist()
                what = "values by their schedules"
                placement.require_same_in_every_process(shape, what, self.mesh, "study")
            if store.files is not None and (store.checkpoint_every or store.keep_states):
                store.files.require_writable()
            engine = engine_for(tree)
            with (
                self._reader(engine) as reader,
                show_progress_bar(tree.updates, 0, "update", progress_bar) as bar,
            ):
                trainer = Trainer(
                    runs=self.runs,
                    remaining=remaining,
                    engine=engine,
                    mesh=self.mesh,
                    evaluator=self.evaluator,
                    reader=reader,
                    measurements=self.measurements,
                    store=store,
                    folder=folder,
                    progress_bar=bar,
                )
                try:
                    trainer.train()
                except DamagedState as damage:
                    store.give_up(damage)
            updates += trainer.updates
            remaining = store.remaining(self.runs, self.evaluator)
        return updates

    def _found_in_folder(self, remaining: Remaining | None) -> str:
        """In words, the finished runs and the saved states that spare this call some work."""
        is_finished = self.measurements.trained_steps > 0
        starts = [state.step for state in remaining.origins.values()] if remaining else []
        if not (is_finished.any() or starts):
            return ""
        text = f"{is_finished.sum():,} of {len(is_finished):,} runs are finished."
        if starts:
            first, last = min(starts), max(starts)
            steps = f"update {first:,}" if first == last else f"updates {first:,} to {last:,}"
            text += f" Saved states let {len(starts):,} go on from {steps}."
        return text + (f" Updates left: {remaining.tree.updates:,}." if remaining else "")

    def _reader(self, engine: Engine) -> contextlib.AbstractContextManager[Reader | None]:
        if self.stream is None:
            return contextlib.nullcontext()
        if isinstance(engine, Lanes):
            return Reader(self.stream, _BATCHES_PER_BLOCK_IN_LANES, stack=True)
        return Reader(self.stream, _BATCHES_PER_BLOCK_ON_A_MESH, stack=False)


def _warn_of_divergence(stopped: dict[int, str], size: int) -> None:
    """The runs that `keep` stopped were stopped on request, so they need no warning."""
    diverged = [
        f"run {row}: {x}" for row, x in stopped.items() if not x.startswith(STOPPED_BY_KEEP)
    ]
    if diverged:
        named = "; ".join(diverged[:_MOST_RUNS_NAMED])
        warnings.warn(
            f"study: {len(diverged)} of {size} runs diverged, and are NaN in .final ({named})."
            " .stopped has the cause for each.",
            stacklevel=3,
        )
