"""Reading ten times the rows. As a script, it prints one reading's seconds and added memory."""

import json
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_FLOAT

import jaxsched as js
from benchmarks.measure import Row
from benchmarks.scaling import own_peak_bytes


def rows(quick):
    size = 1000 if quick else 100_000
    seconds = {}
    for write in (_csv,) if quick else (_csv, _jsonl, _state, _console, _events):
        large, small = (_measure(write, count) for count in (10 * size, size))
        work = f"read_log of {10 * size:,} {write.__doc__}"
        yield Row(work, "a tenth of it", large[0], small[0], at_most=12)
        yield Row(
            f"{work}, added memory", "a tenth of it", large[1], small[1], at_most=12, unit="B"
        )
        seconds[write] = large[0]
    if not quick:  # the aim is 10 s where CSV takes 3 s
        work = f"read_log of {10 * size:,} events"
        yield Row(work, "as many CSV rows", seconds[_events], seconds[_csv], at_most=3.3)


def _measure(write, count):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.logs", str(write(Path(folder), count))]
        rounds = 1 if write in (_console, _events) or count < 100_000 else 3
        runs = [json.loads(subprocess.check_output(command)) for _ in range(rounds)]
    return statistics.median_low(runs)


def _records(count):
    return [{"step": s, "loss": 2 + 9 / (s + 1), "lr": 1e-3 * s / count} for s in range(count)]


def _csv(folder, count):
    """CSV rows"""
    lines = ["step,loss,lr", *("{step},{loss},{lr}".format(**row) for row in _records(count))]
    return _written(folder / "log.csv", lines)


def _jsonl(folder, count):
    """JSON lines"""
    return _written(folder / "log.jsonl", map(json.dumps, _records(count)))


def _state(folder, count):
    """records of a trainer state"""
    return _written(folder / "log.json", [json.dumps({"log_history": _records(count)}, indent=2)])


def _console(folder, count):
    """lines of console output"""
    line = "completed step: {step}, seconds: 0.412, loss: {loss:.3f}, lr: {lr:.3e}"
    return _written(folder / "train.log", (line.format(**row) for row in _records(count)))


def _events(folder, count):
    """events"""
    # tensorboard's own writer would take a minute, most of it for the checksums.
    file = folder / "events.out.tfevents.1"
    with file.open("wb") as stream:
        for row in _records(count):
            event = Event(step=row["step"], wall_time=1.7e9)
            value = event.summary.value.add(tag="loss")
            value.metadata.plugin_data.plugin_name = "scalars"
            value.tensor.dtype = DT_FLOAT
            value.tensor.float_val.append(row["loss"])
            record = event.SerializeToString()
            stream.write(_with_checksum(struct.pack("<Q", len(record))) + _with_checksum(record))
    return file


def _with_checksum(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _written(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


if __name__ == "__main__":
    before, start = own_peak_bytes(), time.perf_counter()
    js.read_log(sys.argv[1])
    print([time.perf_counter() - start, max(own_peak_bytes() - before, 1)])
