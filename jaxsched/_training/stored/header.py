"""The table's first columns: a run's status, the codec's own fields, and the check for damage."""

import operator
from typing import NamedTuple

import jax
import numpy as np

from jaxsched._core import Array, numpy_for
from jaxsched._training.faults import EXPLANATIONS, Fault
from jaxsched._training.run import Status
from jaxsched._training.stored import checksums
from jaxsched._training.stored.integer_table import Cells

FORMAT = 2

# The first column holds a magic number: this plus the format's number. If a cast, sum or zeroing of
# the whole state changes it, the state is corrupt. It has more digits than float32 can hold: a
# round trip through float32 rounds it to `_MAGIC_BASE`, so that is noticed too.
_MAGIC_BASE = 0xA5C3_9600
_MAGIC_NUMBER: Array = np.asarray(_MAGIC_BASE + FORMAT, np.uint32)

_ZERO: Array = np.zeros((), np.uint32)


class Header(NamedTuple):
    status: Status = Status()
    magic_number: Array = _MAGIC_NUMBER
    # A compiled step reads the table by column. These three tell it whether the columns that it
    # expects are the ones that were saved.
    layout_checksum: Array = _ZERO  # of the names and shapes of all entries
    names_checksum: Array = _ZERO  # of the names of the scheduled arguments
    others_steered: Array = np.asarray(False)  # whether any argument but the rate is steered
    text_columns: Array = _ZERO  # how many columns the structure text takes


# The field of `Header` that each of the first columns holds, in row 1.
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
    "status.flags.accepts_other_clock",
    "status.flags.clock_changed",
    "status.flags.just_steered",
    "status.flags.steering_ignored",
    "layout_checksum",
    "names_checksum",
    "others_steered",
    "text_columns",
)

# The row and the column of every field. Those added since 0.1.0 are 0 in its checkpoints, so 0 must
# be a safe value for a new field. Rows 2 and 3 of columns 0 to 22 are spare, except in column 5.
# `checksums` uses those two words, and row 3 of column 27.
_CELLS = {path: (1, column) for column, path in enumerate(_COLUMNS)} | {
    "status.flags.just_resumed": (1, 24),
    "status.flags.never_consumed": (2, 24),
    "status.setup.is_not_a_rate": (3, 24),
    "status.clock.steps_at_change": (1, 25),
    "status.clock.tokens_at_change.low": (2, 25),
    "status.clock.tokens_at_change.high": (3, 25),
    "status.setup.functions.coarse": (1, 26),
    "status.setup.external_functions.coarse": (2, 26),
    "status.setup.functions.fine": (2, 23),
    "status.setup.external_functions.fine": (3, 23),
    "status.flags.differs_from_resume": (3, 26),
    "status.flags.wrong_unit": (1, 27),
    "status.flags.last_rescheduled": (2, 27),
}


def header_cells(header: Header, in_table: Header | None = None) -> Cells:
    """The words to write for `header`.

    `in_table` is the header that the table holds now. Fields that are still the very objects read
    from it need not be written again, and are left out.
    """
    cells = {}
    for path, at in _CELLS.items():
        field = operator.attrgetter(path)
        if in_table is None or field(header) is not field(in_table):
            cells[at] = field(header).astype(np.uint32)
    return cells


def read_header(words: Array, *, quickly: bool) -> Header:
    """Read a table, or a stack of them. Damage raises no error here, but sets `status.fault`.

    Args:
        words: the table's array.
        quickly: skip the sum of all words. This still finds a table that was zeroed, rounded,
            summed or averaged, but not one in which a single word was changed.
    """

    def read(path: jax.tree_util.KeyPath, default: Array) -> Array:
        word = words[..., *_CELLS[jax.tree_util.keystr(path, simple=True, separator=".")]]
        return word == 1 if default.dtype == bool else word

    header: Header = jax.tree.map_with_path(read, Header())
    xp, magic = numpy_for(words), header.magic_number
    is_altered = (magic != _MAGIC_NUMBER) | checksums.was_summed_or_averaged(words)
    if not quickly:
        is_altered |= checksums.was_changed(words)
    fault = xp.where(is_altered, np.uint32(Fault.ALTERED), header.status.fault)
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
    if fault in EXPLANATIONS:
        raise ValueError(EXPLANATIONS[Fault(fault)])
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
