"""A run: the optimizer's state in decoded form, and what one update does to it.

The optimizer and all helpers work on a `Run`. The `stored` package converts between it and the
arrays of the state.
"""

import enum
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import Constant, Cooldown
from jaxsched._core import (
    Array,
    Position,
    Schedule,
    Span,
    at_working_precision,
    call_schedule,
    holds_function,
    is_traced,
    leaves_of,
    length_of,
    numpy_for,
    structure_text,
)
from jaxsched._training.clocks import NO, YES, Clock, ClockOption, Tokens
from jaxsched._training.cooldowns import ZERO, CooldownState

_Tree = TypeVar("_Tree")

RATE = "learning_rate"


def is_rate(name: str) -> bool:
    """Whether this argument is a learning rate, as Muon's `adam_learning_rate` is too."""
    return f"_{name}".endswith((f"_{RATE}", "_lr"))


class ScheduledArgument(NamedTuple):
    """An argument of the optimizer, such as the learning rate, whose schedule the state holds."""

    configured: Schedule  # the schedule that the optimizer was built with
    replacement: Schedule  # the one from `reschedule`, or a placeholder while not `replaced`
    replaced: Array = NO
    value: Array = ZERO  # what the last update applied
    cooldown: CooldownState | None = None  # None unless the argument is a learning rate

    @staticmethod
    def fresh(name: str, configured: Schedule) -> "ScheduledArgument":
        """An argument that has been neither replaced nor cooled down."""
        # The placeholder is a copy of the configured schedule, so that a replacement of the same
        # class changes no shapes. A replacement can never hold a plain function.
        placeholder = Constant(0) if holds_function(configured) else configured
        cooldown = CooldownState() if is_rate(name) else None
        return ScheduledArgument(configured, placeholder, cooldown=cooldown)

    @property
    def is_steered(self) -> Array:
        """Whether a replacement or a cooldown is in force."""
        return self.replaced | self.cooldown.active if self.cooldown else self.replaced

    @property
    def active_cooldown(self) -> CooldownState | None:
        """The cooldown, if one is in force. The state must not be traced."""
        return self.cooldown if self.cooldown and self.cooldown.active else None

    @property
    def uncooled(self) -> Schedule:
        """The schedule in force, without any cooldown. The state must not be traced."""
        return self.replacement if self.replaced else self.configured

    def with_uncooled(self, compute: Callable[[Schedule], _Tree]) -> _Tree:
        """`compute(self.uncooled)`, in a way that works for a traced state too."""
        if not isinstance(self.replaced, jax.core.Tracer):
            return compute(self.uncooled)
        if structure_text(self.configured) == structure_text(self.replacement):
            # Select the numbers first, so that the formula is compiled once and not twice.
            return compute(_select(self.replaced, self.replacement, self.configured))
        return _select(self.replaced, compute(self.replacement), compute(self.configured))

    def at(self, position: Position, tokens: Tokens) -> "ScheduledArgument":
        """A copy whose `value` is that of an update at this position and count of tokens."""
        cooldown = at_working_precision(self.cooldown)
        if cooldown is None:
            return self._replace(value=self.with_uncooled(lambda s: call_schedule(s, position)))
        timing = cooldown.timing(position, tokens)
        uncooled = self.with_uncooled(lambda s: call_schedule(s, timing.schedule_position))
        # A cooldown starts from the schedule's value, unless it was restarted. Outside the update
        # a plain function gives NaN, so there the start value that an update recorded is used.
        use_recorded = cooldown.restarted | ~timing.applies | jnp.isnan(uncooled)
        cooldown = cooldown._replace(
            start_value=jnp.where(use_recorded, cooldown.start_value, uncooled)
        )
        cooled = call_schedule(cooldown.ramp(), timing.elapsed)
        return self._replace(value=jnp.where(timing.applies, cooled, uncooled), cooldown=cooldown)

    def replaced_by(self, schedule: Schedule) -> "ScheduledArgument":
        """A copy with `schedule` in force, which ends any cooldown.

        A `Cooldown` of a schedule is split into that schedule and a `CooldownState`, so that it
        changes no shapes.
        """
        cooldown = CooldownState() if self.cooldown else None
        if (
            cooldown
            and type(schedule) is Cooldown
            and structure_text(schedule) != structure_text(self.configured)
        ):
            schedule, cooldown = leaves_of(schedule)["schedule"], CooldownState.of(schedule)
        return self._replace(replacement=schedule, replaced=YES, cooldown=cooldown)

    def steered_only_if(self, condition: Array) -> "ScheduledArgument":
        """A copy whose replacement and cooldown have ended, unless `condition` holds."""
        cooldown = self.cooldown and self.cooldown._replace(active=self.cooldown.active & condition)
        return self._replace(replaced=self.replaced & condition, cooldown=cooldown)


