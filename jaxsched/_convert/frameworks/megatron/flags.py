"""Megatron-LM: the flags of its training script, or the arguments of the older `AnnealingLR`.

Megatron's scheduler counts samples, even if the flags give iterations. The result counts updates
wherever that gives the same rates, because steps stay exact in 32 bits and samples may not.
Otherwise it is a schedule of the samples, wrapped in `ByExamples`.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Literal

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
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.frameworks.megatron.batch_sizes import (
    BatchSizes,
    read_batch_sizes,
    threshold_pairs,
)
from jaxsched._convert.sections import Section, training_sections
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import WarmupFields, hand_over
from jaxsched._core import Curve, Schedule, spelling_key

_INVERSE_SQRT = "inverse-square-root"
_STYLES = ("constant", "linear", "cosine", _INVERSE_SQRT, "WSD")
_ANNEALING_LR_STYLES: tuple[Literal["linear", "cosine", "exponential", "constant"], ...] = (
    "linear",
    "cosine",
    "exponential",
    "constant",
)
_WSD_CURVES: dict[str, Curve] = {
    "exponential": "geometric",
    "linear": "linear",
    "cosine": "cosine",
    "minus_sqrt": "one_minus_sqrt",
}
# For each unit, the flags for the length of the run, of the decay and of the warmup.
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
# With one of these flags, the rate cannot be worked out from the iterations alone.
_BY_SAMPLES = ("rampup_batch_size", "step_batch_size_schedule", "step_lr_rescale_schedule")
_FROM_CHECKPOINT = ("use_checkpoint_opt_param_scheduler", "use_checkpoint_lr_scheduler")
_ONE_PER_UPDATE = BatchSizes([1])  # for options whose lengths already count updates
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
class _Options:
    """The schedule that the flags describe. Its lengths all count iterations, or all samples.

    `total` includes the warmup. `anneal` is the length of WSD's final decay, and otherwise 0.
    """

    style: str
    lr: float
    min_lr: float
    init_lr: float
    warmup: float
    total: float
    anneal: float
    anneal_curve: Curve

    def in_steps(self, batch_size: int) -> "_Options":
        """The same options with lengths in updates, from lengths in samples."""
        warmup, total, anneal = (n / batch_size for n in (self.warmup, self.total, self.anneal))
        return dataclasses.replace(self, warmup=warmup, total=total, anneal=anneal)

    def in_samples(self, batch_sizes: BatchSizes) -> "_Options":
        """The same options with lengths in samples, from lengths in updates."""
        warmup, total = batch_sizes.samples_in(self.warmup), batch_sizes.samples_in(self.total)
        anneal = total - batch_sizes.samples_in(self.anneal_start) if self.anneal else 0
        return dataclasses.replace(self, warmup=warmup, total=total, anneal=anneal)

    @property
    def anneal_start(self) -> float:
        return self.total - self.anneal

    @property
    def needs_samples(self) -> bool:
        """Whether these options, with lengths in updates, can only be built in samples.

        That is so if a length lies between 0 and 1, which is no valid count. It is also so in the
        two cases in which Megatron's formula depends on a single sample: see `_shape`.
        """
        lengths = (self.warmup, self.total, self.anneal, self.anneal_start)
        return (
            any(0 < length < 1 for length in lengths)
            or (self.style == "WSD" and self.anneal_start < self.warmup)
            or (self.style == _INVERSE_SQRT and not self.warmup)
        )

    @property
    def ends_with_a_drop(self) -> bool:
        """Whether the rate can be above `min_lr` at `total`, and so jumps down after it."""
        return self.style == _INVERSE_SQRT or (self.style == "WSD" and not self.anneal)


def from_megatron(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    settings = Settings(training_sections(sections, (*_FLAGS, "start_lr")), conversion)
    for name, reason in _NOT_REPRODUCED.items():
        settings.refuse_if_set(name, reason)
    is_annealing_lr = settings.holds("type", lambda name: spelling_key(str(name)) == "annealinglr")
    schedule = _from_annealing_lr(settings) if is_annealing_lr else _from_flags(settings)
    settings.refuse_unread()
    return schedule


def _from_annealing_lr(settings: Settings) -> Schedule:
    settings.refuse_resumed("last_iter", 0)
    settings.warn(
        "type",
        "follows the variant that has lr_decay_tokens. The classes of that name in Megatron 1.0"
        " and GPT-NeoX decay differently: convert('neox', ...) follows the latter.",
    )
    style = settings.required("decay_style", read.one_of(_ANNEALING_LR_STYLES))
    return Annealing(
        peak_value=settings.required("start_lr", read.number),
        warmup_steps=settings.required("warmup_iter", read.length),
        total_steps=settings.required("total_iters", read.positive_length),
        style=style,
        min_value=settings.get("min_lr", read.number, 0),
    )


def _from_flags(settings: Settings) -> Schedule:
    settings.ignore("global_batch_size", "seq_length", *_FLAGS)
    if settings.is_set("wd_incr_steps"):
        # A config that a run has saved. It also holds lengths that Megatron derived from the flags.
        settings.ignore("lr_decay_steps", "lr_warmup_steps")
    for name in filter(settings.is_set, _FROM_CHECKPOINT):
        settings.warn(name, "lets a loaded checkpoint's schedule win over the one converted here.")
    unit = _unit(settings)
    options = _read_options(settings, unit)
    if unit == "iters" and not (options.needs_samples or any(map(settings.is_set, _BY_SAMPLES))):
        return _by_step(options, _ONE_PER_UPDATE)
    batch_sizes = read_batch_sizes(settings)
    if unit == "iters":
        if settings.is_set("step_batch_size_schedule"):
            options = options.in_samples(batch_sizes)
        else:  # Megatron multiplies iterations by the final batch size, even with a ramp-up
            options = options.in_samples(BatchSizes(batch_sizes.sizes[-1:]))
    if 0 < options.warmup < 1:
        settings.refuse("lr_warmup_fraction", "gives a warmup of less than one sample.")
    in_steps = options.in_steps(batch_sizes.sizes[-1])
    if batch_sizes.boundaries or in_steps.needs_samples:
        return _rescaled(_by_step(options, batch_sizes), settings, batch_sizes)
    return _rescaled(_by_step(in_steps, _ONE_PER_UPDATE), settings, batch_sizes)


def _rescaled(schedule: Schedule, settings: Settings, batch_sizes: BatchSizes) -> Schedule:
    """`schedule` times the factors of `step_lr_rescale_schedule`, whose thresholds count samples.

    Each factor takes over at once, or along a line over `step_lr_rescale_warmup_samples`.
    """
    read_factors = threshold_pairs(read.count, read.positive)
    if not (given := settings.optional("step_lr_rescale_schedule", read_factors)):
        return schedule
    knots = given[1:]
    if ramp := settings.get("step_lr_rescale_warmup_samples", read.count, 0):
        changes = list(itertools.pairwise(given))
        if any(at - before < ramp for (before, _), (at, _) in changes):
            reason = "is longer than a gap between thresholds, which Megatron refuses."
            settings.refuse("step_lr_rescale_warmup_samples", reason)
        knots = [knot for (_, old), (at, new) in changes for knot in ((at, old), (at + ramp, new))]
    factors = Piecewise(
        init_value=given[0][1],
        boundaries=[at for at, _ in knots],
        values=[factor for _, factor in knots],
        curve="linear" if ramp else "step",
    )
    return schedule * _by_samples(factors, batch_sizes)


def _by_samples(schedule: Schedule, batch_sizes: BatchSizes) -> Schedule:
    """A schedule that counts samples, as a function of the update."""
    return ByExamples(schedule, batch_sizes=batch_sizes.sizes, boundaries=batch_sizes.boundaries)


def _unit(settings: Settings) -> str:
    """Whether the flags give lengths in "iters" or in "samples"."""
    iters, samples = (list(filter(settings.is_set, names)) for names in _LENGTHS.values())
    if iters and samples:
        reason = f"counts iterations while {samples[0]} counts samples, which Megatron refuses."
        settings.refuse(iters[0], f"{reason} Restate them in one unit.", fix=None)
    return "samples" if samples else "iters"


def _read_options(settings: Settings, unit: str) -> _Options:
    style = settings.get("lr_decay_style", read.one_of(_STYLES), "linear")
    lr = settings.required("lr", read.number)
    lower = {name: settings.get(name, read.number, 0) for name in ("min_lr", "lr_warmup_init")}
    for name in (name for name, value in lower.items() if value > lr):
        settings.refuse(name, "is above lr, which Megatron refuses.")
    max_steps = _scheduler_max_steps(settings, unit)
    warmup, total = _warmup_and_total(settings, unit, max_steps, endless=style == "constant")
    anneal, anneal_style = 0, "exponential"
    if style == "WSD":
        name = f"lr_wsd_decay_{unit}"
        if max_steps and not settings.has(name):
            anneal = max_steps
        else:
            anneal = settings.required(name, read.count)
        anneal_style = settings.get("lr_wsd_decay_style", read.one_of(_WSD_CURVES), anneal_style)
    return _Options(
        style=style,
        lr=lr,
        min_lr=lower["min_lr"],
        init_lr=lower["lr_warmup_init"],
        warmup=warmup,
        total=total,
        anneal=anneal,
        anneal_curve=_WSD_CURVES[anneal_style],
    )


def _scheduler_max_steps(settings: Settings, unit: str) -> int | None:
    """The scheduler's `max_steps`, which replaces `lr_decay_iters`.

    A `max_steps` in a section such as `trainer` does not replace it, and is not read.
    """
    own = [part for part in settings.sections if not part.title.lower().startswith("train")]
    scheduler = Settings(own, settings.conversion)
    max_steps = scheduler.optional("max_steps", read.count_or_unset)
    if max_steps and (unit != "iters" or max_steps < settings.get("train_iters", read.count, 0)):
        scheduler.refuse("max_steps", "must count iterations, at least train_iters of them.")
    return max_steps


def _warmup_and_total(
    settings: Settings, unit: str, max_steps: int | None, *, endless: bool
) -> tuple[float, float]:
    """The lengths of the warmup and of the whole schedule, in `unit`.

    An `endless` schedule, the constant one, needs a total only if the warmup is a fraction of it.
    """
    train_flag, decay_flag, warmup_flag = _LENGTHS[unit]
    warmup: float = settings.get(warmup_flag, read.count, 0)
    fraction = settings.optional("lr_warmup_fraction", read.fraction)
    if fraction is not None and warmup:
        reason = "is set beside lr_warmup_fraction, which Megatron refuses: keep the one you mean."
        settings.refuse(warmup_flag, reason, fix=None)
    if endless and not fraction:
        return warmup, math.inf
    total = max_steps or settings.optional(decay_flag, read.positive_count)
    total = total or settings.required(train_flag, read.positive_count)
    if fraction:
        warmup = fraction * total
    if warmup >= total:
        reason = f"does not end before the decay's {total} {unit}, which Megatron refuses."
        settings.refuse("lr_warmup_fraction" if fraction else warmup_flag, reason)
    return warmup, total


def _by_step(options: _Options, batch_sizes: BatchSizes) -> Schedule:
    """The schedule as a function of the update, with `min_lr` for all updates after `total`."""
    schedule = _shape(options)
    if batch_sizes != _ONE_PER_UPDATE:
        schedule = _by_samples(schedule, batch_sizes)
    if not options.ends_with_a_drop:
        return schedule
    drop = batch_sizes.first_step_past(options.total)
    return Join([schedule, Constant(options.min_lr)], boundaries=[drop])


def _shape(options: _Options) -> Schedule:
    """The schedule up to `total`, in the unit of the options' lengths."""
    warmup = WarmupFields(
        peak_value=options.lr, warmup_steps=options.warmup, init_value=options.init_lr
    )
    total, floor = options.total, options.min_lr
    if options.style == "linear":
        return WarmupLinear(**warmup, total_steps=total, end_value=floor)
    if options.style == "cosine":
        return WarmupCosine(**warmup, total_steps=total, end_value=floor)
    if options.style == _INVERSE_SQRT:
        if options.warmup:
            return InverseSqrt(**warmup, min_value=floor)
        # Without a warmup, Megatron's rate is `lr / sqrt(max(samples, 1))`.
        return Shift(InverseSqrt(**warmup, timescale=1, min_value=floor), steps=-1)
    if not options.anneal:
        return WarmupConstant(**warmup)
    start = options.anneal_start
    if start >= options.warmup and options.anneal_curve != "geometric":
        return WarmupStableDecay(
            **warmup,
            total_steps=total,
            end_value=floor,
            decay_steps=options.anneal,
            curve=options.anneal_curve,
        )
    # If the annealing is due before the warmup ends, the warmup wins up to and including its last
    # sample. The rate then jumps to wherever the annealing has got to.
    after_warmup = math.floor(options.warmup) + 1 if options.warmup else 0
    at = start if start >= options.warmup else after_warmup
    return hand_over(WarmupConstant(**warmup), _annealing_phase(options), at=at, origin=start)


def _annealing_phase(options: _Options) -> Schedule:
    """WSD's final decay. Megatron's exponential one has the factor `2 * 0.5**fraction - 1`."""
    steps, curve = options.anneal, options.anneal_curve
    if curve != "geometric":
        return Ramp(init_value=options.lr, end_value=options.min_lr, steps=steps, curve=curve)
    halving = Ramp(init_value=2, end_value=1, steps=steps, curve=curve)
    return options.min_lr + (options.lr - options.min_lr) * (halving - 1)
