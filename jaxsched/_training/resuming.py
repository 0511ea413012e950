"""Changing a run's schedules: on purpose (`reschedule`), or after a restore (`resume`)."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple, TypeAlias, cast

import jax
import numpy as np

from jaxsched._core import (
    Array,
    PyTree,
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    holds_function,
    is_traced,
    require_single,
    structure_text,
    suggest,
    without_derived,
)
from jaxsched._training import cautions, stored
from jaxsched._training.clocks import NO, YES, check_schedule_fits_clock
from jaxsched._training.functions import UNKNOWN, Fingerprint, fingerprint
from jaxsched._training.groups import (
    Groups,
    State,
    groups_in,
    is_nnx,
    one_label,
    update_in_place,
    with_groups,
    with_run,
    with_runs,
)
from jaxsched._training.run import RATE, Policy, Run, ScheduledArgument, Status, is_rate, select

Arguments: TypeAlias = Mapping[str, ScheduleLike]
ByGroup: TypeAlias = Mapping[Hashable, ScheduleLike | Arguments]

_POLICIES = ("match", "checkpoint", "override")


class _Request(NamedTuple):
    """One group's run, and the schedules that the user has given for it, by argument."""

    run: Run
    given: dict[str, Schedule]


def reschedule(
    opt_state: State,
    schedule: ScheduleLike | ByGroup | None = None,
    *,
    group: Hashable | None = None,
    **schedules: ScheduleLike,
) -> State:
    """A copy of the state with another schedule in force, on the same clock.

    The replacement counts from the start of the run, ends that argument's cooldown, and cannot be a
    plain function. Repeating the last call changes nothing, so a requeued job may make it at every
    start, and a later cooldown goes on.

    The step is not traced again if the replacement has the same classes and list lengths as the
    configured schedule, or is a `Cooldown` of such a schedule. Any other replacement retraces the
    step once, and changes the checkpoint's layout, so that orbax needs `template`.

    It warns if a value would jump by more than 1% at the next update, if the run is already over,
    or if the optimizer has two learning rates, as Muon does, and only one is changed.

    Args:
        opt_state: any state with `scheduled` in it. An `nnx.Optimizer` is changed in place.
        schedule: the new learning rate; or for several groups `{label: schedule}`, where a dict of
            arguments by name may stand for a schedule.
        group: the label of the one group to change.
        schedules: other scheduled arguments, such as `weight_decay`. Beside a mapping of groups,
            each is for every group that schedules it.
    """
    groups = groups_in(opt_state, "reschedule")
    requests = _requests(groups, schedule, group, schedules, "reschedule")
    runs, notes = {}, []
    for label, (run, given) in requests.items():
        if not given:
            raise TypeError("reschedule: no schedule is given: pass the one to put in force.")
        if RATE in given and not is_traced(run.clock):
            check_schedule_fits_clock(int(run.clock.kind), given[RATE], "reschedule")
        runs[label] = _rescheduled(run, given)
        if runs[label].arguments is not run.arguments and not is_traced((run, given)):
            found = [
                *cautions.about_a_change(run, runs[label]),
                *cautions.about_rates_left_out(runs[label], given),
                *cautions.about_a_finished_run(runs[label]),
            ]
            notes += cautions.in_group(label, found)
    _warn("reschedule", notes)
    return with_runs(opt_state, runs)


def _rescheduled(run: Run, given: Mapping[str, Schedule]) -> Run:
    """The run with those of the given schedules in force that are new."""
    is_last_call = NO
    if rates := {name: schedule for name, schedule in given.items() if is_rate(name)}:
        call = stored.hash_of(rates)
        is_last_call = run.flags.last_rescheduled == call
        run = run.with_flags(last_rescheduled=call)
    for name, schedule in given.items():
        old = run.arguments[name]
        new = old.replaced_by(_storable(schedule, "reschedule"))
        is_repeated = _is_repeated(old, new, is_last_call)
        # If the optimizer is now built with another schedule, the next update ends a replacement
        # that has no cooldown. It must warn of that even if the call was only a repeat.
        kept = run.with_flags(just_steered=run.flags.just_steered | ~old.is_cooling)
        if is_traced(is_repeated):
            run = select(is_repeated, kept, run.steered({name: new}))
        else:
            run = kept if is_repeated else run.steered({name: new})
    return run


def _is_repeated(old: ScheduledArgument, new: ScheduledArgument, is_last_call: Array) -> Array:
    """Whether an earlier `reschedule` has already made the change from `old` to `new`."""
    if structure_text(old.replacement) != structure_text(new.replacement):
        return NO
    is_in_force = old.apply_to_uncooled(lambda schedule: _are_equal(schedule, new.replacement))
    has_no_planned_cooldown = ~old.has_planned_cooldown & ~new.is_cooling
    return is_in_force & (
        (is_last_call & old.is_cooling) | (old.replaced & has_no_planned_cooldown)
    )


