"""`from_hparams`: a schedule chosen by name from a training script's hyperparameters, as in Polos.

Unlike the other converters, this one does not read through `Settings`. It takes only exact keys at
the top level, and leaves the checks of the values to the schedule's class, so `"5%"` is a share.
"""

from collections import ChainMap
from collections.abc import Mapping

from jaxsched._catalogue import Constant, WarmupConstant, WarmupLinear
from jaxsched._convert.readers import known_option
from jaxsched._convert.sections import as_mapping
from jaxsched._convert.settings import is_in_effect, is_schedule_option
from jaxsched._core import Schedule, brief, suggest
from jaxsched._files import read_number

_KEYS = ("scheduler", "learning_rate", "warmup_steps", "num_training_steps")
_WARMUP = {"peak_value": "learning_rate", "warmup_steps": "warmup_steps"}
# For each name: the class, and the key that each of its fields is read from.
_SCHEDULERS: dict[str, tuple[type[Schedule], dict[str, str]]] = {
    "constant": (Constant, {"value": "learning_rate"}),
    "warmup_constant": (WarmupConstant, _WARMUP),
    "linear_warmup": (WarmupLinear, _WARMUP | {"total_steps": "num_training_steps"}),
}


def from_hparams(namespace_or_mapping: object, /, **overrides: object) -> Schedule:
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
    given = as_mapping(namespace_or_mapping, "from_hparams")
    for key in overrides:
        if key not in _KEYS and key not in given and not is_schedule_option(key):
            raise TypeError(f"from_hparams: the override {key!r} is unknown. {suggest(key, _KEYS)}")
    hparams = ChainMap(overrides, given)  # type: ignore[arg-type]
    _refuse_other_options(hparams)
    name = known_option(_required(hparams, "scheduler"), _SCHEDULERS, "from_hparams: scheduler")
    schedule_class, keys = _SCHEDULERS[name]
    fields = {field: read_number(_required(hparams, key)) for field, key in keys.items()}
    try:
        return schedule_class(**fields)
    except (TypeError, ValueError) as error:
        sources = ", ".join(f"{field} is {key}" for field, key in keys.items() if field != key)
        raise type(error)(f"from_hparams: {error} ({sources})") from None


def _refuse_other_options(hparams: Mapping[str, object]) -> None:
    for key in hparams:
        if key not in _KEYS and is_schedule_option(key) and is_in_effect(value := hparams[key]):
            raise ValueError(
                f"from_hparams: {key}={brief(value)} would have no effect: only {', '.join(_KEYS)}"
                f" are read. Build the schedule directly, or pass {key}=None to drop it."
            )


def _required(hparams: Mapping[str, object], key: str) -> object:
    if hparams.get(key) is None:
        raise ValueError(
            f"from_hparams: {key} is not set. Pass it as from_hparams(..., {key}=...)."
        )
    return hparams[key]
