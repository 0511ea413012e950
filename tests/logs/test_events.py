"""Event files, from tensorboard's own writers."""

import sys

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.util.tensor_util import make_tensor_proto
from upath import UPath

import jaxsched as js
from tests.logs.conftest import lists


def write(folder, steps, **tags):
    """Scalars as tensors, which is how flax and TensorFlow store them."""
    writer = Writer(str(folder))
    for step in steps:
        for tag, value in tags.items():
            writer.add_scalar(tag, value(step), step)
    writer.close()


def test_no_scalar_is_dropped(tmp_path):
    write(tmp_path, range(1500), loss=lambda step: 2000 - step, lr=lambda step: step / 2048)
    for path in (tmp_path, *tmp_path.iterdir()):
        log = js.read_log(path)
        assert log.steps.tolist() == log.rate_steps.tolist() == list(range(1500))
        assert log.losses.tolist() == list(range(2000, 500, -1))
        assert log.rates.tolist() == [step / 2048 for step in range(1500)]


def test_simple_values_among_other_summaries(tmp_path):
    writer = EventFileWriter(str(tmp_path))
    for step, loss in ((1, 4), (2, 9), (2, 3)):
        values = [Summary.Value(tag="train/loss", simple_value=loss)]
        writer.add_event(Event(step=step, summary=Summary(value=values)))
        writer.add_event(Event(step=step, summary=text_pb("val/loss", "to do")))
    writer.close()
    assert js.read_log(tmp_path).losses.tolist() == [4, 3]


def test_the_later_file_wins_after_a_restart(tmp_path):
    for time, steps, loss in ((1, [1, 2, 3], lambda _: 9), (2, [2, 3, 4], lambda _: 1)):
        write(tmp_path / "new", steps, loss=loss)
        next((tmp_path / "new").iterdir()).rename(tmp_path / f"events.out.tfevents.170000000{time}")
    assert js.read_log(tmp_path).losses.tolist() == [9, 1, 1, 1]


def test_a_tag_as_the_step(tmp_path):
    write(tmp_path, [1, 2], loss=float, tokens=lambda step: 512 * step)
    assert js.read_log(tmp_path, step="tokens").steps.tolist() == [512, 1024]


def test_splits_in_folders_of_their_own(tmp_path):
    write(tmp_path / "train", [1, 2], loss=float, lr=float)
    write(tmp_path / "validation", [2], loss=float)
    log = js.read_log(tmp_path)
    assert (log.loss_name, log.steps.tolist(), len(log.rates)) == ("validation/loss", [2], 2)


def test_several_runs_are_not_mixed(tmp_path):
    write(tmp_path / "version_0", [1], lr=float)
    write(tmp_path / "version_1", [1], loss=float)
    with pytest.raises(ValueError, match=r"several runs\. Name one of: version_0, version_1"):
        js.read_log(tmp_path)
    assert js.read_log(tmp_path, where={"run": "version_1"}).loss_name == "loss"
    with pytest.raises(ValueError, match=r"no run 'version_2'\..* version_0, version_1"):
        js.read_log(tmp_path, where={"run": "version_2"})


def test_keras_logs_only_its_validation_loss_by_updates(tmp_path):
    write(tmp_path / "train", [0, 1], epoch_loss=lambda _: 9, epoch_learning_rate=float)
    write(tmp_path / "validation", [0, 1], epoch_loss=lambda _: 8)
    write(tmp_path / "validation", [50, 100], evaluation_loss_vs_iterations=float)
    with pytest.warns(UserWarning, match="rates are left out.*updates_per_step"):
        assert lists(js.read_log(tmp_path)) == ([50, 100], [50, 100], [], [])
    log = js.read_log(tmp_path, updates_per_step=50)
    assert lists(log) == ([50, 100], [50, 100], [50, 100], [0, 1])


def test_a_validation_loss_at_every_step_is_suspect(tmp_path):
    write(tmp_path, range(1, 9), val_loss=float)
    with pytest.warns(UserWarning, match="epochs or evaluations.*updates_per_step"):
        js.read_log(tmp_path)
    assert js.read_log(tmp_path, step="step").steps[-1] == 8


def test_scalars_of_other_types(tmp_path):
    writer = EventFileWriter(str(tmp_path))
    tensors = [make_tensor_proto(np.float64(0.1)), make_tensor_proto(np.int32(3))]
    tensors.append(TensorProto(dtype="DT_FLOAT", tensor_content=np.float32(2.5).tobytes()))
    for step, tensor in enumerate(tensors):
        summary = Summary(value=[Summary.Value(tag="loss", tensor=tensor)])
        writer.add_event(Event(step=step, summary=summary))
    writer.close()
    assert js.read_log(tmp_path).losses.tolist() == [0.1, 3, 2.5]


def test_a_damaged_value_is_not_read(tmp_path):
    write(tmp_path, [1, 2, 3], loss=float)
    (file,) = tmp_path.iterdir()
    before, _, after = file.read_bytes().rpartition(np.float32(3).tobytes())
    file.write_bytes(before + np.float32(7).tobytes() + after)
    with pytest.warns(UserWarning, match="cut off or damaged"):
        assert js.read_log(file).losses.tolist() == [1, 2]


def test_events_in_a_bucket(tmp_path):
    write(tmp_path, [1, 2], loss=float)
    (file,) = tmp_path.iterdir()
    folder = UPath("memory://") / tmp_path.name
    (folder / "train" / file.name).write_bytes(file.read_bytes())
    assert js.read_log(str(folder)).losses.tolist() == [1, 2]


def test_a_cut_off_file(tmp_path):
    write(tmp_path, [1, 2, 3], loss=float)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.warns(UserWarning, match="cut off or damaged"):
        assert js.read_log(file).losses.tolist() == [1, 2]


def test_bad_input(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="holds no TensorBoard event files"):
        js.read_log(tmp_path)
    write(tmp_path, [1], accuracy=float)
    with pytest.raises(ValueError, match=r"no loss 'acuracy'\. Did you mean 'accuracy'"):
        js.read_log(tmp_path, loss="acuracy")
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(ImportError, match="pip install tensorboard"):
        js.read_log(tmp_path)
