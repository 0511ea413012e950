"""Training many branches side by side under `vmap`, spread over the devices.

The states are one buffer of fixed size, with the same number of lanes on each device. Lane `i` is
on device `i % devices`, so that a few lanes still use all the devices. A call may use only the
first lanes of each device: their number is its width.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxsched._batches import Rows
from jaxsched._core import Array, PyTree
from jaxsched._running import devices
from jaxsched._running.devices import AXIS, SPLIT, WHOLE
from jaxsched._running.functions import Functions, State
from jaxsched._running.route import BranchGroup, Widths
from jaxsched._running.sharing import values_at
from jaxsched._running.stream import Block
from jaxsched._running.tracing import TraceScope

_GATHERED_BYTES = 2**16  # while regrouping, a device may always hold this much of others' states
_GATHERED_FRACTION = 1 / 32  # and otherwise this fraction of the size of its own


class Offsets(NamedTuple):
    """Which updates to make, and the steps at which the series and the block of data begin."""

    start: Array
    stop: Array
    series_start: Array
    block_start: Array


class LanePrograms:
    """The user's functions, compiled for all lanes. Devices exchange data only in `regroup`."""

    def __init__(self, functions: Functions, mesh: Mesh) -> None:
        def start(runs: PyTree, shared: PyTree) -> State:
            return jax.vmap(lambda run: functions.init(values_at(run, 0), shared))(runs)

        def advance(
            states: State, runs: PyTree, at: Offsets, block: PyTree, shared: PyTree
        ) -> State:
            def train(state: State, run: PyTree) -> State:
                def update(index: jax.Array, state: State) -> State:
                    batch = jax.tree.map(lambda leaf: leaf[index - at.block_start], block)
                    values = values_at(run, index - at.series_start)
                    return functions.step(state, values, index, batch, shared)

                return jax.lax.fori_loop(at.start, at.stop, update, state)

            width = len(jax.tree.leaves(runs)[0])
            trained = _over_lanes(train, width)([array[:width] for array in states], runs)
            put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=0, axis=0)
            return jax.tree.map(put, states, trained)

        def measure(states: State, width: int, shared: PyTree) -> PyTree:
            def measure_own(states: State, shared: PyTree) -> PyTree:
                first = [array[:width] for array in states]
                return jax.vmap(lambda state: functions.measure(state, shared))(first)

            return _on_each_device(measure_own, mesh, SPLIT, WHOLE)(states, shared)

        def compiled(function: Callable[..., PyTree], **options: PyTree) -> Callable[..., PyTree]:
            return functions.scope.bind(jax.jit(function, **options), mesh)

        advance_all = _on_each_device(advance, mesh, SPLIT, SPLIT, WHOLE, WHOLE, WHOLE)
        self.start = compiled(_on_each_device(start, mesh, SPLIT, WHOLE))
        self.regroup = _regroup_program(mesh)
        self.advance = compiled(advance_all, donate_argnums=0)
        self.measure = compiled(measure, static_argnums=1, out_shardings=devices.readable(mesh))


def _on_each_device(
    function: Callable[..., PyTree], mesh: Mesh, *specs: object
) -> Callable[..., PyTree]:
    # Without check_vma, a loop's carry may start the same on all devices and then differ.
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False)


def _over_lanes(function: Callable[..., State], width: int) -> Callable[..., State]:
    """`vmap`, except for a single lane: the extra axis would only slow its matrix products."""

    def on_one_lane(*arguments: PyTree) -> State:
        return [x[None] for x in function(*jax.tree.map(lambda x: x[0], arguments))]

    return on_one_lane if width == 1 else jax.vmap(function)


@functools.cache
def _regroup_program(mesh: Mesh) -> Callable[[State, Array], State]:
    """It runs none of the user's code, so all studies can use the same compiles."""
    regroup = functools.partial(_regroup, devices=mesh.size)
    return TraceScope().bind(jax.jit(_on_each_device(regroup, mesh, SPLIT, WHOLE)), mesh)


