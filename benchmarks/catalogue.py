"""Schedules with many phases."""

import statistics

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxsched as js
from benchmarks.measure import Row, assert_same, race, timed


def rows(quick):
    yield _piecewise(boundaries=40 if quick else 1000, rounds=1 if quick else 3)
    yield _restarts(cycles=3 if quick else 100, rounds=1 if quick else 20)


def _piecewise(boundaries, rounds):
    knots, factor = np.arange(1, boundaries + 1) * 10, 0.999
    values = factor ** np.arange(1, boundaries + 1)
    schedules = {
        "ours": js.Piecewise(init_value=1, boundaries=knots, values=values),
        "optax": optax.piecewise_constant_schedule(1.0, dict.fromkeys(knots.tolist(), factor)),
    }
    steps = jnp.arange(knots[-1] + 1)
    assert_same(schedules["ours"](steps), schedules["optax"](steps))
    times = {name: [] for name in schedules}
    for _ in range(rounds):
        for name, schedule in schedules.items():
            jax.clear_caches()
            times[name].append(timed(lambda s=schedule: jax.jit(s).lower(np.int32(0)).compile())[0])
    medians = map(statistics.median, times.values())
    return Row(f"Piecewise, {boundaries:,} boundaries, trace and compile", "optax", *medians, 10)


def _restarts(cycles, rounds):
    period = 10_000
    cycle = {"init_value": 1e-3, "peak_value": 1e-3, "warmup_steps": 0, "decay_steps": period}
    ours = jax.jit(js.CosineRestarts(peak_value=1e-3, period_steps=period))
    theirs, steps = jax.jit(optax.sgdr_schedule([cycle] * cycles)), jnp.arange(cycles * period)
    assert_same(ours(steps), theirs(steps))
    times = race({"ours": lambda: ours(steps), "optax": lambda: theirs(steps)}, rounds)
    return Row(
        f"{cycles} restarts, {len(steps):,} steps", "optax.sgdr_schedule", *times.values(), 20
    )
