"""Decoding a state of any format to a run, and encoding a run."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Generic

import jax
import numpy as np

from jaxsched._core import Array, PyTree, Schedule, is_traced, numpy_for
from jaxsched._training.clocks import NO
from jaxsched._training.faults import Fault
from jaxsched._training.run import RATE, Run, ScheduledArgument, Status
from jaxsched._training.stored import checksums, format_2, layout
from jaxsched._training.stored.format_1 import is_format_1, upgraded
from jaxsched._training.stored.header import Header, header_cells, read_header
from jaxsched._training.stored.integer_table import Table, checksum, with_cells
from jaxsched._training.stored.placement import gathered, placed_like
from jaxsched._training.stored.state_fields import AnyState, StoredState, in_place_of
from jaxsched._training.stored.structure_texts import (
    Structures,
    as_text,
    blank_argument,
    blank_schedule,
    scheduled_in,
)


def decode(state: StoredState) -> Run:
    """The run that the state holds. A fault raises an error, or in a trace sets `Run.fault`."""
    return format_2.read_run(upgraded(state))


def encode(run: Run, *, like: AnyState) -> AnyState:
    """A state that holds `run`, with the inner state, the wrappers and the devices of `like`."""
    old_header = None
    if like.is_traced and not is_format_1(like):  # keep damage visible: a trace cannot raise
        old_header = format_2.checked_header(like)
    return in_place_of(like, format_2.write_run(run, type(like), old_header))


def encode_new(run: Run, cls: type[AnyState]) -> AnyState:
    """The first state of a run, without its `inner_state`."""
    return format_2.write_run(run, cls)


# The next functions read or change only a part of a run. They are quicker than `decode`, and also
# take states that `vmap` has stacked.


def decode_status(state: StoredState) -> Status:
    """The run's clock and flags. A fault raises an error, or in a trace sets `Status.fault`."""
    return format_2.checked_header(upgraded(state)).status


def decode_value(state: StoredState, name: str, status: Status) -> jax.Array:
    """The value that an argument last had, or NaN if the state's `status` has a fault."""
    return format_2.read_value(upgraded(state), name, status.fault)


def saved_names(state: StoredState) -> list[str]:
    """The arguments that the state has a value for, external ones included."""
    return list(format_2.read_structures(upgraded(state)))


def configured_names(state: StoredState) -> list[str]:
    """The arguments that the optimizer schedules now. A restored run may have had others."""
    return list(scheduled_in(upgraded(state).configured_structure))


def hash_of(schedules: Mapping[str, Schedule]) -> Array:
    """One number for these schedules and their names, which a state may hold. It is never 0."""
    hashes = [layout.configuration_checksum(s) ^ checksum(name) for name, s in schedules.items()]
    return numpy_for(hashes).stack(hashes).sum(dtype=np.uint32) | np.uint32(1)


def change_status(state: AnyState, change: Callable[..., Status], *operands: PyTree) -> AnyState:
    """A copy of the state with the status `change(status, *operands)`, computed on the device.

    `change` is compiled, so pass the same function each time.
    """
    state = upgraded(state)

    def changed(words: Array) -> jax.Array:
        if isinstance(words, jax.Array) and not is_traced((words, operands)) and words.committed:
            return _change_status_on(words.sharding)(change, words, operands)
        new = _change_status_on(None)(change, words, operands)
        return placed_like(words, new) if is_traced(new) else new

    return state._replace(counters=jax.tree.map(changed, state.counters))


def _change_status(
    change: Callable[..., Status], words: Array, operands: tuple[PyTree, ...]
) -> Array:
    words = gathered(words)
    if words.ndim > 2:
        return jax.vmap(lambda one_table: _change_status(change, one_table, operands))(words)
    header = read_header(format_2.checked_words(words), quickly=True)
    changed = header._replace(status=change(header.status, *operands))
    cells = header_cells(changed, in_table=header)
    return with_cells(
        words, checksums.with_new_checksum(cells, words, only_if=checksums.has_checksum(words))
    )


@functools.lru_cache(maxsize=16)
def _change_status_on(sharding: jax.sharding.Sharding | None) -> Callable[..., jax.Array]:
    """`_change_status`, compiled to leave its result in this place."""
    return jax.jit(_change_status, static_argnums=0, out_shardings=sharding)


# The rest of this file serves the update. The update takes the configured schedules from the
# optimizer, as constants of the compiled step. From the state it reads only the status, and what
# `reschedule` and `cool_down` have changed.


