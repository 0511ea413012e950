"""Schedules to and from configs: mappings such as `{"type": "Constant", "value": 0.1}`.

Hydra's form of a config, with `_target_` in place of `type`, is read too.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from jaxsched._core import (
    REQUIRED,
    Child,
    Children,
    Choice,
    Factor,
    Flag,
    Kind,
    NumberList,
    OrNone,
    Real,
    Record,
    Schedule,
    batch_shape,
    brief,
    fields_of,
    innermost,
    is_traced,
    own_fields,
    registry,
    shares_as_text,
    suggest,
    unmixed,
)
from jaxsched._files import check_data, is_null, read_flag, read_number, read_option

_HYDRA_KEYS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")


def to_config(schedule: Schedule) -> dict[str, Any]:
    """A schedule as a plain dict, to log or to put into a config. `from_config` reads it back.

    The key `type` names the class, and every field is written out, even one that has its default.
    The dict holds only what JSON can store.

    Args:
        schedule: one schedule, and not a batch. It must not hold a plain Python function.

    >>> js.to_config(js.Constant(0.1))
    {'type': 'Constant', 'value': 0.1}
    """
    if isinstance(schedule, Record) and batch_shape(schedule):
        raise ValueError(
            f"{type(schedule).__name__}: a batch has no config."
            " Save each schedule of jaxsched.unstack(batch)."
        )
    if is_traced(schedule):
        raise TypeError(f"{type(schedule).__name__}: it is traced. Save it outside jit and vmap.")
    config = _write_record(unmixed(schedule), "schedule")
    check_data(config)  # never write what cannot be read back
    return config


def from_config(mapping: Mapping[str, object] | Schedule) -> Schedule:
    """Build a schedule from a dict that names its class and its fields.

    A key that is not a field of the class is an error, so a typo cannot go unnoticed.

    Args:
        mapping: a dict, an OmegaConf node or a ConfigDict. The key `type`, or Hydra's `_target_`,
            names the class, and the other keys are its fields. A number may be written as text,
            such as "3e-4". If you pass a schedule instead, you get it back unchanged.

    >>> js.from_config({"type": "warmup_constant", "peak_value": "3e-4"})
    WarmupConstant(peak_value=0.0003)
    """
    return schedule_from_data(mapping)


def schedule_from_data(data: object) -> Schedule:
    """`from_config` for data that is not yet known to be a mapping."""
    check_data(data)
    schedule = _read_record(data, default_type=None)
    if not isinstance(schedule, Schedule):
        raise TypeError(
            f"type={type(schedule).__name__!r} is a part of a schedule, not a schedule."
        )
    return schedule


def read_field(typed: object, kind: Kind, place: str) -> object:
    """Read a field's value as it was typed, such as "3e-4" for a number or "yes" for a flag.

    What cannot be read is returned as it is, for the schedule's constructor to refuse. `place`
    names the field in errors.
    """
    if isinstance(kind, NumberList | Children):
        if not _is_list(typed):
            return typed
        return [read_field(item, kind.inner, f"{place}[{i}]") for i, item in enumerate(typed)]
    if isinstance(kind, Child):
        try:
            return _read_record(typed, kind.default_type)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{place}: {error}") from None
    if isinstance(kind, OrNone):
        return None if is_null(typed) else read_field(typed, kind.inner, place)
    if isinstance(kind, Choice):
        return read_option(typed, kind.options)
    return read_flag(typed) if isinstance(kind, Flag) else read_number(typed)


def _write_record(record: object, place: str) -> dict[str, object]:
    """The config of a schedule, or of a part such as a `Phase`. `place` names it in errors."""
    if not isinstance(record, Record):
        raise TypeError(
            f"{place}={brief(record)} is not a jaxsched schedule, so it cannot be saved. Build it"
            " from the catalogue, or make it a subclass of jaxsched.Schedule."
        )
    class_name = type(record).__name__
    config: dict[str, object] = {"type": class_name}
    for bound in own_fields(record):
        field, value = bound.field, shares_as_text(bound.value)
        field_place = f"{class_name}: {field.name}"
        if isinstance(field.kind, Children):
            value = [_write_record(item, f"{field_place}[{i}]") for i, item in enumerate(value)]
        elif bound.children:
            value = _write_record(value, field_place)
        elif type(innermost(field.kind)) in (Real, Factor):  # not their subclasses, the counts
            value = _as_floats(value)
        config[field.name] = list(value) if isinstance(value, tuple) else value
    return config


def _as_floats(value: object) -> object:
    """Turn ints into floats, so that a rate of 0 is written as 0.0.

    A `ConfigDict` fixes each key's type by its first value. After an int 0, it would refuse 1e-5.
    """
    if isinstance(value, tuple):
        return tuple(map(_as_floats, value))
    return float(value) if isinstance(value, int) else value


def _read_record(data: object, default_type: str | None) -> Record:
    """Build a schedule, or a part such as a `Phase`. With a `default_type`, `type` is optional."""
    if isinstance(data, Record):  # Hydra and pydantic build the inner schedules first
        return data
    items = getattr(data, "items", None)  # ml_collections' ConfigDict is not a Mapping
    if not callable(items):
        raise TypeError(
            "A config is a mapping such as {'type': 'Constant', 'value': 0.1},"
            f" not {brief(data)}."
        )
    config = dict(items())
    if "_target_" in config:
        config = _from_hydra(config)
    if "type" not in config and default_type is None:
        raise ValueError(
            f"The config with the keys {brief(list(config))} has no 'type':"
            " add one that names the schedule, such as 'WarmupCosine'."
        )
    cls = registry.find(config.pop("type", default_type))
    _check_keys(config, cls)
    arguments = {
        name: read_field(typed, fields_of(cls)[name].kind, f"{cls.__name__}: {name}")
        for name, typed in config.items()
    }
    return cls(**arguments)


def _check_keys(config: Mapping[str, object], cls: type[Record]) -> None:
    """Refuse a key that is not a field of the class, and a required field that has no key."""
    fields = fields_of(cls)
    for key, value in config.items():
        if key not in fields:
            raise ValueError(
                f"{cls.__name__}: the key {brief(key)} (set to {brief(value)}) is not a field."
                f" {suggest(key, fields)}"
            )
    required = (name for name, field in fields.items() if field.default is REQUIRED)
    if missing := [name for name in required if name not in config]:
        raise ValueError(f"{cls.__name__}: the config must also set {', '.join(missing)}.")


def _from_hydra(config: Mapping[str, object]) -> dict[str, object]:
    """Rewrite Hydra's form as ours: `_target_` becomes `type`, and `_args_` get their names."""
    cls = _hydra_target(config["_target_"])
    if read_flag(config.get("_partial_")):
        raise ValueError(
            "_partial_ leaves fields to the program: remove it from the config, and set them there."
        )
    keywords = {key: value for key, value in config.items() if key not in _HYDRA_KEYS}
    if "type" in keywords:
        raise ValueError("Both type and _target_ name the class: keep one.")
    args = config.get("_args_", [])
    names = [name for name, field in fields_of(cls).items() if field.positional]
    if not _is_list(args) or len(args) > len(names) or keywords.keys() & names[: len(args)]:
        raise ValueError(f"_args_={brief(args)} does not fit {cls.__name__}: name each field.")
    return {"type": cls.__name__, **dict(zip(names, args, strict=False)), **keywords}


def _hydra_target(target: object) -> type[Record]:
    """The class that a `_target_` names. Hydra would import it, but we only look it up."""
    module, _, name = str(target).rpartition(".")
    cls = registry.registered().get(name)
    if module == "jaxsched":
        return cls or registry.find(name)
    if cls is not None:
        # Tools write `cls.__module__` into configs. Our classes move between private modules, so
        # any module of ours will do for them.
        both_ours = module.startswith("jaxsched.") and cls.__module__.startswith("jaxsched.")
        if both_ours or module == cls.__module__:
            return cls
    raise ValueError(
        f"_target_={brief(target)} is not a jaxsched class, such as jaxsched.WarmupCosine. For a"
        " class of your own, import its module first. For another framework's, use convert."
    )


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, Sequence) and not isinstance(value, str)
