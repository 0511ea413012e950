"""`scheduled`: an optax optimizer that keeps its schedules and its clock in its state."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxsched._catalogue.joins import as_schedule
from jaxsched._core.calling import fresh_views
from jaxsched._core.errors import brief
from jaxsched._core.packing import pack
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule
from jaxsched._training import clocks
from jaxsched._training.counters import Counters
from jaxsched._training.signatures import signature
from jaxsched._training.state import RATE, ScheduledState, Slot, build_state, read_slots


def scheduled(
    factory: Callable[..., optax.GradientTransformation],
    schedule: Schedule | Callable[[Any], Any],
    *,
    clock: clocks.Clock = "steps",
    **kwargs: Any,
) -> optax.GradientTransformationExtraArgs:
    """`factory(schedule, **kwargs)`, with the schedule, its clock and the rate in its state.

    Every keyword that is a `Schedule`, such as `weight_decay`, runs on the same clock: `"steps"`,
    `"tokens"` or `DecayByTokens(...)`. Put the result inside `optax.MultiSteps`, not around it.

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
    schedules = {RATE: as_schedule(schedule, "scheduled")._require_single()}
    schedules |= {k: v._require_single() for k, v in kwargs.items() if isinstance(v, Schedule)}
    code = clocks.clock_code(clock)
    clocks.check_fits(code, schedules[RATE], "scheduled")
    by_keyword = RATE in inspect.signature(factory).parameters

    def build(values: Mapping[str, jax.Array]) -> optax.GradientTransformationExtraArgs:
        # Weakly typed like Python floats, so that bfloat16 moments and updates are not promoted.
        arguments = kwargs | {name: jax.lax.full_like(0.0, value) for name, value in values.items()}
        inner = factory(**arguments) if by_keyword else factory(arguments.pop(RATE), **arguments)
        return optax.with_extra_args_support(inner)

    def init(params: Any) -> ScheduledState:
        values = {name: schedule(0) for name, schedule in schedules.items()}
        _refuse_frozen(lambda values: build(values).init(params), values)
        counters = clocks.with_clock(Counters(), clock)
        slots = {name: Slot.fresh(schedule) for name, schedule in schedules.items()}
        state = build_state(values[RATE], counters, slots)
        return state._replace(inner_state=build(values).init(params))

    @jax.jit  # for eager loops; inside a caller's jit it is inlined
    def advance(state: ScheduledState, schedules: dict[str, Schedule]) -> Any:
        stored = read_slots(state)
        counters = clocks.with_clock(Counters.from_array(state.counters), clock)
        slots = {k: _reconciled(stored.get(k), v, counters) for k, v in schedules.items()}
        position = _in_force(slots[RATE], lambda rate: clocks.position(code, counters, rate))
        values = {name: _value(slot, position) for name, slot in slots.items()}
        in_warmup = _in_force(slots[RATE], lambda rate: clocks.in_warmup(counters, rate))
        return values, build_state(values[RATE], counters.after_update(in_warmup), slots, state)

    def update(
        updates: Any, state: ScheduledState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, ScheduledState]:
        values, new_state = advance(state._replace(inner_state=None), fresh_views(schedules))
        updates, inner_state = build(values).update(
            updates, state.inner_state, params, **extra_args
        )
        return updates, new_state._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _refuse_frozen(init: Callable[[Any], Any], values: Mapping[str, jax.Array]) -> None:
    """An optimizer that copies a value into its state would ignore the schedule from then on."""
    jaxpr = jax.make_jaxpr(init)(values).jaxpr
    for name, variable in zip(sorted(values), jaxpr.invars, strict=True):
        derived = {id(variable)}
        for equation in jaxpr.eqns:
            if derived.intersection(map(id, equation.invars)):
                derived.update(map(id, equation.outvars))
        if derived.intersection(map(id, jaxpr.outvars)):
            raise TypeError(
                f"scheduled: this optimizer keeps its first {name} in its state, so a schedule"
                " would have no effect. Pass the factory without inject_hyperparams, or a number."
            )


def _reconciled(stored: Slot | None, configured: Schedule, counters: Counters) -> Slot:
    """A replacement ends when the configuration changes, unless `resume` has just kept it."""
    if stored is None or signature(stored.configured) != signature(configured):
        return Slot.fresh(configured)
    before, now = (jnp.asarray(pack(s), jnp.float32) for s in (stored.configured, configured))
    kept = jnp.array_equal(before, now) | (counters.resumed != 0)
    return Slot(configured, stored.replacement, stored.replaced & kept)


def _in_force(slot: Slot, compute: Callable[[Schedule], Any]) -> Any:
    options = compute(slot.replacement), compute(slot.configured)
    return jax.tree.map(lambda *both: jnp.where(slot.replaced, *both), *options)


def _value(slot: Slot, position: Position) -> jax.Array:
    return _in_force(slot, lambda schedule: schedule(position))
