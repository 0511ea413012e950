"""How often a training loop steps a PyTorch scheduler: Lightning's `interval` and `frequency`."""

import math
import re
from collections.abc import Sequence

from jaxsched._catalogue import ByEpoch
from jaxsched._convert import readers as read
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings
from jaxsched._convert.strays import is_in_effect
from jaxsched._core import Schedule

CLOCK_KEYS = ("interval", "frequency", "steps_per_epoch")
EPOCH_LENGTH = "the number of updates in an epoch"

_EPOCHS = re.compile(r"(?!last_)(.*_)?epochs?", re.IGNORECASE)
_AROUND_A_SCHEDULER = re.compile(r"(lr_)?scheduler(_config|_cfg)?")
_LIGHTNINGS_KEYS = ("class_path", "monitor")
_MADE_FOR_UPDATES = ("OneCycleLR", "CyclicLR", "TransformerLRScheduler")


def on_clock(
    schedule: Schedule, name: str, own: Settings, near: Settings, sections: Sequence[Section]
) -> Schedule:
    """`schedule`, which counts calls of `scheduler.step()`, as a function of the update.

    `own` are the settings of the scheduler, whose class is `name`, and `near` those around it.
    """
    section, holders = own.sections[0], _clock_sections(own, sections)
    others = [part for part in near.sections if part not in holders]
    around = Settings([*holders, *others], own.overrides)

    def is_stated(key: str) -> bool:
        given = [value for part in holders for value in part.values_of(key)]
        return any(map(is_in_effect, [*given, own.overrides.values.get(key)]))

    if is_stated("interval") or around.holds("interval", _is_a_unit):
        interval = around.required("interval", read.one_of(["step", "epoch"]))
    elif _is_lightning_cli(section) or (is_stated("steps_per_epoch") and name != "OneCycleLR"):
        interval = "epoch"
    elif is_stated("frequency"):
        around.refuse("interval", "is not set, so frequency may count 'step's or 'epoch's.")
    else:
        if name not in _MADE_FOR_UPDATES and (sign := _sign_of_epochs(around, sections)):
            around.overrides.warnings.append(
                f"{name} is taken to be stepped at each update, but {sign} suggests a loop that"
                " steps it once an epoch, as Lightning does. For that, pass the override"
                " steps_per_epoch=..., and otherwise interval='step'."
            )
        return schedule
    every = around.get("frequency", read.positive_count, 1)
    if interval == "epoch":
        length = around.required("steps_per_epoch", read.positive_count, _why_epochs(around))
        around.overrides.share("steps_per_epoch")  # with OneCycleLR, whose argument it is too
        every *= length
    elif every > 1:
        every = _updates_between(every, around, sections)
    return schedule if every == 1 else ByEpoch(schedule, steps_per_epoch=every)


def _clock_sections(own: Settings, sections: Sequence[Section]) -> list[Section]:
    """Where a `frequency` is the scheduler's. Among a whole config's keys, it may be anything's."""
    section = own.sections[0]
    is_alone = bool(section.path) or not own.unread(section)
    renamed = [
        Section({"interval": given}, part.path)
        for part in sections
        for key in ("scheduler_interval", "lr_scheduler_interval")
        for given in filter(_is_a_unit, part.values_of(key))
    ]
    return renamed + [
        part
        for part in sections
        if (is_alone if part is section else _AROUND_A_SCHEDULER.fullmatch(part.title))
    ]


def _is_a_unit(given: object) -> bool:
    return str(given).lower().startswith(("step", "epoch", "batch", "iter"))


def _sign_of_epochs(around: Settings, sections: Sequence[Section]) -> str | None:
    if key := _epochs_key(sections):
        return key
    for section in around.sections:
        for name, value in section.items():
            if name in _LIGHTNINGS_KEYS or (isinstance(value, str) and value == "epoch"):
                return section.place_of(name)
    return None


def _is_lightning_cli(section: Section) -> bool:
    """`LightningCLI` builds a top-level `lr_scheduler` itself, and steps it once an epoch."""
    is_top_level = section.path in (("lr_scheduler",), ("fit", "lr_scheduler"))
    return is_top_level and bool(section.values_of("class_path"))


def _why_epochs(around: Settings) -> str:
    if around.is_set("interval"):
        return EPOCH_LENGTH
    return f"{EPOCH_LENGTH}, for LightningCLI steps the scheduler once an epoch"


def _epochs_key(sections: Sequence[Section]) -> str | None:
    for section in sections:
        for name, value in section.items():
            if _EPOCHS.fullmatch(name) and is_in_effect(value):
                return section.place_of(name)
    return None


def _updates_between(frequency: int, around: Settings, sections: Sequence[Section]) -> int:
    """Lightning counts micro-batches, from each epoch's start, and steps only after an update."""
    trainer = Settings(sections, around.overrides)
    batches = trainer.get("accumulate_grad_batches", read.positive_count, 1)
    every = frequency // math.gcd(frequency, batches)
    length = around.optional("steps_per_epoch", read.positive_count)
    if length and length % every:
        reason = f"starts anew with each epoch, which does not last a multiple of {every} updates."
        around.refuse("frequency", f"{reason} That is not reproduced.", fix=None)
    if not length and every > 1 and _epochs_key(sections):
        reason = (
            f"starts anew with each epoch, which is taken to last a multiple of {every} updates."
        )
        around.warn("frequency", f"{reason} The override steps_per_epoch=... checks that.")
    return every
