"""torchtitan: the `lr_scheduler`, `optimizer` and `training` sections of a job's config."""

from collections.abc import Sequence

from jaxsched._catalogue import WarmupLinear
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings
from jaxsched._convert.trainers import (
    refuse_lost,
    run_length,
    settings_under,
    warmup_stable_decay,
    warn_if_bare,
)
from jaxsched._core import Curve, Schedule

_CURVES: dict[str, Curve] = {"linear": "linear", "cosine": "cosine", "sqrt": "one_minus_sqrt"}


def from_torchtitan(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    settings = settings_under(sections, overrides, "training", "optim", "optimizer", "lr_scheduler")
    lr = _peak(settings)
    steps = run_length(settings, "steps", read.positive_count, 10_000)
    warmup = settings.get("warmup_steps", read.count, 200)
    parts = settings.sections
    if any(part.title == "training" and part.values_of("warmup_steps") for part in parts):
        # The layout from before `[lr_scheduler]`, whose warmup reaches the peak a step later.
        schedule: Schedule = WarmupLinear(
            peak_value=lr, warmup_steps=warmup, init_value=lr / (warmup + 1), total_steps=steps
        )
    else:
        schedule = _warmup_stable_decay(settings, lr, steps, warmup)
    warn_if_bare(settings, "lr", "training", "optimizer")
    warn_if_bare(settings, "steps", "training")
    refuse_lost(settings, sections, *(part for part in parts if part.title == "lr_scheduler"))
    return schedule


def _warmup_stable_decay(settings: Settings, lr: float, steps: int, warmup: int) -> Schedule:
    total = settings.get("total_steps", read.positive_count, None) or steps
    warmup = min(warmup, total)
    ratio = settings.optional("decay_ratio", read.fraction)
    decay = total if ratio is None else round(total * ratio)
    factor = "lr_min" if settings.is_set("lr_min") else "min_lr_factor"  # its name in 0.1
    return warmup_stable_decay(
        lr,
        lr * settings.get(factor, read.fraction, 0),
        _CURVES[settings.get("decay_type", read.one_of(_CURVES), "linear")],
        init=lr / max(warmup, 1),  # the warmup is a step ahead
        warmup=max(warmup - 1, 0),
        decay=min(decay, total - warmup),
        total=total,
    )


def _peak(settings: Settings) -> float:
    """From 0.3 on, each group of parameters has a rate of its own."""
    groups = [
        part
        for name in ("param_groups", "optimizers")
        for i, group in enumerate(settings.optional(name, read.list_of(read.mapping)) or ())
        for part in Section(group, (f"{name}[{i}]",)).with_parts("optimizer_kwargs")
    ]
    if groups:
        return Settings(groups, settings.overrides).required("lr", read.number)
    return settings.get("lr", read.number, 8e-4)
