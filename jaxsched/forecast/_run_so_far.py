"""The rates that a run in progress has already used. Advice for the run must keep them."""

import dataclasses
import functools
from typing import Self

import numpy as np

from jaxsched._catalogue import Cooldown, Piecewise
from jaxsched._core import Schedule, as_decimal
from jaxsched._report import LoggedRates, values_at
from jaxsched.forecast._training_curves import TrainingCurve

USUAL_COOLDOWN = 0.1  # the length of a later cooldown, as a fraction of the steps before it

_MOST_CORNERS = 256  # of the line through the rates
_PROBES = 300  # evenly spaced steps, and as many geometrically spaced ones, at which to compare
_TOLERANCE = 1e-4  # for the rates of a known schedule, as a fraction of the peak


@dataclasses.dataclass(frozen=True, eq=False)
class RunSoFar:
    name: str
    step: int  # the number of updates made
    used: LoggedRates  # a sample of the rates before `step`

    @classmethod
    def of(cls, curve: TrainingCurve) -> Self:
        rates, corners, last = curve.rates, curve.corners, curve.updates - 1
        probes = np.append(np.linspace(0, last, _PROBES), np.geomspace(1, last, _PROBES)).round()
        if curve.has_logged_rates:  # then the corners are the steps at which they were logged
            known = LoggedRates.of(corners, rates(corners))
        else:
            steps = np.unique(np.clip([*probes, *corners, *(corners - 1)], 0, last))
            values = rates(steps)
            tolerance = np.full(len(steps), _TOLERANCE * values.max())
            known = LoggedRates(steps, values, tolerance, precision=tolerance)
        near_probes = np.searchsorted(known.steps, probes).clip(max=len(known) - 1)
        return cls(
            curve.name, curve.updates, known[np.union1d(near_probes, _corners_of_line(known))]
        )

    @functools.cached_property
    def schedule(self) -> Piecewise:
        """The rates so far as straight lines. From `step` on, it holds the last rate."""
        corners = self.used[_corners_of_line(self.used)]
        rates = as_decimal(corners.rates.astype(np.float32)).tolist()
        table = dict(zip(corners.steps.astype(int).tolist(), rates, strict=True))
        first = table.pop(0, 0.0)  # a log that starts later is taken to have warmed up from 0
        if len(rates) > 1 and rates[-1] == rates[-2]:  # holding the last rate draws that line too
            table.popitem()
        table[self.step] = rates[-1]
        return Piecewise(
            init_value=first, boundaries=list(table), values=list(table.values()), curve="linear"
        )

    def cooldown(self, start_step: int, fraction: float) -> Cooldown:
        """The last rate until `start_step`, then a line to 0 over a fraction of as many steps."""
        steps = max(round(fraction * start_step), 1)
        return Cooldown(self.schedule, start_step=start_step, steps=steps)

    def cooldowns_until(self, total_steps: int, count: int) -> list[Cooldown]:
        """Cooldowns of the usual length, whose starts are evenly spaced from now on.

        The last one ends at `total_steps`. If it is too late for that, they all start now.
        """
        latest = round(total_steps / (1 + USUAL_COOLDOWN))
        starts = np.linspace(self.step, max(latest, self.step), count).round().astype(int).tolist()
        cooldowns = [self.cooldown(start, USUAL_COOLDOWN) for start in starts]
        if self.step < latest:  # rounding may have missed the end by a step
            cooldowns[-1] = cooldowns[-1].replace(steps=total_steps - latest)
        return cooldowns

    def departure(self, schedule: Schedule) -> float:
        """How far a schedule is from the rates so far, relative to their peak. 0 if it has them."""
        used = self.used
        excess = np.max(used.errors(schedule) - used.tolerance, initial=0)
        if used.rates[-1] == used.rates.max():
            # The run has not begun to decay. The tolerance would hide the first steps of a decay.
            before, latest = values_at(schedule, [used.steps[-2], self.step])
            excess += max(min(before, used.rates[-1] + used.tolerance[-1]) - latest, 0)
        return float(excess / used.rates.max())

    def require_room(self, total_steps: int, caller: str) -> None:
        if total_steps <= self.step:
            raise ValueError(
                f"{caller}: {self.name} is already at step {self.step:,}, so it cannot end at"
                f" total_steps={total_steps:,}. Give a later step."
            )


def _corners_of_line(rates: LoggedRates) -> np.ndarray:
    """The indices of a few rates, such that straight lines between them pass near all the others.

    This is the algorithm of Ramer, Douglas and Peucker: add the point that is furthest off.
    """
    corners = np.unique([0, len(rates) - 1])
    while len(corners) < _MOST_CORNERS:
        line = np.interp(rates.steps, rates.steps[corners], rates.rates[corners])
        distances = np.abs(line - rates.rates)
        is_off = distances > rates.tolerance
        if not is_off.any():
            break
        corners = np.union1d(corners, [np.argmax(distances * is_off)])
    return corners
