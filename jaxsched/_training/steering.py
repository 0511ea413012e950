"""Steering a run whatever its schedules are: cooling it down, and setting its clock."""

import warnings
from collections.abc import Hashable
from typing import Any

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
    to_float,
)
from jaxsched._training import clocks
from jaxsched._training.counters import ONE, ZERO, Fault
from jaxsched._training.groups import State, chosen_groups, with_runs
from jaxsched._training.reading import read_run
from jaxsched._training.run import Run, upcoming
from jaxsched._training.slots import RATE, YES, Cooling, Slot, ramp_of
from jaxsched._training.tokens import Tokens

_MOST_STEPS = 2**32 - 1


def cool_down(
    opt_state: State,
    *,
    steps: Number,
    end_value: Number | str | Share = 0,
    curve: Curve = "linear",
    group: Hashable | None = None,
) -> State:
    """A copy of the state in which every learning rate follows a curve from where it stands.

    It starts with the next update. It works inside `jit`, and for any schedule it neither retraces
    the step nor changes the checkpoint's layout.

    It applies to `learning_rate` and to scheduled arguments named `*_learning_rate` or `*_lr`. One
    that the state does not hold falls in proportion to the main rate. A second cooldown starts from
    where the first has got to. A cooldown stays where it is on the clock, and `set_progress` warns
    if it goes back before it. Under `DecayByTokens`, `in_force` shows it in the schedule's steps.

    Args:
        opt_state: any state with `scheduled` in it.
        steps: its length: updates on the step clock, and tokens on the others.
        end_value: the rate from then on, or a share of where each rate stands, such as `"10%"`.
        curve: "linear", "cosine", "one_minus_sqrt" or "geometric".
        group: the label of one group; by default all.

    >>> import optax
    >>> opt_state = js.scheduled(optax.sgd, js.Constant(0.5)).init(0.0)
    >>> js.in_force(js.cool_down(opt_state, steps=100, end_value="10%"))
    {'learning_rate': Cooldown(Constant(0.5), start_step=0, steps=100, end_value=0.05)}
    """
    wanted = _cooling(steps, end_value, curve)
    runs = {}
    for label, state in chosen_groups(opt_state, group, "cool_down").items():
        run = read_run(state)
        counters, standing = run.counters, upcoming(run)
        cooling = wanted._replace(
            start=clocks.position(counters.clock, counters, run.slots[RATE]),
            in_tokens=counters.clock == clocks.DECAY_BY_TOKENS,
            start_tokens=counters.tokens,
        )
        slots = {
            name: slot._replace(cooling=_from_here(cooling, standing[name], slot.value))
            for name, slot in run.slots.items()
            if slot.cooling
        }
        for name, slot in slots.items():
            _check_ends(name, slot, curve)
        runs[label] = run._replace(
            counters=counters._replace(steered=ONE, ignored=ZERO), slots=run.slots | slots
        )
    return with_runs(opt_state, runs)


def _cooling(steps: Number, end_value: Number | str | Share, curve: Curve) -> Cooling:
    kinds = {
        "steps": Steps(positive=True),
        "end_value": Shareable(Real(), "the present rate"),
        "curve": fields_of(Cooldown)["curve"].kind,
    }
    length, end, code = (
        kind.encode(kind.accept_as(name, given, "cool_down"))
        for (name, kind), given in zip(kinds.items(), (steps, end_value, curve), strict=True)
    )
    amount = end.fraction if end.is_share else end.number
    return Cooling(YES, steps=length, curve=code, end_value=amount, end_is_share=end.is_share == 1)


def _from_here(cooling: Cooling, standing: Slot, last_value: Array) -> Cooling:
    """The cooldown for one rate, which may be in an earlier one."""
    earlier, now = standing.cooling or Cooling(), (cooling.start, cooling.start_tokens)
    cools, _, since = earlier.timing(*now)
    unknown = jnp.isnan(standing.value)  # a plain function
    return cooling._replace(
        begin=jnp.where(unknown, at_working_precision(last_value), standing.value),
        restarted=cools & (earlier.restarted | (to_float(since) > 0)),
        share_left=earlier.share_at(*now),
    )


