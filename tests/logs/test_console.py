"""What trainers print. The lines are written after those of the real ones."""

import pytest

from tests.logs.conftest import lists

TRAINING = {
    "torchtitan": "[rank0]:[titan] 2025-06-04 08:51:48,074 - root - INFO - \x1b[31mstep: {step:2}"
    "  \x1b[32mloss: {loss:7.4f}  \x1b[33mmemory: 27.34GiB(28.78%)  tps: 7,034\x1b[39m",
    "Megatron": " [2025-04-13 23:41:57] iteration {step:8}/    1000 | elapsed time per iteration"
    " (ms): 837.6 | lm loss: {loss:E} | loss scale: 4096.0 | number of nan iterations:   0 |",
    "a total": "step:{step}/1770 train_loss:{loss} train_time:12222ms step_avg:97.78ms",
    "mmengine": "05/13 22:58:17 - mmengine - INFO - Iter(train) [{step:5}/40000]  eta: 16:31:08"
    "  loss: {loss}  aux.loss_ce: 0.6672",
    "the loss first": "INFO:tensorflow:loss = {loss}, step = {step} (12.785 sec)",
    "a dict": "{{'loss': {loss}, 'epoch': 0.5, 'global_step': {step}}}",
    "JSON after a prefix": 'INFO {{"step": {step}, "loss": {loss}}}',
    "an array": "step {step} took 3 s loss Array({loss}, dtype=float32), time per step 0.3",
    "prose": "Finished training step {step}. The loss is {loss}.",
    "a path with a split's name": "/home/test/eval.py:12] step {step} val_acc 0.5 loss {loss}",
    "a later step": "step {step} loss {loss} | next checkpoint at step 500",
    "a step's duration": "iter {step} loss {loss} step: 412ms",
    "numbered terms": "step {step} loss 1: 0.5 loss 2: 0.25 total loss {loss}",
    "tput's codes": "\x1b[?25l\x1b[1mstep\x1b(B\x1b[m {step} loss {loss}",
    "a progress bar": "\rSteps: 10%|#   | step={step}, loss={loss}]",
}
EVALUATIONS = {
    "Megatron": " validation loss at iteration {step} | lm loss value: {loss:E} | lm loss PPL: 9 |",
    "MaxText": "Completed eval after train step {step}, loss={loss}, avg_z_loss=0.000",
    "older MaxText": "eval metrics after step: {step}, loss={loss}, total_weights=512.0",
    "torchtitan": "[titan] - root - INFO - validate step: {step}  loss: {loss}",
    "nanoGPT": "step {step}: train loss 9.0000, val loss {loss}",
    "splits as headings": "step {step} | train: loss 9 | val: loss {loss}",
    "a split at the end": "step {step} loss {loss} [val]",
    "a split as a setting": "step={step} split=val loss={loss}",
}
LOSSES = ([10, 20], [6.5, 5.25], [], [])


def printed(form):
    return "".join(form.format(step=s, loss=x) + "\n" for s, x in zip(*LOSSES[:2], strict=True))


@pytest.mark.parametrize("form", TRAINING.values(), ids=TRAINING)
def test_one_rule_reads_them_all(read, form):
    log = read(f"Starting, at last\n{printed(form)}Done, 2 errors\n", "out.log")
    assert lists(log) == LOSSES
    assert "val" not in log.loss_name


@pytest.mark.parametrize("form", EVALUATIONS.values(), ids=EVALUATIONS)
def test_evaluations_are_kept_apart_and_preferred(read, form):
    assert lists(read(printed(f"{form}\niter {{step}}: loss 8.0"), "out.log")) == LOSSES


@pytest.mark.parametrize(
    "other",
    [
        "Namespace(steps=1000, lr=0.1, warmup_steps=5)",
        '{\n  "lr": 0.1,\n  "steps": 1000\n}',
        "for step, loss in enumerate(losses):\n    step, loss = f(0, 1)",
        "def update(p, step, lr):\n    x = y\n    return x.view(1, 2, 3)",
        "Best model at step 10, val loss 1.0",
        "step 20: val_loss improved from 9.0 to 8.0",
        "saving checkpoint at step 500",
    ],
)
def test_other_lines_are_no_records(read, other):
    text = printed("step {step}: loss {loss}")
    assert lists(read(f"{other}\n{text}{other}\n", "out.log")) == LOSSES


