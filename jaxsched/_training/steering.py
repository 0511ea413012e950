"""The changes to a run that need no new schedule: `consume`, `cool_down` and `set_progress`."""

import functools
import operator
import warnings
from collections.abc import Hashable, Mapping

import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import FOR_GEOMETRIC, SMALLEST, Cooldown
from jaxsched._core import (
    Array,
    Curve,
    Number,
    Real,
    Share,
    Shareable,
    Steps,
    at_working_precision,
    brief,
    fields_of,
    is_real,
    is_traced,
)
from jaxsched._training import stored
from jaxsched._training.clocks import (
    BY_STEPS,
    DECAY_BY_TOKENS,
    MOST_TOKENS_IN_A_RUN,
    NO,
    YES,
    Clock,
    Tokens,
    check_precision,
    is_valid_count,
)
from jaxsched._training.cooldowns import CooldownState
from jaxsched._training.faults import Fault
from jaxsched._training.groups import State, chosen_groups, groups_in, map_groups, with_runs
from jaxsched._training.run import RATE, Run, ScheduledArgument, Status, select

_MOST_STEPS = 2**32 - 1


def consume(opt_state: State, tokens: Number) -> State:
    """A copy of the state that has counted `tokens` toward the next update, in every group.

    Call it before each `update`, for micro-batches too. An update's rate comes from the tokens of
    the updates before it. On the step clock it only counts.

    One call can count up to `2**53` tokens, and a whole run up to `2**64 - 1`. Inside `jit`, the
    count must also fit its dtype. The tokens of an update that `apply_if_finite` rejects count
    toward the next accepted one.

    Two mistakes give a warning when the state is next read outside `jit`: a traced count that is
    negative, fractional or not finite, and an update on a token clock without `consume`. If neither
    of a token clock's first two updates has any tokens counted, the rate is NaN from the second on.

    Args:
        opt_state: any state with `scheduled` in it. An `nnx.Optimizer` is changed in place.
        tokens: a whole number, which may be traced, but not as a 16-bit float. Across devices, give
            their sum.
    """
    count, is_valid = Tokens.checked(tokens, "consume: tokens"), is_valid_count(tokens)
    for state in groups_in(opt_state, "consume").values():
        # Reading the clock waits for the device, so look for an overflow only from 2**32 tokens on.
        if not (state.is_traced or is_traced(count)) and count.high:
            _check_no_overflow(stored.decode_status(state).clock, count)
    return map_groups(
        lambda state: stored.change_status(state, _with_pending_tokens, count, is_valid), opt_state
    )


def _with_pending_tokens(status: Status, count: Tokens, is_valid: Array) -> Status:
    clock, flags = status.clock, status.flags
    return status._replace(
        clock=clock._replace(
            pending_tokens=clock.pending_tokens.plus(count),
            has_consumed=clock.has_consumed | is_valid,
        ),
        flags=flags._replace(invalid_count=flags.invalid_count | ~is_valid),
    )


def _check_no_overflow(clock: Clock, count: Tokens) -> None:
    # States that `vmap` has stacked have several counts. Add up the largest, as Python ints.
    parts = (clock.tokens, clock.pending_tokens, count)
    total = sum(max(np.array(part.as_int(), object).flat) for part in parts)
    if total > MOST_TOKENS_IN_A_RUN:
        raise ValueError(f"consume: {total:,} tokens are more than the 2**64 - 1 of a run.")


