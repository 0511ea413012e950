"""What an update does if the optimizer is not built as it was when the state was saved.

An update cannot know whether the job has just restarted, so every update compares the optimizer's
configuration with the saved one. The optimizer's wins, as in plain optax, but a cooldown goes on.

`resume` sees only the schedules that the user passes, and not the optimizer. So the first update
after it flags any difference, and the next read of the state warns of it.
"""

import functools
import operator
from collections.abc import Mapping

from jaxsched._core import Array, holds_function
from jaxsched._training import stored
from jaxsched._training.clocks import DECAY_BY_TOKENS, NO, ClockOption, kind_of_clock
from jaxsched._training.faults import Fault
from jaxsched._training.functions import Fingerprint, are_different
from jaxsched._training.run import NOT_RESUMED, RATE, Policy, Run, Setup


def reconciled(
    decoded: stored.DecodedForUpdate[stored.AnyState], clock: ClockOption, setup: Setup
) -> Run:
    """The saved run, adapted to the `clock` and `setup` that the optimizer is now built with."""
    run, is_changed = decoded.run, {}
    # Fingerprints can be compared only if they were taken on the same kind of clock.
    is_same_kind = run.clock.kind == kind_of_clock(clock)
    for name, is_unchanged in decoded.is_unchanged.items():
        is_changed[name] = ~is_unchanged
        if holds_function(run.arguments[name].configured):
            is_changed[name] |= is_same_kind & are_different(run.setup.functions, setup.functions)

    differs = functools.reduce(operator.or_, is_changed.values())
    has_other_functions = NO
    if setup.external_functions != Fingerprint():
        saved, now = run.setup.external_functions, setup.external_functions
        has_other_functions = is_same_kind & are_different(saved, now)
    run = _compared_with_resume(run, differs, has_other_functions, decoded.has_same_arguments)
    run = _without_outdated_replacements(run, is_changed, decoded.is_replacement_readable)
    run = _with_configured_clock(run, clock, rate_is_changed=is_changed[RATE])
    if setup.is_not_a_rate:
        # A state of 0.1.0 does not say that its schedule is no learning rate, so `cool_down` may
        # have started a cooldown on it.
        run = _without_cooldown(run)
    return run._replace(setup=setup)


def _compared_with_resume(
    run: Run, has_other_schedules: Array, has_other_functions: Array, has_same_arguments: Array
) -> Run:
    """Flag an optimizer that is not the one that `resume` was told to expect.

    Under every policy it must have the schedules that `resume` was given. Plain functions in other
    arguments are not given to `resume`, and only "override" accepts that they have changed.
    """
    policy = run.flags.just_resumed
    differs = has_other_schedules | (has_other_functions & (policy != Policy.OVERRIDE))
    differs |= (policy == Policy.MATCH) & ~has_same_arguments
    differs &= policy != NOT_RESUMED
    return run.with_flags(differs_from_resume=run.flags.differs_from_resume | differs)


def _without_outdated_replacements(
    run: Run, is_changed: Mapping[str, Array], is_replacement_readable: Mapping[str, Array]
) -> Run:
    """End an argument's replacement if its configured schedule has changed.

    A replacement under a cooldown goes on. One that should go on but cannot be read is a fault.
    """
    arguments, is_unreadable, is_ignored = dict(run.arguments), NO, NO
    for name, changed in is_changed.items():
        argument = run.arguments[name]
        stays = (~changed | argument.is_cooling) & is_replacement_readable[name]
        ends = argument.replaced & ~stays
        is_unreadable = is_unreadable | (ends & (~changed | argument.has_planned_cooldown))
        is_ignored = is_ignored | (ends & ~argument.is_cooling & run.flags.just_steered)
        argument = argument._replace(replaced=argument.replaced & stays)
        if cooldown := argument.cooldown:
            # A cooldown starts from its schedule's value. If that schedule has changed, it must
            # use the start value that it recorded, or the rate would jump.
            start_is_fixed = cooldown.start_is_fixed | (
                cooldown.active & changed & ~argument.replaced
            )
            argument = argument._replace(cooldown=cooldown._replace(start_is_fixed=start_is_fixed))
        arguments[name] = argument
    run = run._replace(arguments=arguments).with_fault(is_unreadable, Fault.UNREADABLE)
    return run.with_flags(steering_ignored=run.flags.steering_ignored | is_ignored)


def _with_configured_clock(run: Run, option: ClockOption, rate_is_changed: Array) -> Run:
    """Take the kind of clock and its budget from the optimizer, never from a checkpoint."""
    saved, clock, flags = run.clock, run.clock.configured_as(option), run.flags
    is_other_clock = (saved.kind != clock.kind) & clock.has_updated
    # Warn even of an accepted change of clock if the run was steered since the last update,
    # because that `cool_down` or `reschedule` still measured on the old clock.
    warns = is_other_clock & (~flags.accepts_other_clock | flags.just_steered)
    if clock.kind == DECAY_BY_TOKENS:
        is_other_budget = (saved.kind == DECAY_BY_TOKENS) & (
            (saved.total_tokens.low != clock.total_tokens.low)
            | (saved.total_tokens.high != clock.total_tokens.high)
        )
        policy = flags.just_resumed
        warns |= is_other_budget & (policy != NOT_RESUMED) & (policy != Policy.OVERRIDE)
        is_other_clock |= is_other_budget
    run = run._replace(clock=clock.with_change_recorded(rate_is_changed | is_other_clock))
    return run.with_flags(clock_changed=flags.clock_changed | warns)


def _without_cooldown(run: Run) -> Run:
    """End a cooldown that `cool_down` has put on the main schedule."""
    main = run.arguments[RATE]
    cooldown = main.cooldown and main.cooldown._replace(active=main.has_planned_cooldown)
    return run._replace(arguments=run.arguments | {RATE: main._replace(cooldown=cooldown)})
