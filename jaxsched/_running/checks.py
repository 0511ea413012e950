"""Mistakes in a study's three functions, found before any training."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval

from jaxsched._core import PyTree, is_key, is_record

_BUILD_IT_IN_STEP = (
    "Build the optimizer inside step, from its values. For one that is kept, as in a TrainState,"
    " use optax.inject_hyperparams and set the rate in step with optax.tree_utils.tree_set."
)


def first_state(init: Callable[..., Any], step: Any, values: PyTree, *shared: PyTree) -> PyTree:
    """As in `lax.scan`, a Python number in the state takes the dtype that `step` gives it."""

    def after(state: PyTree) -> PyTree:
        new = step.eval_shape(state, values, np.int32(0), *shared)
        if difference := _first_difference(jax.tree.structure(state), jax.tree.structure(new)):
            raise TypeError(
                f"study: step must return a state of the structure that init gives. {difference}"
            )
        return new

    def settled(old: jax.Array, new: jax.ShapeDtypeStruct) -> jax.Array:
        is_weak = not is_key(old) and jax.typeof(old).weak_type
        return jnp.asarray(old, jnp.result_type(old, new.dtype) if is_weak else None)

    state = init(values, *shared)
    if not jax.tree.leaves(state):
        raise TypeError(f"study: init returned {state!r}: return the state that step goes on from.")
    state = jax.tree.map(settled, state, after(state))
    pairs = zip(jax.tree.leaves_with_path(state), jax.tree.leaves(after(state)), strict=True)
    for (path, old), new in pairs:
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            raise TypeError(
                f"study: step turns state{jax.tree_util.keystr(path)} from"
                f" {old.dtype}{list(old.shape)} into {new.dtype}{list(new.shape)}: have init give"
                " it the dtype and shape that step keeps."
            )
    return state


def _first_difference(given: jax.tree_util.PyTreeDef, returned: jax.tree_util.PyTreeDef) -> str:
    if given == returned:
        return ""
    ours, theirs = given.node_data(), returned.node_data()
    if ours == theirs and len(given.children()) == len(returned.children()):
        return next(filter(None, map(_first_difference, given.children(), returned.children())))
    if ours and theirs and ours[0] is theirs[0] and ours[0] not in (dict, list, tuple):
        return f"It changed a static field of {ours[0].__name__}. {_BUILD_IT_IN_STEP}"
    return f"It was given {given!s:.300}, and returned {returned!s:.300}."


def traced_with_values(trace: Callable[..., jax.stages.Traced], run: PyTree) -> jax.stages.Traced:
    """`trace(first values, values, index)`, with a warning if `step` ignores a schedule."""
    rate = np.zeros((), jax.dtypes.result_type(float))
    values = jax.tree.map(lambda part: rate if is_record(part) else part, run, is_leaf=is_record)
    program = trace(values, values, np.int32(0))
    jaxpr, parts = program.jaxpr.jaxpr, jax.tree.leaves_with_path(run, is_leaf=is_record)
    _, is_used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    of_step = is_used[len(jaxpr.invars) - len(jax.tree.leaves(program.args_info)) + len(parts) :]
    for (path, part), used in zip(parts, of_step, strict=False):
        if is_record(part) and not used:
            warnings.warn(
                f"study: values{jax.tree_util.keystr(path)} has no effect on step, so no run"
                f" follows that schedule. {_BUILD_IT_IN_STEP}",
                stacklevel=3,
            )
    return program
