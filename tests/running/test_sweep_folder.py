"""A folder never gives wrong rows, and can be read without its program."""

import concurrent.futures
import os
import shutil
import threading
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js
from jaxsched._running.stored.folder import Folder

VALUES = js.grid(js.Constant(0), value=[1, 2, 3, 4])


def sweep(folder, scale=1):
    return js.sweep(lambda s: scale * s(0), VALUES, chunk_size=2, folder=folder).tolist()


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


@pytest.mark.parametrize("folder", ["gs://bucket/run", Path("s3://bucket/run")])
def test_a_url_is_refused(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        sweep(folder)
    assert not list(tmp_path.iterdir())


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
    file, whole = tmp_path / "rows-2-3.npz", js.load_results(tmp_path)
    content, rng = file.read_bytes(), np.random.default_rng(0)
    for place, byte in enumerate(content):
        flipped = byte ^ 1 << rng.integers(8)
        file.write_bytes(content[:place] + bytes([flipped]) + content[place + 1 :])
        with warnings.catch_warnings(record=True, action="always") as caught:
            rows = js.load_results(tmp_path)
        assert rows == (whole[:2] if caught else whole)
        assert all("rows-2-3.npz is damaged" in str(warning.message) for warning in caught)


def test_a_chunk_from_another_folder_is_refused(tmp_path):
    sweep(tmp_path / "ours"), sweep(tmp_path / "theirs", scale=2)
    shutil.copy(tmp_path / "theirs" / "rows-0-1.npz", tmp_path / "ours")
    for read in (sweep, js.load_results):
        with pytest.raises(ValueError, match=r"rows-0-1\.npz was not written for"):
            read(tmp_path / "ours")


def test_a_folder_that_cannot_be_written_to(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cannot write to the folder .*it is a file"):
        sweep(tmp_path / "file")
    sweep(tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert sweep(tmp_path) == [1, 2, 3, 4]
    (tmp_path / "rows-0-1.npz").unlink()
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


def test_load_results_says_what_a_folder_lacks(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no sweep\.json"):
        js.load_results(tmp_path)
    sweep(tmp_path)
    (tmp_path / "columns.npz").write_bytes(b"cut short")
    with pytest.raises(ValueError, match=r"columns\.npz is damaged.*the same sweep call"):
        js.load_results(tmp_path)
    sweep(tmp_path)
    assert len(js.load_results(tmp_path)) == 4


def test_a_job_under_other_versions_takes_an_empty_folder_from_the_first(tmp_path, monkeypatch):
    save = Folder.save

    def other_job_comes_first(*arguments):
        monkeypatch.setattr(Folder, "save", save)
        monkeypatch.setattr(
            "jaxsched._running.stored.digests.environment_digest", lambda *_: "other"
        )
        sweep(tmp_path, scale=100)
        save(*arguments)

    monkeypatch.setattr(Folder, "save", other_job_comes_first)
    with pytest.warns(UserWarning, match="taken by other work"):
        assert sweep(tmp_path) == [1, 2, 3, 4]
    assert [row["result"] for row in js.load_results(tmp_path)] == [100, 200, 300, 400]


def test_runs_without_fields_or_results_are_told_apart_by_their_index(tmp_path):
    assert js.sweep(lambda _: None, np.ones((3, 2)), chunk_size=2, folder=tmp_path) is None
    (tmp_path / "rows-0-1.npz").unlink()
    assert js.load_results(tmp_path) == [{"run": 2}]
