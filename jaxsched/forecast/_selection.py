"""Choosing the losses to fit: diverged runs and early steps are left out, and the rest binned."""

from typing import NamedTuple

import numpy as np

from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._training_curves import Reporter, TrainingCurve

_EARLY_FRACTION = 0.1  # the law does not hold before this fraction of the median run's length
_BINS = 64
_FEWEST_LOSSES = 12
_RECENT_FRACTION = 0.75  # of a run in progress, this much at its end is fitted
_FEWEST_RECENT_LOSSES = 4
_LEAST_RISE = 0.003  # a loss that ends less than this fraction above its lowest has not risen
_DIVERGED_RATIO = 1.1  # a run diverged if its loss ends above this multiple of its lowest
_STUCK_RATIO = 1.5  # or above this multiple of what a run with a lower peak had reached by then
_DECAYED_RATIO = 0.7  # a run has decayed once its rate is below this fraction of its peak


class BinnedCurve(NamedTuple):
    """A training curve reduced to a few points, each the median of a stretch of steps."""

    source: TrainingCurve
    steps: np.ndarray
    losses: np.ndarray


def select_losses(
    curves: list[TrainingCurve], report: Reporter
) -> tuple[list[BinnedCurve], list[Ascent]]:
    """The points to fit, and the ascents of the runs that diverged. It warns of what it omits."""
    for curve in curves:
        _require_valid_rates(curve, report)

    all_binned, trained, diverged = [_bin(curve, start=0) for curve in curves], [], []
    for binned in all_binned:
        if sign := _sign_of_divergence(binned, all_binned):
            report.warn(f"{binned.source.name} is left out, because it diverged: {sign}.")
            diverged.append(binned.source.ascent)
        else:
            trained.append(binned.source)

    early_steps = _EARLY_FRACTION * np.median([curve.steps[-1] for curve in trained] or [0])
    selected = []
    for curve in trained:
        last = curve.steps[-1]
        # The warmup is left out too, but a long one costs no more than half of the run.
        start = max(early_steps, min(curve.ascent.warmup_steps, last / 2), 1)
        if last < start:
            report.warn(
                f"{curve.name} is left out: it ends at step {last:,.0f}, which is too early."
            )
        else:
            selected.append(_bin(curve, start))
    return selected, diverged


def select_recent_losses(curve: TrainingCurve, report: Reporter) -> BinnedCurve:
    """The points to fit of a run in progress. It raises if the run diverged or is too short."""
    _require_valid_rates(curve, report)
    whole = _bin(curve, start=0)
    if sign := _sign_of_divergence(whole, [whole]):
        raise report.error(f"{curve.name} has diverged: {sign}. The law cannot forecast it.")
    last, warmup = curve.steps[-1], curve.ascent.warmup_steps
    start = max((1 - _RECENT_FRACTION) * last, warmup, 1)
    too_short = f"{curve.name} is too short to adapt to"
    if last < 2 * warmup:
        raise report.error(
            f"{too_short}: it is at step {last:,.0f}, and its rate rose until step {warmup:,}. Let"
            " it run to twice its warmup or more."
        )
    if (count := np.sum(curve.steps >= start)) < _FEWEST_RECENT_LOSSES:
        raise report.error(
            f"{too_short}: from step {start:,.0f} on it needs {_FEWEST_RECENT_LOSSES} losses, and"
            f" has {count}."
        )
    return _bin(curve, start)


def require_enough(curves: list[BinnedCurve], report: Reporter) -> None:
    """Raise if the curves cannot determine the law, and warn if they barely do."""
    if (count := sum(len(curve.steps) for curve in curves)) < _FEWEST_LOSSES:
        raise ValueError(
            f"fit: too few losses: there are {count} after the early steps, and the law needs"
            f" {_FEWEST_LOSSES}. Give about three runs, each measured 20 times or more."
        )
    if not any(map(has_loss_after_decay, curves)):
        raise ValueError(
            "fit: no run has losses after a decay of the learning rate, so the law cannot tell what"
            " a decay gains. Add a run that decays, or branch a cooldown from one."
        )
    longest = max(curves, key=lambda curve: curve.steps[-1]).source
    if all(np.array_equal(c.source.rates(c.steps), longest.rates(c.steps)) for c in curves):
        report.warn(
            "one run, or one schedule, alone does not determine the law: forecasts can be off by"
            " several percent. Add runs with other decays."
        )


