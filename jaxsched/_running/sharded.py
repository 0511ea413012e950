"""Training one branch at a time across the user's mesh, with the shardings that they choose."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, Sharding

from jaxsched._batches import Rows
from jaxsched._core import Array, PyTree
from jaxsched._running import devices
from jaxsched._running.functions import Functions, State
from jaxsched._running.route import BranchGroup
from jaxsched._running.sharing import values_at
from jaxsched._running.stream import Block


class ShardedPrograms:
    """The user's functions, compiled as in a hand-written loop: one call for each update."""

    def __init__(self, functions: Functions, mesh: Mesh) -> None:
        def start(run: PyTree, shared: PyTree) -> State:
            return functions.init(values_at(run, 0), shared)

        def update(
            state: State, run: PyTree, at: jax.Array, batch: PyTree, shared: PyTree
        ) -> State:
            index, series_start = at
            return functions.step(state, values_at(run, index - series_start), index, batch, shared)

        def measure(state: State, shared: PyTree) -> PyTree:
            return jax.tree.map(lambda x: jnp.asarray(x)[None], functions.measure(state, shared))

        def state_shardings(run: PyTree, shared: PyTree) -> list[Sharding]:
            return jitted_start.lower(run, shared).compile().output_shardings

        bind, whole = functions.scope.bind, NamedSharding(mesh, devices.WHOLE)
        jitted_start = jax.jit(start)
        self.start = bind(jitted_start, mesh)
        self.state_shardings = bind(state_shardings, mesh)
        self.copy = bind(jax.jit(lambda state: list(map(jnp.copy, state))), mesh)
        self.update = bind(jax.jit(update, donate_argnums=0), mesh)
        self.measure = bind(jax.jit(measure, out_shardings=whole), mesh)


class Sharded:
    """Trains groups of one branch. See `trainer.Engine` for what the methods do."""

    count = 1

    def __init__(self, programs: ShardedPrograms, mesh: Mesh, shared: PyTree) -> None:
        self._programs, self._mesh, self._shared = programs, mesh, shared

    def state_shardings(self, series: Rows) -> list[Sharding]:
        """The shardings that `init` gives the state's arrays. A saved state is restored to them."""
        return self._programs.state_shardings(self.place_series(series), self._shared)

    def start(self, series: Rows) -> State:
        return self._programs.start(self.place_series(series), self._shared)

    def load(self, saved: Sequence[Sequence[Array]]) -> State:
        # On a CPU the arrays may be views of NumPy's memory, which cannot be donated.
        return self._programs.copy(list(saved[0]))

    def branch(self, states: State, group: BranchGroup) -> State:
        return self._programs.copy(states) if group.has_waiting_siblings else states

    def place_series(self, series: Rows, branches: int = 1, *, after_stops: bool = False) -> PyTree:
        return devices.replicated(series[0].tree(), self._mesh)

    def advance(
        self, states: State, series: PyTree, series_start: int, steps: range, block: Block | None
    ) -> State:
        jax.block_until_ready(states)
        for index in steps:
            batch = () if block is None else (block.batch(index),)
            at = np.array([index, series_start], np.int32)
            states = self._programs.update(states, series, at, batch, self._shared)
        return states

    def measure(self, states: State, lanes: int) -> Rows:
        return Rows.of(self._programs.measure(states, self._shared))

    def to_save(self, states: State, lanes: np.ndarray) -> list[Array]:
        return list(states)
