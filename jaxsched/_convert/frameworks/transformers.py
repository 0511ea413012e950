"""Hugging Face transformers: the schedule that `Trainer` builds from `TrainingArguments`."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence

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
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import run_length
from jaxsched._convert.sections import Section, is_section, training_sections
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import cosine_wave, hand_over
from jaxsched._core import BadValue, Curve, Schedule

# A section with one of these keys holds `TrainingArguments`, whatever its title is.
_TYPICAL_KEYS = ("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_ratio")
_CURVES: dict[str, Curve] = {"linear": "linear", "cosine": "cosine", "1-sqrt": "one_minus_sqrt"}
_HALF_CYCLE = 0.5  # the default of `num_cycles`: the cosine falls once and does not climb back
_OPTIMIZER_WITH_WARMUP = re.compile(r"schedule_free(?!_radam)", re.IGNORECASE)
_SCHEDULER_TITLE = re.compile(r"((lr|learning_rate)_)?schedul(e|er)(_config)?")

# The fields of `TrainingArguments`, in versions 4 and 5, that have no bearing on the schedule.
_UNRELATED_PREFIXES = (
    "activation_checkpointing adam bf16 dataloader ddp eval fp16 fsdp generation"
    " gradient_checkpointing hub include logging optim per_device per_gpu push_to_hub"
    " torch_compile tpu trackio"
)
_UNRELATED_NAMES = (
    "accelerator_config adafactor auto_find_batch_size average_tokens_across_devices"
    " batch_eval_metrics data_seed debug deepspeed disable_tqdm do_eval do_predict do_train"
    " enable_jit_checkpoint evaluation_strategy full_determinism gradient_accumulation_steps"
    " greater_is_better group_by_length half_precision_backend ignore_data_skip jit_mode_eval"
    " label_names label_smoothing_factor length_column_name liger_kernel_config"
    " load_best_model_at_end local_rank log_level log_level_replica log_on_each_node max_grad_norm"
    " metric_for_best_model mp_parameters neftune_noise_alpha no_cuda num_train_epochs output_dir"
    " overwrite_output_dir parallelism_config past_index predict_with_generate"
    " prediction_loss_only project ray_scope remove_unused_columns report_to"
    " restore_callback_states_from_checkpoint resume_from_checkpoint run_name save_on_each_node"
    " save_only_model save_safetensors save_steps save_strategy save_total_limit seed"
    " skip_memory_metrics sortish_sampler tf32 torch_empty_cache_steps torchdynamo"
    " train_sampling_strategy use_cache use_cpu use_legacy_prediction_loop use_liger_kernel"
    " use_mps_device weight_decay"
)
_UNRELATED_ARGUMENT = re.compile(
    f"({_UNRELATED_PREFIXES.replace(' ', '|')})(_.+)?|{_UNRELATED_NAMES.replace(' ', '|')}"
)


@dataclasses.dataclass
class TrainerArguments:
    """The arguments that every `lr_scheduler_type` takes.

    The lengths are read on first use, so a type such as `constant` converts without `max_steps`.
    """

    settings: Settings
    lr: float

    @functools.cached_property
    def total(self) -> int:
        """`max_steps` if that is positive, and otherwise `num_train_epochs`, rounded up."""
        settings = self.settings
        if not settings.has("steps_per_epoch"):
            meaning = "the number of updates in the run, unless you pass steps_per_epoch"
            return settings.required("max_steps", _max_steps, meaning)
        if settings.get("max_steps", read.signed, 0) > 0:
            return settings.required("max_steps", read.count)
        updates = settings.required("steps_per_epoch", read.positive_count)
        epochs = run_length(settings, "num_train_epochs", read.positive, 3.0)
        if "num_train_epochs" in settings.defaults_taken:
            settings.conversion.assumed["num_train_epochs"] = epochs
        return math.ceil(epochs * updates)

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
        # In transformers 5, a `warmup_steps` below 1 is a ratio.
        ratio = steps or self.settings.get("warmup_ratio", read.fraction, 0)
        return math.ceil(self.total * ratio) if ratio else 0


def from_transformers(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    outside_kwargs = [section for section in sections if "lr_scheduler_kwargs" not in section.path]
    settings = Settings(training_sections(outside_kwargs, _TYPICAL_KEYS), conversion)
    settings.ignore("max_steps", "warmup_steps", "warmup_ratio", "lr_scheduler_kwargs")
    settings.ignore("steps_per_epoch", "num_train_epochs")
    check_other_schedulers(settings, optimizer_key="optim")
    _refuse_ambiguous_warmup(settings, outside_kwargs)
    name = settings.get("lr_scheduler_type", scheduler_type, "linear")
    lr = settings.get("learning_rate", read.number, 5e-5)
    schedule = trainer_schedule(name, TrainerArguments(settings, lr))
    _check_script_keys(settings)
    return schedule


def trainer_schedule(name: str, args: TrainerArguments) -> Schedule:
    """The schedule of an `lr_scheduler_type`, with the `lr_scheduler_kwargs` of the settings."""
    if name == "constant":
        return Constant(args.lr)
    if name == "constant_with_warmup":
        return WarmupConstant(peak_value=args.lr, warmup_steps=args.warmup)
    given = args.settings.optional("lr_scheduler_kwargs", read.mapping) or {}
    kwargs = Settings([Section(given, ("lr_scheduler_kwargs",))], args.settings.conversion)
    kwargs.refuse_resumed("last_epoch", -1)
    schedule = _DECAYS[name](args, kwargs)
    kwargs.refuse_unread(strict=kwargs.sections)
    return schedule


def check_other_schedulers(settings: Settings, optimizer_key: str) -> None:
    """Refuse, or warn of, settings with which something besides `Trainer` changes the rate.

    A scheduler in DeepSpeed's config replaces `Trainer`'s. A schedule-free optimizer adds a warmup.
    """
    if settings.holds("deepspeed", lambda given: is_section(given) and _has_scheduler(given)):
        reason = "has a scheduler that replaces this one: convert('deepspeed', ...) reads it."
        settings.refuse("deepspeed", reason, fix=None)
    if settings.holds("deepspeed", lambda given: given and not is_section(given)):
        settings.warn(
            "deepspeed",
            "is not opened. If it has a scheduler block, that one is in force, and"
            " convert('deepspeed', ...) reads it. If not, deepspeed=None ends this warning.",
        )
    if settings.holds(optimizer_key, lambda given: _OPTIMIZER_WITH_WARMUP.search(str(given))):
        settings.warn(
            optimizer_key,
            "applies a warmup of its own on top of this schedule. Give warmup_steps to the"
            " optimizer too, such as optax.contrib.schedule_free_adamw.",
        )


def _has_scheduler(deepspeed: object) -> bool:
    return any(Section(deepspeed).values_of("scheduler"))


def _check_script_keys(settings: Settings) -> None:
    """Check the keys that `TrainingArguments` lacks.

    They belong to a script built on `Trainer`, which may have its own schedule or its own defaults.
    """
    assumed = settings.conversion.assumed
    settings.refuse_unread()
    for section in settings.sections:
        if _SCHEDULER_TITLE.fullmatch(section.title) and (lost := settings.unread(section)):
            settings.conversion.warnings.append(
                f"{', '.join(map(section.place_of, lost))}: TrainingArguments has no such"
                " settings, so they have no part in this schedule."
            )
    paths_read = {section.path for section in settings.sections}
    script_keys = [
        name
        for section in settings.sections
        for name in settings.unread(section)
        if not (_UNRELATED_ARGUMENT.fullmatch(name) or (*section.path, name) in paths_read)
    ]
    if script_keys and assumed:
        defaults = " and ".join(f"{name}={default!r}" for name, default in assumed.items())
        settings.conversion.warnings.append(
            f"transformers' default of {defaults} is taken. But {script_keys[0]} is not one of"
            " the TrainingArguments, and a script built on them, such as trl's, may have another"
            f" default. Pass the override {' and '.join(f'{name}=...' for name in assumed)}"
        )


def _refuse_ambiguous_warmup(settings: Settings, sections: Sequence[Section]) -> None:
    """Refuse a config whose only `warmup_steps` is in a section that was not read.

    We cannot tell whether it is the schedule's. Only a profiler's section clearly means another.
    """
    if any(settings.has(name) for name in ("warmup_steps", "warmup_ratio")):
        return
    for section in sections:
        unclear = section not in settings.sections and "profil" not in section.title
        if unclear and any(section.values_of("warmup_steps")):
            settings.refuse("warmup_steps", f"is not set, but {section.title} has one.")


def scheduler_type(given: object) -> str:
    """The reader of `lr_scheduler_type`. It also takes the text of transformers' enum."""
    name = read.text(given).removeprefix("SchedulerType.")
    if name.lower() in ("reduce_lr_on_plateau", "reduce_on_plateau", "greedy"):
        raise BadValue(given, "follows a metric, so it is not a function of the step.")
    return read.one_of(["constant", "constant_with_warmup", *_DECAYS])(name)


