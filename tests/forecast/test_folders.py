"""Fitting the runs in a study's folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js
from jaxsched import forecast
from jaxsched.forecast._study_folders import study_in

FORMATS = Path(__file__).parents[1] / "data" / "formats"
WSD = js.WarmupStableDecay(peak_value=0.3, warmup_steps=10, total_steps=200, decay_steps="20%")
CURVATURE = np.arange(1, 31, dtype=np.float32) ** -1.5


def init(_):
    return np.ones_like(CURVATURE)


def step(error, values, _):
    """SGD's expected error on a noisy quadratic."""
    rate = values["lr"] if isinstance(values, dict) else values
    return error * (1 - rate * CURVATURE) ** 2 + 0.3 * rate**2 * CURVATURE


def loss(error):
    return 3 + CURVATURE @ error


def study(runs, folder, measure=loss, every=10, **options):
    return js.study(init, step, measure, runs, folder=folder, every=every, **options)


def fill(folder):
    """Two tasks of a job array, and then a longer length. Returns all the runs."""
    runs = js.grid(WSD, decay_steps=["20%", "60%"])
    for task in ([0], [1]):
        study(js.take(runs, task), folder)
    study(js.stack([WSD, WSD.replace(total_steps=305)]), folder)
    return js.stack([*js.unstack(runs), WSD.replace(total_steps=305)])


def test_a_folder_of_several_calls_gives_the_law_of_one_study(tmp_path):
    runs = fill(tmp_path)
    assert str(forecast.fit(tmp_path)) == str(forecast.fit(runs, study(runs, tmp_path)))


def test_schedules_of_any_class_and_depth_come_back(tmp_path):
    phases = js.Phases(
        [js.Phase(steps=10, end_value=0.3), js.Phase(steps=90, end_value=0, curve="cosine")]
    )
    schedules = [
        js.Join([0.5 * WSD, js.Constant(0.1)], boundaries=[50]),
        js.Piecewise(init_value=0.3, boundaries=[20, 40], values=[0.1, 0.01]),
        phases,
    ]
    study(js.stack(schedules), tmp_path, steps=100)
    (batch,) = study_in(tmp_path)[0].values()
    assert js.unstack(batch) == schedules


def test_settings_measurements_and_stopped_runs(tmp_path):
    def measure(error):  # two have the names of fields, of which one varies
        return {"loss": loss(error), "peak_value": 7.0, "warmup_steps": 7.0, "errors": error}

    def train(**settings):
        runs = js.grid({"lr": WSD, "seed": 0, "decay": 0.1}, **settings)
        return runs, study(runs, tmp_path, measure, keep=lambda x, _: x["loss"] < 9)

    given = train(peak_value=[0.15, 0.3, 1.9], seed=[0, 1])
    with pytest.warns(UserWarning, match=r"run [45] \(peak_value=1.9\) is left out"):
        assert str(forecast.fit(str(tmp_path))) == str(forecast.fit(*given))
    with pytest.raises(ValueError, match=r"no curve 'los'. Did you mean 'loss'"):
        forecast.fit(tmp_path, loss="los")
    train(decay=[0.2])
    with pytest.raises(ValueError, match="the runs differ in decay"):
        forecast.fit(tmp_path)


def test_runs_that_differ_in_an_array_get_a_warning(tmp_path):
    runs = js.grid({"lr": WSD}, decay_steps=["20%", "60%"])
    for scale in (1, 2):
        study(runs | {"scales": np.full((2, 3), scale)}, tmp_path)
    with pytest.warns(UserWarning, match="differ only in a setting that is an array"):
        forecast.fit(tmp_path)


def test_the_fields_of_a_damaged_file_do_not_count(tmp_path):
    study(js.stack([WSD.replace(peak_value=0.1)]), tmp_path)
    (file,) = tmp_path.glob("runs-*")
    study(js.stack([WSD]), tmp_path)
    content = bytearray(file.read_bytes())
    content[content.rindex(b"NUMPY") + 125] ^= 1  # in an array, so that the header is still sound
    file.rename(tmp_path / "runs-z.npz").write_bytes(content)
    with pytest.warns(UserWarning, match="is damaged"):
        (batch,) = study_in(tmp_path)[0].values()
    assert js.unstack(batch) == [WSD]


def test_a_bucket_is_read_like_a_folder(tmp_path):
    url = f"memory://{tmp_path.name}/results"
    study(js.stack([WSD]), url)
    (batch,) = study_in(url)[0].values()
    assert js.unstack(batch) == [WSD]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda _: None, "the folder .*results does not exist"),
        (Path.mkdir, "results is not the folder of a study. Read a log with read_log"),
        (Path.touch, "results is not the folder of a study"),
        (lambda x: shutil.copytree(FORMATS / "folders-3/sweep", x), "is the folder of a sweep"),
        (lambda x: shutil.copytree(FORMATS / "2/study", x), "older jaxsched.*trust_folder=True"),
        (lambda x: study(js.stack([WSD]), x, every=None), "has no curves: run it with every="),
        (
            lambda x: shutil.copytree(
                FORMATS / "folders-3/study", x, ignore=shutil.ignore_patterns("runs-*")
            ),
            "no run in .*results has finished yet",
        ),
        (
            lambda x: study(js.stack([js.Cooldown(lambda _: 0.1, start_step=9, steps=9)]), x),
            "cannot be rebuilt: a plain function",
        ),
    ],
    ids=["missing", "empty", "a file", "a sweep", "older", "no every", "unfinished", "a function"],
)
def test_other_folders_are_refused(write, message, tmp_path):
    write(tmp_path / "results")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        forecast.fit(tmp_path / "results")
