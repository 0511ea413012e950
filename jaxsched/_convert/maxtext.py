"""MaxText: a config over the files that it inherits from, and at last over `base.yml`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxsched._catalogue import Constant, Join, WarmupCosine, WarmupStableDecay
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section, is_section
from jaxsched._convert.settings import Settings
from jaxsched._convert.trainers import refuse_lost, run_length, warmup_stable_decay, warn_if_bare
from jaxsched._core import Curve, Schedule
from jaxsched._files import read_data

_CURVES: dict[str, Curve] = {"linear": "linear", "cosine": "cosine"}
_FLOOR = "learning_rate_final_fraction"
_OLD_FLOOR = "cosine_learning_rate_final_fraction"  # up to MaxText 0.1
_MAX_PARENTS = 16


def from_maxtext(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    config = _inherited(Settings([part for part in sections if not part.path], overrides))
    if is_section(student := config.get("student_overrides")):
        config |= Section(student).items()
    settings = Settings([Section(config)], overrides)
    settings.ignore("wsd_decay_steps_fraction", "wsd_decay_style")
    settings.ignore("warmup_programs_in_init", "warmup_skip_train_dropless")
    lr = settings.get("learning_rate", read.number, 3e-5)
    steps = run_length(settings, "steps", read.count_or_unset, 150_001)
    length = settings.get("learning_rate_schedule_steps", read.count_or_unset, 0) or steps
    if not length:
        settings.refuse("steps", "leaves the length to learning_rate_schedule_steps, and back.")
    is_old = settings.has(_OLD_FLOOR)
    end = lr * settings.get(_OLD_FLOOR if is_old else _FLOOR, read.number, 0.1)
    is_wsd = settings.get("lr_schedule_type", read.one_of(["cosine", "wsd"]), "cosine") == "wsd"
    if is_wsd and is_old:
        settings.refuse(_OLD_FLOOR, f"is from before wsd: rename it {_FLOOR}.", fix=None)

    if settings.is_set("rl"):
        if length == steps:
            meaning = "it is num_batches * rl.num_iterations * train_fraction * num_epoch"
            length = settings.required("train_steps", read.positive_count, meaning)
        schedule = _plain_cosine(settings, lr, 0, length)
    elif settings.is_set("teacher_overrides"):
        schedule = _plain_cosine(settings, lr, end, steps or length)
    else:
        warn_if_bare(settings, "steps", "learning_rate_schedule_steps", "base_config")
        build = _wsd if is_wsd else _plain_cosine if is_old else _cosine
        schedule = build(settings, lr, end, length)
        if steps > length:
            schedule = Join([schedule, Constant(0)], boundaries=[length])
    warn_if_bare(settings, "learning_rate", "steps", "base_config")
    refuse_lost(settings, sections)
    return schedule


def _cosine(settings: Settings, lr: float, end: float, length: int) -> Schedule:
    warmup = _warmup_steps(settings, length)
    return _arriving(lr, end, "cosine", warmup=warmup, decay=length - warmup, length=length)


def _wsd(settings: Settings, lr: float, end: float, length: int) -> Schedule:
    warmup = _warmup_steps(settings, length)
    decay = int(length * settings.get("wsd_decay_steps_fraction", read.fraction, 0.1))
    if warmup + decay > length:
        settings.refuse("wsd_decay_steps_fraction", "overlaps the warmup, which MaxText refuses.")
    curve = _CURVES[settings.get("wsd_decay_style", read.one_of(_CURVES), "linear")]
    return _arriving(lr, end, curve, warmup=warmup, decay=decay, length=length)


def _arriving(
    lr: float, end: float, curve: Curve, *, warmup: int, decay: int, length: int
) -> Schedule:
    """The decay arrives on the schedule's last step, rather than after it."""
    if decay == 1 and curve == "cosine":  # over at once, whereas a line of one step never starts
        return WarmupStableDecay(
            peak_value=lr, warmup_steps=warmup, total_steps=length - 1, decay_steps=0, end_value=end
        )
    decay = max(decay - 1, 0)
    return warmup_stable_decay(lr, end, curve, warmup=warmup, decay=decay, total=length - 1)


def _plain_cosine(settings: Settings, lr: float, end: float, length: int) -> Schedule:
    """As in distillation, RL and MaxText 0.1."""
    warmup = _warmup_steps(settings, length)
    return WarmupCosine(peak_value=lr, warmup_steps=warmup, total_steps=length, end_value=end)


def _warmup_steps(settings: Settings, length: int) -> int:
    return int(length * settings.get("warmup_steps_fraction", read.fraction, 0.1))


def _inherited(settings: Settings) -> dict[str, Any]:
    """The settings over those of their `base_config`, of its `base_config`, and so on."""
    config: dict[str, Any] = {}
    for section in settings.sections:
        get_keys = getattr(section.source, "get_keys", None)  # `HyperParameters` hides its keys
        config |= Section(get_keys()).items() if get_keys else section.items()
    file, name = settings.sections[0].file, settings.optional("base_config", read.text)
    if name and "base_config" in settings.overrides.values:
        name = str(Path(os.path.expanduser(name)).absolute())
    for _ in range(_MAX_PARENTS):
        if name is None:
            return config
        if (file := _find(name, file)) is None:
            if Path(name).name == "base.yml" and not Path(name).is_absolute():
                return config  # its values are the defaults
            settings.refuse(
                "base_config", f"leads to {name!r}, which was not found: give its path."
            )
        parent = dict(Section(read_data(file, foreign=True)).items())
        config = parent | config
        name = Settings([Section(parent)], Overrides({})).optional("base_config", read.text)
    settings.refuse("base_config", "leads round in a circle.", fix=None)


def _find(name: str, child: Path | None) -> Path | None:
    """MaxText looks beside the child, and then in its own `configs` folder."""
    ancestors = list(child.absolute().parents) if child else []
    folders = ancestors[:1] + [folder for folder in ancestors if folder.name == "configs"]
    places = [Path(name)] if Path(name).is_absolute() else [folder / name for folder in folders]
    return next(filter(Path.is_file, places), None)
