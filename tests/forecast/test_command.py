"""`jaxsched forecast`."""

import re
from pathlib import Path

import numpy as np
import optax
import pytest

import jaxsched as js
from jaxsched._cli import forecast_report
from tests.cli.test_commands import _folder, run  # noqa: F401 (the fixture)
from tests.forecast import test_folders
from tests.forecast.world import (
    LENGTH,
    PEAK,
    STEPS,
    TRUTH,
    law,
    law_with,
    rates_of,
    runs,
    true_losses,
    wsd,
)
from tests.logs.test_events import write as write_events

PLATEAU = wsd(total_steps=20_000)
RUNNING = "forecast law.json --running big.csv"


def write_log(name, schedule, steps, losses, header="step,loss,lr"):
    rows = np.column_stack([steps, losses, rates_of(schedule, steps[-1] + 1)[steps]])
    np.savetxt(name, rows, "%.7g", ",", header=header, comments="")


@pytest.fixture(autouse=True)
def _files(_folder):  # noqa: F811
    """Three short runs, their law, and a larger model at step 4,000."""
    for name, (schedule, steps, losses) in zip("abc", runs(), strict=True):
        write_log(f"{name}.csv", schedule, steps, losses)
        js.save(schedule, f"{name}.json")
    law().save("law.json")
    write_log("big.csv", PLATEAU, STEPS, 0.8 * true_losses(PLATEAU, STEPS))


def output_of(line, piped=None):
    result = run(line, piped)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def ranking_in(output):
    """The loss, the step and the notes of each schedule, by its name."""
    rows = re.findall(r"^ +(\S+) +\S+ to \S+ +([\d,]+)  (\S+) ?(.*)$", output, re.M)
    return {name: (float(loss), step, notes) for loss, step, name, notes in rows}


def cooldowns_in(output):
    """The start and the length of each cooldown, whose forecast must be right."""
    pattern = r"(\S+) +(\S+) to (\S+) +from step (\d+) for (\d+) steps to step (\d+)"
    rows = np.array(re.findall(pattern, output.replace(",", "")), float)
    for loss, low, high, start, steps, end in rows:
        real = 0.8 * true_losses(wsd(total_steps=end, decay_steps=steps), end)
        assert loss == pytest.approx(real, abs=0.003)
        assert low < real < high
        assert end == start + steps
    return rows[:, 3:5].astype(int).tolist()


def test_it_recommends_and_ranks():
    js.save(wsd(total_steps=8000, decay_steps=100), "abrupt.json")
    options = "--candidate abrupt.json --save best.yaml"
    output = output_of(f"forecast a.csv b.csv c.csv --total-steps 8e3 {options}")
    best, ranking = js.load("best.yaml"), ranking_in(output)
    assert repr(best) in output
    assert list(ranking) == ["recommended", "abrupt.json"]
    assert ranking["recommended"][0] == pytest.approx(true_losses(best, 8000), abs=0.003)


def test_a_candidate_is_ranked_where_it_stops():
    short, long = wsd(end_value="50%"), wsd(total_steps=9000)
    js.save(short, "short.json")
    js.save(long, "long.json")
    line = "forecast law.json --total-steps 8000 --candidate - --candidate long.json"
    ranking = ranking_in(output_of(line, Path("short.json").read_text()))
    assert ranking["-"] == (
        pytest.approx(true_losses(short, LENGTH), abs=0.003),
        "4,000",
        "(a shorter run: it ends 4,000 steps sooner)",
    )
    assert ranking["long.json"] == (
        pytest.approx(true_losses(long, 8000), abs=0.003),
        "8,000",
        "(cut off: it would end at step 9,000)",
    )
    drawn = forecast_report.picture(law(), {"short": short}, 8000).lines[-1].get_xydata()
    assert drawn[-1] == pytest.approx([LENGTH, float(true_losses(short, LENGTH))], abs=0.003)


def test_the_end_of_a_candidate_need_not_be_a_field():
    flat, decay = js.Constant(PEAK), js.WarmupLinear(peak_value=PEAK, total_steps=1000)
    joined = js.Join([flat, decay], boundaries=[2000])
    maxtext = js.convert("maxtext", {"learning_rate": PEAK, "steps": 4000})
    ends = [forecast_report._last_step(x, 4000) for x in (joined, flat, maxtext)]
    assert ends == [3000, 4000, 4000]


@pytest.mark.filterwarnings("default::UserWarning")
def test_it_marks_candidates_that_are_bolder_than_the_runs():
    js.save(wsd(peak_value=1.5e-3, warmup_steps=0), "bold.json")
    js.save(wsd(peak_value=5e-3), "far.json")
    options = "--candidate bold.json --candidate far.json --candidate a.json"
    result = run(f"forecast law.json --total-steps 4000 {options}")
    assert "bold.json (may diverge: a higher peak and a shorter warmup than" in result.stdout
    assert "far.json (may diverge: a higher peak than" in result.stdout
    assert result.stdout.count("may diverge") == 2
    assert re.fullmatch(r".*far.json: predict: the peak 0.005 is far above.*\n", result.stderr)


def test_it_marks_candidates_that_it_cannot_tell_apart():
    for steps in (100, 200, 205):
        js.save(wsd(total_steps=8000, decay_steps=steps), f"{steps}.json")
    options = "--candidate 100.json --candidate 200.json --candidate 205.json"
    output = output_of(f"forecast law.json --total-steps 8000 {options}")
    assert "200.json (cannot be told apart from 205.json)" in output
    assert output.count("told apart") == 1


