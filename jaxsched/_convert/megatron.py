"""Megatron-LM: the flags of its training script, or the arguments of the older `AnnealingLR`."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from jaxsched._catalogue import (
    Annealing,
    ByExamples,
    Constant,
    InverseSqrt,
    Join,
    Piecewise,
    Ramp,
    Shift,
    WarmupConstant,
    WarmupCosine,
    WarmupLinear,
    WarmupStableDecay,
)
from jaxsched._convert import readers as read
from jaxsched._convert.megatron_batches import Batches, read_batches, stages
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section, training_sections
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import hand_over
from jaxsched._core import Curve, Schedule, spelling_key

_INVERSE_SQRT = "inverse-square-root"
_STYLES = ("constant", "linear", "cosine", _INVERSE_SQRT, "WSD")
_WSD_CURVES: dict[str, Curve] = {
    "exponential": "geometric",
    "linear": "linear",
    "cosine": "cosine",
    "minus_sqrt": "one_minus_sqrt",
}
_LENGTHS = {
    unit: (f"train_{unit}", f"lr_decay_{unit}", f"lr_warmup_{unit}")
    for unit in ("iters", "samples")
}
_FLAGS = (
    *_LENGTHS["iters"],
    *_LENGTHS["samples"],
    *("lr_decay_style", "lr_warmup_fraction", "lr_warmup_init", "min_lr", "rampup_batch_size"),
    *("lr_wsd_decay_style", "lr_wsd_decay_iters", "lr_wsd_decay_samples"),
    *("step_batch_size_schedule", "step_lr_rescale_schedule", "step_lr_rescale_warmup_samples"),
)
_BY_SAMPLES = ("rampup_batch_size", "step_batch_size_schedule", "step_lr_rescale_schedule")
_FROM_CHECKPOINT = ("use_checkpoint_opt_param_scheduler", "use_checkpoint_lr_scheduler")
_NOT_REPRODUCED = {
    **dict.fromkeys(
        ("lr_decay_tokens", "lr_warmup_tokens"),
        "counts tokens, which needs a clock such as jaxsched.DecayByTokens.",
    ),
    "decoupled_lr": "gives the embeddings a second schedule. Convert each with decoupled_lr=0:"
    " theirs with decoupled_lr and decoupled_min_lr as the overrides lr and min_lr.",
    "decrease_batch_size_if_needed": "makes the batch size depend on the number of devices. If"
    " theirs divide global_batch_size, it has no effect, and the override False says so.",
}


@dataclasses.dataclass(frozen=True)
class _Recipe:
    """A schedule whose lengths are in one unit, iterations or samples."""

    style: str
    lr: float
    min_lr: float
    init_lr: float
    warmup: float
    total: float
    anneal: float
    anneal_curve: Curve

    def in_steps(self, batch_size: int) -> "_Recipe":
        warmup, total, anneal = (n / batch_size for n in (self.warmup, self.total, self.anneal))
        return dataclasses.replace(self, warmup=warmup, total=total, anneal=anneal)

    def in_samples(self, batches: Batches) -> "_Recipe":
        warmup, total = batches.samples_in(self.warmup), batches.samples_in(self.total)
        anneal = self.anneal and total - batches.samples_in(self.anneal_start)
        return dataclasses.replace(self, warmup=warmup, total=total, anneal=anneal)

    @property
    def anneal_start(self) -> float:
        return self.total - self.anneal

    @property
    def needs_samples(self) -> bool:
        """Whether updates are too coarse a unit for these lengths."""
        lengths = (self.warmup, self.total, self.anneal, self.anneal_start)
        return (
            any(0 < length < 1 for length in lengths)
            or (self.style == "WSD" and self.anneal_start < self.warmup)
            or (self.style == _INVERSE_SQRT and not self.warmup)
        )

    @property
    def ends_with_a_drop(self) -> bool:
        return self.style == _INVERSE_SQRT or (self.style == "WSD" and not self.anneal)


def from_megatron(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    settings = Settings(training_sections(sections, (*_FLAGS, "start_lr")), overrides)
    for name, reason in _NOT_REPRODUCED.items():
        settings.refuse_if_set(name, reason)
    is_classic = settings.holds("type", lambda name: spelling_key(str(name)) == "annealinglr")
    schedule = _annealing(settings) if is_classic else _from_flags(settings)
    settings.refuse_unread()
    return schedule


def _annealing(settings: Settings) -> Schedule:
    settings.refuse_resumed("last_iter", 0)
    settings.warn(
        "type",
        "follows the variant that has lr_decay_tokens. The classes of that name in Megatron 1.0"
        " and GPT-NeoX decay differently: convert('neox', ...) follows the latter.",
    )
    styles = ("linear", "cosine", "exponential", "constant")
    style: Any = settings.required("decay_style", read.one_of(styles))
    return Annealing(
        peak_value=settings.required("start_lr", read.number),
        warmup_steps=settings.required("warmup_iter", read.length),
        total_steps=settings.required("total_iters", read.positive_length),
        style=style,
        min_value=settings.get("min_lr", read.number, 0),
    )


def _from_flags(settings: Settings) -> Schedule:
    settings.ignore("global_batch_size", "seq_length", *_FLAGS)
    if settings.is_set("wd_incr_steps"):  # a run's saved config, with lengths that it worked out
        settings.ignore("lr_decay_steps", "lr_warmup_steps")
    for name in filter(settings.is_set, _FROM_CHECKPOINT):
        settings.warn(name, "lets a loaded checkpoint's schedule win over the one converted here.")
    unit = _unit(settings)
    recipe = _recipe(settings, unit)
    if unit == "iters" and not (recipe.needs_samples or any(map(settings.is_set, _BY_SAMPLES))):
        return _by_step(recipe, Batches([1]))
    batches = read_batches(settings)
    if unit == "iters":
        is_stepped = settings.is_set("step_batch_size_schedule")
        recipe = recipe.in_samples(batches if is_stepped else Batches(batches.sizes[-1:]))
    if 0 < recipe.warmup < 1:
        settings.refuse("lr_warmup_fraction", "gives a warmup of less than one sample.")
    # Steps stay exact in 32 bits, where counts of samples may not.
    in_steps = recipe.in_steps(batches.sizes[-1])
    if batches.boundaries or in_steps.needs_samples:
        return _rescaled(_by_step(recipe, batches), settings, batches)
    return _rescaled(_by_step(in_steps, Batches([1])), settings, batches)


def _rescaled(schedule: Schedule, settings: Settings, batches: Batches) -> Schedule:
    """`schedule` times factors that change at counts of samples, at once or along a line."""
    if not (
        given := settings.optional("step_lr_rescale_schedule", stages(read.count, read.positive))
    ):
        return schedule
    knots = given[1:]
    if ramp := settings.get("step_lr_rescale_warmup_samples", read.count, 0):
        changes = list(itertools.pairwise(given))
        if any(at - before < ramp for (before, _), (at, _) in changes):
            reason = "is longer than a gap between thresholds, which Megatron refuses."
            settings.refuse("step_lr_rescale_warmup_samples", reason)
        knots = [knot for (_, old), (at, new) in changes for knot in ((at, old), (at + ramp, new))]
    table = Piecewise(
        init_value=given[0][1],
        boundaries=[at for at, _ in knots],
        values=[factor for _, factor in knots],
        curve="linear" if ramp else "step",
    )
    return schedule * ByExamples(table, batch_sizes=batches.sizes, boundaries=batches.boundaries)


def _unit(settings: Settings) -> str:
    iters, samples = (list(filter(settings.is_set, names)) for names in _LENGTHS.values())
    if iters and samples:
        reason = f"counts iterations while {samples[0]} counts samples, which Megatron refuses."
        settings.refuse(iters[0], f"{reason} Restate them in one unit.", fix=None)
    return "samples" if samples else "iters"


def _recipe(settings: Settings, unit: str) -> _Recipe:
    style = settings.get("lr_decay_style", read.one_of(_STYLES), "linear")
    lr = settings.required("lr", read.number)
    lower = {name: settings.get(name, read.number, 0) for name in ("min_lr", "lr_warmup_init")}
    for name in (name for name, value in lower.items() if value > lr):
        settings.refuse(name, "is above lr, which Megatron refuses.")
    horizon = _horizon(settings, unit)
    warmup, total = _warmup_and_total(settings, unit, horizon, endless=style == "constant")
    anneal, anneal_style = 0, "exponential"
    if style == "WSD":
        name = f"lr_wsd_decay_{unit}"
        anneal = (
            settings.required(name, read.count) if not horizon or settings.has(name) else horizon
        )
        anneal_style = settings.get("lr_wsd_decay_style", read.one_of(_WSD_CURVES), anneal_style)
    return _Recipe(
        style=style,
        lr=lr,
        min_lr=lower["min_lr"],
        init_lr=lower["lr_warmup_init"],
        warmup=warmup,
        total=total,
        anneal=anneal,
        anneal_curve=_WSD_CURVES[anneal_style],
    )


def _horizon(settings: Settings, unit: str) -> int | None:
    """The scheduler's `max_steps`, which replaces `lr_decay_iters`. A trainer's does not."""
    own = [part for part in settings.sections if not part.title.lower().startswith("train")]
    scheduler = Settings(own, settings.overrides)
    horizon = scheduler.optional("max_steps", read.count_or_unset)
    if horizon and (unit != "iters" or horizon < settings.get("train_iters", read.count, 0)):
        scheduler.refuse("max_steps", "must count iterations, at least train_iters of them.")
    return horizon


def _warmup_and_total(
    settings: Settings, unit: str, horizon: int | None, *, endless: bool
) -> tuple[float, float]:
    train_flag, decay_flag, warmup_flag = _LENGTHS[unit]
    warmup: float = settings.get(warmup_flag, read.count, 0)
    fraction = settings.optional("lr_warmup_fraction", read.fraction)
    if fraction is not None and warmup:
        reason = "is set beside lr_warmup_fraction, which Megatron refuses: keep the one you mean."
        settings.refuse(warmup_flag, reason, fix=None)
    if endless and not fraction:
        return warmup, math.inf
    total = horizon or settings.optional(decay_flag, read.positive_count)
    total = total or settings.required(train_flag, read.positive_count)
    if (warmup := fraction * total if fraction else warmup) >= total:
        reason = f"does not end before the decay's {total} {unit}, which Megatron refuses."
        settings.refuse("lr_warmup_fraction" if fraction else warmup_flag, reason)
    return warmup, total


def _by_step(recipe: _Recipe, batches: Batches) -> Schedule:
    schedule = _shape(recipe)
    if batches != Batches([1]):
        schedule = ByExamples(schedule, batch_sizes=batches.sizes, boundaries=batches.boundaries)
    if not recipe.ends_with_a_drop:
        return schedule
    drop = batches.first_step_past(recipe.total)
    return Join([schedule, Constant(recipe.min_lr)], boundaries=[drop])


def _shape(recipe: _Recipe) -> Schedule:
    warmup: dict[str, Any] = {
        "peak_value": recipe.lr,
        "warmup_steps": recipe.warmup,
        "init_value": recipe.init_lr,
    }
    run = warmup | {"total_steps": recipe.total, "end_value": recipe.min_lr}
    if recipe.style == "linear":
        return WarmupLinear(**run)
    if recipe.style == "cosine":
        return WarmupCosine(**run)
    if recipe.style == _INVERSE_SQRT:
        if recipe.warmup:
            return InverseSqrt(**warmup, min_value=recipe.min_lr)
        # Without a warmup, the rate falls with the root of the samples from the first one on.
        return Shift(InverseSqrt(**warmup, timescale=1, min_value=recipe.min_lr), steps=-1)
    if not recipe.anneal:
        return WarmupConstant(**warmup)
    start = recipe.anneal_start
    if start >= recipe.warmup and recipe.anneal_curve != "geometric":
        return WarmupStableDecay(**run, decay_steps=recipe.anneal, curve=recipe.anneal_curve)
    # The warmup includes its last sample, even when the annealing is under way by then.
    after_warmup = math.floor(recipe.warmup) + 1 if recipe.warmup else 0
    at = start if start >= recipe.warmup else after_warmup
    return hand_over(WarmupConstant(**warmup), _annealing_phase(recipe), at=at, origin=start)


def _annealing_phase(recipe: _Recipe) -> Schedule:
    steps, curve = recipe.anneal, recipe.anneal_curve
    if curve != "geometric":
        return Ramp(init_value=recipe.lr, end_value=recipe.min_lr, steps=steps, curve=curve)
    halving = Ramp(init_value=2, end_value=1, steps=steps, curve=curve)
    return recipe.min_lr + (recipe.lr - recipe.min_lr) * (halving - 1)
