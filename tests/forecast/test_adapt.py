"""A run in progress: forecasts for it, and advice that keeps the rates it has used."""

import functools

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxsched as js
from jaxsched import forecast
from jaxsched._logs import Log
from jaxsched._report import LoggedRates
from jaxsched.forecast._step_counting import counts_from_one
from tests.forecast.world import PEAK, WARMUP, as_log, law, rates_of, true_losses, wsd

NOW, TOTAL = 4000, 5000
STEPS = np.arange(100, NOW + 1, 100)
PLATEAU = js.WarmupConstant(peak_value=PEAK, warmup_steps=WARMUP)
NOT_YET_DECAYING = wsd(total_steps=2 * TOTAL)  # the plateau, in a class that is compiled anyway


def larger(schedule, steps):
    """The losses of a larger model."""
    return 0.8 * true_losses(schedule, steps)


@functools.cache
def adapted(form="schedule"):
    run = PLATEAU, STEPS, larger(PLATEAU, STEPS)
    return law().adapt(as_log(*run, name="big.csv") if form == "log" else run)


@pytest.mark.parametrize("total", [TOTAL, 3 * TOTAL])
def test_a_plateau_tells_the_loss_after_a_cooldown(total):
    schedule = wsd(total_steps=total)
    low, high = adapted().interval(schedule, total)
    assert adapted().predict(schedule, total) == pytest.approx(larger(schedule, total), abs=0.003)
    assert low < larger(schedule, total) < high
    assert 0.02 < high - low < 0.1  # another model's cooldown may gain a third more or less


@pytest.mark.parametrize("level", [0.8, 1], ids=["a larger model", "the same model"])
def test_a_lower_peak_is_lower_only_in_the_same_model(level):
    def losses(schedule, steps):
        """For the larger model, a third of the peak does what the peak does for the smaller."""
        same = schedule if level == 1 else schedule.replace(peak_value=PEAK)
        return level * true_losses(same, steps)

    schedule = wsd(peak_value=PEAK / 3, total_steps=TOTAL)
    fitted = law().adapt((schedule, STEPS, losses(schedule, STEPS)))
    assert fitted.predict(schedule, TOTAL) == pytest.approx(losses(schedule, TOTAL), abs=0.01)


def test_a_curve_that_falls_more_steeply_gains_less():
    def gain(fitted):
        return fitted.predict(NOT_YET_DECAYING, TOTAL) - fitted.predict(
            wsd(total_steps=TOTAL), TOTAL
        )

    losses = larger(PLATEAU, STEPS)
    steeper = law().adapt((PLATEAU, STEPS, losses[-1] + 3 * (losses - losses[-1])))
    assert 0.5 < gain(steeper) / gain(adapted()) < 0.8


@pytest.mark.parametrize("form", ["schedule", "log"])
def test_advice_keeps_the_rates_so_far(form):
    assert law().optimize(wsd(total_steps=TOTAL), "decay_steps").decay_steps > TOTAL - NOW
    tuned = adapted(form).optimize(wsd(total_steps=TOTAL, decay_steps=3000), "decay_steps")
    assert 990 <= tuned.decay_steps <= TOTAL - NOW
    for best in (tuned, adapted(form).design(total_steps=TOTAL)):
        np.testing.assert_allclose(rates_of(best, NOW), rates_of(PLATEAU, NOW), rtol=1e-6)
        assert best(TOTAL) < PEAK / 10


@pytest.mark.parametrize("total", [NOW + 1, 6000, 16_000])
def test_no_plain_cooldown_beats_the_design(total):
    fitted, lengths = adapted(), np.linspace(1, total - NOW, 20).round()
    rivals = js.stack(js.Cooldown(PLATEAU, start_step=total - x, steps=x) for x in lengths)
    designed = fitted.predict(fitted.design(total_steps=total), total)
    assert designed < fitted.predict(rivals, total).min() + 1e-4


def test_a_run_that_is_decaying_goes_on_from_its_rate(tmp_path):
    cosine = js.WarmupCosine(peak_value=PEAK, warmup_steps=WARMUP, total_steps=8000)
    law().adapt((cosine, STEPS, larger(cosine, STEPS))).save(tmp_path / "law.json")
    fitted = forecast.load(tmp_path / "law.json")
    rates = rates_of(fitted.design(total_steps=6000), 6000)
    np.testing.assert_allclose(rates[:NOW], rates_of(cosine, NOW), atol=2e-4 * PEAK)
    assert np.diff(rates[WARMUP:]).max() <= 0
    with pytest.raises(
        ValueError, match="differ from those that the run has used up to step 4,000"
    ):
        fitted.optimize(cosine, "end_value", total_steps=6000)


def test_the_rates_of_a_log_count_beyond_its_last_loss():
    log = as_log(PLATEAU, STEPS, larger(PLATEAU, STEPS), last=NOW + 90)
    for run in (log, (PLATEAU, log)):
        with pytest.raises(ValueError, match=r"a.csv is already at step 4,090"):
            law().adapt(run).design(total_steps=NOW + 50)


