"""`convert`: pick a framework's converter, run it, and report its faults and warnings."""

import difflib
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from jaxsched._convert.conversion import Conversion, Fault
from jaxsched._convert.defaults import Trainer, other_trainer
from jaxsched._convert.frameworks.axolotl import from_axolotl
from jaxsched._convert.frameworks.deepspeed import from_deepspeed
from jaxsched._convert.frameworks.keras import from_keras
from jaxsched._convert.frameworks.levanter import from_levanter
from jaxsched._convert.frameworks.maxtext import from_maxtext
from jaxsched._convert.frameworks.megatron import from_megatron
from jaxsched._convert.frameworks.neox import from_neox
from jaxsched._convert.frameworks.timm import from_timm
from jaxsched._convert.frameworks.torch import from_torch
from jaxsched._convert.frameworks.torcheasyrec import from_torcheasyrec
from jaxsched._convert.frameworks.torchtitan import from_torchtitan
from jaxsched._convert.frameworks.transformers import from_transformers
from jaxsched._convert.readers import find_option
from jaxsched._convert.sections import Section, refuse_hidden_sections
from jaxsched._convert.sources import read_sections
from jaxsched._convert.trainer_keys import check_foreign_keys
from jaxsched._core import Schedule, brief, spelling_key

Framework: TypeAlias = Literal[
    "transformers",
    "torch",
    "keras",
    "megatron",
    "deepspeed",
    "torcheasyrec",
    "maxtext",
    "levanter",
    "timm",
    "axolotl",
    "torchtitan",
    "neox",
]
_Converter: TypeAlias = Callable[[Sequence[Section], Conversion], Schedule]

_CONVERTERS: dict[Framework, _Converter] = {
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
_MAX_FAULTS_SHOWN = 12
_LEAST_LIKENESS = 0.8  # of a misspelt framework and its name, as difflib measures it


def convert(framework: Framework, settings: object, /, **overrides: object) -> Schedule:
    """Turn another framework's settings into a schedule that gives each update the same rate.

    The framework need not be installed. If a setting is missing or cannot be reproduced, you get an
    error that says what to pass. If the result rests on a guess, or differs between versions of the
    framework, you get a warning.

    Args:
        framework: "transformers", "torch", "keras", "megatron", "deepspeed", "torcheasyrec",
            "maxtext", "levanter", "timm", "axolotl", "torchtitan" or "neox".
        settings: a dict, a namespace such as argparse's, command-line flags as a list or a string,
            the path of a JSON, YAML, TOML or protobuf `.config` file, or a list of such paths. It
            may be the whole training config, or the `config.yaml` that Weights & Biases saves.
        overrides: settings to add or to replace, by name, such as `max_steps=1000`. An override
            reaches its setting at any depth of the config. None drops the setting.

    >>> arguments = {"lr_scheduler_type": "cosine", "learning_rate": "2e-5", "warmup_ratio": 0.1}
    >>> js.convert("transformers", arguments, max_steps=1000)
    WarmupCosine(peak_value=2e-05, total_steps=1000, warmup_steps=100)
    """
    name = _framework_named(framework)
    conversion = Conversion(overrides)
    prefix = f"convert({name!r}): "
    try:
        sections = read_sections(settings)
        prefix += "".join(f"{section.file}: " for section in sections if section.file)
        schedule = _run_converter(name, sections, conversion)
    except (TypeError, ValueError) as error:
        one_line = " ".join(str(error).split())
        raise _plain_class(error)(prefix + one_line) from None
    for warning in dict.fromkeys(conversion.warnings):
        warnings.warn(prefix + warning, stacklevel=2)
    return schedule


def _framework_named(given: object) -> Framework:
    """The framework of this name. A name that merely resembles one of ours gets no suggestion.

    `nemo` is one letter from `neox` and `torchtune` begins like `torchtitan`, but they are other
    trainers. Their configs would get the wrong rates from our converters.
    """
    if (name := find_option(given, _CONVERTERS)) is not None:
        return name
    typed = spelling_key(brief(given))
    meant: list[str] = [it for it in _CONVERTERS if typed.endswith(it)]  # as "pytorch" does
    meant += difflib.get_close_matches(typed, _CONVERTERS, n=1, cutoff=_LEAST_LIKENESS)
    hint = f"Did you mean {meant[0]!r}? " if meant else ""
    choices = ", ".join(_CONVERTERS)
    raise ValueError(f"convert: framework={brief(given)} is unknown. {hint}Choose from: {choices}.")


def _run_converter(
    framework: Framework, sections: Sequence[Section], conversion: Conversion
) -> Schedule:
    """The converter's schedule, or one error that names every fault that it recorded."""
    other = other_trainer(framework, sections)
    refuse_hidden_sections(sections, overridden=conversion.overrides)
    faults = conversion.faults
    try:
        schedule = _CONVERTERS[framework](sections, conversion)
        conversion.check_overrides_are_used()
    # After its first fault, the converter goes on with dummy values. An exception may then be due
    # to those and not to the user's settings, so it is reported only if there was no fault before.
    except (TypeError, ValueError) as error:
        if not faults:
            faults.append(Fault(str(error), error=_plain_class(error)))
    except ArithmeticError:
        if not faults:
            faults.append(Fault("The settings give a rate or a length that is out of range."))
    check_foreign_keys(framework, sections, conversion)
    if other:  # that trainer's defaults differ from the ones that were just assumed
        faults.extend(Fault(f"{name} is not set.", f"{name}=...") for name in conversion.assumed)
    if faults:
        raise faults[0].error(_message(faults[:_MAX_FAULTS_SHOWN], other))
    if other and other.has_converter:
        conversion.warnings.append(str(other))
    return schedule


def _plain_class(error: TypeError | ValueError) -> type[TypeError | ValueError]:
    """The built-in class of the error. A subclass may need more arguments than a message."""
    return TypeError if isinstance(error, TypeError) else ValueError


def _message(faults: Sequence[Fault], other: Trainer | None) -> str:
    """The causes, then any advice, then the overrides to pass. Each is said once."""
    causes = " ".join(dict.fromkeys(fault.cause for fault in faults))
    if other:  # advise no overrides: they would force the config through the wrong trainer's rules
        return f"{other} Here, {causes}"
    advice = dict.fromkeys(fault.advice for fault in faults if fault.advice)
    message = " ".join([causes, *advice])
    fixes = dict.fromkeys(fault.override for fault in faults if fault.override)
    return f"{message} Pass the override {' and '.join(fixes)}" if fixes else message
