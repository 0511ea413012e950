"""A log's numbers, gathered into named columns, and the steps, losses and rates among them.

Every format is read into the same `Columns`. A "row" is a line of CSV, a JSON record, or the events
of one step. A column may have values in only some of the rows.
"""

import dataclasses
import re
from array import array
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from jaxsched._core import brief, suggest
from jaxsched._logs.names import (
    Ranker,
    Request,
    is_called,
    is_exported_value,
    loss_rank,
    rate_rank,
    step_rank,
    words,
)

_BLANK_CELLS = {"", "-", "na", "n/a", "#n/a", "none", "null"}
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?")  # 1,000 or 1'000 or 1 000.5
_MAX_NAMES_LISTED = 40  # in one error


@dataclasses.dataclass
class Column:
    """The numbers under one name: `values[i]` was read in row `rows[i]`."""

    is_step: bool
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
            # The comma of 2,498 may be a decimal mark, unless this is a step or has a point too.
            if not (_GROUPED_DIGITS.fullmatch(text) and (self.is_step or "." in text)):
                self.first_bad_cell = self.first_bad_cell or (row, brief(cell))
                return
            self.values.append(float(re.sub(r"[,'\s]", "", text)))
        self.rows.append(row)


class Columns(dict[str, Column | None]):
    """The columns of a log by name. Looking up a new name adds it.

    To save memory, a name that cannot be the step, the loss or the rate gets None and no `Column`.
    The name itself is kept, so that errors can list it.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.row_name = "line"  # what messages call a row in this format
        self.warnings: list[str] = []

    def __missing__(self, name: str) -> Column | None:
        is_step = self.request.is_step(name)
        # The epochs are needed to notice steps that start again in each epoch.
        is_needed = is_step or self.request.is_value(name) or name == "epoch"
        self[name] = Column(is_step) if is_needed else None
        return self[name]

    def filled(self) -> dict[str, Column]:
        """The columns in which some cell is not blank."""
        return {
            name: column
            for name, column in self.items()
            if column and (column.rows or column.first_bad_cell)
        }


def choose_step(columns: Columns) -> str:
    """The name of the column that counts the updates."""
    # If no column was needed, the log may well have rows. Then its names are the problem.
    none_was_needed = bool(columns) and not any(columns.values())
    if not columns.filled() and not none_was_needed:
        raise ValueError(" ".join(["It holds no records.", *columns.warnings]))
    if name := _choose(columns, "step", columns.request.step, step_rank):
        return name
    raise ValueError(f"No column counts the updates. Name one as `step`: {_listed(columns)}.")


def choose_values(columns: Columns, file_stem: str) -> tuple[str | None, str | None]:
    """The names of the columns of the losses and of the rates. One of them may be None."""
    request = columns.request
    loss = None if request.loss is False else _choose(columns, "loss", request.loss, loss_rank)
    rate = None if request.rate is False else _choose(columns, "rate", request.rate, rate_rank)
    if not (loss or rate):
        loss, rate = _choose_in_tensorboard_export(columns, file_stem)
    if loss or rate:
        return loss, rate
    roles = [role for role in ("loss", "rate") if getattr(request, role) is not False]
    raise ValueError(
        f"No column with numbers is clearly a {' or a '.join(roles)}. Name one as"
        f" `{'` or `'.join(roles)}`: {_listed(columns)}."
    )


def _choose_in_tensorboard_export(
    columns: Columns, file_stem: str
) -> tuple[str | None, str | None]:
    """Take the column `Value` for the losses or for the rates, if it is clear which it holds.

    Only the file's name can tell, as `run-a-tag-train_loss.csv` does. But some exports are named
    after the run alone, so a name with digits, such as `lr_3.csv`, is no evidence of a rate.
    """
    value = next(filter(is_exported_value, columns.filled()), None)
    request, tag = columns.request, file_stem.rpartition("tag-")[2]
    is_loss = loss_rank(tag) is not None
    is_rate = rate_rank(tag) is not None and all(word.isalpha() for word in words(tag))
    if request.loss is None and (is_loss or (request.rate is False and not is_rate)):
        return value, None
    if request.rate is None and (is_rate or (request.loss is False and not is_loss)):
        return None, value
    return None, None


def _choose(columns: Columns, role: str, asked: str | None, rank: Ranker) -> str | None:
    """The column that was `asked` for, or else the one whose name ranks best for the `role`.

    A tie is an error, unless the columns hold the same numbers.
    """
    names = _columns_called(asked, columns, role) if asked else _best_ranked(columns, rank)
    if any(columns[name] != columns[names[0]] for name in names[1:]):
        raise ValueError(
            f"It is unclear which is the {role}. Name one with read_log's `{role}`, or the"
            f" command's --{role}: {_listed(names)}."
        )
    return names[0] if names else None


def _columns_called(asked: str, columns: Columns, role: str) -> list[str]:
    """The filled columns that the user may mean. An exact name means only that column."""
    names = [asked] if asked in columns else [name for name in columns if is_called(name, asked)]
    if not names:
        raise ValueError(f"It has no {role} {brief(asked)}. {suggest(asked, columns)}")
    filled = columns.filled()
    if not any(name in filled for name in names):
        raise ValueError(f"{asked!r} holds no numbers.")
    return [name for name in names if name in filled]


def _best_ranked(columns: Columns, rank: Ranker) -> list[str]:
    ranks = {
        name: name_rank
        for name in columns.filled()
        if (name_rank := rank(name)) is not None and not _is_final_summary(name, columns)
    }
    best = min(ranks.values(), default=None)
    return [name for name in ranks if ranks[name] == best]


def _is_final_summary(name: str, columns: Columns) -> bool:
    """transformers ends a log with `train_runtime` and `train_loss`, the whole run's mean loss."""
    return name.endswith("train_loss") and name.removesuffix("loss") + "runtime" in columns


