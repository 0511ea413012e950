"""The examples and benchmarks, run as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_python(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_digits_ranks_its_runs(tmp_path):
    lines = run_python(ROOT / "docs/examples/digits.py", cwd=tmp_path).splitlines()[1:]
    accuracies = [float(line.split("%")[0]) for line in lines]
    assert accuracies == sorted(accuracies, reverse=True)
    assert accuracies[0] > 96 > accuracies[-1]


def test_benchmarks_agree_with_their_peers_and_report():
    report = json.loads(run_python("-m", "benchmarks", "--quick", cwd=ROOT).splitlines()[-1])
    assert report["machine"]["jax"]
    assert min(result["ratio"] for result in report["results"]) > 0


def test_importing_the_package_loads_no_framework_and_no_backend(tmp_path):
    code = "import sys, jaxsched, jax._src.xla_bridge as b; print(*sys.modules, *b._backends)"
    loaded = set(run_python("-c", code, cwd=tmp_path).split())
    assert not loaded & {"flax", "orbax", "torch", "tensorflow", "matplotlib", "cpu"}
