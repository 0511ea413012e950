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
from jaxsched._training.clocks import BY_STEPS, NO, YES, Clock, Tokens
from jaxsched._training.cooldowns import ZERO, CooldownState
from jaxsched._training.faults import Fault
from jaxsched._training.functions import UNKNOWN, Fingerprint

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
        return self.replaced | self.is_cooling

    @property
    def is_cooling(self) -> Array:
        return self.cooldown.active if self.cooldown else NO

    @property
    def has_planned_cooldown(self) -> Array:
        """Whether the cooldown came with the replacement, and not from `cool_down`.

        That is so after `reschedule(state, Cooldown(...))`. It is recognised by its start value of
        0: only `cool_down` records one.
        """
        if self.cooldown is None:
            return NO
        return self.replaced & self.cooldown.active & (self.cooldown.start_value == 0)

    @property
    def active_cooldown(self) -> CooldownState | None:
        """The cooldown, if one is in force. The state must not be traced."""
        return self.cooldown if self.cooldown and self.cooldown.active else None

    @property
    def uncooled(self) -> Schedule:
        """The schedule in force, without any cooldown. The state must not be traced."""
        return self.replacement if self.replaced else self.configured

    def apply_to_uncooled(self, compute: Callable[[Schedule], _Tree]) -> _Tree:
        """`compute(self.uncooled)`, in a way that works for a traced state too."""
        if not isinstance(self.replaced, jax.core.Tracer):
            return compute(self.uncooled)
        if structure_text(self.configured) == structure_text(self.replacement):
            # Select the numbers first, so that the formula is compiled once and not twice.
            return compute(select(self.replaced, self.replacement, self.configured))
        return select(self.replaced, compute(self.replacement), compute(self.configured))

    def at(self, position: Position, tokens: Tokens) -> "ScheduledArgument":
        """A copy whose `value` is that of an update at this position and count of tokens."""
        cooldown = at_working_precision(self.cooldown)
        if cooldown is None:
            return self._replace(value=self.apply_to_uncooled(lambda s: call_schedule(s, position)))
        timing = cooldown.timing(position, tokens)
        uncooled = self.apply_to_uncooled(lambda s: call_schedule(s, timing.schedule_position))
        # A cooldown starts from the schedule's value, unless its start is fixed. The helpers also
        # use the recorded start value for a plain function, which they can only see as NaN.
        use_recorded = cooldown.start_is_fixed | ~timing.applies | jnp.isnan(uncooled)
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


class Policy(enum.IntEnum):
    """The policies of `resume`. Checkpoints hold these numbers, and 0 for no call."""

    MATCH = 1
    CHECKPOINT = 2
    OVERRIDE = 3


NOT_RESUMED: Array = np.zeros((), np.uint32)


class WarningFlags(NamedTuple):
    """A compiled step cannot warn. It sets a flag, and reading the state outside `jit` warns."""

    missed_consume: Array = NO  # an update had no `consume` before it
    invalid_count: Array = NO  # a traced count of tokens was negative, fractional or not finite
    clock_changed: Array = NO  # a restored run went on with another kind of clock, or budget
    steering_ignored: Array = NO  # a new configuration ended a replacement before it could apply

    differs_from_resume: Array = NO  # the optimizer is not built as `resume` was told to expect
    wrong_unit: Array = NO  # a traced `cool_down` got the wrong unit. Reading raises an error.

    # These three say which helpers were called since the last update. The next update reads them
    # to tell whether a change that it finds was intended, and then clears them.
    accepts_other_clock: Array = NO  # set by `resume` with "override", and by `set_progress`
    just_steered: Array = NO  # set by `reschedule` and `cool_down`
    just_resumed: Array = NOT_RESUMED  # a `Policy`, set by `resume`

    never_consumed: Array = NO  # the token clock has had updates, and none of them had tokens
    # A hash of the learning rates that `reschedule` was last given, or 0. It tells a repeated call
    # from a new one, even after `cool_down` has overwritten a `Cooldown` that the call began.
    last_rescheduled: Array = UNKNOWN


class Setup(NamedTuple):
    """What a run knows of its optimizer, besides the schedules and the clock."""

    is_not_a_rate: Array = NO  # the main schedule is, say, the decay of an EMA
    functions: Fingerprint = Fingerprint()  # of the plain functions in the scheduled arguments
    external_functions: Fingerprint = Fingerprint()  # of the external arguments


