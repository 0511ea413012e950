"""Guards against taking a framework's default where the user meant something else.

Trainers have a default for nearly every setting, so almost any config would convert to some
schedule. That schedule is wrong if the config was written for another trainer, is only a fragment,
or keeps its settings in a section that this trainer does not read.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import TypeVar

from jaxsched._convert.readers import Reader
from jaxsched._convert.sections import Section, names_a_scheduler
from jaxsched._convert.settings import Settings, is_in_effect
from jaxsched._files import is_null

_Length = TypeVar("_Length", int, float)

_PEAK_NAMES = ("lr", "learning_rate")
_RUN_LENGTH_KEY = re.compile(
    r"(max_|num_|total_)*(train_|training_)?(steps|iters|epochs)|train_samples"
)
_ENOUGH_EVIDENCE = 3


def refuse_lost(settings: Settings, sections: Sequence[Section], *strict: Section) -> None:
    """Refuse a config in which something that bears on the rate was not read.

    Besides what `Settings.refuse_unread` finds, that is a peak rate or a type of schedule that
    took its default although another of the config's `sections` sets it.
    """
    paths_read = {section.path for section in settings.sections}
    for section in (section for section in sections if section.path not in paths_read):
        for name in settings.conversion.assumed:
            for alias in _PEAK_NAMES if name in _PEAK_NAMES else [name]:
                if any(map(is_in_effect, section.values_of(alias))):
                    reason = f"is not set, and {section.place_of(alias)} is out of place: pass the"
                    settings.refuse(name, f"{reason} part that is the trainer's config.", fix=None)
    settings.refuse_unread(strict=strict)


def run_length(settings: Settings, name: str, reader: Reader[_Length], default: _Length) -> _Length:
    """The length of the run.

    The default is not taken if the config gives a length under another name, such as `max_steps`
    for `steps`. The user is asked for the setting instead.
    """
    if not settings.has(name):
        for section in settings.sections:
            for other in filter(_RUN_LENGTH_KEY.fullmatch, settings.unread(section)):
                if any(map(is_in_effect, section.values_of(other))):
                    return settings.required(name, reader, f"{section.place_of(other)} is not read")
    return settings.get(name, reader, default)


def warn_if_fragment(settings: Settings, name: str, *usual_keys: str) -> None:
    """Warn if `name` took its default in a config that has none of the trainer's `usual_keys`.

    Such a config is probably a fragment of a larger one, or was written for another program.
    """
    is_fragment = not any(map(settings.is_in_config, usual_keys))
    if is_fragment and (default := settings.defaults_taken.get(name)):
        reason = f"is not set, nor is {' or '.join(usual_keys)}: it takes the default of {default}."
        settings.warn(name, reason)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """How to recognise a trainer's configs.

    Attributes:
        name: its name in `convert`, if it has a converter.
        schedule_keys: the places of its own options of the schedule, separated by spaces. One of
            them is enough to recognise it.
        other_keys: the places of other keys that are typical of it. It takes three of these.
        advice: how to build its schedule by hand. Only a trainer without a converter has this.
    """

    name: str
    schedule_keys: str
    other_keys: str
    advice: str = ""

    @property
    def has_converter(self) -> bool:
        return not self.advice

    def evidence(self, places: set[str]) -> int:
        """A score for how strongly a config with keys at these places points to this trainer."""
        schedule_keys = places.intersection(self.schedule_keys.split())
        other_keys = places.intersection(self.other_keys.split())
        return _ENOUGH_EVIDENCE * len(schedule_keys) + len(other_keys)

    def __str__(self) -> str:
        advice = self.advice or f"Use convert({self.name!r}, ...)."
        return f"These look like settings of {self.name}, which has its own defaults. {advice}"


_TRAINERS = (
    Trainer("transformers", "lr_scheduler_type", "per_device_train_batch_size num_train_epochs"),
    Trainer(
        "megatron",
        "lr_warmup_iters lr_warmup_samples lr_warmup_fraction lr_decay_samples",
        "tensor_model_parallel_size global_batch_size train_samples",
    ),
    Trainer(
        "axolotl",
        "cosine_min_lr_ratio cosine_constant_lr_ratio lr_quadratic_warmup",
        "base_model sequence_len micro_batch_size sample_packing pad_to_sequence_len lr_scheduler",
    ),
    Trainer(
        "maxtext",
        "learning_rate_schedule_steps warmup_steps_fraction learning_rate_final_fraction"
        " cosine_learning_rate_final_fraction",
        "base_config per_device_batch_size max_target_length ici_fsdp_parallelism"
        " base_output_directory base_emb_dim use_sft sft_train_on_completion_only"
        " dataset_type hf_path",
    ),
    Trainer(
        "levanter",
        "optimizer.lr_schedule",
        "trainer.num_train_steps trainer.train_batch_size trainer.mp trainer.steps_per_eval"
        " trainer.tracker trainer.per_device_parallelism optimizer.warmup optimizer.min_lr_ratio",
    ),
    Trainer(
        "timm",
        "sched_on_updates warmup_prefix lr_base_scale lr_k_decay",
        "sched opt cooldown_epochs decay_epochs warmup_lr lr_cycle_mul lr_noise_pct",
    ),
    Trainer(
        "torchtitan",
        "lr_scheduler.min_lr_factor lr_scheduler.decay_ratio",
        "job.dump_folder model.flavor training.local_batch_size training.steps metrics.log_freq"
        " parallelism.data_parallel_shard_degree",
    ),
    Trainer(
        "neox",
        "",
        "pipe_parallel_size model_parallel_size pos_emb train_micro_batch_size_per_gpu"
        " checkpoint_factor no_weight_tying gpt_j_residual",
    ),
    Trainer(
        "OLMo",
        "scheduler.t_warmup scheduler.alpha_f",
        "optimizer.learning_rate scheduler.units scheduler.warmup_min_lr",
        "convert does not read them. Its cosine_with_warmup is a jaxsched.WarmupCosine with"
        " warmup_steps=t_warmup, total_steps=t_max, end_value=alpha_f * learning_rate and"
        " init_value=warmup_min_lr, or else a tenth of the peak. It counts its units and is a"
        " step ahead: see jaxsched.ByExamples and Shift.",
    ),
    Trainer(
        "Composer",
        "scheduler.t_warmup scheduler.alpha_f",
        "optimizer.lr",
        "convert does not read them. Its cosine_with_warmup, counted in batches, is a"
        " jaxsched.WarmupCosine with warmup_steps=t_warmup, total_steps=t_max or else"
        " max_duration, and end_value=alpha_f * lr.",
    ),
    Trainer(
        "torchtune",
        "optimizer._component_",
        "",
        "convert does not read them. Without an lr_scheduler it holds lr, and its"
        " get_cosine_schedule_with_warmup is a jaxsched.WarmupCosine over the whole run, with"
        " warmup_steps=num_warmup_steps.",
    ),
    Trainer(
        "LLaMA-Factory v1",
        "lr_scheduler_config.name",
        "template train_dataset micro_batch_size cutoff_len dist_config peft_config"
        " kernel_config optim_config sample_backend",
        "Without lr_scheduler_config it holds learning_rate, 1e-4 by default: that is"
        " lr_scheduler_type='constant' in convert('transformers', ...).",
    ),
)


def other_trainer(framework: str, sections: Sequence[Section]) -> Trainer | None:
    """The trainer that the config seems to be written for, if that is not `framework`.

    A config that names a scheduler's class says what it wants, so it is never attributed to one.
    """
    if names_a_scheduler(sections):
        return None
    places = _places_of_keys(sections)
    # On a tie, the framework that the user named wins.
    likeliest = max(_TRAINERS, key=lambda it: (it.evidence(places), it.name == framework))
    if likeliest.name == framework or likeliest.evidence(places) < _ENOUGH_EVIDENCE:
        return None
    return likeliest


def has_typical_keys(framework: str, sections: Sequence[Section]) -> bool:
    """Whether the config shows that it is this trainer's by keys other than the schedule's."""
    typical = [key for it in _TRAINERS if it.name == framework for key in it.other_keys.split()]
    return len(_places_of_keys(sections).intersection(typical)) > 1


def _places_of_keys(sections: Sequence[Section]) -> set[str]:
    return {
        section.place_of(name)
        for section in sections
        for name, value in section.items()
        if not (is_null(value) or _is_torch_class(value))
    }


def _is_torch_class(value: object) -> bool:
    """A key with a value such as `StepLR` is a PyTorch script's, even if a trainer has it too."""
    return isinstance(value, str) and value.endswith("LR")
