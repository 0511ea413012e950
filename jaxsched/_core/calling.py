"""From a user's step to a compiled call. Op by op, an eager call would be many times slower."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.errors import brief
from jaxsched._core.kinds import Choice, Flag, is_traced
from jaxsched._core.numbers import is_real
from jaxsched._core.packing import Layout, pack
from jaxsched._core.position import EXACT_BELOW, Position


def as_steps(step: Any, caller: str) -> Position | jax.Array | np.int32:
    """Steps in a form that crosses a `jit` boundary without wrapping or rounding."""
    if type(step) is int and abs(step) < EXACT_BELOW:
        return np.int32(step)
    if isinstance(step, list | tuple | range):
        step = jnp.asarray(step) if is_traced(step) else np.asarray(step)
    if not is_real(step):
        raise TypeError(f"{caller}: step={brief(step)} is not a number or an array of numbers.")
    if isinstance(step, jax.Array):
        return step
    steps = np.asarray(step, np.float64)
    if not np.isfinite(steps).all():
        raise ValueError(f"{caller}: step={brief(step)} is not finite: give a finite step.")
    return Position.on_host(np.maximum(steps, 0))


def call(schedule: Any, step: Position | jax.Array | np.int32) -> jax.Array:
    if isinstance(step, np.int32):  # logging a rate: passing the leaves one by one would dominate
        if "_packed" not in vars(schedule) and not is_traced(schedule):
            vars(schedule)["_packed"] = Layout.of(schedule), pack(schedule)
        if "_packed" in vars(schedule):
            layout, numbers = vars(schedule)["_packed"]
            return _packed_call(layout)(numbers.view(), step)
    return _call(fresh_views(schedule), step)


def forget_traces() -> None:
    """A user's formula or function may read globals that have changed since it was traced."""
    _packed_call.cache_clear()
    for jitted in (_call, call_batch):
        jitted.clear_cache()  # type: ignore[attr-defined]


@jax.jit
def call_batch(batch: Any, steps: Position | jax.Array) -> jax.Array:
    return jax.vmap(lambda schedule: _call(schedule, steps))(batch)


def fresh_views(tree: Any) -> Any:
    """JAX caches a NumPy constant's float32 form by identity, and reuses it once x64 is on."""
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


@functools.lru_cache(maxsize=256)
def _packed_call(layout: Layout) -> Callable[..., jax.Array]:
    return jax.jit(lambda numbers, step: _call(layout.unpack(numbers), step))


@jax.jit
def _call(schedule: Any, step: Position | jax.Array) -> jax.Array:
    schedule._require_single()
    choices = [n for n, f in schedule._fields.items() if isinstance(f.kind, Choice | Flag)]
    if not choices or jax.tree.leaves(step)[0].size == 1:
        return _value(schedule, step)

    # Over many steps, the options that `where` drops cost too much. A real branch around the whole
    # formula leaves one fused loop in each arm; a branch inside it would store every intermediate.
    name = choices[0]
    kind = schedule._fields[name].kind

    def with_option(option: Any) -> jax.Array:
        return _value(schedule._from_leaves(schedule._leaves | {name: kind.encode(option)}), step)

    arms = [functools.partial(with_option, option) for option in kind.options]
    return jax.lax.switch(kind.operand(schedule._leaves[name]).index, arms)


def _value(schedule: Any, step: Position | jax.Array) -> jax.Array:
    if isinstance(step, Position):
        return schedule._at(step)
    value = schedule._at(Position.of(jnp.where(step < 0, 0, step)))
    # Every comparison with NaN is false, which would pick some branch and look like a rate.
    return jnp.where(jnp.isnan(step), jnp.nan, value)
