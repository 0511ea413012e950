"""Hugging Face transformers: the schedule that `Trainer` builds from `TrainingArguments`."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from jaxsched._catalogue import (
    Constant,
    CosineRestarts,
    InverseSqrt,
    Join,
    Ramp,
    Shift,
    Warmup,
    WarmupConstant,
    WarmupCosine,
    WarmupLinear,
    WarmupPolynomial,
    WarmupStableDecay,
)
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section, is_section, training_sections
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import cosine_wave, hand_over
from jaxsched._convert.trainer_arguments import is_unrelated_argument
from jaxsched._core import BadValue, Curve, Schedule

_TELLTALES = ("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_ratio")
_CURVES: dict[str, Curve] = {"linear": "linear", "cosine": "cosine", "1-sqrt": "one_minus_sqrt"}
_HALF_CYCLE = 0.5
_WARMS_ITSELF = re.compile(r"schedule_free(?!_radam)", re.IGNORECASE)
_SCHEDULER_TITLE = re.compile(r"((lr|learning_rate)_)?schedul(e|er)(_config)?")


@dataclasses.dataclass
class Run:
    """The arguments that all types share. Only a type that needs the length asks for it."""

    settings: Settings
    lr: float

    @functools.cached_property
    def total(self) -> int:
        return self.settings.required("max_steps", _run_length, "the number of updates in the run")

    @functools.cached_property
    def warmup(self) -> int:
        steps = self.settings.get("warmup_steps", read.number, 0)
        if steps and self.settings.is_set("warmup_ratio"):
            self.settings.warn(
                "warmup_ratio",
                "gives way to warmup_steps, as in transformers 4. In 5.0 to 5.12 the ratio wins:"
                " pass warmup_steps=0 for that, or warmup_ratio=0 to keep this.",
            )
        if steps >= 1:
            return int(steps)
        ratio = steps or self.settings.get("warmup_ratio", read.fraction, 0)
        return math.ceil(self.total * ratio) if ratio else 0


def from_transformers(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    outside_kwargs = [section for section in sections if "lr_scheduler_kwargs" not in section.path]
    settings = Settings(training_sections(outside_kwargs, _TELLTALES), overrides)
    settings.ignore("max_steps", "warmup_steps", "warmup_ratio", "lr_scheduler_kwargs")
    check_other_schedulers(settings, optimizer_key="optim")
    _refuse_distant_warmup(settings, outside_kwargs)
    name = settings.get("lr_scheduler_type", scheduler_type, "linear")
    schedule = trainer_schedule(
        name, Run(settings, settings.get("learning_rate", read.number, 5e-5))
    )
    _check_foreign_keys(settings)
    return schedule


def trainer_schedule(name: str, run: Run) -> Schedule:
    """The schedule of an `lr_scheduler_type`, with the `lr_scheduler_kwargs` of the settings."""
    if name == "constant":
        return Constant(run.lr)
    if name == "constant_with_warmup":
        return WarmupConstant(peak_value=run.lr, warmup_steps=run.warmup)
    given = run.settings.optional("lr_scheduler_kwargs", read.mapping) or {}
    kwargs = Settings([Section(given, ("lr_scheduler_kwargs",))], run.settings.overrides)
    kwargs.refuse_resumed("last_epoch", -1)
    schedule = _DECAYS[name](run, kwargs)
    kwargs.refuse_unread(arguments=kwargs.sections)
    return schedule


def check_other_schedulers(settings: Settings, optimizer_key: str) -> None:
    """DeepSpeed's scheduler replaces `Trainer`'s, and a schedule-free optimizer adds a warmup."""
    if settings.holds("deepspeed", lambda given: is_section(given) and _has_scheduler(given)):
        reason = "has a scheduler that replaces this one: convert('deepspeed', ...) reads it."
        settings.refuse("deepspeed", reason, fix=None)
    if settings.holds("deepspeed", lambda given: given and not is_section(given)):
        settings.warn(
            "deepspeed",
            "is not opened. If it has a scheduler block, that one is in force, and"
            " convert('deepspeed', ...) reads it. If not, deepspeed=None ends this warning.",
        )
    if settings.holds(optimizer_key, lambda given: _WARMS_ITSELF.search(str(given))):
        settings.warn(
            optimizer_key,
            "applies a warmup of its own on top of this schedule. Give warmup_steps to the"
            " optimizer too, such as optax.contrib.schedule_free_adamw.",
        )


def _has_scheduler(deepspeed: Any) -> bool:
    return any(Section(deepspeed).values_of("scheduler"))


def _check_foreign_keys(settings: Settings) -> None:
    """Keys that `TrainingArguments` lacks are a script's, which may have its own schedule."""
    assumed = settings.overrides.assumed
    settings.refuse_unread()
    for section in settings.sections:
        if _SCHEDULER_TITLE.fullmatch(section.title) and (lost := settings.unread(section)):
            settings.overrides.warnings.append(
                f"{', '.join(map(section.place_of, lost))}: TrainingArguments has no such"
                " settings, so they have no part in this schedule."
            )
    holders = {section.path for section in settings.sections}
    foreign = [
        name
        for section in settings.sections
        for name in settings.unread(section)
        if not (is_unrelated_argument(name) or (*section.path, name) in holders)
    ]
    if foreign and assumed:
        defaults = " and ".join(f"{name}={default!r}" for name, default in assumed.items())
        settings.overrides.warnings.append(
            f"transformers' default of {defaults} is taken. But {foreign[0]} is not one of the"
            " TrainingArguments, and a script built on them, such as trl's, may have another"
            f" default. Pass the override {' and '.join(f'{name}=...' for name in assumed)}"
        )


