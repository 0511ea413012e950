"""Paths as users give them."""

import os
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(given: PathLike) -> Path:
    """The path, with a leading `~` as the home folder."""
    return Path(os.path.expanduser(given))
