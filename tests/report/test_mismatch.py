"""`check(log=...)`, on rates from a NumPy formula that is stepped as a faulty run would."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js
from jaxsched._logs.log import Log

COSINE = js.WarmupCosine(peak_value=3e-4, warmup_steps=500, total_steps=20_000, end_value=3e-5)
SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")


def cosine(step):
    step = np.clip(step, 0, 20_000)
    falling = 3e-5 + 2.7e-4 * (1 + np.cos(math.pi * (step - 500) / 19_500)) / 2
    return np.where(step < 500, 3e-4 * step / 500, falling)


def log_of(steps, rates, form="{!r}"):
    rates = [float(form.format(rate)) for rate in np.asarray(rates, float).tolist()]
    return Log(np.empty(0, int), np.empty(0), np.asarray(steps), np.array(rates), "run.csv")


def messages(log, schedule=COSINE):
    return [finding.message for finding in js.check(schedule, log=log)]


LOGGERS = {
    "exact": (1, 0, "{!r}"),
    "a step late": (10, -1, "{:.3e}"),
    "a step early": (7, 1, "{:.2e}"),
    "two digits": (50, 0, "{:.1e}"),
    "six decimals": (100, -1, "{:.6f}"),
}
every_logger = pytest.mark.parametrize(("every", "lag", "form"), LOGGERS.values(), ids=LOGGERS)


@every_logger
def test_a_faithful_run(every, lag, form):
    steps = np.arange(0, 20_001, every)
    assert messages(log_of(steps, cosine(steps + lag), form)) == []


FAULTS = {
    "stepped 2 times for each update": lambda s: cosine(2 * s),
    "stepped 8 times for each update": lambda s: cosine(8 * s),
    "once every 4 steps": lambda s: cosine(s // 4),
    "once every 400 steps, as if once an epoch": lambda s: cosine(s // 400),
    "held for 400 steps": lambda s: cosine(s // 400 * 400),
    "scaled by 8:": lambda s: 8 * cosine(s),
    "scaled by 0.5:": lambda s: cosine(s) / 2,
    "near step (11,99.|12,00.), as at a resume": lambda s: cosine(s - 12_000 * (s >= 12_000)),
    r"near step (4,99.|5,00.) and (12,99.|13,00.), as": lambda s: cosine(
        s - 5000 * (s >= 5000) - 8000 * (s >= 13_000)
    ),
    "never changes": lambda s: np.full(len(s), 3e-4),
    "No usual cause": lambda s: np.minimum(cosine(s), 2e-4),
}


@every_logger
@pytest.mark.parametrize("cause", FAULTS)
def test_names_the_one_cause(cause, every, lag, form):
    steps = np.arange(0, 20_001, every)
    (message,) = messages(log_of(steps, FAULTS[cause](steps + lag), form))
    assert re.search(cause, message)
    assert "run.csv" in message
    assert "Or else" not in message


def test_causes_that_a_short_log_cannot_tell_apart_are_all_named():
    steps = np.arange(100)
    (finding,) = js.check(COSINE, log=log_of(steps, cosine(4 * steps)))
    assert "scaled by 4" in finding.message
    assert "stepped 4 times" in finding.message
    assert finding.steps == (1, 99)


def test_fast_cycles_do_not_explain_everything():
    restarts = js.CosineRestarts(peak_value=1, period_steps=227)
    steps = np.arange(4, 900, 4)
    (message,) = messages(log_of(steps, np.cos(steps // 91 * math.pi / 454) ** 2), restarts)
    assert "once an epoch" in message
    assert "times for each update" not in message


def test_a_schedule_in_epochs_that_is_stepped_at_each_update():
    steps = np.arange(1, 3000)
    found = messages(log_of(steps, cosine(steps)), js.ByEpoch(COSINE, steps_per_epoch=391))
    assert "stepped 391 times" in " ".join(found)


@pytest.mark.parametrize(("restarts", "cause"), [(10, "as at a resume"), (11, "No usual cause")])
def test_up_to_ten_restarts_are_found(restarts, cause):
    steps = np.arange(10, 400 * (restarts + 1), 20)
    (message,) = messages(log_of(steps, cosine(steps % 400)))
    assert cause in message


def test_a_log_that_begins_at_the_resume():
    steps = np.arange(9010, 12_000, 10)
    (message,) = messages(log_of(steps, cosine(steps - 9000)))
    assert "near step 9,000," in message


@pytest.mark.parametrize(
    ("lag", "factor", "is_found"),
    [(1, 1, False), (2, 1, True), (0, 1.004, False), (0, 1.006, True)],
)
def test_both_sides_of_the_tolerances(lag, factor, is_found):
    steps = np.arange(0, 20_000, 10)
    assert len(messages(log_of(steps, factor * cosine(steps + lag)))) == is_found


def test_round_rates_are_not_taken_for_rounded():
    stairs = js.Piecewise(init_value=0.1, boundaries=[30, 60], values=[0.01, 0.001])
    log = log_of([10, 40, 70], [0.1, 0.01, 0.001])
    assert messages(log, stairs) == []
    assert len(messages(log, stairs.replace(values=[0.01, 0.0014]))) == 1
    assert len(messages(log, stairs.replace(init_value=0.104))) == 1


@pytest.mark.parametrize("wrong", [1e-3, np.nan, np.inf])
def test_one_wrong_rate(wrong):
    steps = np.arange(2000)
    (finding,) = js.check(COSINE, log=log_of(steps, np.where(steps == 777, wrong, cosine(steps))))
    assert finding.steps == (777, 777)
    assert "restarted" not in finding.message


def test_a_path_needs_no_clear_loss(tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("step,box_loss,class_loss,lr\n250,1,nan,0.00015\n500,2,3,0.0003\n")
    assert js.check(COSINE, log=path) == []
    (finding,) = js.check(js.grid(COSINE, peak_value=[3e-4, 6e-4]), log=str(path))
    assert finding.message.startswith("peak_value=0.0006: 2 of the 2 rates")


def test_a_log_without_rates(tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("step,loss\n1,2\n")
    with pytest.raises(ValueError, match=r"run\.csv: No column .* a rate.*'loss'"):
        js.check(COSINE, log=path)
    with pytest.raises(ValueError, match=r"run\.csv has no rates"):
        js.check(COSINE, log=js.read_log(path))
    with pytest.raises(TypeError, match="log=True is neither"):
        js.check(COSINE, log=True)


@needs_shared
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:convert")
def test_public_runs():
    for run in json.loads((SHARED / "reference" / "logged_runs.json").read_text()):
        given = run.get("config")
        schedule = js.from_config(given) if given else js.convert(run["framework"], run["settings"])
        log = log_of(run["steps"], run["values"])
        assert js.check(schedule, log=log) == js.check(schedule), run["name"]
        assert "scaled by 0.5" in " ".join(messages(log, 2 * schedule)), run["name"]
