"""What each release of a format wrote. These files must open for ever: never rewrite them."""

import json
import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import jaxsched as js
from jaxsched._training import stored
from tests.optional import nnx, serialization
from tests.stored import recipes
from tests.training import job

FORMATS = Path(__file__).parents[1] / "data" / "formats"
RELEASES = [folder for folder in sorted(FORMATS.iterdir()) if folder.name.isdigit()]
# Optimizer states of format 2 with the header's spare words in use, as since 0.2.0.
CHECKSUMMED = FORMATS / "2-checksummed"
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@every_release
def test_batches(release):
    assert pickle.loads((release / "batches.pickle").read_bytes()) == recipes.batches()


def test_shares():
    single, batch = pickle.loads((FORMATS / "2" / "shares-of-a-run.pickle").read_bytes())
    assert (single, batch.warmup_steps.tolist()) == (recipes.SHARES, [1, js.Share(0.05)])


@pytest.mark.parametrize(
    ("release", "name"),
    [
        (folder, file.stem)
        for folder in (*RELEASES, CHECKSUMMED)
        for file in sorted(folder.glob("*.msgpack"))
    ],
)
def test_runs_continue_at_the_same_rates(release, name):
    optimizer, (arguments, _) = recipes.optimizer_of(name), recipes.RUNS[name]
    expected = json.loads((release / "continued.json").read_text())[name]
    advance = jax.jit(lambda state: recipes.advance(optimizer, *state, 6))
    for suffix in job.FORMATS:
        path, start = release / f"{name}.{suffix}", (recipes.PARAMS, optimizer.init(recipes.PARAMS))
        state = job.restore(job.template(start, path), path)
        assert js.progress(state) == (4, 12 * 10**9)
        resumed = js.resume(state, **{k: v for k, v in arguments.items() if k != "clock"})
        for start in (state, resumed):
            params, later, rates = advance(jax.device_get(start))
            np.testing.assert_allclose(rates, expected["rates"], rtol=2e-7)
            np.testing.assert_allclose(params, expected["params"], rtol=1e-5)
            assert js.progress(later) == (10, 30 * 10**9)


def saved_and_encoded_again(folder, name):
    saved = serialization.msgpack_restore((folder / f"{name}.msgpack").read_bytes())["1"]
    _, state = pickle.loads((folder / f"{name}.pickle").read_bytes())
    again = serialization.to_state_dict(stored.encode(stored.decode(state), like=state))
    return saved, jax.tree.map(np.array, again)


@pytest.mark.parametrize("name", [file.stem for file in sorted(CHECKSUMMED.glob("*.msgpack"))])
def test_decoding_and_encoding_changes_no_bit(name):
    chex.assert_trees_all_equal(*saved_and_encoded_again(CHECKSUMMED, name), strict=True)


@pytest.mark.parametrize("name", recipes.RUNS)
def test_encoding_an_older_state_adds_only_its_checksums(name):
    saved, again = saved_and_encoded_again(FORMATS / "2", name)
    assert again["counters"][[2, 3, 3], [5, 5, 27]].all()
    again["counters"][[2, 3, 3], [5, 5, 27]] = 0
    chex.assert_trees_all_equal(saved, again, strict=True)


@pytest.mark.parametrize("release", [*RELEASES, CHECKSUMMED], ids=lambda folder: folder.name)
def test_a_run_under_nnx(release):
    model, optimizer = recipes.nnx_run()
    with ocp.StandardCheckpointer() as checkpointer:
        saved = checkpointer.metadata(release / "nnx.orbax").item_metadata["opt_state"]
        optimizer.opt_state = js.template(optimizer.opt_state, saved)
        nnx.update(optimizer, checkpointer.restore(release / "nnx.orbax", nnx.state(optimizer)))
    optimizer.opt_state = js.resume(optimizer.opt_state, recipes.FALL)
    nnx.jit(lambda model, optimizer: optimizer.update(model, nnx.state(model)))(model, optimizer)
    assert (js.progress(optimizer), js.learning_rate(optimizer)) == ((2, 0), 0.25)


def test_an_old_run_under_nnx_needs_its_template_only_once():
    saved = serialization.msgpack_restore((FORMATS / "1" / "plain.msgpack").read_bytes())["1"]
    optimizer = nnx.Optimizer(
        recipes.nnx_run()[0], js.scheduled(optax.sgd, recipes.COSINE), wrt=nnx.Param
    )
    fresh, (key,) = jax.tree.structure(optimizer.opt_state), saved["schedules"]
    optimizer.opt_state = js.template(optimizer.opt_state, saved)
    for name in ("rate", "counters"):
        getattr(optimizer.opt_state, name).set_value(saved[name])
    optimizer.opt_state.schedules[key].set_value(saved["schedules"][key])
    assert jax.tree.structure(js.resume(optimizer.opt_state, recipes.COSINE)) == fresh


def test_an_old_state_shows_every_value_and_its_cooldown():
    def load(name):
        return pickle.loads((FORMATS / "1" / f"{name}.pickle").read_bytes())

    assert js.hyperparameters(load("weight-decay"))["weight_decay"] == recipes.DECAY(3)
    assert js.in_force(load("cooling")) == {"learning_rate": recipes.RUNS["cooling"][1]}


def test_a_newer_format_in_the_old_layout_is_refused_by_name():
    saved = serialization.msgpack_restore((FORMATS / "1" / "plain.msgpack").read_bytes())
    ((key, numbers),) = saved["1"]["schedules"].items()
    saved["1"]["schedules"][key] = np.r_[np.float32(7), numbers[1:]]
    start = recipes.PARAMS, recipes.optimizer_of("plain").init(recipes.PARAMS)
    with pytest.raises(ValueError, match=r"format 7.*upgrade jaxsched"):
        js.resume(serialization.from_state_dict(start, saved), recipes.COSINE)
