"""Checking and branching on a constructor's arguments, which may be JAX tracers.

With concrete numbers, the helpers here decide in Python. The result is then the simplest schedule,
and a bad setting raises an error. With tracers they leave the decision to `jnp.where`, and a bad
setting gives NaN, because a trace cannot raise.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import Constant, Join
from jaxsched._core import (
    Number,
    Real,
    Schedule,
    Steps,
    as_signed_count,
    exactly,
    is_traced,
    kind_of,
    to_float,
)

_Arguments = ParamSpec("_Arguments")
_Choice = TypeVar("_Choice", bound=Number | None)
_Condition: TypeAlias = bool | np.bool_ | np.ndarray | jax.Array

_NEVER = 1e30  # a step that no run reaches


def checked(constructor: Callable[_Arguments, Schedule]) -> Callable[_Arguments, Schedule]:
    """Check each argument by its annotation, as a schedule checks its fields.

    The schedule that the constructor builds would check them too, but its errors would name its
    own class and fields, and not the function and the argument that the user wrote.
    """
    caller, signature = constructor.__name__, inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Schedule:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise TypeError(f"{caller}: {error}. Its arguments are {names}.") from None
        for name, given in bound.arguments.items():
            annotation = signature.parameters[name].annotation
            bound.arguments[name] = check_argument(annotation, given, caller, name)
        return constructor(*bound.args, **bound.kwargs)

    return construct


def check_argument(annotation: object, given: object, caller: str, name: str) -> Any:
    """`given` as a Python value or a tracer. Raises unless a field so annotated would take it."""
    kind = kind_of(annotation)
    accepted = given if kind is None else kind.accept_as(name, given, caller)
    # The constructors multiply values, which would lose digits in bfloat16 and overflow in int32.
    # So a traced value becomes a float. A traced count keeps its dtype, in order to stay exact.
    if isinstance(kind, Real) and not isinstance(kind, Steps) and is_traced(accepted):
        return to_float(jnp.asarray(accepted))
    return accepted


def known(condition: _Condition) -> bool:
    """Whether the condition is concrete and true. For a traced condition this is always False."""
    return not is_traced(condition) and bool(condition)


def choose(condition: _Condition, if_true: _Choice, if_false: _Choice) -> _Choice | jax.Array:
    """A Python `if` for a concrete condition, and `jnp.where` for a traced one.

    In a trace None becomes NaN, which is how an optional field is marked as absent there.
    """
    if not is_traced(condition):
        return if_true if condition else if_false
    return jnp.where(
        condition,
        math.nan if if_true is None else if_true,
        math.nan if if_false is None else if_false,
    )


def required(condition: _Condition, value: Number, error: str) -> Number:
    """`value` if the condition holds. Otherwise raise `error`, or give NaN in a trace."""
    if not is_traced(condition) and not condition:
        raise ValueError(error)
    return choose(condition, value, math.nan)


def exceeds(count: Number, other: Number) -> _Condition:
    """`count > other`, even if one is a traced int32 and the other is too large for an int32."""
    if not is_traced((count, other)):
        return count > other
    positions = [jax.tree.map(jnp.asarray, Steps().encode(number)) for number in (count, other)]
    return exactly(lambda: operator.gt(*map(as_signed_count, positions)))


def whole_steps(count: Number, fraction: Number = 1) -> Number:
    """`fraction * count`, rounded down."""
    if not is_traced((count, fraction)):
        return math.floor(fraction * count)
    if known(fraction == 1):
        return count // 1  # type: ignore[operator]  # `np.number` includes complex numbers
    product = jax.lax.stop_gradient(fraction * to_float(Steps().encode(count)))
    if product.dtype == jnp.float32:
        # In float32, a product that should be whole can come out as the float just below. Moving
        # up by one float keeps `floor` from then losing a whole step.
        product = jnp.nextafter(product, jnp.inf)
    return jnp.floor(product)


def held_until(step: Number, value: Number, schedule: Schedule) -> Schedule:
    """`value` before `step`, then `schedule` from its start. A negative step counts as 0."""
    if known(step <= 0):
        return schedule
    return Join([Constant(value), schedule], boundaries=[choose(step < 0, 0, step)])


def constant_if(condition: _Condition, value: Number, otherwise: Schedule) -> Schedule:
    """`Constant(value)` if the condition is true, and else the schedule `otherwise`."""
    if known(condition):
        return Constant(value)
    # A trace cannot choose a class. So join the two, and switch either never or at once.
    return held_until(choose(condition, _NEVER, 0), value, otherwise)


def with_any_sign(build: Callable[..., Schedule], **values: Number) -> Schedule:
    """`build(**values)`, where `build` refuses negative values but optax allows them.

    The schedule must be linear in these values. It then equals the schedule of their positive
    parts minus the schedule of their negative parts.
    """
    negative = {name: -value if known(value < 0) else 0 for name, value in values.items()}
    positive = {name: 0 if negative[name] else value for name, value in values.items()}
    if not any(negative.values()):
        return build(**values)
    if all(known(value == 0) for value in positive.values()):
        return -build(**negative)
    return build(**positive) - build(**negative)
