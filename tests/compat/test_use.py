"""What the constructors build and refuse, and how that behaves under JAX and optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js
from jaxsched.compat import optax as compat

STEPS = np.arange(40)
DECAY = js.ExponentialDecay(peak_value=1, decay_steps=10, decay_rate=0.5)
COSINE = js.WarmupCosine(peak_value=1, warmup_steps=5, total_steps=30)


@pytest.mark.parametrize(
    ("built", "plain"),
    [
        (compat.linear_schedule(1, -1, 10), js.Ramp(init_value=1, end_value=-1, steps=10)),
        (compat.linear_schedule(1, 0, -1), js.Constant(1)),
        (compat.exponential_decay(1, 10, 0, end_value=2), js.Constant(1)),
        (compat.exponential_decay(1, 10, 0.5, end_value=0.1), DECAY.replace(min_value=0.1)),
        (compat.warmup_exponential_decay_schedule(0, 1, 5, 10, 0.5), DECAY.replace(warmup_steps=5)),
        (compat.warmup_cosine_decay_schedule(0, jnp.float32(1), np.uint8(5), 30), COSINE),
        (compat.warmup_cosine_decay_schedule(0, -1, 5, 30), -COSINE),
        (
            compat.join_schedules(iter([COSINE, DECAY]), [30, 99]),
            js.Join([COSINE, DECAY], boundaries=[30]),
        ),
        (
            compat.piecewise_constant_schedule(1, {8: 0.5, 4: 0.5}),
            js.Piecewise(init_value=1, boundaries=[4, 8], values=[0.5, 0.25]),
        ),
    ],
    ids=lambda schedule: type(schedule).__name__,
)
def test_builds_the_plainest_schedule(built, plain):
    assert built == plain


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("cosine_decay_schedule", (1, 0), "positive decay_steps"),
        ("warmup_cosine_decay_schedule", (0, 1, 10, 10), "includes the warmup"),
        ("linear_onecycle_schedule", (0, 1), "linear onecycle"),
        ("cosine_onecycle_schedule", (-1, 1), "cosine onecycle"),
        ("cosine_onecycle_schedule", (10, 1, 0.3, -2), "div_factor=-2"),
        ("piecewise_constant_schedule", (1, {5: -1}), r"scales\[5\]=-1 is negative"),
        ("piecewise_interpolate_schedule", ("linear", 1, {5: -1}), "is negative"),
        ("piecewise_interpolate_schedule", ("step", 1), "'step' is not an option"),
    ],
)
def test_refuses_what_optax_refuses(name, arguments, error):
    with pytest.raises(ValueError, match=r"requires positive|non-positive|expects|must be"):
        getattr(optax.schedules, name)(*arguments)
    with pytest.raises(ValueError, match=f"{name}.*{error}"):
        getattr(compat, name)(*arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("linear_schedule", (0, 1, 0.1), ValueError, "transition_steps=0.1 .* ratio"),
        ("linear_schedule", (0, np.nan, 10), ValueError, "end_value=nan is not finite"),
        ("linear_schedule", (0, 1), TypeError, "missing .*transition_steps"),
        ("constant_schedule", (np.ones(3),), TypeError, "not a single number"),
        ("polynomial_schedule", (1, 0, -1, 10), ValueError, "power=-1 is negative"),
        ("exponential_decay", (1, 10, -0.5), ValueError, "decay_rate=-0.5 is negative"),
        ("linear_onecycle_schedule", (100, 1, 0.9), ValueError, "pct_start <= pct_final <= 1"),
        ("cosine_onecycle_schedule", (100, 1, 30), ValueError, "pct_start=30"),
        ("piecewise_constant_schedule", (1, [(5, 0.1)]), TypeError, "is not a dict"),
        ("sgdr_schedule", ([],), ValueError, "is empty"),
    ],
)
def test_refuses_more_than_optax(name, arguments, error, message):
    with pytest.raises(error, match=f"{name}: .*{message}"):
        getattr(compat, name)(*arguments)


@pytest.mark.parametrize(
    ("build", "good", "bad"),
    [
        (lambda x: compat.cosine_decay_schedule(1, x), 10, 0),
        (lambda x: compat.warmup_cosine_decay_schedule(0, 1, 10, x, exponent=2), 11, 10),
        (lambda x: compat.cosine_onecycle_schedule(10, 1, x), 0.5, 1.5),
        (lambda x: compat.linear_onecycle_schedule(10, 1, div_factor=x), 2, -2),
        (lambda x: compat.piecewise_constant_schedule(1, {0: x}), 2, -2),
        (lambda x: compat.exponential_decay(1, 10, x, end_value=0.1), 0.5, -0.5),
    ],
)
def test_a_traced_setting_that_would_be_refused_gives_nan(build, good, bad):
    rows = jax.jit(jax.vmap(lambda x: build(x)(STEPS)))(jnp.array([good, bad]))
    assert np.isnan(rows).mean(axis=1).tolist() == [0, 1]


def test_fallbacks_hold_row_by_row_in_a_batch():
    batch = jax.vmap(lambda steps: compat.linear_schedule(1, 0, steps))(jnp.array([-1, 0, 4]))
    assert js.evaluate(batch, [0, 2, 10**12]).tolist() == [[1, 1, 1], [1, 1, 1], [1, 0.5, 0]]
    assert all(js.from_config(js.to_config(item)) == item for item in js.unstack(batch))


@pytest.mark.parametrize("name", ["exponential_decay", "warmup_cosine_decay_schedule"])
def test_gradients_match_differences_of_optax(name, x64):
    numbers = {
        "exponential_decay": [-0.5, 10.5, 0.7, 3.5],
        "warmup_cosine_decay_schedule": [0.1, 0.9, 4.5, 30.5, -0.2, 1.5],
    }[name]

    def total(module, numbers):
        return getattr(module, name)(*numbers)(STEPS).sum()

    differences = [
        (total(optax, numbers + nudge) - total(optax, numbers - nudge)) / 2e-6
        for nudge in 1e-6 * np.eye(len(numbers))
    ]
    gradients = jax.jit(jax.grad(lambda numbers: total(compat, numbers)))(numbers)
    np.testing.assert_allclose(gradients, differences, rtol=1e-6)


@pytest.mark.parametrize("traced", [False, True])
def test_cycles_may_add_up_to_more_than_int32(traced):
    def restarts(length):
        cycle = {"init_value": 0, "warmup_steps": 0, "decay_steps": length}
        return compat.sgdr_schedule(cycle | {"peak_value": peak} for peak in (1, 2, 3))

    schedule = (jax.jit(restarts) if traced else restarts)(2_000_000_001)
    np.testing.assert_allclose(schedule([0, 2e9 + 1, 5e9]), [1, 2, 1.5], rtol=1e-6)


def test_traced_integer_values_are_multiplied_without_overflow():
    scaled = jax.jit(lambda value: compat.cosine_decay_schedule(value, 10, alpha=value)(10))
    assert scaled(jnp.int32(2**20)) == 2.0**40


def test_traced_int32_counts_mix_with_larger_ones():
    cosine = jax.jit(lambda warmup: compat.warmup_cosine_decay_schedule(0, 1, warmup, 10**10)(5e9))
    cycle = jax.jit(lambda share: compat.cosine_onecycle_schedule(10**10, 1, share)(5e9))
    np.testing.assert_allclose([cosine(10), cycle(0.5)], [0.5, 1], rtol=1e-6)


@pytest.mark.parametrize(("share", "steps_late"), [(0.3, {0}), (0.85, {0}), (0.7, {0, 1})])
def test_where_a_traced_onecycle_turns(share, steps_late):
    lengths = np.arange(1, 100_001)
    turn = jax.vmap(lambda length: compat.cosine_onecycle_schedule(length, 1, share).warmup_steps)
    assert set(np.asarray(jax.jit(turn)(lengths)) - np.floor(share * lengths)) == steps_late


def test_drives_an_optimizer_as_optax_does():
    def updates(module):
        rate = module.warmup_exponential_decay_schedule(0, -0.1, 2, 3, 0.5)
        decay = optax.inject_hyperparams(optax.trace)(decay=module.linear_schedule(0.5, 0.9, 4))
        optimizer = optax.chain(decay, optax.scale_by_schedule(rate))
        gradients = jnp.ones(8)

        def step(state, gradient):
            return optimizer.update(gradient, state)[::-1]

        return jax.lax.scan(step, optimizer.init(gradients[0]), gradients)[1]

    np.testing.assert_allclose(updates(compat), updates(optax), rtol=1e-6)
