"""The user's three functions, compiled for lanes that lie side by side on all devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxsched._core import PyTree
from jaxsched._running.checks import first_state
from jaxsched._running.devices import AXIS, on_each_device, readable


class Series(NamedTuple):
    """In place of a schedule: its values at the next steps."""

    values: jax.Array


def values_at(run: PyTree, offset: int | jax.Array) -> PyTree:
    def is_series(part: object) -> bool:
        return isinstance(part, Series)

    return jax.tree.map(lambda x: x.values[offset] if is_series(x) else x, run, is_leaf=is_series)


class Programs(NamedTuple):
    """The states are a buffer of fixed size. A call may use only the first lanes of a device."""

    # (first values, values, index, *shared): all three functions, to be traced and never run
    one_run: jax.stages.Wrapped
    start: jax.stages.Wrapped  # (runs, shared) -> states
    regroup: jax.stages.Wrapped  # (states, the row that each row is to take) -> states
    advance: jax.stages.Wrapped  # (states, runs, start, stop, shared) -> states
    measure: jax.stages.Wrapped  # (states, width, shared) -> measurements


@functools.lru_cache(maxsize=8)
def programs_for(
    init: Callable[..., Any], step: Callable[..., Any], measure: Callable[..., Any], mesh: Mesh
) -> Programs:
    step, measure = jax.jit(step), jax.jit(measure)  # so that another width is no new trace
    init = jax.jit(functools.partial(first_state, init, step))

    def one_run(first: PyTree, values: PyTree, index: jax.Array, *shared: PyTree) -> PyTree:
        state = step(init(first, *shared), values, index, *shared)
        return measure(state, *shared), state

    def start(runs: PyTree, shared: tuple[PyTree, ...]) -> PyTree:
        return jax.vmap(lambda run: init(values_at(run, 0), *shared))(runs)

    def advance(lanes: tuple[PyTree, PyTree], common: tuple[Any, ...]) -> PyTree:
        (states, runs), (first, stop, shared) = lanes, common

        def train(state: PyTree, run: PyTree) -> PyTree:
            def update(index: jax.Array, state: PyTree) -> PyTree:
                return step(state, values_at(run, index - first), index, *shared)

            return jax.lax.fori_loop(first, stop, update, state)

        width = len(jax.tree.leaves(runs)[0])
        trained = jax.vmap(train)(_first_rows(states, width), runs)
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=0, axis=0)
        return jax.tree.map(put, states, trained)

    def advance_all(states: PyTree, runs: PyTree, *common: Any) -> PyTree:
        return on_each_device(advance, mesh)((states, runs), common)

    def measure_all(states: PyTree, width: int, shared: tuple[PyTree, ...]) -> PyTree:
        def measure_own(states: PyTree, shared: tuple[PyTree, ...]) -> PyTree:
            return jax.vmap(lambda state: measure(state, *shared))(_first_rows(states, width))

        return on_each_device(measure_own, mesh)(states, shared)

    return Programs(
        one_run=jax.jit(one_run),
        start=jax.jit(on_each_device(start, mesh)),
        regroup=jax.jit(on_each_device(functools.partial(_regroup, devices=mesh.size), mesh)),
        advance=jax.jit(advance_all, donate_argnums=0),
        measure=jax.jit(measure_all, static_argnums=1, out_shardings=readable(mesh)),
    )


def _first_rows(states: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[:count], states)


def _regroup(states: PyTree, sources: jax.Array, *, devices: int) -> PyTree:
    """The states pass round a ring. Plain indexing would gather all of them on every device."""
    device = jax.lax.axis_index(AXIS)
    own = sources.reshape(devices, -1)[device]
    holders, rows = jnp.divmod(own, jnp.int32(len(own)))
    ring = [(index, (index + 1) % devices) for index in range(devices)]

    def pass_on(turn: jax.Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        passing = jax.lax.ppermute(carry[0], AXIS, ring)
        is_here = holders == (device - turn) % devices
        choose = jax.vmap(jax.lax.select)
        return passing, jax.tree.map(lambda x, y: choose(is_here, x[rows], y), passing, carry[1])

    taken = jax.tree.map(lambda leaf: leaf[rows], states)
    return jax.lax.fori_loop(jnp.int32(1), jnp.int32(devices), pass_on, (states, taken))[1]
