"""Running a class's `formula` for one step."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxsched._core.batches import require_single
from jaxsched._core.children import Child, Children
from jaxsched._core.choices import Choice, Flag
from jaxsched._core.exact import exactly
from jaxsched._core.kinds import OrNone, is_traced
from jaxsched._core.position import Position, at_working_precision, to_float
from jaxsched._core.structure import BoundField, own_fields, view_of

if TYPE_CHECKING:
    from jaxsched._core.schedule import Schedule


def value_at(schedule: Schedule, step: Position | jax.Array) -> jax.Array:
    """Trace the formula once for each combination of choices, and keep the one in force."""
    schedule, step = at_working_precision((require_single(schedule), step))
    if isinstance(step, Position) or not jnp.issubdtype(step.dtype, jnp.signedinteger):
        given = step if isinstance(step, Position) else Position.of(step)
        position = jax.tree.map(lambda part: jnp.where(to_float(given) < 0, 0, part), given)
    else:
        position = Position.of(jnp.maximum(step, 0))

    options = {p.field.name: found for p in own_fields(schedule) if (found := _options(p))}
    value = to_float(jnp.nan)  # stays if a stored choice is none of the options
    for combination in itertools.product(*options.values()):
        settled = {name: option for name, (option, _) in zip(options, combination, strict=True)}
        active = functools.reduce(operator.and_, (holds for _, holds in combination), True)
        shielded, at = _without_gradient_unless(active, (schedule, position))
        result = exactly(_view(shielded, settled).formula, at)
        result = jnp.broadcast_to(to_float(result), ())
        value = result if active is True else jnp.where(active, result, value)
    # Every comparison with NaN is false, which would pick some branch and look like a rate.
    return jnp.where(jnp.isnan(position.rest), jnp.nan, value)


def _options(place: BoundField) -> list[tuple[Any, Any]]:
    """The Python values that a formula may find in a field, each with the condition for it.

    In an optional field, `...` stands for any number.
    """
    kind, leaves = place.field.kind, place.leaves
    if place.field.traced or not is_traced(leaves):
        return []
    if isinstance(kind, Choice | Flag):
        return [(option, leaves == kind.encode(option)) for option in kind.options]
    return [(None, ~leaves.present), (..., leaves.present)] if isinstance(kind, OrNone) else []


def _without_gradient_unless(active: Any, tree: Any) -> Any:
    """A dropped option may be infinite or NaN, and `where` would pass that on to the gradient."""
    if active is True:
        return tree
    return jax.tree.map(
        lambda leaf: (
            jnp.where(active, leaf, jax.lax.stop_gradient(leaf)) if is_traced(leaf) else leaf
        ),
        tree,
    )


def _view(schedule: Schedule, settled: dict[str, Any]) -> Schedule:
    def read(name: str) -> Any:
        kind, leaves = schedule._fields[name].kind, schedule._leaves[name]
        if isinstance(kind, OrNone) and settled.get(name) is ...:
            return kind.inner.decode(leaves.number)
        if name in settled:
            return settled[name]
        # A plain function stays wrapped, so that it gets its steps as optax would give them.
        holds_children = isinstance(kind, Child) or type(kind) is Children
        return leaves if holds_children else kind.decode(leaves)

    return view_of(schedule, read)
