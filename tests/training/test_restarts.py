"""A restart changes nothing that was not asked for, and what it cannot keep is reported."""

import functools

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


def eagerly(call):
    return call


def cooled_by_tokens(state, tokens):
    return js.cool_down(state, tokens=tokens, end_value="10%")


def cooled_by_steps(state, steps):
    return js.cool_down(state, steps=steps, end_value="10%")


@pytest.mark.parametrize("wrap", [eagerly, jax.jit])
@pytest.mark.parametrize(
    ("clock", "cooled"),
    [("steps", cooled_by_steps), (js.DecayByTokens(total_tokens=99), cooled_by_tokens)],
)
def test_a_requeued_job_may_repeat_its_steering(wrap, clock, cooled):
    def steer(state):
        return wrap(cooled)(wrap(js.reschedule)(state, STABLE.replace(decay_steps=50)), 5)

    optimizer = sgd(STABLE, clock=clock)
    state = steer(run(optimizer, 1, tokens=1)[1])
    for _ in range(3):  # in the cooldown, and after its end
        state = run(optimizer, 2, state, tokens=1)[1]
        chex.assert_trees_all_equal(steer(state), state)
    assert (js.remaining(state), js.learning_rate(state)) == (0, pytest.approx(0.1))


@pytest.mark.parametrize("wrap", [eagerly, jax.jit])
def test_a_repeated_plan_does_not_undo_a_later_cool_down(wrap):
    plan = wrap(
        lambda state, end: js.reschedule(state, js.Cooldown(STABLE, start_step=50, steps=end))
    )
    planned = run(sgd(STABLE), 1, plan(sgd(STABLE).init(PARAMS), 20))[1]
    cooling = run(sgd(STABLE), 2, js.cool_down(planned, steps=400))[1]
    for state in (planned, cooling):
        chex.assert_trees_all_equal(plan(state, 20), state)
    assert js.remaining(plan(cooling, 21)) == 68


def test_a_repeated_reschedule_to_what_is_now_configured_does_not_undo_a_cool_down():
    longer = STABLE.replace(total_steps=2000)
    state = run(sgd(STABLE), 1, js.reschedule(sgd(STABLE).init(PARAMS), longer))[1]
    state = js.cool_down(run(sgd(longer), 1, state)[1], steps=4)
    assert run(sgd(longer), 2, js.reschedule(state, longer))[0] == [1, 0.75]
    state = js.cool_down(js.resume(state, longer, policy="override"), steps=4)
    assert js.remaining(js.reschedule(state, longer)) == 1998  # "override" forgets the last call


def test_a_repeated_reschedule_that_a_new_configuration_ends_is_reported():
    longer = SLOW.replace(total_steps=11)
    state = run(sgd(SLOW), 1, js.reschedule(sgd(SLOW).init(PARAMS), longer))[1]
    built_with = sgd(SLOW.replace(peak_value=4))
    assert_warns(built_with, js.reschedule(state, longer), "had no effect", rate=3.6)


def test_a_cooldown_from_a_rate_of_0_may_be_repeated_too():
    state = js.set_progress(sgd(SLOW).init(PARAMS), steps=10)
    with pytest.warns(UserWarning, match="already over"):
        state = js.cool_down(js.resume(state, SLOW, policy="checkpoint"), steps=4)
    assert js.remaining(js.cool_down(run(sgd(SLOW), 3, state)[1], steps=4)) == 1


@pytest.mark.parametrize("other", [{"steps": 5}, {"curve": "cosine"}, {"end_value": 0.1}])
def test_a_call_that_differs_in_one_argument_starts_another_cooldown(other):
    first = {"steps": 4, "end_value": "10%"}
    state = run(sgd(STABLE), 2, js.cool_down(sgd(STABLE).init(PARAMS), **first))[1]
    assert js.remaining(js.cool_down(state, **first | other)) == (first | other)["steps"]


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


def assert_warns(optimizer, state, message, rate):
    """The optimizer's own configuration applies, and the next read says so."""
    rates, state = run(optimizer, 1, state, tokens=1)
    assert rates == pytest.approx([rate])
    with pytest.warns(UserWarning, match=message):
        js.learning_rate(run(optimizer, 1, state, tokens=1)[1])
    return state


