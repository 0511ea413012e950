"""Values that users of other libraries have reported wrong, and the rules of the combinators."""

import jax
import numpy as np
import pytest

import jaxsched as js

pytestmark = pytest.mark.accuracy

ONE = js.Constant(1)
FALL = js.Ramp(init_value=1, end_value=0, steps=10)


def restart_steps(schedule, steps):
    steps = np.asarray(steps)
    return steps[np.asarray(schedule(steps)) > np.asarray(schedule(steps - 1))].tolist()


def test_growing_restarts_are_back_at_the_peak_on_step_121():
    assert js.CosineRestarts(peak_value=1, period_steps=1, period_growth=3)(121) == 1


def test_shrinking_restarts():
    schedule = js.CosineRestarts(peak_value=1, period_steps=8, period_growth=0.5)
    assert restart_steps(schedule, range(40)) == [8, 12, 14]
    assert schedule([14, 16, 1000]).tolist() == [1, 0, 0]


@pytest.mark.parametrize(("period", "growth"), [(41, 1), (10**8 + 1, 1), (3, 2), (41, 3), (7, 10)])
@pytest.mark.slow
def test_restarts_fall_on_the_exact_step_of_long_runs(period, growth):
    starts = [s for k in range(1, 40) if (s := sum(period * growth**i for i in range(k))) < 2**31]
    schedule = js.CosineRestarts(peak_value=1, period_steps=period, period_growth=growth)
    assert (schedule(starts) == 1).all()
    assert (schedule(np.array(starts) - 1) < 0.3).all()


def test_restarts_with_a_fractional_growth():
    schedule = js.CosineRestarts(peak_value=1, period_steps=1000, period_growth=1.1)
    starts = np.ceil(np.round(np.cumsum(1000 * 1.1 ** np.arange(20)), 6)).tolist()
    assert restart_steps(schedule, range(int(starts[-1]) + 1)) == starts


def test_a_hold_starts_after_the_warmup():
    phases = [js.Phase(steps=10, end_value=1), js.Phase(steps=60), js.Phase(steps=4, end_value=0)]
    assert js.Phases(phases)([10, 70, 71]).tolist() == [1, 1, 0.75]


def test_piecewise_values_are_absolute():
    assert js.Piecewise(init_value=1, boundaries=[4, 8], values=[0.1, 0.01])(8) == np.float32(0.01)


def test_a_cooldown_starts_from_the_rate_in_force():
    assert js.Cooldown(js.Constant(0.8), start_step=50, steps=10)(55) == np.float32(0.4)


def test_a_power_law_in_tokens_passes_int32():
    law = js.PowerLaw(peak_value=1, timescale=1e9, power=0.5)
    steps = np.array([511, 512, 513, 1024, 3_000_000])
    values = jax.jit(js.ByExamples(law, batch_sizes=[1024 * 4096]))(steps)
    np.testing.assert_allclose(values, (1 + steps * 1024 * 4096 / 1e9) ** -0.5, rtol=1e-6)


def test_a_warmup_that_wastes_no_update():
    warmup = js.Shift(js.WarmupConstant(peak_value=1, warmup_steps=4), steps=1)
    assert warmup(range(5)).tolist() == [0.25, 0.5, 0.75, 1, 1]


def test_nested_combinators_stay_exact_past_float32():
    switch = js.Piecewise(init_value=0, boundaries=[3 * (10**8 + 1)], values=[1])
    schedule = js.Shift(js.Warmup(js.ByExamples(switch, batch_sizes=[3]), steps=5), steps=-2)
    assert schedule([10**8 + 7, 10**8 + 8]).tolist() == [0, 1]
    assert js.Shift(switch, steps=2e9)(2 * 10**9) == 1
    assert js.Shift(switch, steps=-3e9)([3.3e9 - 1e3, 3.3e9 + 1e3]).tolist() == [0, 1]


def test_arithmetic_with_numbers_arrays_functions_and_batches():
    assert (
        (np.float32(2) * FALL)(5) == (jax.numpy.array(2.0) * FALL)(5) == (2 / (ONE + ONE))(5) == 1
    )
    assert (FALL * (lambda step: step))(5) == 2.5
    assert sum([ONE, ONE, -FALL])(0) == 1
    assert js.evaluate(js.grid(ONE, value=[1, 2]) * FALL, 5).tolist() == [0.5, 1]
    assert repr(2 * FALL - 1) == f"((2 * {FALL}) - 1)"


def test_a_phase_in_a_config_needs_no_type():
    config = {"type": "Phases", "phases": [{"steps": "1e1", "end_value": 1}]}
    assert js.from_config(config) == js.Phases([js.Phase(steps=10, end_value=1)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: js.InverseSqrt(peak_value=1), "timescale=None has no warmup to default to"),
        (lambda: js.CosineRestarts(peak_value=1, period_steps=5, period_growth=0), "not positive"),
        (lambda: js.Cyclic(init_value=0, peak_value=1, up_steps=0, down_steps=0), "no cycle"),
        (lambda: js.Clip(ONE, min_value=2, max_value=1), "min_value=2 is above max_value"),
        (lambda: FALL / 0, "cannot be divided by"),
        (lambda: FALL * "2", "'2' is not a number"),
        (lambda: js.Shift(ONE, steps=-0.5), "ratio"),
        (lambda: js.ByExamples(ONE, batch_sizes=[1, 2]), "has 2 items and needs 1"),
        (lambda: js.Phases([FALL]), r"phases\[0\]=.* is not a Phase"),
        (lambda: js.from_config({"type": "Phase", "steps": 1}), "not a schedule"),
        (
            lambda: js.Phases([js.Phase(steps=1, end_value=1, curve="geometric")]),
            "geometric phase at index 0",
        ),
        (
            lambda: js.Piecewise(init_value=1, boundaries=[1], values=[0], curve="geometric"),
            "values=.* must be above 0",
        ),
        (
            lambda: js.Warmup(1 - FALL, steps=5, init_value=1, curve="geometric"),
            "schedule=.* must start above 0",
        ),
        (
            lambda: js.grid(
                js.Cooldown(FALL, start_step=1, steps=5, end_value=1, curve="geometric"),
                start_step=[5, 10],
            ),
            "must be above 0 at start_step",
        ),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