def test_megatrons_test_set_is_not_its_validation_set(read):
    line = " validation loss at iteration 20 on test set | lm loss value: 1.0 |\n"
    assert lists(read(printed(EVALUATIONS["Megatron"]) + line, "out.log")) == LOSSES


def test_rates_may_have_lines_of_their_own(read):
    log = read(printed("Iteration {step}, loss = {loss}\nIteration {step}, lr = 1e-0{step}"))
    assert lists(log) == ([10, 20], [6.5, 5.25], [10, 20], [1e-10, 1e-20])


def test_other_names_are_listed_and_can_be_given(read):
    text = printed("s:{step} tel:{loss}")
    with pytest.raises(ValueError, match=r"no line names both.*: 's', 'tel'\.$"):
        read(text, "main.log")
    assert lists(read(text, "main.log", step="s", loss="tel")) == LOSSES


def test_commas_do_not_make_a_table(read):
    assert lists(read(printed(TRAINING["torchtitan"]), "out.log")) == LOSSES


def test_underscores_between_thousands(read):
    assert read("step 500 loss 3\nstep 1_000 loss 2\n").steps.tolist() == [500, 1000]


def test_several_ranks(read):
    line = "[rank1]:step: {step} loss: {loss}"
    assert lists(read(printed(f"{line}\n[rank0]:step: {{step}} loss: {{loss}}"))) == LOSSES
    text = printed(f"{line}\n[rank0]:step: {{step}} loss: 1")
    with pytest.warns(UserWarning, match="differ in 'rank'"):
        read(text)
    assert lists(read(text, where={"rank": 1})) == LOSSES


def test_the_batches_of_an_evaluation_are_no_curve(read):
    text = printed("step {step} loss {loss}\neval step 1/2 loss 4\neval step 2/2 loss 3")
    with pytest.raises(ValueError, match=r"batches of an evaluation.*such as 'loss'"):
        read(text)
    assert lists(read(text, loss="loss")) == LOSSES


@pytest.mark.parametrize("start", ["", "step 1 loss 2\n" * 300], ids=["first", "later"])
def test_a_line_past_the_limit(read, start):
    with pytest.raises(ValueError, match="longer than the limit of 5,000,000 characters"):
        read(start + "1," * 2_500_001)


def test_named_runs(read):
    text = printed("run=a-1 step={step} loss={loss}") + "run=a-2 step=10 loss=1\n"
    assert lists(read(text, "out.log", where={"run": "a-1"})) == LOSSES


@pytest.mark.parametrize(
    ("end", "warning"),
    [("step 30: loss 4.", "cut off"), ("step 30: val loss 4.step 20: loss 5.250\n", "glued")],
)
def test_a_killed_job(read, end, warning):
    with pytest.warns(UserWarning, match=warning):
        assert lists(read(printed("step {step}: loss {loss:.3f}") + end, "out.log")) == LOSSES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Traceback (most recent call last):\n  File a.py, line 3\n", "no line names both"),
        ("Epoch 1/2\n9/9 - 3s 4ms/step - loss: 0.3\n", "in different lines"),
        ("step:1K loss:0.3\n", "'step' is '1K' in line 1"),
        ("step 1 loss 0,35\n", "'loss' is '0,35' in line 1"),
    ],
)
def test_text_that_cannot_be_read(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, "out.log")


@pytest.mark.parametrize(
    "piece", ["1", "1,", "1.", " ", "a", "a-", "(", "\x1b[", "-", "step ", "1/", "a/", "val/"]
)
def test_a_long_line_does_not_hang(read, piece):
    """A pattern with a quadratic worst case would take many minutes here."""
    assert lists(read(f"x{piece * 100_000}x\n{printed('step {step} loss {loss}')}")) == LOSSES


