"""Finding the states of `scheduled` inside any optimizer's state."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

import jax
from jax.tree_util import DictKey, GetAttrKey

from jaxsched._core import brief, suggest
from jaxsched._training.format_1 import current, is_format_1
from jaxsched._training.run import Run, showing_what_comes
from jaxsched._training.state import ScheduledState, is_state
from jaxsched._training.writing import in_place_of, new_state

State = TypeVar("State")

UNLABELLED = "default"


def groups_in(opt_state: Any, caller: str) -> dict[Hashable, ScheduledState]:
    """Each state by its label, in today's format."""
    return {label: current(state) for label, state in _labelled(opt_state, caller).items()}


def _labelled(opt_state: Any, caller: str) -> dict[Hashable, ScheduledState]:
    """Each state by its label in `optax.partition`, or where labels do not tell, by its path."""
    found = dict(_search(opt_state, ()))
    if not found:
        raise ValueError(
            f"{caller}: this state has no scheduled optimizer in it. Build the optimizer as"
            " jaxsched.scheduled(optax.adamw, schedule), and restore checkpoints into its init()."
        )
    names = [_label(path) for path in found]
    if len(set(names)) < len(names):
        names = [jax.tree_util.keystr(path, simple=True, separator="/") for path in found]
    return dict(zip(names, found.values(), strict=True))


def is_current(opt_state: Any) -> bool:
    return not any(map(is_format_1, _labelled(opt_state, "jaxsched").values()))


def one_label(groups: Mapping[Hashable, Any], group: Hashable | None, caller: str) -> Hashable:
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


def one_group(opt_state: Any, group: Hashable | None, caller: str) -> ScheduledState:
    groups = groups_in(opt_state, caller)
    return groups[one_label(groups, group, caller)]


def chosen_groups(
    opt_state: Any, group: Hashable | None, caller: str
) -> dict[Hashable, ScheduledState]:
    """The group with this label, or for None all of them."""
    groups = groups_in(opt_state, caller)
    return groups if group is None else {group: groups[one_label(groups, group, caller)]}


def with_runs(opt_state: State, runs: Mapping[Hashable, Run]) -> State:
    """A copy of the whole state, with these runs in their groups."""
    labels = iter(_labelled(opt_state, "jaxsched"))  # in the order in which they are visited

    def change(state: ScheduledState) -> ScheduledState:
        run = runs.get(next(labels))
        return state if run is None else in_place_of(state, new_state(showing_what_comes(run)))

    return map_groups(change, opt_state)


def map_groups(change: Callable[[ScheduledState], ScheduledState], opt_state: Any) -> Any:
    """A copy of the whole state, with each group changed."""

    def visit(part: Any) -> Any:
        if not is_state(part):
            return part
        return change(part)._replace(inner_state=map_groups(change, part.inner_state))

    return jax.tree.map(visit, opt_state, is_leaf=is_state)


def _search(tree: Any, prefix: tuple[Any, ...]) -> Iterator[tuple[Any, ScheduledState]]:
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=is_state):
        if is_state(part):
            yield prefix + path, part
            yield from _search(part.inner_state, (*prefix, *path, GetAttrKey("inner_state")))


def _label(path: tuple[Any, ...]) -> Hashable:
    labels = [
        entry.key
        for parent, entry in itertools.pairwise(path)
        if isinstance(entry, DictKey) and parent == GetAttrKey("inner_states")
    ]
    return labels[0] if len(labels) == 1 else "/".join(map(str, labels)) or UNLABELLED
