"""`read_log` and the `Log` that it returns.

The reader for the file's format gathers its contents into `Columns`, whatever the format. The
curves of the losses and the rates are then found among those.
"""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from jaxsched._core import brief
from jaxsched._files import PathLike, as_path, is_path, path_text
from jaxsched._logs.axis import Curve
from jaxsched._logs.curves import loss_and_rate
from jaxsched._logs.formats import read_columns
from jaxsched._logs.history import is_last_of_its_step
from jaxsched._logs.names import Request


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
    updates_per_step: float | None = None,
    where: Mapping[str, str | float] | None = None,
) -> Log:
    """A log's `.steps` and `.losses`, `.rate_steps` and `.rates`: arrays, empty where it has none.

    Columns are recognised by their names, and a validation loss is preferred to a training loss.
    If the run went back to an earlier step, the records that it abandoned are left out.

    A cut-off last line is left out, and losses that are not positive and finite are kept, each with
    a warning. A log may have 1 GiB, which is several million rows.

    CSV may have a title, semicolons or decimal commas. Nested values and the tags of a subfolder
    get names such as `train/loss`. TensorBoard's export calls any tag `Value`: unless the file's
    name tells, pass `loss="Value"`.

    Args:
        path: CSV, TSV, JSON Lines, console output, a `trainer_state.json`, an MLflow metric file,
            or TensorBoard's export, event file or folder.
        loss: the column or tag of the losses, or False to leave them out.
        rate: the column or tag of the learning rates, or False to leave them out.
        step: the column or tag that counts the updates.
        updates_per_step: how many updates one step of the log stands for, if it counts epochs or
            the calls of a logger. It may be a fraction. An epoch's values belong to its end.
        where: picks the rows of one run or group, as in `where={"run": "wide"}`.
    """
    if not is_path(path):
        raise TypeError(f"read_log: {brief(path)} is not the path of a log.")
    request = Request(loss, rate, step, updates_per_step, {} if where is None else where)
    _check_request(request)
    source, file = path_text(path), as_path(path)
    try:
        columns = read_columns(file, request)
        loss_curve, rate_curve = loss_and_rate(columns)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source}: {error}") from None
    (steps, losses), (rate_steps, rates) = _arrays(loss_curve), _arrays(rate_curve)
    loss_name, rate_name = (curve.name if curve else None for curve in (loss_curve, rate_curve))
    is_bad = ~(np.isfinite(losses) & (losses > 0))
    if is_bad.any():
        columns.warnings.append(
            f"{is_bad.sum():,} of {len(losses):,} values of {loss_name!r} are not positive or not"
            f" finite, first {losses[is_bad][0]:g} at step {steps[is_bad][0]:,}. They are kept."
        )
    for message in dict.fromkeys(columns.warnings):
        warnings.warn(f"{source}: {message}", stacklevel=2)
    return Log(steps, losses, rate_steps, rates, source, loss_name, rate_name)


def _check_request(request: Request) -> None:
    for role, name in (("loss", request.loss), ("rate", request.rate), ("step", request.step)):
        if not (name is None or isinstance(name, str) or (name is False and role != "step")):
            raise TypeError(f"read_log: {role}={brief(name)} is not the name of a column or tag.")
    if request.loss is False and request.rate is False:
        raise ValueError("read_log: loss=False and rate=False leave nothing to read.")
    factor: object = request.updates_per_step
    if factor is not None:
        if isinstance(factor, bool) or not isinstance(factor, numbers.Real):
            raise TypeError(f"read_log: updates_per_step={brief(factor)} is not a number.")
        if not 0 < float(factor) < math.inf:
            raise ValueError(f"read_log: updates_per_step={factor} is not positive and finite.")
    if not isinstance(request.where, Mapping) or not all(
        isinstance(key, str) and isinstance(label, str | numbers.Real)
        for key, label in request.where.items()
    ):
        raise TypeError(
            f"read_log: where={brief(request.where)} does not give a text or a number for each"
            " column, as {'run': 'wide'} does."
        )


def _arrays(curve: Curve | None) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """A curve's steps as whole updates, and its values. Of two in one update, the later wins."""
    if curve is None:
        return np.empty(0, np.int64), np.empty(0)
    steps = curve.steps.round()
    is_kept = is_last_of_its_step(steps)
    return steps[is_kept].astype(np.int64), curve.values[is_kept]