def _regroup(states: State, sources: jax.Array, *, devices: int) -> State:
    """On one device: its part of the states in which row `i` is a copy of row `sources[i]`.

    Gathering all the states on every device would take several times their memory. So they are
    gathered a thin slice at a time.
    """
    if devices == 1:
        return [array[sources] for array in states]
    own = sources.reshape(devices, -1)[jax.lax.axis_index(AXIS)]
    flat = [array.reshape(len(array), math.prod(array.shape[1:])) for array in states]
    own_bytes = sum(array.size * array.dtype.itemsize for array in flat)
    allowed = max(_GATHERED_BYTES, _GATHERED_FRACTION * own_bytes)
    slices = max(math.ceil(devices * own_bytes / allowed), 1)

    def copy_slice(number: jax.Array, source: jax.Array, target: jax.Array) -> jax.Array:
        if not source.size:
            return target
        size = math.ceil(source.shape[1] / slices)
        # A slice that would pass the end is moved back to fit, both when read and when written.
        part = jax.lax.dynamic_slice_in_dim(source, number * size, size, axis=1)
        taken = jax.lax.all_gather(part, AXIS, tiled=True)[own]
        return jax.lax.dynamic_update_slice_in_dim(target, taken, number * size, axis=1)

    def copy_slices(number: jax.Array, targets: State) -> State:
        return jax.tree.map(functools.partial(copy_slice, number), flat, targets)

    copied = jax.lax.fori_loop(0, slices, copy_slices, list(map(jnp.zeros_like, flat)))
    return [new.reshape(old.shape) for new, old in zip(copied, states, strict=True)]


class Lanes:
    """Trains groups of branches in lanes. See `trainer.Engine` for what the methods do.

    Spare lanes repeat the real ones, and so never go past a run's end or compute on rubbish.
    """

    def __init__(self, programs: LanePrograms, mesh: Mesh, shared: PyTree, widths: Widths) -> None:
        self._programs, self._mesh, self._shared, self._widths = programs, mesh, shared, widths
        self.count = widths.widest * mesh.size
        self._lane_in_row = self._lanes_by_row(widths.widest)
        self._row_of_lane = np.argsort(self._lane_in_row)
        self._placed_block: tuple[Block | None, PyTree] = None, ()

    def _lanes_by_row(self, width: int) -> np.ndarray:
        """The lane in each row of an array that has `width` rows on each device."""
        return np.arange(width * self._mesh.size).reshape(width, -1).T.ravel()

    def start(self, series: Rows) -> State:
        runs = devices.split(series[self._lane_in_row], self._mesh)
        return self._programs.start(runs, self._shared)

    def load(self, saved: Sequence[Sequence[Array]]) -> State:
        by_row = [saved[lane % len(saved)] for lane in self._lane_in_row]
        sharding = NamedSharding(self._mesh, SPLIT)
        placed = [devices.place(np.stack(x), sharding) for x in zip(*by_row, strict=True)]
        # On a CPU those arrays may be views of NumPy's memory, which cannot be donated.
        return self._programs.regroup(placed, np.arange(self.count, dtype=np.int32))

    def branch(self, states: State, group: BranchGroup) -> State:
        parents = np.resize([branch.parent for branch in group.branches], self.count)
        sources = self._row_of_lane[parents[self._lane_in_row]].astype(np.int32)
        return self._programs.regroup(states, sources)

    def place_series(self, series: Rows, branches: int, *, after_stops: bool) -> PyTree:
        width = self._widths.for_lanes(branches, after_stops=after_stops)
        return devices.split(series[self._lanes_by_row(width)], self._mesh)

    def advance(
        self, states: State, series: PyTree, series_start: int, steps: range, block: Block | None
    ) -> State:
        if block is not None and block is not self._placed_block[0]:
            stacked = block.structure.unflatten(block.columns)
            self._placed_block = block, (devices.replicated(stacked, self._mesh),)
        block_start = 0 if block is None else block.updates.start
        at = Offsets(*np.array([steps.start, steps.stop, series_start, block_start], np.int32))
        jax.block_until_ready(states)
        return self._programs.advance(states, series, at, self._placed_block[1], self._shared)

    def measure(self, states: State, lanes: int) -> Rows:
        width = self._widths.for_lanes(lanes)
        measured = Rows.of(self._programs.measure(states, width, self._shared))
        return measured[np.argsort(self._lanes_by_row(width))[:lanes]]

    def to_save(self, states: State, lanes: np.ndarray) -> list[Array]:
        return [devices.on_host(array).arrays[0][self._row_of_lane[lanes]] for array in states]
