"""Logs in CSV and TSV, as loggers write them and as spreadsheets save them.

Python's `csv` splits the lines. Which line is the header, and which delimiter is meant, shows in
the names of the step and the loss, which no general sniffer knows.
"""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from jaxsched._logs.columns import Column, Columns, LabelColumn
from jaxsched._logs.names import Request, is_epoch

CUT_OFF = "The last line looks cut off, and is left out. If it is whole, end it with a line break."

_NUMBER = re.compile(r"\s*([-+]?\.?\d[\d.,'/ ]*(e[-+]?\d+)?|nan|-?inf)\s*", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]*,\d+(e[-+]?\d+)?", re.IGNORECASE)  # 0,25 or 2,5E-05
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")  # 2,498, whose comma may mean either
_POINTED_THOUSANDS = re.compile(r"\s*[1-9]\d{0,2}(\.\d{3})+\s*")  # 1.000, whose point may too
_SWAP_MARKS = str.maketrans(",.", ".,")  # turns 1.234,5 into 1,234.5
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")  # #N/A, #DIV/0!, #NAME?
_CHUNK_ROWS = 200  # converting many cells of a column at once is faster than one by one
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


@dataclasses.dataclass(frozen=True)
class Table:
    """How a table is laid out, as its first lines show it."""

    header_index: int
    delimiter: str
    header: list[str]
    first_rows: list[list[str]]  # below the header, without comments and blank lines
    has_known_names: bool  # whether the header names both a step and a loss or a rate
    starts_with_numbers: bool  # whether the first column holds numbers


def find_table(first_lines: list[str], request: Request) -> Table | None:
    """The layout of the table that these lines begin, or None if they are other text."""

    def score(names: list[str]) -> tuple[int, int]:
        """A point for naming a step, and one for a loss or a rate. The first of equals wins."""
        if sum(map(bool, names)) <= 1:  # a title, or a line split at the wrong delimiter
            return -1, len(names)
        has_step = any(request.is_step(name) or is_epoch(name) for name in set(names))
        return has_step + any(map(request.is_value, set(names))), 0

    candidates = [
        (index, delimiter, _names(_split(line.removeprefix("#"), delimiter)))
        for index, line in enumerate(first_lines)
        for delimiter in "\t;,"
    ]
    index, delimiter, header = max(candidates, key=lambda candidate: score(candidate[2]))
    rows = []
    with contextlib.suppress(csv.Error):  # `read_csv` explains it, if this is a table
        for row in csv.reader(first_lines[index + 1 :], delimiter=delimiter, skipinitialspace=True):
            if "".join(row).strip():
                rows.append(row)
    first_cells = [row[0] for row in rows if row[0].strip() and not row[0].lstrip().startswith("#")]
    starts_with_numbers = 2 * _count_numbers(first_cells) > len(first_cells)
    rows = [row for row in rows if not _is_comment(row, starts_with_numbers)]
    has_known_names = score(header)[0] == 2
    # Console output and printed code have commas too, but no columns of numbers.
    if has_known_names:
        is_step = [request.is_step(name) or is_epoch(name) for name in header]
        first_steps = itertools.compress(rows[0], is_step) if rows else ()
        is_table = not rows or any(map(_NUMBER.fullmatch, first_steps)) or _has_many_numbers(rows)
        # Below a header with tabs, an editor may have turned those of the rows into spaces.
        is_table &= len(rows) < 2 or max(map(len, rows)) > 1
    else:
        is_table = len(header) > 1 and _has_many_numbers(rows)
    if not is_table:
        return None
    return Table(index, delimiter, header, rows, has_known_names, starts_with_numbers)


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _has_many_numbers(rows: list[list[str]]) -> bool:
    """Whether over a quarter of the cells that are not blank hold a number and nothing else."""
    cells = [cell for row in rows for cell in row if cell.strip()]
    return 4 * _count_numbers(cells) > len(cells)