class WarningFlags(NamedTuple):
    """A compiled step cannot warn. It sets a flag, and reading the state outside `jit` warns."""

    missed_consume: Array = NO  # an update had no `consume` before it
    invalid_count: Array = NO  # a traced count of tokens was negative, fractional or not finite
    clock_changed: Array = NO  # a restored run went on with another kind of clock
    steering_ignored: Array = NO  # a new configuration ended a change before it could apply

    # These two last until the next update, which uses them to decide on the last two above.
    just_overridden: Array = NO  # set by `resume` with "override", and by `set_progress`
    just_steered: Array = NO  # set by `reschedule` and `cool_down`


class Fault(enum.IntEnum):
    """Why a run cannot go on. Its rate is then NaN. Checkpoints hold these numbers."""

    NONE = 0
    ZEROED = 1  # the state's integers were set to 0
    ROUNDED = 2  # they were cast to float32 and back
    ALTERED = 3  # they were changed in any other way
    NEWER = 4  # a later release of jaxsched wrote the state
    UNREADABLE = 5  # the state holds other classes or arguments than the step was traced for
    BAD_STEPS = 6  # `set_progress` got traced steps that are no count


class Status(NamedTuple):
    """The part of a run that is cheap to decode, because it does not depend on the schedules."""

    clock: Clock = Clock()
    flags: WarningFlags = WarningFlags()
    fault: Array = np.zeros((), np.uint32)  # a `Fault`


