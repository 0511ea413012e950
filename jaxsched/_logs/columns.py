"""A log's contents, gathered into named columns.

Every format is read into the same `Columns`. A "row" is a line of text, a JSON record, or the
events of one step. A column may have values in only some of the rows.
"""

import dataclasses
import re
import unicodedata
from array import array
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from jaxsched._core import brief, suggest
from jaxsched._logs.names import SHARE_OF_EPOCH, Request, is_batch, is_called, is_epoch, loss_rank

_BLANK_CELLS = {"", "-", "na", "n/a", "#n/a", "none", "null"}
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?")  # 1,000 or 1'000 or 1 000.5
_OUT_OF_A_TOTAL = re.compile(r"([\d,]+)\s*/\s*[\d,]+")  # 10/438
_MAX_NAMES_LISTED = 40  # in one message


@dataclasses.dataclass
class Column:
    """The numbers under one name: `values[i]` was read in row `rows[i]`."""

    is_count: bool = False  # whether it counts steps or epochs
    rows: "array[int]" = dataclasses.field(default_factory=lambda: array("q"))
    values: "array[float]" = dataclasses.field(default_factory=lambda: array("d"))
    # The row and text of the first cell that is no number. It is an error if the column is chosen.
    first_bad_cell: tuple[int, str] | None = None

    def add(self, row: int, cell: object) -> None:
        """Add a cell's number. A blank cell, or a placeholder such as `N/A`, is skipped."""
        try:
            self.values.append(float(cell))  # type: ignore[arg-type]
        except (ValueError, TypeError, OverflowError):
            text = str(cell).strip()
            if text.casefold() in _BLANK_CELLS:
                return
            if self.is_count and (progress := _OUT_OF_A_TOTAL.fullmatch(text)):
                self.add(row, progress[1])
                return
            # The comma of 2,498 may be a decimal mark, unless this is a count or has a point too.
            if not (_GROUPED_DIGITS.fullmatch(text) and (self.is_count or "." in text)):
                self.first_bad_cell = self.first_bad_cell or (row, brief(cell))
                return
            self.values.append(float(re.sub(r"[,'\s]", "", text)))
        self.rows.append(row)

    def extend(self, rows: list[int], cells: list[str]) -> None:
        """Add many cells, as `add` would."""
        try:
            self.values.fromlist(list(map(float, cells)))
            self.rows.fromlist(rows)
        except ValueError:
            for row, cell in zip(rows, cells, strict=True):
                self.add(row, cell)

    def at(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """The values in these rows, with NaN where the column has none. It may be a view."""
        if not self.rows:
            return np.full(len(rows), np.nan)
        own_rows = np.asarray(self.rows)
        if np.array_equal(own_rows, rows):  # the usual case needs no further memory
            return np.asarray(self.values)
        index = np.searchsorted(own_rows, rows).clip(max=len(own_rows) - 1)
        return np.where(own_rows[index] == rows, np.asarray(self.values)[index], np.nan)

    def keep(self, rows: NDArray[np.int64]) -> None:
        """Forget the values of all other rows."""
        is_kept = np.isin(self.rows, rows)
        self.rows = array("q", np.asarray(self.rows)[is_kept].tobytes())
        self.values = array("d", np.asarray(self.values)[is_kept].tobytes())


@dataclasses.dataclass
class LabelColumn(Column):
    """A column of texts, such as the names of runs. `values` holds each text's code."""

    codes: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, row: int, cell: object) -> None:
        if cell is not None and (text := label_text(cell)):
            self.values.append(self.codes.setdefault(text, len(self.codes)))
            self.rows.append(row)

    def extend(self, rows: list[int], cells: list[str]) -> None:
        for row, cell in zip(rows, cells, strict=True):
            self.add(row, cell)


class Columns(dict[str, Column | None]):
    """The columns of a log by name. Looking up a new name adds it.

    To save memory, a name that we have no use for gets None and no `Column`. The name itself is
    kept, so that errors can list it.
    """

    def __init__(self, request: Request, file_tag: str = "") -> None:
        self.request = request
        self.file_tag = file_tag  # what the file's name says of a column that is called `Value`
        self.row_name = "line"  # what messages call a row in this format
        # The step's column, if the format gives every value a step, as TensorBoard's does.
        self.format_step: str | None = None
        self.warnings: list[str] = []

    def __missing__(self, name: str) -> Column | None:
        request = self.request
        column = None
        is_axis = name == self.format_step or request.is_step(name) or is_epoch(name)
        if is_axis or (request.updates_per_step and (name == SHARE_OF_EPOCH or is_batch(name))):
            column = Column(is_count=True)
        # Whichever loss was asked for, the training loss shows best where the run went back.
        elif request.is_value(name) or (request.loss and loss_rank(name) is not None):
            column = Column()
        elif request.is_label(name):
            column = LabelColumn()
        self[name] = column
        return column

    def filled(self) -> dict[str, Column]:
        """The columns of numbers in which some cell is not blank."""
        return {
            name: column
            for name, column in self.items()
            if type(column) is Column and (column.rows or column.first_bad_cell)
        }

    def labels(self) -> dict[str, LabelColumn]:
        return {name: column for name, column in self.items() if isinstance(column, LabelColumn)}

    def numbers(self, name: str) -> Column:
        """A column that was chosen. Now a cell in it that is no number is an error."""
        column = self[name]
        assert column is not None
        if column.first_bad_cell:
            row, text = column.first_bad_cell
            raise ValueError(f"{name!r} is {text} in {self.place(row)}, which is no number.")
        return column

    def called(self, asked: str, role: str) -> list[str]:
        """The filled columns that the user may mean. An exact name means only that column."""
        names = [asked] if asked in self else [name for name in self if is_called(name, asked)]
        if not names:
            raise ValueError(f"It has no {role} {brief(asked)}. {suggest(asked, self)}")
        filled = self.filled()
        if not any(name in filled for name in names):
            raise ValueError(f"{asked!r} holds no numbers.")
        return [name for name in names if name in filled]

    def place(self, row: int) -> str:
        """For example, `line 1,200`."""
        return f"{self.row_name} {row:,}"


def label_text(cell: object) -> str:
    """macOS may store `é` as two characters. That makes no other run of it."""
    return unicodedata.normalize("NFC", str(cell).strip())


def listed(names: Collection[str]) -> str:
    shown = [brief(name) for name in list(names)[:_MAX_NAMES_LISTED]]
    left_out = len(names) - len(shown)
    return ", ".join(shown) + (f" and {left_out:,} more" if left_out else "")


def unclear(role: str, names: Collection[str]) -> ValueError:
    """The error for columns that fit a role equally well, and hold different numbers."""
    return ValueError(
        f"It is unclear which is the {role}. Name one with read_log's `{role}`, or the"
        f" command's --{role}: {listed(names)}."
    )
