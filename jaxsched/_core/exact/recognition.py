"""Finding the rule for an equation of a trace, and checking that this works on the installed JAX.

Primitives are matched by object, so renaming one cannot lose its rule. But `//`, `%`, `divmod` and
`searchsorted` are jitted functions, and a trace holds only their names and source files. If JAX
changed those, or built an operation from a primitive that has no rule, steps would silently be
rounded. So the operations that must be exact are traced once in each process, and any that is not
recognised is an error.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, primitives
from jax.sharding import AbstractMesh, AxisType

from jaxsched._core.exact import markers, rules
from jaxsched._core.exact.positions import Position
from jaxsched._core.exact.rules import Rule

_JAX_FOLDER = str(Path(jax.__file__).parent / "_src")
_MARKERS_FILE = inspect.unwrap(markers.as_count).__code__.co_filename

_AXIS = "jaxsched_probe"
_NUMBER = jax.ShapeDtypeStruct((), np.float32)
_VECTOR = jax.ShapeDtypeStruct((2,), np.float32)
_INDEX = jax.ShapeDtypeStruct((), np.int32)
_POSITION = Position(_INDEX, _NUMBER)  # type: ignore[arg-type]

# For each function in `rules.FOR_FUNCTIONS`: a call of it, and the arguments to trace it with.
_SAMPLE_CALLS: dict[str, tuple[Callable[..., object], tuple[object, ...]]] = {
    "as_count": (lambda x: markers.as_count(x), (_POSITION,)),
    "as_signed_count": (lambda x: markers.as_signed_count(x), (_POSITION,)),
    "as_position": (lambda x: markers.as_position(x), (_INDEX,)),
    "as_rate": (lambda x: markers.as_rate(x, x), (_NUMBER,)),
    "as_plain_float": (lambda x: markers.as_plain_float(x), (_NUMBER,)),
    "divmod": (lambda x: divmod(x, x), (_NUMBER,)),
    "floor_divide": (lambda x: x // x, (_NUMBER,)),
    "remainder": (lambda x: x % x, (_NUMBER,)),
    "searchsorted": (
        lambda xs, x: jnp.searchsorted(xs, x, method="compare_all"),
        (_VECTOR, _NUMBER),
    ),
}


def rule_for_call(call: JaxprEqn) -> Rule | None:
    """The rule for a call of a jitted function, if it is one of JAX's or one of our markers."""
    jaxpr, name = call.params["jaxpr"].jaxpr, call.params["name"]
    # The numbers of arguments and results tell a function from its derivative, which has its name.
    rule = rules.FOR_FUNCTIONS.get((name, len(call.invars), len(call.outvars)))
    source = jaxpr.debug_info.func_filename or ""
    is_marker = source == _MARKERS_FILE
    if rule is None or not (is_marker or source.startswith(_JAX_FOLDER)):
        return None  # a user's function may have the same name
    if name == "searchsorted":
        return rule
    # `vmap` and `grad` keep a function's name. So skip the rule if the operands' shapes differ, as
    # they may after `vmap`, or if the body no longer divides, as in part of a derivative.
    shapes = {variable.aval.shape for variable in (*jaxpr.invars, *jaxpr.outvars)} - {()}
    divides = any(equation.primitive is primitives.rem_p for equation in jaxpr.eqns)
    return rule if len(shapes) <= 1 and (divides or is_marker) else None


@functools.cache
def primitive_rules() -> dict[Primitive, Rule]:
    """The rule for each primitive. Raises an error if the rules do not fit the installed JAX."""
    # The first call may come under any settings. Trace as if there were none.
    with jax.disable_jit(False), jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        try:
            table = rules.FOR_PRIMITIVES | dict.fromkeys(_unexported_moves(), rules.move)
            missed = [*_unrecognised_functions(), *_primitives_without_a_rule(table)]
        except Exception as error:
            raise _unsupported("the form of its traces") from error
    if missed:
        raise _unsupported(", ".join(dict.fromkeys(missed)))
    return table


def _unsupported(what: str) -> RuntimeError:
    return RuntimeError(
        f"jaxsched cannot keep steps exact with JAX {jax.__version__}, because it does not"
        f" recognise {what}. Upgrade jaxsched, or install an earlier version of JAX."
    )


def _unexported_moves() -> set[Primitive]:
    """Primitives that only move numbers, but that JAX does not export: a trace holds them."""

    def traced(function: Callable[[jax.Array], object]) -> set[Primitive]:
        jaxpr = jax.make_jaxpr(function)(_VECTOR).jaxpr
        return {equation.primitive for equation in _inlined(jaxpr)}

    moves = traced(lambda x: jnp.unstack(jnp.stack([x, x])))
    # JAX inserts the next two by itself: on explicit mesh axes, and inside `shard_map`.
    with jax.sharding.use_abstract_mesh(AbstractMesh((2,), (_AXIS,), (AxisType.Explicit,))):
        moves |= traced(lambda x: jax.sharding.reshard(x, jax.P(_AXIS)))
        vary = functools.partial(lax.pcast, axis_name=_AXIS, to="varying")
        mapped = jax.shard_map(vary, in_specs=jax.P(), out_specs=jax.P(_AXIS))
        body = jax.make_jaxpr(mapped)(_VECTOR).eqns[-1].params["jaxpr"]
    return moves | {equation.primitive for equation in body.eqns}


def _unrecognised_functions() -> Iterator[str]:
    for (name, _, _), rule in rules.FOR_FUNCTIONS.items():
        function, arguments = _SAMPLE_CALLS[name]
        equations = jax.make_jaxpr(function)(*arguments).eqns
        calls = [equation for equation in equations if equation.primitive is primitives.jit_p]
        if rule not in map(rule_for_call, calls):
            yield f"the function {name}"


def _primitives_without_a_rule(table: dict[Primitive, Rule]) -> Iterator[str]:
    def exact_operations(
        x: jax.Array, xs: jax.Array, index: jax.Array, indices: jax.Array
    ) -> object:
        arithmetic = x + x, x - x, -x, x * x, jnp.floor(x / x), jnp.ceil(x), x.astype(int)
        powers = x**x, jnp.log(x)
        comparisons = x < x, x <= x, x > x, x >= x, x == x, x != x
        choices = jnp.where(x < x, x, x), jnp.clip(x, x, x), lax.cond(x < x, lax.neg, lax.neg, x)
        indexing = xs[0], lax.dynamic_index_in_dim(xs, index), xs.at[indices].get(), xs[::-1]
        moves = jnp.append(x, xs), jnp.broadcast_to(x, (2,)), lax.reshape(xs, (2, 1)).T
        more_moves = (
            jnp.copy(x),
            lax.stop_gradient(x),
            lax.pad(xs, x, [(1, 0, 0)]),
            jnp.split(xs, 2),
        )
        sums = xs.sum(), jnp.cumsum(xs)
        return arithmetic, powers, comparisons, choices, indexing, moves, more_moves, sums

    traced = jax.make_jaxpr(exact_operations)(
        _NUMBER, _VECTOR, _INDEX, _VECTOR.update(dtype=np.int32)
    )
    for equation in _inlined(traced.jaxpr):
        takes_floats = any(atom.aval.dtype == np.float32 for atom in equation.invars)  # type: ignore[attr-defined]
        if takes_floats and equation.primitive not in (*table, primitives.cond_p):
            yield f"the primitive {equation.primitive.name}"


def _inlined(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """The equations, with each call of a jitted function replaced by its body."""
    for equation in jaxpr.eqns:
        if equation.primitive is primitives.jit_p:
            yield from _inlined(equation.params["jaxpr"].jaxpr)
        else:
            yield equation
