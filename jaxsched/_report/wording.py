"""Numbers and labels as people read them."""

from collections.abc import Mapping
from typing import Any

from jaxsched._batches import unstack, varying_fields
from jaxsched._core import Schedule, brief


def rate(value: float) -> str:
    return f"{value + 0.0:.4g}"  # adding 0.0 turns -0 into 0


def share(fraction: float) -> str:
    """A percentage that is 0% or 100% only if that is exact."""
    if 0.99 < fraction < 1:
        return "over 99%"
    return "under 1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def steps(count: int) -> str:
    return "1 step" if count == 1 else f"{count:,} steps"


def span(first: int, last: int) -> str:
    return f"at step {first:,}" if first == last else f"between steps {first:,} and {last:,}"


def label(settings: Mapping[str, Any]) -> str:
    """`WarmupCosine, peak_value=0.001`, without the fields that are None."""
    return ", ".join(
        str(value) if name == "type" else f"{name}={setting(value)}"
        for name, value in settings.items()
        if value is not None
    )


def setting(value: Any) -> str:
    if isinstance(value, tuple):
        return brief(list(value))
    is_round = type(value) is int and value % 1_000_000 == 0 and float(f"{value:g}") == value
    return f"{value:g}" if isinstance(value, float) or is_round else str(value)


def distinguishing(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The settings of each run, without those that only follow from its class."""
    types = [name for name in runs[0] if name.rpartition(".")[2] == "type"]
    classes = [tuple(run[name] for name in types) for run in runs]

    def varies_within_a_class(name: str) -> bool:
        pairs = {(cls, run[name]) for cls, run in zip(classes, runs, strict=True)}
        return len(pairs) > len(set(classes))

    names = [name for name in runs[0] if name in types or varies_within_a_class(name)]
    return [{name: run[name] for name in names} for run in runs]


def labelled_runs(batch: Schedule) -> list[tuple[str, Schedule]]:
    """The schedules of a batch, each with the fields that set it apart."""
    schedules, columns = unstack(batch), varying_fields(batch).items()
    runs = distinguishing(
        [{name: values[row] for name, values in columns} for row in range(len(schedules))]
    )
    return [(label(run) or f"run {row}", schedules[row]) for row, run in enumerate(runs)]