def saved_structure(state: StoredState) -> str:
    """The classes that an `upgraded` state holds, as a static argument for `decode_for_update`."""
    return as_text(format_2.read_structures(state))


@dataclasses.dataclass(frozen=True)
class DecodedForUpdate(Generic[AnyState]):
    run: Run
    # For each argument that is both saved and configured: whether it was saved with the schedule
    # that it is configured with now.
    is_unchanged: dict[str, Array]
    is_replacement_readable: dict[str, Array]  # for the same arguments
    has_same_arguments: Array  # whether the state was saved with the configured arguments
    _state: AnyState
    _header: Header
    _table: Table | None  # None if the run needs another layout than the state has

    def encode(self, run: Run) -> AnyState:
        """The state after the update. `run` must still have the arguments of `self.run`."""
        new = format_2.write_run(run, type(self._state), self._header, self._table)
        return in_place_of(self._state, new, keep_pytree=True)


def decode_for_update(
    state: AnyState,
    structure: str,
    configured: Mapping[str, ScheduledArgument],
    external: Iterable[str],
) -> DecodedForUpdate[AnyState]:
    """The configured arguments, with the replacements and cooldowns that the state has for them.

    Args:
        state: a traced state that has been `upgraded`.
        structure: its `saved_structure`.
        configured: fresh arguments, with the schedules that the optimizer is built with.
        external: the names of the optimizer's external arguments.
    """
    saved = _arguments_like(structure, configured)
    table = format_2.table_by_column(state, saved, external)
    header = format_2.checked_header(state)

    # Orbax restores the saved numbers into the new optimizer's tree, so the table may have been
    # written for other arguments or classes than `structure` says. What can still be read:
    # - The learning rate's flags and cooldown, always: their columns never move.
    # - Another argument's flags and cooldown, if the same arguments are scheduled as before.
    # - A saved replacement, only if the whole layout is the same.
    saved_layout = layout.layout_checksum(saved)
    same_names = header.names_checksum == layout.names_checksum(saved)
    same_layout = header.layout_checksum == saved_layout

    arguments, is_unchanged, is_readable = dict(configured), {}, {}
    for name in sorted(configured.keys() & saved.keys()):
        fresh, argument = configured[name], layout.read_steering(table, name, saved[name])
        saved_checksum = table[layout.configuration_entry(name)]
        is_unchanged[name] = saved_checksum == layout.configuration_checksum(fresh.configured)
        if name != RATE:
            # If other arguments are scheduled than before, these flags may have been read from
            # another argument's columns. Trust them only if the schedule's checksum is there too.
            argument = argument.steered_only_if(same_names | is_unchanged[name])
        if Structures.of(argument).configured == Structures.of(fresh).configured:
            replacement = layout.read_schedule(table, name, "replacement", argument.replacement)
            arguments[name] = argument._replace(replacement=replacement)
            is_readable[name] = same_layout
        else:
            # The optimizer now has a schedule of another class. The table is written anew for that
            # class, so the saved replacement is lost. The cooldown fits any class, and is kept.
            arguments[name] = fresh._replace(replaced=argument.replaced, cooldown=argument.cooldown)
            is_unchanged[name] = is_readable[name] = NO

    run = Run(*header.status, arguments, {})
    run = run.with_fault(~same_names & header.others_steered, Fault.UNREADABLE)
    has_same_arguments = header.names_checksum == layout.names_checksum(configured)
    reusable_table = table if layout.layout_checksum(arguments) == saved_layout else None
    return DecodedForUpdate(
        run, is_unchanged, is_readable, has_same_arguments, state, header, reusable_table
    )


def _arguments_like(
    structure: str, configured: Mapping[str, ScheduledArgument]
) -> dict[str, ScheduledArgument]:
    """Arguments with the classes that `structure` names, to tell how the table is laid out.

    A configured schedule is used if it has those classes, and otherwise one with arbitrary numbers.
    """
    arguments = {}
    for name, saved in scheduled_in(structure).items():
        now = Structures.of(configured[name]) if name in configured else Structures()
        if saved == now:
            arguments[name] = configured[name]
        elif saved.configured == now.configured:
            replacement = blank_schedule(saved.replacement)
            arguments[name] = configured[name]._replace(replacement=replacement)
        else:
            arguments[name] = blank_argument(name, saved)
    return arguments
