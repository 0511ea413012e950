"""What the trainers' converters share: the usual shape, and where a config keeps its settings."""

import re
from collections.abc import Sequence
from typing import Any

from jaxsched._catalogue import WarmupConstant, WarmupCosine, WarmupLinear, WarmupStableDecay
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.readers import Reader
from jaxsched._convert.sections import Section
from jaxsched._convert.settings import Settings
from jaxsched._convert.strays import is_in_effect
from jaxsched._core import Curve, Schedule

# Each cycle that differs from the last is a schedule of its own, and adds to the compile time.
MAX_CYCLES = 100
_RATES = ("lr", "learning_rate")
_RUN_LENGTH = re.compile(r"(max_|num_|total_)*(train_|training_)?(steps|iters|epochs)")


def warmup_stable_decay(
    peak: float, end: float, curve: Curve, *, warmup: int, decay: int, total: int, init: float = 0
) -> Schedule:
    """`WarmupStableDecay`, or the plainer class that it amounts to."""
    rise = {"peak_value": peak, "warmup_steps": warmup, "init_value": init if warmup else 0}
    if not decay:
        return WarmupConstant(**rise)
    if warmup + decay >= total and curve in ("linear", "cosine"):
        plain = WarmupLinear if curve == "linear" else WarmupCosine
        return plain(**rise, total_steps=total, end_value=end)
    return WarmupStableDecay(
        **rise, total_steps=total, decay_steps=decay, end_value=end, curve=curve
    )


def settings_under(sections: Sequence[Section], overrides: Overrides, *titles: str) -> Settings:
    """The top level, and the sections that only these titles lead to, nested or in dotted keys."""
    dotted: dict[tuple[str, ...], dict[str, Any]] = {}
    for key, value in (item for top in sections if not top.path for item in top.items()):
        *path, name = key.split(".")
        if path:
            dotted.setdefault(tuple(path), {})[name] = value
    parts = [*sections, *(Section(keys, path) for path, keys in dotted.items())]
    return Settings([part for part in parts if set(part.path) <= set(titles)], overrides)


def is_written(settings: Settings, name: str) -> bool:
    """Whether the config itself has the setting, whatever the overrides say."""
    return any(section.values_of(name) for section in settings.sections)


def refuse_lost(settings: Settings, sections: Sequence[Section], *arguments: Section) -> None:
    """Refuse unread schedule options, and defaults that stand for settings in another section."""
    places = {section.path for section in settings.sections}
    for section in (section for section in sections if section.path not in places):
        for name in settings.overrides.assumed:
            for alias in _RATES if name in _RATES else [name]:
                if any(map(is_in_effect, section.values_of(alias))):
                    reason = f"is not set, and {section.place_of(alias)} is out of place: pass the"
                    settings.refuse(name, f"{reason} part that is the trainer's config.", fix=None)
    settings.refuse_unread(arguments=arguments)


def run_length(settings: Settings, name: str, reader: Reader[int], default: int) -> int:
    """The length of the run. The default never replaces one under another trainer's name."""
    if not settings.has(name):
        for section in settings.sections:
            for other in filter(_RUN_LENGTH.fullmatch, settings.unread(section)):
                if any(map(is_in_effect, section.values_of(other))):
                    return settings.required(name, reader, f"{section.place_of(other)} is not read")
    return settings.get(name, reader, default)


def warn_if_bare(settings: Settings, name: str, *signs: str) -> None:
    """Warn of the default of `name` in a file without the `signs`: it is a fragment, or alien."""
    is_bare = not any(is_written(settings, sign) for sign in signs)
    if is_bare and (default := settings.defaults.get(name)):
        reason = f"is not set, nor is {' or '.join(signs)}: it takes the default of {default}."
        settings.warn(name, reason)
