"""From a log's columns to the curves of one run.

`choosing` finds the columns and rows, `axis` gives each value its count of updates, and `history`
leaves out the records that the run abandoned.
"""

import numpy as np

from jaxsched._logs.axis import (
    Curve,
    in_updates,
    lacks_a_factor,
    pair_with_steps,
    with_unit,
    with_unit_beside,
)
from jaxsched._logs.choosing import (
    apply_where,
    carried_over_losses,
    choose_values,
    rows_of_one_run,
    sign_of_labelled_runs,
    training_loss,
)
from jaxsched._logs.columns import Columns
from jaxsched._logs.history import (
    final_history,
    refuse_batches_of_evaluations,
    without_running_evaluations,
)
from jaxsched._logs.names import is_held_out


def loss_and_rate(columns: Columns) -> tuple[Curve | None, Curve | None]:
    """The losses and the rates by ascending updates. One of them may be None."""
    warnings = columns.warnings
    apply_where(columns)
    loss_name, rate_name = choose_values(columns)
    loss = _as_logged(columns, loss_name, warnings, held_out=True) if loss_name else None
    rate = _as_logged(columns, rate_name, warnings, held_out=False) if rate_name else None
    if (
        loss
        and is_held_out(loss.name)
        and (as_logged := _training_curve(columns, scales_updates=False))
    ):
        loss = with_unit_beside(as_logged, loss)
    # Keras logs its validation loss by updates, but its rate only by epoch.
    can_spare_rate = loss and not lacks_a_factor(columns, loss) and not columns.request.rate
    if rate and can_spare_rate and (reason := lacks_a_factor(columns, rate)):
        warnings.append(f"The rates are left out. {reason}")
        rate = None
    # If only one of the curves counts updates, `updates_per_step` is meant for the other.
    scales_updates = all(curve.unit == "updates" for curve in (loss, rate) if curve)
    training = _training_curve(columns, scales_updates)

    def finished(curve: Curve) -> Curve:
        curve = in_updates(columns, curve, scales_updates, warnings)
        if training and is_held_out(curve.name) and curve.unit != "epochs":
            refuse_batches_of_evaluations(curve, training)
        dropped: list[str] = []
        history = final_history(curve, training, dropped)
        # A column that tells the runs apart explains the dropped records best.
        labelled_runs = sign_of_labelled_runs(columns, curve)
        warnings.extend([labelled_runs] if labelled_runs else dropped)
        return history

    return finished(loss) if loss else None, finished(rate) if rate else None


def _as_logged(columns: Columns, name: str, warnings: list[str], *, held_out: bool) -> Curve:
    curve = pair_with_steps(columns, name, rows_of_one_run(columns, name, held_out), warnings)
    if is_held_out(name):
        curve = without_running_evaluations(curve, columns.numbers(curve.step_name))
    curve = with_unit(columns, curve)
    if carried_over_losses(columns, [name]):
        warnings.append(
            f"{name!r} repeats the latest evaluation in each {columns.row_name}. A value is kept"
            " only where it first appears, which may be a little after its evaluation."
        )
        curve = curve[np.append(True, curve.values[1:] != curve.values[:-1])]
    return curve


def _training_curve(columns: Columns, scales_updates: bool) -> Curve | None:
    """The training loss, if it can be read. It may not be wanted, so its faults are no errors."""
    if (name := training_loss(columns)) is None:
        return None
    try:
        curve = _as_logged(columns, name, [], held_out=False)
        return in_updates(columns, curve, scales_updates, [])
    except ValueError:
        return None
