"""Which format a log is in, judged by its name and its first lines."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxsched._files import AnyPath, check_log_size, open_text
from jaxsched._logs.columns import Columns
from jaxsched._logs.console_logs import (
    has_console_records,
    is_mlflow_metric,
    read_console,
    read_mlflow_metric,
)
from jaxsched._logs.csv_logs import Table, find_table, read_csv
from jaxsched._logs.json_logs import read_json
from jaxsched._logs.names import Request
from jaxsched._logs.tensorboard_logs import event_files, read_events

_FIRST_LINES = 200
# In a table or in console output. It is room for some 100,000 columns. JSON may be all one line.
_MAX_LINE_LENGTH = 5_000_000
_JSON_START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([\[\]{]|$))')


def read_columns(path: AnyPath, request: Request) -> Columns:
    """Gather the contents of a file or folder, with the reader for its format."""
    if path.is_dir() or "tfevents" in path.name:
        return _read_event_columns(path, request)
    check_log_size([path])
    columns = Columns(request, file_tag=path.stem.rpartition("tag-")[2])
    with open_text(path) as file:
        first_line = next((line.lstrip() for line in file if line.strip()), "")
        if not first_line:
            return columns
        if "\0" in first_line:  # UTF-16, or no text at all
            raise ValueError("It is not text in UTF-8. Save it as CSV in UTF-8.")
        file.seek(0)
        first_lines = list(itertools.islice(file, _FIRST_LINES))
        file.seek(0)
        if "json" in path.suffix.lower() or _is_json(first_line, first_lines, request):
            read_json(first_line, file, columns)
        elif is_mlflow_metric(first_line):
            read_mlflow_metric(file, _mlflow_metric_name(path), columns)
        elif table := _table(list(_within_limit(first_lines)), request):
            read_csv(file, table, columns)
        else:
            read_console(_within_limit(file), columns)
    return columns


def _within_limit(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise ValueError(
                f"Line {number:,} is longer than the limit of {_MAX_LINE_LENGTH:,} characters."
                " Remove the line, or the columns that are not needed."
            )
        yield line


def _read_event_columns(path: AnyPath, request: Request) -> Columns:
    where = dict(request.where)
    if path.is_dir() and "run" in where:  # each run has a subfolder
        prefixes = event_files(path, str(where.pop("run")))
    else:
        prefixes = event_files(path) if path.is_dir() else {path: ""}
    check_log_size(prefixes.keys())
    columns = Columns(dataclasses.replace(request, where=where))
    read_events(prefixes, columns)
    return columns


def _is_json(first_line: str, first_lines: list[str], request: Request) -> bool:
    """Console output may begin with JSON too, if the trainer prints its settings."""
    other_lines = (
        line
        for line in first_lines
        if len(line) <= _MAX_LINE_LENGTH and not _JSON_START.match(line)
    )
    return bool(_JSON_START.match(first_line)) and not has_console_records(other_lines, request)


def _table(first_lines: list[str], request: Request) -> Table | None:
    """Console output may pass for a table with odd names, by the commas of `tps: 7,034`."""
    table = find_table(first_lines, request)
    if table is None or table.has_known_names:
        return table
    lines = (line for line in first_lines[table.header_index :] if not line.startswith("#"))
    return None if has_console_records(lines, request) else table


def _mlflow_metric_name(path: AnyPath) -> str:
    """MLflow keeps the metric `val/loss` in the file `metrics/val/loss`."""
    _, folder, name = "/".join(path.parts[-4:]).rpartition("metrics/")
    return name if folder else path.name
