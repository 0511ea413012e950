"""From `schedule(step)` to a compiled call. Op by op, an eager call would be many times slower."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxsched._core.choices import Choice, Flag
from jaxsched._core.errors import brief
from jaxsched._core.exact import as_position
from jaxsched._core.formulas import value_at
from jaxsched._core.kinds import fresh_views, is_traced, with_gradient_of
from jaxsched._core.numbers import is_real
from jaxsched._core.packing import Packing, pack
from jaxsched._core.position import EXACT_BELOW, Position, to_float
from jaxsched._core.record import Record
from jaxsched._core.structure import count_of, from_leaves, own_fields

if TYPE_CHECKING:
    from jaxsched._core.schedule import Schedule

_StepArray: TypeAlias = Position | jax.Array

_MANY_STEPS = 2**15  # from here on, a faster loop is worth a longer compile


def call_schedule(schedule: Schedule, step: Any) -> jax.Array:
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        with jax.disable_jit(False):  # exact arithmetic needs a trace
            return call_schedule(schedule, step)
    if type(step) is int and abs(step) < EXACT_BELOW and (packed := _packed(schedule)):
        return _packed_call(packed[0])(packed[1].view(), np.int32(step))
    steps = _as_steps(step, type(schedule).__name__)
    return (_at_steps if _shape(steps) else _at_step)(fresh_views(schedule), steps)


def call_batch(batch: Record, steps: Any) -> jax.Array:
    with jax.disable_jit(False):
        return _batch_at_steps(fresh_views(batch), _as_steps(steps, "evaluate"))


def forget_traces() -> None:
    """A user's formula or function may read globals that have changed since it was traced."""
    _packed_call.cache_clear()
    for jitted in (_at_step, _at_steps, _batch_at_steps):
        jitted.clear_cache()  # type: ignore[attr-defined]


def _as_steps(step: Any, caller: str) -> _StepArray:
    """Steps in a form that crosses a `jit` boundary without wrapping or rounding."""
    if isinstance(step, Position):
        return step
    if isinstance(step, list | tuple | range):
        step = jnp.asarray(step) if is_traced(step) else np.asarray(step)
    if not is_real(step):
        raise TypeError(f"{caller}: step={brief(step)} is not a number or an array of numbers.")
    if isinstance(step, jax.core.Tracer) and jnp.issubdtype(step.dtype, jnp.floating):
        return as_position(step)  # in another schedule's formula, it has more digits than it shows
    if isinstance(step, jax.Array):
        return step
    steps = np.asarray(step, np.float64)
    if not np.isfinite(steps).all():
        raise ValueError(f"{caller}: step={brief(step)} is not finite: give a finite step.")
    return Position.on_host(steps)


def _shape(steps: _StepArray) -> tuple[int, ...]:
    return (steps.whole if isinstance(steps, Position) else steps).shape


def _packed(schedule: Schedule) -> tuple[Packing, np.ndarray] | None:
    """For logging a rate at each step, where passing the leaves one by one would dominate."""
    if "_packed" not in vars(schedule):
        concrete = not is_traced(schedule)
        vars(schedule)["_packed"] = (Packing.of(schedule), pack(schedule)) if concrete else None
    return vars(schedule)["_packed"]


@functools.lru_cache(maxsize=256)
def _packed_call(layout: Packing) -> Callable[[np.ndarray, np.int32], jax.Array]:
    return jax.jit(lambda numbers, step: _at_step(layout.unpack(numbers), step))


_at_step = jax.jit(value_at)


@jax.jit
def _batch_at_steps(batch: Schedule, steps: _StepArray) -> jax.Array:
    return jax.vmap(lambda schedule: _over(steps, schedule))(batch)


@jax.jit
def _at_steps(schedule: Schedule, steps: _StepArray) -> jax.Array:
    # Over many steps, what `where` drops costs too much. A real branch around the whole formula
    # leaves one fused loop in each arm; a branch inside it would store every intermediate.
    cases, index = _special_cases(schedule) if np.prod(_shape(steps)) >= _MANY_STEPS else ([], 0)
    arms = [functools.partial(_over, steps, case) for case in cases or [schedule]]
    return jax.lax.switch(index, arms) if cases else arms[0]()


def _special_cases(schedule: Schedule) -> tuple[list[Schedule], jax.Array | int]:
    """Copies with the first choice settled, or else with and without a warmup, and which holds."""

    def having(name: str, leaves: Any) -> Schedule:
        return from_leaves(type(schedule), schedule._leaves | {name: leaves})

    for place in own_fields(schedule):
        if isinstance(kind := place.field.kind, Choice | Flag):
            cases = [having(place.field.name, kind.encode(option)) for option in kind.options]
            return cases, kind.index(place.leaves)
    if (warmup := count_of(schedule, "warmup_steps")) is None:
        return [], 0
    leaves, zero = schedule._leaves["warmup_steps"], Position(jnp.int32(0), to_float(0))
    zero = zero._replace(rest=with_gradient_of(warmup.rest, zero.rest))
    without = having("warmup_steps", zero if leaves is warmup else leaves._replace(number=zero))
    return [schedule, without], jnp.int32(to_float(warmup) == 0)


def _over(steps: _StepArray, schedule: Schedule) -> jax.Array:
    """A formula is written for one step, and mapped over the rest."""
    mapped = value_at
    for _ in _shape(steps):
        mapped = jax.vmap(mapped, in_axes=(None, 0))
    first = jax.tree.leaves(steps)[0]
    sharding = jax.typeof(first).sharding
    if not (isinstance(sharding, NamedSharding) and any(sharding.spec)):
        return mapped(schedule, steps)
    # On explicit mesh axes, JAX would ask each table look-up how its result is sharded.
    with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
        values = jax.sharding.auto_axes(mapped, out_sharding=sharding)(schedule, steps)
    return jnp.where(first == first, values, jnp.nan)  # or a constant would not know its devices
