"""Each trainer's keys that change the rate, so that no other converter drops one in silence.

tests/convert/test_trainer_keys.py fails if a converter reads a key that is missing here.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from jaxsched._convert.conversion import Conversion, Fault
from jaxsched._convert.defaults import has_typical_keys
from jaxsched._convert.sections import Section, is_section, is_training_title
from jaxsched._convert.settings import is_in_effect, is_placeholder, is_schedule_option
from jaxsched._core import brief, spelling_key
from jaxsched._files import read_number


@dataclasses.dataclass(frozen=True)
class Keys:
    """The names of one trainer's settings. Each attribute holds names, separated by spaces.

    Attributes:
        peak: the peak rate.
        decay: the type of schedule.
        length: the number of updates in the run.
        options: all others that change the rate.
    """

    peak: str = ""
    decay: str = ""
    length: str = ""
    options: str = ""

    def __iter__(self) -> Iterator[str]:
        return iter(" ".join(dataclasses.astuple(self)).split())

    def synonyms_in(self, other: "Keys", name: str) -> list[str]:
        """The other trainer's names for our `name`, if that is our peak, decay or length."""
        pairs = (self.peak, other.peak), (self.decay, other.decay), (self.length, other.length)
        return next((theirs.split() for ours, theirs in pairs if name in ours.split()), [])


TRAINER_KEYS = {
    "transformers": Keys(
        peak="learning_rate",
        decay="lr_scheduler_type",
        length="max_steps",
        options="warmup_steps warmup_ratio lr_scheduler_kwargs",
    ),
    "axolotl": Keys(
        peak="learning_rate",
        decay="lr_scheduler",
        length="max_steps",
        options="warmup_steps warmup_ratio lr_scheduler_kwargs lr_quadratic_warmup"
        " cosine_min_lr_ratio cosine_constant_lr_ratio jagged_restart_steps"
        " jagged_restart_warmup_steps jagged_restart_anneal_steps relora_steps",
    ),
    "megatron": Keys(
        peak="lr start_lr",
        decay="lr_decay_style decay_style",
        length="train_iters max_steps total_iters",
        options="min_lr lr_decay_iters lr_decay_samples lr_decay_tokens lr_warmup_iters"
        " lr_warmup_samples lr_warmup_tokens lr_warmup_fraction lr_warmup_init warmup_iter"
        " lr_wsd_decay_style lr_wsd_decay_iters lr_wsd_decay_samples decoupled_lr"
        " rampup_batch_size step_batch_size_schedule decrease_batch_size_if_needed"
        " step_lr_rescale_schedule step_lr_rescale_warmup_samples"
        " use_checkpoint_opt_param_scheduler use_checkpoint_lr_scheduler",
    ),
    "maxtext": Keys(
        peak="learning_rate",
        decay="lr_schedule_type",
        length="steps train_steps",
        options="learning_rate_schedule_steps warmup_steps_fraction learning_rate_final_fraction"
        " cosine_learning_rate_final_fraction wsd_decay_steps_fraction wsd_decay_style",
    ),
    "levanter": Keys(
        peak="learning_rate lr",
        decay="lr_schedule",
        length="num_train_steps",
        options="warmup rewarmup stable decay cooldown min_lr_ratio cycles haps cycle_length",
    ),
    "timm": Keys(
        peak="lr",
        decay="sched",
        options="sched_on_updates min_lr warmup_lr warmup_epochs warmup_prefix cooldown_epochs"
        " decay_epochs decay_milestones decay_rate lr_base lr_base_size lr_base_scale lr_noise"
        " lr_noise_pct lr_noise_std lr_k_decay lr_cycle_limit lr_cycle_mul lr_cycle_decay"
        " lr_decay_fn lr_stable_timescale",
    ),
    "torchtitan": Keys(
        peak="lr",
        decay="decay_type",
        length="steps total_steps",
        options="warmup_steps decay_ratio min_lr_factor lr_min",
    ),
    "neox": Keys(
        peak="lr",
        decay="lr_decay_style",
        length="train_iters",
        options="min_lr warmup lr_decay_iters lr_decay_fraction use_checkpoint_lr_scheduler"
        " decay_lr_to warmup_iters",
    ),
    # The arguments that axolotl hands to transformers, as Weights & Biases saves them.
    "axolotl's TrainingArguments": Keys(options="alternate_lr_scheduler_type"),
    "OLMo or Composer": Keys(options="t_warmup alpha_f"),
}
_OWNERS = {
    name: [trainer for trainer, keys in TRAINER_KEYS.items() if name in keys]
    for keys in TRAINER_KEYS.values()
    for name in keys
}
_ADVICE = (
    "If these are that trainer's settings, convert them as such. An override of None passes over a"
    " key that is restated or unrelated."
)
# A saved config also holds the settings of the model and the optimizer, which use these names too:
# a sampler has `steps`, an EMA has a `decay`, and Adafactor has a `decay_rate`.
_EVERYDAY_NAMES = ("steps", "decay", "decay_rate", "stable", "cycles")
# The words in the names of warmups, and in those of floors.
_SORTS_OF_OPTION = (re.compile("warmup"), re.compile("min_|_min|final"))


