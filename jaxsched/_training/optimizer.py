"""`scheduled`: an optax optimizer that keeps its schedules and its clock in its state."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxsched._core import (
    Array,
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    fresh_views,
    require_single,
)
from jaxsched._training import clocks
from jaxsched._training.advancing import advance
from jaxsched._training.counters import Counters
from jaxsched._training.factories import argument, check_inner_state, unheld_among
from jaxsched._training.format_1 import current
from jaxsched._training.outlines import as_text
from jaxsched._training.reading import read_outlines
from jaxsched._training.run import Run
from jaxsched._training.slots import RATE, Slot
from jaxsched._training.state import ScheduledState
from jaxsched._training.writing import new_state


def scheduled(
    factory: Callable[..., optax.GradientTransformation],
    schedule: ScheduleLike,
    *,
    clock: clocks.Clock = "steps",
    **kwargs: Any,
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
    unheld = unheld_among(kwargs)
    clocks.check_fits(clocks.clock_code(clock), schedules[RATE], "scheduled")
    by_keyword = RATE in inspect.signature(factory).parameters

    def build(values: Mapping[str, jax.Array]) -> optax.GradientTransformationExtraArgs:
        arguments = kwargs | {name: argument(kwargs.get(name), x) for name, x in values.items()}
        inner = factory(**arguments) if by_keyword else factory(arguments.pop(RATE), **arguments)
        return optax.with_extra_args_support(inner)

    def fresh_slots() -> dict[str, Slot]:
        return {name: Slot.fresh(name, fresh_views(given)) for name, given in schedules.items()}

    def init(params: Any) -> ScheduledState:
        values = {name: given(0) for name, given in (schedules | unheld).items()}
        check_inner_state(lambda values: build(values).init(params), values)
        slots = {name: slot._replace(value=values[name]) for name, slot in fresh_slots().items()}
        counters = clocks.with_clock(Counters(), clock)
        state = new_state(Run(counters, slots, {name: values[name] for name in unheld}))
        return jax.tree.map(jnp.asarray, state)._replace(inner_state=build(values).init(params))

    @functools.partial(jax.jit, static_argnums=1)  # for eager loops; inside a jit it is inlined
    def compiled(state: ScheduledState, outlines: str) -> tuple[dict[str, Array], ScheduledState]:
        return advance(state, outlines, fresh_slots(), unheld, clock)

    def update(
        updates: optax.Updates, state: ScheduledState, params: Any = None, **extra_args: Any
    ) -> tuple[optax.Updates, ScheduledState]:
        own = current(state)._replace(inner_state=None)
        values, advanced = compiled(own, as_text(read_outlines(own)))
        updates, inner_state = build(values).update(
            updates, state.inner_state, params, **extra_args
        )
        return updates, advanced._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)
