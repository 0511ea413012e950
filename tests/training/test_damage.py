"""What trainers do to optimizer states either changes no rate, or is named."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from jax.flatten_util import ravel_pytree

import jaxsched as js
from tests.training.runs import LINEAR, ONES, PARAMS, averaged, run, sgd

COSINE = js.WarmupCosine(peak_value=3e-4, warmup_steps=1, total_steps=131_070)
B2 = js.Constant(0.999)


def cooled():
    state = js.cool_down(run(sgd(COSINE), 1)[1], steps=2, end_value="10%")
    return run(sgd(COSINE), 2, state)[1]


def on_floats(change):
    def apply(state):
        return jax.tree.map(
            lambda x: change(x) if jnp.issubdtype(x.dtype, jnp.floating) else x, state
        )

    return apply


def mean_of_eight(leaf):
    return jax.vmap(lambda x: jax.lax.pmean(x, "i"), axis_name="i")(jnp.stack([leaf] * 8))[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(jnp.bfloat16).astype(jnp.float32),
        lambda x: x.astype(jnp.float16),
        lambda x: x * jnp.nan,
        mean_of_eight,
    ],
)
def test_the_float_leaves_hold_nothing_that_matters(change):
    state = on_floats(change)(cooled())
    assert js.learning_rate(state) == js.learning_rate(cooled())
    assert run(sgd(COSINE), 2, state)[0] == pytest.approx([3e-5, 3e-5], rel=1e-6)


def test_a_state_stored_in_16_bits_keeps_its_schedules():
    state = js.scheduled(optax.adam, COSINE, b2=B2).init(PARAMS)
    state = on_floats(lambda x: x.astype(jnp.bfloat16))(state)
    kept = js.resume(state, LINEAR, b2=js.Constant(0.5), policy="checkpoint")
    assert js.in_force(kept) == {"learning_rate": COSINE, "b2": B2}


def ravel_and_back(state):
    flat, unravel = ravel_pytree(state)
    return unravel(flat)


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        (ravel_and_back, "ravel_pytree"),
        (optax.tree.zeros_like, "zeroed"),
        (lambda state: optax.tree.add(state, state), "a sum"),
    ],
)
def test_other_damage_stops_the_run_and_is_named(damage, name):
    state = damage(cooled())
    rates, later = run(sgd(COSINE), 2, state, tokens=1)
    assert np.isnan([*rates, jax.jit(js.learning_rate)(state)]).all()
    for use in (js.learning_rate, js.progress, lambda s: sgd(COSINE).update(ONES, s)):
        for damaged in (state, later):
            with pytest.raises(ValueError, match=f"damaged.*{name}"):
                use(damaged)


def test_averaged_checkpoints_stop_the_run_and_are_named():
    optimizer = sgd(COSINE.replace(total_steps=1e10), clock="tokens")
    early = js.set_progress(optimizer.init(PARAMS), steps=2, tokens=4e9)
    late = js.set_progress(early, steps=4, tokens=5e9)
    for other in (late, js.cool_down(early, tokens=10), js.consume(early, 2)):
        rates, later = run(optimizer, 2, averaged(early, other), tokens=1)
        assert np.isnan(rates).all()
        for damaged in (averaged(early, other), later):
            with pytest.raises(ValueError, match=r"damaged.*average"):
                js.progress(damaged)
    assert js.progress(averaged(late, late, late)) == (4, 5e9)


def test_a_change_to_any_one_word_is_named():
    state = jax.device_get(cooled())

    def altered(at):
        words = state.counters.copy()
        words[at] ^= 2
        return state._replace(counters=words)

    for at in np.ndindex(state.counters.shape):
        with pytest.raises(ValueError, match="damaged"):
            js.progress(altered(at))
    steps = altered((1, 2))  # neither an update nor a traced helper covers it up
    for later in (
        run(sgd(COSINE), 1, steps, tokens=1)[1],
        jax.jit(lambda state: js.set_progress(state, tokens=1))(steps),
    ):
        with pytest.raises(ValueError, match="damaged"):
            js.progress(later)


def test_averaged_integers_are_refused_while_tracing():
    with pytest.raises(ValueError, match=r"damaged.*averaged"):
        run(sgd(COSINE), 1, jax.tree.map(mean_of_eight, cooled()))


def test_any_schedule_can_be_saved_without_ocdbt(tmp_path):
    long = js.Join([js.Cooldown(COSINE, start_step=5, steps=5)] * 12, boundaries=range(1, 12))
    optimizer = js.scheduled(optax.adamw, COSINE, weight_decay=long)
    state = js.reschedule(optimizer.init(PARAMS), 2 * long)
    with ocp.Checkpointer(ocp.StandardCheckpointHandler(use_ocdbt=False)) as checkpointer:
        checkpointer.save(tmp_path / "saved", state)
        target = js.template(optimizer.init(PARAMS), checkpointer.metadata(tmp_path / "saved"))
        restored = checkpointer.restore(tmp_path / "saved", target)
    assert js.in_force(restored) == {"learning_rate": 2 * long, "weight_decay": long}


@pytest.mark.parametrize("saved_with_x64", [False, True])
def test_the_layout_does_not_depend_on_x64(saved_with_x64):
    with jax.enable_x64(saved_with_x64):
        state = jax.device_get(
            js.reschedule(run(sgd(LINEAR), 1)[1], LINEAR.replace(end_value=0.01))
        )
    with jax.enable_x64(not saved_with_x64):
        state = jax.lax.fori_loop(0, 4, lambda _, s: sgd(LINEAR).update(1.0, s)[1], state)
        assert js.learning_rate(state) == jnp.array(0.01)


def test_a_step_that_was_compiled_in_float32_does_not_hinder_x64():
    optimizer = sgd(LINEAR)
    step = jax.jit(lambda: optimizer.update(1.0, js.reschedule(optimizer.init(0.0), LINEAR)))
    step()
    with jax.enable_x64():
        state = js.reschedule(optimizer.init(0.0), LINEAR.replace(peak_value=0.999))
        assert js.learning_rate(state) == jnp.float64(0.999)


@pytest.mark.slow
def test_gradients_flow_through_the_state():
    optimizer = sgd(js.Constant(1))

    def last_rate(peak, end):
        state = js.reschedule(optimizer.init(0.0), js.Constant(peak))
        state = js.cool_down(state, steps=4, end_value=end)
        state, _ = jax.lax.scan(lambda s, _: optimizer.update(1.0, s)[::-1], state, length=2)
        return js.learning_rate(state)

    assert jax.jit(jax.grad(last_rate, (0, 1)))(1.0, 0.25) == (0.75, 0.25)
