"""MaxText: a config and the files that it inherits from through `base_config`.

The chain of files normally ends in MaxText's `base.yml`. Its values are the defaults here, so that
file need not be present.
"""

from collections.abc import Sequence
from pathlib import Path

from jaxsched._catalogue import Constant, Join, WarmupCosine, WarmupStableDecay
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.defaults import refuse_lost, run_length, warn_if_fragment
from jaxsched._convert.sections import Section, is_section
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import warmup_stable_decay
from jaxsched._core import Curve, Schedule
from jaxsched._files import AnyPath, as_path, read_data

_CURVES: dict[str, Curve] = {"linear": "linear", "cosine": "cosine"}
_FLOOR = "learning_rate_final_fraction"
_OLD_FLOOR = "cosine_learning_rate_final_fraction"  # the floor's name up to MaxText 0.1
_MAX_PARENTS = 16


def from_maxtext(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    config = _inherited(Settings([part for part in sections if not part.path], conversion))
    if is_section(student := config.get("student_overrides")):  # distillation trains the student
        config |= Section(student).items()
    settings = Settings([Section(config)], conversion)
    settings.ignore("wsd_decay_steps_fraction", "wsd_decay_style")
    # Despite their names, these two have nothing to do with the rate.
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
    elif settings.is_set("teacher_overrides"):  # distillation
        schedule = _plain_cosine(settings, lr, end, steps or length)
    else:
        warn_if_fragment(settings, "steps", "learning_rate_schedule_steps", "base_config")
        if is_wsd:
            schedule = _wsd(settings, lr, end, length)
        elif is_old:
            schedule = _plain_cosine(settings, lr, end, length)
        else:
            schedule = _cosine(settings, lr, end, length)
        if steps > length:
            schedule = Join([schedule, Constant(0)], boundaries=[length])
    warn_if_fragment(settings, "learning_rate", "steps", "base_config")
    refuse_lost(settings, sections)
    return schedule


def _cosine(settings: Settings, lr: float, end: float, length: int) -> Schedule:
    warmup = _warmup_steps(settings, length)
    return _ending_on_last_step(
        lr, end, "cosine", warmup=warmup, decay=length - warmup, length=length
    )


def _wsd(settings: Settings, lr: float, end: float, length: int) -> Schedule:
    warmup = _warmup_steps(settings, length)
    decay = int(length * settings.get("wsd_decay_steps_fraction", read.fraction, 0.1))
    if warmup + decay > length:
        settings.refuse("wsd_decay_steps_fraction", "overlaps the warmup, which MaxText refuses.")
    curve = _CURVES[settings.get("wsd_decay_style", read.one_of(_CURVES), "linear")]
    return _ending_on_last_step(lr, end, curve, warmup=warmup, decay=decay, length=length)


def _ending_on_last_step(
    lr: float, end: float, curve: Curve, *, warmup: int, decay: int, length: int
) -> Schedule:
    """A schedule whose decay reaches `end` at the step `length - 1`. Ours reach it a step later."""
    if decay == 1 and curve == "cosine":
        # MaxText's cosine of one step gives `end`, whereas its line of one step stays at the peak.
        return WarmupStableDecay(
            peak_value=lr, warmup_steps=warmup, total_steps=length - 1, decay_steps=0, end_value=end
        )
    decay = max(decay - 1, 0)
    return warmup_stable_decay(lr, end, curve, warmup=warmup, decay=decay, total=length - 1)


def _plain_cosine(settings: Settings, lr: float, end: float, length: int) -> Schedule:
    """A cosine that reaches `end` at the step `length`, as in distillation, RL and MaxText 0.1."""
    warmup = _warmup_steps(settings, length)
    return WarmupCosine(peak_value=lr, warmup_steps=warmup, total_steps=length, end_value=end)


def _warmup_steps(settings: Settings, length: int) -> int:
    return int(length * settings.get("warmup_steps_fraction", read.fraction, 0.1))


def _inherited(settings: Settings) -> dict[str, object]:
    """The config merged with its `base_config`, with that file's own, and so on. A child wins."""
    config: dict[str, object] = {}
    for section in settings.sections:
        get_keys = getattr(section.source, "get_keys", None)  # MaxText's `HyperParameters` object
        config |= Section(get_keys()).items() if get_keys else section.items()
    file, name = settings.sections[0].file, settings.optional("base_config", read.text)
    if name and "base_config" in settings.conversion.overrides:
        # The user's own path is relative to the working directory, and not to the config.
        name = str(as_path(name).absolute())
    for _ in range(_MAX_PARENTS):
        if name is None:
            return config
        if (file := _find_parent(name, file)) is None:
            if Path(name).name == "base.yml" and not Path(name).is_absolute():
                return config  # its values are the defaults
            settings.refuse(
                "base_config", f"leads to {name!r}, which was not found: give its path."
            )
        parent = dict(Section(read_data(file, foreign=True)).items())
        config = parent | config
        # A new `Conversion`, because the override of `base_config` must not apply a second time.
        name = Settings([Section(parent)], Conversion({})).optional("base_config", read.text)
    settings.refuse("base_config", "leads round in a circle.", fix=None)


def _find_parent(name: str, child: AnyPath | None) -> AnyPath | None:
    """The file that a `base_config` names: beside `child`, or in a `configs` folder above it."""
    ancestors: list[AnyPath] = [*child.absolute().parents] if child else []
    folders = ancestors[:1] + [folder for folder in ancestors if folder.name == "configs"]
    places = [Path(name)] if Path(name).is_absolute() else [folder / name for folder in folders]
    return next((place for place in places if place.is_file()), None)
