"""A run's clock: its counts of steps and tokens, and the position at which schedules are read."""

import dataclasses
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsched._core import (
    EXACT_BELOW,
    Array,
    Number,
    Position,
    Schedule,
    Span,
    as_position,
    at_least,
    at_working_precision,
    brief,
    exactly,
    fresh_views,
    is_real,
    is_traced,
    length_of,
    numpy_for,
    select_position,
    suggest,
    to_float,
)

# The kinds of clock, and their names for users. Checkpoints hold these numbers.
BY_STEPS, BY_TOKENS, DECAY_BY_TOKENS = range(3)
KIND_NAMES = ("steps", "tokens", "DecayByTokens")

NO: Array = np.asarray(False)
YES: Array = np.asarray(True)
_ZERO: Array = np.zeros((), np.uint32)

MOST_TOKENS_IN_A_RUN = 2**64 - 1
_MOST_TOKENS_AT_ONCE = 2**53
_WORD = 2**32
# One token over the budget must put the position after `total_steps`. This fraction of a step is
# large enough not to be rounded away.
_JUST_PAST = 1e-6


class Tokens(NamedTuple):
    """A count of tokens, `high * 2**32 + low`, in two uint32s.

    JAX has no 64-bit types by default. An int32 would overflow within hours of training, and a
    float32 would lose tokens in each addition.
    """

    low: Array = _ZERO
    high: Array = _ZERO

    @staticmethod
    def checked(count: Number, label: str) -> "Tokens":
        """Check and convert a user's count. `label` names it in an error message."""
        if not is_real(count) or np.ndim(count):
            raise TypeError(f"{label}={brief(count)} is not a single number: give a total.")
        check_precision(count, label)
        if isinstance(count, jax.core.Tracer):
            return Tokens.of_traced(count)
        number = cast(float, count.item() if hasattr(count, "item") else count)
        if not (0 <= number <= _MOST_TOKENS_AT_ONCE and number % 1 == 0):
            raise ValueError(
                f"{label}={brief(number)} is not a count of tokens:"
                f" give a whole number from 0 to 2**53 ({_MOST_TOKENS_AT_ONCE:,})."
            )
        high, low = divmod(int(number), _WORD)
        return Tokens(np.asarray(low, np.uint32), np.asarray(high, np.uint32))

    @staticmethod
    def of_traced(count: jax.Array) -> "Tokens":
        """Convert a count that cannot be checked. One that is negative or NaN becomes 0."""
        count = jnp.where(count > 0, count, 0)
        if jnp.issubdtype(count.dtype, jnp.floating):
            high, low = jnp.divmod(jnp.round(to_float(count)), float(_WORD))
        else:
            low = count
            high = count >> 32 if count.dtype.itemsize == 8 else jnp.zeros_like(count)
        return Tokens(low.astype(jnp.uint32), high.astype(jnp.uint32))

    @property
    def is_zero(self) -> Array:
        return (self.low | self.high) == 0

    def plus(self, other: "Tokens") -> "Tokens":
        low = jnp.add(self.low, other.low)
        return Tokens(low, self.high + other.high + (low < self.low).astype(jnp.uint32))

    def beyond(self, other: "Tokens") -> jax.Array:
        """`self - other` as a float, or 0 if that is negative. The subtraction is exact."""
        borrow = jnp.less(self.low, other.low)
        high = jnp.subtract(self.high, other.high) - borrow.astype(jnp.uint32)
        behind = (self.high < other.high) | ((self.high == other.high) & borrow)
        return jnp.where(behind, 0, Tokens(jnp.subtract(self.low, other.low), high).as_float())

    def as_float(self) -> jax.Array:
        return to_float(self.high) * float(_WORD) + to_float(self.low)

    def as_position(self) -> Position:
        fits_int32 = (self.high == 0) & (self.low < np.uint32(EXACT_BELOW))
        return select_position(
            fits_int32,
            Position.of(jnp.asarray(self.low).astype(jnp.int32)),
            Position.of(self.as_float()),
        )

    def as_int(self) -> Any:
        """An exact Python int, or nested lists of them for states that `vmap` has stacked."""
        low, high = (np.asarray(word, np.uint64) for word in self)
        return (high * np.uint64(_WORD) + low).tolist()


NO_TOKENS = Tokens()


