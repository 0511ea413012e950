"""Folders of results as each release wrote them. They must open for ever: never rewrite them."""

import shutil
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js
from tests.stored import recipes

FORMATS = Path(__file__).parents[1] / "data" / "formats"
every_release = pytest.mark.parametrize("release", ["1", "2", "folders-3"])


@pytest.fixture(autouse=True)
def _a_later_release(monkeypatch):
    """Our formulas may have changed since the folders were written, before the version has."""
    monkeypatch.setattr(js, "__version__", "later")


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(FORMATS / name, tmp_path / name)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@every_release
def test_a_half_finished_sweep_goes_on(release, copy_of):
    folder = copy_of(f"{release}/sweep")
    kept = contents(folder)
    if release == "1":
        with pytest.raises(ValueError, match=r"raw bytes only.*the same sweep call.*trust_folder"):
            js.load_results(folder)
    else:
        assert len(js.load_results(folder)) == 4
    results, fresh = recipes.sweep(folder, trust_folder=True), recipes.sweep(None)
    assert results.pop("schedule") == fresh.pop("schedule") == recipes.sweep_batch()
    chex.assert_trees_all_close(results, fresh, rtol=1e-5)
    assert kept.items() <= contents(folder).items()
    assert len(list(folder.glob("runs-4-5-*"))) == 1

    written, rows = contents(folder), js.load_results(folder)
    chex.assert_trees_all_equal(recipes.sweep(folder)["curve"], results["curve"])
    assert written == contents(folder)
    np.testing.assert_array_equal([row["result.curve"] for row in rows], results["curve"])
    assert [row["peak_value"] for row in rows[:2]] == [0.1, 0.2]


@pytest.mark.parametrize("release", ["1", "2"])
def test_an_older_sweep_refuses_other_work(release, copy_of):
    folder = copy_of(f"{release}/sweep")
    before = contents(folder)
    with pytest.raises(ValueError, match=r"an older jaxsched.*trust_folder=True"):
        recipes.sweep(folder)
    with pytest.raises(ValueError, match="its results have another structure"):
        recipes.sweep(folder, lambda schedule, _: schedule(0), trust_folder=True)
    *first, last = js.unstack(recipes.sweep_batch())
    with pytest.raises(ValueError, match="a different batch"):
        recipes.sweep(folder, batch=js.stack([*first, last.replace(steps=5)]), trust_folder=True)
    assert contents(folder) == before


def test_a_finished_sweep_then_grows(copy_of):
    def sweep(count, offset=0, **options):
        batch = js.grid(js.Constant(0), value=range(count))
        return js.sweep(lambda s: s(0) + offset, batch, folder=folder, **options).tolist()

    folder = copy_of("sweep")
    assert sweep(5, offset=10, trust_folder=True) == [0, 1, 2, 3, 4]  # the saved results
    assert sweep(6, offset=10) == [0, 1, 2, 3, 4, 15]
    with pytest.raises(ValueError, match="different traced program"):
        sweep(6, trust_folder=True)


@pytest.mark.parametrize("is_manifest_damaged", [False, True])
@pytest.mark.parametrize("release", ["2", "folders-3"])
@pytest.mark.filterwarnings("ignore:study.*The results are recovered")
def test_a_half_finished_study_goes_on(release, is_manifest_damaged, copy_of):
    folder = copy_of(f"{release}/study")
    if is_manifest_damaged:
        (folder / "sweep.json").write_text("{")
    saved, fresh = js.load_results(folder), recipes.study(None)
    assert [(row["total_steps"], row["decay"]) for row in saved] == [(8, 0), (8, 0.1)]
    np.testing.assert_allclose([row["loss"] for row in saved], fresh.final["loss"][:2], rtol=1e-5)
    result = recipes.study(folder, trust_folder=True)
    chex.assert_trees_all_close(
        (result.final, result.curves), (fresh.final, fresh.curves), rtol=1e-5
    )
    assert (result.updates, recipes.study(folder).updates) == (24, 0)
    assert [list(row) for row in js.load_results(folder)] == [list(saved[0])] * 4


@every_release
@pytest.mark.slow
def test_a_sweep_that_takes_and_returns_optimizer_states(release, copy_of):
    folder = copy_of(f"{release}/sweep-of-states")
    if release != "1":  # which laid the states out differently, so that they cannot be compared
        with pytest.raises(ValueError, match="different shared data"):
            recipes.sweep_of_states(folder, first_rate=0.2, trust_folder=True)
    results = recipes.sweep_of_states(folder, trust_folder=True)
    for row in (1, 2):  # one that was saved, and one that was not
        run = jax.tree.map(lambda leaf, row=row: leaf[row], results)
        cooldown = js.Cooldown(recipes.BY_EPOCH, start_step=2, steps=3 + row)
        assert js.in_force(run["cooling"]) == {"learning_rate": cooldown}
        assert js.in_force(run["same"]) == {"learning_rate": recipes.BY_EPOCH}
    assert [row["rate"] for row in js.load_results(folder)] == results["rate"].tolist()


def test_a_longer_run_goes_on_from_the_saved_states(copy_of):
    folder, lengths = copy_of("folders-3/streamed-study"), (8, 12, 24)
    result = recipes.streamed_study(folder, lengths, trust_folder=True)
    fresh = recipes.streamed_study(None, lengths)
    assert result.updates == 24 - 8
    np.testing.assert_allclose(result.final, fresh.final, rtol=1e-5)
    for run in range(3):
        assert jnp.allclose(result.state(run), fresh.state(run), rtol=1e-5)
