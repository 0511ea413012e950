"""Paths and URLs as users give them, opening text, and atomic writes."""

import os
import re
import shutil
import uuid
from pathlib import Path
from typing import TextIO, TypeAlias, TypeGuard

from upath import UPath

PathLike: TypeAlias = str | os.PathLike[str] | UPath
AnyPath: TypeAlias = Path | UPath  # a `Path` if it is local, and otherwise a `UPath`

ENCODING = "utf-8-sig"  # UTF-8, with or without the byte-order mark that Windows programs write

_DRAFT_NAMES = f".{'[0-9a-f]' * 32}.part"  # a glob pattern for the drafts of `write_whole`
_SPOILT_URL = re.compile(r"(gs|gcs|s3|az|abfs|hdfs|hf|memory|file|https?):/(?!/)")


def is_path(given: object) -> TypeGuard[PathLike]:
    return isinstance(given, str | os.PathLike | UPath)


def as_path(given: PathLike) -> AnyPath:
    """The local path, with a leading `~` as the home folder, or the URL as an fsspec path.

    A URL such as `gs://bucket/run` works where fsspec's driver for it is installed.
    """
    text = path_text(given)
    if _SPOILT_URL.match(text):
        raise ValueError(
            f"{text} looks like a URL that has lost a slash, as happens in pathlib.Path: pass the"
            f" URL as a string. For a local path, write ./{text}."
        )
    if isinstance(given, UPath) or "://" in text:
        url = UPath(given)
        if url.protocol not in ("", "file", "local"):
            return url
        text = url.path
    # `Path.expanduser` would raise for a file such as `~run.csv`, whose name is not a user's.
    return Path(os.path.expanduser(text))


def path_text(given: PathLike) -> str:
    """The path or URL as the user wrote it, for messages."""
    return str(given) if isinstance(given, UPath) else os.fspath(given)


def open_text(path: AnyPath) -> TextIO:
    """Open a UTF-8 file. Other bytes, as in a title that Excel saved, are read as U+FFFD."""
    return path.open(encoding=ENCODING, errors="replace")


def write_whole(path: AnyPath, content: bytes) -> None:
    """Write a file atomically: no reader sees half of it, and a failure leaves the old one whole.

    The content goes into a hidden draft in the same folder, which is then renamed. The file keeps
    its permissions. If `path` is a symbolic link, the link stays and its target is replaced.
    """
    if not isinstance(path, Path):
        path.write_bytes(content)  # a bucket shows an object only once it is whole
        return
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


def remove_drafts(folder: AnyPath) -> None:
    """Delete the drafts that `write_whole` left behind in processes that were killed.

    This is safe while other processes write to the folder: one that loses its draft starts again.
    """
    for draft in folder.glob(_DRAFT_NAMES):
        draft.unlink(missing_ok=True)
