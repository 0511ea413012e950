"""Checkpoints and kept states: resuming, growing, job arrays and damage."""

import concurrent.futures
import errno
import pickle
import shutil
import sys

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import jaxsched as js
from jaxsched._running import lanes
from tests.running.hashed import RUNS, WSD, expected, last_states, study

LONGER = js.grid(WSD, peak_value=[1, 2], total_steps=[40])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    study(folder=folder, checkpoint_every=5, keep_states=True, every=4)
    return folder


@pytest.fixture
def options(finished, tmp_path):
    """Those of a finished study, in a copy of its folder."""
    return {"folder": shutil.copytree(finished, tmp_path / "copy"), "every": 4}


def states_of(result):
    return [result.state(run).tolist() for run in range(len(result.final))]


def test_states_are_kept_in_memory_or_in_the_folder(options):
    in_memory, loaded = study(keep_states=True), study(keep_states=True, **options)
    assert states_of(in_memory) == states_of(loaded) == last_states()
    assert (loaded.updates, loaded.state(-1).tolist()) == (0, last_states()[-1])
    with pytest.raises(IndexError, match="no run 4"):
        loaded.state(4)
    with pytest.raises(ValueError, match=r"not kept.*keep_states=True"):
        study(**options).state(0)
    assert pickle.loads(pickle.dumps(loaded)).final.tolist() == expected()


def test_a_state_is_read_in_another_working_directory(options, monkeypatch):
    monkeypatch.chdir(options["folder"].parent)
    result = study(keep_states=True, **options | {"folder": options["folder"].name})
    monkeypatch.chdir(options["folder"])
    assert result.state(0).tolist() == last_states()[0]


def test_a_longer_run_goes_on_from_the_saved_plateau(options, capsys):
    result, whole = study(LONGER, **options), study(LONGER, every=4)
    assert capsys.readouterr().err == (
        f"study: resuming from {options['folder']}, where 0 of 2 runs are finished."
        " Saved states let 2 go on from update 15. Updates left: 50.\n"
    )
    assert (result.final.tolist(), result.updates) == (expected(LONGER), 2 * (40 - 15))
    np.testing.assert_array_equal(result.curves, whole.curves)
    rows = js.load_results(options["folder"])
    assert [(row["total_steps"], row["peak_value"]) for row in rows[3:]] == [
        (20, 2),
        (40, 1),
        (40, 2),
    ]


def test_each_run_starts_from_the_latest_state_on_its_own_way(options, capsys):
    runs = js.stack(
        [
            WSD.replace(peak_value=3),  # from the start
            WSD.replace(total_steps=16),  # from 10, since it decays before 15
            WSD.replace(total_steps=15, decay_steps=1),  # ends at a checkpoint
            WSD.replace(decay_steps=4),  # a finished run under other fields
            js.WarmupCosine(peak_value=1, warmup_steps=14, total_steps=15),  # from the start
            WSD.replace(total_steps=30),  # from 15
        ]
    )
    result = study(runs, keep_states=True, **options)
    assert (result.final.tolist(), states_of(result)) == (expected(runs), last_states(runs))
    assert result.updates == 20 + 6 + 0 + 0 + (15 - 1) + 15
    assert "let 4 go on from updates 10 to 20." in capsys.readouterr().err


def test_states_that_were_not_kept_are_trained_from_the_last_checkpoint(tmp_path):
    study(folder=tmp_path, checkpoint_every=8)
    result = study(folder=tmp_path, keep_states=True)
    assert (states_of(result), result.updates) == (last_states(), 2 * (2 + 4))
    assert len(js.load_results(tmp_path)) == 4


def test_a_kill_loses_at_most_one_interval_of_each_branch(tmp_path, monkeypatch):
    advance = lanes.Lanes.advance

    def killed(self, states, series, series_start, steps, block):
        if 17 in steps:
            raise KeyboardInterrupt
        return advance(self, states, series, series_start, steps, block)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(lanes.Lanes, "advance", killed)
        study(folder=tmp_path, checkpoint_every=6, every=1)
    result = study(folder=tmp_path, every=1, devices=jax.devices()[:1], chunk_size=1)
    assert (result.final.tolist(), result.updates) == (expected(), 2 * (20 - 12))
    np.testing.assert_array_equal(result.curves, study(every=1).curves)


def flip_bits(checkpoint):
    for file in checkpoint.glob("**/d/*"):
        file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()))


def swap_for_another(checkpoint):
    shutil.rmtree(checkpoint)
    shutil.copytree(next(checkpoint.parent.glob("5-*/")), checkpoint)


