"""A user's formula is as exact as a built-in one, written in plain jax.numpy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js

pytestmark = pytest.mark.accuracy

EDGE = 10**8 + 1
SWITCH = js.Join([js.Constant(1), js.Constant(2)], boundaries=[EDGE])
STEPS = [0, 5, *range(EDGE - 6, EDGE + 13), *range(2 * EDGE - 2, 2 * EDGE + 3), 2**31 - 9]


@jax.jit
def remainder(step, count):
    """A user's function that is named like one of JAX's."""
    return count - step


def switch(step):
    return 2 if step >= EDGE else 1


# Each formula in JAX, and in Python's exact integers.
FORMULAS = {
    "child": (lambda s, x: s.inner(x), switch),
    "delayed": (lambda s, x: s.inner(x - s.delay), lambda x: switch(x - 7)),
    "early": (lambda s, x: s.inner(x + 3), lambda x: switch(x + 3)),
    "doubled": (lambda s, x: x >= 2 * s.edge, lambda x: x >= 2 * EDGE),
    "clipped": (lambda s, x: s.inner(jnp.clip(x, 0, s.edge - 1)), lambda x: 1),
    "stairs": (lambda s, x: x // s.edge, lambda x: x // EDGE),
    "floor": (lambda s, x: jnp.floor(x / s.edge), lambda x: x // EDGE),
    "ceil": (lambda s, x: jnp.ceil(x / s.edge), lambda x: -(-x // EDGE)),
    "cycle": (lambda s, x: x % s.delay, lambda x: x % 7),
    "signed cycle": (lambda s, x: (x - s.edge) % s.delay, lambda x: (x - EDGE) % 7),
    "negative period": (lambda s, x: jnp.minimum(x, 9) % -2, lambda x: min(x, 9) % -2),
    "integer": (lambda s, x: x.astype(jnp.int32) % 2, lambda x: x % 2),
    "negative integer": (
        lambda s, x: (jnp.minimum(x, 9) - 9.5).astype(jnp.int32),
        lambda x: int(min(x, 9) - 9.5),
    ),
    "equal": (lambda s, x: x == s.edge, lambda x: x == EDGE),
    "far apart": (lambda s, x: s.delay - x < 20 * s.edge, lambda x: True),
    "count passed": (lambda s, x: jnp.sum(x >= s.marks), lambda x: (x >= EDGE) + (x >= EDGE + 2)),
    "search": (
        lambda s, x: jnp.searchsorted(s.marks, x, side="right"),
        lambda x: (x >= EDGE) + (x >= EDGE + 2),
    ),
    "take": (lambda s, x: x >= jnp.take(s.marks, jnp.int32(1)), lambda x: x >= EDGE + 2),
    "cond": (lambda s, x: jax.lax.cond(x > 0, s.inner, s.inner, x), switch),
    "child's field": (lambda s, x: x >= s.inner.boundaries[0], lambda x: x >= EDGE),
    "built inside": (
        lambda s, x: s.inner.replace(boundaries=[s.edge + 1])(x),
        lambda x: switch(x - 1),
    ),
    "filler": (
        lambda s, x: jnp.array([8]).at[x.astype(int)].get(mode="fill", fill_value=3),
        lambda x: 3 if x else 8,
    ),
    "infinite": (lambda s, x: jnp.where(x < s.edge, x, jnp.inf) == jnp.inf, lambda x: x >= EDGE),
    "endless period": (lambda s, x: jnp.minimum(x, 9) % jnp.inf, lambda x: min(x, 9)),
    "gradient": (
        lambda s, x: jax.grad(lambda y: (y % s.delay) ** 2)(jnp.minimum(x, 9)),
        lambda x: 2 * (min(x, 9) % 7),
    ),
    "mapped": (
        lambda s, x: jax.vmap(lambda d: (jnp.minimum(x, 9) + d) % jnp.array([3.0, 5]))(
            jnp.arange(3.0)
        ).sum(),
        lambda x: sum((min(x, 9) + d) % period for d in range(3) for period in (3, 5)),
    ),
    "own function": (lambda s, x: remainder(x, s.edge) > 0, lambda x: x < EDGE),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_steps_and_counts_are_exact(name):
    ours, exact = FORMULAS[name]

    class Probe(js.Schedule):
        inner: js.Schedule = SWITCH
        edge: js.Count = EDGE
        delay: js.Count = 7
        marks: js.Boundaries = (EDGE, EDGE + 2)

        def formula(self, step):
            return ours(self, step)

    expected = [float(exact(step)) for step in STEPS]
    assert Probe()(STEPS).tolist() == expected
    with jax.disable_jit():
        assert jax.vmap(Probe())(jnp.array(STEPS)).tolist() == expected


@pytest.mark.parametrize(
    ("annotation", "rate"), [(js.Rate, 0.99999), (js.Rate, 0.9999912345), (js.Value, 0.99999)]
)
def test_large_powers_are_accurate(annotation, rate):
    class Power(js.Schedule):
        factor: annotation

        def formula(self, step):
            return self.factor**step

    steps = np.array([0, 1, 1e3, 1e6])
    np.testing.assert_allclose(Power(factor=rate)(steps), rate**steps, rtol=3e-6)
    assert Power(factor=0.5)(3) == 0.125
    slope = jax.grad(lambda factor: Power(factor=factor)(1000))(rate)
    assert slope == pytest.approx(1000 * rate**999, rel=1e-4)


def test_small_numbers_beside_the_step_keep_their_digits():
    class Tiny(js.Schedule):
        def formula(self, step):
            return (jnp.where(step < 1, step, 0) - 1e-9) + 3e-9

    assert Tiny()(0) == pytest.approx(2e-9, rel=1e-6)


def test_nan_is_never_hidden():
    class Broken(js.Schedule):
        below: js.SignedValue

        def formula(self, step):
            return jnp.maximum(step, jnp.sqrt(self.below)) - 1

    assert math.isnan(Broken(below=-1)(5))


def test_exact_inside_shard_map():
    mesh, split = jax.make_mesh((2,), ("x",)), jax.P("x")
    table = js.Piecewise(init_value=1, boundaries=[EDGE], values=[2])
    steps = jax.device_put(jnp.array([EDGE - 1, EDGE]), jax.NamedSharding(mesh, split))
    mapped = jax.shard_map(SWITCH * table, mesh=mesh, in_specs=split, out_specs=split)
    assert mapped(steps).tolist() == [1, 4]
