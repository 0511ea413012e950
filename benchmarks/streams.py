"""Studies on streamed data, against a jitted step in a Python loop for each run."""

import functools
import tempfile

import grain
import jax
import numpy as np
from jax.sharding import AxisType

import jaxsched as js
from benchmarks import mlp
from benchmarks.measure import Row, assert_same, race, timed
from docs.examples import study_language_model as transformer

CURVES = ["linear", "cosine", "one_minus_sqrt"]
PEER = "a jitted step in a Python loop"


def rows(quick):
    lengths = [20, 40] if quick else [500, 1000, 2000, 4000]
    axes = {"peak_value": [1e-4, 3e-4, 1e-3], "decay_steps": ["10%", "20%"], "curve": CURVES}
    runs = js.grid(_stable(lengths), total_steps=lengths, **axes)
    # Each call traces its functions afresh, which takes as long as 1,500 of these tiny updates.
    for length in lengths[-1:] if quick else [4000, 40_000]:
        one = js.grid(js.take(runs, -1), total_steps=[length])
        yield _mlp(one, f"one run of {length:,} steps", 1 if quick else 3, at_least=1)
    yield _mlp(runs, f"{len(runs.total_steps)} WSD runs", 1, at_least=4.5)
    yield _transformer([5, 10] if quick else [60, 120, 240, 480], quick)


def _stable(lengths):
    return js.WarmupStableDecay(
        peak_value=1, warmup_steps=lengths[0] // 10, total_steps=lengths[0], decay_steps="20%"
    )


def _mlp(runs, name, rounds, at_least):
    data = mlp.make_data()
    batches, results = mlp.stream(data, runs.total_steps.max()), {}
    contenders = {
        "ours": lambda: results.update(ours=mlp.streamed_study(runs, data, batches).final),
        "loop": lambda: results.update(loop=mlp.one_by_one(runs, data, batches)),
    }
    times = race(contenders, rounds)
    assert_same(results["ours"], results["loop"])
    return Row(f"study of {name}, streamed, warm", PEER, *times.values(), at_least=at_least)


def _transformer(lengths, quick):
    peaks = [1e-3] if quick else [1e-3, 3e-3]
    runs = js.grid(_stable(lengths), peak_value=peaks, total_steps=lengths, curve=CURVES)
    text = transformer.TRAINING_TEXT
    windows = np.lib.stride_tricks.sliding_window_view(text, transformer.CONTEXT + 1)
    dataset = grain.MapDataset.source(windows).shuffle(seed=0).batch(transformer.BATCH_SIZE)
    held_out = transformer.windows(transformer.HELD_OUT_TEXT, 64, seed=0)
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
    functions = transformer.init, transformer.step, transformer.measure

    def ours(runs):
        with tempfile.TemporaryDirectory() as folder:
            options = {"folder": folder, "checkpoint_every": 100, "progress_bar": False}
            result = js.study(*functions, runs, held_out, batches=dataset, mesh=mesh, **options)
        return result.final["loss"]

    init, measure = jax.jit(transformer.init), jax.jit(transformer.measure)
    step = jax.jit(transformer.step, donate_argnums=0)

    def loop(runs):
        """JAX dispatches a step and returns, so here too the reading overlaps with training."""
        losses = []
        for schedule in js.unstack(runs):
            rates = np.asarray(schedule(np.arange(max(lengths))))
            with jax.set_mesh(mesh):
                state = init(rates[0], None)
                for index in range(schedule.total_steps):
                    state = step(state, rates[index], index, dataset[index], None)
                losses.append(measure(state, held_out)["loss"])
        return np.array(losses)

    plan = js.plan(runs)
    for contender in (ours, loop):  # compile
        contender(js.take(runs, [0, 1]))
    (our_time, our_losses), (their_time, losses) = (
        timed(functools.partial(contender, runs)) for contender in (ours, loop)
    )
    assert_same(our_losses, losses)
    saving = plan.separate_updates / plan.updates
    work = (
        f"study of {len(losses)} WSD runs of a transformer on Grain, with a mesh and checkpoints"
        f" ({saving:.2f}x fewer updates), warm"
    )
    return Row(work, PEER, our_time, their_time, at_least=0.85 * saving)
