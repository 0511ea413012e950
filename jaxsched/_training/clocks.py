"""Clocks: from what a run has counted to the position at which its schedules are read."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import Arithmetic, Clip, Cooldown, Join
from jaxsched._core import (
    Array,
    Number,
    Position,
    Schedule,
    as_position,
    at_least,
    at_working_precision,
    brief,
    count_of,
    exactly,
    is_record,
    is_traced,
    leaves_of,
    members_of,
    own_fields,
    suggest,
    to_float,
)
from jaxsched._training.counters import NO_TOKENS, Counters
from jaxsched._training.slots import Slot
from jaxsched._training.tokens import Tokens

# Stored in checkpoints.
BY_STEPS, BY_TOKENS, DECAY_BY_TOKENS = range(3)

_JUST_PAST = 1e-6  # of a step: enough to survive rounding


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecayByTokens:
    """A clock that warms up in steps and decays in tokens, as Megatron does.

    Through step `W = warmup_steps` the position is the step. From then on it goes from `W` to
    `total_steps` as the tokens go from those of the warmup to `total_tokens`. One token more is
    past the end.

    The schedule needs `warmup_steps` and `total_steps`, and may stand inside arithmetic, `Clip` or
    `Cooldown`. `total_steps` only sets the scale, so rescheduling to another one is a warning. If
    `set_progress` skips the warmup, its tokens are estimated from its share of the steps so far.

    Args:
        total_tokens: the run's budget.
    """

    total_tokens: Number

    def __post_init__(self) -> None:
        Tokens.checked(self.total_tokens, "DecayByTokens: total_tokens")
        if not is_traced(self.total_tokens) and self.total_tokens == 0:
            raise ValueError("DecayByTokens: total_tokens=0 is no budget: give a number above 0.")


Clock: TypeAlias = Literal["steps", "tokens"] | DecayByTokens


def clock_code(clock: Clock) -> int:
    if isinstance(clock, DecayByTokens):
        return DECAY_BY_TOKENS
    if not isinstance(clock, str) or clock not in ("steps", "tokens"):
        known = ("steps", "tokens", "DecayByTokens(total_tokens=...)")
        raise ValueError(f"scheduled: clock={brief(clock)} is unknown. {suggest(clock, known)}")
    return BY_STEPS if clock == "steps" else BY_TOKENS


def with_clock(counters: Counters, clock: Clock) -> Counters:
    """The clock and its budget come from the optimizer's arguments, never from a checkpoint."""
    budget = NO_TOKENS
    if isinstance(clock, DecayByTokens):
        budget = Tokens.checked(clock.total_tokens, "DecayByTokens: total_tokens")
    code = np.asarray(clock_code(clock), np.uint32)
    # A cooldown that was ordered before this update was still placed on the old clock.
    unasked = (counters.overridden == 0) | (counters.steered == 1)
    changed = (counters.clock != code) & (counters.updated == 1) & unasked
    changed = counters.clock_changed | changed.astype(np.uint32)
    return counters._replace(clock=code, total_tokens=budget, clock_changed=changed)


class Span(NamedTuple):
    """A schedule's `warmup_steps` and `total_steps`."""

    warmup: Position
    total: Position


def span_of(schedule: Any) -> Span | None:
    """The span of the schedule, or of the one inside wrappers that keep its timing."""
    if not is_record(schedule):
        return None
    warmup, total = count_of(schedule, "warmup_steps"), count_of(schedule, "total_steps")
    if warmup is not None and total is not None:
        return Span(warmup, total)
    children = [child for place in own_fields(schedule) for child in place.children.values()]
    spans = [span for span in map(span_of, children) if span]
    if members_of(schedule):
        if len(spans) != len(children):
            return None
        which = leaves_of(schedule)["which"].whole
        choose = functools.partial(jax.lax.select_n, which)
        return jax.tree.map(choose, *jax.tree.map(jnp.asarray, spans))
    same_timing = isinstance(schedule, Arithmetic | Clip | Cooldown)
    if not (spans and (same_timing or (isinstance(schedule, Join) and len(children) == 1))):
        return None
    agree = is_traced(spans) or jax.tree.all(jax.tree.map(np.array_equal, spans[0], spans[-1]))
    return spans[0] if agree else None