def _refuse_distant_warmup(settings: Settings, sections: Sequence[Section]) -> None:
    """Away from the other arguments, `warmup_steps` may belong to the schedule or to anything."""
    if any(settings.has(name) for name in ("warmup_steps", "warmup_ratio")):
        return
    for section in sections:
        unclear = section not in settings.sections and "profil" not in section.title
        if unclear and any(section.values_of("warmup_steps")):
            settings.refuse("warmup_steps", f"is not set, but {section.title} has one.")


def scheduler_type(given: Any) -> str:
    name = read.text(given).removeprefix("SchedulerType.")
    if name.lower() in ("reduce_lr_on_plateau", "reduce_on_plateau", "greedy"):
        raise BadValue(given, "follows a metric, so it is not a function of the step.")
    return read.one_of(["constant", "constant_with_warmup", *_DECAYS])(name)


def _run_length(given: Any) -> int:
    if read.signed(given) <= 0:
        raise BadValue(given, "leaves the number of updates to the epochs and the data.")
    return read.count(given)


def _linear(run: Run, kwargs: Settings) -> Schedule:
    return WarmupLinear(peak_value=run.lr, warmup_steps=run.warmup, total_steps=run.total)


def _cosine(run: Run, kwargs: Settings) -> Schedule:
    return _warmup_cosine(run.lr, 0, run.warmup, run.total, _cycles(kwargs))


def _cosine_with_min_lr(run: Run, kwargs: Settings) -> Schedule:
    return _warmup_cosine(run.lr, _min_lr(run, kwargs), run.warmup, run.total, _cycles(kwargs))


def _cosine_warmup_with_min_lr(run: Run, kwargs: Settings) -> Schedule:
    """The same, a step ahead."""
    rate = kwargs.optional("warmup_lr_rate", read.number)
    cosine = _cosine_with_min_lr(run, kwargs)
    if run.total <= run.warmup:  # an empty decay would take the warmup's last step
        cosine = WarmupConstant(peak_value=run.lr, warmup_steps=run.warmup)
    ahead = Shift(cosine, steps=1)
    if rate is None:
        return ahead
    warmup = Ramp(init_value=rate * run.lr, end_value=run.lr, steps=max(run.warmup - 1, 1))
    return hand_over(warmup, ahead, at=run.warmup, origin=0)


def _cosine_with_restarts(run: Run, kwargs: Settings) -> Schedule:
    cycles = kwargs.get("num_cycles", read.positive, 1)
    if cycles == 1 or run.total <= run.warmup:
        return WarmupCosine(peak_value=run.lr, warmup_steps=run.warmup, total_steps=run.total)
    if (period := (run.total - run.warmup) / cycles) < 1:
        kwargs.refuse("num_cycles", "leaves less than a step for each cycle.")
    restarts = CosineRestarts(peak_value=run.lr, warmup_steps=run.warmup, period_steps=period)
    return Join([restarts, Constant(0)], boundaries=[run.total])


