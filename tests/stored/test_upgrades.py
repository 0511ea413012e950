"""Stored data outlasts a change of our code, of JAX, and of a user's class."""

import dataclasses
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js
from jaxsched._running.stored.identity import Identity
from tests.training import job
from tests.training.runs import PARAMS, run, sgd


def define(*, gained=False, lost=False):
    """One class as it might be written before and after an edit."""
    fields = {"level": js.Value} | ({"factor": js.Rate} if gained else {})
    fields |= {} if lost else {"slope": js.Value}
    body = {"__annotations__": fields, "__module__": __name__, "factor": 1, "slope": 0}
    body["formula"] = lambda self, step: self.level * self.factor + self.slope * step
    globals()["Edited"] = type("Edited", (js.Schedule,), body)
    return globals()["Edited"]


def test_a_pickled_batch_takes_a_new_default():
    saved = pickle.dumps(js.grid(define()(level=1), slope=[1, 2]))
    new = define(gained=True)
    assert js.unstack(pickle.loads(saved)) == [new(level=1, slope=1), new(level=1, slope=2)]
    define(lost=True)
    with pytest.raises(TypeError, match="Edited has no field 'slope'"):
        pickle.loads(saved)


@pytest.mark.parametrize("suffix", job.FORMATS)
def test_a_state_takes_a_new_default(suffix, tmp_path):
    old, path = define(), tmp_path / f"state.{suffix}"
    state = js.reschedule(sgd(old(level=1)).init(PARAMS), old(level=1, slope=2))
    job.save(run(sgd(old(level=1)), 1, state)[1], path)

    schedule = define(gained=True)(level=1)
    state = job.restore(sgd(schedule).init(PARAMS), path)
    assert run(sgd(schedule), 2, js.resume(state, schedule))[0] == [3, 5]
    rates, unsettled = run(sgd(schedule), 2, state)
    if suffix == "orbax":
        assert np.isnan(rates).all()
        with pytest.raises(ValueError, match=r"call jaxsched\.resume"):
            js.learning_rate(unsettled)
    else:
        assert rates == [3, 5]

    with pytest.raises(ValueError, match="not lose, rename or retype"):
        js.resume(state, define(lost=True)(level=1))


def test_a_sweep_takes_a_new_default(tmp_path):
    def sweep(schedule, **options):
        batch = js.grid(schedule, slope=[1, 2])
        return js.sweep(lambda s: (s(1), s), batch, folder=tmp_path, **options)

    sweep(define()(level=1))
    new = define(gained=True)
    with pytest.raises(ValueError, match="a class has other fields"):
        sweep(new(level=1))
    values, schedules = sweep(new(level=1), trust_folder=True)
    assert (values.tolist(), schedules.factor.tolist()) == ([2, 3], [1, 1])
    assert len(js.load_results(tmp_path)) == 2
    assert sweep(new(level=1, factor=2))[0].tolist() == [3, 4]


def test_a_program_that_changed_along_with_an_upgrade_needs_trust(tmp_path, monkeypatch):
    def sweep(factor, **options):
        return js.sweep(lambda x: factor * x, np.ones(1), folder=tmp_path, **options).tolist()

    sweep(2)
    with pytest.raises(ValueError, match="different traced program"):
        sweep(3, trust_folder=True)
    old = jax.__version__
    monkeypatch.setattr(jax, "__version__", "99")
    assert sweep(2) == [2]
    with pytest.raises(ValueError, match=f"jax was {old} and is 99.*trust_folder=True"):
        sweep(3)
    assert sweep(3, trust_folder=True) == sweep(3) == [2]
    with pytest.raises(ValueError, match="different traced program"):
        sweep(4, trust_folder=True)


def test_another_kind_of_device_is_never_mixed_in_without_a_word(tmp_path, monkeypatch):
    js.sweep(abs, np.ones(1), folder=tmp_path)
    of = Identity.of
    monkeypatch.setattr(Identity, "of", lambda *x: dataclasses.replace(of(*x), device="TPU v4"))
    with pytest.raises(ValueError, match=r"the device was cpu and is TPU v4.*trust_folder=True"):
        js.sweep(abs, np.arange(3.0), folder=tmp_path)
    js.sweep(abs, np.arange(3.0), folder=tmp_path, trust_folder=True)
    monkeypatch.undo()
    assert js.sweep(abs, np.arange(4.0), folder=tmp_path).tolist() == [0, 1, 2, 3]


def test_formats_from_the_future_are_refused_by_name(tmp_path):
    js.sweep(abs, np.ones(2), folder=tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format": 9}))
    with pytest.raises(ValueError, match=r"format 9.*upgrade jaxsched"):
        js.sweep(abs, np.ones(2), folder=tmp_path)

    state = js.scheduled(optax.sgd, js.Constant(1)).init(PARAMS)
    state = state._replace(counters=state.counters.at[1, 0].add(jnp.uint32(7)))
    with pytest.raises(ValueError, match=r"format 9.*upgrade jaxsched"):
        js.resume(state, js.Constant(1))
