"""What growth and a kill cost a study in updates, and what branching costs in memory.

As a script, it prints the peak memory of one study.
"""

import contextlib
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np

import jaxsched as js
from benchmarks import mlp
from benchmarks.measure import Row, assert_same
from benchmarks.scaling import own_peak_bytes, peak_bytes

PEAKS, LANES = [1e-4, 3e-4, 1e-3], 8


def rows(quick):
    length, interval = (40, 15) if quick else (1000, 150)
    stable = js.WarmupStableDecay(peak_value=1, warmup_steps=4, total_steps=99, decay_steps="20%")
    runs = js.grid(stable, peak_value=PEAKS, total_steps=[length // 2, length])
    yield _doubled(runs, js.grid(stable, peak_value=PEAKS, total_steps=[2 * length]), interval)
    yield _killed(runs, interval, [29] if quick else [149, 401, 449, 750, 999])
    for devices in [4] if quick else [1, 4]:
        yield _memory(devices, 2**20 if quick else 2**24)


def _doubled(runs, longer, interval):
    data = mlp.make_data()
    batches = mlp.stream(data, longer.total_steps.max())
    with tempfile.TemporaryDirectory() as folder:
        mlp.streamed_study(runs, data, batches, folder=folder, checkpoint_every=interval)
        result = mlp.streamed_study(longer, data, batches, folder=folder)
    assert_same(result.final, mlp.one_by_one(longer, data, batches))
    new = js.plan(js.stack([runs, longer])).updates - js.plan(runs).updates
    peer = f"the {new:,} new updates, and one checkpoint_every for each of {len(PEAKS)} starts"
    allowed = new + interval * len(PEAKS)
    work = "doubling the longest length of a study"
    return Row(work, peer, result.updates, allowed, at_most=1, unit="updates")


class _Killed(Exception):
    pass


def _killed(runs, interval, moments):
    """The most that a branch loses if the study is cut off just before one of these updates."""
    data, plan, lost = mlp.make_data(), js.plan(runs), []
    batches = mlp.stream(data, runs.total_steps.max())
    expected = mlp.one_by_one(runs, data, batches)
    for moment in moments:

        def until_killed(start, moment=moment):
            yield from batches[start:moment]
            raise _Killed

        with tempfile.TemporaryDirectory() as folder:
            options = {"folder": folder, "checkpoint_every": interval}
            with contextlib.suppress(_Killed):
                mlp.streamed_study(runs, data, until_killed, **options)
            resumed = mlp.streamed_study(runs, data, batches, **options)
        assert_same(resumed.final, expected)
        left = sum(max(segment.stop - max(segment.start, moment), 0) for segment in plan)
        branches = sum(segment.start <= moment < segment.stop for segment in plan)
        lost.append((resumed.updates - left) / branches)
    work = f"updates that a branch loses in the worst of {len(moments)} kills"
    return Row(work, "checkpoint_every", max(*lost, 1), interval, at_most=1, unit="updates")


def _memory(devices, numbers):
    large, tiny = (peak_bytes("benchmarks.saved_states", devices, size) for size in (numbers, 4))
    work = f"peak memory of a study that branches twice, on {devices} CPU device(s)"
    chunk = LANES * 4 * numbers
    return Row(work, "the states of one chunk", max(large - tiny, 1), chunk, at_most=2.2, unit="B")


def _branching_study(numbers):
    """All its branches fit into one chunk, so no states wait."""
    table = js.Piecewise(init_value=1, boundaries=[2, 4], values=[1, 1])
    values = [[first, second] for first in (1, 2) for second in range(LANES // 2)]

    def init(rate):
        return [jnp.full(numbers // 4, rate)] * 4

    def step(state, rate, index):
        return [array + rate for array in state]

    runs = js.grid(table, values=values)
    result = js.study(
        init, step, lambda state: state[-1][-1], runs, steps=6, chunk_size=LANES, progress_bar=False
    )
    assert_same(result.final, 3 + 2 * np.sum(values, axis=1))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
    _branching_study(int(sys.argv[2]))
    print(own_peak_bytes())
