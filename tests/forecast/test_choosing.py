import numpy as np
import pytest

import jaxsched as js
from jaxsched import forecast
from tests.forecast.world import (
    LENGTH,
    PEAK,
    SHARP_DECAYS_PAY,
    TRUTH,
    WARMUP,
    law,
    law_with,
    rates_of,
    run,
    top_of,
    true_losses,
    wsd,
)

LONG = 3 * LENGTH


def plain_decays():
    fields = {"peak_value": PEAK, "warmup_steps": WARMUP, "total_steps": LONG}
    return js.WarmupLinear(**fields), js.WarmupCosine(**fields)


def best_of_a_grid(truth=TRUTH):
    shapes = {"decay_steps": range(1000, LONG, 1000), "curve": ["linear", "one_minus_sqrt"]}
    batch = js.grid(wsd(total_steps=LONG), peak_value=[PEAK / 2, PEAK], **shapes)
    return min(true_losses(schedule, LONG, truth) for schedule in js.unstack(batch))


@pytest.mark.slow
def test_optimize_beats_a_grid_within_what_was_seen():
    bold = wsd(peak_value=5 * PEAK, warmup_steps=10, init_value="1%")
    fields = "peak_value", "warmup_steps", "decay_steps", "curve"
    best = law().optimize(bold, *fields, total_steps=LONG)
    assert type(best) is js.WarmupStableDecay
    assert (best.peak_value, best.total_steps, best.init_value) == (PEAK, LONG, js.Share(0.01))
    assert best.warmup_steps >= WARMUP
    assert true_losses(best, LONG) < best_of_a_grid() + 1e-4


def test_the_limits_hold_whatever_field_sets_the_peak():
    scaled = js.WarmupCosine(peak_value=1, warmup_steps=WARMUP, total_steps=LONG) * 1e-4
    rates = rates_of(law().optimize(scaled, "value", total_steps=LONG), LONG)
    assert 0.9 * PEAK < rates.max() <= np.float32(PEAK)


def test_a_combinator_is_tuned_for_the_step_at_which_it_ends():
    schedule = js.Warmup(wsd(warmup_steps=0), steps=WARMUP)
    best = law().optimize(schedule, "decay_steps")
    assert best == law().optimize(schedule, "decay_steps", total_steps=WARMUP + LENGTH) != schedule


def test_a_warmup_is_not_shortened_by_starting_higher():
    assert law().optimize(wsd(), "init_value").init_value == 0


def test_a_short_warmup_of_the_callers_is_kept_with_a_warning():
    with pytest.warns(UserWarning, match="warmup of 10 is shorter than the fitted 100"):
        assert law().optimize(wsd(warmup_steps=10), "decay_steps").warmup_steps == 10


@pytest.mark.parametrize(
    ("schedule", "fields", "message"),
    [
        (wsd(), [], "name each field"),
        (wsd(), ["decay_step"], "Did you mean 'decay_steps'"),
        (wsd(), ["total_steps"], "give total_steps="),
        (wsd(peak_value=2 * PEAK), ["decay_steps"], "the peak is above the highest that trained"),
        (js.Constant(PEAK), ["value"], "Constant has no length"),
        (js.Cooldown(wsd(), start_step=3000, steps=1000), ["steps"], "moves the end"),
        (js.stack([wsd(), wsd()]), ["curve"], "a batch"),
    ],
)
def test_optimize_refuses(schedule, fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        law().optimize(schedule, *fields)


def test_design_is_short_and_beats_a_grid():
    designed = law_with(**SHARP_DECAYS_PAY).design(total_steps=LONG, warmup_steps=WARMUP)
    assert type(designed) is js.Piecewise
    assert len(designed.boundaries) < 10
    assert (designed.boundaries[0], designed.boundaries[-1]) == (WARMUP, LONG)
    assert list(designed.values) == sorted(designed.values, reverse=True)
    assert designed.values[0] <= PEAK
    truth = TRUTH | SHARP_DECAYS_PAY
    assert true_losses(designed, LONG, truth) < best_of_a_grid(truth)
    assert true_losses(designed, LONG, truth) < true_losses(plain_decays()[0], LONG, truth) - 0.01


def test_design_is_a_plain_decay_where_a_free_form_gains_too_little():
    changes = {"A": 0.1, "B": 0.1}
    designed = law_with(**changes).design(total_steps=LONG)
    assert type(designed) in (js.WarmupLinear, js.WarmupCosine)
    assert (designed.warmup_steps, designed.total_steps, designed.end_value) == (WARMUP, LONG, 0)
    truth = TRUTH | changes
    rivals = [x.replace(peak_value=PEAK * factor) for x in plain_decays() for factor in (0.5, 1)]
    loss = true_losses(designed, LONG, truth)
    assert loss < min(true_losses(rival, LONG, truth) for rival in rivals) + 1e-3
    assert loss - 0.01 < best_of_a_grid(truth) < loss  # something is better, but only just


def test_design_keeps_the_warmup_that_was_seen():
    with pytest.warns(UserWarning, match="it is lengthened"):
        assert law().design(total_steps=LONG, warmup_steps=0) == law().design(total_steps=LONG)
    assert top_of(law().design(total_steps=LONG, warmup_steps=200))[0] == 200
    with pytest.warns(UserWarning, match="far beyond"):
        law().design(total_steps=10**10)
    for warmup in (0.05, -1, LONG, "5%"):
        with pytest.raises((TypeError, ValueError), match="design: warmup_steps="):
            law().design(total_steps=LONG, warmup_steps=warmup)


def test_the_limits_are_the_highest_peak_and_its_shortest_warmup():
    peak = 0.9996e-3  # which three digits would round up
    schedules = [
        wsd(peak_value=peak, warmup_steps=300),
        wsd(peak_value=peak, warmup_steps=200, decay_steps="60%"),
        wsd(peak_value=peak / 2, warmup_steps=50),
    ]
    designed = forecast.fit(map(run, schedules)).design(total_steps=LENGTH)
    assert top_of(designed) == (200, pytest.approx(peak, rel=1e-6))


def test_a_factor_near_one_in_a_nested_schedule():
    decay = js.ExponentialDecay(peak_value=PEAK, decay_steps=1, decay_rate=0.99999)
    schedule = js.Warmup(decay, steps=WARMUP)
    best = law().optimize(schedule, "decay_rate", total_steps=LONG)
    others = [schedule.replace(decay_rate=1 - fall) for fall in np.geomspace(1e-6, 1e-2, 20)]
    assert true_losses(best, LONG) < min(true_losses(other, LONG) for other in others) + 1e-4
