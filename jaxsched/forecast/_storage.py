"""A law as JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxsched._files import write_whole
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._evidence import Evidence, FittedRun
from jaxsched.forecast._formula import Parameters

_FORMAT = 1  # a change to the formula needs a new one too
_CURVES = ("steps", "losses", "fitted")


def write(path: Path, parameters: Parameters, covariance: np.ndarray, evidence: Evidence) -> None:
    runs = [
        {"name": run.name, **run.ascent._asdict(), "length": run.length}
        | {key: getattr(run, key).tolist() for key in _CURVES}
        for run in evidence.runs
    ]
    law = {"parameters": parameters._asdict(), "covariance": covariance.tolist(), "runs": runs}
    write_whole(path, json.dumps({"jaxsched_law": _FORMAT} | law).encode() + b"\n")


def read(path: Path) -> tuple[Parameters, np.ndarray, Evidence]:
    try:
        data = json.loads(path.read_bytes())
        if (version := data["jaxsched_law"]) != _FORMAT:
            raise ValueError(f"its format is {version!r}, and this jaxsched reads {_FORMAT}")
        values = _positive(list(Parameters(**data["parameters"])))
        covariance = np.array(data["covariance"], float).reshape(len(values), len(values))
        runs = tuple(map(_run, data["runs"]))
        if not (runs and np.isfinite(covariance).all()):
            raise ValueError("it has no runs, or its covariance is not finite")
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: this is not a law that can be loaded: {cause}.") from None
    return Parameters(*map(float, values)), covariance, Evidence(runs)


def _run(data: dict[str, Any]) -> FittedRun:
    peak, length = _positive([data["peak"], data["length"]])
    ascent = Ascent(float(data["first"]), float(peak), int(data["warmup_steps"]))
    curves = _positive([list(data[key]) for key in _CURVES]).reshape(len(_CURVES), -1)
    return FittedRun(str(data["name"]), ascent, int(length), *curves)


def _positive(given: list[Any]) -> np.ndarray:
    numbers = np.array(given, float)
    if not (numbers.size and np.all((numbers > 0) & np.isfinite(numbers))):
        raise ValueError("a number in it is missing, not positive or not finite")
    return numbers
