"""The entry point: a framework's name and its settings to a schedule."""

import warnings
from typing import Any

from jaxsched._convert.axolotl import from_axolotl
from jaxsched._convert.deepspeed import from_deepspeed
from jaxsched._convert.keras import from_keras
from jaxsched._convert.levanter import from_levanter
from jaxsched._convert.maxtext import from_maxtext
from jaxsched._convert.megatron import from_megatron
from jaxsched._convert.neox import from_neox
from jaxsched._convert.other_trainers import other_trainer
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.running import Converter, run_converter
from jaxsched._convert.sources import read_sections
from jaxsched._convert.timm import from_timm
from jaxsched._convert.torch import from_torch
from jaxsched._convert.torcheasyrec import from_torcheasyrec
from jaxsched._convert.torchtitan import from_torchtitan
from jaxsched._convert.transformers import from_transformers
from jaxsched._core import Schedule, brief, suggest
from jaxsched._files import read_option

_CONVERTERS: dict[str, Converter] = {
    "transformers": from_transformers,
    "torch": from_torch,
    "keras": from_keras,
    "megatron": from_megatron,
    "deepspeed": from_deepspeed,
    "torcheasyrec": from_torcheasyrec,
    "maxtext": from_maxtext,
    "levanter": from_levanter,
    "timm": from_timm,
    "axolotl": from_axolotl,
    "torchtitan": from_torchtitan,
    "neox": from_neox,
}
FRAMEWORKS = tuple(_CONVERTERS)


def convert(framework: str, settings: Any, /, **overrides: Any) -> Schedule:
    """The schedule that gives each update the rate that `framework` gives it with these settings.

    Whatever is missing or cannot be reproduced is an error that names the override to pass. A
    result that rests on a guess, or on the framework's version, comes with a warning.

    Args:
        framework: "transformers", "torch", "keras", "megatron", "deepspeed", "torcheasyrec",
            "maxtext", "levanter", "timm", "axolotl", "torchtitan" or "neox".
        settings: a mapping, a namespace, command-line flags as a list or a string, or the path of
            a JSON, YAML, TOML or protobuf `.config` file, or a list of paths. It may be a whole
            training config.
        overrides: settings by name, which replace those given. None drops one.

    >>> arguments = {"lr_scheduler_type": "cosine", "learning_rate": "2e-5", "warmup_ratio": 0.1}
    >>> js.convert("transformers", arguments, max_steps=1000)
    WarmupCosine(peak_value=2e-05, total_steps=1000, warmup_steps=100)
    """
    name = read_option(framework, FRAMEWORKS)
    if name not in FRAMEWORKS:
        raise ValueError(
            f"convert: framework={brief(framework)} is unknown. {suggest(framework, FRAMEWORKS)}"
        )
    given, source = Overrides(overrides), ""
    try:
        sections = read_sections(settings)
        source = "".join(f"{section.file}: " for section in sections if section.file)
        schedule = run_converter(_CONVERTERS[name], sections, given, other_trainer(name, sections))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        one_line = " ".join(str(error).split())
        raise kind(f"convert({name!r}): {source}{one_line}") from None
    for warning in given.warnings:
        warnings.warn(f"convert({name!r}): {source}{warning}", stacklevel=2)
    return schedule
