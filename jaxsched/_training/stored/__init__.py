"""How a `Run` is stored in the arrays of the optimizer's state, in every format.

The rest of the package uses only the names below, which come from `codec` and `restoring`. Behind
them, from the bottom up:

- `integer_table`: named numbers in one uint32 array. Each item of that array is called a word.
- `checksums`: how damage to the table shows
- `header`: the table's first columns, with the clock, the warning flags and the format's number
- `structure_texts`: the classes of the schedules as text, and blank schedules from that text
- `layout`: the names and the order of the table's other columns
- `placement`: arrays that are sharded, or in host memory
- `state_fields`: the state as a pytree
- `format_2`: reading and writing today's format
- `format_1`: upgrading the first format

Checkpoints hold all of this, so a change to what is written needs a new format, unless it only
uses spare words of the header.
"""

from jaxsched._training.stored.codec import (
    DecodedForUpdate,
    change_status,
    configured_names,
    decode,
    decode_for_update,
    decode_status,
    decode_value,
    encode,
    encode_new,
    hash_of,
    saved_names,
    saved_structure,
)
from jaxsched._training.stored.format_1 import may_be_outdated, upgraded, upgraded_format_1_arrays
from jaxsched._training.stored.placement import needs_other_processes
from jaxsched._training.stored.restoring import after_restore, is_up_to_date, template
from jaxsched._training.stored.state_fields import AnyState, StoredState, unwrapped

__all__ = [
    "AnyState",
    "DecodedForUpdate",
    "StoredState",
    "after_restore",
    "change_status",
    "configured_names",
    "decode",
    "decode_for_update",
    "decode_status",
    "decode_value",
    "encode",
    "encode_new",
    "hash_of",
    "is_up_to_date",
    "may_be_outdated",
    "needs_other_processes",
    "saved_names",
    "saved_structure",
    "template",
    "unwrapped",
    "upgraded",
    "upgraded_format_1_arrays",
]
