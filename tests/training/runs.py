"""Small runs that the training tests share."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsched as js

PARAMS = {"kernel": jnp.linspace(-1, 1, 12).reshape(3, 4), "bias": jnp.ones(4)}
ONES = jax.tree.map(jnp.ones_like, PARAMS)
LINEAR = js.WarmupLinear(peak_value=1, total_steps=4)
STABLE = js.WarmupStableDecay(peak_value=1, total_steps=1000, decay_steps=100)
COOLING = STABLE.replace(total_steps=6, decay_steps=4)


def sgd(schedule, **kwargs):
    return js.scheduled(optax.sgd, schedule, **kwargs)


def run(optimizer, count, state=None, tokens=None):
    """The rates that plain SGD really applied in `count` updates, and the state after them."""

    @jax.jit
    def step(state):
        state = state if tokens is None else js.consume(state, tokens)
        return optimizer.update(ONES, state, PARAMS)

    state, rates = optimizer.init(PARAMS) if state is None else state, []
    for _ in range(count):
        updates, state = step(state)
        rates.append(-float(np.ravel(updates["bias"])[0]))
    return rates, state
