"""Paths as users give them, opening text, and atomic writes."""

import os
import shutil
import uuid
from pathlib import Path
from typing import TextIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

ENCODING = "utf-8-sig"  # UTF-8, with or without the byte-order mark that Windows programs write

_DRAFT_NAMES = f".{'[0-9a-f]' * 32}.part"  # a glob pattern for the drafts of `write_whole`


def as_path(given: PathLike) -> Path:
    """The path, with a leading `~` as the home folder."""
    # `Path.expanduser` would raise for a file such as `~run.csv`, whose name is not a user's.
    return Path(os.path.expanduser(given))


def open_text(path: Path) -> TextIO:
    """Open a UTF-8 file. Other bytes, as in a title that Excel saved, are read as U+FFFD."""
    return path.open(encoding=ENCODING, errors="replace")


def write_whole(path: Path, content: bytes) -> None:
    """Write a file atomically: no reader sees half of it, and a failure leaves the old one whole.

    The content goes into a hidden draft in the same folder, which is then renamed. The file keeps
    its permissions. If `path` is a symbolic link, the link stays and its target is replaced.
    """
    # boltons' `atomic_save` replaces a link, and leaves its draft behind when the disk is full.
    target = path.resolve()
    while target.parent.is_dir():
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        file = draft.open("xb")
        try:
            with file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
            return
        except FileNotFoundError:
            # If the draft is gone, another process has just called `remove_drafts`. Try again.
            if draft.exists():
                raise
        finally:
            draft.unlink(missing_ok=True)
    raise FileNotFoundError(f"{path}: The folder {target.parent} does not exist.")


def remove_drafts(folder: Path) -> None:
    """Delete the drafts that `write_whole` left behind in processes that were killed.

    This is safe while other processes write to the folder: one that loses its draft starts again.
    """
    for draft in folder.glob(_DRAFT_NAMES):
        draft.unlink(missing_ok=True)
