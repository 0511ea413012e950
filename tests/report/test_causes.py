"""A finding on a log names the true cause, with any that the log cannot tell from it, or none."""

import re
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js
from tests.report.random_runs import FAULTS, verdict
from tests.report.test_mismatch import COSINE, cosine, log_of, messages

pytestmark = pytest.mark.filterwarnings("ignore:.*wandb_three_calls")  # that its axis is unclear

INPUTS = Path(__file__).parent / "inputs"
STEPS = np.arange(20, 20_001, 20)


def test_a_loss_scaler_is_no_resume():
    schedule = js.WarmupLinear(peak_value=4e-5, warmup_steps=120, total_steps=600)
    (message,) = messages(INPUTS / "trainer_state.json", schedule)
    assert "lags the schedule by 4 steps" in message
    assert "skips" in message
    assert "resume" not in message


@pytest.mark.parametrize("form", ["{!r}", "{:.3e}"])
def test_skips_that_add_up(form):
    lags = 2 + (STEPS > 100) + (STEPS > 300) + STEPS // 2000
    (message,) = messages(log_of(STEPS, cosine(STEPS - lags), form))
    assert re.search(r"lags the schedule by 2 to 1\d steps", message)
    assert "Or else" not in message


def test_a_late_start_is_neither_skips_nor_a_resume():
    steps = np.arange(500, 20_000, 500)
    (message,) = messages(log_of(steps, cosine(steps - 200)))
    assert "No usual cause" in message


def test_an_early_restart_is_no_loss_scaler():
    steps = np.arange(0, 400, 5)
    (message,) = messages(log_of(steps, cosine(steps - 25 * (steps >= 25))))
    assert "near step 25, as at a resume" in message
    assert "Or else" not in message


def test_a_logger_that_is_called_three_times_and_a_slow_scheduler_are_both_named():
    schedule = js.WarmupCosine(peak_value=5e-4, warmup_steps=100, total_steps=900)
    (message,) = messages(INPUTS / "wandb_three_calls.csv", schedule)
    assert "stepped once every 3 steps" in message
    assert "updates_per_step=1/3" in message


def test_a_logger_that_writes_the_rate_before_the_update_in_its_last_call():
    (message,) = messages(log_of(3 * STEPS + 2, cosine(STEPS - 1)))
    assert "updates_per_step=1/3" in message


@pytest.mark.parametrize("first_epoch", [0, 1])
def test_a_log_by_epochs(first_epoch):
    epochs = np.arange(50)
    (message,) = messages(log_of(epochs + first_epoch, cosine(391 * (epochs + 1))))
    assert "updates_per_step=391 " in message


def test_a_number_that_the_log_does_not_show_is_not_given():
    stairs = js.Piecewise(init_value=0.1, boundaries=[300, 600], values=[0.01, 0.001])
    (message,) = messages(log_of([0, 100, 200, 300], [0.1, 0.001, 0.001, 0.001]), stairs)
    assert "stepped several times" in message


def test_a_doubled_warmup():
    schedule = js.WarmupCosine(peak_value=6e-4, warmup_steps=150, total_steps=1500)
    (message,) = messages(INPUTS / "warmup_doubled.csv", schedule)
    assert message.endswith("the run had warmup_steps=300.")
    assert "Or else" not in message


WSD = js.WarmupStableDecay(peak_value=1, warmup_steps=300, total_steps=20_000, decay_steps=4000)
JOINED = js.Join([COSINE, COSINE], boundaries=[10_000])
FIELDS = [
    (COSINE, "total_steps", 19_873),
    (COSINE, "warmup_steps", 0),
    (COSINE, "peak_value", 2.5e-4),
    (COSINE, "end_value", 0),
    (COSINE, "init_value", 1e-5),
    (COSINE.replace(warmup_steps="5%"), "total_steps", 30_000),
    (WSD, "curve", "cosine"),
    (WSD, "total_steps", 22_000),
    (js.ExponentialDecay(peak_value=1, decay_steps=1, decay_rate=0.9999), "decay_rate", 0.99985),
    (js.CosineRestarts(peak_value=1, period_steps=5000), "period_steps", 4000),
    (js.Clip(COSINE, min_value=1e-6), "max_value", 2e-4),
    (JOINED, "schedules__1__warmup_steps", 800),
]


@pytest.mark.parametrize(("schedule", "name", "value"), FIELDS, ids=[it[1] for it in FIELDS])
@pytest.mark.slow
def test_one_other_field(schedule, name, value):
    log = log_of(STEPS, schedule.replace(**{name: value})(STEPS))
    (finding,) = [it for it in js.check(schedule, log=log) if it.kind == "log"]
    assert f"the run had {name}={value!r}." in finding.message


def test_a_value_is_given_no_more_sharply_than_the_log_shows_it():
    stairs = js.Piecewise(init_value=1, boundaries=[3000, 6000], values=[0.1, 0.01])
    steps = np.arange(0, 9000, 100)
    (message,) = messages(log_of(steps, 0.1 ** np.digitize(steps, [3000, 7000])), stairs)
    assert "roughly boundaries[1]=7000" in message
    (message,) = messages(log_of(STEPS, np.minimum(STEPS / 300, 1)), WSD)
    assert "the run had a larger total_steps." in message


def test_a_field_that_only_comes_close_is_worded_so():
    noise = 1 + 0.003 * np.sin(STEPS)  # as large as the rounding of bfloat16
    (message,) = messages(log_of(STEPS, noise * COSINE.replace(warmup_steps=900)(STEPS)))
    assert "may have had roughly warmup_steps=900" in message


def test_round_rates_that_one_cause_gives_exactly():
    schedule = js.WarmupConstant(peak_value=3e-4, warmup_steps=500)
    (message,) = messages(log_of([100, 200, 300, 400], [1e-4, 2e-4, 3e-4, 3e-4]), schedule)
    assert message.endswith("the run had warmup_steps=300.")
    assert "Or else" not in message


def test_a_single_rate_has_no_cause():
    (message,) = messages(log_of([100], [5e-5]))
    assert "No usual cause" in message


def test_a_few_rates_of_three_digits_do_not_lose_their_true_cause():
    assert verdict(1118, "one field")[0] == "true"


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_random_runs(fault):
    verdicts = [verdict(seed, fault)[0] for seed in range(1000, 1002)]
    assert "false" not in verdicts
    if fault == "none":
        assert set(verdicts) == {"no finding"}
    elif fault not in FAULTS[-2:]:
        assert "true" in verdicts
