"""A streamed study whose state is a hash of all that it has seen, so that any slip shows."""

import jax.numpy as jnp
import numpy as np

import jaxsched as js

PRIME = 65_521
WSD = js.WarmupStableDecay(peak_value=1, warmup_steps=2, total_steps=20, decay_steps="20%")
RUNS = js.grid(WSD, peak_value=[1, 2], total_steps=[10, 20])
DATA = [{"tokens": tokens} for tokens in np.random.default_rng(0).integers(100, size=(700, 2))]


def init(rate):
    return jnp.ones(2, jnp.int32)


def step(state, rate, index, batch):
    return (251 * state + jnp.int32(4096 * rate) + index + batch["tokens"]) % PRIME


def measure(state):
    return state.sum()


def study(runs=RUNS, batches=DATA, **options):
    return js.study(init, step, measure, runs, batches=batches, **options)


def last_states(runs=RUNS):
    """Of the runs made one by one, in NumPy."""
    states = []
    for schedule in js.unstack(runs):
        state = np.ones(2, int)
        for index, rate in enumerate(np.asarray(schedule(range(700)))[: schedule.total_steps]):
            state = (251 * state + int(4096 * rate) + index + DATA[index]["tokens"]) % PRIME
        states.append(state.tolist())
    return states


def expected(runs=RUNS):
    return list(map(sum, last_states(runs)))
