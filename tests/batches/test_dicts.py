"""Runs as dicts of schedules and plain values."""

import itertools

import jax
import numpy as np
import pytest

import jaxsched as js

COSINE = js.WarmupCosine(peak_value=1, total_steps=10)
RUN = {"schedule": COSINE, "weight_decay": 0.1, "seed": 0}


def test_a_grid_has_every_combination_of_fields_and_keys():
    runs = js.grid(RUN, peak_value=[1, 2], weight_decay=[0, 1], seed=range(3))
    expected = [
        {"schedule": COSINE.replace(peak_value=peak), "weight_decay": decay, "seed": seed}
        for peak, decay, seed in itertools.product([1, 2], [0, 1], range(3))
    ]
    assert js.unstack(runs) == expected
    assert (runs["weight_decay"].dtype.kind, runs["seed"].dtype.kind) == ("f", "i")
    assert js.take(runs, -1) == expected[-1]
    assert js.unstack(js.take(runs, [7, 2])) == [expected[7], expected[2]]
    assert js.unstack(js.stack([*expected[:2], js.take(runs, slice(2, None))])) == expected


def test_a_grid_goes_on_from_a_batch_and_reaches_nested_keys():
    run = {"adam": {"b2": 0.95, "rate": COSINE}, "muon": {"rate": COSINE}}
    runs = js.grid(js.grid(run, b2=[0.9, 0.99]), muon__rate__peak_value=[2, 3])
    assert js.take(runs, 1) == {
        "adam": {"b2": 0.9, "rate": COSINE},
        "muon": {"rate": COSINE.replace(peak_value=3)},
    }


def test_a_full_path_wins_over_a_longer_one_that_ends_with_it():
    runs = js.grid({"decay": 0.1, "head": {"decay": 0.2}}, decay=[0.5])
    assert js.unstack(runs) == [{"decay": 0.5, "head": {"decay": 0.2}}]


def test_a_name_is_read_as_a_key_before_it_is_read_as_a_child():
    run = {"schedule": COSINE, "decay": js.Shift(COSINE, steps=1)}  # whose child is `schedule` too
    runs = js.grid(run, schedule__peak_value=[2])
    assert js.unstack(runs) == [run | {"schedule": COSINE.replace(peak_value=2)}]


def test_an_axis_may_hold_schedules_of_any_class_beside_numbers():
    runs = js.grid(RUN, weight_decay=[0.5, COSINE], schedule=[COSINE, js.Noam(d_model=4)])
    assert js.evaluate(runs["weight_decay"], 0).tolist() == [0.5, 0.5, 1, 1]
    assert js.take(runs, 3)["schedule"] == js.Noam(d_model=4)


def test_sample_draws_keys_beside_fields():
    axes = {"weight_decay": js.uniform(0, 1), "seed": [1, 2], "peak_value": js.log_uniform(1, 9)}
    runs, again = (js.sample(RUN, jax.random.key(0), 200, **axes) for _ in range(2))
    assert js.unstack(runs) == js.unstack(again)
    assert set(runs["seed"].tolist()) == {1, 2}
    assert np.mean(runs["weight_decay"]) == pytest.approx(0.5, abs=0.1)
    assert abs(np.corrcoef(runs["weight_decay"], runs["schedule"].peak_value)[0, 1]) < 0.2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.grid(RUN | {"total_steps": 5}, total_steps=[1]), "both a key .* and a field"),
        (lambda: js.grid(RUN | {"b": COSINE}, peak_value=[1]), "b__peak_value"),
        (lambda: js.grid(RUN, weight_dcay=[1]), "weight_decay"),
        (lambda: js.grid(RUN | {"optimizer": "adam"}, seed=[1]), "optimizer='adam'"),
        (lambda: js.grid(RUN, peak_value=[1], schedule__peak_value=[1]), "the same axis"),
        (lambda: js.stack([{"betas": [0.9, 0.95]}] * 2), "Write a tuple"),
        (lambda: js.unstack({"s": js.stack([COSINE] * 2), "k": jax.random.PRNGKey(7)}), "PRNGKey"),
        (lambda: js.grid({}, seed=[1]), "empty"),
        (lambda: js.stack([RUN, {"schedule": COSINE}]), "the same keys"),
        (lambda: js.take(js.grid(RUN, seed=[1]), 1), "out of range"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        make()
