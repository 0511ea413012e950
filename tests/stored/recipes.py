"""How the stored fixtures were made, with public names only, so that any release can run it.

To record a new format, run this file with the release that writes it and a new folder:
`python -m tests.stored.recipes tests/data/formats/NAME`.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp

import jaxsched as js
from tests.optional import nnx, serialization

COSINE = js.WarmupCosine(peak_value=0.3, warmup_steps=2, total_steps=131_070, end_value=0.03)
STABLE = js.WarmupStableDecay(peak_value=0.3, total_steps=1e12, decay_steps=5, curve="cosine")
FALL = js.Ramp(init_value=0.3, end_value=0.1, steps=4)
PHASES = js.Phases(
    [js.Phase(steps=2, end_value=0.3), js.Phase(steps=3), js.Phase(steps=9, end_value=0)]
)
NESTED = js.Join(
    [js.ByEpoch(FALL, steps_per_epoch=2), js.Repeat(PHASES, period_steps=7), js.Noam(d_model=8)],
    boundaries=[5, 10**8 + 1],
)
DECAY = js.ExponentialDecay(peak_value=0.1, decay_steps=1, decay_rate=0.99999)

# The arguments of `scheduled`, and the schedule that is swapped in after three updates.
RUNS = {
    "plain": ({"schedule": COSINE}, None),
    "cooling": ({"schedule": COSINE}, js.Cooldown(COSINE, start_step=3, steps=5, end_value=0.003)),
    "weight-decay": ({"schedule": FALL, "weight_decay": DECAY}, js.Constant(0.15)),
    "tokens": (
        {"schedule": STABLE, "clock": "tokens"},
        STABLE.replace(total_steps=27e9, decay_steps=18e9),
    ),
    "nested": ({"schedule": NESTED}, NESTED.replace(boundaries=[6, 10**8 + 1])),
}
if hasattr(js, "Share"):  # since format 2
    SHARES = js.WarmupLinear(peak_value=0.3, total_steps=20, warmup_steps="25%", end_value="10%")
    RUNS["shares"] = {"schedule": SHARES, "weight_decay": optax.linear_schedule(0, 1, 9)}, "cool"
PARAMS = jnp.arange(3.0)


def optimizer_of(name):
    return js.scheduled(optax.adamw, **RUNS[name][0])


def advance(optimizer, params, opt_state, updates):
    """The rates of some more updates, in one compiled loop, and where they lead."""

    def step(carry, _):
        params, opt_state = carry
        change, opt_state = optimizer.update(jnp.sin(params), js.consume(opt_state, 3e9), params)
        return (params + change, opt_state), js.learning_rate(opt_state)

    (params, opt_state), rates = jax.lax.scan(step, (params, opt_state), length=updates)
    return params, opt_state, rates


def nnx_run():
    model = nnx.Linear(2, 2, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    return model, nnx.Optimizer(model, js.scheduled(optax.sgd, FALL), wrt=nnx.Param)


def batches():
    return {
        "by epoch": js.grid(js.ByEpoch(COSINE, steps_per_epoch=2), peak_value=[0.1, 0.2]),
        "repeat": js.grid(js.Repeat(FALL, period_steps=3), period_steps=[3, 5]),
        "phases": js.grid(PHASES, phases__1__steps=[1, 2]),
        "mixed": js.stack([NESTED, DECAY, 2 * STABLE, js.Clip(FALL, min_value=0.2)]),
    }


def sweep_batch():
    return js.stack([js.grid(COSINE, peak_value=[0.1, 0.2]), NESTED, PHASES, DECAY, FALL])


def train(schedule, target):
    optimizer = optax.adam(schedule)

    def step(carry, _):
        params, opt_state = carry
        change, opt_state = optimizer.update(params - target, opt_state)
        return (params + change, opt_state), jnp.sum((params - target) ** 2)

    _, losses = jax.lax.scan(step, (PARAMS, optimizer.init(PARAMS)), length=12)
    return {"loss": losses[-1], "curve": losses, "schedule": schedule}


def sweep(folder, train=train, batch=None, **options):
    batch = sweep_batch() if batch is None else batch
    target = np.float32([3, -1, 0.5])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "sweep: the runs have lengths")
        return js.sweep(train, batch, target, chunk_size=2, folder=folder, **options)


BY_EPOCH = js.ByEpoch(FALL, steps_per_epoch=2)


def sweep_of_states(folder, first_rate=0.3, **options):
    """It is given an optimizer's state, and returns such states."""

    def train(steps, start):
        cooling = js.reschedule(start, js.Cooldown(BY_EPOCH, start_step=2, steps=steps))
        return {"cooling": cooling, "rate": js.learning_rate(start), "same": start}

    schedule = js.ByEpoch(FALL.replace(init_value=first_rate), steps_per_epoch=2)
    start = js.scheduled(optax.sgd, schedule).init(PARAMS)
    return js.sweep(train, np.arange(3, 7), start, chunk_size=2, folder=folder, **options)