@pytest.mark.parametrize("policy", ["match", "checkpoint"])
def test_another_token_budget_is_reported(policy):
    def optimizer(budget):
        return sgd(SLOW, clock=js.DecayByTokens(total_tokens=budget))

    state = js.resume(run(optimizer(100), 1, tokens=50)[1], SLOW, policy=policy)
    assert js.learning_rate(run(optimizer(100), 1, state, tokens=1)[1]) == 0.5
    assert_warns(optimizer(100 + 2**32), state, "another budget", rate=1)


@pytest.mark.parametrize("policy", ["match", "checkpoint", "override"])
@pytest.mark.parametrize("built_with", [4 * SLOW, SLOW.replace(peak_value=4)])
def test_an_optimizer_with_another_schedule_than_resume_got_is_reported(built_with, policy):
    optimizer = sgd(built_with)
    state = js.resume(restored_for(optimizer, run(sgd(SLOW), 1)[1]), SLOW, policy=policy)
    state = assert_warns(optimizer, state, "differs from the one given to resume", rate=3.6)
    assert js.resume(state, built_with).decode()["warnings"] == []


def test_an_optimizer_that_schedules_more_than_resume_got_is_reported():
    optimizer = js.scheduled(lambda rate, extra: optax.sgd(rate), SLOW, extra=js.Constant(1))
    state = js.resume(run(sgd(SLOW), 1)[1], SLOW)  # as from a pickle, which keeps the old tree
    with pytest.warns(UserWarning, match="the one given to resume"):
        js.learning_rate(run(optimizer, 1, state)[1])


def test_another_plain_function_is_reported():
    state, longer = run(sgd(FUNCTION), 1)[1], optax.linear_schedule(1, 0, 11)
    with pytest.raises(ValueError, match="learning_rate: a plain function with other values"):
        js.resume(state, longer)
    assert_warns(sgd(longer), js.resume(state, FUNCTION), "the one given to resume", rate=10 / 11)
    with pytest.warns(UserWarning, match="jumps"):
        accepted = js.resume(state, longer, policy="override")
    assert js.learning_rate(run(sgd(longer), 1, accepted)[1]) == pytest.approx(10 / 11)

    def rewritten(step):  # the same but for rounding
        return jnp.maximum(1 - step * 0.1000001, 0)

    assert run(sgd(rewritten), 1, js.resume(state, rewritten))[0] == pytest.approx([0.9])


@pytest.mark.parametrize("boundaries", [(30_100, 60_000, 80_000), (30_000, 60_000, 80_400)])
def test_a_plain_function_whose_boundary_has_moved_is_reported(boundaries):
    def stairs(*boundaries):
        return optax.piecewise_constant_schedule(1.0, dict.fromkeys(boundaries, 0.1))

    state = sgd(stairs(30_000, 60_000, 80_000)).init(PARAMS)
    with pytest.raises(ValueError, match="a plain function with other values"):
        js.resume(state, stairs(*boundaries))


def test_another_plain_function_for_an_argument_is_reported():
    @functools.cache
    def optimizer(momentum):
        return sgd(SLOW, momentum=optax.constant_schedule(momentum))

    state = run(optimizer(0.9), 1)[1]
    assert run(optimizer(0.9), 1, js.resume(state, SLOW))[0] == pytest.approx([0.9 * 1.9])
    assert_warns(optimizer(0.95), js.resume(state, SLOW), "another plain function", rate=0.9 * 1.95)
    accepted = js.resume(state, SLOW, policy="override")
    assert run(optimizer(0.5), 1, accepted)[0] == pytest.approx([0.9 * 1.5])


def test_another_number_for_a_second_rate_is_reported():
    def only_the_second(learning_rate, adam_learning_rate):
        return optax.sgd(adam_learning_rate)

    before, after = (js.scheduled(only_the_second, SLOW, adam_learning_rate=x) for x in (0.1, 0.4))
    state = js.resume(before.init(PARAMS), SLOW)
    assert js.progress(run(before, 1, state)[1]).steps == 1  # a warning would be an error
    assert_warns(after, state, "adam_learning_rate", rate=0.4)


