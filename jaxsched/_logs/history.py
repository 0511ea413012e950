"""What is left of a curve whose steps do not simply ascend.

In a *rollback*, the step goes back and goes on from there, as when a run resumes from a checkpoint
or starts again. What lay beyond is abandoned. In a *dip*, the step goes back and then leaps forward
again. The records of the dip are no part of the run.
"""

import bisect
import itertools

import numpy as np
from numpy.typing import NDArray

from jaxsched._logs.axis import Curve
from jaxsched._logs.columns import Column


def without_running_evaluations(curve: Curve, step_column: Column) -> Curve:
    """Leave out the means so far that MaxText logs after each batch of an evaluation.

    Their step is the index of the batch, and only the last record has the step of the training.
    They are no ordinary dips, since an evaluation can have more batches than the run has updates.
    """
    # A block is a stretch of records with no other step between them. It follows a training step.
    positions = np.searchsorted(step_column.rows, curve.rows)
    is_first = np.diff(positions, prepend=-2) > 1
    block = np.cumsum(is_first) - 1
    training_step = np.append(np.nan, step_column.values)[positions[is_first]]
    is_at_training_step = curve.steps == training_step[block]
    index_in_block = np.arange(len(block)) - np.flatnonzero(is_first)[block]
    is_batch_index = curve.steps == index_in_block

    is_last = np.append(is_first[1:], True)
    breaks_the_count = np.bincount(block, weights=~is_batch_index)[block] == 1
    ends_an_evaluation = is_last & is_at_training_step & ~is_batch_index & breaks_the_count
    has_running_evaluations = index_in_block[ends_an_evaluation].sum() >= 2
    return curve[is_at_training_step | ~is_batch_index] if has_running_evaluations else curve


def refuse_batches_of_evaluations(curve: Curve, training: Curve) -> None:
    """Refuse a curve whose steps keep starting again, while those of the training go on.

    Lines such as `eval step 3/20, loss 2.1` count the batches of one evaluation.
    """
    restarts = np.flatnonzero(np.diff(curve.steps) < 0) + 1
    latest = np.searchsorted(training.rows, curve.rows[restarts], side="right") - 1
    if len(latest) and latest[-1] >= 0 and training.steps[latest[-1]] > 2 * curve.steps.max():
        raise ValueError(
            f"The steps of {curve.name!r} start again while the training goes on, so they seem to"
            f" count the batches of an evaluation. Name another loss, such as {training.name!r}."
        )


def final_history(curve: Curve, training: Curve | None, warnings: list[str]) -> Curve:
    """The records that were not abandoned, in ascending order of steps.

    A validation loss is logged too rarely to show every rollback. So those of the `training` loss
    count for it too.
    """
    history = curve if _ascends(curve) else _own_history(curve, warnings)
    if training is None or _ascends(training):
        return history

    rollbacks = training[_replay(training)[2]]
    # For each record, the lowest step to which the run went back later on.
    lowest_from_here = np.minimum.accumulate(np.append(rollbacks.steps, np.inf)[::-1])[::-1]
    lowest_later = lowest_from_here[np.searchsorted(rollbacks.rows, history.rows, side="right")]
    is_abandoned = history.steps > lowest_later
    if is_abandoned.any():
        warnings.append(
            f"The run went back to step {lowest_later[is_abandoned][0]:,.0f}. The values of"
            f" {curve.name!r} that it abandoned are left out, first that of step"
            f" {history.steps[is_abandoned][0]:,.0f}."
        )
    return history[~is_abandoned]


def _ascends(curve: Curve) -> bool:
    return bool(np.all(curve.steps[1:] > curve.steps[:-1]))


def _own_history(curve: Curve, warnings: list[str]) -> Curve:
    """The records that are left after the curve's own rollbacks, dips and repeated steps."""
    kept, is_dip, _ = _replay(curve)
    history, furthest = curve[kept], curve.steps[~is_dip].max()
    if warning := _sign_of_several_runs(curve, history, is_dip):
        warnings.append(warning)
    elif history.steps[-1] < furthest:
        warnings.append(
            f"The run went back and was abandoned at step {furthest:,.0f}. The values of"
            f" {curve.name!r} after step {history.steps[-1]:,.0f} are left out."
        )
    return history


