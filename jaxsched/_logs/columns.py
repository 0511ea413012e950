"""The numbers of a log, gathered by name."""

import dataclasses
import re
from array import array

from jaxsched._core import brief
from jaxsched._logs.names import Request

_BLANK = {"", "-", "na", "n/a", "#n/a", "none", "null"}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?")


@dataclasses.dataclass
class Column:
    """The `values` that stand in `rows`. A fault matters only if the column is chosen."""

    is_step: bool
    rows: "array[int]" = dataclasses.field(default_factory=lambda: array("q"))
    values: "array[float]" = dataclasses.field(default_factory=lambda: array("d"))
    first_fault: tuple[int, str] | None = None

    def add(self, row: int, cell: object) -> None:
        try:
            self.values.append(float(cell))  # type: ignore[arg-type]
        except (ValueError, TypeError, OverflowError):
            text = str(cell).strip()
            if text.casefold() in _BLANK:
                return
            # As a loss, 2,498 could be a decimal fraction. As a step it cannot.
            if not (_GROUPED.fullmatch(text) and (self.is_step or "." in text)):
                self.first_fault = self.first_fault or (row, brief(cell))
                return
            self.values.append(float(re.sub(r"[,'\s]", "", text)))
        self.rows.append(row)


class Columns(dict[str, Column | None]):
    """Every name in a log. Only those that may be needed have a column, which saves memory."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.row_name = "line"
        self.warnings: list[str] = []

    def __missing__(self, name: str) -> Column | None:
        is_step = self.request.is_step(name)
        is_needed = is_step or self.request.is_value(name) or name == "epoch"
        self[name] = Column(is_step) if is_needed else None
        return self[name]

    def filled(self) -> dict[str, Column]:
        return {name: c for name, c in self.items() if c and (c.rows or c.first_fault)}
