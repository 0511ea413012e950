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
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxsched as js

STABLE = js.WarmupStableDecay(peak_value=0.1, total_steps=8, decay_steps=2)
SHARDED_RUNS = js.grid(STABLE, total_steps=[8, 12], curve=["linear"])
BATCHES = list(np.random.default_rng(0).normal(size=(16, 8, 4)).astype(np.float32))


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


def mesh_of(size, kind):
    return jax.make_mesh((size,), ("x",), (kind,), devices=jax.devices()[:size])


def sharded_study(mesh, runs=SHARDED_RUNS, batches=BATCHES, **options):
    """The weights' columns are spread over the mesh."""
    is_explicit = mesh.axis_types[0] == AxisType.Explicit
    shard = jax.sharding.reshard if is_explicit else jax.lax.with_sharding_constraint

    def init(rate):
        return {"weights": shard(jnp.ones((4, 4)), P(None, "x")), "key": jax.random.key(0)}

    def step(state, rate, index, batch):
        batch, weights = shard(batch, P()), state["weights"]
        change = batch.T @ (batch @ weights - index) / 8
        return {"weights": weights - rate * change, "key": jax.random.fold_in(state["key"], index)}

    def measure(state):
        return state["weights"].sum()

    return js.study(init, step, measure, runs, batches=batches, mesh=mesh, **options)


def sharded_one_by_one(runs=SHARDED_RUNS):
    last = []
    for schedule in js.unstack(runs):
        weights = np.ones((4, 4))
        for index, batch in enumerate(BATCHES[: schedule.total_steps]):
            weights = weights - float(schedule(index)) * batch.T @ (batch @ weights - index) / 8
        last.append(weights)
    return np.array(last)


def die_at_third_chunk(event, arguments, chunks=[]):  # noqa: B006
    if event == "os.rename" and Path(arguments[1]).match("runs-*"):
        chunks.append(arguments)
        if len(chunks) == 3:
            os.kill(os.getpid(), signal.SIGKILL)


def sharded_in_cluster(folder, rank):
    mesh, options = mesh_of(4, AxisType.Explicit), {"checkpoint_every": 5, "keep_states": True}
    rows = NamedSharding(mesh, P("x"))

    def batches(start):  # each process reads its own half
        for batch in BATCHES[start:]:
            yield jax.make_array_from_process_local_data(rows, batch[4 * rank : 4 * rank + 4])

    options["folder"] = folder / "sharded"
    sharded_study(mesh, js.take(SHARDED_RUNS, [0]), batches, **options)
    result = sharded_study(mesh, SHARDED_RUNS, batches, **options)
    assert result.updates == 12 - 5
    assert result.state(1)["weights"].sharding.spec == P(None, "x")
    with pytest.raises(ValueError, match="different batches"):
        sharded_study(mesh, batches=BATCHES[rank:])

    in_lanes = [study(folder=folder / "lanes", keep_states=True, steps=x) for x in (4, 6)]
    assert in_lanes[1].state(17) == in_lanes[1].final[17]
    assert in_lanes[1].updates == 2 * 6
    with pytest.raises(ValueError, match="only if all processes"):
        study(devices=jax.local_devices(), folder=folder / "own", keep_states=True)
    return result.final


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
    sharded = sharded_in_cluster(folder, rank)
    seen = {
        "sharded": sharded,
        "sweep": [first["curve"], again["curve"]],
        "study": [x.curves for x in studies],
    }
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
