"""Running plain `jax.numpy` code so that steps, counts and rates stay exact in float32.

Float32 cannot tell step 100,000,001 from its neighbours, and 0.99999 in float32 is 1.3% off after
1e6 steps. So `exactly` traces a formula, and replays the trace with a `Position` beside each float
that stands for a count, and a logarithm beside each rate. The rules in `exact_rules` say what each
operation does with them. An operation without a rule just uses the floats.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxsched._core import exact_rules as rules
from jaxsched._core.exact_rules import Operand, Tracked, plain
from jaxsched._core.position import Array, Position, to_float

# A jitted function is one named operation in a trace, which is how the rules recognise these.


@jax.jit
def as_count(position: Position) -> jax.Array:
    """The float that stands for a position of 0 or more."""
    return to_float(position)


@jax.jit
def as_signed_count(position: Position) -> jax.Array:
    return to_float(position)


@jax.jit
def as_position(number: jax.Array) -> Position:
    """The position that a float stands for."""
    return Position.of(number)


@jax.jit
def as_rate(number: Array, log: Array) -> jax.Array:
    """`number`, whose powers are to come from `log`."""
    return to_float(number)


@jax.jit
def as_plain_float(number: jax.Array) -> jax.Array:
    """The float alone, which is quicker where its last digit does not matter."""
    return +number


def exactly(compute: Callable[..., Any], *counts: Position) -> Any:
    """The pytree of arrays that `compute` returns, given the floats that stand for `counts`."""
    jaxpr, shapes = jax.make_jaxpr(lambda: compute(*map(as_count, counts)), return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), map(plain, _replay(jaxpr, [])))


def _replay(closed: ClosedJaxpr, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Operand:
        return atom.val if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        with equation.ctx.manager:
            results = _apply(equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: JaxprEqn, operands: list[Operand]) -> Any:
    def original(*arrays: Operand, as_integers: bool = False) -> Any:
        parameters: Any = equation.primitive.get_bind_params(equation.params)
        if as_integers and "fill_value" in parameters:
            parameters = parameters | {"fill_value": 0}  # a gather's filler goes into the rest
        return equation.primitive.bind(*map(plain, arrays), **parameters)

    name, tracked = equation.primitive.name, any(isinstance(x, Tracked) for x in operands)
    if name == "jit":
        if rule := rules.FOR_FUNCTIONS.get(_library_name(equation)):
            return rule(original, *operands)
        if tracked:
            return _replay(equation.params["jaxpr"], operands)
    elif name == "cond" and tracked and not equation.params.get("branches_platforms"):
        index, *given = map(rules.settled, operands)
        branches = [functools.partial(_branch, arm, given) for arm in equation.params["branches"]]
        return jax.lax.switch(index, branches)
    elif name in rules.FOR_PRIMITIVES and (tracked or name == "convert_element_type"):
        return rules.FOR_PRIMITIVES[name](original, *operands)
    return original(*operands)


def _branch(jaxpr: ClosedJaxpr, arguments: Sequence[Operand]) -> list[jax.Array]:
    return [plain(result) for result in _replay(jaxpr, arguments)]


def _library_name(call: JaxprEqn) -> tuple[str, int, int] | None:
    """The name and arity of a jitted function of JAX or ours, if the name still says what it does.

    A user's function may share the name, and `vmap` and `grad` keep it for what they make of it.
    """
    jaxpr, name = call.params["jaxpr"].jaxpr, call.params["name"]
    source = jaxpr.debug_info.func_filename or ""
    if source != __file__ and not source.startswith(_JAX_FOLDER):
        return None
    shapes = {variable.aval.shape for variable in (*jaxpr.invars, *jaxpr.outvars)} - {()}
    divides = any(equation.primitive.name == "rem" for equation in jaxpr.eqns)
    if name != "searchsorted" and (len(shapes) > 1 or not (divides or source == __file__)):
        return None
    return name, len(call.invars), len(call.outvars)


_JAX_FOLDER = str(Path(jax.__file__).parent / "_src")
