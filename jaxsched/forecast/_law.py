"""`Law`: a fitted law, which forecasts losses, chooses schedules, and is drawn and saved."""

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import (
    Array,
    Number,
    Schedule,
    ScheduleLike,
    as_schedule,
    brief,
    fields_of,
    fresh_views,
    is_real,
    is_traced,
    length_of,
    numpy_for,
    require_single,
    to_float,
)
from jaxsched._files import PathLike, as_path
from jaxsched._report import Extent, as_concrete_schedule, as_total_steps, wording
from jaxsched.forecast._adapting import adapt_to
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._choosing import design_schedule, tune_fields
from jaxsched.forecast._drawing import ForecastCurve, Plottable, draw, labelled_schedules
from jaxsched.forecast._evidence import Evidence
from jaxsched.forecast._formula import Parameters
from jaxsched.forecast._prediction import Prediction, predictions, standard_deviations
from jaxsched.forecast._run_so_far import USUAL_COOLDOWN, RunSoFar
from jaxsched.forecast._solving import Estimate
from jaxsched.forecast._stored import read_law, write_law
from jaxsched.forecast._training_curves import reporting

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Law:
    """A fitted formula for the loss of one training setup under any schedule.

    `fit`, `Law.adapt` and `load` return one. Printing it shows the parameters, and the error on
    each fitted run.
    """

    def __init__(self, parameters: Parameters, covariance: np.ndarray, evidence: Evidence) -> None:
        self._parameters, self._covariance, self._evidence = parameters, covariance, evidence

    def predict(
        self, schedule_or_batch: ScheduleLike, steps: Number | Sequence[float]
    ) -> jax.Array:
        """Forecast the loss after each of `steps` updates, as `[steps]` or `[batch, steps]`.

        It warns if the schedule's peak or length is far from those of the fitted runs. The law does
        not hold at steps within the first tenth of those runs.

        It works under `jit`, `vmap` and `grad`, but gives no warnings there. There is no gradient
        with respect to the step at which a rate jumps.

        Args:
            schedule_or_batch: a schedule, a function of the step, or a batch.
            steps: the number of updates made, or a list or an array of such numbers.
        """
        return self._forecast("predict", schedule_or_batch, steps)[0].loss

    def interval(
        self, schedule_or_batch: ScheduleLike, steps: Number | Sequence[float]
    ) -> tuple[jax.Array, jax.Array]:
        """The band `(low, high)` around `predict`, meant to contain nine real losses in ten.

        `high` is infinite if the schedule resembles a run that diverged and was given to `fit`: if
        its peak is nearly as high or higher, or if its warmup rises as steeply.

        Args:
            schedule_or_batch: a schedule, a function of the step, or a batch.
            steps: the number of updates made, or a list or an array of such numbers.
        """
        prediction, schedule, steps = self._forecast("interval", schedule_or_batch, steps)
        law, evidence = self._parameters, self._evidence
        covariance = fresh_views(self._covariance)
        deviation = standard_deviations(law, covariance, evidence.units, schedule, steps)
        margin = jnp.hypot(deviation, evidence.model_error(law, prediction, steps))
        may_diverge = (prediction.peak >= evidence.unsafe_peak) | self._is_too_fast(schedule, steps)
        high = jnp.where(may_diverge, jnp.inf, prediction.loss + margin)
        return jnp.maximum(prediction.loss - margin, 0), high

    def adapt(self, run: Any) -> "Law":
        """Return a new law for a run that is still training.

        The run may be of a larger model, and its rate need not have begun to decay. The new law's
        `optimize` and `design` change only the steps that are still to come.

        It raises a `ValueError` if the run has diverged, is not yet twice as long as its warmup, or
        has fewer than four losses in the last three quarters of its steps.

        Args:
            run: `(schedule, steps, losses)`, `(schedule, log)`, or a log with rates.
        """
        with reporting("adapt") as report:
            estimate = Estimate(self._parameters, self._covariance)
            estimate, evidence = adapt_to(run, estimate, self._evidence, report)
        return Law(*estimate, evidence)

    def optimize(
        self, schedule: Schedule, *fields: str, total_steps: float | None = None
    ) -> Schedule:
        """Return a copy of the schedule, with the named fields tuned for the lowest final loss.

        The law cannot predict divergence. So the peak stays at or below the highest one that
        trained, and the warmup is not made shorter than that run's. After `adapt`, the result has
        the rates that the run has already used.

        Args:
            schedule: one schedule. The fields that are not named stay as they are.
            fields: the fields to tune, as names or as the paths that `replace` takes. Each must
                hold a number or a choice, such as `curve`.
            total_steps: the length of the run, which also becomes the schedule's `total_steps`; by
                default the schedule's own length.
        """
        schedule = require_single(as_concrete_schedule(schedule, "optimize"))
        if not fields or not all(isinstance(name, str) for name in fields):
            raise TypeError("optimize: name each field to tune: optimize(schedule, 'peak_value').")
        if "total_steps" in fields and total_steps is None:
            raise ValueError("optimize: a longer run is always better: give total_steps= too.")
        length = as_total_steps(total_steps, "optimize") or _own_length(schedule)
        if length is None:
            raise ValueError(
                f"optimize: {type(schedule).__name__} has no length: give total_steps=."
            )
        if total_steps is not None and "total_steps" in fields_of(schedule):
            schedule = schedule.replace(total_steps=length)

        given, limit = Ascent.of(schedule, length), self._evidence.steepest_ascent
        if running := self._evidence.running:
            running.require_room(length, "optimize")
            # The warmup is over, and is kept with the other rates. A log shows it only roughly.
            limit = limit._replace(warmup_steps=min(given.warmup_steps, limit.warmup_steps))
        # Where the caller's own schedule is past the limit in these ways, the limit gives way.
        if given.warmup_steps > 0 and given.first_rate > limit.first_rate:
            limit = limit._replace(first_rate=given.first_rate)
        if "peak_value" not in fields and limit.peak < given.peak < 1.01 * limit.peak:
            limit = limit._replace(peak=given.peak)  # a log can miss its run's peak by a little
        if given.warmup_steps < limit.warmup_steps and not any("warmup" in x for x in fields):
            message = self._short_warmup_message(given.warmup_steps)
            warnings.warn(f"optimize: {message}.", stacklevel=2)
            limit = limit._replace(warmup_steps=given.warmup_steps)

        last_step = to_float(_as_steps(length, "optimize"))

        def final_loss(candidate: Schedule) -> float:
            # One at a time: stacking a batch takes longer, and would need a compile of its own.
            return float(self._predictions(candidate, last_step).loss)

        best = tune_fields(final_loss, schedule, fields, length, limit, running)
        if total_steps is None and _own_length(best) != length:
            raise ValueError(
                f"optimize: tuning {', '.join(fields)} moves the end of the schedule: give"
                " total_steps=, the step at which the loss should be lowest."
            )
        self._forecast("optimize", best, length)  # for its warnings
        return best

    def design(self, *, total_steps: float, warmup_steps: float | None = None) -> Schedule:
        """Return the schedule with the lowest final loss, as far as the law can tell.

        It searches for a decay of any shape, as a short `Piecewise`, and compares it with a linear
        and a cosine decay to 0. It returns the better of those two, unless the `Piecewise` wins by
        a gap that can be trusted. That gap grows with the loss and with the error of the fit. For a
        loss of 3, it is about 0.01.

        The law cannot predict divergence. So the peak stays at or below the highest one that
        trained, and the warmup is at least as long as that run's. After `adapt`, the result begins
        with the rates that the run has already used, and a plain decay may start now or later.

        Args:
            total_steps: the length of the run.
            warmup_steps: the length of the warmup from 0; by default that of the fitted run with
                the highest peak. A shorter one is lengthened to that, with a warning.
        """
        length = as_total_steps(total_steps, "design")
        if length is None:
            raise TypeError("design: total_steps=None is not a number: give a count.")
        if running := self._evidence.running:
            running.require_room(length, "design")
            if warmup_steps is not None:
                raise ValueError(f"design: {running.name} is past its warmup: omit warmup_steps.")
        warmup = self._warmup_of_design(warmup_steps, length)
        best = design_schedule(self._parameters, self._evidence, length, warmup)
        # A design is smooth and warms up safely, so its warnings need no forecast, and no compile.
        peaks = np.array([Ascent.of(best, length).peak])
        _warn_of_doubt("design", self._evidence.reasons_for_doubt(peaks, length), stacklevel=3)
        return best

    def plot(
        self, *schedules: Plottable, total_steps: float | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the fitted runs, and forecasts with their bands. Returns the matplotlib axes.

        After `adapt`, it draws the run so far, and a curve that shows when to cool down. At each
        later step, the curve is the final loss of a cooldown that starts at that step. The cooldown
        is linear, ends at 0, and lasts a tenth of the steps before it.

        Args:
            schedules: those to forecast: one by one, in a list, in a dict of names, or a batch.
            total_steps: how far to forecast; by default each schedule's own length, and for the
                cooldowns twice the run so far.
            ax: the matplotlib axes to draw in; by default new ones.
        """
        total_steps = as_total_steps(total_steps, "plot")
        runs = [
            (name, schedule, total_steps or Extent.of(schedule).shown_steps)
            for name, schedule in labelled_schedules(schedules)
        ]
        return plot_runs(self, runs, total_steps, ax)

    def save(self, path: PathLike) -> None:
        """Write the law as JSON, for `forecast.load`. A failure leaves the old file whole.

        Args:
            path: the file to write.
        """
        write_law(as_path(path), self._parameters, self._covariance, self._evidence)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={x:.4g}" for name, x in self._parameters._asdict().items())
        lines = [f"Law({values})", "", f"{'peak':>10}{'steps':>12}{'mean error':>12}  run"]
        for curve in self._evidence.curves:
            peak = wording.rate(curve.ascent.peak)
            lines.append(f"{peak:>10}{curve.length:>12,}{curve.mean_error:>12.4f}  {curve.name}")
        if diverged := self._evidence.diverged_peak:
            lines.append(f"\nA run with the peak {wording.rate(diverged)} diverged or was stopped.")
        return "\n".join(lines)

    def _predictions(self, schedule: Schedule, steps: jax.Array) -> Prediction:
        return predictions(self._parameters, self._evidence.units, fresh_views(schedule), steps)

    def _is_too_fast(self, schedule: Schedule, steps: jax.Array) -> jax.Array | bool:
        """For each forecast, whether the rate rises as fast as in a warmup that diverged."""
        if not (warmup := self._evidence.diverged_warmup):
            return False
        early = self._predictions(schedule, jnp.minimum(steps, float(warmup.steps + 1)))
        return early.peak >= 0.98 * warmup.peak

    def _forecast(
        self, caller: str, given: ScheduleLike, steps: Number | Sequence[float]
    ) -> tuple[Prediction, Schedule, jax.Array]:
        """Check the arguments and predict. Returns the prediction and the converted arguments.

        Outside a trace, it also refuses invalid rates, and warns of a forecast that is doubtful.
        """
        schedule, counts = as_schedule(given, caller), _as_steps(steps, caller)
        prediction = self._predictions(schedule, to_float(counts))
        if not is_traced((prediction, counts)):
            if np.isnan(prediction.loss).any():
                raise ValueError(
                    f"{caller}: the schedule has rates that are negative or not finite."
                )
            reasons: list[str] = []
            if counts.size:
                peaks = np.asarray(prediction.peak).reshape(-1, counts.size).max(axis=1)
                reasons += self._evidence.reasons_for_doubt(peaks, float(counts.max()))
            if np.any(np.asarray(prediction.error) > 1e-3 * np.asarray(prediction.loss)):
                reasons.append(
                    "the schedule changes too often for the law's sum to follow it closely."
                )
            warmup = self._evidence.diverged_warmup
            if warmup and np.any(self._is_too_fast(schedule, to_float(counts))):
                reasons.append(
                    f"the warmup may be too fast: a run that reached {wording.rate(warmup.peak)}"
                    f" by step {warmup.steps:,} diverged."
                )
            _warn_of_doubt(caller, reasons, stacklevel=4)
        return prediction, fresh_views(schedule), to_float(counts)

    def _cooldowns_of(self, running: RunSoFar, total_steps: int) -> ForecastCurve:
        """The final loss after a cooldown, by the step at which it starts."""
        rows = []
        with warnings.catch_warnings(action="ignore"):  # each step would have its own
            for cooldown in running.cooldowns_until(total_steps, 24):
                start, end = cooldown.start_step, cooldown.start_step + cooldown.steps
                rows.append((start, self.predict(cooldown, end), *self.interval(cooldown, end)))
        name = f"after a {USUAL_COOLDOWN:.0%} cooldown from this step"
        return ForecastCurve(name, *np.array(rows).T)

    def _warmup_of_design(self, given: float | None, total_steps: int) -> int:
        shortest = self._evidence.steepest_ascent.warmup_steps
        asked = shortest if given is None else given
        if not is_real(asked) or np.ndim(asked):
            raise TypeError(f"design: warmup_steps={brief(asked)} is not a number: give a count.")
        if not (asked >= 0 and asked % 1 == 0 and max(asked, shortest) < total_steps):
            raise ValueError(
                f"design: warmup_steps={brief(asked)} must be a whole number below total_steps="
                f"{total_steps}, and so must the fitted warmup of {wording.steps(shortest)}."
            )
        if asked < shortest:
            message = self._short_warmup_message(int(asked))
            warnings.warn(f"design: {message}: it is lengthened.", stacklevel=3)
        return max(int(asked), shortest)

    def _short_warmup_message(self, steps: int) -> str:
        fitted = wording.steps(self._evidence.steepest_ascent.warmup_steps)
        return f"a warmup of {steps:,} is shorter than the fitted {fitted}, and may diverge"


def load(path: PathLike) -> Law:
    """Read a law that `Law.save` wrote.

    Args:
        path: the JSON file.
    """
    return Law(*read_law(as_path(path)))


def plot_runs(
    law: Law,
    runs: Sequence[tuple[str, Schedule, int]],
    total_steps: int | None,
    ax: "Axes | None" = None,
) -> "Axes":
    """`Law.plot` for schedules that each come with a name, and the step up to which to draw it."""
    forecasts, first = [], law._evidence.earliest_step
    if running := law._evidence.running:
        first, end = running.step, total_steps or 2 * running.step
        running.require_room(end, "plot")
        forecasts.append(law._cooldowns_of(running, end))
    for name, schedule, length in runs:
        steps = np.linspace(min(first, length), length, 256).round()
        losses, band = law.predict(schedule, steps), law.interval(schedule, steps)
        forecasts.append(ForecastCurve(name, steps, losses, *band))
    # All forecasts are made first, so that an error leaves no half-drawn figure.
    return draw(law._evidence.curves, forecasts, ax)


def risks(law: Law, schedule: Schedule, total_steps: int) -> list[str]:
    """The ways in which a schedule is more likely to diverge than the fitted runs, in words.

    Only clear differences count, because a log shows its run's peak and warmup only roughly.
    """
    ascent, limit = Ascent.of(schedule, total_steps), law._evidence.steepest_ascent
    found = []
    if ascent.peak > 1.02 * limit.peak:
        found.append("a higher peak")
    if ascent.warmup_steps < limit.warmup_steps // 2:
        found.append("a shorter warmup")
    return found


def resolution(law: Law, loss: float) -> float:
    """The least gap between two forecasts near `loss` whose order can be trusted."""
    return law._evidence.resolution(law._parameters, loss)


def run_in_progress(law: Law) -> RunSoFar | None:
    """The run in progress that the law was adapted to, if there is one."""
    return law._evidence.running


def _warn_of_doubt(caller: str, reasons: Iterable[str], stacklevel: int) -> None:
    if message := " Also, ".join(reasons):
        warnings.warn(f"{caller}: {message} Do not rely on the forecast.", stacklevel=stacklevel)


def _own_length(schedule: Schedule) -> int | None:
    """The number of updates after which a schedule ends, or None if it has no usable end."""
    updates = float(length_of(schedule).updates)
    return int(updates) if 1 <= updates <= 2**53 else None


def _as_steps(given: Number | Sequence[float], caller: str) -> Array:
    steps = numpy_for(given).asarray(given)
    if not is_real(steps):
        raise TypeError(f"{caller}: steps={brief(given)} is not a number or an array of numbers.")
    if is_traced(steps):
        return steps
    if not np.all((steps >= 0) & np.isfinite(steps)):
        raise ValueError(f"{caller}: steps={brief(given)} must be counts of updates: 0 or more.")
    return steps.astype(np.float64)
