"""Reading a run from a state of today's format, and writing one.

On the host, entries are looked up by name, so a class may have gained a field since the state was
saved. In a trace that would cost every step too much. There they are read by column, and the
header's checksums tell whether the columns were the right ones.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, is_traced, numpy_for, structure_text, with_gradient_of
from jaxsched._core.stored import stored_leaves
from jaxsched._training.clocks import NO, YES
from jaxsched._training.faults import Fault
from jaxsched._training.run import RATE, Run, ScheduledArgument
from jaxsched._training.stored import checksums, layout
from jaxsched._training.stored.header import (
    Header,
    damage_error,
    header_cells,
    raise_if_faulty,
    read_header,
)
from jaxsched._training.stored.integer_table import (
    HEADER_COLUMNS,
    Cells,
    Table,
    checksum,
    decode_floats,
    with_cells,
)
from jaxsched._training.stored.placement import gathered
from jaxsched._training.stored.state_fields import (
    AnyState,
    StoredState,
    read_array,
    structure_in_keys,
    with_structure_in_keys,
)
from jaxsched._training.stored.structure_texts import (
    Structures,
    blank_argument,
    changed_class_error,
    from_text,
    text_of,
)


def checked_words(array: Array) -> Array:
    """Refuse an array whose dtype or shape is not that of a table, or of a stack of tables."""
    if array.dtype != np.uint32:
        raise damage_error(f"were cast to {array.dtype}, or averaged")
    if array.ndim < 2 or array.shape[-2] != 4 or array.shape[-1] <= HEADER_COLUMNS:
        raise damage_error(f"were reshaped to {array.shape}")
    return array


def checked_header(state: StoredState) -> Header:
    """The state's header. A fault raises an error, or in a trace is left in `status.fault`."""
    header = read_header(_table_array(state), quickly=state.is_traced)
    if not state.is_traced:
        raise_if_faulty(header)
    return header


def read_structures(state: StoredState) -> dict[str, Structures]:
    """The structures of the saved arguments. A trace takes them from the pytree, not the table."""
    if state.is_traced:
        configured = from_text(state.configured_structure)
        external = {name: each for name, each in configured.items() if not each.configured}
        return external | (from_text(structure_in_keys(state)) or configured)
    words = _table_array(state)
    first_table = words.reshape(-1, *words.shape[-2:])[0]  # stacked states all have the same text
    length = int(np.ravel(checked_header(state).text_columns)[0])
    start = int(np.argmax(first_table[0] == checksum(layout.TEXT_ENTRY)))
    text = first_table[1, start : start + length].astype("<u4").tobytes().decode()
    return from_text(text.rstrip())


def read_value(state: StoredState, name: str, fault: Array) -> jax.Array:
    """The value that an argument last had, or NaN after a fault. States may be stacked."""
    words = _table_array(state)
    xp = numpy_for(words)
    is_its_column = words[..., 0, :] == checksum(layout.value_entry(name))
    column = xp.moveaxis(xp.where(is_its_column[..., None, :], words, 0).max(axis=-1), -1, 0)
    is_known = is_its_column.any(axis=-1) & (fault == 0)
    value = xp.where(is_known, decode_floats(column[1:]), np.nan)
    value = jnp.asarray(value.astype(jnp.result_type(float)))
    gradients = _gradients_of(state, words)
    if not is_traced(gradients):
        return value
    gradient = jnp.where(is_its_column, gradients, 0).sum(axis=-1)
    return jnp.asarray(with_gradient_of(gradient, value))


def read_run(state: StoredState) -> Run:
    """The run, with its schedules as they were saved."""
    structures = read_structures(state)
    blanks = {k: blank_argument(k, each) for k, each in structures.items() if each.configured}
    table = table_by_column(state, blanks) if state.is_traced else _table_by_name(state, blanks)
    header = checked_header(state)
    arguments = {
        name: layout.read_steering(table, name, blank)._replace(
            configured=layout.read_schedule(table, name, "configured", blank.configured),
            replacement=layout.read_schedule(table, name, "replacement", blank.replacement),
        )
        for name, blank in blanks.items()
    }
    no_fault = np.zeros((), np.uint32)
    external = {k: read_value(state, k, no_fault) for k in structures if k not in arguments}
    run = Run(*header.status, arguments, external)
    if not state.is_traced:
        return run
    run = run.with_fault(checksums.was_changed(_table_array(state)), Fault.ALTERED)
    is_misread = header.layout_checksum != layout.layout_checksum(blanks)
    return run.with_fault(is_misread, Fault.UNREADABLE)


def table_by_column(
    state: StoredState, arguments: Mapping[str, ScheduledArgument], external: Iterable[str] = ()
) -> Table:
    """The state's table, on the assumption that it was laid out for arguments like these."""
    words = _single_table(state)
    table = Table.empty_for(layout.numbers_of(arguments, dict.fromkeys(external, np.zeros(()))))
    return table.filled_by_column(words, _gradients_of(state, words))


