"""Restoring a checkpoint, whatever classes and format it holds."""

import contextlib
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsched._core import brief, is_traced
from jaxsched._training.format_1 import current, is_format_1
from jaxsched._training.groups import State
from jaxsched._training.state import ScheduledState, outlines_in_keys, stored_like, unwrapped
from jaxsched._training.writing import laid_out

_OWN_FIELDS = ("rate", "counters", "schedules")


def template(opt_state: State, saved: Any) -> State:
    """`opt_state`, with room for the schedules of a checkpoint in place of its own.

    Restore into the result, and then call `resume`. It is needed for orbax where the checkpoint is
    of format 1, or a schedule of another class is in force in it, and it never does harm.

    Args:
        opt_state: what `optimizer.init` gives, or any tree with that in it. It may be abstract.
        saved: orbax's metadata, or flax's bytes or state dict, of the same tree as `opt_state`.
    """
    if isinstance(saved, bytes):
        saved = importlib.import_module("flax.serialization").msgpack_restore(saved)
    for wrapper in ("item_metadata", "tree"):  # orbax's, around the tree of shapes
        saved = getattr(saved, wrapper, saved)
    if not any(map(_is_group, jax.tree.leaves(opt_state, is_leaf=_is_group))):
        raise ValueError(
            "template: this state has no scheduled optimizer in it. Pass what the init() of"
            " jaxsched.scheduled(...) gives."
        )
    return _fitted(opt_state, saved, ())


def brought_up_to_date(state: ScheduledState) -> ScheduledState:
    """A state that has just been read, in today's format, so that it can be a loop's carry.

    Anything else that passes through here, and any error, is left until the state is used.
    """
    leaves = jax.tree.leaves(state[1:])
    plain = all(isinstance(field, np.ndarray | np.generic | jax.Array) for field in state[1:3])
    if not plain or is_traced(leaves):
        return state
    with contextlib.suppress(ValueError), jax.ensure_compile_time_eval():
        new = current(state) if is_format_1(state) else laid_out(state)
        if not outlines_in_keys(new):
            new = new._replace(schedules=unwrapped(new.schedules))
        return type(state)._make(new) if state.outlines else new
    return state


def _fitted(tree: Any, saved: Any, prefix: tuple[Any, ...]) -> Any:
    def fit(path: tuple[Any, ...], part: Any) -> Any:
        if not _is_group(part):
            if prefix:  # inside an optimizer, where the keys are known to be those of the file
                _descend(saved, prefix + path)
            return part
        place = prefix + path
        fields = part._asdict() if isinstance(part, ScheduledState) else dict(part)
        stored = {
            name: _descend(saved, (*place, jax.tree_util.GetAttrKey(name))) for name in _OWN_FIELDS
        }
        fields |= {name: _like(stored[name], fields["counters"]) for name in _OWN_FIELDS}
        if "inner_state" in fields:
            inner = (*place, jax.tree_util.GetAttrKey("inner_state"))
            fields["inner_state"] = _fitted(fields["inner_state"], saved, inner)
        return part._replace(**fields) if isinstance(part, ScheduledState) else type(part)(fields)

    return jax.tree.map_with_path(fit, tree, is_leaf=_is_group)


def _is_group(part: Any) -> bool:
    """`nnx.state` turns a state into a mapping."""
    return isinstance(part, ScheduledState) or (
        isinstance(part, Mapping) and set(_OWN_FIELDS) <= set(part)
    )


def _like(saved: Any, field: Any) -> Any:
    """Zeros of the saved shapes, wrapped and placed as `field` is."""
    if isinstance(saved, Mapping) and set(saved) != {"value"}:
        return {key: _like(part, field) for key, part in saved.items()}
    array = saved["value"] if isinstance(saved, Mapping) else saved  # an NNX variable
    return stored_like(field, np.zeros(array.shape, jax.dtypes.canonicalize_dtype(array.dtype)))


def _descend(saved: Any, path: tuple[Any, ...]) -> Any:
    for depth, key in enumerate(path):
        if isinstance(key, jax.tree_util.FlattenedIndexKey) and not isinstance(
            saved, Mapping | Sequence
        ):
            return saved
        name = jax.tree_util.keystr((key,), simple=True)
        if name == "value" and hasattr(saved, "shape"):  # an NNX variable, saved as its array
            continue
        parts = saved._asdict() if hasattr(saved, "_asdict") else saved
        parts = dict(enumerate(parts)) if isinstance(parts, list | tuple) else parts
        parts = {str(k): v for k, v in parts.items()} if isinstance(parts, Mapping) else {}
        if name not in parts:
            raise ValueError(
                f"template: saved is of another tree: it has no"
                f" {jax.tree_util.keystr(path[: depth + 1], simple=True, separator='/')}, but"
                f" {brief(list(parts) or saved)}. Pass the same part of the checkpoint as of the"
                " state, from a run with the same optimizer."
            )
        saved = parts[name]
    return saved
