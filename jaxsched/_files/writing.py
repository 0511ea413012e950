"""Writing files that are never seen half written."""

import os
import shutil
import uuid
from pathlib import Path

_DRAFTS = f".{'[0-9a-f]' * 32}.part"


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step. A failure leaves the old one as it was."""
    target = path.resolve()  # write through a symbolic link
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
            if draft.exists():  # otherwise, another process has just called `remove_drafts`
                raise
        finally:
            draft.unlink(missing_ok=True)
    raise FileNotFoundError(f"{path}: The folder {target.parent} does not exist.")


def remove_drafts(folder: Path) -> None:
    """Clear up after writers that were killed. One that is still alive starts its file again."""
    for draft in folder.glob(_DRAFTS):
        draft.unlink(missing_ok=True)
