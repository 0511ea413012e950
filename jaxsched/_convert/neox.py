"""GPT-NeoX: the `AnnealingLR` that it builds from its YAML files."""

import math
from collections.abc import Sequence

from jaxsched._catalogue import (
    Annealing,
    ExponentialDecay,
    Shift,
    Warmup,
    WarmupConstant,
    WarmupCosine,
)
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import cosine_wave, with_first_value
from jaxsched._convert.trainers import is_written, refuse_lost, settings_under
from jaxsched._core import Schedule

_STYLES = ("constant", "linear", "cosine", "exponential")
_FORKS_NAMES = {  # from Llemma's configs, which ship with NeoX
    "decay_lr_to": "min_lr=decay_lr_to * lr",
    "warmup_iters": "warmup=warmup_iters / lr_decay_iters",
}
_HALF = math.exp(-0.693)  # as NeoX rounds it


def from_neox(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    settings = settings_under(sections, overrides, "optimizer", "params")
    _refuse_unsupported(settings)
    lr = _peak(settings)
    if (floor := settings.get("min_lr", read.number, 0)) > lr:
        settings.refuse("min_lr", f"is above lr={lr}.")
    steps = settings.required("train_iters", read.positive_count)
    length = _decay_iters(settings, steps)
    warmup = length * settings.get("warmup", read.fraction, 0.01)
    if length - warmup < 1:
        settings.refuse("warmup", f"leaves the decay less than one of its {length} steps.")
    style = settings.get("lr_decay_style", read.one_of(_STYLES), "linear")
    refuse_lost(settings, sections)
    if 0 < warmup < 1:  # a count may not lie between 0 and 1, so build it a step later
        settings.warn("warmup", f"is under a step, so the first rate is {1 / warmup:.3g} times lr.")
        schedule: Schedule = Shift(
            _annealing(style, lr, floor, warmup + 1, length + 1, steps + 1), steps=1
        )
    else:
        schedule = _annealing(style, lr, floor, warmup, length, steps)
    return with_first_value(lr / warmup, schedule) if warmup else schedule


def _annealing(
    style: str, lr: float, floor: float, warmup: float, length: int, steps: int
) -> Schedule:
    """Past the decay's `length`, the exponential goes on falling and the cosine climbs back."""
    decay = length - warmup
    if style == "constant":
        return WarmupConstant(peak_value=lr, warmup_steps=warmup)
    if style == "linear":
        return Annealing(peak_value=lr, warmup_steps=warmup, total_steps=length, min_value=floor)
    if style == "exponential":
        return ExponentialDecay(
            peak_value=lr, warmup_steps=warmup, decay_steps=decay, decay_rate=_HALF, min_value=floor
        )
    if steps <= length:
        return WarmupCosine(peak_value=lr, warmup_steps=warmup, total_steps=length, end_value=floor)
    return Warmup(cosine_wave(lr, floor, decay), steps=warmup)


def _peak(settings: Settings) -> float:
    """NeoX overwrites an `lr` at the top level with the optimizer's, or with the default."""
    inside = [part for part in settings.sections if part.title == "params" and part.values_of("lr")]
    if inside:
        return Settings(inside, settings.overrides).required("lr", read.number)
    if is_written(settings, "lr") and "lr" not in settings.overrides.values:
        settings.refuse("lr", "is not under optimizer.params, so NeoX would use 0.001.")
    return settings.get("lr", read.number, 1e-3)


def _decay_iters(settings: Settings, steps: int) -> int:
    fraction = settings.get("lr_decay_fraction", read.number, None)
    length = settings.optional("lr_decay_iters", read.count)
    if length is None:
        length = steps if fraction is None else math.floor(steps * fraction)
    return max(length, 1)


def _refuse_unsupported(settings: Settings) -> None:
    if settings.holds("type", lambda given: str(given).lower() == "onebitadam"):
        settings.refuse(
            "type", "runs under DeepSpeed's WarmupDecayLR: see convert('deepspeed', ...).", fix=None
        )
    settings.refuse_if_set("scheduler", "is DeepSpeed's, which convert('deepspeed', ...) reads.")
    for name, own in _FORKS_NAMES.items():
        settings.refuse_if_set(name, f"is a fork's. Replace it: pass {name}=None and {own}.")
    settings.refuse_if_set("use_checkpoint_lr_scheduler", "takes the schedule from a checkpoint.")
