"""Levanter: the schedule of an `optimizer` section, over `trainer.num_train_steps`.

A run is one or more cycles, each a warmup, a plateau and a decay, and then perhaps a cooldown.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from jaxsched._catalogue import (
    Clip,
    InverseSqrt,
    Join,
    Ramp,
    Repeat,
    Shift,
    WarmupCosinePower,
    WarmupPolynomial,
)
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section, is_section
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import hand_over
from jaxsched._convert.trainers import (
    MAX_CYCLES,
    refuse_lost,
    run_length,
    settings_under,
    warmup_stable_decay,
    warn_if_bare,
)
from jaxsched._core import Curve, Schedule, is_real
from jaxsched._files import read_number

_SHAPES = ("constant", "cosine", "linear", "polynomial", "inv", "inv_sqrt", "inv_sqrt_decay")
_MAX_REPEATS = 100_000


@dataclasses.dataclass(frozen=True)
class _Run:
    """`lr_schedule` names the `shape`, as a word or as a mapping of a `type` and its `options`."""

    settings: Settings
    lr: float
    floor: float
    shape: str
    options: Settings


def from_levanter(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    settings = settings_under(sections, overrides, "trainer", "optimizer")
    run = _read_run(settings)
    total = run_length(settings, "num_train_steps", read.positive_count, 400_000)
    if (cooldown := _steps(settings.get("cooldown", _length, 0), of=total)) >= total:
        settings.refuse("cooldown", "takes the whole run.")
    if settings.is_set("stable") and settings.optional("decay", _length) is None:
        reason = "has replaced `stable`: it is the steps that warmup, stable and cooldown leave."
        settings.refuse("decay", reason)

    parts, value, cycle_of = [], 0.0, functools.cache(_cycle)
    for i, length in enumerate(_cycle_lengths(settings, total - cooldown)):
        cycle, value = cycle_of(run, length, value, is_first=i == 0)
        parts.append((cycle, length))
    if cooldown:
        parts.append((Ramp(init_value=value, end_value=run.floor, steps=cooldown), cooldown))
    warn_if_bare(settings, "learning_rate", "trainer", "optimizer")
    warn_if_bare(settings, "num_train_steps", "trainer")
    _warn_of_pitfalls(settings)
    settings.ignore("rewarmup")
    refuse_lost(settings, sections)
    return _joined(parts)


def _read_run(settings: Settings) -> _Run:
    is_namo = settings.holds("type", lambda given: given in ("namo", "namoD"))
    lr = settings.get("learning_rate", read.number, 1e-2 if is_namo else 6e-4)
    floor = lr * settings.get("min_lr_ratio", read.fraction, 0.1)
    shape = settings.get("lr_schedule", _shape, "cosine")
    has_options = settings.holds("lr_schedule", is_section)
    given = settings.required("lr_schedule", read.mapping) if has_options else {}
    options = Settings([Section(given, ("lr_schedule",))], settings.overrides)
    options.ignore("type")
    return _Run(settings, lr, floor, shape, options)


def _warn_of_pitfalls(settings: Settings) -> None:
    if any(
        part.title == "trainer" and part.values_of("learning_rate") for part in settings.sections
    ):
        settings.warn(
            "learning_rate",
            "is read as if it stood under optimizer. The early versions that had it under trainer"
            " decayed to 0, which min_lr_ratio=0 gives, and some a warmup's length sooner.",
        )
    has_idle_lr = settings.holds("type", lambda given: given in ("muon", "scion", "mini"))
    if has_idle_lr and settings.is_set("lr"):
        settings.warn("lr", "is accepted by Levanter, but the schedule follows learning_rate.")


def _cycle_lengths(settings: Settings, total: int) -> list[int]:
    given = [name for name in ("cycle_length", "haps", "cycles") if settings.is_set(name)]
    if not given:
        return [total]
    name = given[0]
    if name == "cycle_length" and len(given) > 1:
        settings.refuse(name, f"is set beside {given[1]}, which Levanter refuses.", fix=None)
    if settings.holds(name, lambda value: not is_real(read_number(value))):
        ends = settings.required(name, read.list_of(read.positive_count))
        ends = list(itertools.accumulate(ends)) if name == "cycle_length" else ends
    elif name == "cycle_length":  # the last cycle takes the remainder
        length = _steps(settings.required(name, _length), of=total)
        ends = [length * i for i in _restarts(settings, name, total // max(length, 1))]
    else:
        count = settings.required(name, read.positive_count)
        ends = [int(total / count * i) for i in _restarts(settings, name, count)]
    ends = ends if total in ends[-1:] else [*ends, total]
    if min(lengths := [end - start for start, end in itertools.pairwise([0, *ends])]) < 1:
        settings.refuse(name, f"does not give cycles that follow each other within {total} steps.")
    if sum(1 for _ in itertools.groupby(lengths)) > MAX_CYCLES:
        settings.refuse(name, f"gives more than the limit of {MAX_CYCLES} unlike cycles.")
    return lengths


def _restarts(settings: Settings, name: str, cycles: int) -> range:
    if cycles > _MAX_REPEATS:
        settings.refuse(name, f"gives more than the limit of {_MAX_REPEATS:,} cycles.")
    return range(1, cycles)


def _cycle(run: _Run, length: int, start: float, *, is_first: bool) -> tuple[Schedule, float]:
    """One cycle that warms up from `start`, and the value that the next one warms up from."""
    name, default = ("warmup", 0.01) if is_first else ("rewarmup", 0)
    warmup = min(_steps(run.settings.get(name, _length, default), of=length), length)
    given = run.settings.optional("decay", _length)
    steps = min(length if given is None else _steps(given, of=length), length - warmup)
    decay, end = _decay(run, max(steps, 1), warmup)
    run.options.refuse_unread(arguments=run.options.sections)
    plain = functools.partial(warmup_stable_decay, run.lr, warmup=warmup, total=length, init=start)
    plateau = plain(run.lr, "linear", decay=0)
    if run.shape == "constant" or not steps:
        return plateau, run.lr
    if isinstance(decay, Ramp):
        return plain(end, decay.curve, decay=steps), end
    return hand_over(plateau, decay, at=length - steps, origin=length - steps), end


def _decay(run: _Run, steps: int, warmup: int) -> tuple[Schedule, float]:
    """The decay, and its value after `steps`."""
    lr, floor, option = run.lr, run.floor, run.options.get
    fall = {"peak_value": lr, "end_value": floor, "total_steps": steps}
    if run.shape == "polynomial":
        return WarmupPolynomial(**fall, power=option("power", read.positive, 2)), floor
    if run.shape == "cosine" and (power := option("exponent", read.positive, 1)) != 1:
        return WarmupCosinePower(**fall, power=power), floor
    if run.shape == "inv":
        if not floor:
            run.settings.refuse("min_lr_ratio", "leaves 'inv' no floor, which Levanter needs.")
        divisor = Ramp(init_value=1, end_value=lr / floor, steps=steps)
        second = lr / (1 + (lr / floor - 1) / steps)  # the first step takes the second's rate
        return Clip(lr / divisor, max_value=second), floor
    if run.shape == "inv_sqrt":  # flat until the warmup and the decay have taken `timescale` steps
        timescale = option("timescale", read.positive_count, 10_000)
        root = InverseSqrt(peak_value=lr, timescale=timescale, min_value=floor)
        end = lr * math.sqrt(timescale / max(warmup + steps, timescale))
        return Shift(root, steps=warmup - timescale), max(end, floor)
    if run.shape == "inv_sqrt_decay":
        if (constant := option("decay_constant", read.positive, 28.6)) > steps:
            run.options.refuse("decay_constant", f"is above the decay's {steps} steps.")
        root = InverseSqrt(peak_value=lr, timescale=steps / constant, min_value=floor)
        return root, max(lr / math.sqrt(1 + constant), floor)
    curve: Curve = "cosine" if run.shape == "cosine" else "linear"
    return Ramp(init_value=lr, end_value=floor, steps=steps, curve=curve), floor


def _joined(parts: list[tuple[Schedule, int]]) -> Schedule:
    """Schedules of these lengths in a row. Equal neighbours become a `Repeat`, but for the last."""
    schedules, lengths = [], []
    for (schedule, length), equal in itertools.groupby(parts[:-1]):
        count = len(list(equal))
        schedules.append(Repeat(schedule, period_steps=length) if count > 1 else schedule)
        lengths.append(count * length)
    last, boundaries = parts[-1][0], list(itertools.accumulate(lengths))
    return Join([*schedules, last], boundaries=boundaries) if schedules else last


def _shape(given: Any) -> str:
    return read.one_of(_SHAPES)(
        dict(Section(given).items()).get("type") if is_section(given) else given
    )


def _length(given: Any) -> float:
    """A fraction up to 1, or whole steps."""
    return read.count(given) if read.number(given) > 1 else read.number(given)


def _steps(length: float, *, of: int) -> int:
    return int(length * of if length <= 1 else length)
