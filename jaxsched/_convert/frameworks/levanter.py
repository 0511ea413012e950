"""Levanter: the schedule of an `optimizer` section, over `trainer.num_train_steps`.

A run is one or more cycles, each a warmup, a plateau and a decay, and then perhaps a cooldown.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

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
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import refuse_lost, run_length, warn_if_fragment
from jaxsched._convert.sections import Section, is_section
from jaxsched._convert.settings import Settings, settings_under
from jaxsched._convert.shapes import MAX_CYCLES, hand_over, warmup_stable_decay
from jaxsched._core import Curve, Schedule, is_real
from jaxsched._files import read_number

_SHAPES = ("constant", "cosine", "linear", "polynomial", "inv", "inv_sqrt", "inv_sqrt_decay")
_MAX_REPEATS = 100_000


@dataclasses.dataclass(frozen=True)
class _Options:
    """What all the cycles have in common.

    `lr_schedule` is either the name of the decay's `shape`, or a mapping with that name under
    `type` and the `shape_arguments` beside it.
    """

    settings: Settings
    lr: float
    floor: float
    shape: str
    shape_arguments: Settings


def from_levanter(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    settings = settings_under(sections, conversion, "trainer", "optimizer")
    options = _read_options(settings)
    total = run_length(settings, "num_train_steps", read.positive_count, 400_000)
    if (cooldown := _steps(settings.get("cooldown", _length, 0), of=total)) >= total:
        settings.refuse("cooldown", "takes the whole run.")
    if settings.is_set("stable") and settings.optional("decay", _length) is None:
        reason = "has replaced `stable`: it is the steps that warmup, stable and cooldown leave."
        settings.refuse("decay", reason)

    cycle_of = functools.cache(_cycle)  # a run may have thousands of equal cycles
    parts: list[tuple[Schedule, int]] = []  # each with its length
    value = 0.0  # where the last part ended
    for i, length in enumerate(_cycle_lengths(settings, total - cooldown)):
        cycle, value = cycle_of(options, length, value, is_first=i == 0)
        parts.append((cycle, length))
    if cooldown:
        parts.append((Ramp(init_value=value, end_value=options.floor, steps=cooldown), cooldown))
    warn_if_fragment(settings, "learning_rate", "trainer", "optimizer")
    warn_if_fragment(settings, "num_train_steps", "trainer")
    _warn_of_pitfalls(settings)
    settings.ignore("rewarmup")
    refuse_lost(settings, sections)
    return _joined(parts)


def _read_options(settings: Settings) -> _Options:
    is_namo = settings.holds("type", lambda given: given in ("namo", "namoD"))
    lr = settings.get("learning_rate", read.number, 1e-2 if is_namo else 6e-4)
    floor = lr * settings.get("min_lr_ratio", read.fraction, 0.1)
    shape = settings.get("lr_schedule", _shape, "cosine")
    has_arguments = settings.holds("lr_schedule", is_section)
    given = settings.required("lr_schedule", read.mapping) if has_arguments else {}
    arguments = Settings([Section(given, ("lr_schedule",))], settings.conversion)
    arguments.ignore("type")
    return _Options(settings, lr, floor, shape, arguments)


def _warn_of_pitfalls(settings: Settings) -> None:
    if any(
        part.title == "trainer" and part.values_of("learning_rate") for part in settings.sections
    ):
        settings.warn(
            "learning_rate",
            "is read as if it stood under optimizer. The early versions that had it under trainer"
            " decayed to 0, which min_lr_ratio=0 gives, and some a warmup's length sooner.",
        )
    ignores_lr = settings.holds("type", lambda given: given in ("muon", "scion", "mini"))
    if ignores_lr and settings.is_set("lr"):
        settings.warn("lr", "is accepted by Levanter, but the schedule follows learning_rate.")


def _cycle_lengths(settings: Settings, total: int) -> list[int]:
    """The steps of each cycle. They add up to `total`.

    `cycle_length` is one length for all cycles, or a list of lengths. `cycles`, or its older name
    `haps`, is a number of equal cycles, or a list of the steps at which cycles end.
    """
    given = [name for name in ("cycle_length", "haps", "cycles") if settings.is_set(name)]
    if not given:
        return [total]
    name = given[0]
    if name == "cycle_length" and len(given) > 1:
        settings.refuse(name, f"is set beside {given[1]}, which Levanter refuses.", fix=None)
    is_list = settings.holds(name, lambda value: not is_real(read_number(value)))
    if is_list:
        ends = settings.required(name, read.list_of(read.positive_count))
        ends = list(itertools.accumulate(ends)) if name == "cycle_length" else ends
    elif name == "cycle_length":  # the last cycle takes the remainder
        length = _steps(settings.required(name, _length), of=total)
        ends = [length * i for i in _later_cycles(settings, name, total // max(length, 1))]
    else:
        count = settings.required(name, read.positive_count)
        ends = [int(total / count * i) for i in _later_cycles(settings, name, count)]
    ends = ends if total in ends[-1:] else [*ends, total]
    lengths = [end - start for start, end in itertools.pairwise([0, *ends])]
    if min(lengths) < 1:
        settings.refuse(name, f"does not give cycles that follow each other within {total} steps.")
    # Equal neighbours become one `Repeat`, so only a change of length counts towards the limit.
    if sum(1 for _ in itertools.groupby(lengths)) > MAX_CYCLES:
        settings.refuse(name, f"gives more than the limit of {MAX_CYCLES} unlike cycles.")
    return lengths


def _later_cycles(settings: Settings, name: str, cycles: int) -> range:
    """The indices of all cycles but the first. Refuses a number that is too large to list."""
    if cycles > _MAX_REPEATS:
        settings.refuse(name, f"gives more than the limit of {_MAX_REPEATS:,} cycles.")
    return range(1, cycles)


def _cycle(
    options: _Options, length: int, start: float, *, is_first: bool
) -> tuple[Schedule, float]:
    """One cycle that warms up from `start`, and the value that the next one warms up from."""
    name, default = ("warmup", 0.01) if is_first else ("rewarmup", 0)
    warmup = min(_steps(options.settings.get(name, _length, default), of=length), length)
    given = options.settings.optional("decay", _length)
    steps = min(length if given is None else _steps(given, of=length), length - warmup)
    decay, end = _decay(options, max(steps, 1), warmup)
    options.shape_arguments.refuse_unread(strict=options.shape_arguments.sections)
    with_decay = functools.partial(
        warmup_stable_decay, options.lr, warmup=warmup, total=length, init=start
    )
    plateau = with_decay(options.lr, "linear", decay=0)
    if options.shape == "constant" or not steps:
        return plateau, options.lr
    if isinstance(decay, Ramp):  # one class of the catalogue holds the whole cycle
        return with_decay(end, decay.curve, decay=steps), end
    return hand_over(plateau, decay, at=length - steps, origin=length - steps), end


def _decay(options: _Options, steps: int, warmup: int) -> tuple[Schedule, float]:
    """The decay, and its value after `steps`."""
    lr, floor, argument = options.lr, options.floor, options.shape_arguments.get
    fall = {"peak_value": lr, "end_value": floor, "total_steps": steps}
    if options.shape == "polynomial":
        return WarmupPolynomial(**fall, power=argument("power", read.positive, 2)), floor
    if options.shape == "cosine" and (power := argument("exponent", read.positive, 1)) != 1:
        return WarmupCosinePower(**fall, power=power), floor
    if options.shape == "inv":
        if not floor:
            options.settings.refuse("min_lr_ratio", "leaves 'inv' no floor, which Levanter needs.")
        divisor = Ramp(init_value=1, end_value=lr / floor, steps=steps)
        # Levanter counts the decay's step 0 as step 1, so its first two rates are equal.
        second = lr / (1 + (lr / floor - 1) / steps)
        return Clip(lr / divisor, max_value=second), floor
    if options.shape == "inv_sqrt":
        # The peak holds until the steps of the warmup and of the decay add up to `timescale`.
        timescale = argument("timescale", read.positive_count, 10_000)
        root = InverseSqrt(peak_value=lr, timescale=timescale, min_value=floor)
        end = lr * math.sqrt(timescale / max(warmup + steps, timescale))
        return Shift(root, steps=warmup - timescale), max(end, floor)
    if options.shape == "inv_sqrt_decay":
        if (constant := argument("decay_constant", read.positive, 28.6)) > steps:
            options.shape_arguments.refuse("decay_constant", f"is above the decay's {steps} steps.")
        root = InverseSqrt(peak_value=lr, timescale=steps / constant, min_value=floor)
        return root, max(lr / math.sqrt(1 + constant), floor)
    curve: Curve = "cosine" if options.shape == "cosine" else "linear"
    return Ramp(init_value=lr, end_value=floor, steps=steps, curve=curve), floor


def _joined(parts: list[tuple[Schedule, int]]) -> Schedule:
    """One schedule after another, each for its length.

    Equal neighbours become one `Repeat`. The last schedule never does, so that its end value holds.
    """
    schedules, lengths = [], []
    for (schedule, length), equal in itertools.groupby(parts[:-1]):
        count = len(list(equal))
        schedules.append(Repeat(schedule, period_steps=length) if count > 1 else schedule)
        lengths.append(count * length)
    last, boundaries = parts[-1][0], list(itertools.accumulate(lengths))
    return Join([*schedules, last], boundaries=boundaries) if schedules else last


def _shape(given: object) -> str:
    """The reader of `lr_schedule`: a name, or a mapping with the name under `type`."""
    name = dict(Section(given).items()).get("type") if is_section(given) else given
    return read.one_of(_SHAPES)(name)


def _length(given: object) -> float:
    """The reader of Levanter's lengths: up to 1 a fraction, and above 1 a number of steps."""
    return read.count(given) if read.number(given) > 1 else read.number(given)


def _steps(length: float, *, of: int) -> int:
    """A length in steps. A fraction is taken `of` that many, and rounded down."""
    return int(length * of if length <= 1 else length)