def _replay(
    curve: Curve,
) -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.int64]]:
    """The indices that are kept, a mask of the dips, and the indices at which rollbacks land."""
    steps = curve.steps
    is_dip = np.zeros(len(steps), bool)
    if _is_one_pass(curve):
        order = np.argsort(steps, kind="stable")
        return order[is_last_of_its_step(steps[order])], is_dip, np.empty(0, np.int64)

    listed = steps.tolist()
    kept: list[int] = []
    kept_steps: list[float] = []
    rollbacks: list[int] = []
    dips: list[list[float]] = []
    index = 0
    while index < len(listed):
        step = listed[index]
        if kept and step < kept_steps[-1]:
            if end := _end_of_dip(listed, index, kept_steps):
                dips.append(listed[index:end])
                is_dip[index:end] = True
                index = end
                continue
            rollbacks.append(index)
            if _is_fresh_start(step, kept_steps):
                kept, kept_steps = [], []
        while kept and kept_steps[-1] >= step:
            del kept[-1], kept_steps[-1]
        kept.append(index)
        kept_steps.append(step)
        index += 1

    # If the log begins with the very steps of its later dips, and then leaps, that is a dip too.
    if len(dips) >= 2 and dips[0] == dips[1] == listed[: len(dips[0])] and len(dips[0]) >= 2:
        *gaps, leap = np.diff(steps[: len(dips[0]) + 1])
        is_dip[: len(dips[0])] = leap > 2 * max(gaps)
    return np.array(kept)[~is_dip[kept]], is_dip, np.array(rollbacks, np.int64)


def is_last_of_its_step(ascending_steps: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.diff(ascending_steps, append=np.inf) > 0


def _is_one_pass(curve: Curve) -> bool:
    """Whether the run never went back, though a spreadsheet may have sorted its rows otherwise."""
    steps, values = curve.steps, curve.values
    falls = np.sum(np.diff(steps) < 0)
    if falls == 0 or np.all(np.diff(steps) <= 0):
        return True
    spacing = np.diff(np.sort(steps))
    if not spacing.all():  # a step repeats
        return False
    # The first and the last step are often off the grid, as in 1, 50, 100, 150, 200, 234.
    is_even = np.ptp(spacing[1:-1] if len(spacing) >= 5 else spacing) == 0
    is_lowest_loss_first = np.all(values[1:] >= values[:-1]) and values[0] < values[-1]
    is_sorted_by_loss = is_lowest_loss_first and steps[0] > steps[-1]
    return bool(falls >= 2 and (is_even or is_sorted_by_loss))


def _is_fresh_start(step: float, earlier: list[float]) -> bool:
    """Whether a run that goes back to this step has begun again from 0.

    A thinned log may show the first run from step 3, and the second from step 5. No checkpoint lay
    between those, if 5 is less than a usual gap between two records.
    """
    gaps = sorted(after - before for before, after in itertools.pairwise(earlier[:20]))
    return bool(gaps) and step < gaps[(len(gaps) - 1) // 2]


def _end_of_dip(steps: list[float], start: int, earlier: list[float]) -> int | None:
    """The index at which the steps leap forward, after they have gone back at `start`.

    Without a leap, this is a rollback. `earlier` holds the steps so far. The gaps of a thinned log
    vary widely, so a leap must stand out from them, and pass over some of the earlier steps.
    """
    lowest, highest, widest_gap = steps[start], earlier[-1], 0.0
    for index in range(start + 1, len(steps)):
        before, step = steps[index - 1], steps[index]
        gap, walked = step - before, before - lowest
        if gap < 0:
            break
        passes_some = bisect.bisect_left(earlier, step) > bisect.bisect_right(earlier, before)
        if step >= highest:
            is_even = walked == widest_gap * (index - start - 1)
            is_leap = gap > 2 * widest_gap and (is_even or gap > 2 * walked)
            return index if is_leap and (passes_some or before < earlier[0]) else None
        # A restarted job may log its first steps, and only then load a checkpoint.
        if lowest <= 1 and gap > max(10 * walked, highest / 2) and passes_some:
            return index
        widest_gap = max(widest_gap, gap)
    return None


def _sign_of_several_runs(curve: Curve, history: Curve, is_dip: NDArray[np.bool_]) -> str | None:
    """A warning if more was dropped than resuming would explain."""
    dip_starts = curve.steps[1:][is_dip[1:] & ~is_dip[:-1]]
    if len(dip_starts) >= 3 and all(a < b for a, b in itertools.pairwise(dip_starts)):
        return (
            f"{is_dip.sum():,} values of {curve.name!r} are left out, because their steps lag"
            " behind those around them. Does the log hold several runs?"
        )
    others = curve[~is_dip]
    nearest = np.searchsorted(history.steps, others.steps).clip(max=len(history.steps) - 1)
    is_lost = ~np.isclose(others.values, history.values[nearest], rtol=0, atol=0, equal_nan=True)
    # Several values in a row for most steps come from runs, ranks or batches, not from a resume.
    lost_at_once = np.sum(is_lost[:-1] & (np.diff(others.steps) == 0))
    if is_lost.sum() > 2 * len(history.steps) or lost_at_once > max(2, len(history.steps) / 2):
        return (
            f"{is_lost.sum():,} of {len(others.steps):,} values of {curve.name!r} give way to later"
            f" ones, since {curve.step_name!r} repeats or goes back. Does the log hold several"
            " runs, or several values for each step?"
        )
    return None
