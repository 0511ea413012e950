"""How often a training loop steps a PyTorch scheduler.

PyTorch leaves that to the loop. Lightning has two settings for it: `interval`, which is "step" or
"epoch", and `frequency`, the number of such intervals between two calls of `scheduler.step()`.
Without them we assume one call for each update, and warn if the config suggests epochs.
"""

import math
import re
from collections.abc import Sequence

from jaxsched._catalogue import ByEpoch
from jaxsched._convert import readers as read
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import EPOCH_LENGTH, Settings, is_in_effect
from jaxsched._core import Schedule

STEPPING_KEYS = ("interval", "frequency", "steps_per_epoch")

_EPOCHS_KEY = re.compile(r"(?!last_)(.*_)?epochs?", re.IGNORECASE)
_SCHEDULER_TITLE = re.compile(r"(lr_)?scheduler(_config|_cfg)?")
_LIGHTNING_KEYS = ("class_path", "monitor")
_USUALLY_STEPPED_EACH_UPDATE = ("OneCycleLR", "CyclicLR", "TransformerLRScheduler")


def by_update(
    schedule: Schedule, name: str, own: Settings, near: Settings, sections: Sequence[Section]
) -> Schedule:
    """`schedule`, which counts calls of `scheduler.step()`, as a function of the update.

    `own` are the settings of the scheduler, whose class is `name`, and `near` those around it.
    """
    section = own.sections[0]
    holders = _stepping_sections(own, sections)
    others = [part for part in near.sections if part not in holders]
    around = Settings([*holders, *others], own.conversion)

    def is_stated(key: str) -> bool:
        """Whether the key is set in a place where it can only be about the scheduler."""
        given = [value for part in holders for value in part.values_of(key)]
        return any(map(is_in_effect, [*given, own.conversion.overrides.get(key)]))

    if is_stated("interval") or around.holds("interval", _names_an_interval):
        interval = around.required("interval", read.one_of(["step", "epoch"]))
    elif _is_lightning_cli(section) or (is_stated("steps_per_epoch") and name != "OneCycleLR"):
        # `OneCycleLR` has an argument `steps_per_epoch`, so there the key says nothing of the loop.
        interval = "epoch"
    elif is_stated("frequency"):
        around.refuse("interval", "is not set, so frequency may count 'step's or 'epoch's.")
    else:
        if name not in _USUALLY_STEPPED_EACH_UPDATE and (sign := _sign_of_epochs(around, sections)):
            around.conversion.warnings.append(
                f"{name} is taken to be stepped at each update, but {sign} suggests a loop that"
                " steps it once an epoch, as Lightning does. For that, pass the override"
                " steps_per_epoch=..., and otherwise interval='step'."
            )
        return schedule
    period = around.get("frequency", read.positive_count, 1)  # converted to updates below
    if interval == "epoch":
        length = around.required(
            "steps_per_epoch", read.positive_count, _epoch_length_meaning(around)
        )
        around.conversion.count_as_one_use("steps_per_epoch")  # `OneCycleLR` may have read it too
        period *= length
    elif period > 1:
        period = _updates_per_call(period, around, sections)
    return schedule if period == 1 else ByEpoch(schedule, steps_per_epoch=period)


def _stepping_sections(own: Settings, sections: Sequence[Section]) -> list[Section]:
    """The sections in which `interval` and `frequency` are certainly about the scheduler.

    These are the scheduler's own section, and any with a title such as `lr_scheduler_config`. A top
    level with unrelated keys is not among them: its `frequency` might be an audio sampling rate.
    """
    section = own.sections[0]
    is_only_scheduler = bool(section.path) or not own.unread(section)
    # `scheduler_interval` is clear wherever it stands, so present it as an `interval`.
    renamed = [
        Section({"interval": given}, part.path)
        for part in sections
        for key in ("scheduler_interval", "lr_scheduler_interval")
        for given in filter(_names_an_interval, part.values_of(key))
    ]
    return renamed + [
        part
        for part in sections
        if (is_only_scheduler if part is section else _SCHEDULER_TITLE.fullmatch(part.title))
    ]


def _names_an_interval(given: object) -> bool:
    """Whether a value is a word such as "step" or "epoch", unlike an unrelated `interval: 1d`."""
    return str(given).lower().startswith(("step", "epoch", "batch", "iter"))


def _sign_of_epochs(around: Settings, sections: Sequence[Section]) -> str | None:
    """The place of a key that suggests a loop over epochs, or that the config is Lightning's."""
    if key := _epochs_key(sections):
        return key
    for section in around.sections:
        for name, value in section.items():
            if name in _LIGHTNING_KEYS or (isinstance(value, str) and value == "epoch"):
                return section.place_of(name)
    return None


def _is_lightning_cli(section: Section) -> bool:
    """`LightningCLI` builds a top-level `lr_scheduler` itself, and steps it once an epoch."""
    is_top_level = section.path in (("lr_scheduler",), ("fit", "lr_scheduler"))
    return is_top_level and bool(section.values_of("class_path"))


def _epoch_length_meaning(around: Settings) -> str:
    """What `steps_per_epoch` means and why it is needed, for the error that asks for it."""
    if around.is_set("interval"):
        return EPOCH_LENGTH
    return f"{EPOCH_LENGTH}, for LightningCLI steps the scheduler once an epoch"


def _epochs_key(sections: Sequence[Section]) -> str | None:
    """The place of a key such as `max_epochs`, if the config sets one."""
    for section in sections:
        for name, value in section.items():
            if _EPOCHS_KEY.fullmatch(name) and is_in_effect(value):
                return section.place_of(name)
    return None


def _updates_per_call(frequency: int, around: Settings, sections: Sequence[Section]) -> int:
    """The updates between two calls of the scheduler, with `interval="step"`.

    Lightning's `frequency` counts micro-batches from the start of each epoch. A call that is due is
    made only if its micro-batch also completes an update.
    """
    trainer = Settings(sections, around.conversion)
    micro_batches = trainer.get("accumulate_grad_batches", read.positive_count, 1)
    period = frequency // math.gcd(frequency, micro_batches)
    length = around.optional("steps_per_epoch", read.positive_count)
    if length and length % period:
        reason = f"starts anew with each epoch, which does not last a multiple of {period} updates."
        around.refuse("frequency", f"{reason} That is not reproduced.", fix=None)
    if not length and period > 1 and _epochs_key(sections):
        reason = (
            f"starts anew with each epoch, which is taken to last a multiple of {period} updates."
        )
        around.warn("frequency", f"{reason} The override steps_per_epoch=... checks that.")
    return period
