import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

import jaxsched as js
from tests.catalogue import reference
from tests.catalogue.cases import ORDINARY
from tests.optional import nnx, train_state
from tests.training.runs import LINEAR, ONES, PARAMS, run, sgd

COSINE = js.WarmupCosine(peak_value=0.1, warmup_steps=2, total_steps=6, init_value=0.01)


def train(optimizer, params=PARAMS):
    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.tree.map(jnp.sin, params), state, params)
        return (optax.apply_updates(params, updates), state), updates

    (_, state), updates = jax.lax.scan(step, (params, optimizer.init(params)), length=7)
    return updates, state


@pytest.mark.parametrize(
    ("factory", "kwargs"),
    [
        (optax.sgd, {"momentum": 0.9}),
        (optax.adamw, {"weight_decay": COSINE, "mask": lambda _: {"kernel": True, "bias": False}}),
        (optax.lion, {}),
        (optax.adafactor, {"weight_decay_rate": 0.1}),
        (optax.contrib.muon, {}),
        (lambda rate: optax.chain(optax.clip(0.5), optax.sgd(rate)), {}),
    ],
)
def test_gives_the_updates_of_the_plain_optimizer(factory, kwargs):
    ours, _ = train(js.scheduled(factory, COSINE, **kwargs))
    chex.assert_trees_all_close(ours, train(factory(COSINE, **kwargs))[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("factory", "names"),
    [(optax.adamw, ["b1", "b2", "eps", "weight_decay"]), (optax.sgd, ["momentum"])],
)
def test_any_argument_may_be_an_optax_schedule(factory, names):
    functions = dict.fromkeys(names, optax.linear_schedule(0.5, 0.9, 5))
    ours, state = train(js.scheduled(factory, COSINE, **functions))
    peer = optax.inject_hyperparams(factory)(COSINE, **functions)
    chex.assert_trees_all_close(ours, train(peer)[0], rtol=1e-6)
    assert js.hyperparameters(state)[names[0]] == pytest.approx(0.9)


def test_a_scheduled_b1_runs_on_the_same_clock():
    b1 = js.Ramp(init_value=0.5, end_value=0.9, steps=5)
    peer = optax.inject_hyperparams(optax.adam, static_args=["b2", "eps"])(COSINE, b1=b1)
    chex.assert_trees_all_close(
        train(js.scheduled(optax.adam, COSINE, b1=b1))[0], train(peer)[0], rtol=1e-6
    )


@pytest.mark.parametrize("factory", [optax.adamw, optax.lion])
def test_bfloat16_stays_bfloat16(factory):
    params = optax.tree.cast(PARAMS, jnp.bfloat16)
    constants = {"b1": 0.9, "b2": 0.999, "weight_decay": 0.1}
    schedules = {name: js.Constant(value) for name, value in constants.items()}
    updates, state = train(js.scheduled(factory, COSINE, **schedules), params)
    chex.assert_trees_all_equal(
        updates, train(factory(COSINE, **constants), params)[0], strict=True
    )
    assert state.inner_state[0].mu["kernel"].dtype == jnp.bfloat16


def test_x64_leaves_float32_parameters_alone(x64):
    updates, state = train(sgd(COSINE, clock=js.DecayByTokens(total_tokens=9)))
    assert (updates["bias"].dtype, jax.jit(js.learning_rate)(state).dtype) == (
        jnp.float32,
        jnp.float64,
    )


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("part", range(4))
@pytest.mark.slow
def test_every_class_can_be_held_in_the_state(part):
    """One optimizer holds a quarter of the classes, because each optimizer costs a compile."""
    rate, *others = list(ORDINARY.values())[part::4]
    arguments = {type(schedule).__name__: schedule for schedule in others}
    optimizer = js.scheduled(lambda rate, **_: optax.sgd(rate), rate, **arguments)
    state = js.resume(optimizer.init(PARAMS), rate, **arguments)
    state = js.reschedule(state, rate, **arguments)
    for step in range(30):
        (applied,), state = run(optimizer, 1, state)
        values = js.hyperparameters(state) | {"learning_rate": applied}
        for name, schedule in (arguments | {"learning_rate": rate}).items():
            np.testing.assert_allclose(values[name], schedule(float(step)), rtol=1e-6, err_msg=name)


@pytest.mark.usefixtures("strict", "x64")
@pytest.mark.parametrize(
    "cls", [js.Piecewise, js.ByExamples, js.Repeat, js.OneCycle, js.CosineRestarts, js.Noam]
)
@pytest.mark.slow
def test_steering_keeps_float64(cls):
    schedule = ORDINARY[cls]
    first, second = (reference.values(js.to_config(schedule), [step])[0] for step in (0, 17))
    state = js.reschedule(js.resume(sgd(schedule).init(0.0), schedule), schedule)
    assert float(js.learning_rate(state)) == pytest.approx(first, rel=1e-12)
    state = js.cool_down(js.set_progress(state, steps=17), steps=4, end_value="50%")
    state = js.cool_down(js.set_progress(state, steps=19), steps=3)
    _, state = jax.jit(sgd(schedule).update)(1.0, js.set_progress(state, steps=20))
    assert float(js.learning_rate(state)) == pytest.approx(second * 3 / 4 * 2 / 3, rel=1e-12)


@pytest.mark.usefixtures("strict", "x64")
def test_a_decay_by_tokens_keeps_float64():
    schedule = js.WarmupLinear(peak_value=0.3, warmup_steps=0, total_steps=10)
    optimizer = sgd(schedule, clock=js.DecayByTokens(total_tokens=70))
    state = js.set_progress(optimizer.init(0.0), steps=1, tokens=10)
    _, state = jax.jit(optimizer.update)(1.0, js.consume(state, 0))
    assert float(js.learning_rate(state)) == pytest.approx(0.3 * 6 / 7, rel=1e-12)


def test_schedule_free_optimizers_get_one_rate_for_the_step_and_the_average():
    _, state = train(js.scheduled(optax.contrib.schedule_free_adamw, js.Constant(0.1)))
    _, plain = train(optax.contrib.schedule_free_adamw(0.1))
    chex.assert_trees_all_close(state.inner_state, plain, rtol=1e-6)


def test_gradients_reach_the_schedule():
    def moved(peak):
        optimizer = js.scheduled(optax.sgd, js.WarmupConstant(peak_value=peak))
        return -train(optimizer, {"x": 1.0})[0]["x"][0]

    assert jax.jit(jax.grad(moved))(0.1) == pytest.approx(np.sin(1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda optimizer: optimizer,
        lambda optimizer: optax.chain(optax.clip(9), optimizer),
        lambda optimizer: optax.apply_if_finite(optimizer, 3),
    ],
)
def test_the_reported_rate_is_the_applied_one(wrap):
    optimizer = wrap(sgd(LINEAR))
    assert js.learning_rate(optimizer.init(PARAMS)) == 1
    rates, state = run(optimizer, 2)
    assert rates[-1] == js.learning_rate(state) == jax.jit(js.learning_rate)(state) == 0.75
    assert js.learning_rates(state) == {"default": 0.75}
    assert js.progress(state) == (2, 0)


def test_micro_batches_and_rejected_updates_do_not_move_the_clock():
    rates, state = run(optax.MultiSteps(sgd(LINEAR), 4), 11)
    assert (rates[7], js.learning_rate(state), js.progress(state).steps) == (0.75, 0.75, 2)

    guarded = optax.apply_if_finite(sgd(LINEAR), 3)
    _, state = guarded.update(optax.tree.full_like(ONES, jnp.nan), run(guarded, 2)[1])
    assert (js.learning_rate(state), js.progress(state).steps) == (0.75, 2)


def test_one_rate_for_each_label():
    groups = {"slow": sgd(LINEAR), "fast": sgd(2 * LINEAR), "frozen": optax.set_to_zero()}
    optimizer = optax.partition(groups, {"kernel": "slow", "bias": "fast"})
    rates, state = run(optimizer, 2, tokens=5)
    assert js.learning_rates({"opt": state}) == {"slow": 0.75, "fast": rates[-1]}
    assert js.progress(state, "fast") == js.progress(state, "slow") == (2, 10)
    changed = js.reschedule(state, js.Constant(1), group="fast")
    assert run(optimizer, 2, changed)[0] == [1, 1]
    with pytest.raises(ValueError, match=r"several groups \('fast', 'slow'\)"):
        js.learning_rate(state)
    with pytest.raises(ValueError, match="Did you mean 'fast'"):
        js.progress(state, "fats")


def test_groups_without_labels_go_by_their_path():
    state = {"critic": sgd(LINEAR).init(PARAMS), "actor": sgd(2 * LINEAR).init(PARAMS)}
    assert js.learning_rates(state) == {"critic": 1, "actor": 2}


def test_inside_vmap_and_scan_with_a_mixed_batch():
    def rates(schedule):
        optimizer = js.scheduled(optax.sgd, schedule, clock=js.DecayByTokens(total_tokens=40))

        def step(state, _):
            _, state = optimizer.update(ONES, js.consume(state, 10))
            return state, js.learning_rate(state)

        return jax.lax.scan(step, optimizer.init(PARAMS), length=3)

    states, seen = jax.jit(jax.vmap(rates))(js.stack([LINEAR, COSINE]))
    np.testing.assert_allclose(seen, js.evaluate(js.stack([LINEAR, COSINE]), range(3)), rtol=1e-6)
    assert js.progress(states) == ([3, 3], [30, 30])


def test_flax_train_state():
    state = train_state.TrainState.create(
        apply_fn=None, params=PARAMS, tx=sgd(LINEAR, clock="tokens")
    )
    step = jax.jit(lambda state: js.consume(state, 1).apply_gradients(grads=ONES))
    assert js.learning_rate(step(step(state)).opt_state) == 0.75


def nnx_run(optimizer):
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    return model, nnx.Optimizer(model, optimizer, wrt=nnx.Param)


def test_the_state_of_an_nnx_optimizer_is_copied_like_any_other():
    _, optimizer = nnx_run(sgd(LINEAR))
    moved = js.set_progress(optimizer.opt_state, steps=2)
    assert (js.progress(optimizer).steps, js.progress(moved).steps) == (0, 2)
    nnx.update(optimizer.opt_state, nnx.state(moved))
    assert js.progress(optimizer).steps == 2
    optimizer.opt_state = js.set_progress(moved, steps=3)
    assert js.progress(optimizer).steps == 3


@pytest.mark.parametrize("mode", ["graph", "tree", "no graph updates", "cached"])
def test_helpers_change_an_nnx_optimizer_in_place(mode):
    model, optimizer = nnx_run(optax.chain(optax.clip(9), sgd(LINEAR, clock="tokens")))
    options = {"tree": {"graph": False}, "no graph updates": {"graph_updates": False}}
    traces = []

    @nnx.jit(**options.get(mode, {}))
    def step(model, optimizer):
        traces.append(1)
        assert js.consume(optimizer, 1) is optimizer
        optimizer.update(model, jax.tree.map(jnp.ones_like, nnx.state(model)))
        return js.learning_rate(optimizer)

    bind = nnx.cached_partial if mode == "cached" else functools.partial
    bound = bind(step, model, optimizer)
    assert js.resume(optimizer, LINEAR) is optimizer
    assert [bound() for _ in range(2)] == [1, 0.75]
    js.reschedule({"held": optimizer}, LINEAR.replace(peak_value=0.5, end_value=0.5))
    assert bound() == 0.5
    js.cool_down(optimizer, tokens=2)
    assert [bound() for _ in range(2)] == [0.5, 0.25]
    assert (model.bias[0], js.progress(optimizer), len(traces)) == (-3, (5, 5), 1)
    js.reschedule(optimizer, js.Constant(0))  # another class
    assert bind(step, model, optimizer)() == 0


def test_an_nnx_optimizer_is_restored_in_place(tmp_path):
    _, saved = nnx_run(sgd(LINEAR))
    js.reschedule(saved, js.Constant(1))
    model, optimizer = nnx_run(sgd(LINEAR))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path := tmp_path / "saved", nnx.state(saved))
        checkpointer.wait_until_finished()
        assert js.template(optimizer, checkpointer.metadata(path)) is optimizer
        nnx.update(optimizer, checkpointer.restore(path, nnx.state(optimizer)))
    js.resume(optimizer, LINEAR)
    for _ in range(2):
        optimizer.update(model, nnx.state(model))
    assert js.learning_rate(optimizer) == 1


