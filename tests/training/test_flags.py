"""When the warnings that a compiled step flags are raised, and what clears them."""

import jax
import numpy as np
import optax
import pytest

import jaxsched as js
from tests.training.runs import LINEAR, PARAMS, STABLE, run, sgd


def test_a_state_that_has_had_no_update_may_go_on_any_clock():
    _, state = run(sgd(LINEAR, clock="tokens"), 1, sgd(LINEAR).init(PARAMS), tokens=1)
    assert state.decode()["warnings"] == []


def test_repeating_an_ignored_replacement_ends_the_warning():
    longer = LINEAR.replace(total_steps=1000)
    _, state = run(sgd(longer), 1, js.reschedule(sgd(STABLE).init(PARAMS), LINEAR))
    assert state.decode()["warnings"] == ["steering_ignored"]
    assert js.reschedule(state, STABLE).decode()["warnings"] == []


def test_setting_the_tokens_makes_up_for_a_missed_consume():
    _, state = run(sgd(LINEAR, clock="tokens"), 1)
    assert js.progress(js.set_progress(state, tokens=2)) == js.Progress(steps=1, tokens=2)


def test_a_replacement_that_a_step_cannot_find_stops_the_run():
    """`b1` is newly scheduled, and now has the columns in which `b2` was saved."""
    b1, b2 = js.Constant(0.9), js.Constant(0.99)
    saved = js.scheduled(optax.lion, LINEAR, b2=b2).init(PARAMS)
    saved = js.reschedule(saved, b2=js.Constant(0.991))
    optimizer = js.scheduled(optax.lion, LINEAR, b1=b1, b2=b2)
    state = jax.tree.unflatten(jax.tree.structure(optimizer.init(PARAMS)), jax.tree.leaves(saved))
    rates, state = run(optimizer, 1, state)
    assert np.isnan(rates).all()
    with pytest.raises(ValueError, match=r"call jaxsched\.resume"):
        js.learning_rate(state)