def test_cooldowns_now_and_later_need_no_length():
    output = output_of(f"{RUNNING} -o big.png")
    now, later = [[4000, 200], [4000, 400], [4000, 800]], [[4818, 482], [5636, 564], [6455, 646]]
    assert cooldowns_in(output) == [*now, *later, [7273, 727]]
    assert "Recommended" not in output
    assert Path("big.png").read_bytes().startswith(b"\x89PNG")


def test_a_law_that_was_saved_after_adapt_brings_its_run():
    law().adapt(js.read_log("big.csv")).save("adapted.json")
    assert cooldowns_in(output_of("forecast adapted.json")) == cooldowns_in(output_of(RUNNING))


@pytest.mark.parametrize(("total", "later"), [(4300, 0), (5000, 4), (16_000, 4)])
def test_the_recommended_call_gives_the_rates_of_the_saved_schedule(total, later):
    js.save(wsd(total_steps=total, decay_steps=total - 1000), "late.json")
    output = output_of(f"{RUNNING} --total-steps {total} --candidate late.json --save best.json")
    assert "too late: the run has used other rates" in ranking_in(output)["late.json"][2]
    ends = [start + steps for start, steps in cooldowns_in(output)[3:]]
    assert (len(ends), max(ends, default=total)) == (later, total)
    assert "Piecewise" not in output

    start, call = re.search(r"ool down (?:now, )?at step (\S+):\n +(.*)", output).groups()
    assert (start == "4,000") == (total < 16_000)
    state = js.scheduled(optax.sgd, PLATEAU).init(0.0)
    program = {"js": js, "opt_state": js.set_progress(state, steps=int(start.replace(",", "")))}
    exec(call, program)
    followed = js.in_force(program["opt_state"])["learning_rate"]
    saved = js.load("best.json")
    np.testing.assert_allclose(rates_of(followed, total + 1), rates_of(saved, total + 1), 1e-6)


def test_an_ending_of_another_shape_is_listed_from_now_on(capsys):
    rate_too_high = {"A": 1.0, "B": 1.0, "h": 0.1}  # so it pays to drop at once, and decay later
    losses = true_losses(PLATEAU, STEPS, TRUTH | rate_too_high)
    adapted = law_with(**rate_too_high).adapt((PLATEAU, STEPS, losses))
    best = adapted.design(total_steps=20_000)
    forecast_report.print_recommendation(adapted, best, 20_000)
    output = capsys.readouterr().out
    steps, rates = np.array(re.findall(r"^ +(\d+)  (\S+)$", output.replace(",", ""), re.M), float).T
    assert (steps[0], steps[-1]) == (LENGTH, 20_000)
    listed = np.interp(np.arange(LENGTH, 20_000), steps, rates)
    expected = [*rates_of(PLATEAU, LENGTH), *listed]
    np.testing.assert_allclose(rates_of(best, 20_000), expected, atol=1e-6 * PEAK)

    state = js.set_progress(js.scheduled(optax.sgd, PLATEAU).init(0.0), steps=LENGTH)
    js.save(best, "best.json")
    program = {"js": js, "opt_state": state, "FILE": "best.json"}
    exec(re.search("opt_state = .*", output)[0], program)
    assert js.in_force(program["opt_state"]) == {"learning_rate": best}


def test_the_folder_of_a_study_beside_a_log_with_another_name_for_the_loss():
    test_folders.fill("results")
    steps = np.arange(10, 401, 10)
    plateau = test_folders.WSD.replace(total_steps=1000)
    result = test_folders.study(js.stack([plateau]), None)
    write_log("big.csv", plateau, steps, result.curves[0, :40], header="step,nll,lr")
    output = output_of("forecast results --running big.csv --loss result --loss nll")
    assert "run 2 (total_steps=305" in output
    assert "If it cools down now, at step 400" in output


def test_a_folder_of_events_is_a_log():
    schedule, steps, losses = runs()[0]
    loss, rates = dict(zip(steps, losses, strict=True)), rates_of(schedule, LENGTH + 1)
    write_events("events", steps, loss=loss.get, lr=rates.item)
    assert re.search(r"4,000 .* events\n", output_of("forecast events b.csv --total-steps 8000"))


def test_logs_without_rates():
    for name, each in zip("ab", runs(), strict=False):
        write_log(f"{name}.csv", *each, header="step,loss,other")
    line = "forecast a.csv b.csv --total-steps 8000"
    assert "a.csv has no learning rates" in run(line).stderr
    assert "Recommended" in output_of(f"{line} --schedule a.json --schedule b.json")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.csv b.csv", "with --total-steps, or its log with --running"),
        ("law.json", "with --total-steps, or its log with --running"),
        ("law.json --running big.csv --save x.json", "--save needs the length"),
        ("law.json --running big.csv --candidate a.json", "--candidate needs the length"),
        ("law.json --running big.csv --total-steps 3000", "big.csv is already at step 4,000"),
        ("a.csv law.json --total-steps 8000", "law.json is not a log"),
        ("a.csv --running law.json", "--running takes the log of one run"),
        ("a.csv b.csv --total-steps 8000 --schedule a.json", "once for each of the 2 logs"),
        ("law.json --total-steps 8000 --schedule a.json", "--schedule is only for --running"),
        ("a.csv --total-steps 8000 --loss a --loss b", "Give --loss once"),
        (f"{test_folders.FORMATS}/folders-3/sweep --total-steps 8000", "the folder of a sweep"),
    ],
    ids=lambda text: text.rpartition("/")[2],
)
def test_mistakes(words, message):
    result = run(f"forecast {words}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
