"""Paths, file formats and size limits, shared by configs, converters and logs."""

from jaxsched._files.formats import read_data, write_data
from jaxsched._files.limits import check_data, check_size
from jaxsched._files.paths import PathLike, as_path
from jaxsched._files.scalars import is_null, read_flag, read_number, read_option
from jaxsched._files.unreadable import Unreadable
from jaxsched._files.writing import remove_drafts, write_whole

__all__ = [
    "PathLike",
    "Unreadable",
    "as_path",
    "check_data",
    "check_size",
    "is_null",
    "read_data",
    "read_flag",
    "read_number",
    "read_option",
    "remove_drafts",
    "write_data",
    "write_whole",
]
