"""A log from a file of any of the formats."""

import csv
import dataclasses
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from jaxsched._core import brief
from jaxsched._logs import events
from jaxsched._logs.choosing import choose_step, choose_values
from jaxsched._logs.columns import Columns
from jaxsched._logs.log import Log
from jaxsched._logs.names import Request
from jaxsched._logs.records import read_records
from jaxsched._logs.series import series
from jaxsched._logs.tables import read_table

MAX_BYTES = 2**30


def read_log(
    path: str | os.PathLike[str],
    *,
    loss: str | Literal[False] | None = None,
    rate: str | Literal[False] | None = None,
    step: str | None = None,
) -> Log:
    """A log's `.steps` and `.losses`, `.rate_steps` and `.rates`: arrays, empty where it has none.

    Columns are recognised by their names, and a validation loss is preferred to a training loss.
    After a restart, the later record of a step wins.

    A cut-off last line is left out, and losses that are not positive and finite are kept, each with
    a warning. A log may have 1 GiB, which is several million rows.

    CSV may have a title, semicolons or decimal commas. Nested values and the tags of a subfolder
    get names such as `train/loss`. TensorBoard's export calls any tag `Value`: unless the file's
    name tells, pass `loss="Value"`. Weights & Biases' `Step` counts calls of its logger, and
    Keras's `epoch_` tags count epochs: export against the number of updates.

    Args:
        path: CSV, TSV, JSON Lines, a `trainer_state.json`, or a TensorBoard event file or folder.
        loss: the column or tag of the losses, or False to leave them out.
        rate: the column or tag of the learning rates, or False to leave them out.
        step: the column or tag that counts the updates.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"read_log: {brief(path)} is not the path of a log.")
    for role, name in (("loss", loss), ("rate", rate), ("step", step)):
        if not (name is None or isinstance(name, str) or (name is False and role != "step")):
            raise TypeError(f"read_log: {role}={brief(name)} is not the name of a column or tag.")
    if loss is False and rate is False:
        raise ValueError("read_log: loss=False and rate=False leave nothing to read.")
    source, file = os.fspath(path), Path(os.path.expanduser(path))
    try:
        columns = _read_columns(file, Request(loss, rate, step))
        step_name = choose_step(columns)
        loss_name, rate_name = choose_values(columns, file.stem)
        steps, losses = series(columns, loss_name, step_name)
        rate_steps, rates = series(columns, rate_name, step_name)
    except (ValueError, csv.Error, RecursionError) as error:
        raise ValueError(f"{source}: {error}") from None
    if (odd := ~(np.isfinite(losses) & (losses > 0))).any():
        columns.warnings.append(
            f"{odd.sum():,} of {len(odd):,} values of {loss_name!r} are not positive or not"
            f" finite, first {losses[odd][0]:g} at step {steps[odd][0]:,}. They are kept."
        )
    for message in columns.warnings:
        warnings.warn(f"{source}: {message}", stacklevel=2)
    return Log(steps, losses, rate_steps, rates, source, loss_name, rate_name)


def _read_columns(path: Path, request: Request) -> Columns:
    if path.is_dir() or "tfevents" in path.name:
        files = events.event_files(path) if path.is_dir() else {path: ""}
        _check_size(files)
        columns = Columns(dataclasses.replace(request, step=request.step or events.STEP))
        events.read_events(files, columns)
    else:
        _check_size([path])
        columns = Columns(request)
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            first_line = next(filter(str.strip, file), "").lstrip()
            if "\0" in first_line:
                raise ValueError("It is not text in UTF-8. Save it as CSV in UTF-8.")
            file.seek(0)
            if first_line.startswith("{") or (first_line and "json" in path.suffix.lower()):
                read_records(first_line, file, columns)
            elif first_line:
                read_table(file, columns)
    return columns


def _check_size(files: Iterable[Path]) -> None:
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise ValueError(f"It is larger than the limit of {MAX_BYTES:,} bytes: thin it out.")
