"""The reports take the dicts that `grid` takes and returns."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxsched as js
from tests.report.test_mismatch import COSINE, cosine, log_of

RUN = {"schedule": COSINE, "seed": 0, "betas": (0.9, 0.95)}


def test_a_run_has_the_findings_of_its_schedule():
    assert js.check(RUN) == []
    assert js.check(RUN, 30_000) == js.check(COSINE, 30_000) != []
    assert js.describe(RUN) == js.describe(COSINE)


def test_a_grid_reports_each_schedule_once_however_many_seeds_it_has():
    (finding,) = js.check(js.grid(RUN, total_steps=[10_000, 20_000], seed=range(3)), 20_000)
    assert finding.message.startswith("total_steps=10000: The decay is over")
    assert js.check(js.grid(RUN, seed=range(3)), 30_000) == js.check(COSINE, 30_000)


def test_several_schedules_are_named():
    run = {"rates": {"body": COSINE, "head": COSINE.replace(total_steps=10_000)}, "seed": 0}
    (finding,) = js.check(run, 20_000)
    assert finding.message.startswith("In 'rates.head': The decay is over")
    with pytest.raises(ValueError, match=r"rates\.body and rates\.head"):
        js.describe(run)


def test_a_log_has_to_match_only_one_schedule():
    run, steps = RUN | {"weight_decay": js.Constant(0.1)}, np.array([5000])
    assert js.check(run, log=log_of(steps, cosine(steps))) == []
    assert [it.kind for it in js.check(run, log=log_of(steps, 2 * cosine(steps)))] == ["log"] * 2


def test_a_grid_is_drawn_without_its_plain_values():
    axes = js.plot(js.grid(RUN, peak_value=[1, 2], seed=range(2)))
    labels = [line.get_label() for line in axes.lines]
    plt.close("all")
    assert labels == ["schedule: peak_value=1", "schedule: peak_value=2"]


@pytest.mark.parametrize("report", [js.check, js.describe, js.plot])
def test_a_config_is_not_taken_for_a_run_without_mistakes(report):
    with pytest.raises(TypeError, match="from_config"):
        report(js.to_config(COSINE))
