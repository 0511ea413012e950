"""Upgrading an optimizer's state of format 1.

Its `counters` were 16 integers. Its `schedules` was a dict of one item. The key was a structure
text that named every field of every class. The value was one float array: the format's number, and
then the leaves of all schedules in order.
"""

import functools
import itertools
import zlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import ByEpoch, Repeat
from jaxsched._core import (
    REQUIRED,
    Array,
    NumberList,
    Position,
    Schedule,
    fields_of,
    is_record,
    is_traced,
    list_length,
    numpy_for,
    own_fields,
    structure_text,
)
from jaxsched._core.stored import AddedFields, Packing, format_1_leaves, from_format_1, pack
from jaxsched._training.clocks import BY_STEPS, Clock, Tokens
from jaxsched._training.faults import Fault
from jaxsched._training.run import RATE, Run, ScheduledArgument, Setup, WarningFlags
from jaxsched._training.stored.format_2 import write_run
from jaxsched._training.stored.header import damage_error, newer_format_error
from jaxsched._training.stored.state_fields import (
    AnyState,
    StoredState,
    in_place_of,
    read_array,
    structure_in_keys,
    unwrapped,
)
from jaxsched._training.stored.structure_texts import (
    blank_schedule,
    changed_class_error,
    from_text,
    listed_fields,
    scheduled_in,
)

_COUNTERS_SHAPE = (16,)  # this is how the format is recognised
_REPLACED_BITS = 13  # the counter with a bit for each argument, set if its replacement is in force
_KEY_CHECKSUM = 15  # the counter with the CRC-32 of the key

# The fields that our own classes have gained since format 1.
_ADDED_FIELDS = (ByEpoch, "staircase"), (Repeat, "peak_decay")


def is_format_1(state: StoredState) -> bool:
    return unwrapped(state.counters).shape[-1:] == _COUNTERS_SHAPE


def may_be_outdated(state: StoredState) -> bool:
    """A quick test for format 1 that never raises, whatever the state's fields hold."""
    return (
        type(state.schedules) is dict
        and getattr(state.counters, "shape", ())[-1:] == _COUNTERS_SHAPE
    )


def upgraded(state: AnyState) -> AnyState:
    """The state in today's format. One that already has it is returned as it is."""
    if not is_format_1(state):
        return state
    ((key, numbers),) = state.schedules.items()
    rate, counters, numbers = map(read_array, (state.rate, state.counters, numbers))
    upgrade: Callable[..., AnyState] = functools.partial(_upgrade, type(state), key)
    for _ in counters.shape[:-1]:
        upgrade = jax.vmap(upgrade)
    return in_place_of(state, upgrade(rate, counters, numbers), keep_pytree=True)


def upgraded_format_1_arrays(
    like: AnyState, rate: Array, counters: Array, numbers: Array, added: AddedFields
) -> AnyState | None:
    """Upgrade stacked states whose arrays were saved without the key, as in a sweep's folder.

    The key is guessed from the classes of `like`, and confirmed by its checksum in the counters.
    The result is None if no guess is right. `added` are the fields that users' classes have gained.
    """
    added = {*added, *_ADDED_FIELDS}
    structure = structure_in_keys(like) or like.configured_structure
    guesses = []
    for name, structures in sorted(scheduled_in(structure).items()):
        # Format 1 kept a cooldown as a replacement of the class `Cooldown`.
        cooled = [f"Cooldown(schedule({text}))" for text in structures]
        configured, *replacements = (
            _text_with_every_field(blank_schedule(text), added) for text in (*structures, *cooled)
        )
        guesses.append([f"{name}({configured},{replacement})" for replacement in replacements])
    for key in map(",".join, itertools.product(*guesses)):
        if zlib.crc32(key.encode()) == counters[0, _KEY_CHECKSUM]:
            return jax.vmap(functools.partial(_upgrade, type(like), key))(rate, counters, numbers)
    return None


def _text_with_every_field(record: object, added: AddedFields) -> str:
    """The structure text as format 1 wrote it, when the `added` fields did not exist."""
    if not is_record(record):
        return structure_text(record)
    fields = []
    for bound in own_fields(record):
        name = bound.field.name
        if (type(record), name) in added:
            continue
        if isinstance(bound.field.kind, NumberList):
            parts = [str(list_length(record, name))]
        else:
            parts = [_text_with_every_field(child, added) for child in bound.children.values()]
        fields.append(f"{name}({','.join(parts)})" if parts else name)
    return f"{type(record).__name__}({','.join(fields)})"


