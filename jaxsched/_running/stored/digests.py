"""Digests that tell whether two sweeps are the same work."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax.extend.core import Literal

from jaxsched._batches import Rows
from jaxsched._core import (
    REQUIRED,
    BoundField,
    default_of,
    is_record,
    nested_fields,
    structure_text,
)
from jaxsched._core.stored import AddedFields, StoredLeaf, format_1_leaves, stored_leaves

_MOST_GUESSES = 500


def data_digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(as_jax_sees, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(bytes_of(array).data)
    return digest.hexdigest()


def named_leaves(data: Rows) -> list[StoredLeaf]:
    """Each array with the name that a folder knows it by.

    A schedule's leaves are named after its fields. So the names stay the same when its class gains
    a field, as the order of the leaves would not.
    """
    leaves = []
    for path, part in jax.tree.leaves_with_path(data.raw_tree(), is_leaf=is_record):
        name = jax.tree_util.keystr(path)
        if is_record(part):
            leaves += stored_leaves(part, (f"{name}:{structure_text(part)}",))
        else:
            leaves.append(StoredLeaf(name, part, None))
    return leaves


def leaf_digests(data: Rows) -> dict[str, str]:
    return {name: data_digest([leaf])[:32] for name, leaf, _ in named_leaves(data)}


def matches(data: Rows, saved: dict[str, str]) -> bool:
    """Whether this is the data of `leaf_digests`, but for new fields that have their default."""
    now = leaf_digests(data)
    new = (leaf for leaf in named_leaves(data) if leaf.name not in saved)
    return saved.items() <= now.items() and all(_is_default(x.leaf, x.default) for x in new)


def fields_gained(data: Rows, saved: str) -> AddedFields | None:
    """The fields without which this is the data of a format 1 digest, or None if it is not.

    That format did not name the fields, so those that have their default are tried.
    """
    tree = data.raw_tree()
    at_default: dict[tuple[type, str], bool] = {}
    for record in filter(is_record, jax.tree.leaves(tree, is_leaf=is_record)):
        for place in nested_fields(record):
            key = type(place.owner), place.field.name
            at_default[key] = at_default.get(key, True) and _has_its_default(place)
    if any(name.endswith("is_share") and np.any(leaf) for name, leaf, _ in named_leaves(data)):
        return None
    # A new field is most often the last of its class.
    last = dict(list(at_default))
    candidates = sorted(filter(at_default.get, at_default), key=lambda key: last[key[0]] != key[1])
    subsets = (itertools.combinations(candidates, size) for size in range(len(candidates) + 1))
    guesses = itertools.islice(itertools.chain.from_iterable(subsets), _MOST_GUESSES)
    return next((g for g in guesses if data_digest(format_1_leaves(tree, g)) == saved), None)


def _has_its_default(place: BoundField) -> bool:
    if place.field.default is REQUIRED or place.children:
        return False
    pairs = zip(*map(jax.tree.leaves, (place.leaves, default_of(place.field))), strict=True)
    return all(_is_default(*pair) for pair in pairs)


def _is_default(leaf: Any, default: Any) -> bool:
    if default is None or np.shape(default) not in ((), np.shape(leaf)[-np.ndim(default) :]):
        return False
    return bool(np.all(as_jax_sees(leaf) == as_jax_sees(default)))


def program_digest(traced: jax.stages.Traced) -> str:
    """Of the operations, and of the constants, since JAX leaves large ones out of the text."""
    constants = data_digest(Rows.of(list(_constants(traced.jaxpr))).arrays)
    return hashlib.sha256((traced.lower().as_text() + constants).encode()).hexdigest()


def environment_digest(*data: Rows) -> str:
    """Of what changes a traced program although the function is the same."""
    names = [leaf.name for part in data for leaf in named_leaves(part)]
    versions = jax.__version__, optax.__version__, jax.default_backend(), names
    digest = hashlib.sha256(repr(versions).encode())
    for file in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def as_jax_sees(leaf: Any) -> np.ndarray:
    return np.asarray(leaf, jax.dtypes.result_type(leaf))


def bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _constants(jaxpr: Any) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    atoms = list(getattr(jaxpr, "jaxpr", jaxpr).outvars)
    for equation in jaxpr.eqns:
        atoms += equation.invars
        for parameter in equation.params.values():
            for part in parameter if isinstance(parameter, tuple | list) else [parameter]:
                if hasattr(part, "eqns"):
                    yield from _constants(part)
    yield from (atom.val for atom in atoms if isinstance(atom, Literal))
