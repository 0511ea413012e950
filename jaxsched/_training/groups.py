"""Finding the states of `scheduled` inside any optimizer's state, and putting changed ones back.

Each such state is a group. Usually there is one, and under `optax.partition` one for each label.
"""

import itertools
import sys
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


def has_groups(tree: PyTree) -> bool:
    return any(_find_states(tree, ()))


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


def with_groups(opt_state: State, groups: Groups) -> State:
    """`opt_state`, with each of these groups in place of the one that has its label."""
    labels = iter(groups_in(opt_state, "jaxsched"))  # `map_groups` visits them in the same order
    return map_groups(lambda state: groups.get(next(labels), state), opt_state)


def with_run(state: ScheduledState, run: Run) -> ScheduledState:
    return stored.encode(run.with_initial_values(), like=state)


def with_runs(opt_state: State, runs: Mapping[Hashable, Run]) -> State:
    """The whole state, with each of these runs encoded into the group of its label."""
    groups = groups_in(opt_state, "jaxsched")
    return with_groups(opt_state, {k: with_run(groups[k], run) for k, run in runs.items()})


def map_groups(change: Callable[[ScheduledState], ScheduledState], opt_state: State) -> State:
    """A copy of the whole state with `change` applied to each group, outer ones first.

    An `nnx.Optimizer` is not copied, but changed in place.
    """

    def visit(part: PyTree) -> PyTree:
        if is_nnx(part, "Optimizer"):
            return update_in_place(part, map_groups(change, part.opt_state))
        if not isinstance(part, ScheduledState):
            return part
        return change(part)._replace(inner_state=map_groups(change, part.inner_state))

    return jax.tree.map(visit, opt_state, is_leaf=lambda x: is_state(x) or is_nnx(x, "Optimizer"))


def update_in_place(optimizer: PyTree, opt_state: PyTree) -> PyTree:
    """Put a new state into the variables of an `nnx.Optimizer`, and return the optimizer.

    Every mode of `nnx.jit` sees a change to a variable, but only some see an assignment. So the
    state is assigned only where its structure has changed.
    """

    def is_variable(part: object) -> bool:
        return is_nnx(part, "Variable")

    def structure(tree: PyTree) -> object:
        return jax.tree.structure(tree, is_leaf=is_variable)

    variables = dict(jax.tree.leaves_with_path(optimizer.opt_state, is_leaf=is_variable))

    def reuse(path: _KeyPath, new: PyTree) -> PyTree:
        variable: PyTree = variables.get(path)
        if not is_variable(variable):
            return new
        if variable.get_value() is not new.get_value():
            variable.set_value(new.get_value())
        return variable

    opt_state = jax.tree.map_with_path(reuse, opt_state, is_leaf=is_variable)
    if structure(opt_state) != structure(optimizer.opt_state):
        optimizer.opt_state = opt_state
    return optimizer


def is_nnx(part: object, class_name: str) -> bool:
    nnx = sys.modules.get("flax.nnx")  # if it is not imported, nothing can be of its classes
    return nnx is not None and isinstance(part, getattr(nnx, class_name))


def _find_states(tree: PyTree, prefix: _KeyPath) -> Iterator[tuple[_KeyPath, ScheduledState]]:
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=is_state):
        if is_state(part):
            yield prefix + path, part
            yield from _find_states(part.inner_state, (*prefix, *path, GetAttrKey("inner_state")))


def _label_of(path: _KeyPath) -> Hashable:
    """The group's label in `optax.partition`, which is its key in the dict `inner_states`."""
    labels = [
        entry.key
        for parent, entry in itertools.pairwise(path)
        if isinstance(entry, DictKey) and parent == GetAttrKey("inner_states")
    ]
    if len(labels) == 1:
        return labels[0]
    return "/".join(map(str, labels)) or UNLABELLED
