"""The entries of the table after its header: their names and their order.

1. For each scheduled argument, the learning rate first: whether it is replaced, its last value, the
   checksum of its configured schedule, and its cooldown. These take the same columns whatever the
   schedules are.
2. For each argument, the leaves of its configured schedule and of its replacement.
3. The last values of the external arguments.
4. The structure text.
"""

import itertools
import operator
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, Schedule, numpy_for, structure_text
from jaxsched._core.stored import stored_leaves
from jaxsched._training.run import RATE, ScheduledArgument
from jaxsched._training.stored.integer_table import Table, checksum
from jaxsched._training.stored.structure_texts import text_of

TEXT_ENTRY = "text"
SCHEDULE_FIELDS = ("configured", "replacement")

# The stored name of each leaf of a `CooldownState`, in the order of their columns.
_COOLDOWN_ENTRIES = {
    "active": "cooling.active",
    "start.whole": "cooling.start.whole",
    "start.rest": "cooling.start.rest",
    "length.whole": "cooling.steps.whole",
    "length.rest": "cooling.steps.rest",
    "curve": "cooling.curve",
    "end_value": "cooling.end_value",
    "end_is_share": "cooling.end_is_share",
    "start_value": "cooling.begin",
    "start_is_fixed": "cooling.restarted",
    "start_fraction": "cooling.share_left",
    "in_tokens": "cooling.in_tokens",
    "start_tokens.low": "cooling.start_tokens.low",
    "start_tokens.high": "cooling.start_tokens.high",
}


def value_entry(name: str) -> str:
    return f"{name}.value"


def configuration_entry(name: str) -> str:
    """The entry that holds the argument's `configuration_checksum`."""
    return f"{name}.digest"


def leaf_count_entry(name: str, field: str) -> str:
    """The entry that says how many leaves a schedule had, so that a lost field is noticed."""
    return f"{name}.{field}"


def numbers_of(
    arguments: Mapping[str, ScheduledArgument],
    external_values: Mapping[str, Array] = {},
    *,
    defaults: bool = False,
) -> dict[str, Array]:
    """Every entry of the table, in order. The checksums of the configurations are left at 0.

    With `defaults`, each entry has the value that stands in for it if a saved table lacks it.
    """
    numbers: dict[str, Array] = {}
    names = sorted(arguments, key=lambda name: (name != RATE, name))
    for name in names:
        argument = arguments[name]
        if defaults:
            argument = ScheduledArgument.fresh(name, argument.configured)
        numbers[f"{name}.replaced"] = argument.replaced
        numbers[value_entry(name)] = argument.value
        numbers[configuration_entry(name)] = np.zeros((), np.uint32)
        if argument.cooldown:
            for path, entry in _COOLDOWN_ENTRIES.items():
                numbers[f"{name}.{entry}"] = operator.attrgetter(path)(argument.cooldown)
    for name, field in itertools.product(names, SCHEDULE_FIELDS):
        leaves = stored_leaves(getattr(arguments[name], field), (name, field))
        count = sum(np.size(each.leaf) > 0 for each in leaves)
        numbers[leaf_count_entry(name, field)] = np.asarray(count, np.int32)
        for entry, leaf, default in leaves:
            if defaults:
                fits = default is not None and np.shape(default) in ((), leaf.shape)
                leaf = np.full(leaf.shape, default if fits else 0, leaf.dtype)
            numbers[entry] = leaf
    numbers |= {value_entry(name): external_values[name] for name in sorted(external_values)}
    text = text_of(arguments, external_values).encode()
    padding = b" " * (-len(text) % 4)
    return numbers | {TEXT_ENTRY: np.frombuffer(text + padding, "<u4")}


def configuration_entries(
    arguments: Mapping[str, ScheduledArgument], external: Iterable[str]
) -> set[str]:
    """The entries that every update writes anew, and never reads."""
    entries = {TEXT_ENTRY, *map(value_entry, external)}
    for name, argument in arguments.items():
        entries |= {leaf_count_entry(name, field) for field in SCHEDULE_FIELDS}
        entries |= {each.name for each in stored_leaves(argument.configured, (name, "configured"))}
    return entries


def read_steering(table: Table, name: str, like: ScheduledArgument) -> ScheduledArgument:
    """A copy of `like` whose `replaced`, `value` and `cooldown` are read from the table."""

    def cooldown_leaf(path: jax.tree_util.KeyPath, _: Array) -> Array:
        entry = _COOLDOWN_ENTRIES[jax.tree_util.keystr(path, simple=True, separator=".")]
        return table[f"{name}.{entry}"]

    return like._replace(
        replaced=table[f"{name}.replaced"],
        value=table[value_entry(name)],
        cooldown=jax.tree.map_with_path(cooldown_leaf, like.cooldown),
    )


def read_schedule(table: Table, name: str, field: str, like: Schedule) -> Schedule:
    """A schedule of the same structure as `like`, with its numbers read from the table."""
    leaves = [table[each.name] for each in stored_leaves(like, (name, field))]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def layout_checksum(arguments: Mapping[str, ScheduledArgument]) -> np.uint32:
    """Two tables with the same checksum have their scheduled arguments in the same columns."""
    shapes = [(name, np.shape(number)) for name, number in numbers_of(arguments).items()]
    return checksum(repr(shapes) + text_of(arguments))


def names_checksum(names: Iterable[str]) -> np.uint32:
    """Two tables with the same checksum have part 1 of the layout in the same columns."""
    return checksum(repr(sorted(names)))


def configuration_checksum(schedule: Schedule) -> Array:
    """A checksum of the schedule's classes and float32 numbers, which may be traced.

    An update compares it with the saved one, to see whether the optimizer is now built with another
    schedule. A field at its default adds nothing, so a class may gain one.
    """
    xp = numpy_for(schedule)

    def hash_of(name: str, leaf: Array) -> Array:
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        bits = xp.ravel(leaf).astype(np.float32 if is_float else np.int32).view(np.uint32)
        bits = bits ^ (checksum(name) * np.arange(1, len(bits) + 1, dtype=np.uint32))
        for _ in range(2):
            bits = (bits ^ (bits >> 15)) * np.uint32(0x2C1B_3C6D)
        return bits.sum(keepdims=True, dtype=np.uint32)

    # An array of one item, because NumPy warns when a scalar overflows, and this sum is meant to.
    total = np.array([checksum(structure_text(schedule))])
    for name, leaf, default in stored_leaves(schedule):
        total = total + hash_of(name, leaf)
        if default is not None:
            shape = np.shape(default) or np.shape(leaf)
            total = total - hash_of(name, np.broadcast_to(default, shape))
    return total[0]
