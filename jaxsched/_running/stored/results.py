"""The results of some runs, and how a file holds them beside a description of each array."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import Rows, column_name
from jaxsched._core import PyTree, is_record
from jaxsched._running.devices import bytes_of
from jaxsched._running.stored.files import Damaged, Json
from jaxsched._running.stored.run_keys import named_leaves
from jaxsched._training import ScheduledState, is_state


class History(NamedTuple):
    """How far some runs of a study came, and what was measured on the way."""

    curves: Rows  # of shape [runs, steps, ...]
    steps: np.ndarray
    trained_steps: np.ndarray
    stop_causes: list[str]  # "" for a run that was not stopped


class Results(NamedTuple):
    """A row for each of some runs."""

    final: Rows  # what `train` returned, or the last measurement
    history: History | None = None  # only in a study


def selected(results: Results, rows: np.ndarray) -> Results:
    if results.history is None:
        return Results(results.final[rows])
    curves, steps, trained_steps, causes = results.history
    history = History(curves[rows], steps, trained_steps[rows], [causes[row] for row in rows])
    return Results(results.final[rows], history)


def blank(like: Results, size: int, steps: np.ndarray) -> Results:
    """Results of the same structure for so many runs. Fields of schedules have their defaults."""
    final, history = like.final.blank(size), None
    for _, array, default in named_leaves(final.raw_tree()):
        if default is not None:
            array[:] = default  # type: ignore[index]
    if like.history is not None:
        arrays = [np.zeros((size, len(steps), *x.shape[1:]), x.dtype) for x in final.arrays]
        curves = dataclasses.replace(final, arrays=arrays)
        history = History(curves, steps, np.zeros(size, np.int32), [""] * size)
    return Results(final, history)


def stored_tree(results: Results) -> PyTree:
    """The pytree whose leaves are stored. They are the results' own arrays, not copies."""
    if results.history is None:
        return results.final.raw_tree()
    tree = {"final": results.final.raw_tree(), "trained_steps": results.history.trained_steps}
    if len(results.history.steps):
        tree["curves"] = results.history.curves.raw_tree()
    return tree


def optimizer_states_in(tree: PyTree) -> list[ScheduledState]:
    return list(filter(is_state, jax.tree.leaves(tree, is_leaf=is_state)))


def private_arrays_of(state: ScheduledState) -> list[np.ndarray]:
    """The arrays of a state of `scheduled` that only jaxsched can read."""
    return jax.tree.leaves((state.counters, state.schedules))


def encode(results: Results) -> tuple[Json, dict[str, np.ndarray]]:
    """Entries for a file's header, and its arrays as raw bytes, since .npy has no bfloat16."""
    tree, history = stored_tree(results), results.history
    private = {id(x) for state in optimizer_states_in(tree) for x in private_arrays_of(state)}
    # A study's final measurement goes by its own name: `loss`, beside `curves.loss`.
    columns = {
        id(leaf): column_name(path[1:] if history and path[0].key == "final" else path, "result")
        for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=is_record)
        if not is_record(leaf) and id(leaf) not in private
    }
    key_kinds = dict(zip(map(id, results.final.arrays), results.final.key_kinds, strict=True))
    leaves = named_leaves(tree)
    header: Json = {
        "arrays": [
            {
                "name": name,
                "column": columns.get(id(leaf)),  # None if `load_results` does not show it
                "dtype": str(leaf.dtype),
                "shape": leaf.shape,
                "key_kind": key_kinds.get(id(leaf)),
            }
            for name, leaf, _ in leaves
        ]
    }
    if history is not None:
        header |= {"curve_steps": history.steps.tolist(), "stop_causes": history.stop_causes}
    return header, {f"array_{i}": bytes_of(np.asarray(x.leaf)) for i, x in enumerate(leaves)}


def arrays_by_name(header: Json, raw: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    try:
        return {
            part["name"]: raw[f"array_{index}"]
            .view(jnp.dtype(part["dtype"]))
            .reshape(part["shape"])
            for index, part in enumerate(header["arrays"])
        }
    except KeyError:
        raise Damaged("parts of it are missing") from None


def decode(header: Json, raw: Mapping[str, np.ndarray], like: Results, size: int) -> Results | None:
    """The results of a file's `size` runs, or None if their structure is not that of `like`."""
    results = blank(like, size, np.array(header.get("curve_steps", ()), int))
    stored = arrays_by_name(header, raw)
    for name, array, default in named_leaves(stored_tree(results)):
        source = stored.pop(name, None)
        if source is not None and (source.dtype, source.shape) == (array.dtype, array.shape):
            array[...] = source  # type: ignore[index]
        elif source is not None or default is None:
            return None
    if results.history is not None:
        results.history.stop_causes[:] = header["stop_causes"]
    return None if stored else results
