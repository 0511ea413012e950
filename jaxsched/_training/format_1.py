"""Reading the optimizer's state of format 1.

It held 16 counters, and under a key of outlines one float array of its schedules' leaves by place.
"""

import itertools
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import ByEpoch, Repeat
from jaxsched._core import (
    REQUIRED,
    AddedFields,
    Array,
    NumberList,
    Packing,
    Position,
    fields_of,
    format_1_leaves,
    from_format_1,
    is_record,
    is_traced,
    list_length,
    numpy_for,
    own_fields,
    pack,
    structure_text,
)
from jaxsched._training.clocks import BY_STEPS
from jaxsched._training.counters import Counters, Fault, damaged, newer_format
from jaxsched._training.outlines import blank, changed_fields, from_text, held_in, listed_fields
from jaxsched._training.run import Run
from jaxsched._training.slots import RATE, Slot
from jaxsched._training.state import (
    FORMAT_1_COUNTERS,
    ScheduledState,
    outlines_in_keys,
    readable,
    unwrapped,
)
from jaxsched._training.tokens import Tokens
from jaxsched._training.writing import in_place_of, new_state

_GAINED_SINCE = (ByEpoch, "staircase"), (Repeat, "peak_decay")


def is_format_1(state: ScheduledState) -> bool:
    return unwrapped(state.counters).shape[-1:] == FORMAT_1_COUNTERS


def current(state: ScheduledState) -> ScheduledState:
    """The state in today's format."""
    if not is_format_1(state):
        return state
    ((key, numbers),) = state.schedules.items()
    rate, words, numbers = map(readable, (state.rate, state.counters, numbers))
    upgrade: Any = lambda *arrays: _upgraded(key, *arrays)  # noqa: E731
    for _ in words.shape[:-1]:
        upgrade = jax.vmap(upgrade)
    return in_place_of(state, upgrade(rate, words, numbers), keep_form=True)


def without_key(
    like: ScheduledState, rate: Array, words: Array, numbers: Array, gained: AddedFields
) -> ScheduledState | None:
    """Today's form of states whose arrays alone were kept, as in a sweep's folder, a row for each.

    Their key is among those of `like`'s classes, or else unknown. The counters hold its checksum.
    """
    lacking, choices = {*gained, *_GAINED_SINCE}, []
    for name, sides in sorted(held_in(outlines_in_keys(like) or like.outlines).items()):
        first, second = (_signature(blank(side), lacking) for side in sides)
        cooled = (_signature(blank(f"Cooldown(schedule({side}))"), lacking) for side in sides)
        choices.append([f"{name}({first},{other})" for other in (second, *cooled)])
    for key in map(",".join, itertools.product(*choices)):
        if zlib.crc32(key.encode()) == words[0, 15]:
            return jax.vmap(lambda *arrays, key=key: _upgraded(key, *arrays))(rate, words, numbers)
    return None


def _signature(record: Any, lacking: AddedFields) -> str:
    """An outline that names every field."""
    if not is_record(record):
        return structure_text(record)
    fields = []
    for place in own_fields(record):
        name, parts = place.field.name, [_signature(x, lacking) for x in place.children.values()]
        if isinstance(place.field.kind, NumberList):
            parts = [str(list_length(record, name))]
        if (type(record), name) not in lacking:
            fields.append(f"{name}({','.join(parts)})" if parts else name)
    return f"{type(record).__name__}({','.join(fields)})"


def _upgraded(key: str, rate: Array, words: Array, numbers: Array) -> ScheduledState:
    arguments, xp = from_text(key), numpy_for((words, numbers))
    sides = [{name: blank(arguments[name][side]) for name in arguments} for side in (0, 1)]
    lacking = _fields_gained(key)
    template = [1.0, *format_1_leaves(sides, lacking)]
    if words.dtype != np.uint32 or numbers.dtype not in (np.float32, np.float64):
        raise ValueError(damaged(f"were cast to {numbers.dtype}"))
    if not is_traced(numbers) and numbers[0] > 1 and numbers[0] % 1 == 0:
        raise ValueError(newer_format(int(numbers[0])))
    intact = (numbers[0] == 1) & (words[15] == np.uint32(zlib.crc32(key.encode())))
    if numbers.shape != pack(template).shape or not (is_traced(intact) or intact):
        raise ValueError(
            "The optimizer's state is damaged, or was saved with other classes of schedule and"
            " restored without checking its keys. Restore all of it, into jaxsched.template."
        )
    configured, replacements = from_format_1(
        sides, iter(Packing.of(template).unpack(numbers)[1:]), lacking
    )

    tokens, pending, warmup, total = (Tokens(words[i], words[i + 1]) for i in (1, 3, 5, 7))
    counters = Counters(
        fault=xp.where(intact, np.uint32(Fault.NONE), np.uint32(Fault.ALTERED)),
        steps=words[0],
        tokens=tokens,
        pending=pending,
        warmup_tokens=warmup,
        total_tokens=total,
        clock=words[9],
        updated=(words[0] > 0).astype(np.uint32),
        consumed=words[10],
        uncounted=words[11],
        overridden=(words[12] == 2).astype(np.uint32),
        clock_changed=words[14],
    )
    slots = {}
    for index, name in enumerate(sorted(arguments)):
        replaced = (words[13] >> index) & 1 == 1
        slot = Slot.fresh(name, configured[name]).replaced_by(replacements[name])
        if slot.cooling:
            slot = slot._replace(
                cooling=slot.cooling._replace(active=slot.cooling.active & replaced)
            )
        slot = slot._replace(replaced=replaced)
        slots[name] = slot._replace(value=rate if name == RATE else _last_value(slot, counters))
    return new_state(Run(counters, slots))


def _last_value(slot: Slot, counters: Counters) -> Array:
    """Format 1 kept only the rate's. On a token clock, the position of the last update is lost."""
    step = Position.of(jnp.maximum(counters.steps, 1) - 1)
    known = (counters.clock == BY_STEPS) | (counters.steps == 0)
    return jnp.where(known, slot.at(step, counters.tokens).value, jnp.nan)


def _fields_gained(key: str) -> set[tuple[type, str]]:
    lacking = set()
    for text in (text for sides in from_text(key).values() for text in sides):
        for cls, saved in listed_fields(text).items():
            now = fields_of(cls)
            gained = [name for name in now if name not in saved]
            if [name for name in now if name in saved] != saved or any(
                now[name].default is REQUIRED for name in gained
            ):
                raise ValueError(
                    changed_fields(cls.__name__, f"it was saved with {', '.join(saved)}")
                )
            lacking |= {(cls, name) for name in gained}
    return lacking
