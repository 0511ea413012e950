"""A folder never gives wrong rows, and can be read without its program."""

import concurrent.futures
import errno
import functools
import importlib.metadata
import os
import shutil
import sys
import threading
import types
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js
from jaxsched._running.stored import Folder, files

VALUES = js.grid(js.Constant(0), value=[1, 2, 3, 4])


@functools.cache
def times(scale):
    return lambda schedule: scale * schedule(0)


def sweep(folder, scale=1):
    return js.sweep(times(scale), VALUES, chunk_size=2, folder=folder).tolist()


def test_of_sweeps_that_start_together_one_gets_the_folder(tmp_path, monkeypatch):
    together, mkdir = threading.Barrier(2), Path.mkdir

    def mkdir_then_wait(*arguments, **options):  # both have now found the folder free
        mkdir(*arguments, **options)
        together.wait(60)

    monkeypatch.setattr(Path, "mkdir", mkdir_then_wait)
    for attempt in range(5):
        folder = tmp_path / str(attempt)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            tries = {scale: pool.submit(sweep, folder, scale) for scale in (1, 2)}
        (winner,) = (scale for scale, attempt in tries.items() if not attempt.exception())
        assert "different traced program" in str(tries[3 - winner].exception())
        saved = [row["result"] for row in js.load_results(folder)]
        assert saved == tries[winner].result() == [winner * value for value in (1, 2, 3, 4)]


