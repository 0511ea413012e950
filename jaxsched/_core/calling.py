"""From `schedule(step)` to a compiled call of its formula.

Every call goes through `jit`, because running a formula operation by operation would be many times
slower.
"""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from jaxsched._core.arrays import (
    Array,
    PyTree,
    at_working_precision,
    fresh_views,
    is_real,
    is_traced,
    with_gradient_of,
)
from jaxsched._core.batches import require_single
from jaxsched._core.children import Child, Children
from jaxsched._core.errors import brief
from jaxsched._core.exact.interpreter import exactly
from jaxsched._core.exact.markers import as_position
from jaxsched._core.exact.positions import EXACT_BELOW, Position, to_float
from jaxsched._core.fields.choices import Choice, Flag
from jaxsched._core.fields.kinds import FieldValue, Leaves, OrNone
from jaxsched._core.stored import Packing, pack
from jaxsched._core.structure import (
    BoundField,
    RecordBase,
    count_of,
    from_leaves,
    is_record,
    nested_fields,
    own_fields,
    view_of,
)

_StepArray: TypeAlias = Position | jax.Array

_MANY_STEPS = 2**15  # from this many steps on, a faster loop is worth a longer compile

# The value of this context is part of the key of each of JAX's caches. Sweeps give it a new value
# on every call, so that a user's function is traced again and sees the globals as they are now.
TRACE_CONTEXT = jax.make_user_context()


def call_schedule(schedule: RecordBase, step: object) -> jax.Array:
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        with jax.disable_jit(False):  # exact arithmetic needs a trace
            return call_schedule(schedule, step)
    if TRACE_CONTEXT.value is not None and _is_built_in(schedule):
        with TRACE_CONTEXT(None):  # our formulas read no globals, so their traces stay valid
            return call_schedule(schedule, step)
    if type(step) is int and abs(step) < EXACT_BELOW and (packed := _packed(schedule)):
        return _packed_call(packed[0])(packed[1].view(), np.int32(step))
    steps = _as_steps(step, type(schedule).__name__)
    return (_at_steps if _shape(steps) else _at_step)(fresh_views(schedule), steps)


def call_batch(batch: RecordBase, steps: object) -> jax.Array:
    """The values of every schedule of a batch, of shape `[batch, *steps.shape]`."""
    with jax.disable_jit(False):
        return _batch_at_steps(fresh_views(batch), _as_steps(steps, "evaluate"))


def _is_built_in(schedule: RecordBase) -> bool:
    """Whether no code of the user's runs in the schedule, at any depth."""
    inner = (child for bound in nested_fields(schedule) for child in bound.children.values())
    return all(
        is_record(x) and type(x).__module__.startswith("jaxsched.") for x in (schedule, *inner)
    )


def _as_steps(step: Any, caller: str) -> _StepArray:
    """Steps in a form that crosses a `jit` boundary without wrapping or rounding."""
    if isinstance(step, Position):
        return step
    if isinstance(step, list | tuple | range):
        step = jnp.asarray(step) if is_traced(step) else np.asarray(step)
    if not is_real(step):
        raise TypeError(f"{caller}: step={brief(step)} is not a number or an array of numbers.")
    if isinstance(step, jax.core.Tracer) and jnp.issubdtype(step.dtype, jnp.floating):
        return as_position(step)  # inside another formula, this recovers the exact step
    if isinstance(step, jax.Array):
        return step
    steps = np.asarray(step, np.float64)
    if not np.isfinite(steps).all():
        raise ValueError(f"{caller}: step={brief(step)} is not finite: give a finite step.")
    return Position.on_host(steps)


def _shape(steps: _StepArray) -> tuple[int, ...]:
    return (steps.whole if isinstance(steps, Position) else steps).shape


def _packed(schedule: RecordBase) -> tuple[Packing, np.ndarray] | None:
    """The schedule's leaves as one array, cached on it, or None if it is traced.

    Each argument of a jitted function costs microseconds. That would be most of the time of
    `float(schedule(step))`, which people call at every step to log the rate.
    """
    if "_packed" not in vars(schedule):
        concrete = not is_traced(schedule)
        vars(schedule)["_packed"] = (Packing.of(schedule), pack(schedule)) if concrete else None
    return vars(schedule)["_packed"]


@functools.lru_cache(maxsize=256)
def _packed_call(layout: Packing) -> Callable[[np.ndarray, np.int32], jax.Array]:
    return jax.jit(lambda numbers, step: _at_step(layout.unpack(numbers), step))


@jax.jit
def _at_step(schedule: RecordBase, step: _StepArray) -> jax.Array:
    return _value_at(schedule, step)


@jax.jit
def _batch_at_steps(batch: RecordBase, steps: _StepArray) -> jax.Array:
    return jax.vmap(lambda schedule: _map_over_steps(steps, schedule))(batch)


@jax.jit
def _at_steps(schedule: RecordBase, steps: _StepArray) -> jax.Array:
    # `jnp.where` computes every option at every step, which is costly for many steps. So branch
    # once around the whole formula. Each branch is then one fused loop, whereas a branch inside the
    # formula would make XLA store every intermediate array.
    cases, index = _special_cases(schedule) if np.prod(_shape(steps)) >= _MANY_STEPS else ([], 0)
    branches = [functools.partial(_map_over_steps, steps, case) for case in cases or [schedule]]
    return jax.lax.switch(index, branches) if cases else branches[0]()