def _max_steps(given: object) -> int:
    """The reader of `max_steps`, whose default of -1 means that epochs set the length."""
    if read.signed(given) <= 0:
        reason = "leaves the number of updates to the epochs, and steps_per_epoch is not given."
        raise BadValue(given, reason)
    return read.count(given)


def _linear(args: TrainerArguments, kwargs: Settings) -> Schedule:
    return WarmupLinear(peak_value=args.lr, warmup_steps=args.warmup, total_steps=args.total)


def _cosine(args: TrainerArguments, kwargs: Settings) -> Schedule:
    return _warmup_cosine(args.lr, 0, args.warmup, args.total, _cycles(kwargs))


def _cosine_with_min_lr(args: TrainerArguments, kwargs: Settings) -> Schedule:
    return _warmup_cosine(args.lr, _min_lr(args, kwargs), args.warmup, args.total, _cycles(kwargs))


def _cosine_warmup_with_min_lr(args: TrainerArguments, kwargs: Settings) -> Schedule:
    """`cosine_with_min_lr` evaluated at `step + 1`, with an optional first rate for the warmup."""
    rate = kwargs.optional("warmup_lr_rate", read.number)
    cosine = _cosine_with_min_lr(args, kwargs)
    if args.total <= args.warmup:  # otherwise the shift would give the last step the floor
        cosine = WarmupConstant(peak_value=args.lr, warmup_steps=args.warmup)
    ahead = Shift(cosine, steps=1)
    if rate is None:
        return ahead
    warmup = Ramp(init_value=rate * args.lr, end_value=args.lr, steps=max(args.warmup - 1, 1))
    return hand_over(warmup, ahead, at=args.warmup, origin=0)


