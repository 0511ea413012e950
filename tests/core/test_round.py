"""`round(schedule)`, for counts that follow a schedule."""

import pickle

import jax
import jax.numpy as jnp
import optax

import jaxsched as js

GROWING = js.Piecewise(init_value=1, boundaries=[2], values=[3])


def test_values_are_the_nearest_int32(x64):
    rounded = round(js.Ramp(init_value=-1, end_value=2, steps=10))
    assert rounded(range(11)).tolist() == [-1, -1, 0, 0, 0, 0, 1, 1, 1, 2, 2]
    assert rounded(3).dtype == jnp.int32


def test_it_is_data_like_its_schedule():
    assert pickle.loads(pickle.dumps(round(GROWING)))(2) == 3
    batch = round(js.grid(GROWING, init_value=[1, 2]))
    assert jax.jit(jax.vmap(lambda rounded: rounded(0)))(batch).tolist() == [1, 2]


def test_it_sets_the_accumulation_of_multi_steps():
    optimizer = optax.MultiSteps(optax.sgd(1.0), round(GROWING))
    update, state, applied = jax.jit(optimizer.update), optimizer.init(0.0), []
    for _ in range(8):
        change, state = update(1.0, state)
        applied.append(-float(change))
    assert applied == [1, 1, 0, 0, 1, 0, 0, 1]