def _special_cases(schedule: RecordBase) -> tuple[list[RecordBase], jax.Array | int]:
    """Copies of the schedule that compile to simpler loops, and the index of the one that applies.

    There is a copy for each option of its first choice. If it has no choice, there is one with the
    warmup and one with a constant warmup of 0, which XLA can remove.
    """

    def having(name: str, leaves: Leaves) -> RecordBase:
        return from_leaves(type(schedule), schedule._leaves | {name: leaves})

    for bound in own_fields(schedule):
        if isinstance(kind := bound.field.kind, Choice | Flag):
            cases = [having(bound.field.name, kind.encode(option)) for option in kind.options]
            return cases, kind.index(bound.leaves)
    if (warmup := count_of(schedule, "warmup_steps")) is None:
        return [], 0
    leaves, zero = schedule._leaves["warmup_steps"], Position(jnp.int32(0), to_float(0))
    zero = zero._replace(rest=with_gradient_of(warmup.rest, zero.rest))
    without = having("warmup_steps", zero if leaves is warmup else leaves._replace(number=zero))
    return [schedule, without], jnp.int32(to_float(warmup) == 0)


def _map_over_steps(steps: _StepArray, schedule: RecordBase) -> jax.Array:
    """A formula is written for one step, and mapped over the rest."""
    mapped = _value_at
    for _ in _shape(steps):
        mapped = jax.vmap(mapped, in_axes=(None, 0))
    first = jax.tree.leaves(steps)[0]
    sharding = jax.typeof(first).sharding
    if not (isinstance(sharding, NamedSharding) and any(sharding.spec)):
        return mapped(schedule, steps)
    # On explicit mesh axes, JAX would ask each table look-up how its result is sharded.
    with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
        values = jax.sharding.auto_axes(mapped, out_sharding=sharding)(schedule, steps)
    # Make the result depend on the steps, or a constant schedule's would not be on their devices.
    return jnp.where(first == first, values, jnp.nan)


def _value_at(schedule: RecordBase, step: Position | jax.Array) -> jax.Array:
    """The formula's value at one step.

    A formula may use Python's `if` on its choices, flags and optional fields. So it is traced once
    for each combination of them, and `jnp.where` keeps the one that the schedule has.
    """
    schedule, step = at_working_precision((require_single(schedule), step))
    if isinstance(step, Position) or not jnp.issubdtype(step.dtype, jnp.signedinteger):
        given = step if isinstance(step, Position) else Position.of(step)
        position = jax.tree.map(lambda part: jnp.where(to_float(given) < 0, 0, part), given)
    else:
        position = Position.of(jnp.maximum(step, 0))

    options = {p.field.name: found for p in own_fields(schedule) if (found := _options(p))}
    value = to_float(jnp.nan)  # stays if a stored choice is none of the options
    for combination in itertools.product(*options.values()):
        chosen = {name: option for name, (option, _) in zip(options, combination, strict=True)}
        active = functools.reduce(operator.and_, (holds for _, holds in combination), True)
        guarded, at = _without_gradient_unless(active, (schedule, position))
        result = exactly(_formula_view(guarded, chosen).formula, at)  # type: ignore[attr-defined]
        result = jnp.broadcast_to(to_float(result), ())
        value = result if active is True else jnp.where(active, result, value)
    # A NaN step must give NaN. Its comparisons are all false, so it would pick some valid rate.
    return jnp.where(jnp.isnan(position.rest), jnp.nan, value)


def _options(bound: BoundField) -> list[tuple[object, Array]]:
    """The Python values that a formula may find in a field, each with the condition for it.

    In an optional field, `...` stands for any number.
    """
    kind, leaves = bound.field.kind, bound.leaves
    if bound.field.traced or not is_traced(leaves):
        return []
    if isinstance(kind, Choice | Flag):
        return [(option, leaves == kind.encode(option)) for option in kind.options]
    return [(None, ~leaves.present), (..., leaves.present)] if isinstance(kind, OrNone) else []


def _without_gradient_unless(active: bool | Array, tree: PyTree) -> PyTree:
    """Block gradients through an option that is not chosen, because it may be infinite or NaN."""
    if active is True:
        return tree
    return jax.tree.map(
        lambda leaf: (
            jnp.where(active, leaf, jax.lax.stop_gradient(leaf)) if is_traced(leaf) else leaf
        ),
        tree,
    )


def _formula_view(schedule: RecordBase, chosen: dict[str, object]) -> RecordBase:
    """The schedule as its formula sees it: numbers as arrays, and `chosen` as Python values."""

    def read(name: str) -> FieldValue:
        kind, leaves = schedule._fields[name].kind, schedule._leaves[name]
        if isinstance(kind, OrNone) and chosen.get(name) is ...:
            return kind.inner.decode(leaves.number)
        if name in chosen:
            return chosen[name]
        # A plain function stays wrapped, so that it gets its steps as optax would give them.
        holds_children = isinstance(kind, Child) or type(kind) is Children
        return leaves if holds_children else kind.decode(leaves)

    return view_of(schedule, read)
