import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxsched as js
from tests.running import job


@pytest.mark.program
def test_a_killed_study_keeps_its_finished_runs(tmp_path):
    killed = subprocess.run([sys.executable, job.__file__, "study", tmp_path])
    saved = js.load_results(tmp_path)
    assert killed.returncode == -signal.SIGKILL
    assert 0 < len(saved) < 18
    resumed, whole = job.study(folder=tmp_path), job.study()
    np.testing.assert_allclose(resumed.final, whole.final, rtol=1e-6)
    np.testing.assert_allclose(resumed.curves, whole.curves, rtol=1e-6)
    assert 0 < resumed.updates < whole.updates
    assert not list(tmp_path.glob("*.part"))

    first, *_ = js.load_results(tmp_path)
    np.testing.assert_array_equal(first.pop("curves"), resumed.curves[0])
    assert first.pop("curve_steps").tolist() == [4, 8, 12, 16]
    settings = {"peak_value": 0.1, "total_steps": 8, "seed": 0}
    assert first == settings | {"result": resumed.final[0], "trained_steps": 8}


def test_a_folder_of_another_study_is_refused(tmp_path):
    def study(limit=5, steps=6, every=2):
        runs = js.grid(js.Constant(0), value=[1, 2])
        options = {"steps": steps, "every": every, "keep": lambda total, _: total < limit}
        return js.study(abs, lambda x, rate, _: x + rate, abs, runs, folder=tmp_path, **options)

    np.testing.assert_array_equal(study(limit=6).final, [7, np.nan])
    assert [row["trained_steps"] for row in js.load_results(tmp_path)] == [6, 2]
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert study(limit=5.5).updates == 0
    for change, message in [
        ({"limit": 99}, "keep stopped other runs"),
        ({"limit": 4}, "keep stopped other runs"),
        ({"every": 3}, "different value of every"),
    ]:
        with pytest.raises(ValueError, match=message):
            study(**change)
    with pytest.raises(ValueError, match="belongs to a study"):
        js.sweep(abs, np.ones(2), folder=tmp_path)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_the_schedules_own_code_is_part_of_the_program(tmp_path):
    factor = [1.0]

    class Scaled(js.Schedule):
        level: js.Value

        def formula(self, step):
            return factor[0] * self.level

    def study(**options):
        runs = js.stack([Scaled(level=1)])
        return js.study(abs, lambda x, rate, _: x + rate, abs, runs, steps=2, **options)

    assert (study(folder=tmp_path).final, study(folder=tmp_path).updates) == (3, 0)
    factor[0] = 2.0
    assert study().final == 6
    with pytest.raises(ValueError, match="different traced program"):
        study(folder=tmp_path)


def test_what_a_callback_of_a_study_reads_is_compared(tmp_path):
    class Scorer:
        offset = 0

        def score(self, total):
            return total + np.float32(self.offset)

    def measure(total):
        return jax.pure_callback(scorer.score, total, total, vmap_method="expand_dims")

    def study():
        return js.study(abs, lambda x, *_: x, measure, np.ones(1), steps=1, folder=tmp_path)

    scorer = Scorer()
    assert (study().final, study().updates) == (1, 0)
    for owner in (Scorer, scorer):
        owner.offset += 1
        with pytest.raises(ValueError, match="code behind a callback has changed"):
            study()
