"""A cooldown that lies on top of a learning rate's schedule, and the values that it gives."""

import functools
import operator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import Constant, Cooldown, Join, Ramp
from jaxsched._core import (
    Array,
    Position,
    Schedule,
    Steps,
    as_decimal,
    at_working_precision,
    call_schedule,
    carry,
    fields_of,
    fresh_views,
    from_leaves,
    leaves_of,
    select_position,
    to_float,
)
from jaxsched._training.clocks import NO, NO_TOKENS, YES, Tokens

CURVE = fields_of(Ramp)["curve"].kind  # converts between a curve's name and its integer code

# NumPy scalars, not arrays. JAX caches the float32 form of an array constant by identity, and would
# go on using it after x64 is turned on.
ZERO = cast(Array, np.float64(0))
_ONE = cast(Array, np.float64(1))


class Timing(NamedTuple):
    """Where an update stands in a cooldown."""

    applies: Array  # whether the cooldown is active, and the clock has reached its start
    schedule_position: Position  # where to read the schedule: it stops at the cooldown's start
    elapsed: Position  # how far the cooldown has got, in the unit of its `length`


class CooldownState(NamedTuple):
    """A cooldown's parameters.

    Every learning rate has them, with `active` false until one is needed. So starting a cooldown
    changes no shapes: the step is not traced again, and checkpoints keep their layout.
    """

    active: Array = NO
    start: Position = Position.on_host(0)
    length: Position = Position.on_host(0)
    curve: Array = CURVE.encode("linear")
    start_value: Array = ZERO  # the rate at `start`
    end_value: Array = ZERO
    end_is_share: Array = NO  # whether `end_value` is a fraction of `start_value`, or a rate

    # Usually each update computes `start_value` anew, as the schedule's value at `start`. That
    # would be wrong if this cooldown interrupted another one, or if the schedule has changed since
    # it began. In both cases `start_is_fixed` is set, and the recorded `start_value` is used.
    start_is_fixed: Array = NO
    start_fraction: Array = _ONE  # what earlier cooldowns had left of the rate, as a fraction

    # Under `DecayByTokens` positions are steps, but `length` is in tokens, from `start_tokens` on.
    in_tokens: Array = NO
    start_tokens: Tokens = NO_TOKENS

    @staticmethod
    def of(schedule: Cooldown) -> "CooldownState":
        """The parameters of a `Cooldown` from the catalogue."""
        leaves = leaves_of(schedule)
        return CooldownState(
            active=YES,
            start=leaves["start_step"],
            length=leaves["steps"],
            curve=leaves["curve"],
            end_value=leaves["end_value"],
        )

    def timing(self, position: Position, tokens: Tokens) -> Timing:
        start = self.active, fresh_views(self.start), self.in_tokens, self.start_tokens
        return _timing(*start, position, tokens)

    def ramp(self) -> Ramp:
        """The rate during the cooldown, as a function of `Timing.elapsed`."""
        end = jnp.where(self.end_is_share, self.end_value * self.start_value, self.end_value)
        leaves = {"init_value": self.start_value, "end_value": end, "steps": self.length}
        return from_leaves(Ramp, leaves | {"curve": self.curve})

    def fraction_left(self, position: Position, tokens: Tokens) -> jax.Array:
        """The cooled rate as a fraction of the uncooled one.

        A second rate that has no cooldown of its own, such as Muon's `adam_learning_rate` given as
        a number, is multiplied by this.
        """
        timing = self.timing(position, tokens)
        end_over_start = jnp.where(
            self.start_value > 0,
            self.end_value / jnp.where(self.start_value > 0, self.start_value, 1),
            0,
        )
        in_fractions = self._replace(
            start_value=self.start_fraction,
            end_value=jnp.where(self.end_is_share, self.end_value, end_over_start),
            end_is_share=YES,
        )
        return jnp.where(timing.applies, call_schedule(in_fractions.ramp(), timing.elapsed), 1)

    def taking_over_from(self, earlier: "CooldownState", rate: Array) -> "CooldownState":
        """This cooldown, starting from `rate` and replacing `earlier`, which may be inactive."""
        timing = earlier.timing(self.start, self.start_tokens)
        # The rate is below the schedule's if the earlier cooldown has run for some time, or if it
        # had itself interrupted one.
        is_lowered = earlier.start_is_fixed | (to_float(timing.elapsed) > 0)
        return self._replace(
            start_value=rate,
            start_is_fixed=timing.applies & is_lowered,
            start_fraction=earlier.fraction_left(self.start, self.start_tokens),
        )

    def repeats(self, earlier: "CooldownState") -> Array:
        """Whether this has the same length, curve and end as `earlier`, in float32."""

        def settings(cooldown: CooldownState) -> list[Array]:
            floats = (cooldown.length.rest, cooldown.end_value)
            exact = (cooldown.length.whole, cooldown.curve, cooldown.end_is_share)
            return [*exact, *(number.astype(np.float32) for number in floats)]

        return functools.reduce(operator.and_, map(operator.eq, settings(self), settings(earlier)))

    def concrete_end_value(self) -> Array:
        """The rate at the end, multiplied out in decimal so that 10% of 0.5 prints as 0.05."""
        if not self.end_is_share:
            return self.end_value
        start_value = as_decimal(np.float32(self.start_value))
        return np.asarray(as_decimal(self.end_value) * start_value, np.float32)

    def as_schedule(self, uncooled: Schedule, steps: Position) -> Cooldown:
        """The same rates as a `Cooldown` from the catalogue, which lasts for `steps`."""
        if self.start_is_fixed:
            uncooled = Join(
                [uncooled, Constant(float(as_decimal(self.start_value)))],
                boundaries=[Steps().decode(self.start)],
            )
        leaves = {
            "schedule": uncooled,
            "start_step": self.start,
            "steps": steps,
            "end_value": self.concrete_end_value(),
            "curve": self.curve,
        }
        return from_leaves(Cooldown, leaves)


@jax.jit  # the helpers would otherwise run, and compile, each of its operations by itself
def _timing(
    active: Array,
    start: Position,
    in_tokens: Array,
    start_tokens: Tokens,
    position: Position,
    tokens: Tokens,
) -> Timing:
    start = at_working_precision(start)
    steps = carry(jax.tree.map(jnp.subtract, position, start))
    has_begun = jnp.where(in_tokens, start_tokens.beyond(tokens) == 0, to_float(steps) >= 0)
    applies = active & has_begun
    elapsed = select_position(in_tokens, Position.of(tokens.beyond(start_tokens)), steps)
    return Timing(applies, select_position(applies, start, position), elapsed)
