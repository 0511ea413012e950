import itertools
import json
import signal
import socket
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import jaxsched as js
from jaxsched._running import progress_bar
from tests.running import job

BATCH, TARGET = job.work()
VALUES = js.grid(js.Constant(0), value=range(5))


@pytest.fixture(scope="module")
def one_by_one():
    """`job.train` in NumPy."""
    curves = []
    for rates, key in zip(np.asarray(js.evaluate(BATCH[0], range(12))), BATCH[1], strict=True):
        first = np.sum((np.float64(jax.random.normal(key, TARGET.shape)) - TARGET) ** 2)
        curves.append(first * np.cumprod(np.r_[1, 1 - rates[:-1]]) ** 2)
    return {"loss": np.float32(curves)[:, -1], "curve": np.float32(curves)}


def test_equals_the_runs_made_one_by_one_in_one_trace_a_call(one_by_one):
    traces = []

    def train(*arguments):
        traces.append(1)
        return job.train(*arguments)

    for _ in range(2):
        results = js.sweep(train, BATCH, TARGET, chunk_size=3)
        chex.assert_trees_all_close(results, one_by_one, rtol=2e-5)
    assert len(traces) == 2


@pytest.mark.parametrize(
    ("chunk_size", "devices", "places"),
    [(3, 2, "0011001"), (None, 2, "0000111"), (3, 1, "0000000"), (100, 1, "0000000")],
)
def test_chunks_are_spread_over_all_devices(chunk_size, devices, places):
    options = {"chunk_size": chunk_size, "devices": jax.devices()[:devices]}
    results = js.sweep(lambda row: (row, jax.lax.axis_index("runs")), np.arange(7), **options)
    np.testing.assert_array_equal(results, [range(7), list(map(int, places))])


def test_a_diverging_run_leaves_the_others_alone():
    def run(peaks):
        batch = js.grid(js.Constant(0), value=peaks), BATCH[1][:3]
        return js.sweep(job.train, batch, TARGET)["loss"]

    calm, wild = run([0.1, 0.2, 0.3]), run([0.1, 1e30, 0.3])
    assert np.isnan(wild[1])
    np.testing.assert_array_equal(wild[::2], calm[::2])


def test_progress_bar(capsys, monkeypatch):
    def shown(**options):
        js.sweep(abs, np.ones(5), chunk_size=2, **options)
        return "5/5" in capsys.readouterr().err

    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", 0)
    assert [shown(progress_bar=True), shown()] == [True, False]  # stderr is a file
    with monkeypatch.context() as notebook:
        notebook.setitem(sys.modules, "ipykernel", None)
        assert shown()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert [shown(progress_bar=False), shown()] == [False, True]
    monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", 1000)
    assert [shown(progress_bar=True), shown()] == [True, False]


def test_a_bar_that_is_asked_for_is_seldom_redrawn_in_a_file(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    seconds = itertools.count()
    monkeypatch.setattr("tqdm.std.time", lambda: next(seconds))
    with progress_bar.show_progress_bar(1000, 0, "update", wanted=True) as bar:
        for _ in range(1000):
            bar.update()
    assert capsys.readouterr().err.count("\r") == 1 + 3 + 1


def test_a_sweep_says_that_it_resumes(tmp_path, capsys):
    def said(size, **options):
        js.sweep(abs, np.arange(size), chunk_size=2, folder=tmp_path, **options)
        return capsys.readouterr().err

    assert said(2) == said(3, progress_bar=False) == ""
    assert said(5) == f"sweep: resuming from {tmp_path}, where 3 of 5 runs are finished.\n"


@pytest.mark.program
def test_continues_after_a_kill(tmp_path):
    killed = subprocess.run([sys.executable, job.__file__, "sweep", tmp_path])
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.glob("runs-*")}
    assert (killed.returncode, len(kept)) == (-signal.SIGKILL, 2)
    assert len(js.load_results(tmp_path)) == 4
    assert list(tmp_path.glob("*.part"))
    resumed = js.sweep(job.train, BATCH, TARGET, chunk_size=2, folder=tmp_path)
    chex.assert_trees_all_equal(resumed, js.sweep(job.train, BATCH, TARGET, chunk_size=2))
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    assert not list(tmp_path.glob("*.part"))


@pytest.mark.program
def test_two_processes(tmp_path, one_by_one):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, job.__file__, "cluster", tmp_path, address]
    processes = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    alone, weights = job.study().curves, job.sharded_one_by_one()
    for rank in "01":
        with np.load(tmp_path / f"seen-by-{rank}.npz") as seen:
            np.testing.assert_allclose(seen["sweep"], [one_by_one["curve"]] * 2, rtol=2e-5)
            np.testing.assert_allclose(seen["study"], [alone] * 2, rtol=1e-6)
            np.testing.assert_allclose(seen["sharded"], weights.sum(axis=(1, 2)), rtol=1e-5)
    saved = job.sharded_study(
        job.mesh_of(2, AxisType.Explicit), folder=tmp_path / "sharded", keep_states=True
    )
    assert saved.updates == 0
    np.testing.assert_allclose(saved.state(1)["weights"], weights[1], rtol=1e-5)


