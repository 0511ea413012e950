"""A job that cools down from step 3. As a script, it restores each checkpoint and goes on."""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
import pytest

import jaxsched as js

SCHEDULE = js.WarmupStableDecay(peak_value=0.1, warmup_steps=2, total_steps=1e12, decay_steps=5)
RUNS = {  # the clock, and the total_steps and decay_steps of the cooldown
    "steps": ("steps", 9, 6),
    "tokens": ("tokens", 54e9, 36e9),
    "decay": (js.DecayByTokens(total_tokens=6e10), 1e12, 8.75e11),
}
FORMATS = ("pickle", "msgpack", "orbax")


class Job:
    def __init__(self, name):
        clock, total, decay = RUNS[name]
        inner = js.scheduled(optax.adamw, SCHEDULE, clock=clock, weight_decay=js.Constant(0.1))
        self.optimizer = optax.MultiSteps(inner, 2)
        self.cooling = SCHEDULE.replace(total_steps=total, decay_steps=decay)
        self.step = jax.jit(self._step)

    def _step(self, params, opt_state):
        opt_state = js.consume(opt_state, 3 * 10**9)
        updates, opt_state = self.optimizer.update(jnp.sin(params), opt_state, params)
        return params + updates, opt_state

    def start(self):
        params = jnp.arange(3.0)
        return params, self.optimizer.init(params)

    def advance(self, state, micro_batches):
        for _ in range(micro_batches):
            state = self.step(*state)
        return state

    def until_checkpoint(self):
        params, opt_state = self.advance(self.start(), 6)
        return self.advance((params, js.reschedule(opt_state, self.cooling)), 3)

    def finish(self, state):
        params, opt_state = state
        return self.advance(
            (params, js.resume(opt_state, SCHEDULE, weight_decay=js.Constant(0.1))), 5
        )


def save(state, path):
    if path.suffix == ".orbax":
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path, state)
    else:
        path.write_bytes(
            (
                pickle.dumps
                if path.suffix == ".pickle"
                else pytest.importorskip("flax.serialization").to_bytes
            )(state)
        )


def template(state, path):
    """Only orbax needs one."""
    if path.suffix != ".orbax":
        return state
    with ocp.StandardCheckpointer() as checkpointer:
        return js.template(state, checkpointer.metadata(path))


def restore(target, path):
    if path.suffix == ".orbax":
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path, target)
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return pytest.importorskip("flax.serialization").from_bytes(target, path.read_bytes())


if __name__ == "__main__":
    for name in RUNS:
        job = Job(name)
        for suffix in FORMATS:
            state = restore(job.start(), Path(sys.argv[1], f"{name}.{suffix}"))
            save(job.finish(state), Path(sys.argv[1], f"{name}-from-{suffix}.pickle"))