SHARED_NAMES = [
    "train/val loss: 9.0/{loss}",
    "val/train loss: {loss} / 9.0",
    "Loss (Train/Val): 9.0/{loss} | acc (train/val): 0.5/0.4",
    "mean loss [train|val] = [9.0]|[{loss}]",
    "loss (train, val) = (9.0, {loss})",
    "train, val loss: 9.0, {loss}",
    "loss train/val/test 9.0/{loss}/8.0",
    "train loss/val loss: 9.0/{loss}",
    "train_loss/val_loss=9.0/{loss}",
    "train vs val loss: 9.0 vs {loss} acc 0.5",
    "train & val loss: 9.0 {loss}",
    "train/val_loss: 9.0/{loss}",
    "train-loss/val-loss: 9.0/{loss}",
    "train loss, val loss: 9.0, {loss}",
    "(train loss, val loss) = (9.0, {loss})",
    "train/val loss: tensor(9.0)/tensor({loss})",
    "loss: {{'train': 9.0, 'val': {loss}}}",
    "loss 9.0 train, {loss} val",
    "loss 9.0 (train) {loss} (val) acc 0.5",
    "[train] loss 9.0 [val] loss {loss}",
    "loss train 9.0 val {loss} acc 0.5",
    "tr/val loss 9.0/{loss}",
    "train loss/acc: 9.0/0.5 val acc/loss: 0.4/{loss}",
    "loss train: 9.0, val: {loss}",
    "train loss 9.0 (val {loss})",
    "train_loss 9.0 / val {loss} / test 8.0",
    "loss: train 9.0, val {loss}",
    "loss 9.0 (train), {loss} (val)",
    "loss {loss} [val] loss 9.0 [train]",
]


@pytest.mark.parametrize("form", SHARED_NAMES)
def test_numbers_that_share_a_name(read, form):
    log = read(printed(f"step {{step}} | {form}"), "out.log")
    assert lists(log) == LOSSES
    assert "val" in log.loss_name.lower()
    assert lists(read(printed(f"step {{step}} | {form}"), "out.log", loss=log.loss_name)) == LOSSES


@pytest.mark.parametrize(
    "form",
    [
        "epoch/step: 1/{step} loss {loss}",
        "train/step {step}/900 train/loss {loss}",
        "step {step} acc/loss: 0.5/{loss}",
        "step {step} train/val loss: {loss}",
        "step {step} train/val loss: {loss}/None",
        "step {step} train/val loss: {loss}, 300 tokens",
        "step {step} loss {loss}, 300 tokens",
        "step {step} took 81 ms, loss {loss}, 45%",
        "step {step} acc, loss: 0.5, {loss}",
        "step {step} loss (last/mean): 9.0/{loss}",
        "step {step} / loss {loss} / 300 ms",
        "step {step} train loss {loss}, eval 3.5s",
        "step {step} train loss {loss}, val 3/20",
        "step {step} train loss {loss}, train acc 0.5, val 0.4",
    ],
)
def test_pairs_without_a_validation_loss(read, form):
    log = read(printed(form), "out.log")
    assert lists(log) == LOSSES
    assert "val" not in log.loss_name


def test_a_pair_of_a_loss_and_a_rate(read):
    assert lists(read("step 10 lr/loss: 0.1/2.5\n", "out.log")) == ([10], [2.5], [10], [0.1])


def test_numbers_that_nothing_tells_apart(read):
    text = printed("step {step} loss: 9.0/{loss}")
    with pytest.raises(ValueError, match=r"which is the loss.*'loss/0', 'loss/1'"):
        read(text, "out.log")
    assert lists(read(text, "out.log", loss="loss/1")) == LOSSES
    with pytest.raises(ValueError, match=r"which is the rate.*'lr/0', 'lr/1'"):
        read("step=1, lr=[0.1, 0.01]\n", "out.log")
    assert read("step=1, lr=[0.1, 0.1]\n", "out.log").rates.tolist() == [0.1]


def test_an_evaluation_that_gives_only_the_count_of_batches(read):
    text = "iter 40 | step 10: loss 7\niter 40: val loss 6.5\niter 80: val loss 5.25\n"
    with pytest.raises(ValueError, match=r"which is the step.*'iter', 'step'.*counts batches"):
        read(text, "out.log")
    assert lists(read(text, "out.log", step="iter", updates_per_step=1 / 4)) == LOSSES
