"""Files that hold more than one curve: rollbacks, dips, named runs and splits."""

import json

import numpy as np
import pytest

from tests.logs.conftest import lists


def table(*steps, name="loss"):
    """Each loss is the number of its row, from 1."""
    return f"step,{name}\n" + "".join(f"{step},{row}\n" for row, step in enumerate(steps, 1))


HISTORIES = {
    "a resume": ([10, 20, 30, 20, 30, 40], [1, 4, 5, 6]),
    "a resume on other steps": ([10, 20, 30, 15, 25, 35], [1, 4, 5, 6]),
    "a second run": ([10, 20, 30, 10, 20, 30], [4, 5, 6]),
    "a second run on other steps": ([3, 24, 47, 5, 30, 52], [4, 5, 6]),
    "a dip": ([10, 20, 30, 0, 1, 40], [1, 2, 3, 6]),
    "a dip of one record": ([10, 20, 30, 5, 40], [1, 2, 3, 5]),
    "dips from the start": ([0, 1, 10, 0, 1, 20, 0, 1, 30], [3, 6, 9]),
    "step 0 again before a resume": ([0, 10, 20, 30, 40, 0, 30, 40, 50], [1, 2, 3, 7, 8, 9]),
    "rows sorted by something else": ([30, 10, 40, 20], [2, 4, 1, 3]),
}


@pytest.mark.parametrize(("steps", "rows"), HISTORIES.values(), ids=HISTORIES)
def test_which_rows_are_kept(read, steps, rows):
    assert lists(read(table(*steps))) == ([steps[row - 1] for row in rows], rows, [], [])


def test_a_rollback_that_shortens_the_curve(read):
    with pytest.warns(UserWarning, match="abandoned at step 40.* after step 20 are left out"):
        assert read(table(10, 20, 30, 40, 20)).losses.tolist() == [1, 5]


