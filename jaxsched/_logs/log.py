"""`read_log` and the `Log` that it returns.

A reader for each format gathers the file's numbers into `Columns`. The columns of the steps, the
losses and the rates are then chosen by their names, and the values are put in the order of steps.
"""

import csv
import dataclasses
import warnings
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxsched._core import brief
from jaxsched._files import (
    AnyPath,
    PathLike,
    as_path,
    check_log_size,
    is_path,
    open_text,
    path_text,
)
from jaxsched._logs.csv_logs import read_csv
from jaxsched._logs.gathering import Columns, choose_step, choose_values, values_by_step
from jaxsched._logs.json_logs import read_json
from jaxsched._logs.names import Request
from jaxsched._logs.tensorboard_logs import EVENT_STEP, event_files, read_events


@dataclasses.dataclass(frozen=True, eq=False)
class Log:
    """The losses and learning rates of a run, as `read_log` returns them.

    Steps ascend and never repeat. If the log has no losses or no rates, those arrays are empty.

    Args:
        steps: the steps at which the loss was logged.
        losses: the loss at each of `steps`.
        rate_steps: the steps at which the learning rate was logged.
        rates: the learning rate at each of `rate_steps`.
        source: the path of the file or folder.
        loss_name: the column or tag that the losses were read from, or None.
        rate_name: the column or tag that the rates were read from, or None.
    """

    steps: NDArray[np.int64]
    losses: NDArray[np.float64]
    rate_steps: NDArray[np.int64]
    rates: NDArray[np.float64]
    source: str
    loss_name: str | None = None
    rate_name: str | None = None

    def __repr__(self) -> str:
        losses = _summary("losses", len(self.losses), self.loss_name)
        rates = _summary("rates", len(self.rates), self.rate_name)
        return f"<Log of {self.source}: {losses}, {rates}>"


def _summary(what: str, count: int, name: str | None) -> str:
    return f"{count:,} {what}" + (f" from {name!r}" if name else "")


def read_log(
    path: PathLike,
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
    if not is_path(path):
        raise TypeError(f"read_log: {brief(path)} is not the path of a log.")
    for role, name in (("loss", loss), ("rate", rate), ("step", step)):
        if not (name is None or isinstance(name, str) or (name is False and role != "step")):
            raise TypeError(f"read_log: {role}={brief(name)} is not the name of a column or tag.")
    if loss is False and rate is False:
        raise ValueError("read_log: loss=False and rate=False leave nothing to read.")
    source, file = path_text(path), as_path(path)
    try:
        columns = _read_columns(file, Request(loss, rate, step))
        step_name = choose_step(columns)
        loss_name, rate_name = choose_values(columns, file.stem)
        steps, losses = values_by_step(columns, loss_name, step_name)
        rate_steps, rates = values_by_step(columns, rate_name, step_name)
    except (ValueError, csv.Error, RecursionError) as error:
        raise ValueError(f"{source}: {error}") from None
    is_bad = ~(np.isfinite(losses) & (losses > 0))
    if is_bad.any():
        columns.warnings.append(
            f"{is_bad.sum():,} of {len(losses):,} values of {loss_name!r} are not positive or not"
            f" finite, first {losses[is_bad][0]:g} at step {steps[is_bad][0]:,}. They are kept."
        )
    for message in columns.warnings:
        warnings.warn(f"{source}: {message}", stacklevel=2)
    return Log(steps, losses, rate_steps, rates, source, loss_name, rate_name)


def _read_columns(path: AnyPath, request: Request) -> Columns:
    """Gather the numbers of a file or folder, with the reader for its format."""
    if path.is_dir() or "tfevents" in path.name:
        prefixes = event_files(path) if path.is_dir() else {path: ""}
        check_log_size(prefixes.keys())
        columns = Columns(dataclasses.replace(request, step=request.step or EVENT_STEP))
        read_events(prefixes, columns)
        return columns

    check_log_size([path])
    columns = Columns(request)
    with open_text(path) as file:
        first_line = next((line.lstrip() for line in file if line.strip()), "")
        if not first_line:
            return columns
        if "\0" in first_line:  # UTF-16, or no text at all
            raise ValueError("It is not text in UTF-8. Save it as CSV in UTF-8.")
        file.seek(0)
        if first_line.startswith("{") or "json" in path.suffix.lower():
            read_json(first_line, file, columns)
        else:
            read_csv(file, columns)
    return columns
