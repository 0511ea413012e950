"""Muon and AdamW groups that cool down from update 3. As a script, it may be killed in between.

A restart knows nothing but the configuration below and the folder of checkpoints.
"""

import os
import pickle
import signal
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
from flax import nnx
from flax.training.train_state import TrainState

import jaxsched as js

RATE = js.WarmupCosine(peak_value=0.02, warmup_steps="1%", total_steps=200)
CONFIG = {"muon": {"learning_rate": RATE, "adam_learning_rate": 0.1 * RATE}, "adamw": 0.5 * RATE}


def build_optimizer():
    groups = {
        "muon": js.scheduled(optax.contrib.muon, RATE, adam_learning_rate=0.1 * RATE),
        "adamw": js.scheduled(optax.adamw, CONFIG["adamw"]),
    }
    return optax.partition(
        groups, lambda p: jax.tree.map(lambda x: "muon" if x.ndim == 2 else "adamw", p)
    )


class WithNNX:
    def __init__(self):
        self.model = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
        self.optimizer = nnx.Optimizer(self.model, build_optimizer(), wrt=nnx.Param)
        self.update = nnx.jit(lambda m, o: o.update(m, jax.tree.map(jnp.cos, nnx.state(m))))

    opt_state = property(lambda self: self.optimizer.opt_state)
    tree = property(lambda self: nnx.state((self.model, self.optimizer)))

    def step(self):
        self.update(self.model, self.optimizer)

    def load(self, tree):
        nnx.update((self.model, self.optimizer), tree)

    def change(self, helper, *args, **kwargs):
        helper(self.optimizer, *args, **kwargs)


class WithTrainState:
    def __init__(self):
        params = {"kernel": jnp.eye(3), "bias": jnp.ones(3)}
        self.tree = TrainState.create(apply_fn=None, params=params, tx=build_optimizer())
        self.update = jax.jit(lambda s: s.apply_gradients(grads=jax.tree.map(jnp.cos, s.params)))

    opt_state = property(lambda self: self.tree.opt_state)

    def step(self):
        self.tree = self.update(self.tree)

    def load(self, tree):
        self.tree = tree

    def change(self, helper, *args, **kwargs):
        self.tree = self.tree.replace(opt_state=helper(self.opt_state, *args, **kwargs))


def train(run, folder, die_after=None):
    with ocp.CheckpointManager(folder) as checkpoints:
        if checkpoints.latest_step():
            run.load(checkpoints.restore(None, args=ocp.args.StandardRestore(run.tree)))
            run.change(js.resume, CONFIG)
        while js.remaining(run.opt_state):
            if (done := js.progress(run.opt_state).steps) >= 3:  # only the first call counts
                run.change(js.cool_down, steps=5, end_value="10%", curve="cosine")
            run.step()
            if done + 1 == die_after:
                checkpoints.save(die_after, args=ocp.args.StandardSave(run.tree))
                checkpoints.wait_until_finished()
                os.kill(os.getpid(), signal.SIGKILL)
    return js.progress(run.opt_state).steps, jax.device_get(jax.tree.leaves(run.tree))


if __name__ == "__main__":
    name, folder, *die_after = sys.argv[1:]
    outcome = train(globals()[name](), Path(folder), *map(int, die_after))
    Path(folder, "outcome.pickle").write_bytes(pickle.dumps(outcome))
