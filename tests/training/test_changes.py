import warnings

import chex
import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxsched as js
from tests.optional import serialization
from tests.training.runs import COOLING, LINEAR, ONES, PARAMS, STABLE, run, sgd

NOAM = js.Noam(d_model=4, warmup_steps=2)
DECAY = js.ExponentialDecay(peak_value=1, decay_steps=4, decay_rate=0.5)
MANUAL = js.ManualStep(init_value=1, after_steps=[2], values=[0.5])


def overridden(state, schedule):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "resume: learning_rate jumps")
        return js.resume(state, schedule, policy="override")


def restored(state, optimizer):
    return serialization.from_bytes(optimizer.init(PARAMS), serialization.to_bytes(state))


@pytest.mark.parametrize(
    ("saved", "change", "line"),
    [
        (COOLING, {"peak_value": 0.3}, "peak_value: 1.0 in the checkpoint, 0.3 now"),
        (COOLING, {"total_steps": 3e9}, "total_steps: 6 in the checkpoint, 3000000000.0 now"),
        (COOLING, {"curve": "cosine"}, "curve: 'linear' in the checkpoint, 'cosine' now"),
        (DECAY, {"staircase": True}, "staircase: False in the checkpoint, True now"),
        (NOAM, {"max_value": 0.1}, "max_value: None in the checkpoint, 0.1 now"),
        (
            NOAM.replace(max_value=0.1),
            {"max_value": None},
            "max_value: 0.1 in the checkpoint, None",
        ),
        (MANUAL, {"values": [0.25]}, r"values: \(0.5,\) in the checkpoint, \(0.25,\) now"),
        (
            2 * LINEAR,
            {"left": js.Constant(3)},
            "learning_rate.left.value: 2.0 in the checkpoint, 3",
        ),
    ],
)
def test_policies(saved, change, line):
    given = saved.replace(**change)
    optimizer = sgd(given)
    state = restored(js.set_progress(sgd(saved).init(PARAMS), steps=2), optimizer)

    def assert_continues_with(schedule, state):
        expected = [schedule(step) for step in (2.0, 3.0, 4.0)]  # this call is compiled already
        np.testing.assert_allclose(run(optimizer, 3, state)[0], expected, rtol=1e-6)

    with pytest.raises(ValueError, match=line):
        js.resume(state, given)
    assert js.resume(state, saved).decode() == state.decode()
    assert_continues_with(saved, js.resume(state, given, policy="checkpoint"))
    assert_continues_with(given, overridden(state, given))
    assert_continues_with(given, state)


def test_match_lists_every_difference():
    def adamw(rate, decay):
        return js.scheduled(optax.adamw, rate, weight_decay=decay)

    state = adamw(js.Join([LINEAR, NOAM], boundaries=[10**8]), js.Constant(0.1)).init(PARAMS)
    with pytest.raises(ValueError, match="differs") as error:
        js.resume(
            state, js.Join([LINEAR, DECAY], boundaries=[10**8 + 1]), weight_decay=js.Constant(0)
        )
    assert str(error.value).splitlines()[1:-1] == [
        "  learning_rate.schedules[1].type: Noam in the checkpoint, ExponentialDecay now",
        "  learning_rate.boundaries: (100000000,) in the checkpoint, (100000001,) now",
        "  weight_decay.value: 0.1 in the checkpoint, 0 now",
    ]
    with pytest.raises(TypeError, match="weight_decay is scheduled too"):
        js.resume(state, LINEAR)


@pytest.mark.parametrize("cooling", [COOLING, js.Cooldown(STABLE, start_step=2, steps=4)])
def test_a_restart_during_a_cooldown(cooling):
    _, state = run(sgd(STABLE), 2)
    _, state = run(sgd(STABLE), 1, js.reschedule(state, cooling))
    other = STABLE.replace(peak_value=2)
    assert run(sgd(STABLE), 2, state)[0] == [0.75, 0.5]
    assert run(sgd(STABLE), 2, js.resume(state, STABLE))[0] == [0.75, 0.5]
    assert run(sgd(STABLE), 2, overridden(state, STABLE))[0] == [1, 1]
    assert run(sgd(other), 2, js.resume(state, other, policy="checkpoint"))[0] == [0.75, 0.5]

    rates, state = run(sgd(other), 2, state)  # unasked, only a cooldown wins
    assert rates == ([0.75, 0.5] if type(cooling) is js.Cooldown else [2, 2])
    state = overridden(state, other)
    assert run(sgd(other), 1, js.reschedule(state, js.Constant(2.015625)))[0] == [2.015625]


def test_resuming_into_another_class():
    cosine = js.WarmupCosine(peak_value=1, total_steps=4)
    _, state = run(sgd(LINEAR), 1)
    with pytest.raises(ValueError, match="type: WarmupLinear in the checkpoint, WarmupCosine now"):
        js.resume(state, cosine)
    assert run(sgd(cosine), 1, js.resume(state, cosine, policy="checkpoint"))[0] == [0.75]
    for new in (overridden(state, cosine), state):
        rates, after = run(sgd(cosine), 1, new)
        assert rates == pytest.approx([float(cosine(1))])
        chex.assert_trees_all_equal_structs(after, sgd(cosine).init(PARAMS))


