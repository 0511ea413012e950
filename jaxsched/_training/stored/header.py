"""The table's first columns: a run's status, the codec's own fields, and the check for damage."""

import operator
from typing import NamedTuple

import jax
import numpy as np

from jaxsched._core import Array, numpy_for
from jaxsched._training.run import Fault, Status

FORMAT = 2

# The first column holds a magic number: this plus the format's number. If a cast, sum or zeroing of
# the whole state changes it, the state is corrupt. It has more digits than float32 can hold, so
# that a round trip through float32 shows too: that leaves just the base.
_MAGIC_BASE = 0xA5C3_9600
_MAGIC_NUMBER: Array = np.asarray(_MAGIC_BASE + FORMAT, np.uint32)

_ZERO: Array = np.zeros((), np.uint32)


class Header(NamedTuple):
    status: Status = Status()
    magic_number: Array = _MAGIC_NUMBER
    # A compiled step reads the table by column. These three tell it whether it may.
    layout_checksum: Array = _ZERO  # of the names and shapes of all entries
    names_checksum: Array = _ZERO  # of the names of the scheduled arguments
    others_steered: Array = np.asarray(False)  # whether any argument but the rate is steered
    text_columns: Array = _ZERO  # how many columns the structure text takes


# The field of `Header` that each column holds, in row 1. A new field must go at the end, where the
# table has spare columns. They hold 0 in existing checkpoints.
_COLUMNS = (
    "magic_number",
    "status.fault",
    "status.clock.steps",
    "status.clock.tokens.low",
    "status.clock.tokens.high",
    "status.clock.pending_tokens.low",
    "status.clock.pending_tokens.high",
    "status.clock.warmup_tokens.low",
    "status.clock.warmup_tokens.high",
    "status.clock.total_tokens.low",
    "status.clock.total_tokens.high",
    "status.clock.kind",
    "status.clock.has_updated",
    "status.clock.has_consumed",
    "status.flags.missed_consume",
    "status.flags.invalid_count",
    "status.flags.just_overridden",
    "status.flags.clock_changed",
    "status.flags.just_steered",
    "status.flags.steering_ignored",
    "layout_checksum",
    "names_checksum",
    "others_steered",
    "text_columns",
)


def header_words(header: Header, in_table: Header | None = None) -> dict[int, Array]:
    """The numbers to write, by column.

    If the table already has the header `in_table`, the fields taken over from that are left out.
    """
    words = {}
    for column, path in enumerate(_COLUMNS):
        field = operator.attrgetter(path)
        if in_table is None or field(header) is not field(in_table):
            words[column] = field(header)
    return words


def read_header(words: Array) -> Header:
    """Read a table, or a stack of them. Damage raises no error here, but sets `status.fault`."""

    def read(path: jax.tree_util.KeyPath, default: Array) -> Array:
        column = _COLUMNS.index(jax.tree_util.keystr(path, simple=True, separator="."))
        word = words[..., 1, column]
        return word == 1 if default.dtype == bool else word

    header: Header = jax.tree.map_with_path(read, Header())
    xp, magic = numpy_for(words), header.magic_number
    fault = xp.where(magic == _MAGIC_NUMBER, header.status.fault, np.uint32(Fault.ALTERED))
    is_newer = (magic >> 8 == _MAGIC_BASE >> 8) & (magic > _MAGIC_NUMBER)
    for is_damaged, cause in (
        (is_newer, Fault.NEWER),
        (magic == np.uint32(_MAGIC_BASE), Fault.ROUNDED),
        (magic == 0, Fault.ZEROED),
    ):
        fault = xp.where(is_damaged, np.uint32(cause), fault)
    return header._replace(status=header.status._replace(fault=fault))


def raise_if_faulty(header: Header) -> None:
    fault = int(np.max(header.status.fault))
    if fault == Fault.NONE:
        return
    if fault == Fault.NEWER:
        raise newer_format_error(int(np.max(header.magic_number)) - _MAGIC_BASE)
    if fault == Fault.UNREADABLE:
        raise ValueError(
            "The run was restored with a cooldown or a replacement in force, and with classes or"
            " fields that the compiled step could not read, so its rate has been NaN. Restore it"
            " again, and call jaxsched.resume before the first update."
        )
    if fault == Fault.BAD_STEPS:
        raise ValueError(
            "set_progress was given traced steps that are not a whole number, 0 or more, so the"
            " rate is NaN. Restore a checkpoint."
        )
    if fault == Fault.ZEROED:
        raise damage_error("were zeroed")
    if fault == Fault.ROUNDED:
        raise damage_error("were cast to floats and back, as by ravel_pytree")
    raise damage_error("were altered, as by a cast, a sum or an average")


def damage_error(cause: str) -> ValueError:
    return ValueError(
        "The optimizer's state is damaged: the integers that hold its schedules and its clock"
        f" {cause}. Restore a checkpoint, and change only the float leaves or inner_state."
    )


def newer_format_error(number: int) -> ValueError:
    named = f"format {number}" if number > FORMAT else "a newer format"
    return ValueError(
        f"The optimizer's state has {named}, and this jaxsched reads up to format {FORMAT}:"
        " upgrade jaxsched."
    )
