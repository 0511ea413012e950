"""`scheduled`: an optax optimizer that keeps its schedules and its clock in its state."""

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsched._catalogue import Constant
from jaxsched._core import (
    Array,
    Number,
    PyTree,
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    fresh_views,
    is_real,
    require_single,
)
from jaxsched._training import stored
from jaxsched._training.clocks import Clock, ClockOption, check_schedule_fits_clock, kind_of_clock
from jaxsched._training.run import RATE, Run, ScheduledArgument, Status
from jaxsched._training.state import ScheduledState

_Values: TypeAlias = Mapping[str, Array]  # one value for each argument that runs on the clock

# The states of optax's wrappers that skip some updates.
_SKIPPING = (optax.MultiStepsState, optax.ConditionallyMaskState, optax.ConditionallyTransformState)


def scheduled(
    factory: Callable[..., optax.GradientTransformation],
    schedule: ScheduleLike,
    *,
    clock: ClockOption = "steps",
    **kwargs: object,
) -> optax.GradientTransformationExtraArgs:
    """`factory(schedule, **kwargs)`, with the schedules, their clock and their values in its state.

    Put the result inside `optax.MultiSteps`, not around it.

    The factory gets each value as it would a Python float, so bfloat16 moments keep their dtype.
    The state holds an argument that is a `Schedule`, so that `resume` needs it and `reschedule` can
    change it. Of a plain function, or of Muon's `adam_learning_rate` as a number, it holds only the
    last value.

    A factory that copies a value into its state (`inject_hyperparams`, `rprop`, a schedule-free
    `b1`) is an error. One that skips updates (`MultiSteps`, `conditionally_transform`,
    `conditionally_mask`) is a warning, because the clock would count them.

    A schedule-free optimizer gets one number for both its step and its average. Put the warmup in
    the schedule, and evaluate with `schedule_free_eval_params(opt_state.inner_state, params)`.

    Args:
        factory: builds an optimizer from a learning rate, as `optax.adamw` does.
        schedule: the learning rate: a schedule, or a function of the step.
        clock: what the schedules count: `"steps"`, `"tokens"` or `DecayByTokens(...)`.
        kwargs: the factory's other arguments. Those that are schedules or functions of the step,
            such as `weight_decay`, run on the same clock.

    >>> import optax
    >>> optimizer = js.scheduled(optax.sgd, js.WarmupLinear(peak_value=1, total_steps=4))
    >>> opt_state = optimizer.init(0.0)
    >>> for _ in range(2):
    ...     updates, opt_state = optimizer.update(1.0, opt_state)
    >>> float(js.learning_rate(opt_state))
    0.75
    """
    if not callable(factory):
        raise TypeError(
            f"scheduled: factory={brief(factory)} is not a function that builds an optimizer."
            " Pass optax.adamw, not optax.adamw(...), and give its other arguments to scheduled."
        )
    if RATE in kwargs:
        raise TypeError(f"scheduled: {RATE} is given twice: the schedule is the learning rate.")
    schedules = {RATE: require_single(as_schedule(schedule, "scheduled"))}
    schedules |= {k: require_single(v) for k, v in kwargs.items() if isinstance(v, Schedule)}
    external = _external_schedules(kwargs)
    check_schedule_fits_clock(kind_of_clock(clock), schedules[RATE], "scheduled")
    rate_is_keyword = RATE in inspect.signature(factory).parameters

    def build_inner(values: _Values) -> optax.GradientTransformationExtraArgs:
        arguments = kwargs | {k: _factory_argument(kwargs.get(k), v) for k, v in values.items()}
        positional = () if rate_is_keyword else (arguments.pop(RATE),)
        return optax.with_extra_args_support(factory(*positional, **arguments))

    def fresh_arguments() -> dict[str, ScheduledArgument]:
        return {k: ScheduledArgument.fresh(k, fresh_views(v)) for k, v in schedules.items()}

    def init(params: PyTree) -> ScheduledState:
        values = {name: given(0) for name, given in (schedules | external).items()}
        _check_inner_optimizer(lambda values: build_inner(values).init(params), values)
        run = Run(
            *Status(clock=Clock().configured_as(clock)),
            arguments={k: v._replace(value=values[k]) for k, v in fresh_arguments().items()},
            external_values={name: values[name] for name in external},
        )
        state = jax.tree.map(jnp.asarray, stored.encode_new(run, ScheduledState))
        return state._replace(inner_state=build_inner(values).init(params))

    # Compiled for the sake of eager loops. Inside the user's own `jit` it is inlined.
    @functools.partial(jax.jit, static_argnums=1)
    def advance(state: ScheduledState, saved_structure: str) -> tuple[_Values, ScheduledState]:
        decoded = stored.decode_for_update(state, saved_structure, fresh_arguments(), external)
        run = decoded.run.reconciled(decoded.is_unchanged).on_clock(clock).after_update(external)
        values = {name: argument.value for name, argument in run.arguments.items()}
        return {**values, **run.external_values}, decoded.encode(run)

    def update(
        updates: optax.Updates, state: ScheduledState, params: PyTree = None, **extra_args: object
    ) -> tuple[optax.Updates, ScheduledState]:
        own = stored.upgraded(state)._replace(inner_state=None)
        values, advanced = advance(own, stored.saved_structure(own))
        updates, inner_state = build_inner(values).update(
            updates, state.inner_state, params, **extra_args
        )
        return updates, advanced._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _external_schedules(arguments: Mapping[str, object]) -> dict[str, Schedule]:
    """The factory's arguments that run on the clock although they are not a `Schedule`.

    These are plain functions of the step. Muon's second learning rate is included even as a number,
    so that it cools down with the first.
    """
    found: dict[str, Schedule] = {}
    for name, given in arguments.items():
        if not isinstance(given, Schedule) and _is_function_of_the_step(given):
            found[name] = as_schedule(cast(ScheduleLike, given), "scheduled", name)
        elif name == "adam_learning_rate" and _is_scalar(given):
            found[name] = Constant(cast(Number, given))
    return found


def _is_scalar(given: object) -> bool:
    return is_real(given) and np.ndim(cast(Number, given)) == 0


def _is_function_of_the_step(given: object) -> bool:
    """Whether it maps an integer to one float. A mask, a dtype or an initializer does not."""
    if not callable(given) or isinstance(given, type):
        return False
    try:
        result = jax.eval_shape(lambda step: given(step), jnp.int32(0))
    except Exception:  # it takes something else, such as parameters
        return False
    return getattr(result, "shape", None) == () and jnp.issubdtype(result.dtype, jnp.floating)


def _factory_argument(given: object, value: Array) -> object:
    """What the factory gets in place of the user's `given`, whose value is now `value`."""
    # Weakly typed like a Python float, so that bfloat16 moments and updates are not promoted.
    number = jax.lax.full_like(0.0, value)
    if isinstance(given, Schedule) or not callable(given):
        return number

    # A function must stay a function. Optax then keeps a step count for it in its state, and
    # existing checkpoints have that count. The function ignores it, and gives our clock's value.
    def on_our_clock(count: Number) -> object:
        is_step = is_real(count) and jnp.issubdtype(jnp.result_type(count), jnp.integer)
        return number if is_step else given(count)

    return on_our_clock


def _check_inner_optimizer(init: Callable[[_Values], PyTree], values: _Values) -> None:
    """Refuse an optimizer that would ignore a schedule, and warn of one that skips updates."""
    traced, state = jax.make_jaxpr(init, return_shape=True)(values)
    # If a value flows into the initial state, the optimizer goes on using that first value.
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
