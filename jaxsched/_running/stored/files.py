"""Where a folder of results is, and the manifest that says whose it is."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxsched._core import brief
from jaxsched._files import PathLike, as_path, write_whole

FORMAT = 2
MANIFEST = "sweep.json"
CHUNKS = "rows-*.npz"
FIX = "Name another folder, or empty this one."

_URL = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # pathlib turns `gs://` into `gs:/`
_PATIENCE_SECONDS = 10


def locate(folder: PathLike, caller: str) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"{caller}: folder={brief(folder)} is not a path.")
    text = os.fspath(folder)
    if _URL.match(text):
        raise ValueError(
            f"{caller}: folder={text!r} is a URL, and only paths can be used. Mount the bucket, or"
            " give a local folder and copy it there."
        )
    return Path(str(as_path(text)))


def claim(path: Path, manifest: Callable[[], Mapping[str, Any]], caller: str) -> dict[str, Any]:
    """The folder's manifest. If several processes start at once, only the first writes it."""
    file = path / MANIFEST
    if any(path.glob(CHUNKS)) and not file.exists():
        raise ValueError(f"{caller}: {path} holds results but no {MANIFEST}. {FIX}")
    if not file.exists():
        content = {"format": FORMAT, **manifest()}
        try:
            path.mkdir(parents=True, exist_ok=True)
            is_first = _create(file)
        except OSError as error:
            reason = "it is a file" if path.is_file() else error.strerror
            raise type(error)(f"{caller}: cannot write to the folder {path}: {reason}.") from None
        if is_first:
            write_json(file, content)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not file.read_bytes() and not any(path.glob(CHUNKS)):
        if time.monotonic() > deadline:  # the first was killed between its two steps
            write_json(file, {"format": FORMAT, **manifest()})
        time.sleep(0.01)
    return read_manifest(path, caller)


def _create(file: Path) -> bool:
    # Exclusive creation works on network file systems and mounted buckets; locks and links may not.
    try:
        file.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def read_manifest(path: Path, caller: str) -> dict[str, Any]:
    manifest = read_json(path / MANIFEST, caller)
    if manifest.get("format") not in range(1, FORMAT + 1):
        raise ValueError(
            f"{caller}: {path} has format {manifest.get('format')!r}, and this jaxsched reads"
            f" up to format {FORMAT}: upgrade jaxsched, or name another folder."
        )
    return manifest


def stamp_of(manifest: Mapping[str, Any]) -> str:
    """Every other file bears it, so that one from another folder is not taken for ours."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:32]


def read_json(file: Path, caller: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{caller}: {file} cannot be read ({error}). {FIX}") from None


def write_json(file: Path, content: Mapping[str, Any]) -> None:
    write_whole(file, json.dumps(content, indent=2).encode())
