"""Writing files that are never seen half written."""

import os
import shutil
import uuid
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step. A failure leaves the old one as it was."""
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