def test_the_picture_shows_what_a_cooldown_from_each_step_reaches():
    axes = adapted().plot(total_steps=8800)
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["the run", "after a 10% cooldown from this step"]
    assert len(axes.collections) == 1
    for start, loss in axes.lines[-1].get_xydata()[[0, -1]]:
        assert start in (NOW, 8000)
        end = round(1.1 * start)
        expected = larger(wsd(total_steps=end, decay_steps=end - start), end)
        assert loss == pytest.approx(expected, abs=0.003)
    plt.close(axes.figure)


def test_the_picture_has_a_dot_where_only_a_cooldown_from_now_is_left():
    axes = adapted().plot(total_steps=NOW + 100)
    assert axes.lines[-1].get_marker() == "o"
    assert set(axes.lines[-1].get_xdata()) == {NOW}
    plt.close(axes.figure)


@pytest.mark.parametrize(
    ("steps", "spoil", "message"),
    [
        (STEPS[:3], 0, "big.csv is too short .* needs 4 losses, and has 3"),
        (np.arange(10, 90, 10), 0, "big.csv is too short .* its rate rose until step 80"),
        (STEPS, np.where(STEPS > 3000, 4, 0), "big.csv has diverged: its loss rose"),
        (STEPS, np.where(STEPS > 3000, np.nan, 0), "big.csv has diverged: .* from step 3,100"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*too coarsely rounded")  # as the first few rates look
def test_bad_runs_are_refused_by_name(steps, spoil, message):
    log = as_log(PLATEAU, steps, larger(PLATEAU, steps) + spoil, last=steps[-1], name="big.csv")
    with pytest.raises(ValueError, match=f"adapt: {message}"):
        law().adapt(log)


def test_a_run_beyond_the_end_is_refused_by_name():
    fitted = adapted("log")
    for call in (fitted.design, fitted.plot, functools.partial(fitted.optimize, wsd(), "curve")):
        with pytest.raises(
            ValueError, match=r"big.csv is already at step 4,000.*total_steps=3,000"
        ):
            call(total_steps=3000)


def test_a_run_that_never_learnt_gets_a_warning():
    losses = 10.8 + 0.005 * np.random.default_rng(0).normal(size=len(STEPS))
    with pytest.warns(UserWarning, match=r"big.csv has stayed near 10\.8.* since step 1,000"):
        law().adapt(as_log(PLATEAU, STEPS, losses, name="big.csv"))


def test_a_run_whose_loss_has_risen_gets_a_warning_and_a_wide_band():
    with pytest.warns(UserWarning, match="the run has lately risen by"):
        fitted = law().adapt((PLATEAU, STEPS, larger(PLATEAU, STEPS) + 0.1 * (STEPS > 3600)))
    low, high = fitted.interval(NOT_YET_DECAYING, TOTAL)
    assert high - low > 0.2


def log_of(schedule, first, every, late, form):
    """A log that has the rate of step `n - late` at its step `n`."""
    steps = np.arange(first, NOW + 1, every)
    rates = np.array([float(form % rate) for rate in rates_of(schedule, NOW + 1)[steps - late]])
    return Log(STEPS, larger(schedule, STEPS), steps, rates, "big.csv")


@pytest.mark.parametrize(
    ("first", "every", "late", "form"),
    [
        (1, 1, 1, "%.9g"),
        (1, 1, 1, "%.6f"),
        (10, 10, 1, "%.2e"),
        (1, 100, 1, "%.2e"),
        (0, 1, 0, "%.9g"),
        (1, 1, 0, "%.9g"),
        (10, 10, 0, "%.2e"),
    ],
)
def test_the_warmup_shows_whether_a_log_counts_from_0_or_1(first, every, late, form):
    schedule = PLATEAU.replace(warmup_steps=WARMUP - late if every == 10 else WARMUP)
    fitted = law().adapt(log_of(schedule, first, every, late, form))
    kept = rates_of(forecast._run_in_progress(fitted).schedule, NOW)
    np.testing.assert_allclose(kept, rates_of(schedule, NOW), atol=0.001 * PEAK)  # a step is 0.01


@pytest.mark.parametrize(
    ("schedule", "every", "form"),
    [
        (PLATEAU, 99, "%.9g"),
        (PLATEAU.replace(init_value="10%"), 10, "%.9g"),
        (PLATEAU.replace(warmup_steps=1500), 500, "%.1e"),
        (js.Constant(PEAK), 1, "%.9g"),
    ],
    ids=["one rate", "not from 0", "too few digits", "no warmup"],
)
def test_a_warmup_that_cannot_tell_leaves_the_steps_as_they_are(schedule, every, form):
    log = log_of(schedule, every, every, 1, form)
    assert not counts_from_one(LoggedRates.of(log.rate_steps, log.rates))


def test_a_known_schedule_gives_the_rates_however_the_log_counts():
    fitted = law().adapt((PLATEAU, log_of(PLATEAU, 100, 100, 1, "%.2e")))
    kept = rates_of(fitted.design(total_steps=TOTAL), NOW)
    np.testing.assert_allclose(kept, rates_of(PLATEAU, NOW), rtol=1e-6)
