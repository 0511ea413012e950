"""Which columns hold the losses and the rates, and which rows belong to the run that is meant."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from jaxsched._core import brief, suggest
from jaxsched._logs.axis import Curve
from jaxsched._logs.columns import Column, Columns, LabelColumn, label_text, listed, unclear
from jaxsched._logs.names import (
    AVERAGE_WORDS,
    Ranker,
    is_called,
    is_exported_value,
    is_held_out,
    is_run_label,
    is_split,
    loss_rank,
    rate_rank,
    run_of,
    words,
)

_DECIMAL_FRACTION = re.compile(r"-?\d+[.,]\d+")


def apply_where(columns: Columns) -> None:
    """Keep only what `where` picks. A chart from Weights & Biases has its runs side by side."""
    runs = dict.fromkeys(filter(None, map(run_of, columns)))
    for key, wanted in columns.request.where.items():
        if name := next((name for name in columns if columns[name] and is_called(name, key)), None):
            _keep_rows(columns, name, wanted)
        elif key == "run" and runs:
            if str(wanted) not in runs:
                raise ValueError(f"It has no run {brief(wanted)}. {suggest(wanted, runs)}")
            _keep_columns_of_runs(columns, {str(wanted)})
        else:
            raise ValueError(f"It has no column {brief(key)} for `where`. {suggest(key, columns)}")


def _keep_rows(columns: Columns, label_name: str, wanted: object) -> None:
    picked = _rows_that_hold(columns, label_name, wanted)
    labelled = np.asarray(columns.numbers(label_name).rows)
    for name, column in columns.items():
        if not column or column.is_count:
            continue
        has_label = np.isin(column.rows, labelled)
        if not has_label.any():  # then it is common to all, as a rate in rows of its own may be
            continue
        # It is usual that only evaluations name their split.
        if columns.request.is_value(name) and not has_label.all() and not is_split(str(wanted)):
            first = columns.place(column.rows[int(has_label.argmin())])
            columns.warnings.append(
                f"Values of {name!r} that have no {label_name!r} are left out, first in {first}."
            )
        column.keep(picked)


def _rows_that_hold(columns: Columns, name: str, wanted: object) -> NDArray[np.int64]:
    column = columns.numbers(name)
    if isinstance(column, LabelColumn):
        texts: dict[str, float] = dict(column.codes)
    else:
        texts = {repr(value): value for value in dict.fromkeys(column.values)}
    values = [value for text, value in texts.items() if _is_same_label(text, wanted)]
    if not values:
        raise ValueError(f"{name!r} is never {brief(wanted)}. Choose from: {listed(texts)}.")
    return np.asarray(column.rows)[np.isin(column.values, values)]


def _is_same_label(text: str, wanted: object) -> bool:
    """Numbers are compared as numbers, so `1e-3` finds `0.001`."""
    try:
        return float(text) == float(str(wanted))
    except ValueError:
        return text == label_text(wanted)


def _keep_columns_of_runs(columns: Columns, runs: set[str]) -> None:
    for name in [name for name in columns if run_of(name) and run_of(name) not in runs]:
        del columns[name]


def choose_values(columns: Columns) -> tuple[str | None, str | None]:
    """The names of the columns of the losses and of the rates. One of them may be None."""
    request = columns.request
    # If no column was needed, the log may well have rows. Then its names are the problem.
    none_was_needed = bool(columns) and Column not in map(type, columns.values())
    if not columns.filled() and not none_was_needed:
        raise ValueError(" ".join(["It holds no records.", *columns.warnings]))
    _keep_one_run_of_a_chart(columns)
    loss = None if request.loss is False else _choose(columns, "loss", request.loss, loss_rank)
    rate = None if request.rate is False else _choose(columns, "rate", request.rate, rate_rank)
    if not (loss or rate):
        loss, rate = _choose_in_tensorboard_export(columns)
    if loss or rate:
        return loss, rate
    roles = [role for role in ("loss", "rate") if getattr(request, role) is not False]
    raise ValueError(
        f"No column with numbers is clearly a {' or a '.join(roles)}. Name one as"
        f" `{'` or `'.join(roles)}`: {listed(columns)}."
    )


def _keep_one_run_of_a_chart(columns: Columns) -> None:
    """A column's full name, such as `b - train/loss`, picks its run as `where` would."""
    request = columns.request
    named = {run_of(name) for name in (request.loss, request.rate) if name and name in columns}
    if named - {""}:
        _keep_columns_of_runs(columns, named)
        return
    names = [name for name in columns.filled() if run_of(name) and request.is_value(name)]
    if len(set(map(run_of, names))) > 1:
        raise ValueError(
            f"It holds several runs. {_how_to_pick('run', run_of(names[0]))}, or name a column"
            f" as `loss` or `rate`: {listed(names)}."
        )


def _how_to_pick(key: str, label: str) -> str:
    return f"Pick one with read_log's where={ {key: label}!r}, or the command's --where"


