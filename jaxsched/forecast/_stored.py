"""The file of a saved law. No other module knows its format.

It is one JSON object:

    jaxsched_law     the number of the format
    parameters       the eleven parameters, by name
    covariance       that of their logarithms, as a list of rows
    units            the `rate` and the `steps` that the formula divides by
    margins          the numbers that set the width of the bands, by name
    diverged_peak    the lowest peak that is known to diverge, or null
    diverged_warmup  the `peak` and `steps` of a warmup that was too fast; else null or absent
    runs             for each fitted run: its `name` and `length`; its `first` rate, `peak` and
                     `warmup_steps`; and the lists `steps`, `losses` and `fitted`
    running          null, or for an adapted law the run's `name` and `step`, and a sample of the
                     rates that it has used, as the lists `steps`, `rates` and `tolerance`

Format 1 had only the ten parameters other than `E`, their covariance, and the runs.
"""

import json
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from jaxsched._files import AnyPath, PathLike, as_path, write_whole
from jaxsched._report import LoggedRates
from jaxsched.forecast._ascent import Ascent
from jaxsched.forecast._evidence import Evidence, FittedCurve, Margins, Warmup, mean_bias
from jaxsched.forecast._formula import Parameters, Units
from jaxsched.forecast._run_so_far import RunSoFar

# A change to the formula needs a new format too, since saved parameters would mean something else.
_FORMAT = 2


class _StoredRun(TypedDict):
    name: str
    first: float
    peak: float
    warmup_steps: int
    length: int
    steps: list[float]
    losses: list[float]
    fitted: list[float]


class _StoredRunning(TypedDict):
    name: str
    step: int
    steps: list[float]
    rates: list[float]
    tolerance: list[float]


def write_law(
    path: AnyPath, parameters: Parameters, covariance: np.ndarray, evidence: Evidence
) -> None:
    data = {
        "jaxsched_law": _FORMAT,
        "parameters": parameters._asdict(),
        "covariance": covariance.tolist(),
        "units": evidence.units._asdict(),
        "margins": evidence.margins._asdict(),
        "diverged_peak": evidence.diverged_peak,
        "diverged_warmup": evidence.diverged_warmup and evidence.diverged_warmup._asdict(),
        "runs": list(map(_encode_curve, evidence.curves)),
        "running": evidence.running and _encode_running(evidence.running),
    }
    write_whole(path, json.dumps(data).encode() + b"\n")


def is_saved_law(file: PathLike) -> bool:
    """Whether a file is meant to be a law. A log may be JSON too, and far too large to parse."""
    if not (path := as_path(file)).is_file():
        return False
    with path.open("rb") as content:
        return b'"jaxsched_law"' in content.read(2**16)


def read_law(path: AnyPath) -> tuple[Parameters, np.ndarray, Evidence]:
    try:
        data = json.loads(path.read_bytes())
        if (version := data["jaxsched_law"]) not in (1, _FORMAT):
            raise ValueError(f"its format is {version!r}, and this jaxsched reads 1 and {_FORMAT}")
        if not (curves := tuple(map(_decode_curve, data["runs"]))):
            raise ValueError("it has no runs")
        if version == 1:
            data = _from_format_1(data, curves)
        parameters = Parameters(
            *_positive_array(Parameters(**data["parameters"]), or_zero=True).tolist()
        )
        _positive_array(parameters._replace(E=1))  # only E may be 0
        covariance = np.array(data["covariance"], float).reshape(len(parameters), len(parameters))
        if not np.isfinite(covariance).all():
            raise ValueError("its covariance is not finite")
        diverged, running = data["diverged_peak"], data["running"]
        warmup = data.get("diverged_warmup")
        evidence = Evidence(
            curves,
            Units(*_positive_array(Units(**data["units"])).tolist()),
            Margins(
                *_positive_array(
                    [data["margins"][x] for x in Margins.__annotations__], or_zero=True
                ).tolist()
            ),
            None if diverged is None else _positive_array([diverged]).item(),
            None if running is None else _decode_running(running),
            None if warmup is None else _decode_warmup(warmup),
        )
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: this is not a law that can be loaded: {cause}.") from None
    return parameters, covariance, evidence


def _from_format_1(data: dict[str, Any], curves: Sequence[FittedCurve]) -> dict[str, Any]:
    """The same law in today's format, with the same forecasts and bands."""
    old_size, place = 10, list(Parameters.__annotations__).index("E")
    covariance = np.array(data["covariance"], float).reshape(old_size, old_size)
    return {
        "parameters": {**data["parameters"], "E": 0},
        "covariance": np.insert(np.insert(covariance, place, 0, axis=0), place, 0, axis=1),
        "units": {
            "rate": max(curve.ascent.peak for curve in curves),
            "steps": max(curve.length for curve in curves),
        },
        "margins": {
            "misfit": 2 * mean_bias(curves) + 1e-3,
            "peak": 0,
            "peak_squared": 0.04,
            "fall": 0,
        },
        "diverged_peak": None,
        "running": None,
    }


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


def _decode_warmup(warmup: dict[str, float]) -> Warmup:
    peak, steps = _positive_array([warmup["peak"], warmup["steps"]], or_zero=True)
    return Warmup(float(peak), int(steps))


def _encode_running(running: RunSoFar) -> _StoredRunning:
    return {
        "name": running.name,
        "step": running.step,
        "steps": running.used.steps.tolist(),
        "rates": running.used.rates.tolist(),
        "tolerance": running.used.tolerance.tolist(),
    }


def _decode_running(running: _StoredRunning) -> RunSoFar:
    lists = [list(running["steps"]), list(running["rates"]), list(running["tolerance"])]
    steps, rates, tolerance = _positive_array(lists, or_zero=True).reshape(len(lists), -1)
    if len(steps) < 2 or np.any(np.diff(steps) <= 0) or steps[-1] > running["step"]:
        raise ValueError("the steps of its run in progress are too few or out of order")
    used = LoggedRates(steps, rates, tolerance, precision=tolerance)
    return RunSoFar(str(running["name"]), int(running["step"]), used)


def _positive_array(given: Sequence[object], *, or_zero: bool = False) -> np.ndarray:
    numbers = np.array(given, float)
    is_positive = numbers >= 0 if or_zero else numbers > 0
    if not (numbers.size and np.all(is_positive & np.isfinite(numbers))):
        raise ValueError("a number in it is missing, not positive or not finite")
    return numbers
