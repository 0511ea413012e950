"""Finding the states of `scheduled` inside any optimizer's state, and putting changed ones back.

Each such state is a group. Usually there is one, and under `optax.partition` one for each label.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeAlias, TypeVar

import jax
from jax.tree_util import DictKey, GetAttrKey

from jaxsched._core import PyTree, brief, suggest
from jaxsched._training import stored
from jaxsched._training.run import Run
from jaxsched._training.state import ScheduledState, is_state

State = TypeVar("State")  # any pytree that has the state of `scheduled` in it
Groups: TypeAlias = dict[Hashable, ScheduledState]
_KeyPath: TypeAlias = tuple[Hashable, ...]

UNLABELLED = "default"


def groups_in(opt_state: PyTree, caller: str) -> Groups:
    """Each group by its label in `optax.partition`, or by its path if labels are not unique."""
    by_path = dict(_find_states(opt_state, ()))
    if not by_path:
        raise ValueError(
            f"{caller}: this state has no scheduled optimizer in it. Build the optimizer as"
            " jaxsched.scheduled(optax.adamw, schedule), and restore checkpoints into its init()."
        )
    labels = [_label_of(path) for path in by_path]
    if len(set(labels)) < len(labels):
        labels = [jax.tree_util.keystr(path, simple=True, separator="/") for path in by_path]
    return dict(zip(labels, by_path.values(), strict=True))


def one_label(groups: Groups, group: Hashable | None, caller: str) -> Hashable:
    """Check a user's `group=`. It may be None if there is only one group."""
    if group is None and len(groups) == 1:
        return next(iter(groups))
    if group is None:
        names = ", ".join(map(repr, groups))
        raise ValueError(f"{caller}: the state has several groups ({names}): pass one as group=.")
    if group not in groups:
        raise ValueError(
            f"{caller}: group={brief(group)} is unknown. {suggest(group, map(str, groups))}"
        )
    return group


def one_group(opt_state: PyTree, group: Hashable | None, caller: str) -> ScheduledState:
    groups = groups_in(opt_state, caller)
    return groups[one_label(groups, group, caller)]


def chosen_groups(opt_state: PyTree, group: Hashable | None, caller: str) -> Groups:
    """The group with this label, or for None all of them."""
    groups = groups_in(opt_state, caller)
    return groups if group is None else {group: groups[one_label(groups, group, caller)]}


def with_runs(opt_state: State, runs: Mapping[Hashable, Run]) -> State:
    """A copy of the whole state, with each of these runs encoded into the group of its label."""
    labels = iter(groups_in(opt_state, "jaxsched"))  # `map_groups` visits them in the same order

    def change(state: ScheduledState) -> ScheduledState:
        run = runs.get(next(labels))
        return state if run is None else stored.encode(run.with_initial_values(), like=state)

    return map_groups(change, opt_state)


def map_groups(change: Callable[[ScheduledState], ScheduledState], opt_state: State) -> State:
    """A copy of the whole state with `change` applied to each group, outer ones first."""

    def visit(part: object) -> object:
        if not isinstance(part, ScheduledState):
            return part
        return change(part)._replace(inner_state=map_groups(change, part.inner_state))

    return jax.tree.map(visit, opt_state, is_leaf=is_state)


def _find_states(tree: PyTree, prefix: _KeyPath) -> Iterator[tuple[_KeyPath, ScheduledState]]:
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=is_state):
        if is_state(part):
            yield prefix + path, part
            yield from _find_states(part.inner_state, (*prefix, *path, GetAttrKey("inner_state")))


def _label_of(path: _KeyPath) -> Hashable:
    """`optax.partition` keeps each label's state in a dict called `inner_states`."""
    labels = [
        entry.key
        for parent, entry in itertools.pairwise(path)
        if isinstance(entry, DictKey) and parent == GetAttrKey("inner_states")
    ]
    if len(labels) == 1:
        return labels[0]
    return "/".join(map(str, labels)) or UNLABELLED
