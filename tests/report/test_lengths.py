"""Every report takes the same length from a schedule, under every combinator."""

import matplotlib.pyplot as plt
import pytest

import jaxsched as js

COSINE = js.WarmupCosine(peak_value=1, warmup_steps=100, total_steps=1000, end_value=0.1)
LATE_PEAK = COSINE.replace(warmup_steps=2000)
FALL = js.Ramp(init_value=1, end_value=0.1, steps=500)
TO_ZERO = js.Ramp(init_value=0.05, end_value=0, steps=50)

# A combinator, and the step to which it moves the step 1,000.
COMBINATORS = {
    "alone": (lambda s: s, 1000),
    "scaled": (lambda s: 2 * s, 1000),
    "Clip": (lambda s: js.Clip(s, max_value=5), 1000),
    "Warmup": (lambda s: js.Warmup(s, steps=30), 1030),
    "Join": (lambda s: js.Join([TO_ZERO, s], boundaries=[50]), 1050),
    "Shift": (lambda s: js.Shift(s, steps=10), 990),
    "ByEpoch": (lambda s: js.ByEpoch(s, steps_per_epoch=3, staircase=False), 3000),
    "ByExamples": (lambda s: js.ByExamples(s, batch_sizes=[2, 7], boundaries=[100]), 215),
}
every_combinator = pytest.mark.parametrize(
    ("wrap", "length"), COMBINATORS.values(), ids=COMBINATORS
)


def kinds(schedule, total_steps=None):
    return [finding.kind for finding in js.check(schedule, total_steps)]


def assert_shown_for(schedule, length):
    assert js.describe(schedule).total_steps == length
    assert js.plot(schedule, ax=plt.Figure().add_subplot()).lines[0].get_xdata()[-1] == length
    assert f">{length:,} steps<" in schedule._repr_html_()


@every_combinator
def test_a_warmup_longer_than_the_run(wrap, length):
    (finding,) = js.check(wrap(LATE_PEAK))
    assert (finding.kind, finding.steps[0]) == ("no-peak", length)
    assert_shown_for(wrap(LATE_PEAK), length)


@every_combinator
def test_a_sound_schedule_stays_sound(wrap, length):
    assert kinds(wrap(COSINE)) == []
    assert js.describe(wrap(COSINE)).total_steps == length


def test_a_cooldown_states_the_length():
    # The run ends with the cooldown, so there is no later peak for it to miss.
    cooled = js.Cooldown(LATE_PEAK, start_step=400, steps=100)
    assert kinds(cooled) == kinds(2 * cooled) == []
    assert_shown_for(2 * cooled, 500)
    idle = js.Cooldown(COSINE.replace(end_value=0), start_step=1900, steps=100)
    assert kinds(idle) == kinds(2 * idle) == kinds(idle, 2000) == ["zero"]


def test_a_stated_length_is_no_probability():
    fall = js.WarmupLinear(peak_value=1, end_value=0.1, total_steps=500)
    assert kinds(0.9 * FALL, 5000) == []
    assert kinds(0.9 * fall, 5000) == kinds(fall, 5000) == ["over-early"]


def test_a_schedule_is_not_held_to_a_length_that_it_does_not_state():
    stairs = js.Piecewise(init_value=1, boundaries=[800], values=[0.1])
    assert js.describe(FALL * stairs).total_steps > 800
    assert kinds(FALL * stairs) == []
    assert kinds(FALL - js.Ramp(init_value=0, end_value=0.2, steps=5000)) == ["negative"]


def test_parts_that_disagree_give_no_length():
    product = COSINE * COSINE.replace(total_steps=3000)
    assert (kinds(product), js.describe(product).total_steps) == ([], 3000)


@pytest.mark.parametrize("style", ["constant", "exponential"])
def test_a_drop_in_the_epoch_after_the_end_is_not_missed(style):
    annealing = js.Annealing(peak_value=1, total_steps=10, style=style)
    assert kinds(js.ByEpoch(annealing, steps_per_epoch=50)) == []
    assert kinds(js.ByEpoch(annealing, steps_per_epoch=50), 400) == ["cut-short"]


def test_a_stair_after_the_end_is_missed():
    stairs = js.Piecewise(init_value=1, boundaries=[1500], values=[0.1])
    assert kinds(COSINE * stairs) == ["cut-short"]
