"""Restoring a checkpoint, whatever classes and format it holds."""

import contextlib
import importlib
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import jax
import numpy as np
from jax.tree_util import FlattenedIndexKey, GetAttrKey, keystr

from jaxsched._core import PyTree, brief, is_traced
from jaxsched._training.stored import checksums, format_2
from jaxsched._training.stored.format_1 import is_format_1, upgraded
from jaxsched._training.stored.placement import needs_other_processes, placed_like
from jaxsched._training.stored.state_fields import (
    AnyState,
    StoredState,
    gradients_field,
    in_place_of,
    read_array,
    structure_in_keys,
    unwrapped,
)

State = TypeVar("State")  # any pytree that has the state of `scheduled` in it
_KeyPath: TypeAlias = tuple[Hashable, ...]

_ENCODED_FIELDS = ("rate", "counters", "schedules")
_SEPARATORS = re.compile(r"[/.\[\]'\"]+")  # as in "a/0/b", "a.0.b" and "['a'][0].b"


def after_restore(state: AnyState) -> AnyState:
    """Bring a state that was just restored up to date, so that it can be the carry of a loop.

    The state's constructor calls this, so it also meets trees of shapes, tracers and damaged
    states. It returns those as they are: an error is raised only when the state is used.
    """
    array_types = np.ndarray | np.generic | jax.Array
    has_arrays = isinstance(state.rate, array_types) and isinstance(state.counters, array_types)
    if not has_arrays or is_traced((state.rate, state.counters, state.schedules)):
        return state
    if isinstance(state.counters, jax.Array) and needs_other_processes(state.counters):
        return state  # gathering it would hang, unless the other processes do the same
    with contextlib.suppress(ValueError), jax.ensure_compile_time_eval():
        new = upgraded(state) if is_format_1(state) else _in_todays_layout(state)
        if not structure_in_keys(new):  # drop the dict that format 1 had around the array
            new = new._replace(schedules=unwrapped(new.schedules))
        # Keep the class of the restore's target. A pickle of format 1 has none to keep.
        return type(state)._make(new) if state.configured_structure else new
    return state


def is_up_to_date(state: StoredState) -> bool:
    """Whether a compiled step can read this state as it is, and can check it for damage."""
    if is_format_1(state) or not checksums.has_checksum(read_array(state.counters)):
        return False
    return _in_todays_layout(state) is state


def _in_todays_layout(state: AnyState) -> AnyState:
    """Encode the state again if its layout is outdated, as when a class has gained a field."""
    new = format_2.write_run(format_2.read_run(state), type(state))
    old_header, new_header = format_2.checked_header(state), format_2.checked_header(new)
    is_the_same = (
        old_header.layout_checksum == new_header.layout_checksum
        and isinstance(state.schedules, Mapping) == isinstance(new.schedules, Mapping)
        and structure_in_keys(state) == structure_in_keys(new)
    )
    return state if is_the_same else in_place_of(state, new)


def template(opt_state: State, saved: object) -> State:
    """`opt_state`, with each group's encoded fields as zeros of the shapes in `saved`."""
    if isinstance(saved, bytes):
        saved = importlib.import_module("flax.serialization").msgpack_restore(saved)
    for wrapper in ("item_metadata", "metadata", "tree"):  # orbax wraps its shapes in these
        saved = saved if isinstance(saved, Mapping) else getattr(saved, wrapper, saved)
    if saved is None:
        raise ValueError(
            "template: saved is None. A fresh CheckpointManager gives that until it knows how the"
            " checkpoint was written: build it with item_handlers=ocp.StandardCheckpointHandler(),"
            " and pass its item_metadata(step)."
        )
    if not any(map(_is_group, jax.tree.leaves(opt_state, is_leaf=_is_group))):
        raise ValueError(
            "template: this state has no scheduled optimizer in it. Pass what the init() of"
            " jaxsched.scheduled(...) gives."
        )
    return _with_saved_shapes(opt_state, _nested(saved), ())