def read_csv(lines: Iterator[str], table: Table, columns: Columns) -> None:
    """Gather the cells below the header. A title, `#` comments and a total are skipped."""
    header, delimiter, request = table.header, table.delimiter, columns.request
    is_value = list(map(request.is_value, header))
    needed = _needed_columns(table, columns)
    has_decimal_commas = _has_decimal_commas(table, is_value)
    has_pointed_thousands = {
        index
        for index, column in needed
        if column.is_count
        and not is_epoch(header[index])
        and (has_decimal_commas or _has_pointed_thousands(table, index, is_value))
    }
    below_header = itertools.islice(lines, table.header_index + 1, None)
    whole_lines = _without_cut_off_line(below_header, delimiter, is_value, columns.warnings)
    rows = _without_totals(_rows(whole_lines, table))
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        line_numbers, chunk_rows = zip(*chunk, strict=True)
        cells_by_column = dict(enumerate(itertools.zip_longest(*chunk_rows, fillvalue="")))
        for index, column in needed:
            cells: Sequence[str] = cells_by_column.get(index, ())
            if index in has_pointed_thousands:
                cells = [
                    c.replace(".", "") if _POINTED_THOUSANDS.fullmatch(c) else c for c in cells
                ]
            if has_decimal_commas and type(column) is Column:
                cells = [c.translate(_SWAP_MARKS) if "," in c else c for c in cells]
            column.extend(list(itertools.compress(line_numbers, cells)), list(filter(None, cells)))


def _needed_columns(table: Table, columns: Columns) -> list[tuple[int, Column]]:
    """The index and column of each name that we have a use for. It must not come twice."""
    header = table.header
    times = collections.Counter(header)
    for name in header:
        if times[name] > 1 and (columns.request.is_step(name) or columns.request.is_value(name)):
            raise ValueError(f"Two columns are called {name!r}: rename or remove one.")
    last_index = {name: index for index, name in enumerate(header)}
    for name, index in last_index.items():
        # Whatever its name, a column of a few texts that repeat may tell runs or splits apart.
        cells = [row[index] for row in table.first_rows if index < len(row) and row[index].strip()]
        texts = {cell for cell in cells if not _NUMBER.fullmatch(cell)}
        if columns[name] is None and texts and 2 * len(set(cells)) <= len(cells):
            columns[name] = LabelColumn()
    return [(index, column) for name, index in last_index.items() if (column := columns[name])]


