"""Digests that tell whether two sweeps are the same work."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxsched._sweeps.rows import Rows


def data_digest(data: Rows) -> str:
    digest = hashlib.sha256()
    for leaf in data.arrays:
        array = as_jax_sees(leaf)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(bytes_of(array).data)
    return digest.hexdigest()


def program_digest(traced: jax.stages.Traced) -> str:
    """Of the operations, and of the constants, since JAX leaves large ones out of the text."""
    constants = data_digest(Rows.of(list(_constants(traced.jaxpr))))
    return hashlib.sha256((traced.lower().as_text() + constants).encode()).hexdigest()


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