def check_precision(count: Number, label: str) -> None:
    """Refuse a count in a 16-bit float, unless it is too small to have been rounded."""
    dtype = getattr(count, "dtype", np.dtype(float))
    if not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize >= 4:
        return
    exact_below = 2 ** (jnp.finfo(dtype).nmant + 1)
    if is_traced(count) or float(count) >= exact_below:
        raise TypeError(
            f"{label} is a {dtype}, which rounds counts above {exact_below:,}. Count in integers,"
            " as in mask.sum(dtype=int)."
        )


def is_valid_count(count: Number) -> Array:
    """Whether a traced count is a whole number from 0 to 2**53.

    A concrete count always passes, because the caller has already raised an error for a bad one.
    """
    if not isinstance(count, jax.core.Tracer):
        return YES
    return (count >= 0) & (count % 1 == 0) & (to_float(count) <= float(_MOST_TOKENS_AT_ONCE))


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecayByTokens:
    """A clock that warms up in steps and decays in tokens, as Megatron does.

    Up to and including `warmup_steps`, an update reads the schedule at its own step. After that,
    the tokens that are left of the budget are spread evenly over the rest of the schedule. So the
    run reaches `total_steps` at exactly `total_tokens`, and is past the end one token later.

    The schedule needs `warmup_steps` and `total_steps`, and may stand inside arithmetic, `Clip` or
    `Cooldown`. Another `total_steps` does not move the end of the run, and `reschedule` warns of
    that. If `set_progress` jumps over the warmup, the warmup's tokens are estimated as if all
    updates had equally many.

    Args:
        total_tokens: the run's budget.
    """

    total_tokens: Number

    def __post_init__(self) -> None:
        Tokens.checked(self.total_tokens, "DecayByTokens: total_tokens")
        if not is_traced(self.total_tokens) and self.total_tokens == 0:
            raise ValueError("DecayByTokens: total_tokens=0 is no budget: give a number above 0.")


ClockOption: TypeAlias = Literal["steps", "tokens"] | DecayByTokens


def kind_of_clock(option: ClockOption) -> int:
    if isinstance(option, DecayByTokens):
        return DECAY_BY_TOKENS
    if not isinstance(option, str) or option not in ("steps", "tokens"):
        known = ("steps", "tokens", "DecayByTokens(total_tokens=...)")
        raise ValueError(f"scheduled: clock={brief(option)} is unknown. {suggest(option, known)}")
    return BY_STEPS if option == "steps" else BY_TOKENS


def check_schedule_fits_clock(kind: int, rate: Schedule, caller: str) -> None:
    if kind == DECAY_BY_TOKENS and length_of(rate).span is None:
        raise ValueError(
            f"{caller}: DecayByTokens needs a schedule with one warmup_steps and total_steps, and"
            f" {type(rate).__name__} lacks them. Use one such as WarmupCosine, or give this"
            " schedule's counts in tokens with clock='tokens'."
        )


