"""torchtitan: the `lr_scheduler`, `optimizer` and `training` sections of a job's config."""

from collections.abc import Sequence

from jaxsched._catalogue import WarmupLinear
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import refuse_lost, run_length, warn_if_fragment
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings, settings_under
from jaxsched._convert.shapes import warmup_stable_decay
from jaxsched._core import Curve, Schedule

_CURVES: dict[str, Curve] = {"linear": "linear", "cosine": "cosine", "sqrt": "one_minus_sqrt"}


def from_torchtitan(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    settings = settings_under(
        sections, conversion, "training", "optim", "optimizer", "lr_scheduler"
    )
    lr = _peak(settings)
    steps = run_length(settings, "steps", read.positive_count, 10_000)
    warmup = settings.get("warmup_steps", read.count, 200)
    training = [part for part in settings.sections if part.title == "training"]
    if any(part.values_of("warmup_steps") for part in training):
        # An old config, from before the `[lr_scheduler]` section existed. In those versions the
        # warmup reached the peak one step later than it does today.
        schedule: Schedule = WarmupLinear(
            peak_value=lr, warmup_steps=warmup, init_value=lr / (warmup + 1), total_steps=steps
        )
    else:
        schedule = _warmup_stable_decay(settings, lr, steps, warmup)
    warn_if_fragment(settings, "lr", "training", "optimizer")
    warn_if_fragment(settings, "steps", "training")
    scheduler = [part for part in settings.sections if part.title == "lr_scheduler"]
    refuse_lost(settings, sections, *scheduler)
    return schedule


def _warmup_stable_decay(settings: Settings, lr: float, steps: int, warmup: int) -> Schedule:
    total = settings.get("total_steps", read.positive_count, None) or steps
    warmup = min(warmup, total)
    ratio = settings.optional("decay_ratio", read.fraction)
    decay = total if ratio is None else round(total * ratio)
    # `min_lr_factor` was called `lr_min` in torchtitan 0.1. Both are ratios to the peak.
    factor = "lr_min" if settings.is_set("lr_min") else "min_lr_factor"
    return warmup_stable_decay(
        lr,
        lr * settings.get(factor, read.fraction, 0),
        _CURVES[settings.get("decay_type", read.one_of(_CURVES), "linear")],
        init=lr / max(warmup, 1),  # torchtitan's warmup is `lr * (step + 1) / warmup`
        warmup=max(warmup - 1, 0),
        decay=min(decay, total - warmup),
        total=total,
    )


def _peak(settings: Settings) -> float:
    """The peak rate. From 0.3 on each parameter group has its own, and they must agree."""
    groups = [
        part
        for name in ("param_groups", "optimizers")
        for i, group in enumerate(settings.optional(name, read.list_of(read.mapping)) or ())
        for part in Section(group, (f"{name}[{i}]",)).with_subsections("optimizer_kwargs")
    ]
    if groups:
        return Settings(groups, settings.conversion).required("lr", read.number)
    return settings.get("lr", read.number, 8e-4)