def check_foreign_keys(framework: str, sections: Sequence[Section], conversion: Conversion) -> None:
    """After a converter has run, report the keys of other trainers that it has passed over.

    Such a key is a fault. It is only a warning if it may well mean something else here.
    """
    own = TRAINER_KEYS.get(framework)  # None if the framework's configs name a scheduler's class
    said = " ".join([*(fault.cause for fault in conversion.faults), *conversion.warnings])
    near = [section for section in sections if all(map(is_training_title, section.path))]
    for section in [*near, *conversion.sections_read] if own else near:
        for place, name, value in _foreign_keys(section, own or Keys(), conversion):
            if own:
                matters = _would_be_lost(name, value, own, conversion)
                is_ambiguous = name in _EVERYDAY_NAMES and has_typical_keys(framework, sections)
                is_said = re.search(rf"\b{name}=", said)
            else:
                matters = is_in_effect(value) and _is_unread_option(name, conversion)
                is_ambiguous = _any_script_may_have(name)
                is_said = re.search(rf"\b{name}\b", said) if is_ambiguous else None
            if is_said or not matters:
                continue
            foreign = f"{place}={brief(value)} is a setting of {' and '.join(_OWNERS[name])}"
            if is_ambiguous:
                conversion.warnings.append(
                    f"{foreign}, and is not read here. If it does not change the rate, pass the"
                    f" override {name}=None."
                )
            else:
                conversion.faults.append(Fault(f"{foreign}, and would be lost.", advice=_ADVICE))


def _foreign_keys(
    section: Section, own: Keys, conversion: Conversion
) -> Iterator[tuple[str, str, object]]:
    """The place, the name and the value of each key that only other trainers have.

    What one of the `own` keys holds, as `lr_scheduler_kwargs` does, is left to the converter.
    """
    for key in section.names.values():
        *titles, name = key.split(".")  # as from the flag `--optimizer.cooldown`
        if name not in _OWNERS or not all(map(is_training_title, titles)):
            continue
        is_overridden = not conversion.overrides.keys().isdisjoint([key, name])
        if not is_overridden and set(own).isdisjoint([*section.path, *titles, name]):
            for value in section.values_of(key):
                # These two are settings of trainers, but also the titles of many a section.
                if name not in ("lr_scheduler", "decay") or not is_section(value):
                    yield section.place_of(key), name, value


def _would_be_lost(name: str, value: object, own: Keys, conversion: Conversion) -> bool:
    """Whether another trainer's key asks for something that the converted schedule lacks."""
    if not is_in_effect(value):
        # A 0 does matter if it is meant to switch off a warmup or a floor that took its default.
        sorts = [sort for sort in _SORTS_OF_OPTION if sort.search(name)]
        is_zero = not isinstance(value, bool) and read_number(value) == 0
        return is_zero and any(sort.search(it) for sort in sorts for it in conversion.defaulted)
    theirs = TRAINER_KEYS[_OWNERS[name][0]]
    if name in theirs.length.split() and read_number(value) == -1:  # the usual "not set"
        return False
    # Saved configs often hold one setting under two names. That is harmless if the two agree, if
    # this one is only a placeholder such as `auto`, or if an override settles the matter.
    synonyms = theirs.synonyms_in(own, name)
    if not conversion.overrides.keys().isdisjoint(synonyms):
        return False
    return not any(
        is_placeholder(value) or _comparable(given) == _comparable(value)
        for section in conversion.sections_read
        for synonym in synonyms
        for given in section.values_of(synonym)
        if is_in_effect(given)
    )


def _comparable(value: object) -> object:
    """The same for `"1e-3"` and `0.001`, and for `"cosine"` and `SchedulerType.COSINE`."""
    number = read_number(value)
    return number if isinstance(number, int | float) else spelling_key(str(value).split(".")[-1])


def _is_unread_option(name: str, conversion: Conversion) -> bool:
    """Whether a key beside a scheduler's class asks for more than that scheduler's arguments do."""
    is_option = name in TRAINER_KEYS[_OWNERS[name][0]].options.split()
    return is_option and name not in conversion.uses


def _any_script_may_have(name: str) -> bool:
    """Whether a script may use this name for a variable of its own, as it may `min_lr`.

    The script may just pass that variable on to its scheduler, and then nothing is lost.
    """
    return name.count("_") < 2 or is_schedule_option(name)