@pytest.mark.parametrize("scheme", ["memory", "file"])
def test_a_url(scheme, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = f"{scheme}://{tmp_path}/run"
    assert sweep(url) == sweep(url) == [row["result"] for row in js.load_results(url)]
    with pytest.raises(ValueError, match="different traced program"):
        sweep(url, scale=2)
    assert os.listdir() == (["run"] if scheme == "file" else [])


def test_a_tilde_is_the_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    sweep("~/run")
    assert (os.listdir(), len(js.load_results("~/run"))) == (["home"], 4)
    os.rename("home", "~")
    with pytest.raises(FileNotFoundError, match="home/run has no"):
        js.load_results("~/run")
    assert len(js.load_results("./~/run")) == 4


def test_no_flipped_bit_gives_a_wrong_number(tmp_path):
    sweep(tmp_path)
    file, whole = next(tmp_path.glob("runs-2-3-*")), js.load_results(tmp_path)
    content, rng = file.read_bytes(), np.random.default_rng(0)
    for place, byte in list(enumerate(content))[::7]:
        flipped = byte ^ 1 << rng.integers(8)
        file.write_bytes(content[:place] + bytes([flipped]) + content[place + 1 :])
        with warnings.catch_warnings(record=True, action="always") as caught:
            rows = js.load_results(tmp_path)
        assert rows == (whole[:2] if caught else whole)
        assert all(f"{file.name} is damaged" in str(warning.message) for warning in caught)


def test_a_chunk_from_another_folder_is_refused(tmp_path):
    sweep(tmp_path / "ours"), sweep(tmp_path / "theirs", scale=2)
    shutil.copy(next(tmp_path.glob("theirs/runs-0-1-*")), tmp_path / "ours")
    for read in (sweep, js.load_results):
        with pytest.raises(ValueError, match=r"(?s)runs-0-1-.*npz.*[Mm]ove it out"):
            read(tmp_path / "ours")


def test_a_folder_that_cannot_be_written_to(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cannot write to the folder .*it is a file"):
        sweep(tmp_path / "file")
    sweep(tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert sweep(tmp_path) == [1, 2, 3, 4]
    next(tmp_path.glob("runs-0-1-*")).unlink()
    with pytest.raises(PermissionError, match="lacks some runs"):
        sweep(tmp_path)


def test_load_results_has_the_axes_and_every_result(tmp_path):
    def train(run):
        value = run["schedule"](0)
        half, key = value.astype(jnp.bfloat16), jax.random.key(run["seed"])
        return {"test": {"half": half}, "curve": value * jnp.arange(3), "key": key, "seed": 7}

    base = {"schedule": js.WarmupCosine(peak_value=2, total_steps=10), "seed": 0}
    runs = js.grid(base, end_value=["10%", 0.1], seed=[3, 4])
    js.sweep(train, runs, folder=tmp_path)
    rows = js.load_results(tmp_path)
    assert [row["end_value"] for row in rows] == ["10%", "10%", 0.1, 0.1]
    assert rows[1].pop("curve").tolist() == [0, 2, 4]
    assert rows[1].pop("key") == jax.random.key(4)
    assert rows[1] == {"end_value": "10%", "seed": 4, "result.seed": 7, "test.half": 2}


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda file: file.write_text(""),
        lambda file: file.write_text(file.read_text()[:99]),
        lambda file: file.write_text(file.read_text().replace("sweep", "sweeq")),
        lambda file: file.write_text(file.read_text().replace('"format": 3', '"format": 7')),
    ],
)
def test_results_outlive_their_manifest(damage, tmp_path):
    sweep(tmp_path)
    whole = {file: file.read_bytes() for file in tmp_path.iterdir()}
    damage(tmp_path / "sweep.json")
    assert len(js.load_results(tmp_path)) == 4
    with pytest.raises(ValueError, match="different traced program"):
        sweep(tmp_path, scale=2)
    with pytest.warns(UserWarning, match="results are recovered"):
        assert sweep(tmp_path) == [1, 2, 3, 4]
    assert whole == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no sweep\.json"):
        js.load_results(tmp_path)
    (tmp_path / "sweep.json").write_text('{"method": "bayes"}')
    with pytest.raises(ValueError, match="is not ours"):
        sweep(tmp_path)
    assert (tmp_path / "sweep.json").read_text() == '{"method": "bayes"}'


def test_a_full_disk_loses_no_run(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "write_archive", full)
    with pytest.warns(UserWarning, match=f"cannot save to {tmp_path} .No space") as caught:
        assert sweep(tmp_path) == [1, 2, 3, 4]
    assert len(caught) == 1


def test_a_folder_grows_by_the_runs_that_it_lacks(tmp_path):
    def sweep(*schedules):
        before = len(list(tmp_path.glob("runs-*")))
        options = {"chunk_size": 1, "devices": jax.devices()[:1], "folder": tmp_path}
        results = js.sweep(times(1), js.stack(schedules), **options)
        return results.tolist(), len(list(tmp_path.glob("runs-*"))) - before

    one, two, rise = js.Constant(1), js.Constant(2), js.WarmupConstant(peak_value=3)
    assert sweep(one) == ([1], 1)
    assert js.load_results(tmp_path) == [{"type": "Constant", "value": 1, "result": 1}]
    assert sweep(two, rise, one, one) == ([2, 3, 1, 1], 2)
    assert sweep(rise) == ([3], 0)
    assert [
        (row["value"], row["peak_value"], row["result"]) for row in js.load_results(tmp_path)
    ] == [
        (1, None, 1),
        (2, None, 2),
        (None, 3, 3),
    ]


def test_a_job_does_not_save_into_a_folder_that_other_work_has_taken(tmp_path, monkeypatch):
    save = Folder.save_results

    def other_job_comes_first(*arguments):
        monkeypatch.setattr(Folder, "save_results", save)
        (tmp_path / "sweep.json").unlink()
        sweep(tmp_path, scale=100)
        save(*arguments)

    monkeypatch.setattr(Folder, "save_results", other_job_comes_first)
    with pytest.warns(UserWarning, match="taken by other work"):
        assert sweep(tmp_path) == [1, 2, 3, 4]
    assert [row["result"] for row in js.load_results(tmp_path)] == [100, 200, 300, 400]


def test_runs_without_fields_or_results_are_told_apart_by_their_index(tmp_path):
    assert js.sweep(lambda _: None, np.eye(3), chunk_size=2, folder=tmp_path) is None
    next(tmp_path.glob("runs-0-1-*")).unlink()
    assert js.load_results(tmp_path) == [{"run": 2}]


def test_only_an_imported_library_can_explain_a_changed_program(tmp_path, monkeypatch):
    def sweep(version, factor, folder):
        monkeypatch.setattr(importlib.metadata, "version", lambda _: version)
        imported = types.SimpleNamespace(__version__=version) if folder == "used" else None
        monkeypatch.setitem(sys.modules, "haiku", imported)
        options = {"folder": tmp_path / folder, "trust_folder": True}
        return js.sweep(lambda x: factor * x, np.ones(1), **options).tolist()

    assert sweep("1", 2, "used") == sweep("2", 3, "used") == sweep("1", 2, "unused") == [2]
    with pytest.raises(ValueError, match="different traced program"):
        sweep("2", 3, "unused")


def test_a_changed_function_is_refused_for_runs_of_another_class(tmp_path):
    js.sweep(lambda s: s.value, VALUES, folder=tmp_path)
    with pytest.raises(ValueError, match="different traced program"):
        js.sweep(lambda s: s(0), js.stack([js.WarmupConstant(peak_value=3)]), folder=tmp_path)


config = types.ModuleType("config")
config.tables = {"scale": np.ones(2, np.float32)}


def scaled(x):
    return x * config.tables["scale"][1]


def test_the_python_behind_a_callback_is_compared(tmp_path, monkeypatch):
    def sweep(function, **options):
        def train(x):
            jax.debug.callback(seen.append, x)  # what only logs is not compared
            return jax.pure_callback(function, x, x, vmap_method="expand_dims")

        return js.sweep(train, np.ones(1), folder=tmp_path, **options).tolist()

    seen = []
    assert sweep(lambda x: scaled(x) + 1) == sweep(lambda x: scaled(x) + 1) == [2]
    with pytest.raises(ValueError, match=r"code behind a callback has changed.*trust_folder"):
        sweep(lambda x: scaled(x) - 1)
    monkeypatch.setitem(config.tables, "scale", np.float32([1, 5]))
    with pytest.raises(ValueError, match="code behind a callback has changed"):
        sweep(lambda x: scaled(x) + 1)
    assert sweep(lambda x: scaled(x) + 1, trust_folder=True) == [2]
