"""Schedules to and from plain data."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxsched._config.hydra import as_our_form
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


def to_config(schedule: Schedule) -> dict[str, Any]:
    """A schedule as strict JSON data, with every field written out.

    Args:
        schedule: one schedule, with no plain function in it.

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


def from_config(mapping: Mapping[str, Any]) -> Schedule:
    """The schedule that a config describes. Unknown keys are errors.

    Args:
        mapping: `type` or Hydra's `_target_`, which names the class, and its fields. Numbers may be
            text. It may be an OmegaConf node or a ConfigDict. A schedule is returned as it is.

    >>> js.from_config({"type": "warmup_constant", "peak_value": "3e-4"})
    WarmupConstant(peak_value=0.0003)
    """
    check_data(mapping)
    schedule = _read_record(mapping, Child())
    if not isinstance(schedule, Schedule):
        raise TypeError(
            f"type={type(schedule).__name__!r} is a part of a schedule, not a schedule."
        )
    return schedule


def _write_record(record: Any, where: str) -> dict[str, Any]:
    if not isinstance(record, Record):
        raise TypeError(
            f"{where}={brief(record)} is not a jaxsched schedule, so it cannot be saved. Build it"
            " from the catalogue, or make it a subclass of jaxsched.Schedule."
        )
    config: dict[str, Any] = {"type": type(record).__name__}
    for place in own_fields(record):
        value, name = shares_as_text(place.value), f"{config['type']}: {place.field.name}"
        if isinstance(place.field.kind, Children):
            value = [_write_record(item, f"{name}[{i}]") for i, item in enumerate(value)]
        elif place.children:
            value = _write_record(value, name)
        elif type(innermost(place.field.kind)) in (Real, Factor):
            value = _as_floats(value)
        config[place.field.name] = list(value) if isinstance(value, tuple) else value
    return config


def _as_floats(value: Any) -> Any:
    """A typed config that is given a rate of 0 would refuse 1e-5 in its place."""
    if isinstance(value, tuple):
        return tuple(map(_as_floats, value))
    return float(value) if isinstance(value, int) else value


def _read_record(config: Any, kind: Child) -> Record:
    if isinstance(config, Record):  # Hydra and pydantic build the inner ones first
        return config
    if not callable(getattr(config, "items", None)):  # a ConfigDict is no Mapping
        raise TypeError(
            "A config is a mapping such as {'type': 'Constant', 'value': 0.1},"
            f" not {brief(config)}."
        )
    config = dict(config.items())
    if "_target_" in config:
        config = as_our_form(config)
    if "type" not in config and kind.default_type is None:
        raise ValueError(
            f"The config with the keys {brief(list(config))} has no 'type':"
            " add one that names the schedule, such as 'WarmupCosine'."
        )
    cls = registry.find(config.get("type", kind.default_type))
    given = {key: value for key, value in config.items() if key != "type"}
    for key, value in given.items():
        if key not in fields_of(cls):
            raise ValueError(
                f"{cls.__name__}: the key {brief(key)} (set to {brief(value)}) is not a field."
                f" {suggest(key, fields_of(cls))}"
            )
    missing = [n for n, f in fields_of(cls).items() if f.default is REQUIRED and n not in given]
    if missing:
        raise ValueError(f"{cls.__name__}: the config must also set {', '.join(missing)}.")
    return cls(
        **{
            k: read_field(v, fields_of(cls)[k].kind, f"{cls.__name__}: {k}")
            for k, v in given.items()
        }
    )


def read_field(typed: Any, kind: Kind, place: str) -> Any:
    """A field's value from its spelling. The constructor refuses what is left unread."""
    if isinstance(kind, NumberList | Children):
        if isinstance(typed, str) or not isinstance(typed, Sequence):
            return typed
        return [read_field(item, kind.inner, f"{place}[{i}]") for i, item in enumerate(typed)]
    if isinstance(kind, Child):
        try:
            return _read_record(typed, kind)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{place}: {error}") from None
    if isinstance(kind, OrNone):
        return None if is_null(typed) else read_field(typed, kind.inner, place)
    if isinstance(kind, Choice):
        return read_option(typed, kind.options)
    return read_flag(typed) if isinstance(kind, Flag) else read_number(typed)
