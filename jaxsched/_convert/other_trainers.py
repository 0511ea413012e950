"""Telling whose config this is, so that one trainer's defaults never fill in another's file."""

import dataclasses
from collections.abc import Sequence

from jaxsched._convert.sections import Section, names_a_scheduler
from jaxsched._files import is_null

_ENOUGH = 3


@dataclasses.dataclass(frozen=True)
class Trainer:
    """One of `schedule_keys` gives a trainer away, and so do three of `other_keys`.

    `advice` is for a trainer that `convert` does not read.
    """

    name: str
    schedule_keys: str
    other_keys: str
    advice: str = ""

    def evidence(self, places: set[str]) -> int:
        schedule, other = (
            places & {*keys.split()} for keys in (self.schedule_keys, self.other_keys)
        )
        return _ENOUGH * len(schedule) + len(other)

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
    """The trainer that the keys point to, unless it is `framework` or they name a class."""
    if names_a_scheduler(sections):
        return None
    places = {
        section.place_of(name)
        for section in sections
        for name, value in section.items()
        if not (is_null(value) or (isinstance(value, str) and value.endswith("LR")))  # PyTorch's
    }
    likeliest = max(_TRAINERS, key=lambda it: (it.evidence(places), it.name == framework))
    return (
        likeliest if likeliest.evidence(places) >= _ENOUGH and likeliest.name != framework else None
    )
