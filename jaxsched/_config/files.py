"""Schedules to and from files."""

import os
import shutil
import uuid
from pathlib import Path

from jaxsched._config.formats import read_data, write_data
from jaxsched._config.mapping import from_config, to_config
from jaxsched._core.schedule import Schedule


def save(schedule: Schedule, path: str | os.PathLike[str]) -> None:
    """Write a schedule as JSON or YAML, by extension. A failure leaves the old file whole."""
    path = Path(path)
    write_whole(path, write_data(to_config(schedule), path))


def load(path: str | os.PathLike[str]) -> Schedule:
    """Read a schedule from a JSON, YAML or TOML file, by extension."""
    config = read_data(Path(path))
    if config is None:
        raise ValueError(f"{path}: The file is empty.")
    try:
        return from_config(config)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{path}: {error}") from None


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that it is never seen half written."""
    target = path.resolve()  # write through a symbolic link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: The folder {target.parent} does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