def _polynomial(run: Run, kwargs: Settings) -> Schedule:
    if (end := kwargs.get("lr_end", read.number, 1e-7)) >= run.lr:
        kwargs.refuse("lr_end", "is not below learning_rate, which transformers refuses.")
    return WarmupPolynomial(
        peak_value=run.lr,
        warmup_steps=run.warmup,
        total_steps=run.total,
        power=kwargs.get("power", read.number, 1),
        end_value=end,
    )


def _inverse_sqrt(run: Run, kwargs: Settings) -> Schedule:
    timescale = kwargs.optional("timescale", read.positive_length)
    if timescale is None and not run.warmup:
        timescale = 10_000
    return InverseSqrt(peak_value=run.lr, warmup_steps=run.warmup, timescale=timescale)


def _warmup_stable_decay(run: Run, kwargs: Settings) -> Schedule:
    steps = kwargs.required("num_decay_steps", read.length)
    stable = kwargs.optional("num_stable_steps", read.length)
    start = run.total - steps if stable is None else run.warmup + stable
    floor = run.lr * kwargs.get("min_lr_ratio", read.number, 0)
    rise = kwargs.get("warmup_type", read.one_of(_CURVES), "linear")
    curve = _CURVES[kwargs.get("decay_type", read.one_of(_CURVES), "cosine")]
    cycles = _cycles(kwargs)
    is_wave = curve == "cosine" and cycles != _HALF_CYCLE
    if rise == "linear" and start >= run.warmup and not is_wave:
        return WarmupStableDecay(
            peak_value=run.lr,
            warmup_steps=run.warmup,
            init_value=floor,
            total_steps=start + steps,
            decay_steps=steps,
            end_value=floor,
            curve=curve,
        )
    warmup: Schedule = (
        WarmupPolynomial(peak_value=floor, end_value=run.lr, total_steps=run.warmup, power=0.5)
        if rise == "1-sqrt"  # the mirror image of the decay of that name
        else Ramp(init_value=floor, end_value=run.lr, steps=run.warmup, curve=_CURVES[rise])
    )
    decay: Schedule = (
        Join([_warmup_cosine(run.lr, floor, 0, steps, cycles), Constant(floor)], boundaries=[steps])
        if is_wave
        else Ramp(init_value=run.lr, end_value=floor, steps=steps, curve=curve)
    )
    return hand_over(warmup, decay, at=max(start, run.warmup), origin=start)


def _cycles(kwargs: Settings) -> float:
    return kwargs.get("num_cycles", read.number, _HALF_CYCLE)


def _min_lr(run: Run, kwargs: Settings) -> float:
    rate = kwargs.optional("min_lr_rate", read.number)
    if rate is None:
        return kwargs.required("min_lr", read.number)
    if kwargs.optional("min_lr", read.number) is not None:
        kwargs.refuse("min_lr", "is set beside min_lr_rate: keep one, as transformers asks.", None)
    return rate * run.lr


def _warmup_cosine(lr: float, floor: float, warmup: int, total: float, cycles: float) -> Schedule:
    if cycles == 0:
        return WarmupConstant(peak_value=lr, warmup_steps=warmup)
    if cycles == _HALF_CYCLE or total <= warmup:
        return WarmupCosine(peak_value=lr, warmup_steps=warmup, total_steps=total, end_value=floor)
    if (half_period := (total - warmup) / (2 * cycles)) < 1:
        raise ValueError(
            f"num_cycles={cycles} leaves less than two steps for each cycle."
            " Pass the override num_cycles=..."
        )
    return Warmup(cosine_wave(lr, floor, half_period), steps=warmup)


_DECAYS: dict[str, Callable[[Run, Settings], Schedule]] = {
    "linear": _linear,
    "cosine": _cosine,
    "cosine_with_min_lr": _cosine_with_min_lr,
    "cosine_warmup_with_min_lr": _cosine_warmup_with_min_lr,
    "cosine_with_restarts": _cosine_with_restarts,
    "polynomial": _polynomial,
    "inverse_sqrt": _inverse_sqrt,
    "warmup_stable_decay": _warmup_stable_decay,
}
