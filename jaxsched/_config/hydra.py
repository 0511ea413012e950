"""Hydra's way to name a class and its arguments. It is read, and nothing is imported."""

from collections.abc import Sequence
from typing import Any

from jaxsched._core import brief, fields_of, registry
from jaxsched._files import read_flag

_NO_FIELDS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")


def as_our_form(config: dict[str, Any]) -> dict[str, Any]:
    cls, given = _class_named(config["_target_"]), config.get("_args_", [])
    if read_flag(config.get("_partial_")):
        raise ValueError(
            "_partial_ leaves fields to the program: remove it from the config, and set them there."
        )
    fields = {key: value for key, value in config.items() if key not in _NO_FIELDS}
    if "type" in fields:
        raise ValueError("Both type and _target_ name the class: keep one.")
    names = [name for name, field in fields_of(cls).items() if field.positional]
    fits = isinstance(given, Sequence) and not isinstance(given, str) and len(given) <= len(names)
    if not fits or fields.keys() & names[: len(given)]:
        raise ValueError(f"_args_={brief(given)} does not fit {cls.__name__}: name each field.")
    return {"type": cls.__name__, **dict(zip(names, given, strict=False)), **fields}


def _class_named(target: object) -> type:
    module, _, name = str(target).rpartition(".")
    cls = registry.registered().get(name)
    if module == "jaxsched" or (cls and module == cls.__module__):
        return cls or registry.find(name)
    raise ValueError(
        f"_target_={brief(target)} is not a jaxsched class, such as jaxsched.WarmupCosine. For a"
        " class of your own, import its module first. For another framework's, use convert."
    )
