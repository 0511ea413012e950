"""A schedule chosen by name from a training script's hyperparameters, as in Polos."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from jaxsched._config import from_config
from jaxsched._convert.namespaces import as_mapping
from jaxsched._convert.strays import is_in_effect, is_schedule_option
from jaxsched._core import Schedule, brief, suggest
from jaxsched._files import read_option

_WARMUP = {"peak_value": "learning_rate", "warmup_steps": "warmup_steps"}
_SCHEDULERS = {
    "constant": ("Constant", {"value": "learning_rate"}),
    "warmup_constant": ("WarmupConstant", _WARMUP),
    "linear_warmup": ("WarmupLinear", _WARMUP | {"total_steps": "num_training_steps"}),
}
_KEYS = ("scheduler", "learning_rate", "warmup_steps", "num_training_steps")


def from_hparams(namespace_or_mapping: Any, /, **overrides: Any) -> Schedule:
    """The schedule that `scheduler` names: "constant", "warmup_constant" or "linear_warmup".

    It reads `learning_rate`, `warmup_steps` and `num_training_steps`. Unrelated keys are ignored,
    but a warmup, floor or decay under another name is an error, because it would have no effect.

    Args:
        namespace_or_mapping: the hyperparameters, such as argparse's result.
        overrides: values that replace or add to them.

    >>> hparams = {"scheduler": "linear_warmup", "learning_rate": 0.1, "warmup_steps": 10}
    >>> js.from_hparams(hparams, num_training_steps=100)
    WarmupLinear(peak_value=0.1, total_steps=100, warmup_steps=10)
    """
    hparams = as_mapping(namespace_or_mapping, "from_hparams")
    for key in overrides:
        if key not in _KEYS and key not in hparams and not _is_stray(key):
            raise TypeError(f"from_hparams: the override {key!r} is unknown. {suggest(key, _KEYS)}")
    hparams = ChainMap(overrides, hparams)  # type: ignore[arg-type]
    for key in filter(_is_stray, hparams):
        if is_in_effect(value := hparams[key]):
            raise ValueError(
                f"from_hparams: {key}={brief(value)} would have no effect: only {', '.join(_KEYS)}"
                f" are read. Build the schedule directly, or pass {key}=None to drop it."
            )
    name = read_option(_required(hparams, "scheduler"), _SCHEDULERS)
    if not isinstance(name, str) or name not in _SCHEDULERS:
        raise ValueError(
            f"from_hparams: scheduler={brief(name)} is unknown. {suggest(name, _SCHEDULERS)}"
        )
    class_name, keys = _SCHEDULERS[name]
    fields = {field: _required(hparams, key) for field, key in keys.items()}
    try:
        return from_config({"type": class_name, **fields})
    except (TypeError, ValueError) as error:
        sources = ", ".join(f"{field} is {key}" for field, key in keys.items() if field != key)
        raise type(error)(f"from_hparams: {error} ({sources})") from None


def _is_stray(key: Any) -> bool:
    return key not in _KEYS and is_schedule_option(key)


def _required(hparams: Mapping[str, Any], key: str) -> Any:
    if hparams.get(key) is None:
        raise ValueError(
            f"from_hparams: {key} is not set. Pass it as from_hparams(..., {key}=...)."
        )
    return hparams[key]