def test_the_token_budget_comes_from_the_argument():
    _, state = run(sgd(LINEAR, clock=js.DecayByTokens(total_tokens=40)), 1, tokens=20)
    longer = sgd(LINEAR, clock=js.DecayByTokens(total_tokens=80))
    rates, later = run(longer, 1, js.resume(state, LINEAR, policy="checkpoint"), tokens=1)
    assert rates == [0.75]
    with pytest.warns(UserWarning, match="another budget"):
        js.learning_rate(later)
    for accepted in (state, js.resume(state, LINEAR, policy="override")):
        assert js.learning_rate(run(longer, 1, accepted, tokens=1)[1]) == 0.75


@pytest.mark.parametrize("placement", ["default", "one device", "auto mesh", "explicit mesh"])
def test_reschedule_neither_retraces_nor_recompiles(placement):
    sharding = {
        "default": None,
        "one device": jax.devices()[1],
        "auto mesh": NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec()),
        "explicit mesh": NamedSharding(
            jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,)), PartitionSpec()
        ),
    }[placement]
    optimizer = sgd(STABLE)
    step = jax.jit(lambda state: optimizer.update(1.0, state)[1], donate_argnums=0)
    state = step(step(js.consume(jax.device_put(optimizer.init(0.0), sharding), 1)))
    compiled = step._cache_size()
    for schedule in (
        STABLE.replace(total_steps=3e9, curve="cosine"),
        STABLE.replace(total_steps=7, decay_steps=4),
    ):
        state = step(js.consume(js.reschedule(state, schedule), 1))
    assert (js.learning_rate(step(state)), step._cache_size()) == (0.75, compiled)


def test_reschedule_inside_jit_and_vmap():
    def cool(state, steps):
        return js.reschedule(state, STABLE.replace(total_steps=2 + steps, decay_steps=steps))

    _, state = run(sgd(STABLE), 2)
    states = jax.jit(jax.vmap(cool, (None, 0)))(state, np.array([2, 4]))
    step = jax.vmap(lambda state: sgd(STABLE).update(ONES, state)[1])
    assert js.learning_rate(step(step(states))).tolist() == [0.5, 0.75]


def test_a_jump_is_a_warning_and_the_given_state_is_untouched():
    _, state = run(sgd(LINEAR, clock="tokens"), 1, tokens=2)
    before = jax.device_get(state)
    with pytest.warns(UserWarning, match="learning_rate jumps from 0.5 to 0.75"):
        js.reschedule(state, LINEAR.replace(total_steps=8))
    overridden(state, NOAM)
    chex.assert_trees_all_equal(state, before)


def test_a_new_end_that_would_not_be_kept_is_a_warning():
    _, state = run(sgd(STABLE, clock=js.DecayByTokens(total_tokens=1000)), 1, tokens=1)
    with pytest.warns(UserWarning, match="still ends at total_tokens"):
        js.reschedule(state, STABLE.replace(total_steps=5, decay_steps=4))
    warming = STABLE.replace(warmup_steps=20)
    with pytest.warns(UserWarning, match="inside the warmup"):
        js.reschedule(run(sgd(warming), 1)[1], warming.replace(total_steps=5, decay_steps=4))


def test_another_kind_of_clock_is_a_warning_unless_overridden():
    _, state = run(sgd(LINEAR), 1, tokens=2)
    by_tokens = sgd(LINEAR, clock="tokens")
    with pytest.warns(UserWarning, match="another kind of clock"):
        js.learning_rate(run(by_tokens, 1, js.resume(state, LINEAR), tokens=2)[1])
    accepted = js.resume(state, LINEAR, policy="override")
    assert js.learning_rate(run(by_tokens, 1, accepted, tokens=2)[1]) == 0.5


def test_a_restore_that_ignores_the_keys_is_noticed():
    cosine = js.WarmupCosine(peak_value=1, total_steps=4)
    saved = js.reschedule(sgd(cosine).init(PARAMS), cosine.replace(total_steps=8))
    state = jax.tree.unflatten(jax.tree.structure(sgd(LINEAR).init(PARAMS)), jax.tree.leaves(saved))
    with pytest.raises(ValueError, match="WarmupCosine in the checkpoint, WarmupLinear now"):
        js.resume(state, LINEAR)
    assert run(sgd(LINEAR), 2, state)[0] == [1, 0.75]


def test_rescheduling_another_argument():
    def decay_only(learning_rate, weight_decay):
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(learning_rate))

    optimizer = js.scheduled(decay_only, js.Constant(1), weight_decay=js.Constant(1))
    with pytest.warns(UserWarning, match="weight_decay jumps from 1 to 3"):
        state = js.reschedule(optimizer.init(PARAMS), weight_decay=js.Constant(3))
    assert run(optimizer, 1, state)[0] == [4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda state: js.resume(state, LINEAR, policy="overide"), "Did you mean 'override'"),
        (lambda state: js.reschedule(state, b1=LINEAR), "b1 is not scheduled"),
        (lambda state: js.reschedule(state), "no schedule is given"),
        (lambda state: js.reschedule(state, NOAM), "reschedule: DecayByTokens needs"),
        (lambda state: js.reschedule(state, js.stack([LINEAR])), "vmap"),
        (lambda state: jax.jit(js.resume)(state, LINEAR), "outside jit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(sgd(LINEAR, clock=js.DecayByTokens(total_tokens=9)).init(PARAMS))
