"""JSON Lines, a list of records, transformers' `trainer_state.json`, and TensorBoard's JSON."""

import json
from collections.abc import Iterator
from typing import TextIO

from jaxsched._logs.columns import Columns, LabelColumn

_TENSORBOARD_NAMES = ("Wall time", "Step", "Value")  # as in its CSV; its JSON has only the numbers


def read_json(first_line: str, file: TextIO, columns: Columns) -> None:
    """Gather the numbers of a JSON file. `first_line` is its first line that is not blank.

    If that line is a whole record, the file is JSON Lines. Otherwise it is one JSON document.
    """
    try:
        first = json.loads(first_line)
    except json.JSONDecodeError:
        first = None
    if isinstance(first, dict) and "log_history" not in first:
        _read_lines(file, columns)
        return
    try:
        document = json.load(file)
    except json.JSONDecodeError as error:
        raise ValueError(f"It is neither whole JSON nor JSON Lines: {error}.") from None
    records = document.get("log_history") if isinstance(document, dict) else document
    if not isinstance(records, list):
        raise ValueError("It holds no list of records, and no 'log_history'.")
    columns.row_name = "record"
    for number, record in enumerate(records, 1):
        if isinstance(record, list) and len(record) == len(_TENSORBOARD_NAMES):
            record = dict(zip(_TENSORBOARD_NAMES, record, strict=True))
        _add_record(number, record, columns)


def _read_lines(lines: Iterator[str], columns: Columns) -> None:
    """Read a record from each line. Only the last may be broken, as it is when a run is killed."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            if any(later_line.strip() for later_line in lines):
                raise ValueError(
                    f"Line {number:,} is not JSON: {error.msg}. If it is other output, or a job"
                    " was killed while writing it, remove it."
                ) from None
            columns.warnings.append("The last line is cut off or is not JSON, and is left out.")
        else:
            _add_record(number, record, columns)


def _add_record(row: int, record: object, columns: Columns, prefix: str = "") -> None:
    """Add a record's numbers to their columns. Nested ones get names such as `train/loss`."""
    if not isinstance(record, dict):
        raise ValueError(f"{columns.row_name.title()} {row:,} is no mapping of names to values.")
    for name, value in record.items():
        if type(value) is float or type(value) is int:  # by far the most common, so first
            if column := columns[f"{prefix}{name}"]:
                column.add(row, value)
        elif isinstance(value, dict):
            _add_record(row, value, columns, f"{prefix}{name}/")
        elif isinstance(value, list):  # a rate for each group of parameters: `lr/0`, `lr/1`
            if name != "log_history":  # with which ms-swift's last line repeats all the others
                _add_record(row, dict(enumerate(value)), columns, f"{prefix}{name}/")
        elif (column := columns[f"{prefix}{name}"]) and (
            not isinstance(value, bool) or isinstance(column, LabelColumn)
        ):
            column.add(row, value)
