"""What a column or tag holds, judged by its name.

`loss_rank`, `rate_rank` and `step_rank` say how well a name fits a role. They return None if it
does not fit at all. Of the names that fit, the one with the lowest rank is the best.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

Rank: TypeAlias = tuple[int, ...]  # compared item by item, and False comes before True
Ranker: TypeAlias = Callable[[str], Rank | None]

_VALIDATION_WORDS = {"val", "valid", "validation", "eval", "evaluation", "dev"}
_VALIDATION_WORDS |= {"validate", "validating", "evaluating"}
_HELD_OUT_WORDS = _VALIDATION_WORDS | {"test"}
_TRAINING_WORDS = {"train", "training", "trainer"}
SPLIT_WORDS = _HELD_OUT_WORDS | _TRAINING_WORDS
AVERAGE_WORDS = {"avg", "average", "mean"}

# A name made only of these words is the whole loss. Any other word, such as the `aux` of
# `aux_loss`, suggests that it is just one term of the loss.
_WHOLE_LOSS_WORDS = SPLIT_WORDS | AVERAGE_WORDS | {"loss", "total", "global", "lm", "learning"}
_WHOLE_LOSS_WORDS |= {"metrics", "step", "batch", "epoch", "vs", "iterations"}
# A name with one of these words is something else that mentions the loss or the rate, such as
# `loss_scale`, `best_val_loss`, or Megatron's second copy of the loss, `lm loss vs samples`.
_DERIVED_WORDS = {"scale", "scaler", "best", "min", "max", "std", "samples", "tokens", "ppl"}
# A name with one of these is a setting and not the current rate: `base_lr`, `lr-Adam-momentum`.
_SETTING_WORDS = {"momentum", "decay", "base", "initial", "peak", "mult", "multiplier", "scheduler"}

_RATE_NAME = re.compile(r"\b(lr|learning ?rate)\b")
_STEP_NAME = re.compile(
    r"(global |current |optimizer |num )?(step|iter|iteration|update)s?( num| number| count)?"
    r"( (max|total) (step|iter)s?)?"  # `global_step/max_steps`, whose cells are like 10/438
)
_EPOCH_NAME = re.compile(r"(current )?epochs?( num| number)?")
_BATCH_NAME = re.compile(r"(mini ?)?batch( idx| index| num| number)?")
# The console reader's name for the 0.5 that `Epoch 3 [700/1400]` gives.
SHARE_OF_EPOCH = "share of the epoch"

# Columns that say what a row belongs to. Rows with different values in one of these are never
# parts of one curve.
_RUN_LABEL = re.compile(r"(run|experiment|group|split)( name| id)?")
# These may name runs too. But they may also change within one run, as `phase` does after a warmup.
_OTHER_LABEL = re.compile(
    r"(model|dataset|config|trial|optimizer|schedule|scheduler)( name| id)?"
    r"|name|tag|metric|key|type|mode|phase|stage|set|subset|seed|fold|rank|variant|method"
)


@dataclasses.dataclass(frozen=True)
class Request:
    """What the caller of `read_log` asked for.

    None for a column means that we choose it by its name, and False that it is not wanted.
    """

    loss: str | Literal[False] | None
    rate: str | Literal[False] | None
    step: str | None
    updates_per_step: float | None
    where: Mapping[str, object]

    def is_step(self, name: str) -> bool:
        """Whether the steps may come from this column."""
        return _may_be_chosen(name, self.step or None, step_rank)

    def is_value(self, name: str) -> bool:
        """Whether the losses or the rates may come from this column."""
        return (
            is_exported_value(name)
            or _may_be_chosen(name, self.loss, loss_rank)
            or _may_be_chosen(name, self.rate, rate_rank)
        )

    def is_label(self, name: str) -> bool:
        """Whether this column may say which run, group or split a row belongs to."""
        return (
            is_run_label(name)
            or bool(_OTHER_LABEL.fullmatch(_last_part(name)))
            or any(is_called(name, key) for key in self.where)
        )


def _may_be_chosen(name: str, asked: str | Literal[False] | None, rank: Ranker) -> bool:
    if asked:
        return is_called(name, asked)
    return asked is None and rank(name) is not None


def is_called(name: str, asked: str) -> bool:
    """Whether a user who asks for `asked` may mean this column. Case does not matter."""
    return asked.strip().casefold() in (name.casefold(), _without_run(name).casefold())


def is_exported_value(name: str) -> bool:
    """Whether this is `Value`, which is what TensorBoard's CSV export calls every tag."""
    return name.casefold() == "value"


