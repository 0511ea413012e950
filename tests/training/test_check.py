"""`check` of a steered run, against the log that it wrote."""

import numpy as np
import optax
import pytest

import jaxsched as js
from tests.training import runs
from tests.training.runs import PARAMS, sgd

pytestmark = pytest.mark.filterwarnings("ignore:(resume|reschedule):UserWarning")

COSINE = js.WarmupCosine(peak_value=1e-3, warmup_steps=10, total_steps=100)
LONGER = COSINE.replace(total_steps=200)


class LoggedRun:
    def __init__(self, schedule, clock="steps"):
        self.rates, self.tokens, self.clock = [], [], clock
        self.state = self.build(schedule).init(PARAMS)

    def build(self, schedule):
        self.optimizer = sgd(schedule, clock=self.clock)
        return self.optimizer

    def train(self, updates, tokens=1000):
        rates, self.state = runs.run(self.optimizer, updates, self.state, tokens)
        self.rates += rates
        self.tokens += [tokens] * updates

    def log(self, first=1, factor=1, axis=None):
        steps = np.arange(len(self.rates)) + first if axis is None else axis
        return js.Log(steps[:0], steps[:0], steps, factor * np.array(self.rates), "the log")


def kinds(findings):
    return [finding.kind for finding in findings]


@pytest.mark.parametrize("way", ["reschedule", "override", "restart"])
def test_a_run_that_was_extended(way):
    run = LoggedRun(COSINE)
    run.train(60)
    assert js.check(run.state, log=run.log()) == []
    if way == "reschedule":
        run.state = js.reschedule(run.state, LONGER)
    else:
        run.build(LONGER)
    if way == "override":
        run.state = js.resume(run.state, LONGER, policy="override")
    run.train(30)
    assert js.check(run.state, log=run.log(0)) == js.check(run.state, log=run.log(1)) == []


def test_only_the_state_explains_an_extended_run_and_it_still_finds_wrong_rates():
    run = LoggedRun(COSINE)
    run.train(60)
    run.state = js.reschedule(run.state, LONGER)
    run.train(30)
    assert kinds(js.check(LONGER, log=run.log())) == ["log"]
    (finding,) = js.check(run.state, log=run.log(factor=2))
    assert (finding.steps, "scaled by 2" in finding.message) == ((61, 90), True)
    assert js.check(run.state, log=run.log(factor=2), accept="log") == []


@pytest.mark.parametrize(
    ("schedule", "clock", "unit"),
    [
        (COSINE, "steps", {"steps": 1}),
        (COSINE.replace(warmup_steps=1e4, total_steps=1e5), "tokens", {"tokens": 1000}),
        (COSINE, js.DecayByTokens(total_tokens=1e5), {"tokens": 1000}),
    ],
)
def test_a_run_that_was_cooled_twice(schedule, clock, unit):
    run = LoggedRun(schedule, clock)
    for length, end in ((40, "10%"), (20, 0)):
        run.train(20)
        lengths = {name: length * size for name, size in unit.items()}
        run.state = js.cool_down(run.state, **lengths, end_value=end)
    with pytest.warns(UserWarning, match="nothing in it was compared"):
        assert js.check(run.state, log=run.log()) == []
    run.train(20)
    assert js.check(run.state, log=run.log()) == []
    assert kinds(js.check(run.state, log=run.log(factor=1.5))) == ["log"]


def test_a_growing_batch_is_checked_against_the_tokens():
    run = LoggedRun(COSINE.replace(warmup_steps=1e4, total_steps=1e5), "tokens")
    run.train(30, tokens=800)
    run.train(30, tokens=1200)
    assert js.check(run.state, log=run.log(axis=np.cumsum(run.tokens))) == []
    (finding,) = js.check(run.state, log=run.log())
    assert "log the rate against the tokens" in finding.message


def test_the_schedule_in_force_is_checked_too():
    state = sgd(COSINE).init(PARAMS)
    assert kinds(js.check(state, total_steps=200)) == ["over-early"]


def test_a_log_need_fit_only_one_group():
    run = LoggedRun(COSINE)
    run.train(20)
    states = {"slow": run.state, "fast": js.set_progress(sgd(4 * COSINE).init(0.0), steps=0)}
    assert js.check(states, log=run.log(factor=4)) == []
    findings = js.check(states, log=run.log(factor=2))
    assert [finding.message[:15] for finding in findings] == ["In group 'fast'", "In group 'slow'"]


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.sgd(0.1), r"no scheduled optimizer in it.*jaxsched\.scheduled"),
        (optax.adam(COSINE), "no scheduled optimizer in it"),
        (sgd(optax.linear_schedule(1, 0, 9)), "Pass the function"),
    ],
)
def test_bad_input(optimizer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        js.check({"opt_state": optimizer.init(PARAMS)})


def test_a_log_from_before_the_last_change_does_not_pass_as_checked():
    run = LoggedRun(COSINE)
    run.train(20)
    stale = run.log()
    run.train(10)
    with pytest.warns(UserWarning, match="no rate after update 30.*nothing in it was compared"):
        js.check(js.cool_down(run.state, steps=10), log=stale)