def _are_equal(one: Schedule, other: Schedule) -> Array:
    """Compare two schedules in float32. They may be traced."""
    if structure_text(one) != structure_text(other):
        return NO
    same = YES
    for pair in zip(*(jax.tree.leaves(without_derived(x)) for x in (one, other)), strict=True):
        first, second = (x.astype(np.float32) if x.dtype.kind == "f" else x for x in pair)
        same = same & (first == second).all()
    return same


def template(opt_state: State, saved: object) -> State:
    """`opt_state`, with room for the schedules of a checkpoint in place of its own.

    Restore into the result, and then call `resume`. Orbax needs this for some checkpoints of 0.1.0,
    and if the saved schedule has other classes or list lengths than the optimizer's. It is safe to
    call for any checkpoint.

    Args:
        opt_state: what `optimizer.init` gives, or any tree with that in it. It may be abstract.
        saved: the checkpoint of the same tree: orbax's metadata from either of its APIs, flax's
            bytes or state dict, or a flat dict of leaves with keys such as `"opt_state/rate"`.
    """
    target: PyTree = stored.template(opt_state, saved)
    if is_nnx(opt_state, "Optimizer"):
        return cast(State, update_in_place(opt_state, target.opt_state))
    return cast(State, target)


def resume(
    opt_state: State,
    schedule: ScheduleLike | ByGroup,
    *,
    policy: Literal["match", "checkpoint", "override"] = "match",
    group: Hashable | None = None,
    **schedules: ScheduleLike,
) -> State:
    """Compare a restored state with the schedules that the optimizer is now built with.

    The counts of steps and tokens always come from the checkpoint. It warns where a value would
    jump, and where the run is already over.

    `"match"` compares the given schedules with those that the saved run's `scheduled` was given,
    and ignores any `reschedule` or `cool_down`. It compares numbers in float32, and plain functions
    by their values. With `"checkpoint"`, the run goes on with the saved schedule. The given one is
    only recorded, so that the next restart with it passes `"match"`. That restart too follows the
    saved schedule.

    This call cannot see the optimizer. So the next update checks that the optimizer has the given
    schedules, and the same clock, token budget and plain functions as the checkpoint. If it has
    not, the run follows the optimizer, and the next read of the state warns. `"override"` accepts
    another clock, budget or plain function.

    If you do not call `resume`, a restored cooldown still goes on. But the effect of `reschedule`
    ends if you have since changed the schedule given to `scheduled`, unless a cooldown has begun.

    Args:
        opt_state: any restored state with `scheduled` in it. An `nnx.Optimizer` is changed in
            place.
        schedule: the learning rate as it is configured now; or for several groups
            `{label: schedule}`, where a dict of arguments by name may stand for a schedule.
        policy: with `"match"`, any difference from the saved configuration is an error. With
            `"checkpoint"` the saved schedules win, and with `"override"` the given ones.
        group: the label of the one group to compare.
        schedules: the other scheduled arguments, such as `weight_decay`.
    """
    if policy not in _POLICIES:
        raise ValueError(f"resume: policy={brief(policy)} is unknown. {suggest(policy, _POLICIES)}")
    groups = groups_in(opt_state, "resume")
    if any(state.is_traced for state in groups.values()) or is_traced((schedule, schedules)):
        raise TypeError(
            "resume: the state is traced: call it right after the restore, outside jit."
        )
    runs, notes, mismatches = {}, [], []
    requests = _requests(groups, schedule, group, schedules, "resume")
    for label, (run, given) in requests.items():
        # A saved argument may be left out only if the optimizer no longer schedules it.
        for name in stored.configured_names(groups[label]):
            if name in run.arguments and name not in given:
                raise TypeError(f"resume: {name} is scheduled too: pass it as {name}=....")
        if policy == "match":
            runs[label] = run
            mismatches += cautions.in_group(label, cautions.about_differences(run, given))
        else:
            runs[label] = _reconfigured(run, given, keep_saved=policy == "checkpoint")
        if policy == "override":
            notes += cautions.in_group(label, cautions.about_a_change(run, runs[label]))
        notes += cautions.in_group(label, cautions.about_a_finished_run(runs[label]))
    if mismatches:
        raise ValueError(
            "resume: the schedule differs from the checkpoint's.\n"
            + "".join(f"  {line}\n" for line in mismatches)
            + "Pass policy='checkpoint' to keep the saved one, or 'override' for the new one."
        )
    _warn("resume", notes)
    code, resumed = np.asarray(Policy[policy.upper()], np.uint32), {}
    for label, run in runs.items():
        state = groups[label]
        if policy != "match" or not stored.is_up_to_date(state):
            state = with_run(state, run)
        functions = fingerprint(requests[label].given, int(run.clock.kind))
        resumed[label] = stored.change_status(state, _just_resumed, code, functions)
    return with_groups(opt_state, resumed)


