"""`scheduled`: an optax optimizer that keeps its schedules and its clock in its state."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsched._core import (
    Position,
    PyTree,
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    call_schedule,
    fresh_views,
    require_single,
)
from jaxsched._training import stored
from jaxsched._training.clocks import Clock, ClockOption, check_schedule_fits_clock, kind_of_clock
from jaxsched._training.factories import Factory, Values, rescaled_for_decay
from jaxsched._training.functions import fingerprint, fingerprint_of_all
from jaxsched._training.restarts import reconciled
from jaxsched._training.run import RATE, Run, ScheduledArgument, Setup, Status
from jaxsched._training.state import ScheduledState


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
    If an argument is a `Schedule`, the state holds it: pass it to `resume` too, and change it with
    `reschedule`. If it is a plain function, or Muon's `adam_learning_rate` as a number, the state
    holds only its last value.

    A factory that copies a value into its state (`inject_hyperparams`, `rprop`, a schedule-free
    `b1`) is an error. One that skips updates (`MultiSteps`, `conditionally_transform`,
    `conditionally_mask`) is a warning, because the clock would count them.

    A schedule-free optimizer uses the same rate for its step and for the weights of its average.
    Put the warmup in the schedule, and evaluate with
    `schedule_free_eval_params(opt_state.inner_state, params)`.

    Args:
        factory: builds an optimizer from a learning rate, as `optax.adamw` does.
        schedule: the learning rate: a schedule, or a function of the step. If the factory takes no
            learning rate, it drives the first argument, such as the decay of `optax.ema`.
            `cool_down` leaves that alone.
        clock: what the schedules count: `"steps"`, `"tokens"` or `DecayByTokens(...)`.
        kwargs: the factory's other arguments. Those that are schedules or functions of the step,
            such as `weight_decay` or `b2`, run on the same clock.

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
    kind, inner = kind_of_clock(clock), Factory(factory, kwargs)
    check_schedule_fits_clock(kind, schedules[RATE], "scheduled")
    external = inner.external
    fingerprints = fingerprint(schedules, kind), fingerprint_of_all(external, kind)

    def setup(is_rate: bool) -> Setup:
        return Setup(np.asarray(not is_rate), *fingerprints)

    def fresh_arguments() -> dict[str, ScheduledArgument]:
        return {k: ScheduledArgument.fresh(k, fresh_views(v)) for k, v in schedules.items()}

    def init(params: PyTree) -> ScheduledState:
        start = Position.on_host(0)  # updates read at a position too, and so reuse this trace
        values = {k: call_schedule(given, start) for k, given in (schedules | external).items()}
        inner.check(values, params)
        inner_state = inner.init(values, params)
        run = Run(
            *Status(Clock().configured_as(clock), setup=setup(inner.takes_a_rate(inner_state))),
            arguments={k: v._replace(value=values[k]) for k, v in fresh_arguments().items()},
            external_values={name: values[name] for name in external},
        )
        state = jax.tree.map(jnp.asarray, stored.encode_new(run, ScheduledState))
        return state._replace(inner_state=inner_state)

    # Compiled so that `update` is quick outside `jit` too. Inside the user's `jit` it is inlined.
    @functools.partial(jax.jit, static_argnums=(1, 2))
    def advance(
        state: ScheduledState, saved_structure: str, is_rate: bool
    ) -> tuple[Values, ScheduledState]:
        decoded = stored.decode_for_update(state, saved_structure, fresh_arguments(), external)
        run = (
            reconciled(decoded, clock, setup(is_rate)).with_tokens_checked().after_update(external)
        )
        values = {name: argument.value for name, argument in run.arguments.items()}
        return {**values, **run.external_values}, decoded.encode(run)

    def update(
        updates: optax.Updates, state: ScheduledState, params: PyTree = None, **extra_args: object
    ) -> tuple[optax.Updates, ScheduledState]:
        own = stored.upgraded(state)._replace(inner_state=None)
        is_rate = inner.takes_a_rate(state.inner_state)
        values, advanced = advance(own, stored.saved_structure(own), is_rate)
        inner_state = state.inner_state
        if inner.is_debiased_ema:
            last_decay = stored.decode_value(own, RATE, stored.decode_status(own))
            inner_state = rescaled_for_decay(inner_state, last_decay, values[RATE])
        updates, inner_state = inner.update(
            values, updates, inner_state, params, extra_args=extra_args
        )
        return updates, advanced._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)
