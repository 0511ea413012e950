"""Formatting rates, steps and the labels of runs for messages and legends."""

from collections.abc import Mapping, Sequence

from jaxsched._batches import unstack, varying_fields
from jaxsched._core import Schedule, brief

Settings = Mapping[str, object]  # the fields of one run by name. "type" is the name of its class.

_USUAL_DIGITS = 4
_FLOAT32_DIGITS = 7


def rate(value: float, digits: int = _USUAL_DIGITS) -> str:
    """A value with so many significant digits, or with all that it has if it is just below 1.

    For a momentum or an EMA's decay the distance from 1 matters, so 0.99999 must not read as 1.
    """
    digits = _FLOAT32_DIGITS if 0.999 < value < 1 else digits
    return f"{value + 0.0:.{digits}g}"  # adding 0.0 turns -0 into 0


def digits_to_tell_apart(first: float, second: float) -> int:
    """The digits with which two values read differently, unless they differ only by rounding."""
    enough = range(_USUAL_DIGITS, _FLOAT32_DIGITS)
    return next((n for n in enough if rate(first, n) != rate(second, n)), _USUAL_DIGITS)


def percentage(fraction: float) -> str:
    """A whole percentage. It is never rounded to 0% or to 100%."""
    if 0.99 < fraction < 1:
        return "over 99%"
    return "under 1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def steps(count: int) -> str:
    return "1 step" if count == 1 else f"{count:,} steps"


def span(first: int, last: int) -> str:
    return f"at step {first:,}" if first == last else f"between steps {first:,} and {last:,}"


def label(settings: Settings) -> str:
    """A label such as `WarmupCosine, peak_value=0.001`. Fields that are None are left out."""
    return ", ".join(
        str(value) if name == "type" else f"{name}={_field_value(value)}"
        for name, value in settings.items()
        if value is not None
    )


def _field_value(value: object) -> str:
    """A short form of the value. Whole millions read as `2e+06`, if that loses no digit."""
    if isinstance(value, tuple):
        return brief(list(value))
    is_round = type(value) is int and value % 1_000_000 == 0 and float(f"{value:g}") == value
    return f"{value:g}" if isinstance(value, float) or is_round else str(value)


def distinguishing_settings(runs: Sequence[Settings]) -> list[Settings]:
    """Each run's class, and those of its fields that differ between runs of the same class.

    One cosine and one constant are told apart by their classes, so their fields are dropped.
    """
    class_columns = [name for name in runs[0] if name.rpartition(".")[2] == "type"]
    classes = [tuple(run[name] for name in class_columns) for run in runs]

    def varies_within_a_class(name: str) -> bool:
        pairs = {(cls, run[name]) for cls, run in zip(classes, runs, strict=True)}
        return len(pairs) > len(set(classes))

    names = [name for name in runs[0] if name in class_columns or varies_within_a_class(name)]
    return [{name: run[name] for name in names} for run in runs]


def labelled_runs(batch: Schedule) -> list[tuple[str, Schedule]]:
    """The schedules of a batch, each with a label made of the fields that set it apart."""
    schedules, columns = unstack(batch), varying_fields(batch).items()
    runs = distinguishing_settings(
        [{name: values[row] for name, values in columns} for row in range(len(schedules))]
    )
    return [(label(run) or f"run {row}", schedules[row]) for row, run in enumerate(runs)]
