"""Which column is the axis of a curve, what it counts, and how that becomes a count of updates."""

import dataclasses
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jaxsched._logs.columns import Columns, listed, unclear
from jaxsched._logs.names import (
    SHARE_OF_EPOCH,
    Rank,
    is_batch,
    is_epoch,
    is_exported_value,
    is_held_out,
    is_wandb_step,
    loss_rank,
    step_rank,
    words,
)

Unit: TypeAlias = Literal[
    "updates",
    "epochs",
    "steps within an epoch",
    "perhaps epochs",  # the step is the epoch in every row, which is right only for full batches
    "perhaps calls",  # of Weights & Biases' logger
    "perhaps evaluations",  # a validation loss at every single step
]

_HOW = "read_log's `updates_per_step`, or the command's --updates-per-step"
# A log with more consecutive steps than this counts updates, whatever its names suggest.
_MOST_EPOCHS = 2000


@dataclasses.dataclass(frozen=True)
class Curve:
    """The values of one column with their steps, in the order of the file."""

    name: str
    step_name: str
    unit: Unit  # what the file's steps count
    rows: NDArray[np.int64]
    steps: NDArray[np.float64]
    values: NDArray[np.float64]

    def __getitem__(self, part: NDArray[np.int64] | NDArray[np.bool_] | slice) -> Self:
        if isinstance(part, np.ndarray) and part.dtype == bool and part.all():
            return self  # a copy of a long curve would take much memory
        return dataclasses.replace(
            self, rows=self.rows[part], steps=self.steps[part], values=self.values[part]
        )


def pair_with_steps(
    columns: Columns, name: str, rows: NDArray[np.int64], warnings: list[str]
) -> Curve:
    """The values of a column in these rows, each with the step that stands beside it."""
    step_name, steps = _steps_in(columns, name, rows)
    curve = Curve(name, step_name, "updates", rows, steps, columns.numbers(name).at(rows))
    if np.isnan(steps).any():
        first = columns.place(rows[np.isnan(steps)][0])
        warnings.append(
            f"Values of {name!r} that have no {step_name!r} are left out, first in {first}."
        )
        curve = curve[~np.isnan(steps)]
    if _ends_with_a_total(curve):
        warnings.append(
            f"{columns.place(curve.rows[-1]).capitalize()} is the sum or the mean of those above"
            " it, and is left out."
        )
        curve = curve[:-1]
    elif columns.row_name == "line" and _ends_with_a_glued_step(curve.steps):
        warnings.append(
            f"The step in {columns.place(curve.rows[-1])} looks like two that a killed job glued"
            " together, and is left out."
        )
        curve = curve[:-1]

    steps = curve.steps
    # An epoch may be a fraction, but only `updates_per_step` can make a step of that.
    may_be_fraction = is_epoch(step_name) and (
        columns.request.updates_per_step or not columns.request.step
    )
    is_count = (steps >= 0) & (steps <= 2**53) & (bool(may_be_fraction) | (steps == steps.round()))
    if not is_count.all():
        raise ValueError(
            f"{step_name!r} is {steps[~is_count][0]:g} in"
            f" {columns.place(curve.rows[~is_count][0])}, which is no count of updates."
        )
    return curve


def _steps_in(
    columns: Columns, name: str, rows: NDArray[np.int64]
) -> tuple[str, NDArray[np.float64]]:
    """The name of the best axis for these rows, and its values there, or NaN where it has none.

    Columns that are equally good must agree, also beside the other losses: an evaluation may give
    only an `iter` that counts batches. One column may stand in where another is blank.
    """
    if asked := columns.request.step or columns.format_step:
        ranks: dict[str, Rank] = dict.fromkeys(columns.called(asked, "step"), ())
    else:
        # Epochs are the last resort, and Weights & Biases' own step is the one before it.
        ranks = {
            step_name: (is_epoch(step_name), is_wandb_step(step_name, name), *(rank or ()))
            for step_name in columns.filled()
            if (rank := step_rank(step_name)) is not None or is_epoch(step_name)
        }
    if not ranks:
        raise ValueError(f"No column counts the updates. Name one as `step`: {listed(columns)}.")
    filled = columns.filled()
    beside = [
        step_name
        for step_name in ranks
        if filled[step_name].first_bad_cell or not np.isnan(filled[step_name].at(rows)).all()
    ]
    if not beside:
        where = columns.place(rows[0])
        raise ValueError(f"{name!r} never has a {next(iter(ranks))!r} beside it, as in {where}.")
    best = min(ranks[step_name] for step_name in beside)
    names = [step_name for step_name in beside if ranks[step_name] == best]
    if len(equals := [step_name for step_name in ranks if ranks[step_name] == best]) > 1:
        _refuse_steps_that_disagree(columns, equals, name)
    steps = columns.numbers(names[0]).at(rows)
    for other in names[1:]:
        steps = np.where(np.isnan(steps), columns.numbers(other).at(rows), steps)
    return names[0], steps


