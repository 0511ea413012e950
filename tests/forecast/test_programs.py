"""The command, the example, and the benchmark on real runs."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js
from benchmarks import forecast as benchmark
from benchmarks import forecast_speed
from jaxsched import forecast
from tests.cli.test_commands import _folder, run  # noqa: F401 (the fixture)
from tests.forecast.world import LENGTH, STEPS, law, rates_of, runs, true_losses, wsd
from tests.test_programs import ROOT, run_python

CURVES = ROOT.parent / "shared" / "curves"


def write_logs(header):
    for name, (schedule, steps, losses) in zip("abc", runs(), strict=True):
        rows = np.column_stack([steps, losses, rates_of(schedule, LENGTH + 1)[STEPS]])
        np.savetxt(f"{name}.csv", rows, "%.7g", ",", header=header, comments="")
        js.save(schedule, f"{name}.json")


@pytest.mark.program
def test_the_command_recommends_ranks_and_draws():
    write_logs("step,loss,lr")
    js.save(wsd(total_steps=8000, decay_steps=100), "abrupt.json")
    options = "--candidate a.json --candidate abrupt.json --save best.yaml -o picture.png"
    result = run(f"forecast a.csv b.csv c.csv --total-steps 8e3 {options}")
    assert (result.exit_code, result.stderr) == (0, "")
    best = js.load("best.yaml")
    assert repr(best) in result.stdout
    ranking = [line.split(maxsplit=4) for line in result.stdout.splitlines()[-5:-2]]
    names = ["recommended", "abrupt.json", "a.json (its total_steps is 4,000)"]
    assert [row[4] for row in ranking] == names
    assert float(ranking[0][0]) == pytest.approx(true_losses(best, 8000), abs=0.003)
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("default::UserWarning")
def test_the_command_marks_candidates_that_are_bolder_than_the_runs():
    write_logs("step,loss,lr")
    js.save(wsd(peak_value=1.5e-3, warmup_steps=0), "bold.json")
    js.save(wsd(peak_value=5e-3), "far.json")
    options = "--candidate bold.json --candidate far.json --candidate a.json"
    result = run(f"forecast a.csv b.csv c.csv --total-steps 4000 {options}")
    assert "bold.json (may diverge: a higher peak and a shorter warmup than" in result.stdout
    assert "far.json (may diverge: a higher peak than" in result.stdout
    assert result.stdout.count("may diverge") == 2
    assert re.fullmatch(r".*far.json: predict: the peak 0.005 is far above.*\n", result.stderr)


def test_the_command_marks_candidates_that_it_cannot_tell_apart():
    write_logs("step,loss,lr")
    for steps in (100, 200, 205):
        js.save(wsd(total_steps=8000, decay_steps=steps), f"{steps}.json")
    options = "--candidate 100.json --candidate 200.json --candidate 205.json"
    output = run(f"forecast a.csv b.csv c.csv --total-steps 8000 {options}").stdout
    assert "200.json (cannot be told apart from 205.json)" in output
    assert output.count("told apart") == 1


@pytest.mark.program
def test_the_command_on_a_run_in_progress():
    write_logs("step,loss,lr")
    constant, steps = wsd(total_steps=20_000), np.arange(100, 6001, 100)
    rows = np.column_stack(
        [steps, 0.8 * true_losses(constant, steps), rates_of(constant, 6001)[steps]]
    )
    np.savetxt("big.csv", rows, "%.7g", ",", header="step,loss,lr", comments="")
    js.save(wsd(total_steps=8000, decay_steps=3000), "late.json")
    line = "forecast a.csv b.csv c.csv --running big.csv"
    result = run(f"{line} --total-steps 8000 --candidate late.json --save best.json -o big.png")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "If it cools down now, at step 6,000" in result.stdout
    loss = re.search(r"(\S+) .* 600 steps, to step 6,600", result.stdout)[1]
    expected = 0.8 * true_losses(wsd(total_steps=6600, decay_steps=600), 6600)
    assert float(loss) == pytest.approx(expected, abs=0.003)
    assert "late.json (too late: the run has used other rates)" in result.stdout
    np.testing.assert_allclose(rates_of(js.load("best.json"), 6000), rates_of(constant, 6000), 1e-6)
    assert Path("big.png").exists()

    result = run(f"{line} --total-steps 5000")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "big.csv is already at step 6,000" in result.stderr


def test_the_command_on_logs_without_rates():
    write_logs("step,loss,other")
    line = "forecast a.csv b.csv --total-steps 8000"
    for options, message in [("", "a.csv has no learning rates"), ("--schedule a.json", "each")]:
        result = run(f"{line} {options}")
        assert result.exit_code == 2
        assert message in result.stderr
    assert "Recommended" in run(f"{line} --schedule a.json --schedule b.json").stdout


@pytest.mark.program
def test_the_example_reports_what_really_happened(tmp_path):
    output = run_python(ROOT / "docs/examples/forecast_long_run.py", "--steps", 60, cwd=tmp_path)
    designed, *cosines = map(float, re.findall(r"^(?:designed|cosine) .* (\S+)$", output, re.M))
    gap, verdict = re.search(r"The design is (\S+) (better|worse)", output).groups()
    assert len(cosines) == 6
    gain = float(gap) * (1 if verdict == "better" else -1)
    assert gain == pytest.approx(min(cosines) - designed, abs=2e-4)


def test_the_speed_benchmarks_peer_is_the_law():
    summed = forecast_speed.summed_loss(forecast_speed.saved_law(law()), rates_of(wsd(), LENGTH))
    assert summed == pytest.approx(float(law().predict(wsd(), LENGTH)), abs=2e-4)


@pytest.mark.skipif(not CURVES.exists(), reason="the public curves are not in ../shared/curves")
@pytest.mark.program
def test_choosing_among_real_runs():
    real, _, low, high = rows = benchmark.choosing(CURVES)
    error, correlation, regret = benchmark.choice_scores(rows)
    assert len(real) == 23
    assert error <= 0.01
    assert correlation >= 0.8
    assert regret <= 0.005
    assert np.mean((low <= real) & (real <= high)) >= 0.8


@pytest.mark.parametrize("name", ["fit", "load", *(x for x in vars(forecast.Law) if x[0] != "_")])
def test_every_argument_is_documented(name):
    public = getattr(forecast, name, None) or getattr(forecast.Law, name)
    arguments = [x for x in inspect.signature(public).parameters if x != "self"]
    explained = re.findall(r"^    (\w+): \S", inspect.getdoc(public).partition("Args:")[2], re.M)
    assert explained == arguments