def is_held_out(name: str) -> bool:
    """Whether the name says that it was measured on validation or test data."""
    return not _HELD_OUT_WORDS.isdisjoint(words(name))


def is_split(label: str) -> bool:
    """Whether this is the name of a split and nothing more, as `train` and `val` are."""
    return bool(words(label)) and set(words(label)) <= SPLIT_WORDS


def is_run_label(name: str) -> bool:
    """Whether rows that differ in this column certainly belong to different curves."""
    return bool(_RUN_LABEL.fullmatch(_last_part(name)))


def _last_part(name: str) -> str:
    """`run name` for the nested `config/run_name`."""
    return " ".join(words(name.rpartition("/")[2]))


def is_epoch(name: str) -> bool:
    """Whether this column counts epochs."""
    return bool(_EPOCH_NAME.fullmatch(" ".join(w for w in words(name) if w not in SPLIT_WORDS)))


def is_batch(name: str) -> bool:
    """Whether this column may count the batches of an epoch."""
    return bool(_BATCH_NAME.fullmatch(" ".join(w for w in words(name) if w not in SPLIT_WORDS)))


def words(name: str) -> list[str]:
    """`['val', 'loss']` for each of `val_loss`, `Val/Loss` and `valLoss`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _without_run(name))
    return re.findall(r"[a-z]+|\d+", spaced.lower())


def run_of(name: str) -> str:
    """Weights & Biases puts the run's name before the metric's, as in `my-run - train/loss`."""
    return name.rpartition(" - ")[0]


def _without_run(name: str) -> str:
    return name.rpartition(" - ")[2]


def loss_rank(name: str) -> Rank | None:
    """Validation comes before test, and test before training. Then a whole loss before a term."""
    found = set(words(name))
    if "loss" not in found or found & _DERIVED_WORDS:
        return None
    is_term = not found <= _WHOLE_LOSS_WORDS
    if is_held_out(name):
        # Prefer the one that is logged against updates. Lightning's `val_loss_step` counts data
        # batches of the validation set. Keras logs both `epoch_loss` and `..._loss_vs_iterations`.
        split = 1 if "test" in found else 0
        return (split, is_term, "step" in found, "iterations" not in found)
    return (2, is_term, "epoch" in found)  # the loss of a step comes before the mean of an epoch


def rate_rank(name: str) -> Rank | None:
    """All names of rates are equally good, so the user must choose between rates that differ."""
    found = words(name)
    is_something_else = set(found) & (_DERIVED_WORDS | _SETTING_WORDS | {"loss"})
    return () if _RATE_NAME.search(" ".join(found)) and not is_something_else else None


def step_rank(name: str) -> Rank | None:
    """A global or optimizer's step comes first, since a plain `step` may count something else."""
    found = [word for word in words(name) if word not in _TRAINING_WORDS]
    if not _STEP_NAME.fullmatch(" ".join(found)):
        return None
    return (found[0] not in ("global", "optimizer"),)


def is_wandb_step(name: str, value_name: str) -> bool:
    """Whether this is Weights & Biases' own step: `_step`, or `Step` in the export of a chart."""
    return _without_run(name) == "_step" or (name == "Step" and bool(run_of(value_name)))
