"""Reading an optimizer's state: the values last applied, the counts and the schedules in force."""

import math
import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Position, PyTree, Schedule, Steps, is_traced
from jaxsched._training import stored
from jaxsched._training.clocks import BY_STEPS
from jaxsched._training.ending import distance_to_end
from jaxsched._training.groups import chosen_groups, groups_in, one_group
from jaxsched._training.run import RATE, Run, ScheduledArgument, Status
from jaxsched._training.state import ScheduledState


class Progress(NamedTuple):
    """What `progress` gives: how far a run has got.

    Args:
        steps: the number of finished updates.
        tokens: the tokens that `consume` counted for them.
    """

    steps: int
    tokens: int


def learning_rate(opt_state: PyTree, group: Hashable | None = None) -> jax.Array:
    """The rate that the last update applied, or `schedule(0)` before the first. Works in `jit`.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several.
    """
    state = one_group(opt_state, group, "learning_rate")
    return stored.decode_value(state, RATE, _status_with_warnings(state))


def learning_rates(opt_state: PyTree) -> dict[Hashable, jax.Array]:
    """`learning_rate` of every group, by label. A group without a label is `"default"`.

    Args:
        opt_state: any state with `scheduled` in it.
    """
    rates = {}
    for label, state in groups_in(opt_state, "learning_rates").items():
        rates[label] = stored.decode_value(state, RATE, _status_with_warnings(state))
    return rates


def hyperparameters(opt_state: PyTree, group: Hashable | None = None) -> dict[str, jax.Array]:
    """The value last applied of every scheduled argument, by name. Works in `jit`.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several.
    """
    state = one_group(opt_state, group, "hyperparameters")
    status = _status_with_warnings(state)
    return {name: stored.decode_value(state, name, status) for name in stored.saved_names(state)}


def progress(opt_state: PyTree, group: Hashable | None = None) -> Progress:
    """`.steps` and `.tokens` of the finished updates, as exact Python ints.

    Args:
        opt_state: any state with `scheduled` in it.
        group: its label, where there are several and their counts differ.
    """
    found = {}
    for label, state in chosen_groups(opt_state, group, "progress").items():
        if state.is_traced:
            raise TypeError(
                "progress: it gives Python ints, so call it outside jit, scan and vmap."
            )
        clock = _status_with_warnings(state).clock
        found[label] = Progress(cast(int, clock.steps.tolist()), clock.tokens.as_int())
    first, *others = found.values()
    if any(other != first for other in others):
        raise ValueError(f"progress: the groups disagree ({found}): pass one as group=.")
    return first


def remaining(opt_state: PyTree, group: Hashable | None = None) -> Any:
    """How much is left until the learning rate in force ends: updates, or on other clocks tokens.

    It is a Python int, 0 when the run is over, and None if the run has no end. A cooldown ends the
    run, and `DecayByTokens` ends with its budget. Inside `jit` it is a float array, with infinity
    in place of None.

    Args:
        opt_state: any state with `scheduled` in it.
        group: the label of one group. By default the learning rate that ends last counts.

    >>> import optax
    >>> opt_state = js.scheduled(optax.sgd, js.WarmupLinear(peak_value=1, total_steps=90)).init(0.0)
    >>> js.remaining(js.set_progress(opt_state, steps=60))
    30
    """
    groups = chosen_groups(opt_state, group, "remaining")
    for state in groups.values():
        _status_with_warnings(state)
    runs = {label: stored.decode(state) for label, state in groups.items()}
    if is_traced(list(runs.values())):
        return _traced_remaining(list(runs.values()))
    runs = with_learning_rates(runs)
    if len({bool(run.clock.kind == BY_STEPS) for run in runs.values()}) > 1:
        raise ValueError("remaining: some groups count steps and some tokens: pass one as group=.")
    distance = float(np.max([distance_to_end(run) for run in runs.values()]))
    if math.isnan(distance):
        raise ValueError(
            "remaining: the parts of the schedule state different lengths, so its end is unclear."
            " Give them the same total_steps."
        )
    return None if math.isinf(distance) else int(distance)


def _traced_remaining(runs: list[Run]) -> jax.Array:
    """`remaining` inside `jit`. It gives NaN wherever a call outside `jit` raises an error."""
    distances = jnp.stack([jnp.where(r.fault == 0, distance_to_end(r), jnp.nan) for r in runs])
    is_not_a_rate = jnp.stack([run.setup.is_not_a_rate for run in runs])
    by_steps = jnp.stack([run.clock.kind == BY_STEPS for run in runs])
    is_included = ~is_not_a_rate | is_not_a_rate.all()
    has_both_units = (is_included & by_steps).any() & (is_included & ~by_steps).any()
    return jnp.where(has_both_units, jnp.nan, jnp.where(is_included, distances, 0).max())


