"""Logs in TensorBoard's event files."""

import struct
from collections.abc import Iterator

from google_crc32c import value as crc32c

from jaxsched._core import brief, suggest
from jaxsched._files import AnyPath
from jaxsched._logs.columns import Columns
from jaxsched._logs.names import SPLIT_WORDS, words

_EVENT_STEP = "step"  # the column for the step that each event carries
# Before each record stand its length and a checksum of that. We skip this checksum, because the
# one after the record fails too if the length is wrong.
_HEADER = struct.Struct("<Q4x")
_CHECKSUM_BYTES = 4
_FLOAT32 = struct.Struct("<f")


def event_files(folder: AnyPath, run: str | None = None) -> dict[AnyPath, str]:
    """The event files of the run in a folder, oldest first, each with a prefix for its tags.

    The prefix is the file's subfolder, so the tag `loss` in `validation/` is `validation/loss`.
    If the folder holds several runs, `run` names the subfolder of one.
    """
    # A file's name holds the time at which it was created.
    files = [file for file in folder.rglob("*tfevents*") if file.is_file()]
    files.sort(key=lambda file: file.name)
    if not files:
        raise ValueError("The folder holds no TensorBoard event files: name the log file itself.")
    runs = sorted({"/".join(file.parent.parts[len(folder.parts) :]) for file in files})
    if run is not None:
        if not any(f"{each}/".startswith(f"{run}/") for each in runs):
            raise ValueError(f"It has no run {brief(run)}. {suggest(run, runs)}")
        return event_files(folder / run)
    folders = {file.parent for file in files}
    top = next(top for top in files[0].parents if all(top in file.parents for file in files))
    # Sibling folders such as `train` and `validation` are one run. `version_0` and `version_1` are
    # two, unless the folder above them has event files of its own.
    are_splits = all(set(words(each.name)) <= SPLIT_WORDS for each in folders)
    if top not in folders and not are_splits:
        raise ValueError(
            f"The folder holds several runs. Name one of: {', '.join(runs)}. Add it to the path, or"
            f" pass where={{'run': {runs[0]!r}}}."
        )
    return {
        file: "".join(f"{subfolder}/" for subfolder in file.parent.parts[len(top.parts) :])
        for file in files
    }


def read_events(prefixes: dict[AnyPath, str], columns: Columns) -> None:
    """Gather the scalars of event files, which are given as `event_files` returns them.

    Events have no rows, so we make them: a row ends when the step changes or a tag comes again.
    A tag such as `tokens` then shares its row with the loss, and can serve as the step.
    """
    columns.row_name, columns.format_step = "record", _EVENT_STEP
    row, row_step = 0, None
    for file, prefix in prefixes.items():
        for step, tag, value in _scalars(file, columns.warnings):
            name = prefix + tag
            column = None if name == _EVENT_STEP else columns[name]
            is_repeat = column and column.rows and column.rows[-1] == row
            if step != row_step or is_repeat:
                row, row_step = row + 1, step
                if steps := columns[_EVENT_STEP]:
                    steps.add(row, step)
            if column:
                column.add(row, value)


def _scalars(file: AnyPath, warnings: list[str]) -> Iterator[tuple[int, str, float]]:
    """The step, tag and value of each scalar in a file. Images, text and the like are skipped."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.types_pb2 import DT_FLOAT
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise ImportError(
            f"{file}: reading event files needs the tensorboard package: pip install tensorboard"
        ) from None

    for record in _records(file, warnings):
        event = Event.FromString(record)
        for value in event.summary.value:
            # PyTorch writes a scalar as a simple value, and TensorFlow 2 as a tensor of rank 0.
            kind = value.WhichOneof("value")
            if kind == "simple_value":
                yield event.step, value.tag, value.simple_value
            elif kind == "tensor" and not (tensor := value.tensor).tensor_shape.dim:
                # `make_ndarray` reads any type, but would take half of the whole time.
                if tensor.dtype == DT_FLOAT and len(content := tensor.tensor_content) == 4:
                    yield event.step, value.tag, _FLOAT32.unpack(content)[0]
                elif floats := tensor.float_val:
                    yield event.step, value.tag, floats[0]
                elif not tensor.string_val:
                    yield event.step, value.tag, make_ndarray(tensor).item()


def _records(file: AnyPath, warnings: list[str]) -> Iterator[bytes]:
    """The records of a file in the TFRecord format, up to the first that is damaged.

    tensorboard's own reader computes the checksums in pure Python, which takes 25 s for a million
    records. The faster readers on PyPI do not check them, and would misread a damaged file.
    """
    size, position = file.stat().st_size, 0
    with file.open("rb") as stream:
        while len(header := stream.read(_HEADER.size)) == _HEADER.size:
            (length,) = _HEADER.unpack(header)
            end = position + _HEADER.size + length + _CHECKSUM_BYTES
            if end > size:
                break
            record = stream.read(length)
            crc = crc32c(record)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF  # as the format defines it
            if masked != int.from_bytes(stream.read(_CHECKSUM_BYTES), "little"):
                break
            position = end
            yield record
    if position < size:
        warnings.append(
            f"{file.name} is cut off or damaged after {position:,} of {size:,} bytes."
            " The rest is left out."
        )