def _refuse_steps_that_disagree(columns: Columns, step_names: list[str], name: str) -> None:
    filled = columns.filled()
    for value_name in (it for it in filled if it == name or loss_rank(it) is not None):
        rows = np.asarray(filled[value_name].rows, np.int64)
        steps = [filled[step_name].at(rows) for step_name in step_names]
        if np.any(np.fmax.reduce(steps) > np.fmin.reduce(steps)):
            raise ValueError(
                f"{unclear('step', step_names)} If you name one that counts batches, give the"
                " number of updates in a batch as updates_per_step, such as 1/8."
            )


def _ends_with_a_total(curve: Curve) -> bool:
    """Whether the last row is a spreadsheet's SUM or AVERAGE of both the steps and the values."""
    if len(curve.steps) < 3 or not np.isfinite(curve.values).all():
        return False
    last = np.array([curve.steps[-1], curve.values[-1]])
    sums = np.array([curve.steps[:-1].sum(), curve.values[:-1].sum()])
    means = sums / (len(curve.steps) - 1)
    is_mean = np.allclose(last, means, rtol=1e-3, atol=0) and last[0] < curve.steps[-2]
    if not (is_mean or np.allclose(last, sums, rtol=1e-3, atol=0)):
        return False
    # Values in proportion to the steps, such as the rates of a warmup, would pass by chance.
    return not np.allclose(curve.values * last[0], curve.steps * last[1], rtol=1e-3, atol=0)


def _ends_with_a_glued_step(steps: NDArray[np.float64]) -> bool:
    """Whether the last step is like the 420 of 10, 20, 30, 420: the start of 40, and then 20.

    In any other row, such a step is dropped as a rollback.
    """
    if len(steps) < 4 or not steps[-1] > 5 * steps[-2] or not np.isfinite(steps).all():
        return False
    last, due = f"{steps[-1]:.0f}", 2 * steps[-2] - steps[-3]
    rests = [last[i:] for i in range(1, len(last)) if f"{due:.0f}".startswith(last[:i])]
    return any(rest[0] != "0" and float(rest) in np.append(steps, due) for rest in rests)


def with_unit(columns: Columns, curve: Curve) -> Curve:
    """The curve with what its steps count, as far as the file shows it."""
    return dataclasses.replace(curve, unit=_unit(columns, curve))


def with_unit_beside(training: Curve, curve: Curve) -> Curve:
    """Doubt validation steps such as 0, 1, 2 in a log whose training has run for hundreds."""
    counts_by_one = len(curve.steps) > 1 and np.all(np.diff(curve.steps) == 1)
    is_far_behind = counts_by_one and 10 * curve.steps[-1] < training.steps.max()
    if curve.unit == "updates" and is_far_behind:
        return dataclasses.replace(curve, unit="perhaps evaluations")
    return curve


