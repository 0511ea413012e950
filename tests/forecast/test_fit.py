import dataclasses

import numpy as np
import pytest

import jaxsched as js
from jaxsched import forecast
from jaxsched._batches import StudyResult
from jaxsched._logs.log import Log
from tests.forecast.world import (
    LENGTH,
    PEAK,
    STEPS,
    TRUTH,
    as_log,
    error_on_a_long_run,
    law,
    law_with,
    rates_of,
    run,
    runs,
    top_of,
    true_losses,
    wsd,
)


def test_it_recovers_a_known_law_and_prints_each_run():
    assert error_on_a_long_run(law()) < 0.002
    for index, line in zip(range(3), str(law()).splitlines()[3:], strict=True):
        peak, steps, error, name = line.split(maxsplit=3)
        assert (peak, steps, name) == ("0.001", "4,000", f"run {index}")
        assert float(error) < 5e-4


@pytest.mark.parametrize("changes", [{"q": 0.9}, {"C": 0.1}], ids=str)
def test_the_runs_overrule_the_prior(changes):
    # The usual truth is close to the prior, so a fit could match it without learning much.
    long = wsd(total_steps=3 * LENGTH, decay_steps="30%")
    real = true_losses(long, 3 * LENGTH, TRUTH | changes)
    assert law_with(**changes).predict(long, 3 * LENGTH) == pytest.approx(real, abs=0.002)


def test_early_losses_do_not_count():
    odd = [(s, steps, np.where(steps < 400, 9, losses)) for s, steps, losses in runs()]
    assert str(forecast.fit(odd)) == str(law())


def test_late_losses_count_the_most():
    # The first third of each run is too high. The fit must still follow the end of each.
    skewed = [(s, steps, x + 0.02 * (steps < LENGTH / 3)) for s, steps, x in runs()]
    fitted = forecast.fit(skewed)
    for schedule, _, losses in skewed:
        assert fitted.predict(schedule, LENGTH) == pytest.approx(losses[-1], abs=0.001)


def test_a_run_counts_the_same_however_densely_it_is_logged():
    def forecast_with(steps):
        schedule, _, losses = run(wsd(), steps)
        fitted = forecast.fit([*runs(), (schedule, steps, losses + 0.01)])
        return float(fitted.predict(wsd(), LENGTH))

    sparse, dense = (forecast_with(np.arange(400, LENGTH + 1, every)) for every in (400, 50))
    assert sparse == pytest.approx(dense, abs=0.003)


def test_losses_during_a_long_warmup_do_not_count():
    schedule, steps, losses = run(wsd(warmup_steps=1500))
    odd = np.where(steps < 1500, 9, losses)
    fits = [forecast.fit([*runs(), (schedule, steps, x)]) for x in (losses, odd)]
    assert str(fits[0]) == str(fits[1])


def test_the_later_record_of_a_step_wins_in_any_order():
    again = [(s, [*steps, *steps[::-1]], [*(x + 1), *x[::-1]]) for s, steps, x in runs()]
    assert str(forecast.fit(again)) == str(law())


def test_noisy_losses_of_every_step_with_spikes():
    random, steps, noisy = np.random.default_rng(0), np.arange(1, LENGTH + 1), []
    for schedule, *_ in runs():
        losses = true_losses(schedule, steps) + random.normal(0, 0.03, LENGTH)
        losses[2000:] += 3 * np.exp(-np.arange(2000) / 20)
        losses[-3:] += 2
        noisy.append((schedule, steps, losses))
    assert error_on_a_long_run(forecast.fit(noisy)) < 0.015