def test_a_second_run_that_was_thinned_at_random_is_no_dip(read):
    random = np.random.default_rng(0)
    for _ in range(50):
        first, second = (np.sort(random.choice(n, n // 50, replace=False)) for n in (1000, 3000))
        steps = read(table(*first, *second)).steps
        assert steps[steps >= second[0]].tolist() == second.tolist()


def test_a_rollback_of_the_training_abandons_validation_losses_too(read):
    text = "step,loss,val_loss\n10,5,5.5\n20,4,\n30,9,9.5\n20,4,\n25,3,\n"
    for names in ({}, {"loss": "val_loss"}):
        with pytest.warns(UserWarning, match="went back to step 20.*first that of step 30"):
            assert read(text, **names).steps.tolist() == [10]


def test_an_evaluation_may_lag_behind_the_training(read):
    text = "step,loss,val_loss\n10,5,\n20,4,\n10,,5.5\n30,3,\n20,,4.5\n"
    assert lists(read(text)) == ([10, 20], [5.5, 4.5], [], [])


@pytest.mark.parametrize("batches", [1, 3, 10, 25])
def test_running_evaluations_of_any_length(read, batches):
    records = []
    for step in range(1, 31):
        records.append({"step": step, "learning/loss": 9})
        if step % 10 == 0:
            records += [{"step": batch, "eval/avg_loss": 8} for batch in range(batches)]
            records.append({"step": step, "eval/avg_loss": 1 / step})
    log = read(json.dumps(records), "metrics.json")
    assert lists(log) == ([10, 20, 30], [1 / 10, 1 / 20, 1 / 30], [], [])


@pytest.mark.parametrize("steps", [(1, 1, 2, 2, 3, 3), (50, 60, 1, 70, 2, 80, 3, 90)])
def test_interleaved_runs_without_names(read, steps):
    with pytest.warns(UserWarning, match="several runs"):
        read(table(*steps))


def test_ranks_may_repeat_a_value(read):
    assert read("step,loss\n" + "1,3\n" * 8 + "2,2\n" * 8).losses.tolist() == [3, 2]


@pytest.mark.parametrize("key", ["run", "run_name", "Group", "split"])
def test_named_runs_are_listed(read, key):
    text = f"{key},step,loss,lr\nwide,1,3,0.1\ntest,2,4,0.2\n"
    with pytest.raises(ValueError, match=rf"where=\{{'{key}': 'wide'\}}.*: 'wide', 'test'\.$"):
        read(text)
    assert lists(read(text, where={key: "test"})) == ([2], [4], [2], [0.2])


def test_where_takes_any_column_and_compares_numbers(read):
    text = "width,lr,step,loss\n64,0.001,1,3\n64,0.01,1,4\n128,0.001,1,5\n"
    assert read(text, where={"width": 64.0, "lr": "1e-3"}).losses.tolist() == [3]
    with pytest.raises(ValueError, match=r"'width' is never 32\. Choose from: '64', '128'"):
        read(text, where={"width": 32})
    with pytest.raises(ValueError, match=r"no column 'widht'.*Did you mean 'width'"):
        read(text, where={"widht": 64})


def test_validation_rows_give_the_loss_and_training_rows_the_rate(read):
    text = "step,mode,loss,lr\n1,train,5,0.1\n2,test,3,0\n2,val,4,0\n2,train,4.5,0.2\n"
    assert lists(read(text)) == ([2], [4], [1, 2], [0.1, 0.2])
    assert lists(read(text, where={"mode": "train"})) == ([1, 2], [5, 4.5], [1, 2], [0.1, 0.2])


def test_a_label_may_change_within_one_run(read):
    assert read("phase,step,loss\nwarmup,1,3\ndecay,2,2\n").losses.tolist() == [3, 2]


def test_a_column_of_any_name_may_tell_runs_apart(read):
    with pytest.warns(UserWarning, match="differ in 'arch'.*'wide', 'narrow'"):
        read("arch,step,loss\nwide,1,3\nwide,2,2\nnarrow,1,4\nnarrow,2,3\n")


def test_a_measurement_does_not(read):
    assert read("step,loss,metric\n1,3,0.1\n2,9,0.2\n2,2,0.3\n").losses.tolist() == [3, 2]


def test_a_nested_run(read):
    records = [{"step": 1, "loss": 2, "config": {"run": run}} for run in "ab"]
    with pytest.raises(ValueError, match="several values of 'config/run'"):
        read(json.dumps(records), "runs.json")


def test_rows_with_no_run_are_not_lost_in_silence(read):
    with pytest.warns(UserWarning, match="have no 'run' are left out, first in line 3"):
        read("run,step,loss\na,1,3\n,2,2\nb,1,4\n", where={"run": "a"})


@pytest.mark.parametrize(
    "rows",
    [
        [(1000, 3), (750, 3.1), (900, 3.2), (250, 3.5), (1, 5)],
        [(100, 2), (1, 9), (200, 3), (50, 1), (234, 5), (150, 4)],
    ],
    ids=["by the loss", "with ends off the grid"],
)
def test_rows_that_a_spreadsheet_sorted_are_all_kept(read, rows):
    log = read("step,loss\n" + "".join(f"{step},{loss}\n" for step, loss in rows))
    assert list(zip(log.steps, log.losses, strict=True)) == sorted(rows)


def test_a_glued_step_in_the_last_row(read):
    with pytest.warns(UserWarning, match="line 5 looks like two that a killed job glued"):
        assert read(table(10, 20, 30, 420)).steps.tolist() == [10, 20, 30]
    assert read(table(10, 20, 30, 400)).steps.tolist() == [10, 20, 30, 400]


def beside_training(*validation):
    rows = (f"{step},{20 - step},{loss}\n" for step, loss in enumerate(validation, 1))
    return "step,loss,val_loss\n" + "".join(rows)


def test_a_validation_loss_that_is_carried_over_counts_once(read):
    with pytest.warns(UserWarning, match="repeats the latest evaluation"):
        assert lists(read(beside_training("", 5, 5, 5, 4, 4, 4, 3)))[:2] == ([2, 5, 8], [5, 4, 3])
    assert read(beside_training(5, 5, 5, 5)).loss_name == "loss"


def test_a_validation_loss_that_has_converged_is_all_kept(read):
    losses = [5, 4, 3, 3, 3, 3, 3, 3]
    assert read(beside_training(*losses)).losses.tolist() == losses


def test_the_evaluations_own_lines_are_preferred_to_their_copies(read):
    lines = [f"step {s} | loss train: {20 - s}, val: {5 if s <= 3 else 4}\n" for s in range(1, 7)]
    lines.insert(3, "step 3: val loss 4\n")
    assert lists(read("".join(lines), "out.log")) == ([3], [4], [], [])


def test_an_accent_may_be_stored_in_two_ways(read):
    text = "run,step,loss\ncaf\u00e9,1,3\ncafe\u0301,2,2\nother,1,9\n"
    assert read(text, where={"run": "cafe\u0301"}).losses.tolist() == [3, 2]
