"""`study` against other ways to train the same runs."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsched as js
from benchmarks import mlp
from benchmarks.measure import Row, assert_same, race

CURVES = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + jnp.cos(jnp.pi * done)) / 2,
    "one_minus_sqrt": lambda done: 1 - jnp.sqrt(done),
}


def rows(quick):
    lengths = [20, 40] if quick else [500, 1000, 2000, 4000]
    yield from _lengths_and_cooldowns(lengths, rounds=1 if quick else 3)
    yield _nothing_shared(*((4, 20, 1) if quick else (64, 300, 15)))


def _lengths_and_cooldowns(lengths, rounds):
    data, warmup, peaks = mlp.make_data(), lengths[0] // 10, [1e-4, 3e-4, 1e-3]
    stable = js.WarmupStableDecay(peak_value=1, warmup_steps=warmup, total_steps=99, decay_steps=1)
    axes = {"peak_value": peaks, "decay_steps": ["10%", "20%"], "curve": list(CURVES)}
    runs = js.grid(stable, total_steps=lengths, **axes)
    settings = jnp.array([(p, d, c) for p in peaks for d in (0.1, 0.2) for c in range(len(CURVES))])

    def by_hand(setting, data, length):
        def schedule(step, peak=setting[0], decay=jnp.round(setting[1] * length)):  # noqa: B008
            done = jnp.clip((step - (length - decay)) / decay, 0, 1)
            falls = jnp.stack([curve(done) for curve in CURVES.values()])
            return peak * jnp.minimum(step / warmup, falls[setting[2].astype(int)])

        return mlp.train(optax.adamw(schedule), data, length)

    def for_each_length(mapped):
        loop = jax.jit(mapped, static_argnums=2)
        return lambda: jnp.concatenate([loop(settings, data, length) for length in lengths])

    def masked(schedule, data):
        optimizer, (params, images, labels) = optax.adamw(schedule), data

        def advance(old, index):
            new = mlp.step(optimizer, *old, *(x[index % len(x)] for x in (images, labels)))
            choose = functools.partial(jnp.where, index < schedule.total_steps)
            return jax.tree.map(choose, new, old), None

        start = params, optimizer.init(params)
        (params, _), _ = jax.lax.scan(advance, start, jnp.arange(max(lengths)))
        return mlp.loss(params, images[0], labels[0])

    warnings.filterwarnings("ignore", "sweep: the runs have lengths")  # `masked` sees to them

    hand_written = {
        "vmap": for_each_length(jax.vmap(by_hand, in_axes=(0, None, None))),
        "lax.map": for_each_length(lambda xs, *rest: jax.lax.map(lambda x: by_hand(x, *rest), xs)),
    }
    sweeps = {
        size: functools.partial(js.sweep, masked, runs, data, chunk_size=size, progress_bar=False)
        for size in (None, 1)
    }
    contenders = {"ours": lambda: mlp.study(runs, data), **hand_written, **sweeps}
    one_by_one = hand_written["lax.map"]()
    for contender in contenders.values():
        assert_same(contender(), one_by_one)
    times, work = race(contenders, rounds), f"study of {len(one_by_one)} WSD runs, warm"
    best = min(hand_written, key=times.get)
    yield Row(work, f"a loop for each length, {best}", times["ours"], times[best], at_least=3.5)
    yield Row(work, "sweep, masked", times["ours"], min(map(times.get, sweeps)), at_least=6)


def _nothing_shared(count, steps, rounds):
    cosine, data = js.WarmupCosine(peak_value=1, total_steps=steps), mlp.make_data()
    runs = js.grid(cosine, peak_value=np.geomspace(1e-4, 3e-3, count))

    def train(schedule, data):
        return mlp.train(optax.adamw(schedule), data, steps)

    contenders = {
        "ours": lambda: mlp.study(runs, data),
        "sweep": lambda: js.sweep(train, runs, data, progress_bar=False),
    }
    assert_same(*(contender() for contender in contenders.values()))
    work = f"study of {count} runs that share nothing, warm"
    return Row(work, "sweep", *race(contenders, rounds).values(), at_least=0.9)
