"""Running a user's `formula`, which sees float arrays and plain Python choices."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxsched._core.kinds import Maybe, is_traced
from jaxsched._core.operands import Chosen
from jaxsched._core.position import Position, gap, to_float


def run_plain_formula(operands: Any, step: Position) -> jax.Array:
    """Trace the formula once for each combination of choices, and switch between them."""

    def run(settled: dict[str, Any], pending: list[str]) -> jax.Array:
        if not pending:
            return _call(operands, settled, step)
        name, *later = pending
        options, index = _alternatives(operands, name)
        branches = [functools.partial(run, {**settled, name: option}, later) for option in options]
        return jax.lax.switch(index, branches) if is_traced(index) else branches[int(index)]()

    return run({}, list(operands._fields))


def _alternatives(operands: Any, name: str) -> tuple[tuple[Any, ...], Any]:
    operand = getattr(operands, name)
    if isinstance(operand, Chosen):
        return operand.options, operand.index
    if isinstance(operands._fields[name].kind, Maybe):
        present, number = operand
        return (None, number), present.astype(jnp.int32)
    return (operand,), 0


def _call(operands: Any, fields: dict[str, Any], step: Position) -> jax.Array:
    # Floats, because `step**2` in int32 wraps silently at step 46,341.
    view, plain_step = operands._from_leaves(operands._leaves), to_float(step)
    for name, value in fields.items():
        if isinstance(value, Position):
            plain_step = _keep_order(plain_step, step, value)
            value = to_float(value)
        vars(view)[name] = value
    return jnp.broadcast_to(to_float(view.formula(plain_step)), plain_step.shape)


def _keep_order(rounded: jax.Array, step: Position, count: Position) -> jax.Array:
    """Move a step that has rounded onto a count one float aside, so that it compares exactly."""
    side, fixed = jax.lax.stop_gradient((gap(step, count), rounded))
    nudge = jnp.nextafter(fixed, jnp.where(side < 0, -jnp.inf, jnp.inf)) - fixed
    return rounded + jnp.where((side != 0) & (fixed == to_float(count)), nudge, 0)
