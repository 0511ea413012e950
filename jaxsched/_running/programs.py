"""The user's three functions, compiled for lanes that lie side by side on all devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxsched._running.checks import first_state
from jaxsched._running.devices import AXIS, on_each_device, readable


class Series(NamedTuple):
    """In place of a schedule: its values at the next steps."""

    values: Any


def values_at(run: Any, offset: Any) -> Any:
    def is_series(part: Any) -> bool:
        return isinstance(part, Series)

    return jax.tree.map(lambda x: x.values[offset] if is_series(x) else x, run, is_leaf=is_series)


class Programs(NamedTuple):
    """The states are a buffer of fixed size. A call may use only the first lanes of a device."""

    one_run: Any  # (first values, values, index, *shared): all three, to be traced and never run
    start: Any  # (runs, shared) -> states
    regroup: Any  # (states, the row that each row is to take) -> states
    advance: Any  # (states, runs, start, stop, shared) -> states
    measure: Any  # (states, width, shared) -> measurements


@functools.lru_cache(maxsize=8)
def programs_for(
    init: Callable[..., Any], step: Callable[..., Any], measure: Callable[..., Any], mesh: Mesh
) -> Programs:
    step, measure = jax.jit(step), jax.jit(measure)  # so that another width is no new trace
    init = jax.jit(functools.partial(first_state, init, step))

    def one_run(first: Any, values: Any, index: jax.Array, *shared: Any) -> Any:
        state = step(init(first, *shared), values, index, *shared)
        return measure(state, *shared), state

    def start(runs: Any, shared: tuple[Any, ...]) -> Any:
        return jax.vmap(lambda run: init(values_at(run, 0), *shared))(runs)

    def advance(lanes: tuple[Any, Any], common: tuple[Any, ...]) -> Any:
        (states, runs), (first, stop, shared) = lanes, common

        def train(state: Any, run: Any) -> Any:
            def update(index: jax.Array, state: Any) -> Any:
                return step(state, values_at(run, index - first), index, *shared)

            return jax.lax.fori_loop(first, stop, update, state)

        width = len(jax.tree.leaves(runs)[0])
        trained = jax.vmap(train)(_first_rows(states, width), runs)
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=0, axis=0)
        return jax.tree.map(put, states, trained)

    def advance_all(states: Any, runs: Any, *common: Any) -> Any:
        return on_each_device(advance, mesh)((states, runs), common)

    def measure_all(states: Any, width: int, shared: tuple[Any, ...]) -> Any:
        def measure_own(states: Any, shared: tuple[Any, ...]) -> Any:
            return jax.vmap(lambda state: measure(state, *shared))(_first_rows(states, width))

        return on_each_device(measure_own, mesh)(states, shared)

    return Programs(
        one_run=jax.jit(one_run),
        start=jax.jit(on_each_device(start, mesh)),
        regroup=jax.jit(on_each_device(functools.partial(_regroup, devices=mesh.size), mesh)),
        advance=jax.jit(advance_all, donate_argnums=0),
        measure=jax.jit(measure_all, static_argnums=1, out_shardings=readable(mesh)),
    )


def _first_rows(states: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[:count], states)


def _regroup(states: Any, sources: jax.Array, *, devices: int) -> Any:
    """The states pass round a ring. Plain indexing would gather all of them on every device."""
    device = jax.lax.axis_index(AXIS)
    own = sources.reshape(devices, -1)[device]
    holders, rows = jnp.divmod(own, jnp.int32(len(own)))
    ring = [(index, (index + 1) % devices) for index in range(devices)]

    def pass_on(turn: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        passing = jax.lax.ppermute(carry[0], AXIS, ring)
        is_here = holders == (device - turn) % devices
        choose = jax.vmap(jax.lax.select)
        return passing, jax.tree.map(lambda x, y: choose(is_here, x[rows], y), passing, carry[1])

    taken = jax.tree.map(lambda leaf: leaf[rows], states)
    return jax.lax.fori_loop(jnp.int32(1), jnp.int32(devices), pass_on, (states, taken))[1]