@pytest.mark.parametrize(
    ("factory", "kwargs", "name"),
    [
        (optax.inject_hyperparams(optax.sgd), {}, "learning_rate"),
        (optax.rprop, {}, "learning_rate"),
        (optax.contrib.schedule_free_adamw, {"b1": js.Constant(0.9)}, "b1"),
    ],
)
def test_an_optimizer_that_would_freeze_the_value_is_refused(factory, kwargs, name):
    with pytest.raises(TypeError, match=f"keeps its first {name}"):
        js.scheduled(factory, LINEAR, **kwargs).init(PARAMS)


def test_optax_can_tell_which_parts_of_the_state_follow_the_parameters():
    optimizer = js.scheduled(optax.adam, LINEAR)
    state = optax.tree.map_params(optimizer, lambda moment: moment + 1, optimizer.init(PARAMS))
    assert (state.inner_state[0].mu["bias"][0], js.learning_rate(state)) == (1, 1)


def test_plain_functions_run_but_cannot_be_swapped_in():
    rates, state = run(sgd(optax.linear_schedule(1, 0, 4)), 2)
    assert rates == [1, 0.75]
    with pytest.raises(TypeError, match="holds a plain function"):
        js.reschedule(state, lambda step: 0.5)
    with pytest.warns(UserWarning, match="from 0.75 to 3"):
        js.reschedule(state, js.Constant(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.scheduled(optax.sgd(0.1), LINEAR), r"not optax.adamw\(...\)"),
        (lambda: sgd(0.1), "use Constant"),
        (lambda: sgd(LINEAR, learning_rate=1), "given twice"),
        (lambda: sgd(LINEAR, clock="token"), "Did you mean 'tokens'"),
        (lambda: sgd(js.stack([LINEAR] * 2)), "batch of 2.*vmap"),
        (lambda: sgd(LINEAR, momentum=js.stack([LINEAR] * 2)), "batch of 2.*vmap"),
        (lambda: sgd(js.Noam(d_model=8), clock=js.DecayByTokens(total_tokens=9)), "Noam lacks"),
        (lambda: js.DecayByTokens(total_tokens=0), "above 0"),
        (lambda: js.learning_rate(optax.sgd(LINEAR).init(PARAMS)), "no scheduled optimizer"),
        (lambda: js.consume(optax.sgd(LINEAR).init(PARAMS), 1), "no scheduled optimizer"),
        (lambda: jax.jit(js.progress)(sgd(LINEAR).init(PARAMS)), "outside jit"),
        (
            lambda: run(sgd(LINEAR), 1, optax.tree.cast(sgd(LINEAR).init(PARAMS), "bfloat16")),
            "cast",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
