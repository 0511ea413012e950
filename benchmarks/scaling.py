"""Ten times the work at a fixed chunk size. As a script, it prints one call's peak memory."""

import os
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import optax

import jaxsched as js
from benchmarks import mlp
from benchmarks.measure import Row, assert_same, race

CHUNK_SIZE, STEPS = 16, 50


def rows(quick):
    size = CHUNK_SIZE if quick else 4 * CHUNK_SIZE
    assert_same(_sweep(10 * size)[:size], _sweep(size))
    yield from _tenfold(f"sweep of {10 * size}", ("sweep", size), ("sweep", 10 * size), quick)
    small, large = ("folder", size), ("folder", 10 * size)
    yield from _tenfold(f"sweep of {10 * size} into a folder, and reading it", small, large, quick)
    steps = STEPS if quick else 10 * STEPS
    small = "study", size, steps
    yield from _tenfold(f"study of {10 * size}", small, ("study", 10 * size, steps), quick)
    yield from _tenfold(f"study of {10 * steps:,} steps", small, ("study", size, 10 * steps), quick)


def _tenfold(work, small, large, quick):
    times = race({"large": lambda: _run(*large), "small": lambda: _run(*small)}, 1 if quick else 5)
    yield Row(work, "a tenth of it", *times.values(), at_most=11)
    if not quick or small[0] == "sweep":
        peaks = (peak_bytes("benchmarks.scaling", *arguments) for arguments in (large, small))
        yield Row(f"{work}, peak host memory", "a tenth of it", *peaks, at_most=1.05, unit="B")


def _run(kind, *sizes):
    return {"sweep": _sweep, "folder": _folder, "study": _study}[kind](*map(int, sizes))


def _study(size, steps):
    stable = js.WarmupStableDecay(peak_value=1, total_steps=steps, decay_steps="10%")
    peaks, decays = 1e-4 + 1e-7 * np.arange(size // 4), ["10%", "20%", "30%", "40%"]
    runs = js.grid(stable, peak_value=peaks, decay_steps=decays)
    return mlp.study(runs, mlp.make_data(), chunk_size=CHUNK_SIZE)


def _train(schedule, data):
    return mlp.train(optax.adamw(schedule), data, STEPS)


def _folder(size):
    """Half of the runs, then all of them, and then reading them without the program."""
    with tempfile.TemporaryDirectory() as folder:
        _sweep(size // 2, folder=folder)
        losses = _sweep(size, folder=folder)
        assert_same([row["result"] for row in js.load_results(folder)], losses)


def _sweep(size, **options):
    cosine = js.WarmupCosine(peak_value=1, total_steps=STEPS)
    batch = js.grid(cosine, peak_value=1e-3 + 1e-6 * np.arange(size))
    return js.sweep(
        _train, batch, mlp.make_data(), chunk_size=CHUNK_SIZE, progress_bar=False, **options
    )


def peak_bytes(module, *arguments):
    """In a new process, on the CPU: an accelerator may belong to this one alone."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return int(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def own_peak_bytes():
    if sys.platform == "linux":  # there, getrusage would report the parent's peak if it is higher
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    _run(*sys.argv[1:])
    print(own_peak_bytes())