def _upgrade(
    cls: type[AnyState], key: str, rate: Array, counters: Array, numbers: Array
) -> AnyState:
    """Upgrade one state. The result has no `inner_state`."""
    if counters.dtype != np.uint32 or numbers.dtype not in (np.float32, np.float64):
        raise damage_error(f"were cast to {numbers.dtype}")
    if not is_traced(numbers) and numbers[0] > 1 and numbers[0] % 1 == 0:
        raise newer_format_error(int(numbers[0]))
    is_intact = (numbers[0] == 1) & (counters[_KEY_CHECKSUM] == np.uint32(zlib.crc32(key.encode())))
    configured, replacements = _read_schedules(key, numbers, is_intact)
    clock, flags = _read_counters(counters)

    arguments = {}
    for index, name in enumerate(sorted(configured)):
        is_replaced = (counters[_REPLACED_BITS] >> index) & 1 == 1
        argument = ScheduledArgument.fresh(name, configured[name]).replaced_by(replacements[name])
        argument = argument.steered_only_if(is_replaced)
        value = rate if name == RATE else _last_value(argument, clock)
        arguments[name] = argument._replace(value=value)
    xp = numpy_for((counters, numbers))
    fault = xp.where(is_intact, np.uint32(Fault.NONE), np.uint32(Fault.ALTERED))
    return write_run(Run(clock, flags, fault, Setup(), arguments, external_values={}), cls)


def _read_schedules(key: str, numbers: Array, is_intact: Array) -> list[dict[str, Schedule]]:
    """The configured schedules and the replacements, each by the name of its argument."""
    structures = from_text(key)
    blanks = [
        {name: blank_schedule(each.configured) for name, each in structures.items()},
        {name: blank_schedule(each.replacement) for name, each in structures.items()},
    ]
    added = _fields_added_since(key)
    expected = [1.0, *format_1_leaves(blanks, added)]
    if numbers.shape != pack(expected).shape or not (is_traced(is_intact) or is_intact):
        raise ValueError(
            "The optimizer's state is damaged, or was saved with other classes of schedule and"
            " restored without checking its keys. Restore all of it, into jaxsched.template."
        )
    _, *leaves = Packing.of(expected).unpack(numbers)
    return from_format_1(blanks, iter(leaves), added)


def _read_counters(counters: Array) -> tuple[Clock, WarningFlags]:
    clock = Clock(
        steps=counters[0],
        tokens=Tokens(counters[1], counters[2]),
        pending_tokens=Tokens(counters[3], counters[4]),
        warmup_tokens=Tokens(counters[5], counters[6]),
        total_tokens=Tokens(counters[7], counters[8]),
        kind=counters[9],
        has_updated=counters[0] > 0,
        has_consumed=counters[10] == 1,
    )
    flags = WarningFlags(
        missed_consume=counters[11] == 1,
        accepts_other_clock=counters[12] == 2,
        clock_changed=counters[14] == 1,
    )
    return clock, flags


def _last_value(argument: ScheduledArgument, clock: Clock) -> Array:
    """Compute what an argument last was, since format 1 kept that only for the learning rate.

    On a token clock the position of the last update is lost, and the result is NaN.
    """
    last_step = Position.of(jnp.maximum(clock.steps, 1) - 1)
    is_known = (clock.kind == BY_STEPS) | (clock.steps == 0)
    return jnp.where(is_known, argument.at(last_step, clock.tokens).value, jnp.nan)


def _fields_added_since(key: str) -> set[tuple[type, str]]:
    """The fields that classes have gained since the key was saved. Other changes are an error."""
    added = set[tuple[type, str]]()
    for text in itertools.chain.from_iterable(from_text(key).values()):
        for cls, saved in listed_fields(text).items():
            fields = fields_of(cls)
            kept = [name for name in fields if name in saved]
            new = [name for name in fields if name not in saved]
            if kept != saved or any(fields[name].default is REQUIRED for name in new):
                raise changed_class_error(cls.__name__, f"it was saved with {', '.join(saved)}")
            added |= {(cls, name) for name in new}
    return added
