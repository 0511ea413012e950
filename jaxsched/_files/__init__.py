"""What configs, converters and logs share: paths, file formats, size limits and typed values."""

from jaxsched._files.disk import (
    AnyPath,
    PathLike,
    as_path,
    is_path,
    open_text,
    path_text,
    remove_drafts,
    write_whole,
)
from jaxsched._files.formats import format_data, parse_data, read_brackets, read_data, write_data
from jaxsched._files.parsed import (
    MAX_BYTES,
    Data,
    Scalar,
    Unreadable,
    check_data,
    check_log_size,
    check_size,
    refuse_repeats,
)
from jaxsched._files.scalars import is_null, read_flag, read_number, read_option

__all__ = [
    "MAX_BYTES",
    "AnyPath",
    "Data",
    "PathLike",
    "Scalar",
    "Unreadable",
    "as_path",
    "check_data",
    "check_log_size",
    "check_size",
    "format_data",
    "is_null",
    "is_path",
    "open_text",
    "parse_data",
    "path_text",
    "read_brackets",
    "read_data",
    "read_flag",
    "read_number",
    "read_option",
    "refuse_repeats",
    "remove_drafts",
    "write_data",
    "write_whole",
]
