import pickle
import signal
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import optax
import pytest

import jaxsched as js
from tests.training.runs import LINEAR, PARAMS, run, scheduled

pytest.importorskip("flax")  # both jobs use it
from tests.training import grouped_job, job

STORED = Path(__file__).parents[1] / "data" / "formats"


@pytest.mark.program
def test_a_new_process_continues_bit_for_bit(tmp_path):
    expected = {}
    for name in job.RUNS:
        running = job.Job(name)
        state = running.until_checkpoint()
        for suffix in job.FORMATS:
            job.save(state, tmp_path / f"{name}.{suffix}")
        expected[name] = running.finish(state)
        assert 0 < js.learning_rate(expected[name]) < 0.06
    subprocess.run([sys.executable, job.__file__, tmp_path], check=True)
    for name, state in expected.items():
        for suffix in job.FORMATS:
            chex.assert_trees_all_equal(
                job.restore(None, tmp_path / f"{name}-from-{suffix}.pickle"), state
            )


@pytest.mark.program
@pytest.mark.parametrize("name", ["WithNNX", "WithTrainState"])
def test_groups_that_are_killed_in_a_cooldown_continue_bit_for_bit(name, tmp_path):
    command = [sys.executable, grouped_job.__file__, name, tmp_path / "killed"]
    assert subprocess.run([*command, "5"]).returncode == -signal.SIGKILL
    subprocess.run(command, check=True)
    steps, leaves = pickle.loads((tmp_path / "killed" / "outcome.pickle").read_bytes())
    assert steps == 8
    chex.assert_trees_all_equal(
        leaves, grouped_job.train(getattr(grouped_job, name)(), tmp_path / "whole")[1]
    )


def table(size):
    return js.Piecewise(init_value=1, boundaries=range(size), values=range(size))


@pytest.mark.parametrize("suffix", ["msgpack", "orbax"])
@pytest.mark.parametrize(
    ("saved", "given"),
    [
        (js.scheduled(optax.lion, js.WarmupCosine(peak_value=1, total_steps=4)), LINEAR),
        (js.scheduled(optax.lion, table(3)), table(2)),
        (
            js.scheduled(optax.lion, js.Join([LINEAR] * 9, boundaries=range(8))),
            js.Join([LINEAR], boundaries=[]),
        ),
        (js.scheduled(optax.lion, LINEAR, b1=LINEAR), LINEAR),
    ],
)
def test_one_structure_is_never_taken_for_another(tmp_path, suffix, saved, given):
    path, ours = tmp_path / f"state.{suffix}", scheduled(optax.lion, given)
    job.save(saved.init(PARAMS), path)
    chex.assert_trees_all_equal(job.restore(saved.init(PARAMS), path), saved.init(PARAMS))
    state = job.restore(job.template(ours.init(PARAMS), path), path)
    with pytest.raises(ValueError, match="in the checkpoint"):
        js.resume(state, given)
    assert js.learning_rate(run(ours, 2, state)[1]) == given(1)


@pytest.mark.parametrize("suffix", job.FORMATS)
def test_checkpoints_of_earlier_releases(suffix):
    """These files must open for ever: add to them, never rewrite them."""
    running = job.Job("tokens")
    path = STORED / f"optimizer.{suffix}"
    state = job.restore(job.template(running.start(), path), path)
    assert (js.progress(state), js.learning_rate(state)) == ((4, 24 * 10**9), np.float32(0.1))
    state = running.finish(state)
    assert js.progress(state) == (7, 42 * 10**9)
    assert js.learning_rate(state) == pytest.approx(0.05)
