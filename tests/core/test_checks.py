"""Bad input names the class, the field, the value and the fix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js

COSINE = js.WarmupCosine(peak_value=1e-3, total_steps=100)
DECAY = js.ExponentialDecay(peak_value=1, decay_steps=10, decay_rate=0.5)
MANUAL = js.ManualStep(init_value=1, after_steps=[1, 2], values=[3, 4])
JOIN = js.Join([COSINE, DECAY], boundaries=[5])
RAMP = js.Ramp(init_value=0, end_value=1, steps=5)


@pytest.mark.parametrize(
    ("schedule", "change", "error", "message"),
    [
        (COSINE, {"peak_value": float("nan")}, ValueError, "peak_value=nan .*finite"),
        (COSINE, {"peak_value": jnp.float32("inf")}, ValueError, "peak_value=inf .*finite"),
        (COSINE, {"peak_value": 1e39}, ValueError, r"peak_value=1e\+39 .*finite in float32"),
        (COSINE, {"total_steps": 10**400}, ValueError, "total_steps=1000.*finite"),
        (
            COSINE,
            {"peak_value": -1e-3},
            ValueError,
            "peak_value=-0.001 is negative: give 0 or more",
        ),
        (COSINE, {"total_steps": np.int64(-1)}, ValueError, "total_steps=-1 is negative"),
        (COSINE, {"warmup_steps": 0.05}, ValueError, r"warmup_steps=0.05 .*ratio \* total_steps"),
        (COSINE, {"peak_value": "3e-4"}, TypeError, "peak_value='3e-4' is not a number"),
        (COSINE, {"warmup_steps": True}, TypeError, "warmup_steps=True is not a number"),
        (COSINE, {"end_value": None}, TypeError, "end_value=None is not a number"),
        (COSINE, {"peak_value": 1j}, TypeError, "peak_value=1j is not a number"),
        (COSINE, {"peak_value": np.ones(2)}, TypeError, "peak_value=.*grid"),
        (COSINE, {"warmup_step": 1}, TypeError, "'warmup_step'. Did you mean 'warmup_steps'"),
        (DECAY, {"decay_steps": 0}, ValueError, "decay_steps=0 is not positive"),
        (DECAY, {"staircase": "false"}, TypeError, "staircase='false' .*True or False"),
        (MANUAL, {"after_steps": [2, 1]}, ValueError, r"after_steps=\[2, 1\] is not in order"),
        (MANUAL, {"values": [1]}, ValueError, "values=.* has 1 items and needs 2"),
        (MANUAL, {"values": [1, -2]}, ValueError, r"values\[1\]=-2 is negative"),
        (MANUAL, {"values": 1}, TypeError, "values=1 is not a list"),
        (JOIN, {"boundaries": [1, 2]}, ValueError, "boundaries=.* has 2 items and needs 1"),
        (JOIN, {"schedules": [COSINE, 0.1]}, TypeError, r"schedules\[1\]=0.1 .*use Constant"),
        (JOIN, {"schedules": []}, ValueError, r"schedules=\[\] is empty"),
        (RAMP, {"curve": "cosin"}, ValueError, "curve='cosin' .*Did you mean 'cosine'"),
        (RAMP, {"curve": "geometric"}, ValueError, "init_value=0 must be above 0"),
    ],
)
def test_bad_fields(schedule, change, error, message):
    cls = type(schedule)
    fields = {name: getattr(schedule, name) for name in js.to_config(schedule) if name != "type"}
    for build in (lambda: schedule.replace(**change), lambda: cls(**fields | change)):
        with pytest.raises(error, match=f"{cls.__name__}.*{message}"):
            build()


def test_arguments_are_keywords():
    with pytest.raises(TypeError, match=r"WarmupCosine\(peak_value=..., total_steps=...\)"):
        js.WarmupCosine(1e-3, 100)
    with pytest.raises(TypeError, match=r"WarmupCosine: missing .*total_steps"):
        js.WarmupCosine(peak_value=1)


def test_concrete_fields_are_checked_beside_traced_ones():
    with pytest.raises(ValueError, match=r"warmup_steps=0\.5"):
        jax.jit(lambda peak: COSINE.replace(peak_value=peak, warmup_steps=0.5))(1.0)
    with pytest.raises(ValueError, match="not in order"):
        jax.jit(lambda last: js.Join([RAMP] * 4, boundaries=[5, 2, last]))(9)


def test_a_traced_geometric_curve_from_zero_is_nan_and_not_a_guess():
    geometric = RAMP.replace(init_value=1, curve="geometric")
    assert jnp.isnan(jax.jit(lambda start: geometric.replace(init_value=start)(2))(0.0))


@pytest.mark.parametrize("step", [None, "3", True, 1j, float("nan"), [1, float("inf")]])
def test_bad_steps(step):
    with pytest.raises((TypeError, ValueError), match="WarmupCosine: step="):
        COSINE(step)


def test_a_traced_nan_step_gives_nan():
    assert jnp.isnan(jax.jit(MANUAL)(jnp.nan))


def test_a_batch_is_checked_on_fields_that_only_some_items_read():
    class Guarded(js.Schedule):
        first: js.Value = 0
        second: js.Value = 0

        def __check_init__(self):
            if self.first and self.second:
                raise ValueError("not both")

        def formula(self, step):
            return self.first + self.second

    with pytest.raises(ValueError, match="not both"):
        js.grid(Guarded(), first=[0, 1], second=[0, 1])
