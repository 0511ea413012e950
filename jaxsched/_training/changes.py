"""Changing the schedule of a run: on purpose, or because a restored state disagrees."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Literal, TypeAlias

import numpy as np

from jaxsched._core import (
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    holds_function,
    is_traced,
    require_single,
    suggest,
)
from jaxsched._training import cautions, clocks
from jaxsched._training.counters import ONE, ZERO
from jaxsched._training.differences import differences
from jaxsched._training.groups import State, groups_in, is_current, one_label, with_runs
from jaxsched._training.outlines import held_in
from jaxsched._training.reading import read_run
from jaxsched._training.run import Run
from jaxsched._training.slots import RATE, Slot
from jaxsched._training.writing import laid_out

Arguments: TypeAlias = Mapping[str, ScheduleLike]
ByGroup: TypeAlias = Mapping[Hashable, ScheduleLike | Arguments]

_POLICIES = ("match", "checkpoint", "override")


def reschedule(
    opt_state: State,
    schedule: ScheduleLike | ByGroup | None = None,
    *,
    group: Hashable | None = None,
    **schedules: ScheduleLike,
) -> State:
    """A copy of the state with another schedule in force, on the same clock.

    The replacement counts from the start of the run, ends that argument's cooldown, and cannot be a
    plain function. One of the same structure, or a `Cooldown` of one, does not retrace the step.
    Other classes or list lengths retrace once and change the checkpoint's layout, so that orbax
    needs `template`.

    It warns of a jump of more than 1% at the next update, of a run that is already over, and where
    only one of two rates, such as Muon's, changes.

    Args:
        opt_state: any state with `scheduled` in it.
        schedule: the new learning rate; or for several groups `{label: schedule}`, where a dict of
            arguments by name may stand for a schedule.
        group: the label of the one group to change.
        schedules: other scheduled arguments, such as `weight_decay`. Beside a mapping of groups,
            each is for every group that schedules it.
    """
    requests = _requests(opt_state, schedule, group, schedules, "reschedule")
    runs, notes = {}, []
    for label, (run, given) in requests.items():
        if not given:
            raise TypeError("reschedule: no schedule is given: pass the one to put in force.")
        if RATE in given and not is_traced(run.counters):
            clocks.check_fits(int(run.counters.clock), given[RATE], "reschedule")
        slots = {
            name: run.slots[name].replaced_by(_storable(new, "reschedule"))
            for name, new in given.items()
        }
        counters = run.counters._replace(steered=ONE, ignored=ZERO)
        runs[label] = run._replace(counters=counters, slots=run.slots | slots)
        if not is_traced((run, given)):
            found = [
                *cautions.about_a_change(run, runs[label]),
                *cautions.left_out(runs[label], given),
                *cautions.already_over(runs[label]),
            ]
            notes += cautions.of_group(label, found)
    _warn("reschedule", notes)
    return with_runs(opt_state, runs)


def resume(
    opt_state: State,
    schedule: ScheduleLike | ByGroup,
    *,
    policy: Literal["match", "checkpoint", "override"] = "match",
    group: Hashable | None = None,
    **schedules: ScheduleLike,
) -> State:
    """Settle a restored state against the schedules that the optimizer is now built with.

    The counts of steps and tokens always come from the checkpoint. It warns where a value would
    jump, and where the run is already over.

    `"match"` compares configurations in float32, and not what is in force. Plain functions cannot
    be compared. After `"checkpoint"` the saved schedule runs as a replacement, so later restarts
    match the given one and keep the saved. The kind of clock comes from the optimizer: if it has
    changed, reading the rate warns until you resume with `"override"`.

    Without this call, a restored replacement or cooldown ends where the optimizer is now built with
    another schedule. If it thus never applies, or ends for only one of two rates, reading the rate
    warns.

    Args:
        opt_state: any restored state with `scheduled` in it.
        schedule: the learning rate as it is configured now; or for several groups
            `{label: schedule}`, where a dict of arguments by name may stand for a schedule.
        policy: with `"match"`, any difference from the saved configuration is an error. With
            `"checkpoint"` the saved schedules win, and with `"override"` the given ones.
        group: the label of the one group to settle.
        schedules: the other scheduled arguments, such as `weight_decay`.
    """
    if policy not in _POLICIES:
        raise ValueError(f"resume: policy={brief(policy)} is unknown. {suggest(policy, _POLICIES)}")
    groups = groups_in(opt_state, "resume")
    if is_traced(([state.counters for state in groups.values()], schedule, schedules)):
        raise TypeError(
            "resume: the state is traced: call it right after the restore, outside jit."
        )
    runs, notes, mismatches = {}, [], []
    for label, (run, given) in _requests(opt_state, schedule, group, schedules, "resume").items():
        # The target of the restore knows which arguments the optimizer schedules now.
        dropped = run.slots.keys() - given.keys() - held_in(groups[label].outlines).keys()
        for name in run.slots.keys() - given.keys() - dropped:
            raise TypeError(f"resume: {name} is scheduled too: pass it as {name}=....")
        if policy == "match":
            found = [f"{name}: scheduled in the checkpoint, not now" for name in dropped]
            for name, new in given.items():
                if name in run.slots:
                    found += differences(run.slots[name].configured, new, name)
                else:
                    found.append(f"{name}: not scheduled in the checkpoint, but now")
            mismatches += cautions.of_group(label, found)
        runs[label] = (
            run if policy == "match" else _settled(run, given, keep=policy == "checkpoint")
        )
        found = list(cautions.about_a_change(run, runs[label])) if policy == "override" else []
        notes += cautions.of_group(label, [*found, *cautions.already_over(runs[label])])
    if mismatches:
        raise ValueError(
            "resume: the schedule differs from the checkpoint's.\n"
            + "".join(f"  {line}\n" for line in mismatches)
            + "Pass policy='checkpoint' to keep the saved one, or 'override' for the new one."
        )
    _warn("resume", notes)
    if policy != "match":
        return with_runs(opt_state, runs)
    fits = is_current(opt_state) and all(laid_out(groups[label]) is groups[label] for label in runs)
    return opt_state if fits else with_runs(opt_state, runs)


def _settled(run: Run, given: Mapping[str, Schedule], *, keep: bool) -> Run:
    slots = {}
    for name, new in given.items():
        saved = run.slots.get(name)
        slots[name] = Slot.fresh(name, new)._replace(
            value=saved.value if saved else np.asarray(np.nan)
        )
        if keep and saved:
            kept = slots[name].replaced_by(_storable(saved.uncooled, "resume"))
            if saved.cooling and saved.cooling.active:
                kept = kept._replace(replacement=saved.uncooled, cooling=saved.cooling)
            slots[name] = kept
    counters = run.counters._replace(steered=ZERO, ignored=ZERO)
    if not keep:
        counters = counters._replace(overridden=ONE, clock_changed=ZERO)
    unheld = {name: value for name, value in run.unheld.items() if name not in slots}
    return Run(counters, slots, unheld)


def _requests(
    opt_state: State,
    rate: ScheduleLike | ByGroup | None,
    group: Hashable | None,
    others: Arguments,
    caller: str,
) -> dict[Hashable, tuple[Run, dict[str, Schedule]]]:
    """For each group that is meant, its run and the schedules that are given for it."""
    groups = groups_in(opt_state, caller)
    if not isinstance(rate, Mapping):
        rates: Mapping = {one_label(groups, group, caller): rate}
    elif group is not None:
        raise TypeError(f"{caller}: give a mapping of all groups, or one schedule with group=.")
    else:
        rates = {one_label(groups, label, caller): given for label, given in rate.items()}
        if missing := [label for label in groups if label not in rates]:
            raise ValueError(
                f"{caller}: the mapping has no schedule for the group {missing[0]!r}. Add it, or"
                " pass one schedule with group=."
            )
    runs = {label: read_run(groups[label]) for label in rates}
    known = {label: set(run.slots) for label, run in runs.items()}
    for label in runs if caller == "resume" else ():
        known[label] |= held_in(groups[label].outlines).keys()
    requests = {}
    for label, run in runs.items():
        own = rates[label] if isinstance(rates[label], Mapping) else {RATE: rates[label]}
        own = {name: given for name, given in own.items() if given is not None}
        if twice := own.keys() & others.keys():
            raise TypeError(f"{caller}: {twice.pop()} is given twice: keep one.")
        for name, given in others.items():  # a keyword is for each group that schedules it
            if name in known[label] or not any(name in names for names in known.values()):
                own[name] = given
        if caller == "resume":  # plain functions and numbers have nothing to settle
            own = {k: v for k, v in own.items() if k in known[label] or isinstance(v, Schedule)}
        for name in own.keys() - known[label]:
            raise ValueError(
                f"{caller}: {name} is not scheduled in this state. {suggest(name, known[label])}"
            )
        requests[label] = (
            run,
            {k: require_single(as_schedule(v, caller, k)) for k, v in own.items()},
        )
    return requests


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