def cool_down(
    opt_state: State,
    *,
    steps: Number | None = None,
    tokens: Number | None = None,
    end_value: Number | str | Share = 0,
    curve: Curve = "linear",
    group: Hashable | None = None,
) -> State:
    """A copy of the state in which every learning rate falls from its present value to `end_value`.

    It starts with the next update. It works inside `jit`, and for any schedule it neither retraces
    the step nor changes the checkpoint's layout. A length in the wrong unit is an error. Inside
    `jit` such a call starts no cooldown, and the error comes at the next read outside `jit`.

    Repeating the call that began the cooldown in force changes nothing, so a requeued job may make
    it at every start. With other arguments, a second cooldown starts from where the first has got
    to. Only `resume` with "override", or a new schedule from `reschedule`, ends a cooldown.

    It applies to `learning_rate`, and to scheduled arguments named `*_learning_rate` or `*_lr`. If
    such an argument is a plain function, or Muon's `adam_learning_rate` as a number, it falls in
    proportion to the main rate.

    `set_progress` does not move a cooldown, and warns if it sets the clock to before its start.
    Under `DecayByTokens`, `in_force` shows the cooldown in the schedule's steps.

    Args:
        opt_state: any state with `scheduled` in it. An `nnx.Optimizer` is changed in place.
        steps: its length in updates, on the step clock.
        tokens: its length in tokens, on the other clocks.
        end_value: the rate from then on, or a percentage of the present rate, such as `"10%"`.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".
        group: the label of one group; by default all.

    >>> import optax
    >>> opt_state = js.scheduled(optax.sgd, js.Constant(0.5)).init(0.0)
    >>> js.in_force(js.cool_down(opt_state, steps=100, end_value="10%"))
    {'learning_rate': Cooldown(Constant(0.5), start_step=0, steps=100, end_value=0.05)}
    """
    if (steps is None) == (tokens is None):
        raise TypeError(
            "cool_down: give its length once: as steps= on the step clock, or as tokens= on a"
            " clock that counts tokens."
        )
    unit, length = ("steps", steps) if tokens is None else ("tokens", tokens)
    requested = _requested_cooldown(unit, length, end_value, curve)
    runs, has_rates = {}, False
    for label, state in chosen_groups(opt_state, group, "cool_down").items():
        run = stored.decode(state)
        if not (rates := _rates_in(run)):
            continue
        has_rates = True
        is_wrong_unit = functools.reduce(operator.or_, rates.values()) & _is_wrong_unit(run, unit)
        had_wrong_unit, run = run.flags.wrong_unit, run.with_flags(wrong_unit=is_wrong_unit)
        upcoming = run.upcoming()
        starts = {
            name: is_rate & ~is_wrong_unit & ~_is_repeated(requested, run, name, upcoming[name])
            for name, is_rate in rates.items()
        }
        cooled = _cooled_down(run, upcoming, requested, starts)
        if is_traced(starts):
            runs[label] = select(functools.reduce(operator.or_, starts.values()), cooled, run)
        elif any(starts.values()):
            runs[label] = cooled
            for name in filter(starts.get, starts):
                _check_ends(name, cooled.arguments[name].cooldown, curve)
        elif had_wrong_unit:  # a repeated call starts nothing, but must clear the earlier error
            runs[label] = run
    if not has_rates:
        raise ValueError(
            "cool_down: no learning rate is scheduled here, only other values such as the decay of"
            " an EMA. Pass the optimizer's state, or change them with reschedule."
        )
    return with_runs(opt_state, runs)


def _rates_in(run: Run) -> dict[str, Array]:
    """The arguments that may be learning rates, each with whether it is one.

    The main schedule may be the decay of an EMA. Outside a trace it is then left out. In a trace
    that cannot be known, so it is listed with a traced answer.
    """
    rates = {name: YES for name, argument in run.arguments.items() if argument.cooldown}
    rates[RATE] = ~run.setup.is_not_a_rate
    return {name: is_rate for name, is_rate in rates.items() if is_traced(is_rate) or is_rate}


def _is_wrong_unit(run: Run, unit: str) -> Array:
    """Raise an error for a length in the wrong unit. In a trace, only say whether it is wrong."""
    counts_steps = run.clock.kind == BY_STEPS
    is_wrong = counts_steps != (unit == "steps")
    if not is_traced(is_wrong) and is_wrong:
        right = "steps" if counts_steps else "tokens"
        raise ValueError(
            f"cool_down: this run's clock counts {right}, so give the length as {right}=, and not"
            f" as {unit}=."
        )
    return is_wrong


def _is_repeated(
    requested: CooldownState, run: Run, name: str, upcoming: ScheduledArgument
) -> Array:
    """Whether the argument is in a cooldown that the same call began."""
    earlier = upcoming.cooldown or CooldownState()
    has_begun = earlier.timing(run.position(), run.clock.tokens).applies
    # A `cool_down` from a rate of 0 looks like a planned cooldown, so check the schedule's value.
    is_planned = run.arguments[name].has_planned_cooldown & (earlier.start_value != 0)
    return has_begun & ~is_planned & requested.repeats(earlier)


def _requested_cooldown(
    unit: str, length: Number | None, end_value: Number | str | Share, curve: Curve
) -> CooldownState:
    """Check `cool_down`'s arguments as a schedule's fields are checked. The caller adds a start."""
    kinds = {
        unit: Steps(positive=True),
        "end_value": Shareable(Real(), "the present rate"),
        "curve": fields_of(Cooldown)["curve"].kind,
    }
    position, end, curve_code = (
        kind.encode(kind.accept_as(name, given, "cool_down"))
        for (name, kind), given in zip(kinds.items(), (length, end_value, curve), strict=True)
    )
    return CooldownState(
        active=YES,
        length=position,
        curve=curve_code,
        end_value=end.fraction if end.is_share else end.number,
        end_is_share=end.is_share == 1,
    )


