"""How far a run is from the end of its learning rate, in the unit of its clock.

On the host the arithmetic is in float64, which is exact up to 2**53. In a trace, counts are
subtracted as integers first, so that the result is exact near the end however long the run is.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import (
    Array,
    Position,
    Schedule,
    is_traced,
    length_of,
    numpy_for,
    select_position,
    to_float,
)
from jaxsched._training.clocks import BY_STEPS, BY_TOKENS, DECAY_BY_TOKENS, Tokens
from jaxsched._training.run import RATE, Run

_ZERO = Position.on_host(0)


def distance_to_end(run: Run) -> Array:
    """The updates or tokens that are left: 0 if the run is over, and infinite if it has no end.

    It is NaN if the parts of the schedule state different lengths.
    """
    xp, clock, rate = numpy_for(run), run.clock, run.arguments[RATE]
    distance = rate.apply_to_uncooled(lambda schedule: _distance_to(_end_of(schedule), run))
    if cooldown := rate.cooldown:
        # A large position is rounded. So use the exact count of tokens that `cool_down` recorded.
        from_tokens = (clock.kind != BY_STEPS) & ~rate.has_planned_cooldown
        length = _steps_between(_ZERO, cooldown.length)
        while_cooling = xp.where(
            from_tokens,
            length + _tokens_between(clock.tokens, cooldown.start_tokens),
            _distance_to(cooldown.start, run, plus=length),
        )
        distance = xp.where(cooldown.active, while_cooling, distance)
    return xp.ceil(xp.maximum(distance if xp is jnp else np.round(distance, 6), 0))


def _end_of(schedule: Schedule) -> Position:
    length = length_of(schedule)
    if not is_traced(length):
        return Position.on_host(length.steps)
    end = Position.of(to_float(length.steps))
    if length.span is None:
        return end
    # A traced length is a float, which cannot hold every count. `total_steps` itself is exact.
    return select_position(to_float(length.span.total) == to_float(end), length.span.total, end)


def _distance_to(end: Position, run: Run, plus: Array | float = 0.0) -> Array:
    """The updates or tokens until the position is `end + plus`. It is negative if that is past."""
    xp, clock, span = numpy_for(run), run.clock, run.span()
    if is_traced(run):
        steps, tokens = Position.of(jnp.asarray(clock.steps)), clock.tokens.as_position()
    else:
        steps, tokens = Position.on_host(clock.steps), Position.on_host(clock.tokens.as_int())

    # `DecayByTokens` goes from `warmup_steps` to `total_steps` over the rest of its budget.
    decay_steps = xp.maximum(_steps_between(span.warmup, span.total), 1)
    decay_tokens = xp.maximum(_tokens_between(clock.warmup_tokens, clock.total_tokens), 1)
    past_warmup = (_steps_between(span.warmup, end) + plus) * decay_tokens / decay_steps
    in_decay = xp.where(
        _steps_between(span.total, end) + plus == 0,
        _tokens_between(clock.tokens, clock.total_tokens),
        _tokens_between(clock.tokens, clock.warmup_tokens) + past_warmup,
    )
    return xp.select(
        [clock.kind == BY_TOKENS, clock.kind == DECAY_BY_TOKENS],
        [_steps_between(tokens, end) + plus, in_decay],
        _steps_between(steps, end) + plus,
    )


def _steps_between(start: Position, stop: Position) -> Array:
    if is_traced((start, stop)):
        return to_float(jax.tree.map(jnp.subtract, stop, start))
    return np.asarray(int(stop.whole) - int(start.whole) + float(stop.rest) - float(start.rest))


def _tokens_between(start: Tokens, stop: Tokens) -> Array:
    if is_traced((start, stop)):
        return stop.beyond(start) - start.beyond(stop)
    return np.asarray(float(stop.as_int() - start.as_int()))
