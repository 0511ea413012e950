"""Decisions on numbers that may be traced: in Python where they are known, else in the trace."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxsched._catalogue import Constant, Join
from jaxsched._core import Schedule, Steps, as_signed_count, exactly, is_traced, to_float

_NEVER = 1e30  # a step that no run reaches


def known(condition: Any) -> bool:
    """Whether the condition is true whatever the tracers hold."""
    return not is_traced(condition) and bool(condition)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` that leaves known numbers as they are. In a trace, an absent number is NaN."""
    if not is_traced(condition):
        return if_true if condition else if_false
    return jnp.where(condition, *(jnp.nan if x is None else x for x in (if_true, if_false)))


def required(condition: Any, value: Any, error: str) -> Any:
    """`value` if the condition holds. Otherwise an error, or NaN in a trace, which cannot raise."""
    if not is_traced(condition) and not condition:
        raise ValueError(error)
    return choose(condition, value, None)


def exceeds(count: Any, other: Any) -> Any:
    """`count > other`, even where one is a traced int32 and the other does not fit in it."""
    if not is_traced((count, other)):
        return count > other
    positions = [jax.tree.map(jnp.asarray, Steps().encode(number)) for number in (count, other)]
    return exactly(lambda: operator.gt(*map(as_signed_count, positions)))


def whole_steps(count: Any, share: Any = 1) -> Any:
    """`share * count`, rounded down."""
    if not is_traced((count, share)):
        return math.floor(share * count)
    if known(share == 1):
        return count // 1
    product = jax.lax.stop_gradient(share * to_float(Steps().encode(count)))
    if product.dtype == jnp.float32:  # a whole product may have been rounded to the float below
        product = jnp.nextafter(product, jnp.inf)
    return jnp.floor(product)


def held_until(step: Any, value: Any, schedule: Schedule) -> Schedule:
    """`value` before `step`, then `schedule` from its start. A negative step counts as 0."""
    if known(step <= 0):
        return schedule
    return Join([Constant(value), schedule], boundaries=[choose(step < 0, 0, step)])


def constant_if(condition: Any, value: Any, otherwise: Schedule) -> Schedule:
    """`value` at every step where the condition holds, and the other schedule where it does not."""
    if known(condition):
        return Constant(value)
    return held_until(choose(condition, _NEVER, 0), value, otherwise)


def with_any_sign(build: Callable[..., Schedule], **values: Any) -> Schedule:
    """`build(**values)`, for a class that is linear in these values and refuses negative ones."""
    below = {name: -value if known(value < 0) else 0 for name, value in values.items()}
    above = {name: 0 if below[name] else value for name, value in values.items()}
    if not any(below.values()):
        return build(**values)
    if all(known(value == 0) for value in above.values()):
        return -build(**below)
    return build(**above) - build(**below)
