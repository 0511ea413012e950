"""timm: the arguments of its `train.py`, as in the `args.yaml` that a run saves.

timm steps its scheduler once an epoch, or with `sched_on_updates` once an update. This module calls
such a step a tick. It builds the schedule in ticks, and converts it to updates at the end.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate

from jaxsched._catalogue import (
    ByEpoch,
    Constant,
    ExponentialDecay,
    InverseSqrt,
    Join,
    Ramp,
    Shift,
    Warmup,
    WarmupPolynomial,
)
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import refuse_lost, run_length, warn_if_fragment
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings, settings_under
from jaxsched._convert.shapes import MAX_CYCLES, drops, hand_over, warmup_stable_decay
from jaxsched._core import Curve, Schedule

_CURVES: dict[str, Curve] = {
    "1-sqrt": "one_minus_sqrt",
    "power": "one_minus_sqrt",
    "linear": "linear",
    "cosine": "cosine",
}
_MAX_DROPS = 10_000
_SHORT_FLAGS = {"b": "batch_size", "dr": "decay_rate"}
# The settings that only some of the schedulers read.
_OPTIONAL = (
    *("lr_base", "lr_base_size", "lr_base_scale", "lr_noise_pct", "lr_noise_std", "lr_k_decay"),
    *("lr_cycle_limit", "lr_cycle_mul", "lr_cycle_decay", "lr_decay_fn", "lr_stable_timescale"),
    *("decay_epochs", "decay_milestones", "decay_rate", "cooldown_epochs", "world_size"),
)


@dataclasses.dataclass
class _Arguments:
    """The arguments that every `sched` takes. `epoch`, `length` and `warmup` count ticks."""

    settings: Settings
    lr: float
    floor: float
    epoch: int
    length: int
    warmup: int
    warmup_prefix: bool


def from_timm(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    top_levels = [
        Section({_SHORT_FLAGS.get(name, name): given for name, given in top.items()})
        for top in settings_under(sections, conversion).sections
    ]
    settings = Settings(top_levels, conversion)
    settings.ignore(*_OPTIONAL)
    settings.refuse_resumed("start_epoch", 0)
    # `Settings` takes the text "none" for null, but to timm it means that there is no scheduler.
    if any("none" in section.values_of("sched") for section in settings.sections):
        advice = "holds lr throughout: pass sched='constant' and warmup_epochs=0."
        if not settings.is_set("sched"):
            settings.refuse("sched", advice, fix=None)
    name = settings.get("sched", read.one_of(_DECAYS), "cosine")
    settings.refuse_if_set("lr_noise", "adds random noise, which convert does not reproduce.")
    meaning = "the updates in an epoch, after grad_accum_steps"
    updates = settings.required("steps_per_epoch", read.positive_count, meaning)
    on_updates = settings.get("sched_on_updates", read.flag, False)
    epoch = updates if on_updates else 1
    args = _Arguments(
        settings,
        lr=settings.optional("lr", read.number) or _scaled_lr(settings),
        floor=settings.get("min_lr", read.number, 0),
        epoch=epoch,
        length=epoch * run_length(settings, "epochs", read.positive_count, 300),
        warmup=epoch * settings.get("warmup_epochs", read.count, 5),
        warmup_prefix=settings.get("warmup_prefix", read.flag, False),
    )
    schedule = _with_warmup(args, name, _DECAYS[name](args))
    warn_if_fragment(settings, "sched", "lr", "lr_base", "epochs", "opt", "batch_size")
    refuse_lost(settings, sections)
    return schedule if on_updates else ByEpoch(schedule, steps_per_epoch=updates)


def _scaled_lr(settings: Settings) -> float:
    """Without `lr`, `train.py` scales `lr_base` by the global batch size."""
    if settings.is_in_config("learning_rate"):
        settings.refuse("lr", "is not set, and timm does not read learning_rate.")
    batch_size = settings.required(
        "world_size", read.positive_count, "without lr, the rate grows with the number of processes"
    )
    batch_size *= settings.get("batch_size", read.positive_count, 128)
    batch_size *= settings.get("grad_accum_steps", read.positive_count, 1)
    ratio = batch_size / settings.get("lr_base_size", read.positive_count, 256)
    optimizer = settings.get("opt", read.text, "sgd").lower()
    scale = "sqrt" if "ada" in optimizer or "lamb" in optimizer else "linear"
    if settings.is_set("lr_base_scale"):
        scale = settings.required("lr_base_scale", read.one_of(["linear", "sqrt"]))
    ratio = math.sqrt(ratio) if scale == "sqrt" else ratio
    return settings.get("lr_base", read.number, 0.1) * ratio


def _with_warmup(args: _Arguments, name: str, decay: Schedule) -> Schedule:
    """The warmup, and then `decay`.

    Most decays count from tick 0, so the warmup hides their start. They count from the warmup's end
    with `warmup_prefix`, and so do "wsd", "rsqrt" and "constant".
    """
    start = args.settings.get("warmup_lr", read.number, 1e-5)
    hidden = 0 if args.warmup_prefix or name in ("wsd", "rsqrt", "constant") else args.warmup
    if name == "tanh" and hidden:  # this warmup rises to the decay's value, and not to `lr`
        return Warmup(Shift(decay, steps=hidden), steps=args.warmup, init_value=start)
    warmup = Ramp(init_value=start, end_value=args.lr, steps=args.warmup)
    return hand_over(warmup, decay, at=args.warmup, origin=args.warmup - hidden)


def _cycles(shape: Callable[[_Arguments, float, float], Schedule], args: _Arguments) -> Schedule:
    """`lr_cycle_limit` cycles in a row, each built by `shape(args, peak, length)`."""
    if (count := args.settings.get("lr_cycle_limit", read.positive_count, 1)) > MAX_CYCLES:
        args.settings.refuse("lr_cycle_limit", f"is above the limit of {MAX_CYCLES}.")
    growth = args.settings.get("lr_cycle_mul", read.positive, 1)
    decay = args.settings.get("lr_cycle_decay", read.number, 0.5)
    lengths = [args.length * growth**i for i in range(count)]
    if lengths[-1] < 1:
        args.settings.refuse("lr_cycle_mul", "leaves less than a step for the last cycle.")
    cycles = [shape(args, args.lr * decay**i, length) for i, length in enumerate(lengths)]
    return Join(cycles, boundaries=list(accumulate(lengths[:-1]))) if count > 1 else cycles[0]


def _cosine(args: _Arguments, peak: float, length: float) -> Schedule:
    _refuse_k_decay(args.settings)
    return Ramp(init_value=peak, end_value=args.floor, steps=length, curve="cosine")


def _poly(args: _Arguments, peak: float, length: float) -> Schedule:
    _refuse_k_decay(args.settings)
    power = args.settings.get("decay_rate", read.number, 0.1)
    return WarmupPolynomial(peak_value=peak, total_steps=length, end_value=args.floor, power=power)


def _tanh(args: _Arguments, peak: float, length: float) -> Schedule:
    """timm's factor `(1 - tanh(x)) / 2`, with `x` going from -7 to 3.

    That equals `1 / (1 + exp(2 * x))`, in which `exp(2 * x)` is a geometric `Ramp`.
    """
    growth = Ramp(init_value=math.exp(-14), end_value=math.exp(6), steps=length, curve="geometric")
    fall = args.floor + (peak - args.floor) / (1 + growth)
    return Join([fall, Constant(args.floor)], boundaries=[length])


def _refuse_k_decay(settings: Settings) -> None:
    if settings.get("lr_k_decay", read.number, 1) != 1:
        settings.refuse("lr_k_decay", "bends the curve, which convert does not reproduce.")


def _step(args: _Arguments) -> Schedule:
    period = args.epoch * (args.settings.optional("decay_epochs", read.positive) or 90)
    rate = args.settings.get("decay_rate", read.number, 0.1)
    if period == int(period):
        return ExponentialDecay(
            peak_value=args.lr, decay_steps=int(period), decay_rate=rate, staircase=True
        )
    if (count := int(args.length // period)) > _MAX_DROPS:
        args.settings.refuse("decay_epochs", f"gives more than the limit of {_MAX_DROPS:,} drops.")
    # timm counts the drops as `tick // period`. The float 7.2 is a little above 7.2, so `36 // 7.2`
    # is 4 and not 5. Multiples of the float's exact value put each drop on the same tick.
    ticks = [math.ceil(Fraction(period) * (i + 1)) for i in range(count)]
    return drops(args.lr, rate, ticks)


def _multistep(args: _Arguments) -> Schedule:
    """timm applies each milestone one tick early.

    Without a warmup it sets no rate for tick 0, which keeps the optimizer's. No drop comes sooner
    than tick 1 then.
    """
    epochs = args.settings.get("decay_milestones", read.ordered(read.count), [90, 180, 270])
    ticks = [max(epoch * args.epoch - 1, 0 if args.warmup else 1) for epoch in epochs]
    return drops(args.lr, args.settings.get("decay_rate", read.number, 0.1), ticks)


def _wsd(args: _Arguments) -> Schedule:
    return _final_decay(args, max(args.lr, args.floor), args.floor, "1-sqrt")


def _rsqrt(args: _Arguments) -> Schedule:
    """An inverse square root, multiplied by a final decay to the floor."""
    timescale: float = args.warmup
    if not timescale or args.settings.is_set("lr_stable_timescale"):
        timescale = args.epoch * args.settings.required("lr_stable_timescale", read.positive)
    stable = InverseSqrt(peak_value=args.lr, timescale=timescale, min_value=args.floor)
    return args.floor + (stable - args.floor) * _final_decay(args, 1, 0, "linear")


def _final_decay(args: _Arguments, peak: float, end: float, default_curve: str) -> Schedule:
    """A plateau and then a decay, counted from the end of the warmup.

    `decay_epochs` is a number of epochs or, below 1, a fraction of the length.
    """
    length = args.length if args.warmup_prefix else args.length - args.warmup
    epochs = args.settings.optional("decay_epochs", read.positive) or 0.2
    decay = round(epochs * (length if epochs < 1 else args.epoch))
    if not 0 < decay <= length:
        args.settings.refuse("decay_epochs", "does not fit after the warmup, which timm refuses.")
    curve = _CURVES[args.settings.optional("lr_decay_fn", read.one_of(_CURVES)) or default_curve]
    return warmup_stable_decay(peak, end, curve, warmup=0, decay=decay, total=length)


_DECAYS: dict[str, Callable[[_Arguments], Schedule]] = {
    "cosine": functools.partial(_cycles, _cosine),
    "poly": functools.partial(_cycles, _poly),
    "tanh": functools.partial(_cycles, _tanh),
    "step": _step,
    "multistep": _multistep,
    "wsd": _wsd,
    "rsqrt": _rsqrt,
    "constant": lambda args: Constant(args.lr),
}
