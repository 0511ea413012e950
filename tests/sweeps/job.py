"""A small sweep. As a script it runs in a process that is killed, or in one of a cluster."""

import os
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js


def train(item, target):
    schedule, key = item
    optimizer = optax.sgd(schedule)

    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(params - target, state)
        return (params + updates, state), jnp.sum((params - target) ** 2)

    params = jax.random.normal(key, target.shape)
    (params, _), losses = jax.lax.scan(step, (params, optimizer.init(params)), length=12)
    return {"loss": losses[-1], "curve": losses}


def work():
    cosine = js.WarmupCosine(peak_value=0.1, total_steps=12)
    stable = js.WarmupStableDecay(peak_value=0.1, total_steps=12, decay_steps=4)
    shapes = js.grid(js.stack([cosine, stable]), peak_value=[0.05, 0.2, 0.3])
    schedules = js.stack([shapes, js.Noam(d_model=16, warmup_steps=3)])
    return (schedules, jax.random.split(jax.random.key(0), 7)), np.arange(3.0)


def die_at_third_rename(event, arguments, renames=[]):  # noqa: B006
    if event == "os.rename" and str(arguments[1]).endswith(".npz"):
        renames.append(arguments)
        if len(renames) == 3:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    mode, folder, *cluster = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2)
    if mode == "killed":
        sys.addaudithook(die_at_third_rename)
        js.sweep(train, *work(), chunk_size=2, folder=folder)
    else:
        address, rank = cluster
        jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
        assert jax.device_count() == 4
        first = js.sweep(train, *work(), chunk_size=4, folder=folder)
        again = js.sweep(train, *work(), folder=folder)
        with pytest.raises(ValueError, match="different batches"):
            js.sweep(abs, np.full(4, int(rank)))
        np.save(f"{folder}/seen-by-{rank}.npy", [first["curve"], again["curve"]])
