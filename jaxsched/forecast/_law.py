"""`Law`: a fitted law, which forecasts losses, chooses schedules, and is drawn and saved."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches import stack
from jaxsched._catalogue import Piecewise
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
from jaxsched._report import (
    Extent,
    add_legend,
    as_concrete_schedule,
    as_total_steps,
    axes_for,
    colours_for,
    labelled_runs,
    literal,
    wording,
)
from jaxsched.forecast._choosing import design_piecewise, tune_fields
from jaxsched.forecast._evidence import Ascent, Evidence
from jaxsched.forecast._formula import Parameters
from jaxsched.forecast._prediction import Prediction, predictions, standard_deviations
from jaxsched.forecast._stored import read_law, write_law

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Plottable: TypeAlias = ScheduleLike | Sequence[ScheduleLike] | Mapping[Any, ScheduleLike]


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
        prediction, schedule, steps = self._forecast("interval", schedule_or_batch, steps)
        law, evidence = self._parameters, self._evidence
        covariance = fresh_views(self._covariance)
        deviation = standard_deviations(law, covariance, evidence.units, schedule, steps)
        margin = jnp.hypot(deviation, evidence.model_error(law, prediction, steps))
        return jnp.maximum(prediction.loss - margin, 0), prediction.loss + margin

    def optimize(
        self, schedule: Schedule, *fields: str, total_steps: float | None = None
    ) -> Schedule:
        """The same class, with the named numbers and choices tuned for the lowest final loss.

        It never exceeds the highest peak that trained, nor shortens the warmup of that peak.

        Args:
            schedule: one schedule. The fields that are not named stay as they are.
            fields: names, or paths as `replace` takes them.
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
        # Where the caller's own schedule is past the limit in these ways, the limit gives way.
        if given.warmup_steps > 0 and given.first_rate > limit.first_rate:
            limit = limit._replace(first_rate=given.first_rate)
        if "peak_value" not in fields and limit.peak < given.peak < 1.01 * limit.peak:
            limit = limit._replace(peak=given.peak)  # a log can miss its run's peak by a little
        if given.warmup_steps < limit.warmup_steps and not any("warmup" in x for x in fields):
            message = self._short_warmup_message(given.warmup_steps)
            warnings.warn(f"optimize: {message}.", stacklevel=2)
            limit = limit._replace(warmup_steps=given.warmup_steps)

        def final_losses(batch: Schedule) -> np.ndarray:
            return np.asarray(self._predictions(batch, to_float(float(length))).loss, np.float64)

        best = tune_fields(final_losses, schedule, fields, length, limit)
        if total_steps is None and _own_length(best) != length:
            raise ValueError(
                f"optimize: tuning {', '.join(fields)} moves the end of the schedule: give"
                " total_steps=, the step at which the loss should be lowest."
            )
        self._forecast("optimize", best, length)  # for its warnings
        return best

    def design(self, *, total_steps: float, warmup_steps: float | None = None) -> Piecewise:
        """The schedule of free form with the lowest final loss, as a short `Piecewise`.

        It never exceeds the highest peak that trained, nor shortens the warmup of that peak.

        Args:
            total_steps: the length of the run.
            warmup_steps: the length of the warmup from 0; by default, and at least, the fitted one.
        """
        length = as_total_steps(total_steps, "design")
        shortest = self._evidence.steepest_ascent.warmup_steps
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
            message = self._short_warmup_message(int(asked))
            warnings.warn(f"design: {message}: it is lengthened.", stacklevel=2)
        warmup = max(int(asked), shortest)
        best = design_piecewise(self._parameters, self._evidence.units, length, warmup)
        self._forecast("design", best, length)  # for its warnings
        return best

    def plot(
        self, *schedules: _Plottable, total_steps: float | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the fitted runs, and forecasts with their bands. Returns the matplotlib axes.

        Args:
            schedules: those to forecast: one by one, in a list, in a dict of names, or a batch.
            total_steps: how far to forecast; by default, what each schedule suggests.
            ax: the matplotlib axes to draw in; by default new ones.
        """
        total_steps = as_total_steps(total_steps, "plot")
        forecasts = {}  # all are made first, so that an error leaves no half-drawn figure
        for name, schedule in _labelled_schedules(schedules):
            length = total_steps or Extent.of(schedule).shown_steps
            steps = np.linspace(min(self._evidence.earliest_step, length), length, 256).round()
            forecasts[name] = steps, self.predict(schedule, steps), self.interval(schedule, steps)

        (axes,) = axes_for(ax, 1)
        curves, lines = self._evidence.curves, []
        colours = iter(colours_for(len(curves) + len(forecasts)))
        for curve in curves:
            label = literal(curve.name)
            lines += axes.plot(curve.steps, curve.fitted, label=label, color=next(colours), lw=1)
            axes.plot(curve.steps, curve.losses, ".", color=lines[-1].get_color(), markersize=3)
        for name, (steps, losses, (low, high)) in forecasts.items():
            lines += axes.plot(steps, losses, "--", label=literal(name), color=next(colours))
            axes.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
        axes.set(xlabel=axes.get_xlabel() or "step", ylabel=axes.get_ylabel() or "loss")
        add_legend(axes, lines, own_figure=ax is None)
        return axes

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
        return "\n".join(lines)

    def _predictions(self, schedule: Schedule, steps: jax.Array) -> Prediction:
        return predictions(self._parameters, self._evidence.units, fresh_views(schedule), steps)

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
            reasons = self._evidence.reasons_for_doubt(prediction, np.asarray(counts))
            if message := " Also, ".join(reasons):
                warnings.warn(f"{caller}: {message} Do not rely on the forecast.", stacklevel=3)
        return prediction, fresh_views(schedule), to_float(counts)

    def _short_warmup_message(self, steps: int) -> str:
        fitted = wording.steps(self._evidence.steepest_ascent.warmup_steps)
        return f"a warmup of {steps:,} is shorter than the fitted {fitted}, and may diverge"


def load(path: PathLike) -> Law:
    """Read a law that `Law.save` wrote.

    Args:
        path: the JSON file.
    """
    return Law(*read_law(as_path(path)))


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


def _labelled_schedules(arguments: Sequence[_Plottable]) -> list[tuple[str, Schedule]]:
    """The schedules that `plot` was given, each with its label for the legend."""
    labelled: list[tuple[str, Schedule]] = []
    unnamed: list[ScheduleLike] = []
    for argument in arguments:
        if isinstance(argument, Mapping):
            labelled += [(str(k), as_concrete_schedule(v, "plot")) for k, v in argument.items()]
        elif isinstance(argument, Sequence) and not isinstance(argument, str):
            unnamed += argument
        else:
            unnamed.append(argument)
    if unnamed:  # these are labelled by the fields in which they differ
        runs = labelled_runs(stack(unnamed))
        labelled += [("forecast", runs[0][1])] if len(runs) == 1 else runs
    return [(label, require_single(schedule)) for label, schedule in labelled]
