"""The names of a folder's files. Each file is checked whole before anything in it is believed."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxsched._core import brief
from jaxsched._files import AnyPath, PathLike, as_path, is_path, write_whole

FORMAT = 3
MANIFEST = "sweep.json"
RESULTS = "runs-*.npz"
TRUSTED = "trusted-*.json"
STATES = "states"

Json: TypeAlias = dict[str, Any]  # a JSON object, whose entries have types of their own


class Damaged(Exception):
    """A file that does not hold what was written."""


def locate(folder: PathLike, caller: str) -> AnyPath:
    if not is_path(folder):
        raise TypeError(f"{caller}: folder={brief(folder)} is not a path.")
    path = as_path(folder)
    if isinstance(path, Path):
        return path.absolute()  # `result.state` reads later, perhaps in another working directory
    path.fs.invalidate_cache()  # a bucket's driver remembers listings, but other tasks write
    return path


def listed(folder: AnyPath, pattern: str) -> list[AnyPath]:
    return sorted(folder.glob(pattern), key=str)


def checksum_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def write_json(file: AnyPath, content: Json) -> None:
    content = {"format": FORMAT, **content}
    write_whole(file, json.dumps(content | {"checksum": checksum_of(content)}, indent=2).encode())


def read_json(file: AnyPath, caller: str) -> Json:
    """The content of a JSON file in any format. Those of formats 1 and 2 have no checksum."""
    try:
        content = dict(json.loads(file.read_bytes()))
    except (TypeError, ValueError) as error:
        raise Damaged(str(error)[:100]) from None
    checksum, number = content.pop("checksum", None), content.get("format")
    # With our own number in its place, the checksum also shows whether the number was damaged.
    is_ours = checksum == checksum_of(content | {"format": FORMAT})
    if (number == FORMAT and is_ours) or (number in (1, 2) and checksum is None):
        return content
    if isinstance(number, int) and not is_ours:
        _require_known_format(number, file, caller)
    raise Damaged("its checksum does not match")


def _require_known_format(number: int, file: AnyPath, caller: str) -> None:
    if number > FORMAT:
        raise ValueError(
            f"{caller}: {file} has format {number}, and this jaxsched reads up to format {FORMAT}:"
            " upgrade jaxsched, or name another folder."
        )


def write_archive(file: AnyPath, header: Json, arrays: Mapping[str, np.ndarray]) -> None:
    text = json.dumps({"format": FORMAT, **header}, default=str).encode()
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, header=np.frombuffer(text, np.uint8), **arrays)
    write_whole(file, content.getvalue())


def read_archive(file: AnyPath, caller: str) -> tuple[Json, dict[str, np.ndarray]]:
    """The header and the arrays that `write_archive` was given."""
    arrays = read_arrays(file)
    if "header" not in arrays:
        raise Damaged("parts of it are missing")
    header = json.loads(arrays.pop("header").tobytes())
    _require_known_format(header["format"], file, caller)
    return header, arrays


def read_arrays(file: AnyPath) -> dict[str, np.ndarray]:
    content = io.BytesIO(file.read_bytes())
    try:
        # `np.load` on the archive can stop short of a member's end, where its CRC is checked.
        with zipfile.ZipFile(content) as archive:
            members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        return {name: np.load(io.BytesIO(m), allow_pickle=False) for name, m in members.items()}
    except Exception as error:  # a flipped bit raises any of a dozen kinds
        raise Damaged(str(error)[:100] or type(error).__name__) from None
