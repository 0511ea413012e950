"""A fitted law, and what can be asked of it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import stack
from jaxsched._catalogue import Piecewise
from jaxsched._core import (
    Number,
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    fields_of,
    fresh_views,
    is_real,
    is_traced,
    numpy_for,
    require_single,
    to_float,
)
from jaxsched._report import Extent, as_concrete_schedule, as_total_steps, wording
from jaxsched.forecast import _storage
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._design import design
from jaxsched.forecast._evidence import Evidence
from jaxsched.forecast._formula import Parameters
from jaxsched.forecast._picture import Band, draw
from jaxsched.forecast._prediction import Prediction, deviations, predictions
from jaxsched.forecast._tuning import tune


class Law:
    """The loss of one training setup as a function of its schedule, from `fit` or `load`.

    Printing it shows the parameters, and the error on each fitted run.
    """

    def __init__(self, parameters: Parameters, covariance: np.ndarray, evidence: Evidence) -> None:
        self._parameters, self._covariance, self._evidence = parameters, covariance, evidence

    def predict(
        self, schedule_or_batch: ScheduleLike, steps: Number | Sequence[float]
    ) -> jax.Array:
        """Losses, of shape `[steps]` or `[batch, steps]`. It works under `jit`, `vmap` and `grad`.

        Outside a trace, it warns far from the fitted peaks and lengths. The law does not hold in
        the first tenth of the fitted runs. The step of a jump has no gradient.

        Args:
            schedule_or_batch: a schedule, a function of the step, or a batch.
            steps: the number of updates made, or a list or an array of such numbers.
        """
        return self._forecast("predict", schedule_or_batch, steps)[0].loss

    def interval(
        self, schedule_or_batch: ScheduleLike, steps: Number | Sequence[float]
    ) -> tuple[jax.Array, jax.Array]:
        """`(low, high)` around `predict`, meant to hold nine real losses in ten.

        Args:
            schedule_or_batch: a schedule, a function of the step, or a batch.
            steps: the number of updates made, or a list or an array of such numbers.
        """
        found, schedule, steps = self._forecast("interval", schedule_or_batch, steps)
        law, evidence = self._parameters, self._evidence
        deviation = deviations(law, self._covariance.view(), evidence.units, schedule, steps)
        margin = jnp.hypot(deviation, evidence.blind_spot(law, found, steps))
        return jnp.maximum(found.loss - margin, 0), found.loss + margin

    def optimize(
        self, schedule: Schedule, *fields: str, total_steps: float | None = None
    ) -> Schedule:
        """The same class, with the named numbers and choices tuned for the lowest final loss.

        It never exceeds the highest peak that trained, nor shortens the warmup of that peak.

        Args:
            schedule: one schedule. The fields that are not named stay as they are.
            fields: names, or paths as `replace` takes them.
            total_steps: the length of the run, which also becomes the schedule's `total_steps`; by
                default that field.
        """
        schedule = require_single(as_concrete_schedule(schedule, "optimize"))
        if not fields or not all(isinstance(name, str) for name in fields):
            raise TypeError("optimize: name each field to tune: optimize(schedule, 'peak_value').")
        if "total_steps" in fields and total_steps is None:
            raise ValueError("optimize: a longer run is always better: give total_steps= too.")
        length = as_total_steps(total_steps, "optimize") or Extent.of(schedule).own_steps
        if length is None:
            raise ValueError(
                f"optimize: {type(schedule).__name__} has no length: give total_steps=."
            )
        if total_steps is not None and "total_steps" in fields_of(schedule):
            schedule = schedule.replace(total_steps=length)

        own, limit = Ascent.of(schedule, length), self._evidence.boldest
        limit = limit._replace(first=max(limit.first, own.first * (own.warmup_steps > 0)))
        if "peak_value" not in fields and limit.peak < own.peak < 1.01 * limit.peak:
            limit = limit._replace(peak=own.peak)  # a log can miss its run's peak by a little
        if own.warmup_steps < limit.warmup_steps and not any("warmup" in x for x in fields):
            warnings.warn(f"optimize: {self._short_warmup(own.warmup_steps)}.", stacklevel=2)
            limit = limit._replace(warmup_steps=own.warmup_steps)

        def final_losses(batch: Schedule) -> np.ndarray:
            return np.asarray(self._predictions(batch, to_float(float(length))).loss, np.float64)

        best = tune(final_losses, schedule, fields, length, limit)
        self._forecast("optimize", best, length)
        return best

    def design(self, *, total_steps: float, warmup_steps: float | None = None) -> Piecewise:
        """The schedule of free form with the lowest final loss, as a short `Piecewise`.

        It never exceeds the highest peak that trained, nor shortens the warmup of that peak.

        Args:
            total_steps: the length of the run.
            warmup_steps: the length of the warmup from 0; by default, and at least, the fitted one.
        """
        length, shortest = (
            as_total_steps(total_steps, "design"),
            self._evidence.boldest.warmup_steps,
        )
        if length is None:
            raise TypeError("design: total_steps=None is not a number: give a count.")
        asked = shortest if warmup_steps is None else warmup_steps
        if not is_real(asked) or np.ndim(asked):
            raise TypeError(f"design: warmup_steps={brief(asked)} is not a number: give a count.")
        if not (asked >= 0 and asked % 1 == 0 and max(asked, shortest) < length):
            raise ValueError(
                f"design: warmup_steps={brief(asked)} must be a whole number below total_steps="
                f"{length}, and so must the fitted warmup of {wording.steps(shortest)}."
            )
        if asked < shortest:
            warnings.warn(
                f"design: {self._short_warmup(int(asked))}: it is lengthened.", stacklevel=2
            )
        best = design(self._parameters, self._evidence.units, length, max(int(asked), shortest))
        self._forecast("design", best, length)
        return best

    def plot(self, *schedules: Any, total_steps: float | None = None, ax: Any = None) -> Any:
        """Draw the fitted runs, and forecasts with their bands. Returns the matplotlib axes.

        Args:
            schedules: those to forecast: one by one, in a list, in a dict of names, or a batch.
            total_steps: how far to forecast; by default, what each schedule suggests.
            ax: the matplotlib axes to draw in; by default new ones.
        """
        total_steps, bands = as_total_steps(total_steps, "plot"), {}
        for name, schedule in _labelled(schedules):
            length = total_steps or Extent.of(schedule).shown_steps
            steps = np.linspace(min(self._evidence.earliest_step, length), length, 256).round()
            bands[name] = Band(
                steps, self.predict(schedule, steps), *self.interval(schedule, steps)
            )
        return draw(self._evidence, bands, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the law as JSON, for `forecast.load`. A failure leaves the old file whole.

        Args:
            path: the file to write.
        """
        file = Path(os.path.expanduser(path))
        _storage.write(file, self._parameters, self._covariance, self._evidence)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={x:.4g}" for name, x in self._parameters._asdict().items())
        lines = [f"Law({values})", "", f"{'peak':>10}{'steps':>12}{'mean error':>12}  run"]
        for run in self._evidence.runs:
            peak = wording.rate(run.ascent.peak)
            lines.append(f"{peak:>10}{run.length:>12,}{run.error:>12.4f}  {run.name}")
        return "\n".join(lines)

    def _predictions(self, schedule: Schedule, steps: jax.Array) -> Prediction:
        return predictions(self._parameters, self._evidence.units, fresh_views(schedule), steps)

    def _forecast(
        self, caller: str, given: Any, steps: Any
    ) -> tuple[Prediction, Schedule, jax.Array]:
        """The prediction and the checked arguments, with all that can be said outside a trace."""
        schedule, counts = as_schedule(given, caller), _as_steps(steps, caller)
        found = self._predictions(schedule, to_float(counts))
        if not is_traced((found, counts)):
            if np.isnan(found.loss).any():
                raise ValueError(
                    f"{caller}: the schedule has rates that are negative or not finite."
                )
            if cautions := " Also, ".join(self._evidence.cautions(found, counts)):
                warnings.warn(f"{caller}: {cautions} Do not rely on the forecast.", stacklevel=3)
        return found, fresh_views(schedule), to_float(counts)

    def _short_warmup(self, steps: int) -> str:
        fitted = wording.steps(self._evidence.boldest.warmup_steps)
        return f"a warmup of {steps:,} is shorter than the fitted {fitted}, and may diverge"