def _unit(columns: Columns, curve: Curve) -> Unit:
    if is_epoch(curve.step_name):
        return "epochs"
    is_export = is_exported_value(curve.name)
    tag = columns.file_tag if is_export else curve.name
    step_changes = np.diff(curve.steps)
    is_dense = 4 <= len(step_changes) <= _MOST_EPOCHS and np.median(step_changes) == 1
    # With TensorBoard and MLflow, the step has no name. It is whatever the script passed.
    if is_export or columns.format_step:
        is_keras_tag = "epoch" in words(tag.rpartition("/")[2].rpartition("-")[2])[:1]
        if is_keras_tag or (is_dense and "epoch" in words(tag)):
            return "epochs"

    epochs = _epochs_in(columns, curve.rows)
    is_new_epoch = np.diff(epochs) > 0
    never_moves = len(step_changes) > 0 and is_new_epoch.all() and not step_changes.any()
    if never_moves or np.any(is_new_epoch & (step_changes < 0)):
        return "steps within an epoch"
    is_plain_step = step_rank(curve.step_name) != step_rank("global_step")
    factor, is_wandb = columns.request.updates_per_step, is_wandb_step(curve.step_name, curve.name)
    # A log of less than an epoch cannot show a new start. Then `updates_per_step` tells.
    is_in_one_epoch = factor and np.ptp(epochs) == 0 and curve.steps.max() <= factor
    if is_in_one_epoch and is_plain_step and not (is_wandb or columns.request.step):
        return "steps within an epoch"
    lead = curve.steps - epochs
    if is_plain_step and is_new_epoch.sum() >= 2 and lead[0] in (-1, 0, 1) and np.ptp(lead) == 0:
        return "perhaps epochs"
    if is_wandb:
        return "perhaps calls"
    if (is_export or columns.format_step) and is_dense and is_held_out(tag):
        return "perhaps evaluations"
    return "updates"


def _epoch_name(columns: Columns) -> str | None:
    """`epoch` comes before `epochs`, which may be the length of the run."""
    return min(filter(is_epoch, columns.filled()), key=len, default=None)