def study(folder, shift=0, **options):
    def step(params, values, index, target):
        return params - values["schedule"] * (params - target - shift + values["decay"] * params)

    def measure(params, target):
        return {"loss": jnp.sum((params - target) ** 2), "params": params}

    base = {"schedule": STABLE.replace(total_steps=8, decay_steps="25%"), "decay": 0.0}
    runs = js.grid(base, total_steps=[8, 12], decay=[0, 0.1])
    target = np.float32([3, -1, 0.5])
    return js.study(
        lambda *_: PARAMS, step, measure, runs, target, every=4, folder=folder, **options
    )


def streamed_study(folder, lengths=(8, 12), **options):
    """Since format 3 of folders."""

    def step(params, rate, index, batch):
        return params - rate * (params - batch)

    runs = js.grid(STABLE.replace(total_steps=8, decay_steps="25%"), total_steps=lengths)
    options |= {"batches": [np.float32([3, -1, index]) for index in range(24)], "every": 5}
    if folder is not None:
        options |= {"folder": folder, "checkpoint_every": 4}
    return js.study(lambda _: PARAMS, step, jnp.sum, runs, keep_states=True, **options)


def record_folders(folder):
    def as_if_killed_before(name, rows):
        next((folder / name).glob(f"r*-{rows}[-.]*npz")).unlink()

    sweep(folder / "sweep")
    as_if_killed_before("sweep", "4-5")
    sweep_of_states(folder / "sweep-of-states")
    as_if_killed_before("sweep-of-states", "2-3")
    if hasattr(js, "study"):  # since format 2
        study(folder / "study")
        as_if_killed_before("study", "2-3")
    if hasattr(js, "plan"):  # since format 3
        streamed_study(folder / "streamed-study")
    for marker in folder.glob("*/states/*/commit_success.txt"):
        marker.write_text("")  # orbax notes the absolute path in it, and never reads that


def record(folder):
    folder.mkdir()
    (folder / "batches.pickle").write_bytes(pickle.dumps(batches()))
    if "shares" in RUNS:
        shares = SHARES, js.grid(SHARES, warmup_steps=[1, "5%"])
        (folder / "shares-of-a-run.pickle").write_bytes(pickle.dumps(shares))
    record_folders(folder)
    record_runs(folder)


def record_runs(folder, names=RUNS):
    """Only the optimizer's states, for a release that changes nothing else."""
    continued = {}
    with ocp.StandardCheckpointer() as checkpointer:
        for name in names:
            optimizer, (_, replacement) = optimizer_of(name), RUNS[name]
            params, opt_state, _ = advance(optimizer, PARAMS, optimizer.init(PARAMS), 3)
            if replacement == "cool":
                opt_state = js.cool_down(opt_state, steps=4, end_value="50%", curve="cosine")
            elif replacement is not None:
                opt_state = js.reschedule(opt_state, replacement)
            state = advance(optimizer, params, opt_state, 1)[:2]
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(state))
            (folder / f"{name}.msgpack").write_bytes(serialization.to_bytes(state))
            checkpointer.save(folder / f"{name}.orbax", state)
            params, _, rates = advance(optimizer, *state, 6)
            continued[name] = {"rates": rates.tolist(), "params": params.tolist()}

        model, optimizer = nnx_run()
        optimizer.update(model, nnx.state(model))
        optimizer.opt_state = js.reschedule(optimizer.opt_state, js.Constant(0.25))
        checkpointer.save(folder / "nnx.orbax", nnx.state(optimizer))
    for marker in folder.glob("*.orbax/commit_success.txt"):
        marker.write_text("")  # orbax notes the absolute path in it, and never reads that
    (folder / "continued.json").write_text(json.dumps(continued, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