def load(path: str | os.PathLike[str]) -> Law:
    """Read a law that `Law.save` wrote.

    Args:
        path: the JSON file.
    """
    return Law(*_storage.read(Path(os.path.expanduser(path))))


def risks(law: Law, schedule: Schedule, total_steps: int) -> list[str]:
    """How a schedule is clearly bolder than the runs, whose logs show their ascent only roughly."""
    own, seen = Ascent.of(schedule, total_steps), law._evidence.boldest
    found = ["a higher peak"] * (own.peak > 1.02 * seen.peak)
    return found + ["a shorter warmup"] * (own.warmup_steps < seen.warmup_steps // 2)


def _as_steps(given: Any, caller: str) -> Any:
    steps = numpy_for(given).asarray(given)
    if not is_real(steps):
        raise TypeError(f"{caller}: steps={brief(given)} is not a number or an array of numbers.")
    if is_traced(steps):
        return steps
    if not np.all((steps >= 0) & np.isfinite(steps)):
        raise ValueError(f"{caller}: steps={brief(given)} must be counts of updates: 0 or more.")
    return steps.astype(np.float64)


def _labelled(arguments: tuple[Any, ...]) -> list[tuple[str, Schedule]]:
    named: list[tuple[str, Schedule]] = []
    unnamed: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Mapping):
            named += [(str(k), as_concrete_schedule(v, "plot")) for k, v in argument.items()]
        else:
            unnamed += argument if isinstance(argument, list | tuple) else [argument]
    if unnamed:
        runs = wording.labelled_runs(stack(unnamed))
        named += [("forecast", runs[0][1])] if len(runs) == 1 else runs
    return [(name, require_single(schedule)) for name, schedule in named]
