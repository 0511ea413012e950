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
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import refuse_lost
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings, settings_under
from jaxsched._convert.shapes import cosine_wave, with_first_value
from jaxsched._core import Schedule

_STYLES = ("constant", "linear", "cosine", "exponential")
# Keys of a fork, which occur in the Llemma configs that ship with NeoX, and how to restate them.
_FORK_KEYS = {
    "decay_lr_to": "min_lr=decay_lr_to * lr",
    "warmup_iters": "warmup=warmup_iters / lr_decay_iters",
}
_HALF = math.exp(-0.693)  # NeoX's exponential halves the rate with this rounded logarithm


def from_neox(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    settings = settings_under(sections, conversion, "optimizer", "params")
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
    if style == "cosine" and 0 < floor < lr:
        settings.warn(
            "min_lr",
            "is where the cosine arrives, as in GPT-NeoX since August 2023. Older versions, such as"
            " Pythia's, cut a cosine to 0 off at min_lr, which gives lower rates (up to 1.8 times"
            " for Pythia). jaxsched.Annealing with style='cosine' and min_value=min_lr is close to"
            " those.",
        )
    if 0 < warmup < 1:
        # A count may not lie between 0 and 1. So add a step to every length, and then skip it.
        settings.warn("warmup", f"is under a step, so the first rate is {1 / warmup:.3g} times lr.")
        schedule: Schedule = Shift(
            _annealing(style, lr, floor, warmup + 1, length + 1, steps + 1), steps=1
        )
    else:
        schedule = _annealing(style, lr, floor, warmup, length, steps)
    # NeoX gives the first update the warmup's rate at step 1, and not a rate of 0.
    return with_first_value(lr / warmup, schedule) if warmup else schedule


def _annealing(
    style: str, lr: float, floor: float, warmup: float, length: int, steps: int
) -> Schedule:
    """`AnnealingLR` over `length` steps, in a run of `steps`.

    If the run is the longer, the exponential goes on falling and the cosine climbs back.
    """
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
    """`optimizer.params.lr`, or its default. NeoX overwrites a top-level `lr` with that."""
    inside = [part for part in settings.sections if part.title == "params" and part.values_of("lr")]
    if inside:
        return Settings(inside, settings.conversion).required("lr", read.number)
    if settings.is_in_config("lr") and "lr" not in settings.conversion.overrides:
        settings.refuse("lr", "is not under optimizer.params, so NeoX would use 0.001.")
    return settings.get("lr", read.number, 1e-3)


def _decay_iters(settings: Settings, steps: int) -> int:
    """The length of the schedule, with its warmup. It may differ from the run's `steps`."""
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
    for name, replacement in _FORK_KEYS.items():
        settings.refuse_if_set(
            name, f"is a fork's. Replace it: pass {name}=None and {replacement}."
        )
    settings.refuse_if_set("use_checkpoint_lr_scheduler", "takes the schedule from a checkpoint.")
