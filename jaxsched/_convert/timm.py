"""timm: the arguments of its `train.py`, as in the `args.yaml` that a run saves.

The scheduler ticks once an epoch, or with `sched_on_updates` once an update.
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
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import drops, hand_over
from jaxsched._convert.trainers import (
    MAX_CYCLES,
    is_written,
    refuse_lost,
    run_length,
    settings_under,
    warmup_stable_decay,
    warn_if_bare,
)
from jaxsched._core import Curve, Schedule

_CURVES: dict[str, Curve] = {
    "1-sqrt": "one_minus_sqrt",
    "power": "one_minus_sqrt",
    "linear": "linear",
    "cosine": "cosine",
}
_MAX_DROPS = 10_000
_SHORT_FLAGS = {"b": "batch_size", "dr": "decay_rate"}
_OPTIONAL = (
    *("lr_base", "lr_base_size", "lr_base_scale", "lr_noise_pct", "lr_noise_std", "lr_k_decay"),
    *("lr_cycle_limit", "lr_cycle_mul", "lr_cycle_decay", "lr_decay_fn", "lr_stable_timescale"),
    *("decay_epochs", "decay_milestones", "decay_rate", "cooldown_epochs", "world_size"),
)


@dataclasses.dataclass
class _Run:
    """The arguments that all schedules share, with lengths in ticks."""

    settings: Settings
    lr: float
    floor: float
    epoch: int
    length: int
    warmup: int
    warmup_prefix: bool


def from_timm(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    tops = [
        Section({_SHORT_FLAGS.get(name, name): given for name, given in top.items()})
        for top in settings_under(sections, overrides).sections
    ]
    settings = Settings(tops, overrides)
    settings.ignore(*_OPTIONAL)
    settings.refuse_resumed("start_epoch", 0)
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
    run = _Run(
        settings,
        lr=settings.optional("lr", read.number) or _scaled_lr(settings),
        floor=settings.get("min_lr", read.number, 0),
        epoch=epoch,
        length=epoch * run_length(settings, "epochs", read.positive_count, 300),
        warmup=epoch * settings.get("warmup_epochs", read.count, 5),
        warmup_prefix=settings.get("warmup_prefix", read.flag, False),
    )
    schedule = _with_warmup(run, name, _DECAYS[name](run))
    warn_if_bare(settings, "sched", "lr", "lr_base", "epochs", "opt", "batch_size")
    refuse_lost(settings, sections)
    return schedule if on_updates else ByEpoch(schedule, steps_per_epoch=updates)


def _scaled_lr(settings: Settings) -> float:
    """Without `lr`, `train.py` scales `lr_base` by the size of the global batch."""
    if is_written(settings, "learning_rate"):
        settings.refuse("lr", "is not set, and timm does not read learning_rate.")
    batch = settings.required(
        "world_size", read.positive_count, "without lr, the rate grows with the number of processes"
    )
    batch *= settings.get("batch_size", read.positive_count, 128)
    batch *= settings.get("grad_accum_steps", read.positive_count, 1)
    ratio = batch / settings.get("lr_base_size", read.positive_count, 256)
    optimizer = settings.get("opt", read.text, "sgd").lower()
    scale = "sqrt" if "ada" in optimizer or "lamb" in optimizer else "linear"
    if settings.is_set("lr_base_scale"):
        scale = settings.required("lr_base_scale", read.one_of(["linear", "sqrt"]))
    ratio = math.sqrt(ratio) if scale == "sqrt" else ratio
    return settings.get("lr_base", read.number, 0.1) * ratio


def _with_warmup(run: _Run, name: str, decay: Schedule) -> Schedule:
    """Unless the warmup is a prefix, it hides the start of the decay."""
    start = run.settings.get("warmup_lr", read.number, 1e-5)
    hidden = 0 if run.warmup_prefix or name in ("wsd", "rsqrt", "constant") else run.warmup
    if name == "tanh" and hidden:  # the one warmup that meets its decay, rather than `lr`
        return Warmup(Shift(decay, steps=hidden), steps=run.warmup, init_value=start)
    warmup = Ramp(init_value=start, end_value=run.lr, steps=run.warmup)
    return hand_over(warmup, decay, at=run.warmup, origin=run.warmup - hidden)


def _cycles(shape: Callable[[_Run, float, float], Schedule], run: _Run) -> Schedule:
    if (count := run.settings.get("lr_cycle_limit", read.positive_count, 1)) > MAX_CYCLES:
        run.settings.refuse("lr_cycle_limit", f"is above the limit of {MAX_CYCLES}.")
    growth = run.settings.get("lr_cycle_mul", read.positive, 1)
    decay = run.settings.get("lr_cycle_decay", read.number, 0.5)
    lengths = [run.length * growth**i for i in range(count)]
    if lengths[-1] < 1:
        run.settings.refuse("lr_cycle_mul", "leaves less than a step for the last cycle.")
    cycles = [shape(run, run.lr * decay**i, length) for i, length in enumerate(lengths)]
    return Join(cycles, boundaries=list(accumulate(lengths[:-1]))) if count > 1 else cycles[0]


def _cosine(run: _Run, peak: float, length: float) -> Schedule:
    _refuse_k_decay(run.settings)
    return Ramp(init_value=peak, end_value=run.floor, steps=length, curve="cosine")


def _poly(run: _Run, peak: float, length: float) -> Schedule:
    _refuse_k_decay(run.settings)
    power = run.settings.get("decay_rate", read.number, 0.1)
    return WarmupPolynomial(peak_value=peak, total_steps=length, end_value=run.floor, power=power)


def _tanh(run: _Run, peak: float, length: float) -> Schedule:
    """`(1 - tanh(x)) / 2` is `1 / (1 + exp(2 * x))`, and `x` goes from -7 to 3."""
    growth = Ramp(init_value=math.exp(-14), end_value=math.exp(6), steps=length, curve="geometric")
    fall = run.floor + (peak - run.floor) / (1 + growth)
    return Join([fall, Constant(run.floor)], boundaries=[length])


def _refuse_k_decay(settings: Settings) -> None:
    if settings.get("lr_k_decay", read.number, 1) != 1:
        settings.refuse("lr_k_decay", "bends the curve, which convert does not reproduce.")


def _step(run: _Run) -> Schedule:
    period = run.epoch * (run.settings.optional("decay_epochs", read.positive) or 90)
    rate = run.settings.get("decay_rate", read.number, 0.1)
    if period == int(period):
        return ExponentialDecay(
            peak_value=run.lr, decay_steps=int(period), decay_rate=rate, staircase=True
        )
    # timm divides in floats, where `36 // 7.2` is 4. A fraction of the float does the same.
    if (count := int(run.length // period)) > _MAX_DROPS:
        run.settings.refuse("decay_epochs", f"gives more than the limit of {_MAX_DROPS:,} drops.")
    return drops(run.lr, rate, [math.ceil(Fraction(period) * (i + 1)) for i in range(count)])


def _multistep(run: _Run) -> Schedule:
    """Each milestone comes a tick early, but the run's first tick keeps the optimizer's rate."""
    epochs = run.settings.get("decay_milestones", read.ordered(read.count), [90, 180, 270])
    ticks = [max(epoch * run.epoch - 1, 0 if run.warmup else 1) for epoch in epochs]
    return drops(run.lr, run.settings.get("decay_rate", read.number, 0.1), ticks)


def _wsd(run: _Run) -> Schedule:
    return _final_decay(run, max(run.lr, run.floor), run.floor, "1-sqrt")


def _rsqrt(run: _Run) -> Schedule:
    timescale: float = run.warmup
    if not timescale or run.settings.is_set("lr_stable_timescale"):
        timescale = run.epoch * run.settings.required("lr_stable_timescale", read.positive)
    stable = InverseSqrt(peak_value=run.lr, timescale=timescale, min_value=run.floor)
    return run.floor + (stable - run.floor) * _final_decay(run, 1, 0, "linear")


def _final_decay(run: _Run, peak: float, end: float, default_curve: str) -> Schedule:
    length = run.length if run.warmup_prefix else run.length - run.warmup
    epochs = run.settings.optional("decay_epochs", read.positive) or 0.2
    if not 0 < (decay := round(epochs * (length if epochs < 1 else run.epoch))) <= length:
        run.settings.refuse("decay_epochs", "does not fit after the warmup, which timm refuses.")
    curve = _CURVES[run.settings.optional("lr_decay_fn", read.one_of(_CURVES)) or default_curve]
    return warmup_stable_decay(peak, end, curve, warmup=0, decay=decay, total=length)


_DECAYS: dict[str, Callable[[_Run], Schedule]] = {
    "cosine": functools.partial(_cycles, _cosine),
    "poly": functools.partial(_cycles, _poly),
    "tanh": functools.partial(_cycles, _tanh),
    "step": _step,
    "multistep": _multistep,
    "wsd": _wsd,
    "rsqrt": _rsqrt,
    "constant": lambda run: Constant(run.lr),
}
