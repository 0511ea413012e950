"""Many schedules at once: whole trainings, and their values alone."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsched as js
from benchmarks import mlp
from benchmarks.measure import Row, assert_same, race, race_cold


def rows(quick):
    yield from _trainings(
        side=2 if quick else 8, steps=20 if quick else 300, rounds=1 if quick else 15
    )
    yield from _values(
        side=2 if quick else 32, steps=100 if quick else 10_000, rounds=1 if quick else 50
    )
    yield _grid(side=10 if quick else 100, rounds=1 if quick else 30)


def _axes(side, steps):
    peaks, warmups = np.geomspace(1e-4, 3e-3, side), np.linspace(1, steps // 3, side).astype(int)
    return {"peak_value": peaks.tolist(), "warmup_steps": warmups.tolist()}


def _cosine(steps):
    return js.WarmupCosine(peak_value=1, total_steps=steps)


def _optax_cosines(axes, steps):
    pairs = itertools.product(*axes.values())
    return [optax.warmup_cosine_decay_schedule(0, peak, warmup, steps) for peak, warmup in pairs]


def _trainings(side, steps, rounds):
    axes, data = _axes(side, steps), mlp.make_data()
    work = f"{side**2} trainings"

    def train(schedule, data):
        return mlp.train(optax.adamw(schedule), data, steps)

    def ours(axes=axes):
        return js.sweep(train, js.grid(_cosine(steps), **axes), data, progress_bar=False)

    def one_jit_each():
        schedules = _optax_cosines(axes, steps)
        return [jax.jit(lambda data, s=schedule: train(s, data))(data) for schedule in schedules]

    cold = race_cold({"ours": ours, "optax": one_jit_each}, rounds=1)
    yield Row(f"{work}, compile included", "optax, one jit each", *cold.values(), at_least=20)

    def by_hand(pair, data):
        def schedule(step, peak=pair[0], warmup=pair[1]):
            decay = (1 + jnp.cos(jnp.pi * (step - warmup) / (steps - warmup))) / 2
            return peak * jnp.where(step < warmup, step / warmup, decay)

        return train(schedule, data)

    pairs = jnp.array(list(itertools.product(*axes.values())))
    yield _against_the_best(f"{work}, warm", "hand-written", ours, by_hand, pairs, data, rounds)

    def injected(peak, data):
        shape = optax.warmup_cosine_decay_schedule(0, 1, 5, steps)
        factory = optax.inject_hyperparams(
            lambda peak: optax.adamw(lambda step: peak * shape(step))
        )
        return mlp.train(factory(peak), data, steps)

    peaks = np.geomspace(1e-4, 3e-3, side**2)
    yield _against_the_best(
        f"{work}, peaks only, warm",
        "inject_hyperparams and",
        lambda: ours({"peak_value": peaks, "warmup_steps": [5]}),
        injected,
        jnp.asarray(peaks),
        data,
        rounds,
    )


def _against_the_best(work, peer, ours, train_one, items, data, rounds):
    mapped = {
        "vmap": jax.jit(jax.vmap(train_one, in_axes=(0, None))),
        "lax.map": jax.jit(lambda items, data: jax.lax.map(lambda x: train_one(x, data), items)),
    }
    peers = {name: lambda run=run: run(items, data) for name, run in mapped.items()}
    for run in peers.values():
        assert_same(ours(), run())
    times = race({"ours": ours, **peers}, rounds)
    best = min(peers, key=times.get)
    return Row(work, f"{peer} {best}", times["ours"], times[best], at_least=0.9)


def _values(side, steps, rounds):
    axes, all_steps = _axes(side, steps), jnp.arange(steps)
    work = f"{side**2:,} cosines x {steps:,} steps"
    contenders = {
        "ours": lambda: js.evaluate(js.grid(_cosine(steps), **axes), all_steps),
        "optax": lambda: [schedule(all_steps) for schedule in _optax_cosines(axes, steps)],
    }
    cold = race_cold(contenders, rounds=min(rounds, 5))
    yield Row(f"{work}, grid and compile included", "optax, eager", *cold.values(), at_least=6)

    batch, fill = js.grid(_cosine(steps), **axes), jax.jit(lambda x: jnp.full((side**2, steps), x))
    warm = race({"ours": lambda: js.evaluate(batch, all_steps), "floor": lambda: fill(1.0)}, rounds)
    yield Row(f"{work}, warm", "filling an array", *warm.values(), at_most=1.3)


def _grid(side, rounds):
    axes = {"peak_value": np.geomspace(1e-4, 1, side), "warmup_steps": np.arange(side)}
    axes["total_steps"] = 1000 + np.arange(side)
    contenders = {
        "ours": lambda: js.grid(_cosine(1), **axes),
        "numpy": lambda: np.meshgrid(*axes.values(), indexing="ij"),
    }
    assert_same(contenders["ours"]().warmup_steps, contenders["numpy"]()[1].ravel())
    return Row(
        f"grid of {side**3:,}", "np.meshgrid", *race(contenders, rounds).values(), at_most=10
    )