def test_branches_and_uneven_steps():
    trunk = run(js.WarmupConstant(peak_value=PEAK, warmup_steps=100), np.geomspace(1, 4000) // 1)
    branches = [run(wsd(total_steps=n), np.linspace(0.8 * n, n, 9)) for n in (2000, 4000)]
    assert error_on_a_long_run(forecast.fit([trunk, *branches])) < 0.005


def test_logs_with_and_without_their_schedules():
    logs = [as_log(*each) for each in runs()]
    assert error_on_a_long_run(forecast.fit(logs)) < 0.002
    pairs = [(each[0], log) for each, log in zip(runs(), logs, strict=True)]
    assert str(forecast.fit(pairs)).splitlines()[0] == str(law()).splitlines()[0]
    doubled = dataclasses.replace(logs[0], rates=2 * logs[0].rates)
    with pytest.warns(UserWarning, match="rates in a.csv are not the schedule's.* scaled by 2"):
        forecast.fit([*runs(), (pairs[0][0], doubled)])
    with pytest.warns(UserWarning, match="rates in a.csv are not the schedule's"):
        forecast.fit([*runs(), (wsd(decay_steps="8%"), logs[0])])


def test_a_warmup_before_the_first_logged_rate_is_kept():
    logs = [as_log(*each) for each in runs()]
    thinned = [
        dataclasses.replace(log, rate_steps=log.rate_steps[19::20], rates=log.rates[19::20])
        for log in logs
    ]
    designed = forecast.fit(thinned).design(total_steps=LENGTH)
    assert (designed.init_value, top_of(designed)[0]) == (0, 200)


def test_logs_that_were_thinned_at_random():
    random, logs = np.random.default_rng(0), []
    for schedule, *_ in runs():
        steps = np.unique([120, *random.integers(120, LENGTH, 70)])
        rates = rates_of(schedule, LENGTH)[steps]
        logs.append(Log(steps, true_losses(schedule, steps), steps, rates, "a.csv"))
    assert error_on_a_long_run(forecast.fit(logs)) < 0.005


def test_logs_that_mislead():
    first, second, _ = (as_log(*each) for each in runs())
    with pytest.warns(UserWarning, match="rates of a.csv look too coarsely rounded"):
        forecast.fit([*runs(), dataclasses.replace(second, rates=(second.rates * 0.7).round(4))])
    first = dataclasses.replace(first, loss_name="one - val/loss")
    forecast.fit([first, dataclasses.replace(second, loss_name="two - val/loss")])
    with pytest.warns(UserWarning, match="mix training and validation losses: .* 'loss' in a.csv"):
        forecast.fit([first, dataclasses.replace(second, loss_name="loss")])


@pytest.mark.filterwarnings("ignore:fit. the fit is poor")
def test_noise_is_no_divergence():
    random = np.random.default_rng(0)
    noisy = [(s, steps, x + random.normal(0, 0.25, len(x))) for s, steps, x in 3 * runs()]
    assert "run 8" in str(forecast.fit(noisy))


def test_the_warmup_of_a_cyclic_run_is_its_first_rise():
    def cycles(step):
        return PEAK * (1 - abs(step % 614 - 307) / 307)

    fitted = forecast.fit([run(cycles), run(wsd(peak_value=PEAK / 2))])
    assert top_of(fitted.design(total_steps=LENGTH))[0] == pytest.approx(307, abs=2)


@pytest.mark.parametrize(
    ("spoil", "how"),
    [
        (lambda x: np.where(STEPS > 2000, 7.5, x), "its loss rose from"),
        (lambda x: np.where(STEPS > 2000, np.nan, x), "its losses are not finite from step 2,100"),
        (lambda x: np.full_like(x, 7.5), "its loss stayed at 7.5"),
    ],
)
def test_a_diverged_run_is_left_out_and_so_is_its_peak(spoil, how):
    schedule, steps, losses = run(wsd(peak_value=5 * PEAK))
    with pytest.warns(UserWarning, match=f"run 3 is left out, because it diverged: {how}"):
        fitted = forecast.fit([*runs(), (schedule, steps, spoil(losses))])
    assert str(fitted) == f"{law()}\n\nA run with the peak 0.005 diverged or was stopped."


def test_warnings_about_weak_evidence():
    for alone in ([run(wsd())], run(wsd()), [run(wsd()), run(wsd(), STEPS[:30])]):
        with pytest.warns(UserWarning, match="one run, or one schedule, alone"):
            forecast.fit(alone)
    with pytest.warns(UserWarning, match="run 3 is left out: it ends at step 300"):
        forecast.fit([*runs(), run(wsd(total_steps=300), STEPS[:3])])
    with pytest.warns(UserWarning, match="Did the runs learn"):
        forecast.fit([(schedule, STEPS, np.full(len(STEPS), 10.8)) for schedule, *_ in runs()])
    with pytest.warns(UserWarning, match="the fit is poor: run 3"):
        forecast.fit([*runs(), (wsd(), STEPS, true_losses(wsd(), STEPS) + 0.1)])


def spoilt(value):
    return wsd(), STEPS, np.where(STEPS == 500, value, 3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: [], "too few losses"),
        (lambda: [run(wsd(), STEPS[-5:]), run(wsd(decay_steps=9), STEPS[-5:])], "there are 10"),
        (lambda: [run(js.Constant(PEAK)), run(js.Constant(PEAK / 2))], "no run has .* a decay"),
        (lambda: [run(wsd(), STEPS[:30])], "no run has losses after a decay"),
        (lambda: [*runs(), (wsd(), STEPS, [3, 2])], "run 3 has 40 steps but 2 losses"),
        (lambda: [(wsd(), [], [])], "run 0 has no losses"),
        (lambda: [spoilt(0)], "run 0 has the loss 0 at step 500"),
        (lambda: [spoilt(np.nan)], "run 0 has the loss nan at step 500"),
        (lambda: [spoilt(np.inf)], "run 0 has the loss inf at step 500"),
        (lambda: [(wsd(), [3.2, 3.1], [100, 200])], "the step 3.2, which is no count"),
        (lambda: [(wsd(), STEPS, [[3], [2]])], "the losses of run 0 .* not a list of numbers"),
        (lambda: [(js.Constant(-1), STEPS, STEPS)], "the rates of run 0 are negative"),
        (lambda: [(js.stack([wsd()] * 2), STEPS, STEPS)], "run 0 has a batch"),
        (lambda: [as_log(*run(wsd()), first=9999)], "a.csv has no learning rates"),
        (lambda: [as_log(*run(wsd()), first=3000)], "a.csv has learning rates from step 3,000"),
        (lambda: ["a.csv"], "run 0 is 'a.csv'.* read_log"),
        (lambda: js.stack([wsd()] * 2), r"fit\(batch, result\)"),
    ],
)
def test_bad_runs_are_refused(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        forecast.fit(given())


def as_study(**others):
    schedules, _, curves = zip(*runs(), strict=True)
    curves = {"loss": np.array(curves)} | others
    final = {name: curve[:, -1] for name, curve in curves.items()}
    return js.stack(schedules), StudyResult(final, STEPS, curves, 0)


def test_a_study_of_dicts():
    batch, result = as_study(accuracy=np.ones((3, 40)))
    same = {"weight_decay": 0.1, "b1": js.Constant(0.9), "seed": np.arange(3)}
    fitted = forecast.fit({"learning_rate": batch, **same}, result)
    assert str(fitted).splitlines()[0] == str(law()).splitlines()[0]
    assert "run 1 (decay_steps=40%)" in str(fitted)
    with pytest.raises(ValueError, match="the runs differ in weight_decay"):
        forecast.fit({"schedule": batch, "weight_decay": np.array([0, 0, 0.1])}, result)
    with pytest.raises(ValueError, match="the runs differ in b1"):
        forecast.fit({"schedule": batch, "b1": batch}, result)
    with pytest.raises(ValueError, match="the learning rate is unclear"):
        forecast.fit({"one": batch, "other": batch}, result)


def test_a_study_that_is_unclear_or_cut_short():
    batch, result = as_study(other_loss=np.ones((3, 40)))
    with pytest.raises(ValueError, match=r"unclear among \['loss', 'other_loss'\]"):
        forecast.fit(batch, result)
    with pytest.raises(ValueError, match="Did you mean 'loss'"):
        forecast.fit(batch, result, loss="los")
    with pytest.raises(ValueError, match="the batch has 2 runs, but the study 3"):
        forecast.fit(js.take(batch, [0, 1]), result, loss="loss")
    with pytest.raises(ValueError, match="every="):
        forecast.fit(batch, dataclasses.replace(result, steps=STEPS[:0]))
    result.curves["loss"][1, 20:] = np.nan
    with pytest.warns(UserWarning, match="run 1 .* diverged or was stopped"):
        assert "run 1" not in str(forecast.fit(batch, result, loss="loss"))


@pytest.mark.parametrize("has_last_point", [True, False])
def test_a_studys_final_losses_count_once_where_every_does_not_divide(has_last_point):
    schedules = [wsd(total_steps=length) for length in (2050, 3000, 3950)]
    ends = [schedule.total_steps for schedule in schedules]
    steps = np.union1d(STEPS[:-1], ends) if has_last_point else STEPS[:-1]
    curves = np.array(
        [np.where(steps <= x.total_steps, true_losses(x, steps), np.nan) for x in schedules]
    )
    final = np.array([true_losses(x, x.total_steps) for x in schedules])
    fitted = forecast.fit(js.stack(schedules), StudyResult(final, steps, curves, 0))
    listed = forecast.fit(
        [run(x, np.union1d(steps[steps < x.total_steps], x.total_steps)) for x in schedules]
    )
    assert str(fitted).splitlines()[0] == str(listed).splitlines()[0]
    assert [line.split()[1] for line in str(fitted).splitlines()[3:]] == ["2,050", "3,000", "3,950"]


@pytest.mark.parametrize(
    ("schedule", "steps", "message"),
    [
        (wsd(), STEPS // 100, "ends at step 40, but its schedule at 4,000.* epochs"),
        (wsd(), STEPS // 2, "ends at step 2,000, but its schedule at 4,000.* calls of a logger"),
        (wsd(), STEPS * 3, "ends at step 12,000, but its schedule at 4,000.* calls of a logger"),
        (js.WarmupConstant(peak_value=PEAK, warmup_steps=100), STEPS // 100, ".* yet to reach"),
    ],
)
def test_an_axis_that_does_not_fit_the_schedule_is_reported(schedule, steps, message):
    log = Log(steps[-9:], true_losses(wsd(), STEPS[-9:]), STEPS[:0], np.zeros(0), "a.csv")
    with (
        pytest.warns(UserWarning, match=f"a.csv {message}.*updates_per_step"),
        pytest.raises(ValueError, match="too few losses"),  # the warning comes even before an error
    ):
        forecast.fit([(schedule, log)])
