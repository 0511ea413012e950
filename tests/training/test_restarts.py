"""A restart changes nothing that was not asked for, and what it cannot keep is reported."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js
from tests.training.runs import LINEAR, PARAMS, STABLE, run, sgd

SLOW = js.WarmupLinear(peak_value=1, total_steps=10)
FUNCTION = optax.linear_schedule(1, 0, 10)


def restored_for(optimizer, state):
    """As orbax restores: the saved arrays in the new optimizer's tree."""
    return jax.tree.unflatten(jax.tree.structure(optimizer.init(PARAMS)), jax.tree.leaves(state))


@pytest.mark.parametrize("wrap", [lambda call: call, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("clock", "unit"), [("steps", "steps"), (js.DecayByTokens(total_tokens=99), "tokens")]
)
def test_a_requeued_job_may_repeat_its_steering(wrap, clock, unit):
    @wrap
    def steer(state):
        state = js.reschedule(state, STABLE.replace(decay_steps=50))
        return js.cool_down(state, **{unit: 5}, end_value="10%")

    optimizer = sgd(STABLE, clock=clock)
    state = steer(run(optimizer, 1, tokens=1)[1])
    for _ in range(3):  # in the cooldown, and after its end
        state = run(optimizer, 2, state, tokens=1)[1]
        chex.assert_trees_all_equal(steer(state), state)
    assert (js.remaining(state), js.learning_rate(state)) == (0, pytest.approx(0.1))


def test_what_ends_a_cooldown():
    cooling = run(sgd(STABLE), 1, js.cool_down(sgd(STABLE).init(PARAMS), steps=500))[1]
    planned = js.reschedule(cooling, js.Cooldown(STABLE, start_step=0, steps=500))
    for state in (cooling, planned):
        assert js.remaining(state) == 499
        assert js.remaining(js.reschedule(state, STABLE)) == 999
        assert js.remaining(js.resume(state, STABLE, policy="override")) == 999
    assert js.remaining(js.cool_down(planned, steps=500)) == 500


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SLOW, SLOW.replace(total_steps=11)),
        (SLOW, SLOW.replace(peak_value=3)),
        (SLOW, js.Constant(3)),
        (FUNCTION, optax.constant_schedule(3.0)),
    ],
)
def test_a_cooldown_goes_on_under_another_configuration(before, after):
    state = js.cool_down(run(sgd(before), 2)[1], steps=4)
    state = run(sgd(before), 1, state)[1]
    for start in (state, restored_for(sgd(after), state)):
        rates, end = run(sgd(after), 4, start)
        assert rates == pytest.approx([0.6, 0.4, 0.2, 0])
        assert js.remaining(end) == 0


def assert_stops(optimizer, state, message):
    rates, state = run(optimizer, 1, state, tokens=1)
    assert np.isnan(rates).all()
    with pytest.raises(ValueError, match=message):
        js.learning_rate(state)


def test_another_token_budget_is_reported():
    def optimizer(budget):
        return sgd(SLOW, clock=js.DecayByTokens(total_tokens=budget))

    state = js.resume(run(optimizer(100), 1, tokens=50)[1], SLOW)
    assert run(optimizer(100), 1, state, tokens=1)[0] == [0.5]
    assert_stops(optimizer(100 + 2**32), state, "total_tokens of DecayByTokens differs")


@pytest.mark.parametrize("policy", ["match", "checkpoint"])
@pytest.mark.parametrize("built_with", [4 * SLOW, SLOW.replace(peak_value=4)])
def test_an_optimizer_with_another_schedule_than_resume_got_is_reported(built_with, policy):
    optimizer = sgd(built_with)
    state = js.resume(restored_for(optimizer, run(sgd(SLOW), 1)[1]), SLOW, policy=policy)
    assert_stops(optimizer, state, "differs from the one given to resume")


def test_another_plain_function_is_reported():
    state, longer = run(sgd(FUNCTION), 1)[1], optax.linear_schedule(1, 0, 11)
    with pytest.raises(ValueError, match="learning_rate: a plain function with other values"):
        js.resume(state, longer)
    assert_stops(sgd(longer), js.resume(state, FUNCTION), "differs from the one given to resume")
    with pytest.warns(UserWarning, match="jumps"):
        accepted = js.resume(state, longer, policy="override")
    assert js.learning_rate(run(sgd(longer), 1, accepted)[1]) == pytest.approx(10 / 11)

    def rewritten(step):  # the same but for rounding
        return jnp.maximum(1 - step * 0.1000001, 0)

    assert run(sgd(rewritten), 1, js.resume(state, rewritten))[0] == pytest.approx([0.9])


def test_another_plain_function_for_an_argument_is_reported():
    def optimizer(momentum):
        return sgd(SLOW, momentum=optax.constant_schedule(momentum))

    state = run(optimizer(0.9), 1)[1]
    assert run(optimizer(0.9), 1, js.resume(state, SLOW))[0] == pytest.approx([0.9 * 1.9])
    assert_stops(optimizer(0.95), js.resume(state, SLOW), "plain function of the step that differs")
    accepted = js.resume(state, SLOW, policy="override")
    assert run(optimizer(0.5), 1, accepted)[0] == pytest.approx([0.9 * 1.5])


def test_a_plain_function_may_close_over_tracers():
    def rate(peak):
        optimizer = sgd(lambda step: peak * FUNCTION(step))
        state = optimizer.update(1.0, optimizer.init(0.0))[1]
        return js.learning_rate(optimizer.update(1.0, state)[1])

    assert jax.jit(jax.vmap(rate))(np.float32([1, 2])).tolist() == pytest.approx([0.9, 1.8])


@pytest.mark.parametrize("ema", [optax.ema, lambda d: optax.ema(d), optax.trace])
def test_a_decay_is_no_learning_rate(ema):
    average = js.scheduled(ema, js.Constant(0.5))
    states = {"sgd": sgd(LINEAR).init(0.0), "ema": average.init(0.0)}
    for cool in (js.cool_down, jax.jit(js.cool_down)):
        cooled = cool(states, steps=1)
        chex.assert_trees_all_equal(cooled["ema"], states["ema"])
        assert js.remaining(cooled) == jax.jit(js.remaining)(cooled) == 1
    assert js.in_force(states) == {"learning_rate": LINEAR}
    with pytest.raises(ValueError, match="no learning rate is scheduled"):
        js.cool_down(states, steps=1, group="ema")