def _listed(names: Collection[str]) -> str:
    shown = [brief(name) for name in list(names)[:_MAX_NAMES_LISTED]]
    left_out = len(names) - len(shown)
    return ", ".join(shown) + (f" and {left_out:,} more" if left_out else "")


def values_by_step(
    columns: Columns, name: str | None, step_name: str
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The steps at which a column has values, in ascending order, and those values.

    A run that resumes from a checkpoint logs some steps twice. The later value is the one kept.
    """
    if name is None:
        return np.empty(0, np.int64), np.empty(0)
    rows, steps, values = _pair_with_steps(columns, name, step_name)
    is_count = (steps >= 0) & (steps <= 2**53) & (steps == steps.round())
    if not is_count.all():
        raise ValueError(
            f"{step_name!r} is {steps[~is_count][0]:g} in {columns.row_name}"
            f" {rows[~is_count][0]:,}, which is no count of updates."
        )
    _refuse_steps_within_epochs(columns, rows, steps, step_name)

    # `np.unique` finds each step's first occurrence, which in the reversed array is its last.
    unique_steps, index_from_end = np.unique(steps[::-1], return_index=True)
    kept = values[::-1][index_from_end]
    replaced = np.sum(values != kept[np.searchsorted(unique_steps, steps)])
    if replaced > 2 * len(kept):  # more than resuming would explain
        columns.warnings.append(
            f"{replaced:,} of {len(values):,} values of {name!r} give way to a later one of the"
            f" same {step_name!r}. Does the log hold several runs?"
        )
    return unique_steps.astype(np.int64), kept


def _pair_with_steps(
    columns: Columns, name: str, step_name: str
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """The rows that have both a step and a value, and the step and the value in each."""
    rows, values = _rows_and_numbers(columns, name)
    step_rows, steps = _rows_and_numbers(columns, step_name)
    has_step = np.isin(rows, step_rows)
    if not has_step.all():
        where = f"{columns.row_name} {rows[~has_step][0]:,}"
        if not has_step.any():
            raise ValueError(f"{name!r} never has a {step_name!r} beside it, as in {where}.")
        columns.warnings.append(
            f"Values of {name!r} that have no {step_name!r} are left out, first in {where}."
        )
    rows, values = rows[has_step], values[has_step]
    return rows, steps[np.searchsorted(step_rows, rows)], values


def _rows_and_numbers(columns: Columns, name: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    column = columns.filled()[name]
    if column.first_bad_cell:
        row, text = column.first_bad_cell
        raise ValueError(f"{name!r} is {text} in {columns.row_name} {row:,}, which is no number.")
    return np.asarray(column.rows), np.asarray(column.values)


def _refuse_steps_within_epochs(
    columns: Columns, rows: NDArray[np.int64], steps: NDArray[np.float64], step_name: str
) -> None:
    """Refuse steps that go back while the epoch goes on.

    Each new epoch would look like a resumed run, and only the last epoch's values would be kept.
    """
    epoch_column = columns.filled().get("epoch")
    if epoch_column is None:
        return
    _, step_indices, epoch_indices = np.intersect1d(
        rows, epoch_column.rows, assume_unique=True, return_indices=True
    )
    epochs = np.asarray(epoch_column.values)[epoch_indices]
    if np.any((np.diff(steps[step_indices]) < 0) & (np.diff(epochs) > 0)):
        raise ValueError(
            f"{step_name!r} starts again in each epoch. Name a count of all updates as `step`."
        )
