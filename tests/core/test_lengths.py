"""Every class's length, on the host, in a batch and in a trace."""

import math

import jax
import numpy as np
import pytest

import jaxsched as js
from jaxsched._core import length_of

COSINE = js.WarmupCosine(peak_value=1, warmup_steps="10%", total_steps=1000)
UP = js.Ramp(init_value=0, end_value=1, steps=100)
DOWN = js.Ramp(init_value=1, end_value=0, steps=300)
PHASE_UP = js.Phase(steps=10, end_value=1)
ONE = js.Constant(1)


class MayEnd(js.Schedule):
    total_steps: js.Count | None = None

    def formula(self, step):
        return 1.0


def piecewise(values, curve):
    return js.Piecewise(init_value=1, boundaries=[10, 30], values=values, curve=curve)


STATED = {
    "total_steps": (COSINE, 1000),
    "a warmup longer than the run": (COSINE.replace(warmup_steps=5000), 1000),
    "a factor": (2 * COSINE, 1000),
    "a longer ramp as a factor": (DOWN.replace(steps=2000) * COSINE, 1000),
    "a shorter ramp as a factor": (COSINE * DOWN, 1000),
    "two that agree": (COSINE + COSINE, 1000),
    "two that agree in whole updates": (COSINE * COSINE.replace(total_steps=999.5), 1000),
    "two that differ": (COSINE + COSINE.replace(total_steps=500), math.nan),
    "a function as a factor": (COSINE * (lambda step: 2.0), 1000),
    "Clip": (js.Clip(COSINE, min_value=0.1), 1000),
    "Join": (js.Join([UP, ONE, COSINE], boundaries=[100, 250]), 1250),
    "Join of one": (js.Join([COSINE], boundaries=[]), 1000),
    "Warmup": (js.Warmup(COSINE, steps=70), 1070),
    "Cooldown": (js.Cooldown(COSINE, start_step=400, steps=50), 450),
    "Shift": (js.Shift(COSINE, steps=10), 990),
    "Shift back": (js.Shift(COSINE, steps=-10), 1010),
    "Shift past the end": (js.Shift(COSINE, steps=2000), 0),
    "ByEpoch": (js.ByEpoch(COSINE.replace(total_steps=2.5), steps_per_epoch=10), 30),
    "ByEpoch, smooth": (
        js.ByEpoch(COSINE.replace(total_steps=2.5), steps_per_epoch=10, staircase=False),
        25,
    ),
    "ByExamples": (js.ByExamples(COSINE, batch_sizes=[8]), 125),
    "ByExamples, growing": (
        js.ByExamples(COSINE, batch_sizes=[2, 4, 8], boundaries=[10, 20]),
        137.5,
    ),
    "ByExamples, ends early": (js.ByExamples(COSINE, batch_sizes=[50, 4], boundaries=[90]), 20),
    "a user's class": (MayEnd(total_steps=7), 7),
}
IMPLIED = {
    "a decay": (DOWN, 300),
    "a logarithmic decay": (js.LogRamp(init_value=1, end_value=0, steps=5), 5),
    "a scaled decay": (0.5 * DOWN + 1, 300),
    "a decay times stairs": (DOWN * piecewise([0.5, 0.1], "step"), math.inf),
    "arithmetic on constants": (2 * ONE, math.inf),
    "the later of two decays": (DOWN + DOWN.replace(steps=500) + DOWN, 500),
    "Join that ends in a decay": (js.Join([COSINE, DOWN], boundaries=[40]), 340),
    "Phases": (js.Phases([PHASE_UP, js.Phase(steps=5, end_value=0.5), js.Phase(steps=20)]), 35),
    "Phases that only warm up": (js.Phases([PHASE_UP, js.Phase(steps=25)]), math.inf),
    "a decay turned upside down": (1 - DOWN, math.inf),
    "a reciprocal": (1 / (DOWN + 1), math.inf),
    "a negative factor": (DOWN * -2, math.inf),
    "a factor that is worked out": (DOWN / js.Clip(ONE - 3, min_value=2) - 1, 300),
    "a curved table": (piecewise([2, 0], "linear"), 30),
    "a curved table that never falls": (piecewise([2, 2], "linear"), math.inf),
    "stairs": (piecewise([0.5, 0.1], "step"), math.inf),
    "a warmup": (UP, math.inf),
    "a constant": (ONE, math.inf),
    "Join that ends in a constant": (js.Join([COSINE, ONE], boundaries=[1000]), math.inf),
    "Repeat": (js.Repeat(COSINE, period_steps=1000), math.inf),
    "an open-ended decay": (UP * js.InverseSqrt(peak_value=1, warmup_steps=10), math.inf),
    "ByExamples without an end": (js.ByExamples(ONE, batch_sizes=[1, 2], boundaries=[5]), math.inf),
    "a user's class without total_steps": (MayEnd(), math.inf),
}
CASES = STATED | IMPLIED


@pytest.mark.parametrize("name", CASES)
def test_length(name):
    schedule, steps = CASES[name]
    for length in (length_of(schedule), jax.jit(length_of)(schedule)):
        np.testing.assert_equal(float(length.steps), steps)
        assert bool(length.is_stated) == (name in STATED)


def test_a_mixed_batch_has_the_length_of_each_item():
    schedules, steps = zip(*CASES.values(), strict=True)
    length = length_of(js.stack(schedules))
    np.testing.assert_equal(length.steps, steps)
    assert length.is_stated.tolist() == [name in STATED for name in CASES]


def test_a_batch_of_mixed_children_has_the_lengths_of_its_items():
    batch = js.grid(DOWN * 2, right=[ONE, DOWN.replace(steps=500), UP])
    assert length_of(batch).steps.tolist() == [300, 500, math.inf]


def test_the_length_is_where_the_values_stop_changing():
    for name in ("Join", "Warmup", "Cooldown", "Shift", "ByEpoch", "ByExamples, growing"):
        schedule = CASES[name][0]
        end = int(length_of(schedule).updates)
        assert schedule(end - 1) > schedule(end) == schedule(end + 1000), name


def test_rounding_error_adds_no_update():
    by_epoch = js.ByEpoch(DOWN.replace(steps=1.1), steps_per_epoch=100, staircase=False)
    assert length_of(by_epoch).updates == 110


def test_the_span_survives_only_combinators_that_keep_the_timing():
    kept = [COSINE, 2 * COSINE, js.Clip(COSINE), CASES["Cooldown"][0], CASES["Join of one"][0]]
    for schedule in kept:
        assert [int(count.whole) for count in length_of(schedule).span] == [100, 1000]
    for name in ("Join", "Shift", "Warmup", "two that differ", "Repeat", "a decay"):
        assert length_of(CASES[name][0]).span is None
