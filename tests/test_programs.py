"""The examples and benchmarks, run as a user runs them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_python(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.program
def test_digits_ranks_its_runs(tmp_path):
    lines = run_python(ROOT / "docs/examples/digits.py", cwd=tmp_path).splitlines()[2:]
    accuracies = [float(line.split("%")[0]) for line in lines]
    assert accuracies == sorted(accuracies, reverse=True)
    assert accuracies[0] > 96 > accuracies[-1]
    assert {line.split()[1] for line in lines} == {"WarmupCosine", "WarmupStableDecay"}


@pytest.mark.program
def test_language_model_resumes_and_cools_down(tmp_path):
    def run(*options):
        script = ROOT / "docs/examples/language_model.py"
        return run_python(script, "--tokens", "1.4e5", *options, cwd=tmp_path).splitlines()

    def as_if_killed_before_the_last_checkpoint():
        shutil.rmtree(max((tmp_path / "checkpoints").iterdir(), key=lambda path: int(path.name)))

    whole = run()
    as_if_killed_before_the_last_checkpoint()
    assert run() == ["Resumed after update 100.", *whole]

    cooled = run("--tokens", "1e6", "--policy", "override", "--cool-down", "5e4")[-1]
    tokens, rate = re.search(r"(\d+) tokens at a rate of (.*)\.", cooled).groups()
    assert 1.9e5 < int(tokens) < 1.95e5
    assert 0 < float(rate) < 4e-4
    as_if_killed_before_the_last_checkpoint()
    assert run("--tokens", "1e6", "--cool-down", "5e4") == ["Resumed after update 150.", cooled]


@pytest.mark.program
def test_benchmarks_agree_with_their_peers_and_report():
    report = json.loads(run_python("-m", "benchmarks", "--quick", cwd=ROOT).splitlines()[-1])
    assert report["machine"]["jax"]
    assert min(result["ratio"] for result in report["results"]) > 0


def test_importing_the_package_loads_no_framework_and_no_backend(tmp_path):
    code = "import sys, jaxsched, jax._src.xla_bridge as b; print(*sys.modules, *b._backends)"
    loaded = set(run_python("-c", code, cwd=tmp_path).split())
    assert not loaded & {"flax", "orbax", "torch", "tensorflow", "matplotlib", "cpu"}