def _cooled_down(
    run: Run,
    upcoming: Mapping[str, ScheduledArgument],
    requested: CooldownState,
    starts: Mapping[str, Array],
) -> Run:
    """Start the requested cooldown for each argument whose item in `starts` is true."""
    cooldown = requested._replace(
        start=run.position(),
        in_tokens=run.clock.kind == DECAY_BY_TOKENS,
        start_tokens=run.clock.tokens,
    )
    cooled: dict[str, ScheduledArgument] = {}
    for name, argument in run.arguments.items():
        earlier, value = upcoming[name].cooldown, upcoming[name].value
        if earlier is None or not (is_traced(starts.get(name)) or starts.get(name)):
            continue
        # A plain function gives NaN here, so it starts from the rate that was last applied.
        rate = jnp.where(jnp.isnan(value), at_working_precision(argument.value), value)
        own_cooldown = cooldown.taking_over_from(earlier, rate)
        cooled[name] = argument._replace(cooldown=own_cooldown)
        if is_traced(starts[name]):
            cooled[name] = select(starts[name], cooled[name], argument)
    return run.steered(cooled)


def _check_ends(name: str, cooldown: CooldownState | None, curve: Curve) -> None:
    """Refuse a geometric curve to or from 0, and warn of a cooldown that would raise the rate."""
    if cooldown is None or is_traced((cooldown, curve)):
        return
    start, end = float(cooldown.start_value), cooldown.ramp().end_value
    if curve == "geometric" and min(start, end) < SMALLEST:
        raise ValueError(
            f"cool_down: {name} would go from {start:.4g} to end_value={end:.4g}, and both must be"
            f" above 0 {FOR_GEOMETRIC}"
        )
    if end > 1.01 * start:
        warnings.warn(
            f"cool_down: {name} will rise, from {start:.4g} to end_value={end:.4g}. For a"
            " percentage of the present rate, write it like '10%'.",
            stacklevel=3,
        )


def set_progress(
    opt_state: State,
    *,
    steps: Number | None = None,
    tokens: Number | None = None,
    group: Hashable | None = None,
) -> State:
    """A copy of the state with its clock set. The inner optimizer, such as Adam's count, stays.

    Args:
        opt_state: any state with `scheduled` in it. An `nnx.Optimizer` is changed in place.
        steps: the updates to count as finished, so that the next one uses `schedule(steps)`.
        tokens: the total of tokens in the finished updates.
        group: the label of one group; by default all.

    >>> import optax
    >>> opt_state = js.scheduled(optax.sgd, js.Constant(0.5)).init(0.0)
    >>> js.progress(js.set_progress(opt_state, steps=60))
    Progress(steps=60, tokens=0)
    """
    if steps is None and tokens is None:
        raise TypeError("set_progress: give steps=, tokens= or both.")
    new_steps = None if steps is None else _checked_steps(steps)
    new_tokens = None if tokens is None else Tokens.checked(tokens, "set_progress: tokens")
    runs = {}
    for label, state in chosen_groups(opt_state, group, "set_progress").items():
        run = stored.decode(state)
        if tokens is None and not state.is_traced and run.clock.kind != BY_STEPS:
            warnings.warn(
                "set_progress: this run's clock counts tokens, and they stay as they are."
                " Give tokens= too.",
                stacklevel=2,
            )
        clock = run.clock.moved_to(
            run.clock.steps if new_steps is None else new_steps,
            run.clock.tokens if new_tokens is None else new_tokens,
            run.span(),
        )
        # The user has corrected the clock, so the warnings about it no longer apply.
        run = run._replace(clock=clock).with_flags(clock_changed=NO)
        if steps is not None:
            run = run.with_flags(accepts_other_clock=YES)
            run = run.with_fault(~is_valid_count(steps), Fault.BAD_STEPS)
        if tokens is not None:
            run = run.with_flags(missed_consume=NO, never_consumed=NO)
            run = run.with_flags(invalid_count=~is_valid_count(tokens))
        if not is_traced(run) and _is_before_its_cooldown(run):
            warnings.warn(
                "set_progress: the clock is now before the run's cooldown, which will come again"
                " where it began. To end it, call reschedule, or first resume with 'override'.",
                stacklevel=2,
            )
        runs[label] = run
    return with_runs(opt_state, runs)


def _is_before_its_cooldown(run: Run) -> bool:
    cooldown = run.arguments[RATE].active_cooldown
    return cooldown is not None and not cooldown.timing(run.position(), run.clock.tokens).applies


def _checked_steps(steps: Number) -> Array:
    if not is_real(steps) or np.ndim(steps):
        raise TypeError(f"set_progress: steps={brief(steps)} is not a single number: give a count.")
    check_precision(steps, "set_progress: steps")
    if is_traced(steps):
        return jnp.asarray(steps).astype(np.uint32)
    number = np.asarray(steps).item()
    if not (0 <= number <= _MOST_STEPS and number % 1 == 0):
        raise ValueError(
            f"set_progress: steps={brief(number)} is not a count of updates: give a whole number"
            " from 0 to 2**32 - 1."
        )
    return np.asarray(number, np.uint32)