def test_a_cyclic_function_is_the_same_with_x64():
    def cyclic(tokens):
        return 0.5 + 0.5 * jnp.cos(jnp.pi * tokens / 1000)

    state = jax.device_get(run(sgd(cyclic, clock="tokens"), 1, tokens=500)[1])
    with jax.enable_x64(True):
        state = run(sgd(cyclic, clock="tokens"), 1, js.resume(state, cyclic), tokens=1)[1]
        assert js.learning_rate(state) == pytest.approx(0.5)


def test_a_plain_function_need_not_work_before_the_run_begins():
    optimizer = sgd(lambda step: defined_later(step))
    defined_later = FUNCTION
    assert run(optimizer, 2)[0] == pytest.approx([1, 0.9])


def test_an_optimizer_with_a_plain_function_may_be_built_inside_shard_map():
    def update(state):
        return sgd(FUNCTION).update(1.0, state)

    state = run(sgd(FUNCTION), 1)[1]
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("data",))):
        step = jax.jit(jax.shard_map(update, in_specs=jax.P(), out_specs=jax.P()))
        assert step(jax.device_get(state))[0] == pytest.approx(-0.9)


def test_a_plain_function_may_close_over_tracers():
    def rate(peak):
        optimizer = js.scheduled(optax.sgd, lambda step: peak * FUNCTION(step))
        state = optimizer.update(1.0, optimizer.init(0.0))[1]
        return js.learning_rate(optimizer.update(1.0, state)[1])

    assert jax.jit(jax.vmap(rate))(np.float32([1, 2])).tolist() == pytest.approx([0.9, 1.8])


def test_an_ema_ignores_a_cooldown_from_a_state_that_took_its_decay_for_a_rate():
    """States of 0.1.0 do not tell the two apart."""
    ema = js.scheduled(optax.ema, js.Constant(0.5))
    state = js.set_progress(js.cool_down(sgd(js.Constant(0.5)).init(0.0), steps=2), steps=1)
    _, state = ema.update(1.0, state._replace(inner_state=ema.init(0.0).inner_state))
    assert js.learning_rate(state) == 0.5


def averages(ema, values):
    return jax.lax.scan(lambda state, x: ema.update(x, state)[::-1], ema.init(0.0), values)[1]


@pytest.mark.parametrize("first", [0, 0.9])
def test_an_ema_with_a_changing_decay_is_still_an_average(first):
    decay = js.Ramp(init_value=first, end_value=0.999, steps=100)
    np.testing.assert_allclose(averages(js.scheduled(optax.ema, decay), np.ones(200)), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("decay", "options"),
    [(js.Constant(0.99), {}), (SLOW.replace(peak_value=0.9), {"debias": False})],
)
def test_any_other_ema_is_as_in_optax(decay, options):
    ours = js.scheduled(functools.partial(optax.ema, **options), decay)
    peer = optax.inject_hyperparams(optax.ema)(decay, **options)
    values = np.arange(1.0, 9.0)
    np.testing.assert_allclose(averages(ours, values), averages(peer, values), rtol=1e-6)


@pytest.mark.parametrize(
    "ema",
    [
        optax.ema,
        lambda d: optax.ema(d),
        optax.trace,
        lambda ema_rate: optax.chain(optax.ema(ema_rate)),
        lambda wd: optax.add_decayed_weights(wd),
    ],
)
def test_a_decay_is_no_learning_rate(ema):
    average = js.scheduled(ema, js.Constant(0.5))
    states = {"sgd": sgd(LINEAR).init(0.0), "ema": average.init(0.0)}
    for wrap in [eagerly, jax.jit] if ema is optax.ema else [eagerly]:
        cooled = wrap(js.cool_down)(states, steps=1)
        chex.assert_trees_all_equal(cooled["ema"], states["ema"])
        assert wrap(js.remaining)(cooled) == 1
    assert js.in_force(states) == {"learning_rate": LINEAR}
    with pytest.raises(ValueError, match="no learning rate is scheduled"):
        js.cool_down(states, steps=1, group="ema")
