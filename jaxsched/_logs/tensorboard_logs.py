"""Logs in TensorBoard's event files."""

from collections.abc import Iterator

from jaxsched._files import AnyPath
from jaxsched._logs.gathering import Columns
from jaxsched._logs.names import SPLIT_WORDS, words

EVENT_STEP = "step"  # the column for the step that each event carries
_FRAME_BYTES = 16  # in the file, each event is framed by its length and two checksums


def event_files(folder: AnyPath) -> dict[AnyPath, str]:
    """The event files of the run in a folder, oldest first, each with a prefix for its tags.

    The prefix is the file's subfolder, so the tag `loss` in `validation/` is `validation/loss`.
    """
    # A file's name holds the time at which it was created.
    files = [file for file in folder.rglob("*tfevents*") if file.is_file()]
    files.sort(key=lambda file: file.name)
    if not files:
        raise ValueError("The folder holds no TensorBoard event files: name the log file itself.")
    folders = {file.parent for file in files}
    top = next(top for top in files[0].parents if all(top in file.parents for file in files))
    # Sibling folders such as `train` and `validation` are one run. `version_0` and `version_1` are
    # two, unless the folder above them has event files of its own.
    are_splits = all(set(words(each.name)) <= SPLIT_WORDS for each in folders)
    if top not in folders and not are_splits:
        runs = ", ".join(sorted("/".join(run.parts[len(folder.parts) :]) for run in folders))
        raise ValueError(f"The folder holds several runs. Name one of: {runs}.")
    return {
        file: "".join(f"{subfolder}/" for subfolder in file.parent.parts[len(top.parts) :])
        for file in files
    }


def read_events(prefixes: dict[AnyPath, str], columns: Columns) -> None:
    """Gather the scalars of event files, which are given as `event_files` returns them.

    Events have no rows, so we make them: a row ends when the step changes or a tag comes again.
    A tag such as `tokens` then shares its row with the loss, and can serve as the step.
    """
    columns.row_name = "record"
    row, row_step = 0, None
    for file, prefix in prefixes.items():
        for step, tag, value in _scalars(file, columns.warnings):
            name = prefix + tag
            column = None if name == EVENT_STEP else columns[name]
            is_repeat = column and column.rows and column.rows[-1] == row
            if step != row_step or is_repeat:
                row, row_step = row + 1, step
                if steps := columns[EVENT_STEP]:
                    steps.add(row, step)
            if column:
                column.add(row, value)


def _scalars(file: AnyPath, warnings: list[str]) -> Iterator[tuple[int, str, float]]:
    """The step, tag and value of each scalar in a file. Images, text and the like are skipped."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise ImportError(
            f"{file}: reading event files needs the tensorboard package: pip install tensorboard"
        ) from None

    size, bytes_read = file.stat().st_size, 0
    for record in RawEventFileLoader(str(file.absolute())).Load():
        bytes_read += len(record) + _FRAME_BYTES
        event = Event.FromString(record)
        for value in event.summary.value:
            tensor = value.tensor
            # PyTorch writes a scalar as a simple value, and TensorFlow 2 as a tensor of rank 0.
            if value.HasField("simple_value"):
                yield event.step, value.tag, value.simple_value
            elif value.HasField("tensor") and not (tensor.tensor_shape.dim or tensor.string_val):
                yield event.step, value.tag, make_ndarray(tensor).item()
    if bytes_read < size:  # tensorboard's loader stops silently at a damaged event
        warnings.append(
            f"{file.name} is cut off or damaged after {bytes_read:,} of {size:,} bytes."
            " The rest is left out."
        )
