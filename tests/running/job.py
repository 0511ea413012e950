"""A small sweep and study. As a script, they are killed, or run in one process of a cluster."""

import os
import signal
import sys
from pathlib import Path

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


def study(scale=1, **options):
    def step(params, values, index):
        return params - scale * values["rate"] * (params - index)

    base = {"rate": js.WarmupStableDecay(peak_value=1, total_steps=8, decay_steps=3), "seed": 0}
    runs = js.grid(base, peak_value=[0.1, 0.2, 0.3], total_steps=[8, 12, 16], seed=[0, 1])
    return js.study(lambda values: 1.0 + values["seed"], step, abs, runs, every=4, **options)


def die_at_third_chunk(event, arguments, chunks=[]):  # noqa: B006
    if event == "os.rename" and Path(arguments[1]).match("rows-*"):
        chunks.append(arguments)
        if len(chunks) == 3:
            os.kill(os.getpid(), signal.SIGKILL)


def join_cluster(folder, address, rank):
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    assert jax.device_count() == 4
    first = js.sweep(train, *work(), chunk_size=4, folder=folder / "sweep")
    again = js.sweep(train, *work(), folder=folder / "sweep")
    studies = [study(chunk_size=8, folder=folder / "study") for _ in range(2)]
    assert studies[1].updates == 0
    with pytest.raises(ValueError, match="different batches"):
        js.sweep(abs, np.full(4, rank))
    with pytest.raises(ValueError, match="close over different numbers"):
        js.sweep(lambda x: x + rank, np.ones(4))
    with pytest.raises(ValueError, match="close over different numbers"):
        study(scale=1 + rank)
    seen = {"sweep": [first["curve"], again["curve"]], "study": [x.curves for x in studies]}
    np.savez(folder / f"seen-by-{rank}.npz", **seen)


if __name__ == "__main__":
    mode, folder, *cluster = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2)
    if cluster:
        join_cluster(Path(folder), cluster[0], int(cluster[1]))
    else:
        sys.addaudithook(die_at_third_chunk)
        if mode == "sweep":
            js.sweep(train, *work(), chunk_size=2, folder=folder)
        else:
            study(chunk_size=2, folder=folder)