def late_rise(curve: BinnedCurve) -> float:
    """The fraction by which the loss ends above its lowest. 0 if noise or the rate explain it."""
    if len(curve.losses) < 6:
        return 0
    smoothed = _smoothed(curve.losses)
    lowest, last = smoothed.min(), min(smoothed[-1], curve.losses[-1])
    rates = curve.source.rates(curve.steps[smoothed.argmin() :] - 1)
    has_rate_risen = np.any(rates > 1.05 * np.minimum.accumulate(rates))  # as in a restart
    if has_rate_risen or last - lowest < max(_LEAST_RISE * lowest, 4 * _noise_of(curve)):
        return 0
    return float(last / lowest - 1)


def _require_valid_rates(curve: TrainingCurve, report: Reporter) -> None:
    corners = curve.corners[curve.corners <= curve.steps[-1]]
    rates = curve.rates(np.append(corners, curve.steps))
    if not (np.all(rates >= 0) and 0 < curve.ascent.peak < np.inf):
        raise report.error(f"the rates of {curve.name} are negative, not finite or all 0.")


def _bin(curve: TrainingCurve, start: float) -> BinnedCurve:
    """Split the steps from `start` on into bins of equal width, and take the median of each.

    That removes noise and spikes, and keeps a densely logged stretch from dominating the fit.
    """
    steps, losses = curve.steps[curve.steps >= start], curve.losses[curve.steps >= start]
    edges = np.searchsorted(steps, np.linspace(steps[0], steps[-1], _BINS + 1)[1:-1])
    bins = [part for part in np.split(np.stack([steps, losses]), edges, axis=1) if part.size]
    steps, losses = np.transpose([np.median(part, axis=1) for part in bins])
    return BinnedCurve(curve, steps.round(), losses)


def _sign_of_divergence(curve: BinnedCurve, all_curves: list[BinnedCurve]) -> str | None:
    """What shows that the run diverged, in words, or None if it trained."""
    if curve.source.not_finite_from is not None:
        return f"its losses are not finite from step {curve.source.not_finite_from:,.0f} on"

    smoothed = _smoothed(curve.losses)
    lowest, last = smoothed.min(), min(smoothed[-1], curve.losses[-1])
    # A rise must also be well above the noise. That is measured on the quietest run, because
    # divergence itself makes a run noisy.
    noise = min((_noise_of(other) for other in all_curves if len(other.losses) > 1), default=0)
    if last > max(_DIVERGED_RATIO * lowest, lowest + 4 * noise):
        return f"its loss rose from {lowest:.4g} to {last:.4g}"

    # A run that diverges at once has no loss to rise from, so compare it with the gentler runs.
    gentler = [other for other in all_curves if other.source.ascent.peak < curve.source.ascent.peak]
    reached = min(
        (other.losses[other.steps <= curve.steps[-1]].min(initial=np.inf) for other in gentler),
        default=np.inf,
    )
    if last > _STUCK_RATIO * reached:
        return f"its loss stayed at {last:.4g}, where a lower peak reached {reached:.4g}"
    return None


def _smoothed(losses: np.ndarray) -> np.ndarray:
    """A running median of three, so that neither a spike at the end nor one lucky loss decides."""
    return np.median(np.lib.stride_tricks.sliding_window_view(losses, min(3, len(losses))), axis=1)


def _noise_of(curve: BinnedCurve) -> float:
    """The typical change from one point to the next."""
    return float(np.median(np.abs(np.diff(curve.losses))))


def has_loss_after_decay(curve: BinnedCurve) -> bool:
    ascent = curve.source.ascent
    steps = curve.steps[curve.steps > ascent.warmup_steps]
    if not len(steps):
        return False
    # The last update before the loss at step `n` used the rate of step `n - 1`.
    return bool(curve.source.rates(steps - 1).min() < _DECAYED_RATIO * ascent.peak)
