"""CSV, TSV and JSON, in the layouts of real loggers and as spreadsheets save them."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js
from tests.logs.conftest import lists

SHARED = Path(__file__).parents[3] / "shared" / "logs"
RUN = ([500, 1000, 1500], [3.125, 2.498, 2.25], [500, 1000, 1500], [3e-4, 1.5e-4, 2.5e-5])
CSV = "step,loss,lr\n500,3.125,0.0003\n1000,2.498,0.00015\n1500,2.25,2.5e-05\n"
RECORDS = [{"step": s, "loss": x, "lr": r} for s, x, _, r in zip(*RUN, strict=True)]
JSONL = "".join(f"{json.dumps(record)}\n" for record in RECORDS)


SAME_RUN = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "Windows": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "an old Mac": CSV.replace("\n", "\r"),
    "no last line break": CSV.strip(),
    "spaces and capitals": CSV.replace(",", " , ").upper(),
    "a title": f"Loss per step, Müller's run\n\n{CSV}".encode("cp1252"),
    "empty rows and columns": "".join(f",{line},\n,,,,\n" for line in CSV.splitlines()),
    "decimal commas": "sep=;\nstep;loss;lr\n"
    "500;3,125;3E-04\n1.000;2,498;0,00015\n1.500;2,25;2,5E-05\n",
    "thousands": CSV.replace("1000,", '"1,000",').replace("1500,", "1 500,"),
    "NumPy": "# " + CSV.replace("\n500,", "\n5.000e+02,"),
    "sorted downward": "\n".join([CSV.splitlines()[0], *CSV.splitlines()[:0:-1], ""]),
    "a restart": "step,loss,lr\n500,9,9\n1000,9,9\n" + CSV,
    "placeholders": CSV + "2000,N/A,-\n",
    "a total": CSV + "Total,7.873,0.000475\n",
    "a total with its own column": "".join(f",{line}\n" for line in CSV.splitlines())
    + "Average,1000,2.6,0.00016\n",
    "comments": CSV.replace("1000,", "# resumed, at last\n#750,9,9\n1000,"),
    "messages among the rows": CSV.replace("1000,", "Saving\n1000,") + "/lib/a.py:9: Warning\n",
    "a first cell with #": "note,step,loss,lr\n#N/A,500,3.125,3e-4\n# Hi,1000,2.498,1.5e-4\n"
    "#REF!,1500,2.25,2.5e-5\n",
    "points between thousands": CSV.replace("1000,", "1.000,").replace("1500,", "1.500,"),
    "steps with three decimals": CSV.replace("00,", "00.000,"),
    "steps out of a total": CSV.replace("00,", "00/1500,"),
    "quotation marks": 'step,text,loss,lr\n500,"two\nlines, 7",3.125,3e-4\n'
    '1000,6" tall,2.498,1.5e-4\n1500,"Hi" she said,2.25,2.5e-5\n',
    "JSON Lines": JSONL,
    "nested": "".join(
        json.dumps({"step": r["step"], "train": {"loss": r["loss"]}, "lr": [r["lr"]] * 2}) + "\n\n"
        for r in RECORDS
    ),
    "one line of trainer state": json.dumps({"global_step": 1500, "log_history": RECORDS}),
}


@pytest.mark.parametrize("content", SAME_RUN.values(), ids=SAME_RUN)
def test_one_run_in_many_forms(read, content):
    log = read(content)
    assert lists(log) == RUN
    assert log.steps.dtype == log.rate_steps.dtype == np.int64


def test_between_semicolons_a_comma_is_a_decimal_mark(read):
    assert lists(read("step;loss\n500;3,125\n1.000;2,498\n")) == (
        [500, 1000],
        [3.125, 2.498],
        [],
        [],
    )


def test_a_run_may_resume_in_an_earlier_epoch(read):
    log = read("epoch,step,loss\n0,1,9\n0,2,8\n1,3,7\n0,2,3\n1,3,2\n")
    assert lists(log) == ([1, 2, 3], [9, 3, 2], [], [])


def test_transformers_summary_is_no_loss(read):
    history = [*RECORDS, {"step": 1500, "train_loss": 2.7, "train_runtime": 9.5}]
    assert lists(read(json.dumps({"log_history": history}, indent=2), "state.json")) == RUN
    assert lists(read(json.dumps(history), "history.json")) == RUN


def test_lightning(read):
    log = read(
        "epoch,lr-Adam,lr-Adam-momentum,step,train_loss_epoch,train_loss_step\n"
        ",0.1,0.9,4,,\n0,,,4,,3.5\n,0.2,0.9,9,,\n0,,,9,,2.5\n0,,,9,3.0,\n"
    )
    assert lists(log) == ([4, 9], [3.5, 2.5], [4, 9], [0.1, 0.2])
    assert repr(log).endswith("2 losses from 'train_loss_step', 2 rates from 'lr-Adam'>")


def test_weights_and_biases(read):
    runs = ("val, lr=0.1", "b")
    names = [f"{run} - train/loss{end}" for run in runs for end in ("", "__MIN", "__MAX")]
    rows = [["Step", *names], [1, 3, 2, 4, 6, 5, 7], [2, 2.5, 2, 3, "", "", ""]]

    def export(width):
        return "\n".join(",".join(f'"{cell}"' for cell in row[:width]) for row in rows)

    assert lists(read(export(4), step="Step")) == ([1, 2], [3, 2.5], [], [])
    assert lists(read(export(4), step="Step", loss="train/loss")) == ([1, 2], [3, 2.5], [], [])
    assert lists(read(export(7), step="Step", loss="b - train/loss")) == ([1], [6], [], [])
    assert lists(read(export(7), step="Step", where={"run": "b"})) == ([1], [6], [], [])
    with pytest.raises(ValueError, match=r"'val, lr=0\.1 - train/loss', 'b - train/loss'\.$"):
        read(export(7))


def test_tensorboards_export(read):
    export, as_losses = "Wall time,Step,Value\n1.7e9,10,0.5\n", ([10], [0.5], [], [])
    assert lists(read(export, "run-lr_3-tag-train_loss.csv")) == as_losses
    assert lists(read(export, "run-a-tag-learning_rate.csv")) == ([], [], [10], [0.5])
    assert lists(read(export, "lr_3.csv", loss="Value")) == as_losses
    assert lists(read(export, "a.csv", loss=False)) == ([], [], [10], [0.5])
    with pytest.raises(ValueError, match=r"Name one as `loss` or `rate`: .*'Value'"):
        read(export, "lr_3.csv")


@pytest.mark.parametrize(
    "names",
    [
        "val_loss,loss,test_loss",
        "Loss/Validation,Loss/Train",
        "evalLoss,best_val_loss,val_aux_loss",
        "test/loss,train/loss",
        "loss,z_loss,loss_scale",
        "val_loss_epoch,val_loss_step",
        "validation/evaluation_loss_vs_iterations,validation/epoch_loss",
        "learning/loss,learning/moe_lb_loss",
        "eval/avg_loss,eval/total_loss",
        "lm loss validation,lm loss validation vs samples,lm loss validation ppl,lm loss",
    ],
)
def test_the_first_loss_is_preferred(read, names):
    best, *others = names.split(",")
    log = read(f"step,{','.join(others)},{best}\n1,{'9,' * len(others)}2\n")
    assert (log.loss_name, log.losses.tolist()) == (best, [2])


@pytest.mark.parametrize("names", ["global_step,step", "iter,_step", "current_steps,total_steps"])
def test_the_first_step_is_preferred(read, names):
    assert read(f"{names},loss\n7,9,2\n").steps.tolist() == [7]


def test_keywords_name_columns(read):
    log = read("Epoch,nll,eta,loss\n1,2,3,4\n", loss="nll", rate="eta", step="epoch")
    assert lists(log) == ([1], [2], [1], [3])
    assert lists(read("step,loss,lr/a,lr/b\n1,2,3,4\n", rate=False)) == ([1], [2], [], [])


@pytest.mark.parametrize(
    "content",
    [
        *(CSV + cut for cut in ("20", "2000,2.1", "2000,2.1,", "2000,2.1,1.2345678", '"2000","2')),
        *(CSV + "2000,2.1," + cut for cut in ("1.25e", "1.25e-0", "0.0")),
        JSONL + '{"step": 2000, "loss": 2.',
    ],
)
def test_a_cut_off_last_line(read, content):
    with pytest.warns(UserWarning, match=r"run\.csv: The last line .*cut off"):
        assert lists(read(content)) == RUN


@pytest.mark.parametrize("odd", ["nan", "inf", "0", "-1"])
def test_losses_of_a_diverged_run_are_kept_with_a_warning(read, odd):
    with pytest.warns(UserWarning, match=rf"run\.csv: 1 of 4 .* first {odd} at step 2,000"):
        np.testing.assert_equal(read(f"{CSV}2000,{odd},0\n").losses[-1], float(odd))


def test_a_row_without_a_step_is_left_out(read):
    with pytest.warns(UserWarning, match="have no 'step' are left out, first in line 5"):
        assert lists(read(CSV + ",2.6,\n")) == RUN


@pytest.mark.parametrize("total", ["3000,7.873,0.000475", "1000,2.6243,0.0001583"])
def test_a_total_without_a_name_is_left_out(read, total):
    with pytest.warns(UserWarning, match="Line 5 is the sum or the mean"):
        assert lists(read(f"{CSV}{total}\n")) == RUN


def test_total_may_be_a_label(read):
    table = "term,step,loss\nce,1,2\ntotal,1,3\nce,2,1\ntotal,2,2\n"
    assert read(table, where={"term": "total"}).losses.tolist() == [3, 2]


def test_ms_swift(read):
    records = [{"loss": 3 - n, "lr": n, "global_step/max_steps": f"{n}0/438"} for n in (1, 2)]
    records.append({"global_step": 20, "log_history": [{"loss": 9, "lr": 9, "step": 10}]})
    log = read("".join(f"{json.dumps(record)}\n" for record in records), "logging.jsonl")
    assert lists(log) == ([10, 20], [2, 1], [10, 20], [1, 2])


def test_mlflow(read, tmp_path):
    (tmp_path / "metrics" / "val").mkdir(parents=True)
    with pytest.warns(UserWarning, match="cut off"):
        log = read(
            "1700000000010 6.5 10\n1700000000020 5 20\n1700000000030 4 3", "metrics/val/loss"
        )
    assert (log.loss_name, *lists(log)) == ("val/loss", [10, 20], [6.5, 5], [], [])
    assert lists(read("1700000000010 0.5 10\n", "metrics/lr")) == ([], [], [10], [0.5])


def test_several_runs_in_one_column(read):
    with pytest.warns(UserWarning, match="several runs"):
        read("seed,step,loss\n" + "".join(f"{seed},1,{seed}\n" for seed in range(1, 5)))


BAD = {
    "no records": ("", {}),
    r"no records\.": ("step,loss\n", {}),
    "no loss 'los'. Did you mean 'loss'": (CSV, {"loss": "los"}),
    "no step 'tokens'": (CSV, {"step": "tokens"}),
    "'lr' holds no numbers": ("step,loss,lr\n1,2,\n", {"rate": "lr"}),
    "counts the updates.*'time', 'loss'": ("time,loss\n0,2\n", {}),
    "which is the rate.*'lr/a', 'lr/b'": ("step,lr/a,lr/b\n1,2,3\n", {}),
    "which is the loss.*'box_loss', 'cls_loss'": ("step,box_loss,cls_loss\n1,2,3\n", {}),
    "Two columns are called 'loss'": ("step,loss,loss\n1,2,3\n", {}),
    "'loss' is '#DIV/0!' in line 5": (CSV + "2000,#DIV/0!,0\n", {}),
    "'loss' is '2,498' in line 2": ('step,loss\n1,"2,498"\n', {}),
    "Line 2 has 3 cells, the header 2": ("step,loss\n1,2,5\n", {}),
    "Line 3 has 4 cells.*glued": ("step,loss,val\n1,2,\n2,1.52,1.4,\n", {}),
    "line 2 begins with a quotation mark": ('step,loss,text\n1,3,"Once\n2,2,upon"\n3,1,a\n', {}),
    "line 3 begins with a quotation mark": ('step,text,loss\n1,a,3\n2,"b,2\n', {}),
    "line 4 begins with a quotation mark": ('step,text,loss\n\n\n1,"a,3\n2,b",2\n', {}),
    "the point in the step 1.000 stands between thousands": ("step,lr\n1.000,1E-04\n", {}),
    "which is the step.*'iter', 'step'": ("iter,step,loss\n1,1,3\n2,3,2\n", {}),
    "clearly a loss or a rate.*'run', 'tick', 'nll'": ("run,tick,nll\na,1,2\n", {}),
    "'step' is 0.5 in line 2": ("step,loss\n0.5,2\n", {}),
    "'step' is -1 in line 2": ("step,loss\n-1,2\n", {}),
    "starts again in each epoch": ("epoch,step,loss\n0,0,4\n0,1,3\n1,0,2\n1,1,1\n", {}),
    "Line 4 is not JSON": (JSONL + '{"st\n' + JSONL, {}),
    "Line 4 is no mapping": (JSONL + "7\n", {}),
    "neither whole JSON": ('{\n"log_history": [', {}),
    "no 'log_history'": ('{\n"a": 1}', {}),
    "commas, semicolons or tabs": ("step\tloss\n10   3.5\n20   2.5\n", {}),
    "UTF-8": (CSV.encode("utf-16"), {}),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_the_file_and_the_cause(read, message):
    content, names = BAD[message]
    with pytest.raises(ValueError, match=rf"run\.csv: .*{message}"):
        read(content, **names)


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        js.read_log(tmp_path / "absent.csv")
    with pytest.raises(TypeError, match="loss=2 is not the name"):
        js.read_log("run.csv", loss=2)
    with pytest.raises(TypeError, match="updates_per_step='5' is not a number"):
        js.read_log("run.csv", updates_per_step="5")
    with pytest.raises(ValueError, match="updates_per_step=0 is not positive"):
        js.read_log("run.csv", updates_per_step=0)
    with pytest.raises(TypeError, match="where='wide' does not give"):
        js.read_log("run.csv", where="wide")


def test_the_size_limit(tmp_path):
    with (tmp_path / "run.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="larger than the limit of 1,073,741,824 bytes"):
        js.read_log(tmp_path / "run.csv")


def test_a_path_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run.csv").write_text(CSV)
    assert lists(js.read_log("~/run.csv")) == RUN


def test_a_name_that_begins_with_a_tilde_need_not_be_a_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~run.csv").write_text(CSV)
    assert lists(js.read_log("~run.csv")) == RUN


@pytest.mark.skipif(not SHARED.exists(), reason="../shared/logs is absent")
def test_public_logs():
    state, lines = map(js.read_log, sorted((SHARED / "transformers-run").iterdir()))
    assert lists(state) == lists(lines)
    assert (len(state.rates), state.steps[-1], state.losses[-1]) == (866, 8660, 0.1333)

    for loss, count in ((None, 57), ("loss", 1334)):
        table = js.read_log(SHARED / "jax-run" / "measurements.csv", loss=loss)
        events = js.read_log(SHARED / "jax-run", loss=loss)
        assert len(table.steps) == count
        np.testing.assert_array_equal(events.steps, table.steps)
        np.testing.assert_allclose(events.losses, table.losses, rtol=1e-7)
    assert len(js.read_log(SHARED / "repeated-steps", loss="dup_steps/foo").steps) == 200


def test_a_hash_begins_a_comment_only_in_a_column_of_numbers(read):
    assert read("id,step,loss\n#1,10,3\n#2,20,2\n# a note\n").steps.tolist() == [10, 20]
    assert read("step,loss\n#10,3\n# resumed,1,2\n20,2\n").steps.tolist() == [20]
