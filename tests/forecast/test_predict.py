import json
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxsched as js
from jaxsched import forecast
from tests.forecast.world import LENGTH, PEAK, law, true_losses, wsd

SAVED = Path(__file__).parents[1] / "data" / "laws" / "1.json"


def saved():
    """The law of the first format's file, and its parameters."""
    return forecast.load(SAVED), json.loads(SAVED.read_text())["parameters"]


def test_a_law_of_format_1_gives_the_forecasts_and_bands_that_it_gave(tmp_path):
    batch = js.grid(wsd(total_steps=12_000), peak_value=[PEAK / 2, PEAK, 2 * PEAK])
    released = [
        [2.952753, 2.93258, 2.939188],
        [2.940482, 2.923563, 2.920833],
        [2.965024, 2.941596, 2.957544],
    ]
    saved()[0].save(tmp_path / "again.json")
    for fitted in (saved()[0], forecast.load(tmp_path / "again.json")):
        found = fitted.predict(batch, 12_000), *fitted.interval(batch, 12_000)
        np.testing.assert_allclose(found, released, atol=2e-6)


def test_a_law_of_format_2_keeps_its_forecasts_its_bands_and_its_run():
    file, schedule = SAVED.with_name("2.json"), wsd(total_steps=12_000)
    fitted, data = forecast.load(file), json.loads(file.read_text())
    assert data["units"] == {"rate": PEAK, "steps": LENGTH}  # as `true_losses` has them
    expected = true_losses(schedule, 12_000, data["parameters"])
    assert fitted.predict(schedule, 12_000) == pytest.approx(expected, abs=2e-4)
    np.testing.assert_allclose(fitted.interval(schedule, 12_000), [2.309193, 2.393405], atol=2e-6)
    assert "A run with the peak 0.005 diverged" in str(fitted)
    with pytest.raises(ValueError, match=r"big.csv is already at step 8,000"):
        fitted.design(total_steps=7000)


def test_forecasts_are_the_sum_over_every_step():
    random, (fitted, parameters) = np.random.default_rng(0), saved()
    schedules = [
        wsd(
            total_steps=int(random.integers(2000, 20_000)),
            decay_steps=int(10 ** random.uniform(0, 4)),
            warmup_steps=int(random.integers(0, 1000)),
            end_value=random.choice([1e-9, PEAK / 10]),
            curve=random.choice(["linear", "cosine", "one_minus_sqrt", "geometric"]),
        )
        for _ in range(40)
    ]
    steps = [500, 3999, 11_111, 20_000]
    expected = [true_losses(schedule, steps, parameters) for schedule in schedules]
    np.testing.assert_allclose(fitted.predict(js.stack(schedules), steps), expected, atol=2e-4)


@pytest.mark.parametrize(
    "schedule",
    [
        js.Piecewise(init_value=PEAK, boundaries=[3000, 11_111, 19_000], values=[3e-4, 1e-5, 0]),
        lambda step: PEAK * (step % 400) / 400,
        lambda step: PEAK * (1 - step / 19_999.5),
    ],
    ids=["jumps", "cycles", "negative after the run"],
)
def test_and_so_are_those_of_rough_schedules(schedule):
    (fitted, parameters), steps = saved(), [3001, 11_200, 15_000, 20_000]
    expected = true_losses(schedule, steps, parameters)
    np.testing.assert_allclose(fitted.predict(schedule, steps), expected, atol=2e-4)


def test_shapes_are_those_of_evaluate():
    batch = js.grid(wsd(), decay_steps=[100, 200, 300])
    for schedule, steps in [(wsd(), LENGTH), (batch, [[0, LENGTH]]), (batch, [])]:
        losses = law().predict(schedule, steps)
        assert losses.shape == js.evaluate(schedule, steps).shape
        assert np.isfinite(losses).all()


