"""Choosing the losses to fit: diverged runs and early steps are left out, and the rest binned."""

from typing import NamedTuple

import numpy as np

from jaxsched.forecast._training_curves import TrainingCurve, Warn

_EARLY_FRACTION = 0.1  # the law does not hold before this fraction of the median run's length
_BINS = 64
_FEWEST_LOSSES = 12
_DIVERGED_RATIO = 1.1  # a run diverged if its loss ends above this multiple of its lowest
_STUCK_RATIO = 1.5  # or above this multiple of what a run with a lower peak had reached by then
_DECAYED_RATIO = 0.7  # a run has decayed once its rate is below this fraction of its peak


class BinnedCurve(NamedTuple):
    """A training curve reduced to a few points, each the median of a stretch of steps."""

    source: TrainingCurve
    steps: np.ndarray
    losses: np.ndarray


def select_losses(curves: list[TrainingCurve], warn: Warn) -> list[BinnedCurve]:
    """The points to fit. It warns of each run that is left out."""
    for curve in curves:
        corners = curve.corners[curve.corners <= curve.steps[-1]]
        rates = curve.rates(np.append(corners, curve.steps))
        if not (np.all(rates >= 0) and 0 < curve.ascent.peak < np.inf):
            raise ValueError(f"fit: the rates of {curve.name} are negative, not finite or all 0.")

    all_binned, trained = [_bin(curve, start=0) for curve in curves], []
    for binned in all_binned:
        if sign := _sign_of_divergence(binned, all_binned):
            warn(f"{binned.source.name} is left out, because it diverged: {sign}.")
        else:
            trained.append(binned.source)

    early_steps = _EARLY_FRACTION * np.median([curve.steps[-1] for curve in trained] or [0])
    selected = []
    for curve in trained:
        last = curve.steps[-1]
        # The warmup is left out too, but a long one costs no more than half of the run.
        start = max(early_steps, min(curve.ascent.warmup_steps, last / 2), 1)
        if last < start:
            warn(f"{curve.name} is left out: it ends at step {last:,.0f}, which is too early.")
        else:
            selected.append(_bin(curve, start))
    return selected


def require_enough(curves: list[BinnedCurve], warn: Warn) -> None:
    """Raise if the curves cannot determine the law, and warn if they barely do."""
    if (count := sum(len(curve.steps) for curve in curves)) < _FEWEST_LOSSES:
        raise ValueError(
            f"fit: too few losses: there are {count} after the early steps, and the law needs"
            f" {_FEWEST_LOSSES}. Give about three runs, each measured 20 times or more."
        )
    if not any(map(_has_loss_after_decay, curves)):
        raise ValueError(
            "fit: no run has losses after a decay of the learning rate, so the law cannot tell what"
            " a decay gains. Add a run that decays, or branch a cooldown from one."
        )
    longest = max(curves, key=lambda curve: curve.steps[-1]).source
    if all(np.array_equal(c.source.rates(c.steps), longest.rates(c.steps)) for c in curves):
        warn(
            "one run, or one schedule, alone does not determine the law: forecasts can be off by"
            " several percent. Add runs with other decays."
        )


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

    # A running median of three, so that neither a spike at the end nor one lucky loss decides.
    windows = np.lib.stride_tricks.sliding_window_view(curve.losses, min(3, len(curve.losses)))
    smoothed = np.median(windows, axis=1)
    lowest, last = smoothed.min(), min(smoothed[-1], curve.losses[-1])
    # A rise must also be well above the noise. That is measured on the quietest run, because
    # divergence itself makes a run noisy.
    noise = min(
        (np.median(np.abs(np.diff(other.losses))) for other in all_curves if len(other.losses) > 1),
        default=0,
    )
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


def _has_loss_after_decay(curve: BinnedCurve) -> bool:
    ascent = curve.source.ascent
    steps = curve.steps[curve.steps > ascent.warmup_steps]
    if not len(steps):
        return False
    # The last update before the loss at step `n` used the rate of step `n - 1`.
    return bool(curve.source.rates(steps - 1).min() < _DECAYED_RATIO * ascent.peak)