def _table_by_name(state: StoredState, arguments: Mapping[str, ScheduledArgument]) -> Table:
    """The state's numbers in a table for today's classes. A new field gets its default."""
    words = np.asarray(_single_table(state))
    defaults = layout.numbers_of(arguments, defaults=True)
    table, found = Table.empty_for(defaults).with_numbers(defaults).filled_by_name(words)
    for name, field in itertools.product(arguments, layout.SCHEDULE_FIELDS):
        schedule = getattr(arguments[name], field)
        leaves = [each for each in stored_leaves(schedule, (name, field)) if np.size(each.leaf)]
        missing = [each.name for each in leaves if each.default is None and each.name not in found]
        saved_count = table[layout.leaf_count_entry(name, field)]
        if missing or sum(each.name in found for each in leaves) != saved_count:
            raise changed_class_error(structure_text(schedule), ", ".join(missing) or name)
    return table


def write_run(
    run: Run, cls: type[AnyState], old_header: Header | None = None, old_table: Table | None = None
) -> AnyState:
    """A state that holds the run, and no `inner_state`.

    Args:
        run: what to write.
        cls: any class of state. The result is of its subclass for the run's schedules.
        old_header: the header that the run was read from. Its magic number is carried over, so
            that damage stays visible.
        old_table: the table that the run was read from, if the layout is still the same. Numbers
            that have not changed are then left as they are.
    """
    numbers = layout.numbers_of(run.arguments, run.external_values)
    for name, argument in run.arguments.items():
        digest = layout.configuration_checksum(argument.configured)
        numbers[layout.configuration_entry(name)] = digest
    others_steered = (each.is_steered for name, each in run.arguments.items() if name != RATE)
    header = (old_header or Header())._replace(
        status=run.status,
        layout_checksum=np.asarray(layout.layout_checksum(run.arguments)),
        names_checksum=np.asarray(layout.names_checksum(run.arguments)),
        others_steered=functools.reduce(operator.or_, others_steered, NO),
        text_columns=np.asarray(len(numbers[layout.TEXT_ENTRY]), np.uint32),
    )
    table = old_table or Table.empty_for(numbers)
    if old_table and old_header:
        changes = header_cells(header, in_table=old_header)
        # After a restore the table may be laid out for other classes. Its checksum then cannot be
        # brought up to date, and it goes without one until a helper writes the whole table.
        is_same_layout = old_header.layout_checksum == header.layout_checksum
        is_checked = checksums.has_checksum(table.words) & is_same_layout
    else:
        changes, is_checked = header_cells(header), YES
    configuration_entries = layout.configuration_entries(run.arguments, run.external_values)
    words = _words_with(table, numbers, configuration_entries, changes, is_checked)

    # Reuse the state's array of zeros. Making a new one would add a kernel to the update.
    gradients = table.gradients
    if is_traced(new_gradients := table.gradients_with(numbers)):
        gradients = with_gradient_of(new_gradients, gradients)
    fresh = {k: ScheduledArgument.fresh(k, each.configured) for k, each in run.arguments.items()}
    text = text_of(run.arguments)
    schedules = gradients if text == text_of(fresh) else with_structure_in_keys(gradients, text)
    last_rate = run.arguments[RATE].value
    rate = numpy_for(last_rate).asarray(last_rate, np.float32)
    return cls.subclass_for(text_of(fresh, run.external_values))(None, rate, words, schedules)


def _words_with(
    table: Table,
    numbers: Mapping[str, Array],
    configuration_entries: set[str],
    header: Cells,
    is_checked: Array,
) -> Array:
    """The table's array with these numbers, this header and their checksums."""
    configuration = {k: v for k, v in numbers.items() if k in configuration_entries}
    others = {k: v for k, v in numbers.items() if k not in configuration_entries}
    cells = checksums.with_balancing_word(
        {(0, 0): table.tags} | table.cells_of(configuration), len(table.tags)
    )
    cells |= checksums.with_new_checksum(
        header | table.cells_of(others), table.words, only_if=is_checked
    )
    is_kept = table.columns_of(others) | (np.arange(len(table.tags)) < HEADER_COLUMNS)
    return with_cells(table.words, cells, cleared=~is_kept)


def _table_array(state: StoredState) -> Array:
    return checked_words(read_array(state.counters))


def _single_table(state: StoredState) -> Array:
    words = _table_array(state)
    if words.ndim > 2:
        raise ValueError(f"The optimizer's state is a batch of {len(words)}: use jax.vmap.")
    return words


def _gradients_of(state: StoredState, words: Array) -> Array:
    """The state's array for `Table.gradients`. Outside a trace, zeros will do."""
    shape = (*words.shape[:-2], words.shape[-1])
    traced = (x for x in jax.tree.leaves(state.schedules) if is_traced(x) and x.shape == shape)
    return next(map(gathered, traced), np.zeros(shape, np.float32)).astype(np.float32)
