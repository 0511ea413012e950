"""Pytrees with one row for each run."""

from typing import Any

import jax
import numpy as np

from jaxsched._core.schedule import Schedule
from jaxsched._sweeps.batch import batch_size


def leading_size(tree: Any, place: str) -> int:
    """The length of the leading axis that all the leaves share."""
    sizes = {}
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Schedule)):
        name = place + jax.tree_util.keystr(path)
        if isinstance(part, Schedule):
            size, fix = batch_size(part), "make a batch with jaxsched.stack or jaxsched.grid"
        else:
            size, fix = next(iter(np.shape(part)), None), "give an array with a row for each run"
        if size is None:
            raise ValueError(f"{name} has no leading axis: {fix}.")
        sizes[name] = size
    if len(set(sizes.values())) > 1:
        first, other = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"{first} has {sizes[first]} rows, but {other.split(': ')[-1]} has {sizes[other]}:"
            " give every leaf one row for each run."
        )
    if not any(sizes.values()):
        raise ValueError(f"{place} is empty: give at least one run.")
    return max(sizes.values())