class Run(NamedTuple):
    """All that `scheduled` keeps about a training run. Any array in it may be traced."""

    clock: Clock
    flags: WarningFlags
    fault: Array  # a `Fault`
    arguments: dict[str, ScheduledArgument]
    # An external argument runs on the clock, but the state does not hold its schedule, because it
    # was given as a plain function or a number. These are the values that such arguments last had.
    external_values: Mapping[str, Array]

    @property
    def status(self) -> Status:
        return Status(self.clock, self.flags, self.fault)

    def span(self) -> Span:
        """The `warmup_steps` and `total_steps` of the learning rate in force, or else zeros."""
        rate, zero = self.arguments[RATE], Position.on_host(0)
        fallback = length_of(rate.configured).span or Span(zero, zero)
        return rate.with_uncooled(lambda schedule: length_of(schedule).span or fallback)

    def position(self) -> Position:
        """Where the next update reads its schedules."""
        return self.clock.position(self.span())

    def upcoming(self) -> dict[str, ScheduledArgument]:
        """The arguments, each with the `value` that the next update would apply."""
        position, tokens = self.position(), self.clock.tokens
        return {name: argument.at(position, tokens) for name, argument in self.arguments.items()}

    def with_flags(self, **flags: Array) -> "Run":
        return self._replace(flags=self.flags._replace(**flags))

    def with_fault(self, condition: Array, fault: Fault) -> "Run":
        """A copy that has this fault if `condition` holds. An earlier fault takes precedence."""
        is_first = condition & (self.fault == 0)
        xp = numpy_for(is_first)
        return self._replace(fault=xp.where(is_first, np.uint32(fault), self.fault))

    def steered(self, arguments: Mapping[str, ScheduledArgument]) -> "Run":
        """A copy with some arguments changed by `reschedule` or `cool_down`."""
        run = self._replace(arguments={**self.arguments, **arguments})
        return run.with_flags(just_steered=YES, steering_ignored=NO)

    def with_initial_values(self) -> "Run":
        """Before the first update there is no last value, so show the one that it will apply."""
        has_updated = self.clock.has_updated
        if not is_traced(has_updated) and has_updated:
            return self
        arguments = {}
        for name, upcoming in self.upcoming().items():
            keep = has_updated | jnp.isnan(upcoming.value)  # a plain function gives NaN
            argument = self.arguments[name]
            value = jnp.where(keep, at_working_precision(argument.value), upcoming.value)
            arguments[name] = argument._replace(value=value)
        return self._replace(arguments=arguments)

    # An update is the next three methods, in their order.

    def reconciled(self, is_unchanged: Mapping[str, Array]) -> "Run":
        """End the replacement and the cooldown of each argument whose configuration has changed.

        That happens when a checkpoint is restored without `resume`, for an optimizer that is now
        built with another schedule.
        """
        arguments = dict(self.arguments)
        steering_ends = a_cooldown_stays = a_cooldown_ends = NO
        for name, unchanged in is_unchanged.items():
            argument, changed = self.arguments[name], ~unchanged
            arguments[name] = argument.steered_only_if(unchanged)
            steering_ends = steering_ends | (argument.is_steered & changed)
            if argument.cooldown:
                a_cooldown_stays = a_cooldown_stays | (argument.cooldown.active & unchanged)
                a_cooldown_ends = a_cooldown_ends | (argument.cooldown.active & changed)
        never_applied = self.flags.just_steered & steering_ends
        ignored = never_applied | (a_cooldown_stays & a_cooldown_ends)
        run = self._replace(arguments=arguments)
        return run.with_flags(steering_ignored=self.flags.steering_ignored | ignored)

    def on_clock(self, option: ClockOption) -> "Run":
        """Take the kind of clock and its budget from the optimizer, never from a checkpoint."""
        clock, flags = self.clock.configured_as(option), self.flags
        # "override" accepts another kind of clock. But a cooldown that was started after it, and
        # before this update, was still measured on the old clock.
        is_unexpected = ~flags.just_overridden | flags.just_steered
        changed = (self.clock.kind != clock.kind) & clock.has_updated & is_unexpected
        return self._replace(clock=clock).with_flags(clock_changed=flags.clock_changed | changed)

    def after_update(self, external: Mapping[str, Schedule]) -> "Run":
        """Compute the values that an update applies, and move the clock past it."""
        span = self.span()
        position, tokens = self.clock.position(span), self.clock.tokens
        upcoming = {name: old.at(position, tokens) for name, old in self.arguments.items()}
        cooldown = upcoming[RATE].cooldown or CooldownState()

        # A fault makes every value NaN. This divides, because XLA would copy a `where` on the
        # value, with all that leads up to it, into each kernel that uses the value.
        divisor = jnp.where(self.fault == 0, 1.0, jnp.nan)
        arguments = {}
        for name, old in self.arguments.items():
            # The helpers cannot call a plain function, so record its cooldown's start value.
            argument = upcoming[name] if holds_function(old.configured) else old
            arguments[name] = argument._replace(value=upcoming[name].value / divisor)
        clock = self.clock.after_update(span)
        flags = self.flags._replace(
            missed_consume=self.flags.missed_consume | ~self.clock.has_consumed,
            just_overridden=NO,
            just_steered=NO,
        )

        def external_value(name: str) -> jax.Array:
            if not is_rate(name):
                return call_schedule(external[name], position)
            stopped = cooldown.timing(position, tokens).schedule_position
            return call_schedule(external[name], stopped) * cooldown.fraction_left(position, tokens)

        external_values = {name: external_value(name) / divisor for name in external}
        return Run(clock, flags, self.fault, arguments, external_values)


def _select(condition: Array, if_true: _Tree, if_false: _Tree) -> _Tree:
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)
