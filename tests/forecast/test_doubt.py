"""Runs that mislead the law. Each must end in a warning, or in a band that holds the real loss."""

import numpy as np
import pytest

import jaxsched as js
from jaxsched import forecast
from jaxsched._batches import StudyResult
from tests.forecast.world import (
    LENGTH,
    PEAK,
    STEPS,
    TRUTH,
    WARMUP,
    law,
    law_with,
    run,
    runs,
    top_of,
    true_losses,
    wsd,
)

LONG = wsd(total_steps=3 * LENGTH)


def holds(fitted, schedule, loss):
    low, high = fitted.interval(schedule, schedule.total_steps)
    return low < loss < high


def test_one_early_cooldown():
    constant = js.WarmupConstant(peak_value=PEAK, warmup_steps=WARMUP)
    early = wsd(total_steps=2000, decay_steps="10%")
    fitted = forecast.fit([run(constant, 3 * STEPS), run(early, np.array([2000]))])
    real = true_losses(LONG, 3 * LENGTH)
    assert fitted.predict(LONG, 3 * LENGTH) == pytest.approx(real, abs=0.01)
    assert holds(fitted, LONG, real)


@pytest.mark.parametrize(
    "changes",
    [{"r": 0.5}, {"r": 1.2}, {"L0": 0.01}, {"h": 3, "E": 0, "q": 0.75, "C": 0.05, "beta": 0.5}],
    ids=["rates matter less", "rates matter more", "a loss near 0", "noise fades late"],
)
def test_the_band_holds_for_laws_that_are_far_from_the_prior(changes):
    fitted = law_with(**changes)
    for schedule in (LONG, LONG.replace(peak_value=PEAK / 2)):
        assert holds(fitted, schedule, true_losses(schedule, 3 * LENGTH, TRUTH | changes))


def diverged(peak, **fields):
    schedule, steps, losses = run(wsd(peak_value=peak, **fields))
    return schedule, steps, np.where(steps > 2000, np.nan, losses)


@pytest.mark.parametrize("is_study", [False, True])
def test_a_peak_that_diverged_has_no_upper_bound(is_study):
    given = [[*runs(), diverged(1.5 * PEAK)]]
    if is_study:
        schedules, _, curves = zip(*given[0], strict=True)
        given = (
            js.stack(schedules),
            StudyResult(np.array(curves)[:, -1], STEPS, np.array(curves), 0),
        )
    with pytest.warns(UserWarning, match="run 3 .*is left out"):
        fitted = forecast.fit(*given)
    assert fitted.interval(wsd(), LENGTH) == law().interval(wsd(), LENGTH)
    for peak in (1.4 * PEAK, 1.5 * PEAK, 2 * PEAK):
        with pytest.warns(UserWarning, match="may diverge, as a run with the peak 0.0015 did"):
            assert fitted.interval(wsd(peak_value=peak), LENGTH)[1] == np.inf


def test_advice_avoids_a_peak_that_trained_once_and_diverged_once():
    with pytest.warns(UserWarning, match="diverged"):
        fitted = forecast.fit([*runs(), run(wsd(peak_value=PEAK / 2)), diverged(PEAK)])
    assert top_of(fitted.design(total_steps=LENGTH))[1] == pytest.approx(PEAK / 2)


@pytest.mark.parametrize("warmup", [0, WARMUP // 2])
def test_a_warmup_that_was_too_fast_is_blamed_and_its_peak_is_not(warmup, tmp_path):
    with pytest.warns(UserWarning, match="diverged"):
        forecast.fit([*runs(), diverged(PEAK, warmup_steps=warmup)]).save(tmp_path / "law.json")
    fitted = forecast.load(tmp_path / "law.json")
    assert fitted.interval(wsd(), LENGTH) == law().interval(wsd(), LENGTH)
    for steps in (warmup, warmup // 2):
        with pytest.warns(UserWarning, match=f"reached 0.001 by step {warmup} diverged"):
            assert fitted.interval(wsd(warmup_steps=steps), LENGTH)[1] == np.inf


@pytest.mark.filterwarnings("ignore:fit. the fit is poor")
def test_runs_that_overfit():
    def losses(schedule, steps):
        return true_losses(schedule, steps) + 0.35 * np.log1p((steps / LENGTH) ** 2)

    constant = js.WarmupConstant(peak_value=PEAK, warmup_steps=WARMUP)
    with pytest.warns(UserWarning, match="the loss of run 0 rises by .* overfits"):
        fitted = forecast.fit([(x, STEPS, losses(x, STEPS)) for x in (constant, wsd())])
    longer = wsd(total_steps=2 * LENGTH)
    assert holds(fitted, longer, losses(longer, 2 * LENGTH))


def test_losses_that_are_a_running_mean():
    every = np.arange(10, LENGTH + 1, 10)
    means = [(s, every, np.cumsum(true_losses(s, every)) / (every / 10)) for s, *_ in runs()]
    with pytest.warns(UserWarning, match="look like a running mean"):
        fitted = forecast.fit(means)
    assert holds(fitted, LONG, true_losses(LONG, 3 * LENGTH))


def test_a_poor_fit_of_a_study_does_not_blame_its_runs():
    schedules, _, curves = zip(*runs(), strict=True)
    curves = np.array(curves) + np.array([[0], [0.15], [0]])
    with pytest.warns(UserWarning, match="the fit is poor") as caught:
        forecast.fit(js.stack(schedules), StudyResult(curves[:, -1], STEPS, curves, 0))
    assert ["share" in str(warning.message) for warning in caught] == [False]
