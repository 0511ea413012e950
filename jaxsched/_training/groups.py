"""Finding the states of `scheduled` inside any optimizer's state."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
from jax.tree_util import DictKey, GetAttrKey

from jaxsched._core.errors import brief, suggest
from jaxsched._training.state import ScheduledState

_UNLABELLED = "default"


def groups_in(opt_state: Any, caller: str) -> dict[Hashable, ScheduledState]:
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


def one_group(opt_state: Any, group: Hashable | None, caller: str) -> ScheduledState:
    groups = groups_in(opt_state, caller)
    if group is None and len(groups) == 1:
        return next(iter(groups.values()))
    if group is None:
        names = ", ".join(map(repr, groups))
        raise ValueError(f"{caller}: the state has several groups ({names}): pass one as group=.")
    if group not in groups:
        raise ValueError(
            f"{caller}: group={brief(group)} is unknown. {suggest(group, map(str, groups))}"
        )
    return groups[group]


def map_groups(change: Callable[[ScheduledState], ScheduledState], opt_state: Any) -> Any:
    """A copy of the whole state, with each group changed."""

    def visit(part: Any) -> Any:
        if not _is_group(part):
            return part
        return change(part)._replace(inner_state=map_groups(change, part.inner_state))

    return jax.tree.map(visit, opt_state, is_leaf=_is_group)


def _search(tree: Any, prefix: tuple[Any, ...]) -> Iterator[tuple[Any, ScheduledState]]:
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=_is_group):
        if _is_group(part):
            yield prefix + path, part
            yield from _search(part.inner_state, (*prefix, *path, GetAttrKey("inner_state")))


def _label(path: tuple[Any, ...]) -> Hashable:
    labels = [
        entry.key
        for parent, entry in itertools.pairwise(path)
        if isinstance(entry, DictKey) and parent == GetAttrKey("inner_states")
    ]
    return labels[0] if len(labels) == 1 else "/".join(map(str, labels)) or _UNLABELLED


def _is_group(part: Any) -> bool:
    return isinstance(part, ScheduledState)