def _choose_in_tensorboard_export(columns: Columns) -> tuple[str | None, str | None]:
    """Take the column `Value` for the losses or for the rates, if it is clear which it holds.

    Only the file's name can tell, as `run-a-tag-train_loss.csv` does. But some exports are named
    after the run alone, so a name with digits, such as `lr_3.csv`, is no evidence of a rate.
    """
    value = next(filter(is_exported_value, columns.filled()), None)
    request, tag = columns.request, columns.file_tag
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
    names = columns.called(asked, role) if asked else _best_ranked(columns, rank)
    if any(columns[name] != columns[names[0]] for name in names[1:]):
        raise unclear(role, names)
    return names[0] if names else None


def _best_ranked(columns: Columns, rank: Ranker) -> list[str]:
    ranks = {
        name: name_rank
        for name in columns.filled()
        if (name_rank := rank(name)) is not None and not _is_final_summary(name, columns)
    }
    carried_over = carried_over_losses(columns, ranks)
    for name in carried_over:
        if len(set(columns.numbers(name).values)) == 1:  # it was measured before the log began
            del ranks[name]
    best = min(ranks.values(), default=None)
    names = [name for name in ranks if ranks[name] == best]
    names = [name for name in names if name not in carried_over] or names
    # Beside an average, a total is the sum over all tokens, as MaxText's `eval/total_loss` is.
    if any(AVERAGE_WORDS.intersection(words(name)) for name in names):
        return [name for name in names if "total" not in words(name)] or names
    return names


def _is_final_summary(name: str, columns: Columns) -> bool:
    """transformers ends a log with `train_runtime` and `train_loss`, the whole run's mean loss."""
    return name.endswith("train_loss") and name.removesuffix("loss") + "runtime" in columns


def training_loss(columns: Columns) -> str | None:
    """The loss with the most values that is not held out."""
    losses: dict[str, Column] = {
        name: column
        for name, column in columns.filled().items()
        if loss_rank(name) is not None and not is_held_out(name)
    }
    return max(losses, key=lambda name: len(losses[name].rows), default=None)


def carried_over_losses(columns: Columns, names: Iterable[str]) -> set[str]:
    """Those validation losses that are the latest evaluation's, repeated beside each new loss."""
    held_out = [name for name in names if is_held_out(name) and loss_rank(name) is not None]
    if not held_out or not (training := training_loss(columns)):
        return set()
    filled = columns.filled()
    return {name for name in held_out if _is_carried_over(filled[name], filled[training])}


def _is_carried_over(column: Column, training: Column) -> bool:
    values = np.asarray(column.values)
    is_repeat = values[1:] == values[:-1]
    # A loss that has converged repeats too, but earlier on, each of its values came only once.
    if len(values) < 4 or np.any(~is_repeat[1:] & ~is_repeat[:-1]):
        return False
    losses = training.at(np.asarray(column.rows))
    has_moved = (losses[1:] < losses[:-1]) | (losses[1:] > losses[:-1])  # not so for a blank
    return bool(2 * np.sum(is_repeat & has_moved) >= len(is_repeat))


def rows_of_one_run(columns: Columns, name: str, held_out: bool) -> NDArray[np.int64]:
    """The rows in which a column has values, of only one run and one split.

    Of several splits, this takes the validation rows if `held_out`, and else the training rows.
    """
    rows = np.asarray(columns.numbers(name).rows)
    for key, column in columns.labels().items():
        codes = column.at(rows)
        labels = _labels_among(column, codes)
        if is_run_label(key) and not all(map(is_split, labels)):
            if len(labels) > 1:
                raise ValueError(
                    f"It holds several values of {key!r}, which are not one curve."
                    f" {_how_to_pick(key, next(iter(labels)))}: {listed(labels)}."
                )
            continue
        evaluations = [label for label in labels if is_split(label) and is_held_out(label)]
        if evaluations and held_out:
            best = min(evaluations, key=lambda label: "test" in words(label))
            rows = rows[codes == labels[best]]
        elif evaluations:
            is_training = ~np.isin(codes, [labels[label] for label in evaluations])
            rows = rows[is_training] if is_training.any() else rows
    return rows


def _labels_among(column: LabelColumn, codes: NDArray[np.float64]) -> dict[str, int]:
    present = set(np.unique(codes).tolist())
    return {label: code for label, code in column.codes.items() if code in present}


def sign_of_labelled_runs(columns: Columns, curve: Curve) -> str | None:
    """A warning if records of one step disagree, and differ in a column such as `seed`."""
    if not columns.labels():
        return None
    order = np.argsort(curve.steps, kind="stable")
    steps, values = curve.steps[order], curve.values[order]
    is_repeat = (steps[1:] == steps[:-1]) & (values[1:] != values[:-1])
    for key, column in columns.labels().items() if is_repeat.any() else ():
        codes = column.at(curve.rows)
        labels = _labels_among(column, codes)
        # A column called `metric` may hold the names of metrics, or measurements.
        is_measured = any(_DECIMAL_FRACTION.fullmatch(label) for label in labels)
        if not is_measured and np.any(is_repeat & (np.abs(np.diff(codes[order])) > 0)):
            return (
                f"It seems to hold several runs, which differ in {key!r}, and the later records"
                f" win. {_how_to_pick(key, next(iter(labels)))}: {listed(labels)}."
            )
    return None