def with_learning_rates(runs: dict[Hashable, Run]) -> dict[Hashable, Run]:
    """The groups that have a learning rate, unlike an EMA. If none has one, all groups."""
    return {label: run for label, run in runs.items() if not run.setup.is_not_a_rate} or runs


def in_force(opt_state: PyTree, group: Hashable | None = None) -> dict[str, Any]:
    """The schedules in force, by argument name. A cooldown shows as a `Cooldown`.

    With several groups, an argument that is not the same in all of them gives `{label: schedule}`
    in place of one schedule. A group that has no learning rate, such as an EMA, is left out unless
    `group` names it.

    A state cannot hold a plain function. So wherever the learning rate's schedule had one, the
    result has a placeholder that returns NaN. Any other argument that is a plain function is left
    out.

    Args:
        opt_state: any state with `scheduled` in it.
        group: the label of one group; by default all.
    """
    runs = {}
    for label, state in chosen_groups(opt_state, group, "in_force").items():
        if state.is_traced:
            raise TypeError("in_force: the state is traced: call it outside jit, scan and vmap.")
        _status_with_warnings(state)
        runs[label] = stored.decode(state)
    runs = with_learning_rates(runs)
    by_name: dict[str, dict[Hashable, Schedule]] = {}
    for label, run in runs.items():
        for name, argument in run.arguments.items():
            by_name.setdefault(name, {})[label] = schedule_in_force(argument, run)

    def merged(by_label: dict[Hashable, Schedule]) -> Schedule | dict[Hashable, Schedule]:
        first, *others = by_label.values()
        agree = len(by_label) == len(runs) and all(other == first for other in others)
        return first if agree else by_label

    return {name: merged(by_label) for name, by_label in by_name.items()}


def schedule_in_force(argument: ScheduledArgument, run: Run) -> Schedule:
    cooldown = argument.active_cooldown
    if cooldown is None:
        return argument.uncooled
    steps = cooldown.length
    if cooldown.in_tokens:
        steps = Position.on_host(run.clock.tokens_as_steps(Steps().decode(steps), run.span()))
    return cooldown.as_schedule(argument.uncooled, steps)


def _status_with_warnings(state: ScheduledState) -> Status:
    """Decode the status. Outside a trace, also give the warnings that updates have flagged."""
    status = stored.decode_status(state)
    if is_traced(status):
        return status
    flags = status.flags
    if np.any(flags.wrong_unit):
        right = "steps" if np.all(status.clock.kind == BY_STEPS) else "tokens"
        raise ValueError(
            f"A cool_down inside jit had no effect, because this run's clock counts {right}. Call"
            f" it again, and give the length as {right}=."
        )
    if np.any(flags.differs_from_resume):
        warnings.warn(
            "The optimizer is built with a schedule that differs from the one given to resume, or"
            " with another plain function or adam_learning_rate than the checkpoint's. The run now"
            " follows the optimizer's, so its rate may have jumped. Give resume exactly the"
            " schedules that scheduled was given, with any factor such as 4 * schedule. If the"
            " change is not meant, undo it and restore the checkpoint again.",
            stacklevel=3,
        )
    if np.any(flags.steering_ignored):
        warnings.warn(
            "A reschedule had no effect on some value, because the optimizer is built with another"
            " schedule than the restored state had. Call resume with exactly the schedules that"
            " scheduled was given, and repeat the reschedule.",
            stacklevel=3,
        )
    if np.any(flags.clock_changed):
        warnings.warn(
            "This run was saved on another kind of clock than it has now, or with another budget of"
            " tokens (total_tokens), so its rate may have jumped. If that is meant, call resume"
            " with policy='override'.",
            stacklevel=3,
        )
    if np.any(flags.invalid_count):
        warnings.warn(
            "An update had no valid count of tokens: a traced one was negative, fractional or not"
            " finite, so the total is off. Give consume a whole number: a sum, not a mean.",
            stacklevel=3,
        )
    elif np.any((status.clock.kind != BY_STEPS) & flags.missed_consume):
        warnings.warn(
            "This run is on a token clock, but an update had no valid count of tokens, so the"
            " schedule is behind. Call opt_state = jaxsched.consume(opt_state, tokens) before each"
            " update.",
            stacklevel=3,
        )
    return status
