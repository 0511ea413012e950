"""Running plain `jax.numpy` code so that steps, counts and rates stay exact in float32.

Float32 cannot tell step 100,000,001 from its neighbours, and 0.99999 in float32 is 1.3% off after
1e6 steps. So `exactly` traces a formula, and replays the trace with a `Position` beside each float
that stands for a count, and a logarithm beside each rate. The module `rules` says what each
operation does with them. An operation without a rule just uses the floats.

The replay also asks for the most accurate exponentials and logarithms that the backend has.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var, primitives

from jaxsched._core.exact.markers import as_count
from jaxsched._core.exact.positions import Position
from jaxsched._core.exact.recognition import primitive_rules, rule_for_call
from jaxsched._core.exact.rules import (
    APPROXIMATED,
    MOST_ACCURATE,
    Operand,
    Tracked,
    for_use_in_a_branch,
    untracked,
)

_Result = TypeVar("_Result")


def exactly(compute: Callable[..., _Result], *counts: Position) -> _Result:
    """Call `compute` with a float for each of `counts`, and keep its arithmetic on them exact.

    `compute` may return any pytree of arrays.
    """
    jaxpr, shapes = jax.make_jaxpr(lambda: compute(*map(as_count, counts)), return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), map(untracked, _replay(jaxpr, [])))


def _replay(closed: ClosedJaxpr, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Literal | Var) -> Operand:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        with equation.ctx.manager:
            results = _apply(equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: JaxprEqn, operands: list[Operand]) -> Any:
    """Run one equation: by its rule if it has one, and otherwise on the floats."""
    primitive, rules = equation.primitive, primitive_rules()

    def original(*arrays: Operand, as_integers: bool = False) -> Any:
        parameters: Any = primitive.get_bind_params(equation.params)
        if as_integers and "fill_value" in parameters:
            # A gather's fill value is a float, so it belongs in `rest` and not in `whole`.
            parameters = parameters | {"fill_value": 0}
        if primitive in APPROXIMATED and parameters["accuracy"] is None:
            parameters = parameters | {"accuracy": MOST_ACCURATE}
        return primitive.bind(*map(untracked, arrays), **parameters)

    any_tracked = any(isinstance(operand, Tracked) for operand in operands)
    if primitive is primitives.jit_p:
        if rule := rule_for_call(equation):
            return rule(original, *operands)
        if any_tracked:
            return _replay(equation.params["jaxpr"], operands)
    elif primitive is primitives.cond_p:
        # `lax.platform_dependent` is a cond too, and must not become an ordinary one.
        if any_tracked and not equation.params.get("branches_platforms"):
            return _replay_cond(equation.params["branches"], operands)
    # A cast needs its rule even without a tracked operand: it turns an integer into a count.
    elif primitive in rules and (any_tracked or primitive is primitives.convert_element_type_p):
        return rules[primitive](original, *operands)
    return original(*operands)


def _replay_cond(branches: Sequence[ClosedJaxpr], operands: list[Operand]) -> list[jax.Array]:
    index, *arguments = map(for_use_in_a_branch, operands)

    def replay(branch: ClosedJaxpr) -> list[jax.Array]:
        return [untracked(result) for result in _replay(branch, arguments)]

    return jax.lax.switch(index, [functools.partial(replay, branch) for branch in branches])
