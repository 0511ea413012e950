"""Find a schedule for a small language model: study, get killed, resume, go longer, and sample.

The model is a character-level transformer. Its text is Python's own language reference, which
comes with the interpreter, so nothing is downloaded. It takes a few minutes on a CPU.

    python study_language_model.py --folder results
"""

import argparse
import os
import signal
import subprocess
import sys
from pydoc_data.topics import topics

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jaxsched as js

WIDTH, HEADS, LAYERS, CONTEXT, BATCH_SIZE, VOCABULARY = 48, 4, 2, 32, 16, 128

TEXT = np.frombuffer(
    " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore"), np.uint8
)
TRAINING_TEXT, HELD_OUT_TEXT = np.split(TEXT.astype(np.int32), [len(TEXT) * 9 // 10])


def windows(text, count, seed):
    starts = np.random.default_rng(seed).integers(len(text) - CONTEXT, size=count)
    return text[starts[:, None] + np.arange(CONTEXT + 1)]


def batches(start):
    """Each data batch depends only on its update, so the stream can begin anywhere."""
    for update in range(start, sys.maxsize):
        yield windows(TRAINING_TEXT, BATCH_SIZE, seed=update)


def new_params(key):
    keys = iter(jax.random.split(key, 3 + 4 * LAYERS))

    def matrix(rows, columns):
        return jax.random.normal(next(keys), (rows, columns)) / np.sqrt(rows)

    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    return {
        "characters": matrix(VOCABULARY, WIDTH),
        "positions": matrix(CONTEXT, WIDTH),
        "layers": [
            {
                name: matrix(rows * WIDTH, columns * WIDTH)
                for name, (rows, columns) in shapes.items()
            }
            for _ in range(LAYERS)
        ],
        "head": matrix(WIDTH, VOCABULARY),
    }


def logits(params, tokens):
    x = params["characters"][tokens] + params["positions"]
    for layer in params["layers"]:
        qkv = (jax.nn.standardize(x) @ layer["qkv"]).reshape(*tokens.shape, 3 * HEADS, -1)
        attended = jax.nn.dot_product_attention(*jnp.split(qkv, 3, axis=2), is_causal=True)
        x += attended.reshape(x.shape) @ layer["out"]
        x += jax.nn.relu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
    return jax.nn.standardize(x) @ params["head"]


def loss(params, batch):
    predicted = logits(params, batch[:, :-1])
    return optax.softmax_cross_entropy_with_integer_labels(predicted, batch[:, 1:]).mean()


def optimizer(rate):
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, b2=0.95))


def init(rate, held_out):
    params = new_params(jax.random.key(0))
    return params, optimizer(rate).init(params)


def step(state, rate, index, batch, held_out):
    params, opt_state = state
    batch = jax.lax.with_sharding_constraint(batch, P("data"))
    updates, opt_state = optimizer(rate).update(jax.grad(loss)(params, batch), opt_state, params)
    return optax.apply_updates(params, updates), opt_state


def measure(state, held_out):
    return {"loss": loss(state[0], held_out)}


def sample(params, prompt, length):
    @jax.jit
    def next_character(params, context, key):
        return jax.random.categorical(key, logits(params, context[None])[0, -1] / 0.6)

    text = list(prompt.rjust(CONTEXT).encode())
    for key in jax.random.split(jax.random.key(0), length):
        text.append(int(next_character(params, np.array(text[-CONTEXT:]), key)))
    return bytes(text).decode().strip()


def killed_at(update):
    """The same stream, in a job that is pre-empted once it reads that far."""

    def doomed_batches(start):
        for index, batch in enumerate(batches(start), start):
            if index == update:
                os.kill(os.getpid(), signal.SIGKILL)
            yield batch

    return doomed_batches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="results")
    parser.add_argument("--steps", type=int, default=500, help="the shortest length")
    parser.add_argument("--kill-at", type=int, help="be a job that is killed at this update")
    arguments = parser.parse_args()

    steps = arguments.steps
    wsd = js.WarmupStableDecay(
        peak_value=1, warmup_steps=steps // 10, total_steps=steps, decay_steps="20%"
    )
    runs = js.grid(wsd, peak_value=[2e-3, 1e-2], total_steps=[steps, 2 * steps])

    def study(runs, batches=batches):
        return js.study(
            init,
            step,
            measure,
            runs,
            windows(HELD_OUT_TEXT, 128, seed=0),
            batches=batches,
            mesh=jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,)),
            folder=arguments.folder,
            checkpoint_every=steps // 5,
            keep_states=True,
        )

    if arguments.kill_at is not None:
        study(runs, killed_at(arguments.kill_at))
        return

    # The job comes first, while this process has not yet taken hold of an accelerator.
    job = subprocess.run([sys.executable, *sys.argv, "--kill-at", str(3 * steps // 2)])
    print(f"A first job ended with status {job.returncode}. Its plan was:\n{js.plan(runs)}\n")

    result = study(runs)
    print(f"Resumed, and made the {result.updates} updates that were missing.")

    winner = js.take(runs, np.nanargmin(result.final["loss"]))
    result = study(js.grid(winner, total_steps=[4 * steps]))
    print(f"Trained the best peak for {4 * steps} steps with {result.updates} more updates.\n")

    print("loss   peak   steps")
    for row in js.load_results(arguments.folder):
        print("{loss:.3f}  {peak_value:<5}  {total_steps:5}".format(**row))
    params, _ = result.state(0)
    print(f"\nThe winner writes:\n{sample(params, 'The value of the expression is ', 200)}")


if __name__ == "__main__":
    main()
