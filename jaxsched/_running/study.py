"""`study`: from the user's three functions and a batch of runs to their measurements."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsched._batches import Rows, StudyResult
from jaxsched._core import PyTree, is_record
from jaxsched._files import PathLike
from jaxsched._running.batch_job import BatchJob
from jaxsched._running.checks import traced_with_values
from jaxsched._running.lengths import checked_every, lengths_of
from jaxsched._running.programs import programs_for
from jaxsched._running.records import Records, Watch
from jaxsched._running.stored import study_columns
from jaxsched._running.trainer import Trainer


def study(
    init: Callable[..., Any],
    step: Callable[..., Any],
    measure: Callable[..., Any],
    runs: PyTree,
    *shared: PyTree,
    steps: int | Sequence[int] | np.ndarray | None = None,
    every: int | None = None,
    keep: Callable[[Any, int], Any] | None = None,
    chunk_size: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    folder: PathLike | None = None,
    progress_bar: bool | None = None,
) -> StudyResult:
    """Train every run for its own length, and what runs have in common only once.

    The functions see `values`: one run, with each schedule replaced by its value at that step. Runs
    whose values have been equal so far are thus in one state, and branch where the values part.

    Args:
        init: `init(values, *shared)` gives the first state.
        step: `step(state, values, index, *shared)` makes the 0-based update `index`.
        measure: `measure(state, *shared)` gives a number or a pytree of them. A run stops if any is
            not finite.
        runs: a batch, or any pytree with one leading axis, such as a `grid` over a dict.
        shared: pytrees of arrays that every run gets, such as the data.
        steps: a length, or one for each run; by default each run lasts until its schedules
            end.
        every: also measure after every so many updates, which gives the curves.
        keep: `keep(measurement, step)` says then whether a run goes on. It is plain Python, and
            must depend on its arguments alone. It is first tried on a measurement of ones.
        chunk_size: how many branches train at once; by default up to 64 on each device.
        devices: those to spread the branches over; by default all, of all processes.
        folder: keeps the finished runs, so that the same call continues a killed study.
        progress_bar: always, never, or by default once the work has taken two seconds.

    Returns:
        `.final`, with a row for each run; `.steps` and `.curves`; and `.updates`, the number made.

    >>> wsd = js.WarmupStableDecay(peak_value=1, total_steps=10, decay_steps=2)
    >>> runs = js.grid(wsd, total_steps=[10, 20])
    >>> result = js.study(lambda rate: 0.0, lambda total, rate, _: total + rate, abs, runs)
    >>> result.final.tolist(), result.updates
    ([9.5, 19.5], 21)
    """
    job = BatchJob("study", runs, shared, chunk_size, devices, folder)
    functions = map(job.traceable, (init, step, measure), ("init", "step", "measure"))
    programs = programs_for(*functions, job.mesh)
    lengths, every = lengths_of(job.items.raw_tree(), steps, job.size), checked_every(every)

    def with_its_schedules(run: PyTree, index: jax.Array, *shared: PyTree) -> PyTree:
        values = jax.tree.map(lambda x: x(index) if callable(x) else x, run, is_leaf=is_record)
        return programs.one_run(values, values, index, *shared)

    first = job.items[0].tree()
    trace = functools.partial(job.trace, programs.one_run)
    measured, _ = traced_with_values(trace, first).out_info
    watch = Watch.of(measured, every, lengths, keep)
    if job.is_compared:
        program = job.trace(jax.jit(with_its_schedules), first, np.int32(0))
        job.identify(program, {"steps": lengths, "every": np.int32(every or 0)})

    def redo(rows: np.ndarray, items: Rows) -> Rows:
        again = Records(watch, lengths[rows])
        Trainer(job, programs, items, again, np.arange(len(rows))).run(None, progress_bar)
        return again.rows

    records = Records(watch, lengths)
    columns = study_columns(runs, records.rows, watch.steps)
    done = job.resume(columns, redo, scores=records.final)
    saved = np.flatnonzero(done).tolist()
    if job.folder is not None and not all(map(records.agrees_with_keep, saved)):
        job.folder.refuse("a study whose keep stopped other runs")
    pending, updates = np.flatnonzero(~done), 0
    if len(pending):
        records.forget(pending)
        trainer = Trainer(job, programs, job.items[pending], records, pending)
        updates = trainer.run(job.folder, progress_bar)
    return StudyResult(records.final.raw_tree(), watch.steps, records.curves.raw_tree(), updates)
