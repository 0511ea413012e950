"""States of `scheduled` among a sweep's data or results. An upgrade may lay them out anew."""

import jax
import numpy as np

from jaxsched._batches import Rows
from jaxsched._core.stored import AddedFields, format_1_leaves
from jaxsched._running.stored.chunks import Chunk, Damaged
from jaxsched._running.stored.digests import bytes_of
from jaxsched._training import ScheduledState, is_state
from jaxsched._training.stored import unwrapped, upgraded_format_1_arrays


def states_in(data: Rows) -> list[ScheduledState]:
    return list(filter(is_state, jax.tree.leaves(data.raw_tree(), is_leaf=is_state)))


def table_of(state: ScheduledState) -> list[np.ndarray]:
    """The arrays that only jaxsched can read. Format 1 had two."""
    return jax.tree.leaves((state.counters, state.schedules))


def format_1_places(results: Rows, lacking: AddedFields) -> dict[int, int]:
    """Where a chunk of format 1 has each array, by the array's `id`."""
    new = {id(array) for state in states_in(results) for array in table_of(state)[2:]}
    arrays = map(id, format_1_leaves(results.raw_tree(), lacking))
    return {array: place for place, array in enumerate(x for x in arrays if x not in new)}


def with_states_upgraded(chunk: Chunk, results: Rows, lacking: AddedFields) -> Chunk:
    """A chunk of format 1 with its states in today's format."""
    raws, places = list(chunk.raws), format_1_places(results, lacking)
    if len(raws) != len(places):
        return chunk
    for state in reversed(states_in(results)):
        first, real = places[id(unwrapped(state.rate))], jax.dtypes.result_type(float)
        rate, words, numbers = (raw.reshape(len(chunk.rows), -1) for raw in raws[first : first + 3])
        arrays = rate.view(real).ravel(), words.view(np.uint32), numbers.view(real)
        if (upgraded := upgraded_format_1_arrays(state, *arrays, lacking)) is None:
            raise Damaged("its optimizer states are of classes that cannot be told")
        raws[first : first + 3] = [bytes_of(np.asarray(x)) for x in jax.tree.leaves(upgraded)]
    return chunk._replace(raws=raws)