def test_a_folder_keeps_any_result_across_chunk_sizes_and_damage(tmp_path):
    def train(schedule):
        value = schedule(0)
        return value.astype(jnp.bfloat16), value > 2, jax.random.key(value.astype(int)), schedule

    def run(**options):
        half, flag, keys, schedules = js.sweep(train, VALUES, folder=tmp_path / "new", **options)
        return half.tolist(), flag.tolist(), jax.random.key_data(keys).tolist(), schedules

    first = run(chunk_size=2)
    assert first[:2] == ([0, 1, 2, 3, 4], [False, False, False, True, True])
    assert run(chunk_size=3, devices=jax.devices()[:1]) == first
    next(tmp_path.glob("new/runs-2-3-*")).write_bytes(b"PK\x03\x04 cut short")
    with pytest.warns(UserWarning, match=r"runs-2-3-.*npz is damaged"):
        assert run() == first


def test_a_folder_tells_plain_functions_apart_by_their_code(tmp_path):
    def sweep(*functions):
        return js.sweep(lambda s: s(0), js.stack(functions), folder=tmp_path).tolist()

    factor = [1.0]
    first, second = lambda step: factor[0], lambda step: 5.0
    assert [sweep(first, second), sweep(second), len(js.load_results(tmp_path))] == [[1, 5], [5], 2]
    factor[0] = 2.0
    assert sweep(second, first) == [5, 2]


def test_lengths_that_a_fixed_loop_ignores_give_a_warning():
    def train(schedule, length=None):
        steps = length or schedule.total_steps.astype(int)
        return jax.lax.fori_loop(0, steps, lambda _, count: count + 1, 0)

    runs = js.grid(js.WarmupCosine(peak_value=1, total_steps=1), total_steps=[3, 5])
    with pytest.warns(UserWarning, match=r"lengths from 3 to 5.*jaxsched\.study"):
        js.sweep(lambda schedule: train(schedule, 4), runs)
    assert js.sweep(train, runs).tolist() == [3, 5]
    js.sweep(lambda schedule: train(schedule, 4), runs.replace(total_steps=4))
    js.sweep(lambda schedule: jnp.searchsorted(jnp.arange(99.0), schedule(0)), runs)


def test_under_the_callers_own_mesh():
    with jax.set_mesh(jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))):
        assert js.sweep(jnp.multiply, np.arange(3), np.int32(2)).tolist() == [0, 2, 4]


def test_a_folder_of_other_work_is_refused(tmp_path):
    closed_over = {"table": np.zeros(100_000, np.float32), "scale": 1}

    def train(schedule, data):
        return schedule(0) * closed_over["scale"] + (data[0] * closed_over["table"]).sum()

    def refused(cause, batch=VALUES, data=(1, 2)):
        with pytest.raises(ValueError, match=f"belongs to {cause}"):
            js.sweep(train, batch, np.array(data), folder=tmp_path)

    js.sweep(train, VALUES, np.array([1, 2]), folder=tmp_path)
    refused("different shared data", data=(1, 3))
    closed_over["scale"] = 2
    refused("a different traced program")
    closed_over.update(scale=1, table=np.float32(np.arange(100_000) == 54_321))
    refused("a different traced program")
    refused("a different traced program", batch=js.stack([js.Noam(d_model=4)]))
    (tmp_path / "sweep.json").unlink()
    refused("a different traced program")


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        ((VALUES, np.zeros(4)), {}, r"batch\[1\] has 4 rows, but batch\[0\] has 5"),
        (js.Constant(1), {}, "no leading axis: make a batch"),
        ([js.Constant(1)] * 2, {}, "jaxsched.stack"),
        (np.zeros(0), {}, "empty"),
        ({"tokens": np.array([3 * 10**9])}, {}, r"batch\['tokens'\] holds .* not fit in int32"),
        (VALUES, {"chunk_size": 0}, "chunk_size=0"),
        (VALUES, {"devices": 2}, "devices=2"),
    ],
)
def test_bad_input_is_refused_before_tracing(batch, options, message):
    with pytest.raises(ValueError, match=message):
        js.sweep(lambda _: pytest.fail("traced"), batch, **options)


def test_tabulate(one_by_one):
    rows = js.tabulate({"schedule": BATCH[0], "key": BATCH[1], "seed": np.arange(7)}, one_by_one)
    assert [row["type"] for row in rows[::3]] == ["WarmupCosine", "WarmupStableDecay", "Noam"]
    assert [row["peak_value"] for row in rows[4:]] == [0.2, 0.3, None]
    assert (rows[5]["seed"], rows[5]["loss"]) == (5, one_by_one["loss"][5])
    assert not {"key", "curve"} & {k for k, v in rows[0].items() if v is not None}
    assert json.loads(json.dumps(rows)) == rows
