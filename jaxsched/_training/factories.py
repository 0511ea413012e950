"""What `scheduled` hands to an optimizer's factory, and the optimizers that it cannot serve."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsched._catalogue import Constant
from jaxsched._core import Schedule, as_schedule, is_real

_SKIPPING = (optax.MultiStepsState, optax.ConditionallyMaskState, optax.ConditionallyTransformState)


def unheld_among(arguments: Mapping[str, Any]) -> dict[str, Schedule]:
    """The arguments that run on the clock although they are no `Schedule`.

    Muon's second rate does even as a number, so that it cools down with the first.
    """
    found: dict[str, Schedule] = {}
    for name, given in arguments.items():
        if not isinstance(given, Schedule) and _is_function_of_the_step(given):
            found[name] = as_schedule(given, "scheduled", name)
        elif name == "adam_learning_rate" and is_real(given) and not np.ndim(given):
            found[name] = Constant(given)
    return found


def _is_function_of_the_step(given: Any) -> bool:
    """Whether it makes one float of an integer. A mask, a dtype or an initializer does not."""
    if not callable(given) or isinstance(given, type):
        return False
    try:
        result = jax.eval_shape(lambda step: given(step), jnp.int32(0))
    except Exception:  # it takes something else, such as parameters
        return False
    return getattr(result, "shape", None) == () and jnp.issubdtype(result.dtype, jnp.floating)


def argument(given: Any, value: jax.Array) -> Any:
    """What the factory gets in place of `given`."""
    # Weakly typed like a Python float, so that bfloat16 moments and updates are not promoted.
    number = jax.lax.full_like(0.0, value)
    if isinstance(given, Schedule) or not callable(given):
        return number

    # It stays a function, because optax keeps a count for one, which checkpoints hold.
    def on_our_clock(count: Any) -> Any:
        is_step = is_real(count) and jnp.issubdtype(jnp.result_type(count), jnp.integer)
        return number if is_step else given(count)

    return on_our_clock


def check_inner_state(init: Callable[[Any], Any], values: Mapping[str, jax.Array]) -> None:
    traced, state = jax.make_jaxpr(init, return_shape=True)(values)
    # An optimizer that copies a value into its state would ignore the schedule from then on.
    for name, variable in zip(sorted(values), traced.jaxpr.invars, strict=True):
        derived = {id(variable)}
        for equation in traced.jaxpr.eqns:
            if derived.intersection(map(id, equation.invars)):
                derived.update(map(id, equation.outvars))
        if derived.intersection(map(id, traced.jaxpr.outvars)):
            raise TypeError(
                f"scheduled: this optimizer keeps its first {name} in its state, so a schedule"
                " would have no effect. Pass the factory without inject_hyperparams, or a number."
            )
    for part in jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, _SKIPPING)):
        if isinstance(part, _SKIPPING):
            warnings.warn(
                f"scheduled: the factory's optimizer has a {type(part).__name__}, so it skips"
                " updates, but the schedule's clock counts every call. Put that wrapper outside:"
                " optax.MultiSteps(jaxsched.scheduled(optax.adamw, schedule), k).",
                stacklevel=3,
            )