def _nested(saved: PyTree) -> PyTree:
    """Turn a flat dict of leaves, with keys such as "a/b" or ("a", "b"), into nested dicts."""
    if not (isinstance(saved, Mapping) and not any(map(_children_by_name, saved.values()))):
        return saved
    nested: dict[str, PyTree] = {}
    for key, leaf in saved.items():
        *parents, last = _names_in(key)
        container = nested
        for name in parents:
            container = container.setdefault(name, {})
        container[last] = leaf
    return nested


def _names_in(key: object) -> list[str]:
    parts = key if isinstance(key, tuple) else (key,)
    return [name for part in parts for name in _SEPARATORS.split(str(part)) if name]


def _is_group(part: object) -> bool:
    """Whether this is the state of `scheduled`, or the mapping that `nnx.state` makes of it."""
    return isinstance(part, StoredState) or (
        isinstance(part, Mapping) and set(_ENCODED_FIELDS) <= set(part)
    )


def _with_saved_shapes(tree: State, saved: PyTree, prefix: _KeyPath) -> State:
    """`tree`, with each group's encoded fields shaped as in `saved`. `prefix` is its path."""

    def visit(relative_path: _KeyPath, part: PyTree) -> PyTree:
        path = prefix + relative_path
        if not _is_group(part):
            # Check that the checkpoint is of the same inner optimizer. Outside a group, a user's
            # containers may be saved under other keys than those of their pytree.
            if prefix:
                _saved_part(saved, path)
            return part
        fields = part._asdict() if isinstance(part, StoredState) else dict(part)
        own = StoredState(None, *(fields[name] for name in _ENCODED_FIELDS))
        for name in _ENCODED_FIELDS:
            fields[name] = _zeros_like(_saved_part(saved, (*path, GetAttrKey(name))), own)
        if "inner_state" in fields:
            inner_path = (*path, GetAttrKey("inner_state"))
            fields["inner_state"] = _with_saved_shapes(fields["inner_state"], saved, inner_path)
        return part._replace(**fields) if isinstance(part, StoredState) else type(part)(fields)

    return jax.tree.map_with_path(visit, tree, is_leaf=_is_group)


def _zeros_like(saved: PyTree, state: StoredState) -> PyTree:
    """Zeros of the saved shapes, each wrapped and placed like the state's array of its rank."""
    if isinstance(saved, Mapping) and set(saved) != {"value"}:
        return {key: _zeros_like(part, state) for key, part in saved.items()}
    array = saved["value"] if isinstance(saved, Mapping) else saved  # an NNX variable is a mapping
    field = (state.rate, gradients_field(state), state.counters)[min(len(array.shape), 2)]
    return placed_like(field, np.zeros(array.shape, jax.dtypes.canonicalize_dtype(array.dtype)))


def _saved_part(saved: PyTree, path: _KeyPath) -> PyTree:
    """Follow a pytree's path into a checkpoint, where containers have become dicts and lists."""
    for depth, key in enumerate(path):
        if isinstance(key, FlattenedIndexKey) and not isinstance(saved, Mapping | Sequence):
            return saved  # a wrapper that was saved as the array inside it
        name = keystr((key,), simple=True)
        if name == "value" and hasattr(saved, "shape"):  # an NNX variable, saved as its array
            continue
        children = _children_by_name(saved)
        if name not in children and len(names := _names_in(name)) > 1:  # a key such as "a.b"
            saved = _saved_part(saved, tuple(map(GetAttrKey, names)))
            continue
        if name not in children:
            raise ValueError(
                f"template: saved is of another tree: it has no"
                f" {keystr(path[: depth + 1], simple=True, separator='/')}, but"
                f" {brief(list(children) or saved)}. Pass the same part of the checkpoint as of the"
                " state, from a run with the same optimizer."
            )
        saved = children[name]
    return saved


def _children_by_name(container: object) -> dict[str, object]:
    if hasattr(container, "_asdict"):
        container = container._asdict()
    elif isinstance(container, list | tuple):
        container = dict(enumerate(container))
    return {str(k): v for k, v in container.items()} if isinstance(container, Mapping) else {}
