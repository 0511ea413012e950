"""Train a character-level language model on a token clock, with checkpoints and a cooldown.

Stop it at any time: the same command carries on from the last checkpoint. Add --cool-down to end
the run early from wherever it is. A job that is requeued with that option keeps its first cooldown.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx
from tqdm import tqdm

import jaxsched as js

BATCH_SIZE, LENGTH, CONTEXT = 16, 64, 8
# The number of micro-batches in each update. It grows from 1 to 2, which doubles the batch.
MICRO_BATCHES = round(js.Ramp(init_value=1, end_value=2, steps=20))
UPDATES_PER_CHECKPOINT = 50


class CharacterModel(nnx.Module):
    """Predicts each byte of UTF-8 text from the CONTEXT bytes before it."""

    def __init__(self, rngs):
        self.embed = nnx.Embed(256, 32, rngs=rngs)
        self.mix = nnx.Conv(32, 128, CONTEXT, padding="CAUSAL", rngs=rngs)
        self.predict = nnx.Linear(128, 256, rngs=rngs)

    def __call__(self, characters):
        return self.predict(nnx.gelu(self.mix(self.embed(characters))))


def micro_batch(text, update, index):
    """Passages of random lengths. They depend on the update alone, so a restart sees the same."""
    random = np.random.default_rng([update, index])
    starts = random.integers(0, len(text) - LENGTH, (BATCH_SIZE, 1))
    lengths = random.integers(CONTEXT, LENGTH + 1, (BATCH_SIZE, 1))
    return text[starts + np.arange(LENGTH + 1)], np.arange(LENGTH) < lengths


@nnx.jit
def train_step(model, optimizer, passages, mask):
    def mean_loss(model):
        logits = model(passages[:, :-1])
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, passages[:, 1:])
        return losses.mean(where=mask)

    loss, gradients = nnx.value_and_grad(mean_loss)(model)
    js.consume(optimizer, mask.sum())
    optimizer.update(model, gradients)
    return loss


def train(model, optimizer, text, checkpoints):
    steps, tokens = js.progress(optimizer)
    total_tokens = tokens + js.remaining(optimizer)
    with tqdm(total=total_tokens, initial=tokens, unit="tok", unit_scale=True) as bar:
        while tokens < total_tokens:
            for index in range(MICRO_BATCHES(steps)):
                loss = train_step(model, optimizer, *micro_batch(text, steps, index))
            steps, tokens = js.progress(optimizer)
            rate = js.learning_rate(optimizer)
            bar.set_postfix(loss=f"{loss:.3f}", rate=f"{rate:.2e}", refresh=False)
            bar.update(min(tokens, total_tokens) - bar.n)
            if steps % UPDATES_PER_CHECKPOINT == 0 or tokens >= total_tokens:
                checkpoints.save(steps, args=ocp.args.StandardSave(nnx.state((model, optimizer))))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="by default, Python's own help pages")
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    parser.add_argument("--tokens", type=float, default=1e6, help="the length of the run")
    parser.add_argument("--cool-down", type=float, metavar="TOKENS", help="start it now")
    parser.add_argument("--policy", choices=["match", "checkpoint", "override"], default="match")
    arguments = parser.parse_args()
    try:
        content = (
            arguments.text.read_bytes() if arguments.text else "".join(topics.values()).encode()
        )
    except OSError as error:
        parser.error(str(error))
    if len(content) <= LENGTH:
        parser.error(f"{arguments.text} is too short: it needs more than {LENGTH} bytes.")
    return arguments, np.frombuffer(content, np.uint8).astype(np.int32)


def main():
    arguments, text = parse_arguments()
    schedule = js.WarmupStableDecay(
        peak_value=1e-2, warmup_steps="5%", total_steps=arguments.tokens, decay_steps="20%"
    )
    model = CharacterModel(nnx.Rngs(0))
    adamw = js.scheduled(optax.adamw, schedule, clock="tokens", weight_decay=0.01)
    optimizer = nnx.Optimizer(model, optax.MultiSteps(adamw, MICRO_BATCHES), wrt=nnx.Param)

    options = ocp.CheckpointManagerOptions(max_to_keep=2)
    with ocp.CheckpointManager(arguments.checkpoints.resolve(), options=options) as checkpoints:
        if (latest := checkpoints.latest_step()) is not None:
            template = ocp.args.StandardRestore(nnx.state((model, optimizer)))
            nnx.update((model, optimizer), checkpoints.restore(latest, args=template))
            js.resume(optimizer, schedule, policy=arguments.policy)
            print(f"Resumed after update {latest}.")

        if arguments.cool_down:
            js.cool_down(optimizer, tokens=arguments.cool_down)
        train(model, optimizer, text, checkpoints)

    steps, tokens = js.progress(optimizer)
    rate = js.learning_rate(optimizer)
    print(f"Finished {steps} updates and {tokens} tokens at a rate of {rate:.6g}.")


if __name__ == "__main__":
    main()