class Clock(NamedTuple):
    """What a run has counted so far.

    Every kind of clock counts both steps and tokens. Where a method takes a `span`, that is the
    `warmup_steps` and `total_steps` of the learning rate in force.
    """

    kind: Array = _ZERO  # BY_STEPS, BY_TOKENS or DECAY_BY_TOKENS
    steps: Array = _ZERO  # the number of finished updates
    tokens: Tokens = NO_TOKENS  # the tokens of the finished updates
    pending_tokens: Tokens = NO_TOKENS  # what `consume` has counted toward the next update
    warmup_tokens: Tokens = NO_TOKENS  # the tokens of the updates that were in the warmup
    total_tokens: Tokens = NO_TOKENS  # the budget of `DecayByTokens`
    has_updated: Array = NO  # whether there was an update. `set_progress` can reset `steps` to 0.
    has_consumed: Array = NO  # whether `consume` had a valid count since the last update
    # The counts when the learning rate's schedule last changed, or the clock was last set.
    steps_at_change: Array = _ZERO
    tokens_at_change: Tokens = NO_TOKENS

    def configured_as(self, option: ClockOption) -> "Clock":
        """The same counts, with the kind and the budget of `scheduled(..., clock=option)`."""
        budget = NO_TOKENS
        if isinstance(option, DecayByTokens):
            budget = Tokens.checked(option.total_tokens, "DecayByTokens: total_tokens")
        return self._replace(kind=np.asarray(kind_of_clock(option), np.uint32), total_tokens=budget)

    def with_change_recorded(self, condition: Array = YES) -> "Clock":
        """If `condition` holds, record the present counts as the time of the last change."""
        xp = numpy_for((condition, self))
        clock = self._replace(steps_at_change=xp.where(condition, self.steps, self.steps_at_change))
        if not is_traced(self.kind) and self.kind == BY_STEPS:
            return clock  # a step clock never reads `tokens_at_change`, so save the work
        return clock._replace(
            tokens_at_change=_select_tokens(condition, self.tokens, self.tokens_at_change)
        )

    def position(self, span: Span) -> Position:
        """Where the next update reads its schedules."""
        if not is_traced(self.kind):
            return self._position_for(int(self.kind), span)
        kinds = (BY_STEPS, BY_TOKENS, DECAY_BY_TOKENS)
        index = jnp.asarray(self.kind).astype(jnp.int32)
        return jax.tree.map(
            lambda *options: jax.lax.select_n(index, *options),
            *(self._position_for(kind, span) for kind in kinds),
        )

    def _position_for(self, kind: int, span: Span) -> Position:
        if kind == BY_TOKENS:
            return self.tokens.as_position()
        steps = Position.of(jnp.asarray(self.steps))
        if kind == BY_STEPS:
            return steps
        counts = self.tokens, self.warmup_tokens, self.total_tokens
        with jax.disable_jit(False):  # exact arithmetic needs a trace
            return _position_by_budget(steps, fresh_views(span), *counts)

    def is_in_warmup(self, span: Span) -> Array:
        """Whether the next update is one of the first `warmup_steps`."""
        return (self.steps < span.warmup.whole.astype(np.uint32)) | span.warmup.is_large

    def after_update(self, span: Span) -> "Clock":
        in_warmup = self.is_in_warmup(span)
        tokens = self.tokens.plus(self.pending_tokens)
        return self._replace(
            steps=optax.safe_increment(self.steps),
            tokens=tokens,
            pending_tokens=NO_TOKENS,
            warmup_tokens=_select_tokens(in_warmup, tokens, self.warmup_tokens),
            has_updated=YES,
            has_consumed=NO,
        )

    def moved_to(self, steps: Array, tokens: Tokens, span: Span) -> "Clock":
        """The clock after `set_progress`, with `warmup_tokens` to match the new counts.

        If the clock jumps over the end of the warmup, the warmup's tokens were never counted. They
        are then estimated as if every update so far had the same number of tokens.
        """
        warmup_fraction = jnp.floor(to_float(span.warmup)) / at_least(to_float(steps), 1)
        estimate = Tokens.of_traced(tokens.as_float() * warmup_fraction)
        was_past_warmup = ~self.is_in_warmup(span) & (self.steps > 0)
        was_counted = was_past_warmup & (self.warmup_tokens.beyond(tokens) == 0)
        whole_warmup = _select_tokens(was_counted, self.warmup_tokens, estimate)
        warmup_tokens = _select_tokens(warmup_fraction >= 1, tokens, whole_warmup)
        moved = self._replace(steps=steps, tokens=tokens, warmup_tokens=warmup_tokens)
        return moved.with_change_recorded()

    def tokens_as_steps(self, tokens: float, span: Span) -> float:
        """Convert tokens to the schedule's steps, as `DecayByTokens` does after the warmup."""
        decay_steps = float(to_float(span.total)) - float(to_float(span.warmup))
        decay_tokens = self.total_tokens.as_int() - self.warmup_tokens.as_int()
        return tokens * max(decay_steps, 0) / max(decay_tokens, 1)


@jax.jit  # the helpers would otherwise run, and compile, each of its operations by itself
def _position_by_budget(
    steps: Position, span: Span, tokens: Tokens, warmup_tokens: Tokens, total_tokens: Tokens
) -> Position:
    """The position of a `DecayByTokens` clock."""
    span = at_working_precision(span)
    decay_tokens = at_least(total_tokens.beyond(warmup_tokens), 1)
    done = tokens.beyond(warmup_tokens)
    left = total_tokens.beyond(tokens)
    over = tokens.beyond(total_tokens)

    def position(step: jax.Array, warmup: jax.Array, total: jax.Array) -> Position:
        total = jnp.maximum(total, warmup)
        steps_per_token = (total - warmup) / decay_tokens
        # Measure from the nearer end of the decay, so that both ends are exact.
        within = jnp.where(
            done < left, warmup + done * steps_per_token, total - left * steps_per_token
        )
        past = total + jnp.maximum(over * steps_per_token, _JUST_PAST)
        return as_position(jnp.where(step <= warmup, step, jnp.where(over > 0, past, within)))

    return exactly(position, steps, span.warmup, span.total)


def _select_tokens(condition: Array, if_true: Tokens, if_false: Tokens) -> Tokens:
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)
