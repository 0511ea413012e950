import itertools

import jax
import numpy as np
import pytest

import jaxsched as js
from tests.batches.test_stacking import NOAM, assert_holds
from tests.catalogue.cases import COSINE, FALL, ORDINARY

JOIN = js.Join([COSINE, COSINE], boundaries=[40])
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("schedule", "axes"),
    [
        (COSINE, {"peak_value": np.array([1e-4, 1e-3]), "warmup_steps": [0, 2.5, 3e9]}),
        (FALL, {"curve": ["cosine", "geometric"], "steps": range(5, 8)}),
        (ORDINARY[js.Annealing], {"style": np.array(["constant", "cosine"])}),
        (ORDINARY[js.ExponentialDecay], {"staircase": [True, False], "decay_rate": (0.9, 0.99999)}),
        (ORDINARY[js.ManualStep], {"after_steps": [[1, 2, 3], [4, 50, 60]], "warmup": [False]}),
        (ORDINARY[js.ByEpoch], {"schedule": [NOAM, COSINE], "steps_per_epoch": [1, 3]}),
    ],
)
def test_grid_is_the_product_with_the_last_axis_fastest(schedule, axes):
    rows = [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
    assert_holds(js.grid(schedule, **axes), [schedule.replace(**row) for row in rows])


def test_nested_fields():
    by_epoch = js.ByEpoch(COSINE, steps_per_epoch=2)
    expected = [by_epoch.replace(schedule=COSINE.replace(peak_value=peak)) for peak in (1, 2)]
    for name in ("peak_value", "schedule__peak_value", "schedule.peak_value"):
        assert_holds(js.grid(by_epoch, **{name: [1, 2]}), expected)
    second = JOIN.replace(schedules=[COSINE, COSINE.replace(peak_value=1)])
    assert_holds(js.grid(JOIN, schedules__1__peak_value=[1]), [second])


def test_a_mixed_batch_inside_a_combinator():
    wrapped = js.Shift(js.stack([COSINE, NOAM]), steps=2)
    expected = [
        js.Shift(s.replace(warmup_steps=w), steps=2) for s in (COSINE, NOAM) for w in (0, 5)
    ]
    assert_holds(js.grid(wrapped, warmup_steps=[0, 5]), expected)
    with pytest.raises(ValueError, match="Noam has no field 'peak_value'"):
        js.grid(wrapped, peak_value=[1, 2])


def test_a_batch_is_the_first_axis():
    expected = [s.replace(warmup_steps=w) for s in (COSINE, NOAM) for w in (0, 5)]
    assert_holds(js.grid(js.stack([COSINE, NOAM]), warmup_steps=[0, 5]), expected)


@pytest.mark.parametrize(
    ("schedule", "axes", "message"),
    [
        (COSINE, {}, "no axis"),
        (COSINE, {"peak": [1]}, "no field 'peak'. Did you mean 'peak_value'"),
        (COSINE, {"peak_value": []}, "axis peak_value is empty"),
        (COSINE, {"peak_value": 0.1}, "peak_value=0.1 is not a list"),
        (COSINE, {"peak_value": [1, -2.5, 3]}, "WarmupCosine: peak_value=-2.5 is negative"),
        (COSINE, {"peak_value": [1, True]}, "peak_value=True is not a number"),
        (COSINE, {"warmup_steps": np.array([0, 0.05])}, "warmup_steps=0.05 .*ratio"),
        (COSINE, {"total_steps": range(10**6), "warmup_steps": range(10**6)}, "10,000,000"),
        (FALL, {"curve": "cosine"}, "curve='cosine' is not a list"),
        (FALL, {"curve": ["linear", "geometric"], "end_value": [1, 0]}, "end_value=0.0 must be"),
        (JOIN, {"peak_value": [1]}, "schedules__0__peak_value, schedules__1__peak_value"),
        (JOIN, {"boundaries": [[1, 2]]}, "has 2 items and needs 1"),
        (ORDINARY[js.ByEpoch], {"schedule": [FALL], "steps": [1]}, "set the same field"),
        (js.stack([COSINE, NOAM]), {"peak_value": [1]}, "Noam has no field 'peak_value'"),
    ],
)
def test_bad_axes(schedule, axes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        js.grid(schedule, **axes)


def test_sample_draws_from_each_axis():
    axes = {"end_value": js.log_uniform(1e-5, 1e-1), "steps": js.uniform(0, 3)}
    batch = js.sample(FALL, KEY, 4000, curve=["linear", "cosine"], **axes)
    quartiles = np.quantile(np.log10(batch.end_value), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, [-5, -4, -3, -2, -1], atol=0.1)
    np.testing.assert_allclose(np.bincount(batch.steps), [1000] * 4, rtol=0.1)
    assert set(batch.curve) == {"linear", "cosine"}
    assert abs(np.corrcoef(np.log(batch.end_value), batch.steps)[0, 1]) < 0.05


def test_counts_are_drawn_from_within_fractional_ends():
    assert set(js.sample(FALL, KEY, 100, steps=js.uniform(1.5, 3.5)).steps) == {2, 3}


def test_sample_is_seeded_axis_by_axis():
    def peaks(key, **others):
        return js.sample(COSINE, key, 5, **others, peak_value=js.uniform(0, 1)).peak_value.tolist()

    assert peaks(KEY) == peaks(KEY, warmup_steps=[1, 2]) != peaks(jax.random.key(1))


def test_sample_of_a_mixed_batch_draws_the_class_too():
    batch = js.sample(js.stack([COSINE, NOAM]), KEY, 20, warmup_steps=js.uniform(1, 9))
    assert {type(schedule) for schedule in js.unstack(batch)} == {js.WarmupCosine, js.Noam}
    assert set(batch.warmup_steps) <= set(range(1, 10))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.log_uniform(0, 1), "low must be above 0"),
        (lambda: js.uniform(2, 1), "lower one first"),
        (lambda: js.sample(FALL, 0, 5, steps=[1]), r"jax.random.key\(seed\)"),
        (lambda: js.sample(FALL, KEY, 0, steps=[1]), "count=0"),
        (lambda: js.sample(FALL, KEY, 10**9, steps=[1]), "limit"),
        (lambda: js.sample(FALL, KEY, 5, curve=js.uniform(0, 1)), "curve is not a number"),
        (lambda: js.sample(FALL, KEY, 5, steps=js.uniform(0, 0.1)), "steps=0.1 .*ratio"),
    ],
)
def test_bad_samples(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
