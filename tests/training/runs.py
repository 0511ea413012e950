"""Small runs that the training tests share."""

import functools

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


@functools.cache
def scheduled(factory, schedule, **kwargs):
    """The same optimizer for the same arguments, so that tests share its compiled update."""
    return js.scheduled(factory, schedule, **kwargs)


def sgd(schedule, clock="steps", **kwargs):
    return scheduled(optax.sgd, schedule, clock=clock, **kwargs)


@functools.partial(jax.jit, static_argnums=0)  # so that an optimizer's runs share a compile
def update(optimizer, state):
    return optimizer.update(ONES, state, PARAMS)


def run(optimizer, count, state=None, tokens=None):
    """The rates that plain SGD really applied in `count` updates, and the state after them."""
    state, rates = optimizer.init(PARAMS) if state is None else state, []
    for _ in range(count):
        updates, state = update(optimizer, state if tokens is None else js.consume(state, tokens))
        rates.append(-float(np.ravel(updates["bias"])[0]))
    return rates, state


def averaged(*states):
    return jax.tree.map(lambda *leaves: np.mean(leaves, 0).astype(leaves[0].dtype), *states)


def placed(state, placement):
    """The state as a trainer's rule places it, such as "explicit rows" or "host memory"."""
    if placement == "default":
        return state
    axes = jax.sharding.AxisType
    axis_type = axes.Explicit if "explicit" in placement else axes.Auto
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (axis_type,))

    def place(leaf):
        spec = [None] * np.ndim(leaf)
        if spec and np.shape(leaf)[axis := -1 if "columns" in placement else 0] % mesh.size == 0:
            spec[axis] = "data"
        memory = "pinned_host" if "host" in placement else "device"
        return jax.device_put(leaf, jax.NamedSharding(mesh, jax.P(*spec), memory_kind=memory))

    return jax.tree.map(place, state)