def _rows(lines: Iterable[str], table: Table) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line of data. Lines that have run together are an error."""
    width = len(table.header)
    # Blank cells beyond the header are harmless, unless two glued lines could explain them.
    may_end_blank = any(len(row) == width and not row[-1].strip() for row in table.first_rows)
    reader = csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True)
    last_line = header_line = table.header_index + 1
    try:
        for cells in reader:
            line, last_line = last_line + 1, header_line + reader.line_num
            if (last_line > line or len(cells) < width) and _has_open_quote(cells, table):
                raise _open_quote(line)
            if not cells or ("#" in cells[0] and _is_comment(cells, table.starts_with_numbers)):
                continue
            if len(cells) == 1 and _is_other_output(cells[0], table):
                continue
            if cells[0].strip() == table.header[0] and _names(cells) == table.header:
                continue  # a logger writes the header again when a run is resumed
            if len(cells) > width and "".join(cells[0 if may_end_blank else width :]).strip():
                raise ValueError(
                    f"Line {line:,} has {len(cells)} cells, the header {width}. If a job was killed"
                    " there and two lines were glued together, remove the line."
                )
            yield line, cells
    except csv.Error:  # a cell has grown past the module's limit
        raise _open_quote(last_line + 1) from None


def _without_totals(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    """The rows, but not those at the end whose first text is a word such as `Total`.

    Anywhere else, such a word is an ordinary label.
    """
    totals = set(_TOTALS)
    held_back: dict[str, tuple[int, list[str]]] = {}
    for row in rows:
        if not held_back and row[1][0].isdigit():  # a shortcut for the usual row
            yield row
            continue
        first = next(filter(None, row[1]), "").strip(" :").casefold()
        if first in totals and first not in held_back:
            held_back[first] = row
        elif first or not held_back:
            if held_back:
                yield from held_back.values()
                totals.difference_update(held_back)
                held_back.clear()
            yield row


def _has_open_quote(cells: list[str], table: Table) -> bool:
    """Whether a quoted cell has swallowed other cells or rows. It may well have several lines."""
    if len(cells) < len(table.header):
        return any(table.delimiter in cell and "\n" in cell for cell in cells)
    lines = (line.split(table.delimiter) for line in table.delimiter.join(cells).split("\n"))
    rows = [row for row in lines if len(row) >= len(cells) and any(map(_NUMBER.fullmatch, row))]
    return len(rows) > 1


def _open_quote(line: int) -> ValueError:
    return ValueError(
        f"A cell in line {line:,} begins with a quotation mark that is not closed, so it swallows"
        " what follows. Remove the mark, or save the file with a CSV writer."
    )


def _is_comment(cells: list[str], starts_with_numbers: bool) -> bool:
    """`# resumed` is a comment, and so is `#10,6.5` if the first column holds numbers.

    If that column holds texts, `#3,10,6.5` is a row. `#N/A,10,6.5` always is.
    """
    first = cells[0].strip()
    if not first.startswith("#") or _SPREADSHEET_ERROR.fullmatch(first):
        return False
    return starts_with_numbers or _count_numbers(cells[1:]) < 2


def _is_other_output(line: str, table: Table) -> bool:
    """Whether a line with no delimiter is a message among the rows, as in a copy from a notebook.

    One that begins with a number is a damaged row.
    """
    return table.starts_with_numbers and not re.match(r"\s*[-+.]?\d", line)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a long line of other text
        return []


def _names(cells: list[str]) -> list[str]:
    """The cells of a header, without stray spaces."""
    return [" ".join(cell.split()) for cell in cells]


def _first_values(table: Table, is_value: list[bool]) -> Iterator[str]:
    """The losses and rates in the first rows. `is_value` marks their columns."""
    return (cell.strip() for row in table.first_rows for cell in itertools.compress(row, is_value))


def _has_decimal_commas(table: Table, is_value: list[bool]) -> bool:
    """Whether a loss or a rate has a decimal comma.

    A cell such as 2,498 counts only between semicolons, the delimiter that goes with such commas.
    """
    return any(
        _DECIMAL_COMMA.fullmatch(cell)
        and (table.delimiter == ";" or not _THOUSANDS.fullmatch(cell))
        for cell in _first_values(table, is_value)
    )


def _has_pointed_thousands(table: Table, index: int, is_value: list[bool]) -> bool:
    """Whether a step such as 1.000 is a thousand, in a table that has no decimal commas."""
    steps = [row[index].strip() for row in table.first_rows if index < len(row)]
    pointed = [step for step in steps if _POINTED_THOUSANDS.fullmatch(step)]
    # Steps with three decimals would all have them, and those would all be 000.
    if any(step.isdigit() for step in steps) or any(step[-4:] != ".000" for step in pointed):
        return True
    has_decimal_points = any("." in cell for cell in _first_values(table, is_value))
    if not pointed or "0.000" in steps or (has_decimal_points and table.delimiter != ";"):
        return False
    if table.delimiter == ";" and not has_decimal_points:
        return True
    raise ValueError(
        f"It is unclear whether the point in the step {pointed[0]} stands between thousands."
        " Save the steps as plain whole numbers."
    )


def _without_cut_off_line(
    lines: Iterable[str], delimiter: str, is_value: list[bool], warnings: list[str]
) -> Iterator[str]:
    """The lines, but not a last one that the logger had not finished writing."""
    recent: collections.deque[str] = collections.deque(maxlen=20)
    for line in lines:
        is_last = not line.endswith("\n") and line.strip()
        if is_last and _is_cut_off_line(line, recent, delimiter, is_value):
            warnings.append(CUT_OFF)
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
    return is_cut_off_number(cells[-1].strip(), cells_above)


def is_cut_off_number(number: str, cells_above: list[str]) -> bool:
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
