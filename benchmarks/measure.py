"""Timing contenders side by side, and the rows of the report."""

import dataclasses
import statistics
import time

import jax
import numpy as np


@dataclasses.dataclass
class Row:
    """One comparison. With `at_least`, the ratio is the peer's time over ours; else the inverse."""

    work: str
    peer: str
    ours: float
    theirs: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "s"

    @property
    def ratio(self):
        if self.at_most:
            return self.ours / self.theirs
        return self.theirs / self.ours

    @property
    def met(self):
        return self.ratio <= self.at_most if self.at_most else self.ratio >= (self.at_least or 0)


def timed(work):
    """The seconds that `work()` takes until its result is ready, and the result."""
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def race(contenders, rounds):
    """The median warm time of each contender. They take turns, so that drift hits all alike."""
    names, times = list(contenders), {name: [] for name in contenders}
    for work in contenders.values():
        timed(work)
    order = np.random.default_rng(0)
    for _ in range(rounds):
        for name in order.permutation(names):
            times[name].append(timed(contenders[name])[0])
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def race_cold(contenders, rounds):
    """The same with JAX's caches emptied before each turn, so that compiling is included."""
    times, results = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, work in contenders.items():
            jax.clear_caches()
            seconds, results[name] = timed(work)
            times[name].append(seconds)
        assert_same(*results.values())
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def assert_same(ours, theirs, rtol=1e-4):
    """A race counts only between equal results. Optax's small values carry absolute error."""
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=1e-5 * float(np.max(np.abs(theirs))))
