"""How large a config may be. The limits are far above real use and keep bad files from hanging."""

from collections.abc import Mapping
from typing import Any

MAX_BYTES = 2**20
MAX_VALUES = 50_000
MAX_DEPTH = 64


def check_size(*, values: int = 0, depth: int = 0, size: int = 0) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"The config is larger than the limit of {MAX_BYTES:,} bytes.")
    if values > MAX_VALUES:
        raise ValueError(f"The config holds more than the limit of {MAX_VALUES:,} values.")
    if depth > MAX_DEPTH:
        raise ValueError(f"The config is nested deeper than the limit of {MAX_DEPTH} levels.")


def check_data(data: Any) -> None:
    """Refuse data past the limits. A part that is used twice counts twice, so cycles end too."""
    pending, values = [(data, 0)], 1
    while pending:
        item, depth = pending.pop()
        if isinstance(item, Mapping | list | tuple):
            values += len(item)
            check_size(values=values, depth=depth + 1)
            parts = item.values() if isinstance(item, Mapping) else item
            pending.extend((part, depth + 1) for part in parts)