def _epochs_in(columns: Columns, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    name = _epoch_name(columns)
    return columns.filled()[name].at(rows) if name else np.full(len(rows), np.nan)


def lacks_a_factor(columns: Columns, curve: Curve) -> str | None:
    """The error for a curve that is of no use without `updates_per_step`, or else None."""
    request = columns.request
    if request.updates_per_step:
        return None
    if curve.unit == "steps within an epoch":
        return (
            f"{curve.step_name!r} starts again in each epoch. Name a count of all updates as"
            f" `step`, or give the number of updates in an epoch as {_HOW}."
        )
    if curve.unit == "epochs" and not request.step:
        return (
            f"{curve.name!r} is logged by epoch, and no column seems to count the updates. Give"
            f" the number of updates in an epoch as {_HOW}. If one does, name it as `step`."
        )
    return None


def in_updates(columns: Columns, curve: Curve, scales_updates: bool, warnings: list[str]) -> Curve:
    """The curve with `updates_per_step` applied to its steps, which are not yet rounded.

    `scales_updates` says whether it applies even to steps that seem to be updates already.
    """
    if curve.unit == "updates" and not scales_updates:
        return curve
    factor = columns.request.updates_per_step
    if error := lacks_a_factor(columns, curve):
        raise ValueError(error)
    if factor is None:
        if curve.unit != "updates" and not columns.request.step:
            warnings.append(_doubt(curve))
        return curve

    factor, epoch_name = float(factor), _epoch_name(columns)
    if curve.unit == "epochs":
        curve = _by_epoch(columns, curve, factor, warnings)
        steps = curve.steps
    elif epoch_name and curve.unit in ("perhaps epochs", "steps within an epoch"):
        epochs = _at_their_ends(columns, epoch_name, _epochs_in(columns, curve.rows), warnings)
        steps = factor * epochs
        if curve.unit == "steps within an epoch":
            if curve.steps.max() > factor or np.any(epochs != epochs.round()):
                raise ValueError(
                    f"{curve.step_name!r} starts again in each epoch, but does not count epochs of"
                    f" {factor:g} updates: it reaches {curve.steps.max():,.0f}. Name a count of"
                    f" all updates as `step`, or name {epoch_name!r} to get one value an epoch."
                )
            steps += curve.steps - factor
    else:
        _refuse_a_factor_of_another_axis(columns, curve, factor)
        steps = factor * curve.steps
    if not steps.max() <= 2**53:
        raise ValueError(f"With updates_per_step={factor:g}, its steps are too large to count.")
    return dataclasses.replace(curve, steps=steps)


def _by_epoch(columns: Columns, curve: Curve, factor: float, warnings: list[str]) -> Curve:
    """A curve whose axis is the epoch, by updates. An epoch has `factor` of them."""
    name, epochs = curve.step_name, curve.steps
    ends = _at_their_ends(columns, name, epochs, warnings)
    if np.all(epochs == epochs.round()):
        steps = factor * (ends - 1 + _shares_of_epochs(columns, curve, factor))
    else:
        steps = factor * ends
        # transformers prints epochs with two decimals, and a hundredth may be many updates.
        is_exact = np.allclose(steps, steps.round()) and np.allclose(np.diff(steps, 2), 0)
        if factor >= 200 and np.all(epochs == epochs.round(2)) and not is_exact:
            warnings.append(
                f"{name!r} is rounded to two decimals, so the steps may be off by up to"
                f" {factor / 200:,.0f}. If there is a `trainer_state.json`, it has the exact ones."
            )
    is_repeat = np.diff(steps) == 0
    if np.any(is_repeat & (curve.values[1:] != curve.values[:-1])):
        warnings.append(
            f"{curve.name!r} has several values for one {name!r}, and nothing says when each was"
            " logged. Only the last of them is kept, and its step may be off."
        )
    return dataclasses.replace(curve, steps=steps)


def _shares_of_epochs(columns: Columns, curve: Curve, factor: float) -> NDArray[np.float64]:
    """How much of its epoch was done at each value. It is 1 where the log does not say."""
    whole, filled = np.ones(len(curve.rows)), columns.filled()
    if is_held_out(curve.name):  # its batches are those of the evaluation
        return whole
    # A constant `batch` is the size of a batch.
    batch = next((n for n in filled if is_batch(n) and len(set(filled[n].values)) > 1), None)
    if SHARE_OF_EPOCH in filled:
        shares = filled[SHARE_OF_EPOCH].at(curve.rows)
    elif batch:
        shares = columns.numbers(batch).at(curve.rows) / factor
        if np.any(shares > 1):
            raise ValueError(
                f"{batch!r} reaches {np.nanmax(shares) * factor:,.0f}, so it does not count epochs"
                f" of {factor:g} updates. If it counts through the whole run, name it as `step`,"
                " and give the number of updates in a batch as updates_per_step."
            )
    else:
        return whole
    # A progress bar of the whole run goes on rising when a new epoch begins.
    is_new_epoch = np.diff(curve.steps) > 0
    if is_new_epoch.any() and np.all(np.diff(shares)[is_new_epoch] > 0):
        return whole
    return np.where(np.isnan(shares), 1, shares)


def _doubt(curve: Curve) -> str:
    step = repr(curve.step_name)
    reason = {
        "perhaps epochs": f"{step} goes up by one in each epoch, so it may count epochs.",
        "perhaps calls": f"Weights & Biases' {step} counts the calls of its logger, unless the"
        " script passed its own step.",
        "perhaps evaluations": f"There is a validation loss at every {step}, so that may count"
        " epochs or evaluations.",
    }[curve.unit]
    return (
        f"{reason} It is taken to count updates. If it does, say so with step={step}. If not, give"
        f" the number of updates in each as {_HOW}."
    )


def _at_their_ends(
    columns: Columns, name: str, epochs: NDArray[np.float64], warnings: list[str]
) -> NDArray[np.float64]:
    """How many epochs were complete when each value was logged. `name` is their column."""
    logged = np.unique(columns.numbers(name).values)
    if np.any(logged != logged.round()):  # 0.25 is already a point in time
        return epochs
    first, spacing = logged[0], np.diff(logged[:2]).sum()
    # Every fifth epoch is 5, 10, 15 if they are counted from 1, and 4, 9, 14 if from 0.
    if first == 0 or (first > 1 and first + 1 == spacing):
        return epochs + 1
    if first not in (1, spacing):
        warnings.append(
            f"The log begins at epoch {first:g}, so it does not show whether epochs are counted"
            " from 0 or from 1. They are taken to count from 1."
        )
    return epochs


def _refuse_a_factor_of_another_axis(columns: Columns, curve: Curve, factor: float) -> None:
    """Refuse a factor that was evidently meant for the epochs or calls, beside a real count."""
    if columns.request.step or factor < 2:
        return
    for name, column in columns.filled().items():
        if is_epoch(name) or is_wandb_step(name, curve.name):
            span = np.ptp(column.at(curve.rows))
            if span > 0 and 0.5 < np.ptp(curve.steps) / span / factor < 2:
                raise ValueError(
                    f"updates_per_step={factor:g} seems to be meant for {name!r}, but the log has"
                    f" {curve.step_name!r} too. If that counts updates, leave updates_per_step out."
                    " If not, name the column that it is meant for as `step`."
                )
