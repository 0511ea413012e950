"""Axes that count something else than updates."""

import pytest

from tests.logs.conftest import lists


def by_epoch(*epochs):
    return "epoch,loss,lr\n" + "".join(f"{epoch},2,0.1\n" for epoch in epochs)


@pytest.mark.parametrize(
    ("epochs", "steps"),
    [
        ((0, 1, 2), [100, 200, 300]),
        ((1, 2, 3), [100, 200, 300]),
        ((4, 9, 14), [500, 1000, 1500]),
        ((5, 10, 15), [500, 1000, 1500]),
        ((0, 0.25, 1.0), [0, 25, 100]),
    ],
)
def test_an_epochs_values_belong_to_its_end(read, epochs, steps):
    log = read(by_epoch(*epochs), updates_per_step=100)
    assert log.steps.tolist() == log.rate_steps.tolist() == steps
    with pytest.raises(ValueError, match=r"by epoch.*updates_per_step"):
        read(by_epoch(*epochs))


def test_the_first_epoch_is_judged_by_the_whole_file(read):
    log = read("epoch,loss,val_loss\n0,4,\n1,3,3.5\n2,2,\n3,1,1.5\n", updates_per_step=10)
    assert log.steps.tolist() == [20, 40]


def test_a_log_that_begins_late_cannot_show_the_first_epoch(read):
    with pytest.warns(UserWarning, match="from 0 or from 1"):
        assert read(by_epoch(37, 38), updates_per_step=10).steps.tolist() == [370, 380]


def test_batches_that_have_only_their_epoch(read):
    with pytest.warns(UserWarning, match="several values for one 'Epoch'"):
        read("Epoch: [1] loss: 3\nEpoch: [1] loss: 2\n", updates_per_step=90)


PLACES = {
    "MAE": "[12:00:01.1] Epoch: [{e}]  [{i:3}/90]  eta: 0:10:00  loss: {i} (1.5)",
    "timm": "Train: {e} [{i:4}/90 ( 11%)]  Loss: {i} (1.5)",
    "mmengine": "05/13 22:58:17 - INFO - Epoch(train)  [{next}][{i}/90]  loss: {i}",
    "examples, not batches": "Train Epoch: {next} [{i}00/9000 (1%)]\tLoss: {i}",
    "a unit after it": "| epoch {next} | {i}/ 90 batches | loss {i} | 7/8 correct",
    "a progress bar": "\rEpoch {e}:  11%|#   | {i}/90 [00:01<00:02, 30.1it/s, loss={i}]",
    "a named batch": "Epoch {next}/5, Batch {i}, Loss: {i}",
    "a step": "Epoch [{next}/5], Step [{i}/90], Loss: {i}",
}


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize("form", PLACES.values(), ids=PLACES)
def test_a_batch_keeps_its_place_in_the_epoch(read, form, epochs):
    lines = [form.format(e=e, next=e + 1, i=i) + "\n" for e in range(epochs) for i in (10, 40)]
    log = read("".join(lines), "out.log", updates_per_step=90)
    assert lists(log)[:2] == ([10, 40, 100, 130][: 2 * epochs], [10, 40] * epochs)


@pytest.mark.parametrize(
    "form",
    [
        "Epoch {e}: 50%|## | {e}/9 [00:01, loss=2]",
        "Epoch {e} [3/40] val loss 2",
        "Epoch {e}, batch 32, loss 2",
        "Epoch {e} accuracy 7/8 loss 2",
    ],
)
def test_numbers_that_are_no_place_in_the_epoch(read, form):
    text = "".join(form.format(e=e) + "\n" for e in (1, 2, 3))
    assert read(text, "out.log", updates_per_step=90).steps.tolist() == [90, 180, 270]


def test_a_column_of_batches(read):
    table = "epoch,batch_idx,loss\n0,10,4\n0,40,3\n1,10,2\n"
    assert read(table, updates_per_step=90).steps.tolist() == [10, 40, 100]
    with pytest.raises(ValueError, match="'batch_idx' reaches 40"):
        read(table, updates_per_step=20)


def test_rounded_epochs(read):
    with pytest.warns(UserWarning, match="off by up to 7"):
        read(by_epoch(0.04, 0.07, 0.11), updates_per_step=1412)
    assert read(by_epoch(0.25, 0.5), updates_per_step=1412).steps.tolist() == [353, 706]


def test_a_named_axis_is_taken_as_it_is(read):
    assert read(by_epoch(0, 1), step="epoch").steps.tolist() == [0, 1]
    assert read(by_epoch(0, 1), step="epoch", updates_per_step=5).steps.tolist() == [5, 10]


def test_steps_that_start_again_in_each_epoch(read):
    table = "epoch,step,loss\n1,50,4\n1,100,3\n2,50,2\n2,100,1\n"
    assert read(table, updates_per_step=120).steps.tolist() == [50, 100, 170, 220]
    with pytest.raises(ValueError, match="does not count epochs of 25 updates"):
        read(table, updates_per_step=25)
    with pytest.raises(ValueError, match="starts again in each epoch"):
        read("epoch,step,loss\n1,100,3\n2,100,1\n")


def test_a_step_that_is_the_epoch(read):
    table = "step,epoch,loss\n0,0,3\n1,1,2\n2,2,1\n"
    with pytest.warns(UserWarning, match="may count epochs.*updates_per_step"):
        read(table)
    assert read(table, updates_per_step=10).steps.tolist() == [10, 20, 30]


def test_the_length_of_an_epoch_is_not_applied_to_updates(read):
    table = "step,epoch,loss\n100,0,3\n200,1,2\n"
    with pytest.raises(ValueError, match="meant for 'epoch'"):
        read(table, updates_per_step=100)
    assert read(table, updates_per_step=1 / 4).steps.tolist() == [25, 50]


def test_a_logger_that_is_called_three_times_for_each_update(read):
    table = "_step,lr\n" + "".join(f"{call},{round(call / 3)}\n" for call in range(10))
    with pytest.warns(UserWarning, match="calls of its logger.*updates_per_step"):
        read(table)
    assert lists(read(table, updates_per_step=1 / 3)) == ([], [], [0, 1, 2, 3], [0, 1, 2, 3])


def test_a_real_count_is_preferred_to_that_of_weights_and_biases(read):
    chart = (
        "Step,a - iter,a - loss,a - lr,b - iter,b - loss,b - lr\n0,0,4,1,0,9,3\n1,50,3,2,70,8,4\n"
    )
    assert lists(read(chart, where={"run": "b"})) == ([0, 70], [9, 8], [0, 70], [3, 4])
    assert lists(read(chart, loss="a - loss")) == ([0, 50], [4, 3], [0, 50], [1, 2])
    with pytest.raises(ValueError, match="meant for 'Step', but the log has 'a - iter' too"):
        read(chart, loss="a - loss", updates_per_step=50)


def test_an_export_of_a_keras_tag(read):
    export, name = "Wall time,Step,Value\n1.7e9,0,3\n1.7e9,1,2\n", "run-train-tag-epoch_loss.csv"
    with pytest.raises(ValueError, match="updates_per_step"):
        read(export, name)
    assert read(export, name, updates_per_step=7).steps.tolist() == [7, 14]


def test_evaluations_that_are_counted_apart_from_the_training(read):
    table = "step,loss,val_loss,lr\n100,3,,1\n1,,4,\n200,2,,1\n2,,3,\n"
    with pytest.warns(UserWarning, match="may count epochs or evaluations"):
        read(table)
    assert lists(read(table, updates_per_step=100)) == ([100, 200], [4, 3], [100, 200], [1, 1])