class Status(NamedTuple):
    """The part of a run that is cheap to decode, because it does not depend on the schedules."""

    clock: Clock = Clock()
    flags: WarningFlags = WarningFlags()
    fault: Array = np.zeros((), np.uint32)  # a `Fault`
    setup: Setup = Setup()


class Run(NamedTuple):
    """All that `scheduled` keeps about a training run. Any array in it may be traced."""

    clock: Clock
    flags: WarningFlags
    fault: Array  # a `Fault`
    setup: Setup
    arguments: dict[str, ScheduledArgument]
    # An external argument runs on the clock, but the state does not hold its schedule, because it
    # was given as a plain function or a number. These are the values that such arguments last had.
    external_values: Mapping[str, Array]

    @property
    def status(self) -> Status:
        return Status(self.clock, self.flags, self.fault, self.setup)

    def span(self) -> Span:
        """The `warmup_steps` and `total_steps` of the learning rate in force, or else zeros."""
        rate, zero = self.arguments[RATE], Position.on_host(0)
        fallback = length_of(rate.configured).span or Span(zero, zero)
        return rate.apply_to_uncooled(lambda schedule: length_of(schedule).span or fallback)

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
        if RATE in arguments:
            run = run._replace(clock=run.clock.with_change_recorded())
        return run.with_flags(just_steered=YES, steering_ignored=NO)

    def with_initial_values(self) -> "Run":
        """Before the first update, set each argument's `value` to the one that it will apply."""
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

    def with_tokens_checked(self) -> "Run":
        """Flag an update that has no count of tokens.

        If the clock has never had one, the second such update is a fault: the run would train at
        its first rate for ever, and that is often 0.
        """
        clock, flags = self.clock, self.flags
        if clock.kind == BY_STEPS:
            return self
        is_missed = ~clock.has_consumed
        stands_still = is_missed & clock.pending_tokens.is_zero
        has_never_moved = flags.never_consumed | ~clock.has_updated | clock.tokens.is_zero
        return self.with_fault(stands_still & flags.never_consumed, Fault.NO_TOKENS).with_flags(
            missed_consume=flags.missed_consume | is_missed,
            never_consumed=stands_still & has_never_moved,
        )

    def after_update(self, external: Mapping[str, Schedule]) -> "Run":
        """Compute the values that an update applies, and move the clock past it."""
        span = self.span()
        position, tokens = self.clock.position(span), self.clock.tokens
        upcoming = {name: old.at(position, tokens) for name, old in self.arguments.items()}
        cooldown = upcoming[RATE].cooldown or CooldownState()

        # A fault makes every value NaN, by a division. With `where(fault, nan, value)`, XLA would
        # compute the whole schedule again in each kernel that uses the value.
        divisor = jnp.where(self.fault == 0, 1.0, jnp.nan)
        arguments = {}
        for name, old in self.arguments.items():
            # The state does not hold a plain function, so the helpers cannot ask it for the rate
            # at which a cooldown starts. The update records that rate for them.
            argument = old
            if holds_function(old.configured):
                argument = old._replace(
                    cooldown=select(old.replaced, old.cooldown, upcoming[name].cooldown)
                )
            arguments[name] = argument._replace(value=upcoming[name].value / divisor)
        flags = self.flags._replace(
            accepts_other_clock=NO, just_steered=NO, just_resumed=NOT_RESUMED
        )

        def external_value(name: str) -> jax.Array:
            if not is_rate(name):
                return call_schedule(external[name], position)
            stopped = cooldown.timing(position, tokens).schedule_position
            return call_schedule(external[name], stopped) * cooldown.fraction_left(position, tokens)

        external_values = {name: external_value(name) / divisor for name in external}
        clock = self.clock.after_update(span)
        return Run(clock, flags, self.fault, self.setup, arguments, external_values)


def select(condition: Array, if_true: _Tree, if_false: _Tree) -> _Tree:
    """`jnp.where` for trees. A leaf that both have in common adds nothing to the trace."""
    return jax.tree.map(
        lambda yes, no: yes if yes is no else jnp.where(condition, yes, no), if_true, if_false
    )