def _cosine_with_restarts(args: TrainerArguments, kwargs: Settings) -> Schedule:
    cycles = kwargs.get("num_cycles", read.positive, 1)
    if cycles == 1 or args.total <= args.warmup:
        return WarmupCosine(peak_value=args.lr, warmup_steps=args.warmup, total_steps=args.total)
    if (period := (args.total - args.warmup) / cycles) < 1:
        kwargs.refuse("num_cycles", "leaves less than a step for each cycle.")
    restarts = CosineRestarts(peak_value=args.lr, warmup_steps=args.warmup, period_steps=period)
    return Join([restarts, Constant(0)], boundaries=[args.total])


def _polynomial(args: TrainerArguments, kwargs: Settings) -> Schedule:
    if (end := kwargs.get("lr_end", read.number, 1e-7)) >= args.lr:
        kwargs.refuse("lr_end", "is not below learning_rate, which transformers refuses.")
    return WarmupPolynomial(
        peak_value=args.lr,
        warmup_steps=args.warmup,
        total_steps=args.total,
        power=kwargs.get("power", read.number, 1),
        end_value=end,
    )


def _inverse_sqrt(args: TrainerArguments, kwargs: Settings) -> Schedule:
    timescale = kwargs.optional("timescale", read.positive_length)
    if timescale is None and not args.warmup:
        timescale = 10_000
    return InverseSqrt(peak_value=args.lr, warmup_steps=args.warmup, timescale=timescale)


def _warmup_stable_decay(args: TrainerArguments, kwargs: Settings) -> Schedule:
    """`WarmupStableDecay` where that class can express the settings, and otherwise two parts."""
    steps = kwargs.required("num_decay_steps", read.length)
    stable = kwargs.optional("num_stable_steps", read.length)
    start = args.total - steps if stable is None else args.warmup + stable
    floor = args.lr * kwargs.get("min_lr_ratio", read.number, 0)
    rise = kwargs.get("warmup_type", read.one_of(_CURVES), "linear")
    curve = _CURVES[kwargs.get("decay_type", read.one_of(_CURVES), "cosine")]
    cycles = _cycles(kwargs)
    is_wave = curve == "cosine" and cycles != _HALF_CYCLE
    if rise == "linear" and start >= args.warmup and not is_wave:
        return WarmupStableDecay(
            peak_value=args.lr,
            warmup_steps=args.warmup,
            init_value=floor,
            total_steps=start + steps,
            decay_steps=steps,
            end_value=floor,
            curve=curve,
        )
    # If the decay is due before the warmup ends, the warmup finishes and hides the decay's start.
    warmup: Schedule = (
        WarmupPolynomial(peak_value=floor, end_value=args.lr, total_steps=args.warmup, power=0.5)
        if rise == "1-sqrt"  # transformers runs the decay of that name backwards
        else Ramp(init_value=floor, end_value=args.lr, steps=args.warmup, curve=_CURVES[rise])
    )
    decay: Schedule = (
        Join(
            [_warmup_cosine(args.lr, floor, 0, steps, cycles), Constant(floor)], boundaries=[steps]
        )
        if is_wave
        else Ramp(init_value=args.lr, end_value=floor, steps=steps, curve=curve)
    )
    return hand_over(warmup, decay, at=max(start, args.warmup), origin=start)


def _cycles(kwargs: Settings) -> float:
    return kwargs.get("num_cycles", read.number, _HALF_CYCLE)


def _min_lr(args: TrainerArguments, kwargs: Settings) -> float:
    """The floor, given as a rate (`min_lr`) or as a ratio to the peak (`min_lr_rate`)."""
    rate = kwargs.optional("min_lr_rate", read.number)
    if rate is None:
        return kwargs.required("min_lr", read.number)
    if kwargs.optional("min_lr", read.number) is not None:
        kwargs.refuse("min_lr", "is set beside min_lr_rate: keep one, as transformers asks.", None)
    return rate * args.lr


def _warmup_cosine(lr: float, floor: float, warmup: int, total: float, cycles: float) -> Schedule:
    """A linear warmup, then `cycles` full periods of a cosine between `lr` and `floor`."""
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


_DECAYS: dict[str, Callable[[TrainerArguments, Settings], Schedule]] = {
    "linear": _linear,
    "cosine": _cosine,
    "cosine_with_min_lr": _cosine_with_min_lr,
    "cosine_warmup_with_min_lr": _cosine_warmup_with_min_lr,
    "cosine_with_restarts": _cosine_with_restarts,
    "polynomial": _polynomial,
    "inverse_sqrt": _inverse_sqrt,
    "warmup_stable_decay": _warmup_stable_decay,
}
