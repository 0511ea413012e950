"""The file of a saved law. No other module knows its format.

It is one JSON object:

    jaxsched_law   the number of the format
    parameters     the ten parameters, by name
    covariance     that of their logarithms, as a list of rows
    runs           for each fitted run: its `name` and `length`; its `first` rate, `peak` and
                   `warmup_steps`; and the lists `steps`, `losses` and `fitted`
"""

import json
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from jaxsched._files import AnyPath, write_whole
from jaxsched.forecast._evidence import Ascent, Evidence, FittedCurve
from jaxsched.forecast._formula import Parameters

# A change to the formula needs a new format too, since saved parameters would mean something else.
_FORMAT = 1


class _StoredRun(TypedDict):
    name: str
    first: float
    peak: float
    warmup_steps: int
    length: int
    steps: list[float]
    losses: list[float]
    fitted: list[float]


def write_law(
    path: AnyPath, parameters: Parameters, covariance: np.ndarray, evidence: Evidence
) -> None:
    data = {
        "jaxsched_law": _FORMAT,
        "parameters": parameters._asdict(),
        "covariance": covariance.tolist(),
        "runs": list(map(_encode_curve, evidence.curves)),
    }
    write_whole(path, json.dumps(data).encode() + b"\n")


def read_law(path: AnyPath) -> tuple[Parameters, np.ndarray, Evidence]:
    try:
        data = json.loads(path.read_bytes())
        if (version := data["jaxsched_law"]) != _FORMAT:
            raise ValueError(f"its format is {version!r}, and this jaxsched reads {_FORMAT}")
        values = _positive_array(list(Parameters(**data["parameters"])))
        covariance = np.array(data["covariance"], float).reshape(len(values), len(values))
        curves = tuple(map(_decode_curve, data["runs"]))
        if not (curves and np.isfinite(covariance).all()):
            raise ValueError("it has no runs, or its covariance is not finite")
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: this is not a law that can be loaded: {cause}.") from None
    return Parameters(*map(float, values)), covariance, Evidence(curves)


def _encode_curve(curve: FittedCurve) -> _StoredRun:
    return {
        "name": curve.name,
        "first": curve.ascent.first_rate,
        "peak": curve.ascent.peak,
        "warmup_steps": curve.ascent.warmup_steps,
        "length": curve.length,
        "steps": curve.steps.tolist(),
        "losses": curve.losses.tolist(),
        "fitted": curve.fitted.tolist(),
    }


def _decode_curve(run: _StoredRun) -> FittedCurve:
    peak, length = _positive_array([run["peak"], run["length"]])
    ascent = Ascent(float(run["first"]), float(peak), int(run["warmup_steps"]))
    # As one array, so that lists of unequal lengths are refused.
    lists = [list(run["steps"]), list(run["losses"]), list(run["fitted"])]
    steps, losses, fitted = _positive_array(lists).reshape(len(lists), -1)
    return FittedCurve(str(run["name"]), ascent, int(length), steps, losses, fitted)


def _positive_array(given: Sequence[object]) -> np.ndarray:
    numbers = np.array(given, float)
    if not (numbers.size and np.all((numbers > 0) & np.isfinite(numbers))):
        raise ValueError("a number in it is missing, not positive or not finite")
    return numbers