def check_fits(code: int, rate: Schedule, caller: str) -> None:
    if code == DECAY_BY_TOKENS and span_of(rate) is None:
        raise ValueError(
            f"{caller}: DecayByTokens needs a schedule with one warmup_steps and total_steps, and"
            f" {type(rate).__name__} lacks them. Use one such as WarmupCosine, or give this"
            " schedule's counts in tokens with clock='tokens'."
        )


def _span_in_force(rate: Slot) -> Span:
    fallback = span_of(rate.configured) or Span(Position.on_host(0), Position.on_host(0))
    return rate.with_uncooled(lambda schedule: span_of(schedule) or fallback)


def in_warmup(counters: Counters, rate: Slot) -> Array:
    """Whether the next update is one of the first `warmup_steps`."""
    warmup = _span_in_force(rate).warmup
    return (counters.steps < warmup.whole.astype(np.uint32)) | warmup.is_large


def tokens_of_the_warmup(old: Counters, new: Counters, rate: Slot) -> Tokens:
    """For a clock that has been set. A run that joins after its warmup gets them in proportion."""
    warmup = to_float(_span_in_force(rate).warmup)
    share = jnp.floor(warmup) / at_least(to_float(new.steps), 1)
    estimate = Tokens.of_traced(new.tokens.as_float() * share)
    counted = ~in_warmup(old, rate) & (old.warmup_tokens.beyond(new.tokens) == 0) & (old.steps > 0)
    past = jax.tree.map(lambda *two: jnp.where(counted, *two), old.warmup_tokens, estimate)
    return jax.tree.map(lambda *two: jnp.where(share >= 1, *two), new.tokens, past)


def position(code: int | Array, counters: Counters, rate: Slot) -> Position:
    """Where the next update reads its schedules."""
    if is_traced(code):
        return jax.tree.map(
            lambda *options: jax.lax.select_n(jnp.asarray(code).astype(jnp.int32), *options),
            *(position(each, counters, rate) for each in (BY_STEPS, BY_TOKENS, DECAY_BY_TOKENS)),
        )
    steps = Position.of(jnp.asarray(counters.steps))
    if code == BY_STEPS:
        return steps
    if code == BY_TOKENS:
        return counters.tokens.as_position()

    span = at_working_precision(_span_in_force(rate))
    tokens, first, last = counters.tokens, counters.warmup_tokens, counters.total_tokens
    budget = at_least(last.beyond(first), 1)
    done, left, over = tokens.beyond(first), last.beyond(tokens), tokens.beyond(last)

    def between_warmup_and_end(step: jax.Array, warmup: jax.Array, total: jax.Array) -> Position:
        total = jnp.maximum(total, warmup)
        steps_per_token = (total - warmup) / budget
        # From the nearer end, as the curves are.
        within = jnp.where(
            done < left, warmup + done * steps_per_token, total - left * steps_per_token
        )
        past = total + jnp.maximum(over * steps_per_token, _JUST_PAST)
        return as_position(jnp.where(step <= warmup, step, jnp.where(over > 0, past, within)))

    with jax.disable_jit(False):
        return exactly(between_warmup_and_end, steps, *span)


def steps_in(tokens: float, counters: Counters, rate: Slot) -> float:
    """How far so many tokens move a `DecayByTokens` clock after its warmup."""
    warmup, total = (float(to_float(count)) for count in _span_in_force(rate))
    budget = counters.total_tokens.as_int() - counters.warmup_tokens.as_int()
    return tokens * max(total - warmup, 0) / max(budget, 1)