@pytest.mark.parametrize(
    "damage",
    [flip_bits, swap_for_another, lambda path: path.with_suffix(".npz").write_bytes(b"PK")],
)
def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(damage, options):
    damage(next(options["folder"].glob("states/15-*/")))
    with pytest.warns(UserWarning, match="states/15-.* is damaged"):
        result = study(LONGER, **options)
    assert (result.final.tolist(), result.updates) == (expected(LONGER), 2 * (40 - 10))


def test_a_damaged_last_state_says_how_to_get_it_again(options):
    flip_bits(checkpoint := next(options["folder"].glob("states/20-*/")))
    with pytest.raises(ValueError, match=f"{checkpoint} is damaged .*Delete it"):
        study(keep_states=True, **options).state(1)
    shutil.rmtree(checkpoint)
    result = study(keep_states=True, **options)
    assert (states_of(result), result.updates) == (last_states(), 2 * 5)


def test_keep_is_asked_about_the_way_to_a_saved_state(tmp_path):
    def study_of(length, last_kept):
        runs, options = js.stack([WSD.replace(total_steps=length, decay_steps=1)]), {"every": 4}
        keep = {"keep": lambda _, step: step <= last_kept, "folder": tmp_path / str(last_kept)}
        return study(runs, keep_states=True, **keep, **options)

    assert not study_of(8, last_kept=4).stopped
    longer = study_of(20, last_kept=4)
    assert (longer.stopped, longer.updates) == ({0: "keep returned False after 8 updates"}, 0)
    with pytest.raises(ValueError, match="run 0 has no last state, since it was stopped: keep"):
        longer.state(0)
    assert [row["stopped"] for row in js.load_results(tmp_path / "4")] == [
        None,
        "keep returned False",
    ]

    shutil.copytree(tmp_path / "4" / "states", tmp_path / "0" / "states")
    with pytest.warns(UserWarning, match="recovered"):
        assert study_of(20, last_kept=0).stopped == {0: "keep returned False after 4 updates"}


def test_a_full_disk_keeps_the_states_in_memory(tmp_path, monkeypatch):
    save = ocp.Checkpointer.save

    def full(self, path, **arguments):
        if "trial" not in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(self, path, **arguments)

    monkeypatch.setattr(ocp.Checkpointer, "save", full)
    with pytest.warns(UserWarning, match=f"cannot save to {tmp_path}"):
        assert states_of(study(folder=tmp_path, keep_states=True)) == last_states()


def test_a_folder_that_goes_out_of_reach_loses_no_run(tmp_path, monkeypatch):
    class DriverError(Exception):
        pass

    def unreachable(*_, **__):
        raise DriverError("timed out")

    def advance(*arguments, advance=lanes.Lanes.advance):
        monkeypatch.setattr(type(tmp_path), "open", unreachable)
        return advance(*arguments)

    monkeypatch.setattr(lanes.Lanes, "advance", advance)
    with pytest.warns(UserWarning, match=f"cannot save to {tmp_path} .timed out"):
        result = study(folder=tmp_path, keep_states=True)
    monkeypatch.undo()
    assert (result.final.tolist(), states_of(result)) == (expected(), last_states())


def test_what_keeps_orbax_from_saving_shows_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(lanes.Lanes, "advance", lambda *_: pytest.fail("trained"))
    (tmp_path / "states").touch()
    with pytest.raises(OSError, match="orbax cannot write states to"):
        study(folder=tmp_path, checkpoint_every=5)
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    with pytest.raises(ImportError, match=r"jaxsched\[checkpoints\]"):
        study(folder=tmp_path, checkpoint_every=5)


def test_tasks_share_a_folder_at_the_same_time(tmp_path):
    def task(part):
        return study(js.take(RUNS, part), folder=f"file://{tmp_path}", checkpoint_every=9).updates

    plan = js.plan(RUNS)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(task, plan.split(2))) == [21, 21]
    result = study(folder=tmp_path)
    assert (result.final.tolist(), result.updates, plan.updates) == (expected(), 0, 41)


@pytest.mark.program
def test_a_job_array_with_submitit(tmp_path):
    submitit = pytest.importorskip("submitit")
    folder = tmp_path / "results"

    def task(part):
        return study(js.take(RUNS, part), folder=folder, checkpoint_every=9).updates

    executor = submitit.AutoExecutor(tmp_path / "logs", cluster="local")
    executor.update_parameters(timeout_min=5)
    assert [job.result() for job in executor.map_array(task, js.plan(RUNS).split(2))] == [21, 21]
    assert sorted(row["result"] for row in js.load_results(folder)) == sorted(expected())
