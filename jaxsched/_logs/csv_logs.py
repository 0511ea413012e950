"""Logs in CSV and TSV, as loggers write them and as spreadsheets save them."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxsched._logs.gathering import Columns
from jaxsched._logs.names import Request

_FIRST_LINES = 200  # the header and the decimal mark are looked for in this many lines
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*,\d+(e[-+]?\d+)?", re.IGNORECASE)  # 0,25 or 2,5E-05
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")  # 2,498, whose comma may mean either
_SWAP_MARKS = str.maketrans(",.", ".,")  # turns 1.234,5 into 1,234.5


def read_csv(lines: Iterator[str], columns: Columns) -> None:
    """Gather the numbers below the header. A title above it and `#` comments are skipped."""
    first_lines = list(itertools.islice(lines, _FIRST_LINES))
    header_index, delimiter, header = _find_header(first_lines, columns.request)
    first_rows = first_lines[header_index + 1 :]
    is_value = list(map(columns.request.is_value, header))
    has_decimal_commas = _has_decimal_commas(first_rows, delimiter, is_value)

    needed = [(index, column) for index, name in enumerate(header) if (column := columns[name])]
    if repeated := [header[index] for index, _ in needed if header.count(header[index]) > 1]:
        raise ValueError(f"Two columns are called {repeated[0]!r}: rename or remove one.")

    rows = itertools.chain(first_rows, lines)
    whole_rows = _without_cut_off_line(rows, delimiter, is_value, columns.warnings)
    reader = csv.reader(whole_rows, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        line = header_index + 1 + reader.line_num
        if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
            raise ValueError(f"Line {line:,} has {len(cells)} cells, the header {len(header)}.")
        if not cells or cells[0].startswith("#"):
            continue
        if cells[0].strip() == header[0] and _names(cells) == header:
            continue  # a logger writes the header again when a run is resumed
        for index, column in needed:
            if index < len(cells) and (cell := cells[index]):
                # In a file with decimal commas, the step 1.000 is a thousand. But a loss with no
                # comma, such as 2.498, is left as it is.
                is_swapped = has_decimal_commas and (column.is_step or "," in cell)
                column.add(line, cell.translate(_SWAP_MARKS) if is_swapped else cell)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _names(cells: list[str]) -> list[str]:
    """The cells of a header, without stray spaces."""
    return [" ".join(cell.split()) for cell in cells]


def _find_header(lines: list[str], request: Request) -> tuple[int, str, list[str]]:
    """The index, delimiter and names of the line that looks most like a header."""

    def score(names: list[str]) -> tuple[int, int]:
        """A point for naming a step, and one for a loss or a rate. The first of equals wins."""
        if sum(map(bool, names)) <= 1:  # a title, or a line split at the wrong delimiter
            return -1, len(names)
        return any(map(request.is_step, names)) + any(map(request.is_value, names)), 0

    candidates = [
        (index, delimiter, _names(_split(line.removeprefix("#"), delimiter)))
        for index, line in enumerate(lines)
        for delimiter in "\t;,"
    ]
    return max(candidates, key=lambda candidate: score(candidate[2]))


def _has_decimal_commas(lines: list[str], delimiter: str, is_value: list[bool]) -> bool:
    """Whether a loss or a rate has a decimal comma. `is_value` marks the columns of those.

    A cell such as 2,498 counts only between semicolons, the delimiter that goes with such commas.
    """
    cells = (
        cell.strip()
        for line in lines
        for cell in itertools.compress(_split(line, delimiter), is_value)
    )
    return any(
        _DECIMAL_COMMA.fullmatch(cell) and (delimiter == ";" or not _THOUSANDS.fullmatch(cell))
        for cell in cells
    )


def _without_cut_off_line(
    lines: Iterable[str], delimiter: str, is_value: list[bool], warnings: list[str]
) -> Iterator[str]:
    """The lines, but not a last one that the logger had not finished writing."""
    recent: collections.deque[str] = collections.deque(maxlen=20)
    for line in lines:
        is_last = not line.endswith("\n") and line.strip()
        if is_last and _is_cut_off_line(line, recent, delimiter, is_value):
            warnings.append(
                "The last line looks cut off, and is left out."
                " If it is whole, end it with a line break."
            )
            return
        recent.append(line)
        yield line


def _is_cut_off_line(
    line: str, lines_above: Iterable[str], delimiter: str, is_value: list[bool]
) -> bool:
    """Whether a line stops inside quotes, has too few cells, or stops inside a loss or a rate."""
    if line.count('"') % 2:
        return True
    cells, width = _split(line, delimiter), len(is_value)
    rows_above = [_split(other, delimiter) for other in lines_above]
    if len(cells) < min((len(row) for row in rows_above if row), default=width):
        return True
    if not is_value[-1] or line.endswith('"'):
        return False
    cells_above = [row[-1].strip() for row in rows_above if len(row) == width]
    return _is_cut_off_number(cells[-1].strip(), cells_above)


def _is_cut_off_number(number: str, cells_above: list[str]) -> bool:
    """Whether a cell looks like the start of a number, judging by the cells above it."""
    if not number:  # an empty cell is suspect only in a column that has had none
        return bool(cells_above) and all(cells_above)
    numbers_above = [cell.lower() for cell in cells_above if cell]
    if not numbers_above:
        return False
    # Below 2.5e-05, a cell such as 1.25 or 1.25e-0 has lost its exponent, but 0.0001 has not.
    if "e-" in numbers_above[-1] and not re.search(r"e-0*[1-9]|^0", number.lower()):
        return True
    return len(number) + 2 <= min(map(len, numbers_above))