@pytest.mark.usefixtures("strict")
def test_jit_vmap_and_grad():
    fitted, parameters = saved()

    def loss(peak, decay, predict=fitted.predict):
        return predict(wsd(peak_value=peak, decay_steps=decay), LENGTH)

    def exact(peak, decay):
        return loss(peak, decay, lambda *arguments: true_losses(*arguments, parameters))

    points = np.array([PEAK / 2, PEAK]), np.array([400.0, 3000.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1))))(*points)
    for index, (peak, decay) in enumerate(zip(*points, strict=True)):
        assert values[index] == pytest.approx(exact(peak, decay), abs=2e-4)
        by_peak = (exact(peak + 1e-5, decay) - exact(peak - 1e-5, decay)) / 2e-5
        by_decay = (exact(peak, decay + 10) - exact(peak, decay - 10)) / 20
        assert slopes[0][index] == pytest.approx(by_peak, rel=0.002)
        assert slopes[1][index] == pytest.approx(by_decay, rel=0.005)


def test_x64_gives_the_same(x64):
    fitted, parameters = saved()
    loss = fitted.predict(wsd(), LENGTH)
    assert loss.dtype == np.float64
    assert loss == pytest.approx(true_losses(wsd(), LENGTH, parameters), abs=2e-4)


def test_far_forecasts_warn_and_have_wider_bands():
    def width(schedule, steps):
        low, high = law().interval(schedule, steps)
        assert low < law().predict(schedule, steps) < high
        return high - low

    low, high = law().interval(wsd(), LENGTH)
    assert low < true_losses(wsd(), LENGTH) < high < low + 0.02
    for schedule, steps, message in [
        (wsd(peak_value=10 * PEAK), LENGTH, "far above the highest"),
        (wsd(peak_value=PEAK / 10), LENGTH, "far below the lowest"),
        (wsd(total_steps=10**7), 10**7, "far beyond the longest"),
        (wsd(), 50, "far before the first"),
    ]:
        with pytest.warns(UserWarning, match=message):
            assert width(schedule, steps) > 3 * (high - low)


@pytest.mark.parametrize(
    ("schedule", "steps", "message"),
    [
        (wsd(), -1, "0 or more"),
        (wsd(), [1, np.nan], "0 or more"),
        (wsd(), "100", "not a number"),
        (0.1, 100, "predict: schedule=0.1"),
        (js.Constant(-1), 100, "negative or not finite"),
    ],
)
def test_bad_arguments(schedule, steps, message):
    with pytest.raises((TypeError, ValueError), match=message):
        law().predict(schedule, steps)


def test_saving_and_loading(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    law().save("~/law.json")
    loaded = forecast.load("~/law.json")
    assert str(loaded) == str(law())
    assert loaded.interval(wsd(), LENGTH) == law().interval(wsd(), LENGTH)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:500], "Expecting"),
        (lambda text: '{"type": "Constant"}', "it has no 'jaxsched_law'"),
        (lambda text: text.replace('"jaxsched_law": 1', '"jaxsched_law": 99'), "format is 99"),
        (lambda text: text.replace('"alpha": ', '"alpha": -'), "not positive"),
        (lambda text: text.replace('"losses": [', '"losses": [3, '), "shape"),
    ],
)
def test_damaged_files_are_named(tmp_path, spoil, message):
    (tmp_path / "law.json").write_text(spoil(SAVED.read_text()))
    with pytest.raises(ValueError, match=f"law.json: this is not a law .*{message}"):
        forecast.load(tmp_path / "law.json")


def test_the_picture_has_the_runs_and_the_bands():
    axes = law().plot({"$mine": wsd(total_steps=8000)}, [wsd(decay_steps=100), wsd(decay_steps=9)])
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["run 0", "run 1", "run 2", r"\$mine", "decay_steps=100", "decay_steps=9"]
    assert len(axes.collections) == 3
    end = axes.lines[-3].get_xydata()[-1]
    assert end == pytest.approx([8000, float(true_losses(wsd(total_steps=8000), 8000))], abs=0.002)
    plt.close(axes.figure)
