"""The example, and the benchmark on real runs."""

import inspect
import re

import numpy as np
import pytest

from benchmarks import forecast as benchmark
from benchmarks import forecast_speed
from jaxsched import forecast
from tests.forecast.world import LENGTH, law, rates_of, wsd
from tests.test_programs import ROOT, run_python

CURVES = ROOT.parent / "shared" / "curves"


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
