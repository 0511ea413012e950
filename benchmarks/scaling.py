"""Ten times the batch at a fixed chunk size. As a script, it prints one sweep's peak memory."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import optax

import jaxsched as js
from benchmarks import mlp
from benchmarks.measure import Row, assert_same, race

CHUNK_SIZE, STEPS = 16, 50


def rows(quick):
    small = CHUNK_SIZE if quick else 4 * CHUNK_SIZE
    assert_same(_sweep(10 * small)[:small], _sweep(small))
    times = race(
        {"large": lambda: _sweep(10 * small), "small": lambda: _sweep(small)}, 1 if quick else 9
    )
    work, peer = f"sweep of {10 * small} in chunks of {CHUNK_SIZE}", f"sweep of {small}"
    yield Row(work, peer, *times.values(), at_most=11)
    yield Row(
        f"{work}, peak host memory",
        peer,
        *map(_peak_bytes, (10 * small, small)),
        at_most=1.05,
        unit="B",
    )


def _train(schedule, data):
    return mlp.train(optax.adamw(schedule), data, STEPS)


def _sweep(size):
    cosine = js.WarmupCosine(peak_value=1, total_steps=STEPS)
    batch = js.grid(cosine, peak_value=1e-3 + 1e-6 * np.arange(size))
    return js.sweep(_train, batch, mlp.make_data(), chunk_size=CHUNK_SIZE, progress_bar=False)


def _peak_bytes(size):
    """In a new process, on the CPU: an accelerator may belong to this one alone."""
    command = [sys.executable, "-m", "benchmarks.scaling", str(size)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return int(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def _own_peak_bytes():
    if sys.platform == "linux":  # there, getrusage would report the parent's peak if it is higher
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    _sweep(int(sys.argv[1]))
    print(_own_peak_bytes())
