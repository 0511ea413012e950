"""How schedules are stored. Outside the core, only `stored` packages import from here."""

from jaxsched._core.stored.format_1 import AddedFields, format_1_leaves, from_format_1
from jaxsched._core.stored.leaves import StoredLeaf, stored_leaves, structure_text
from jaxsched._core.stored.packing import Packing, pack

__all__ = [
    "AddedFields",
    "Packing",
    "StoredLeaf",
    "format_1_leaves",
    "from_format_1",
    "pack",
    "stored_leaves",
    "structure_text",
]