def _just_resumed(status: Status, policy: Array, functions: Fingerprint) -> Status:
    """Record the call, so that the next update compares the optimizer with what it was given."""
    return status._replace(
        flags=status.flags._replace(just_resumed=policy, differs_from_resume=NO, wrong_unit=NO),
        setup=status.setup._replace(functions=functions),
    )


def _reconfigured(run: Run, given: Mapping[str, Schedule], *, keep_saved: bool) -> Run:
    """The run with `given` as its configured schedules.

    With `keep_saved`, the schedules that were in force stay so as replacements, and cooldowns go
    on. Without it, both end.
    """
    arguments = {}
    for name, schedule in given.items():
        saved = run.arguments.get(name)
        last_value = saved.value if saved else np.asarray(np.nan)
        argument = ScheduledArgument.fresh(name, schedule)._replace(value=last_value)
        if keep_saved and saved:
            argument = argument.replaced_by(_storable(saved.uncooled, "resume"))
            if saved.active_cooldown:
                argument = argument._replace(replacement=saved.uncooled, cooldown=saved.cooldown)
        arguments[name] = argument
    external_values = {k: v for k, v in run.external_values.items() if k not in arguments}
    is_changed = not keep_saved and (
        run.arguments[RATE].is_steered or any(cautions.about_differences(run, given))
    )
    clock = run.clock.with_change_recorded(np.asarray(is_changed))
    run = run._replace(clock=clock, arguments=arguments, external_values=external_values)
    run = run.with_flags(just_steered=NO, steering_ignored=NO)
    if keep_saved:
        return run
    return run.with_flags(accepts_other_clock=YES, clock_changed=NO, last_rescheduled=UNKNOWN)


def _requests(
    groups: Groups,
    schedule: ScheduleLike | ByGroup | None,
    group: Hashable | None,
    keywords: Arguments,
    caller: Literal["reschedule", "resume"],
) -> dict[Hashable, _Request]:
    """Sort the arguments of `reschedule` or `resume` by group, and check them."""
    by_label = _by_label(groups, schedule, group, caller)
    runs = {label: stored.decode(groups[label]) for label in by_label}
    scheduled_names = {label: set(run.arguments) for label, run in runs.items()}
    if caller == "resume":  # the optimizer may schedule more arguments than the checkpoint did
        for label, names in scheduled_names.items():
            names.update(stored.configured_names(groups[label]))
    scheduled_anywhere = set[str]().union(*scheduled_names.values())

    requests = {}
    for label, known in scheduled_names.items():
        given = by_label[label]
        if twice := given.keys() & keywords.keys():
            raise TypeError(f"{caller}: {twice.pop()} is given twice: keep one.")
        # A keyword goes to each group that schedules it. One that no group schedules is kept, so
        # that the check below reports it.
        given |= {k: v for k, v in keywords.items() if k in known or k not in scheduled_anywhere}
        if caller == "resume":  # users may pass all of the factory's arguments, even plain numbers
            given = {k: v for k, v in given.items() if k in known or isinstance(v, Schedule)}
        for name in given.keys() - known:
            raise ValueError(
                f"{caller}: {name} is not scheduled in this state. {suggest(name, known)}"
            )
        checked = {k: require_single(as_schedule(v, caller, k)) for k, v in given.items()}
        requests[label] = _Request(runs[label], checked)
    return requests


def _by_label(
    groups: Groups, schedule: ScheduleLike | ByGroup | None, group: Hashable | None, caller: str
) -> dict[Hashable, dict[str, ScheduleLike]]:
    """Bring each form of the `schedule` argument into one: `{label: {name: schedule}}`."""
    by_label: Mapping[Hashable, ScheduleLike | Arguments | None]
    if not isinstance(schedule, Mapping):
        by_label = {one_label(groups, group, caller): schedule}
    elif group is not None:
        raise TypeError(f"{caller}: give a mapping of all groups, or one schedule with group=.")
    else:
        by_label = {one_label(groups, label, caller): given for label, given in schedule.items()}
        if missing := [label for label in groups if label not in by_label]:
            raise ValueError(
                f"{caller}: the mapping has no schedule for the group {missing[0]!r}. Add it, or"
                " pass one schedule with group=."
            )
    named = {}
    for label, given in by_label.items():
        arguments = given if isinstance(given, Mapping) else {RATE: given}
        named[label] = {name: each for name, each in arguments.items() if each is not None}
    return named


def _storable(schedule: Schedule, caller: str) -> Schedule:
    if holds_function(schedule):
        raise TypeError(
            f"{caller}: the schedule holds a plain function, which an optimizer's state cannot"
            " hold. Build it from the catalogue or jaxsched.compat.optax; to cool down, use"
            " jaxsched.cool_down."
        )
    return schedule


def _warn(caller: str, notes: list[str]) -> None:
    if notes:
        warnings.warn(f"{caller}: {' '.join(notes)}", stacklevel=3)