def _check_ends(name: str, slot: Slot, curve: Curve) -> None:
    if slot.cooling is None or is_traced((slot.cooling, curve)):
        return
    begin, end = float(slot.cooling.begin), ramp_of(slot.cooling).end_value
    if curve == "geometric" and min(begin, end) < SMALLEST:
        raise ValueError(
            f"cool_down: {name} would go from {begin:.4g} to end_value={end:.4g}, and both must be"
            f" above 0 {FOR_GEOMETRIC}"
        )
    if end > 1.01 * begin:
        warnings.warn(
            f"cool_down: {name} will rise, from {begin:.4g} to end_value={end:.4g}. For a share of"
            " the present rate, write it like '10%'.",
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
        opt_state: any state with `scheduled` in it.
        steps: the updates to count as finished, so that the next one uses `schedule(steps)`.
        tokens: the tokens to count as theirs.
        group: the label of one group; by default all.

    >>> import optax
    >>> opt_state = js.scheduled(optax.sgd, js.Constant(0.5)).init(0.0)
    >>> js.progress(js.set_progress(opt_state, steps=60))
    Progress(steps=60, tokens=0)
    """
    if steps is None and tokens is None:
        raise TypeError("set_progress: give steps=, tokens= or both.")
    given: dict[str, Any] = {}
    if steps is not None:
        given |= {"steps": _step_count(steps), "overridden": ONE, "clock_changed": ZERO}
    if tokens is not None:
        given |= {"tokens": Tokens.checked(tokens, "set_progress: tokens"), "uncounted": ZERO}
        given |= {"miscounted": (~Tokens.is_valid(tokens)).astype(np.uint32), "clock_changed": ZERO}
    runs = {}
    for label, state in chosen_groups(opt_state, group, "set_progress").items():
        run = read_run(state)
        old, slots = run.counters, run.slots
        if tokens is None and not is_traced(old) and old.clock != clocks.BY_STEPS:
            warnings.warn(
                "set_progress: this run's clock counts tokens, and they stay as they are."
                " Give tokens= too.",
                stacklevel=2,
            )
        counters = old._replace(**given)
        if steps is not None:
            counters = counters.with_fault(~Tokens.is_valid(steps), Fault.BAD_STEPS)
        warmup_tokens = clocks.tokens_of_the_warmup(old, counters, slots[RATE])
        runs[label] = run._replace(counters=counters._replace(warmup_tokens=warmup_tokens))
        if not is_traced(runs[label]) and _is_before_its_cooldown(runs[label]):
            warnings.warn(
                "set_progress: the clock is now before the run's cooldown, which will come again"
                " where it began. To end it, call reschedule, or first resume with 'override'.",
                stacklevel=2,
            )
    return with_runs(opt_state, runs)


def _is_before_its_cooldown(run: Run) -> bool:
    rate = run.slots[RATE]
    position = clocks.position(run.counters.clock, run.counters, rate)
    cooling = rate.cooling or Cooling()
    return bool(cooling.active) and not cooling.timing(position, run.counters.tokens)[0]


def _step_count(steps: Number) -> Array:
    if not is_real(steps) or np.ndim(steps):
        raise TypeError(f"set_progress: steps={brief(steps)} is not a single number: give a count.")
    if is_traced(steps):
        return jnp.asarray(steps).astype(np.uint32)
    number = np.asarray(steps).item()
    if not (0 <= number <= _MOST_STEPS and number % 1 == 0):
        raise ValueError(
            f"set_progress: steps={brief(number)} is not a count of updates: give a whole number"
            " from 0 to 2**32 - 1."
        )
    return np.asarray(number, np.uint32)
