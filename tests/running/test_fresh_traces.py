"""Each call sees the functions as they are now, and compiles only if they have changed."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js
from jaxsched._running.tracing import Fingerprint, TraceScope, trace

RUNS = js.grid(js.Constant(0), value=[1, 2])


@contextlib.contextmanager
def compiles():
    seen = []

    def listen(event, *_, **__):
        seen.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("kind", ["sweep", "study", "mesh"])
def test_a_global_that_is_read_in_a_jitted_scan_body(kind):
    settings = {"scale": 1.0}

    def body(total, rate):
        return total + settings["scale"] * jax.nn.relu(rate), None

    @jax.jit
    def add(total, rate):
        return jax.lax.scan(body, total, rate[None])[0]

    def train(schedule):
        return add(0.0, schedule(0))

    def step(total, rate, _):
        return add(total, rate)

    def run():
        if kind == "sweep":
            return js.sweep(train, RUNS).tolist()
        mesh = jax.make_mesh((2,), ("x",)) if kind == "mesh" else None
        return js.study(jnp.zeros_like, step, abs, RUNS, steps=1, mesh=mesh).final.tolist()

    one = np.ones((), np.float32)
    with compiles() as first:
        assert (run(), add(one, one)) == ([1, 2], 2)
    with compiles() as second:
        assert (run(), add(one, one)) == ([1, 2], 2)
    assert first
    assert not second
    settings["scale"] = 10.0
    assert run() == [10, 20]


def test_a_repeated_sweep_has_its_own_data_and_makes_each_side_effect_once():
    seen = []

    def logged(x):
        jax.debug.callback(lambda x: seen.append(int(x)), x)
        return x

    for data in ([1, 2], [3, 4], [5, 6, 7, 8], [1.5, 2.5]):
        assert js.sweep(jnp.negative, np.array(data)).tolist() == [-x for x in data]
    for data in ([1, 2], [3, 4]):
        js.sweep(logged, np.array(data))
    jax.effects_barrier()
    assert sorted(seen) == [1, 2, 3, 4]


def test_programs_that_differ_in_any_way_have_different_digests():
    table = np.zeros(10_000, np.float32)
    functions = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: {"a": x - y},
        lambda x, y: {"b": x - y},
        lambda x, y: x + 1e-9,
        lambda x, y: x + 2e-9,
        lambda x, y: x**2,
        lambda x, y: x**3,
        lambda x, y: x.astype(jnp.bfloat16),
        lambda x, y: x.astype(jnp.float16),
        lambda x, y: x.sum(0),
        lambda x, y: x.sum(1),
        lambda x, y: x.sum() + table,
        lambda x, y: x.sum() + np.float32(np.arange(10_000) == 5432),
        lambda x, y: jnp.dot(x, y),
        lambda x, y: jax.lax.dot(x, y, preferred_element_type=jnp.bfloat16),
        lambda x, y: jax.lax.dot(x, y, preferred_element_type=jnp.float16),
        lambda x, y: jnp.dot(x, y, precision="highest"),
        lambda x, y: jax.lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
        lambda x, y: jax.lax.cond(x[0, 0] > 0, jnp.cos, jnp.sin, x),
        lambda x, y: x.at[0].add(y[0]),
        lambda x, y: x.at[0].mul(y[0]),
        lambda x, y: jax.grad(lambda x: jax.checkpoint(jax.nn.softplus)(x).sum())(x),
    ]

    def digests():
        with TraceScope().entered():
            return [Fingerprint.of(trace(f, np.eye(2), np.eye(2))) for f in functions]

    first = digests()
    assert len({fingerprint.digest for fingerprint in first}) == len(functions)
    assert first == digests()


def test_code_behind_custom_rules_is_part_of_the_digest():
    scale = [1.0]

    def scaled(x):
        return scale[0] * x

    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, gradient: (scaled(gradient),))
    functions = [
        jax.grad(jax.jit(jax.checkpoint(identity))),
        lambda x: jax.lax.custom_root(scaled, x, lambda f, x: f(x), lambda _, y: y),
    ]

    def digests():
        with TraceScope().entered():
            return {Fingerprint.of(trace(f, 1.0)).digest for f in functions}

    first = digests()
    assert first == digests()
    scale[0] = 2.0
    assert not first & digests()
