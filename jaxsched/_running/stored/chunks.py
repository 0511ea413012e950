"""The files that hold results. Each is checked whole before any number in it is believed."""

import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsched._batches import Rows
from jaxsched._files import write_whole
from jaxsched._running.stored.digests import bytes_of, named_leaves
from jaxsched._running.stored.files import CHUNKS, MANIFEST, stamp_of


class Damaged(Exception):
    """A file that does not hold what was written."""


class Chunk(NamedTuple):
    rows: np.ndarray
    names: list[str] | None  # format 1 has the arrays in order, without names
    raws: list[np.ndarray]

    def fits(self, arrays: Sequence[np.ndarray]) -> bool:
        sizes = [len(self.rows) * array[:1].nbytes for array in arrays]
        return [raw.nbytes for raw in self.raws] == sizes

    def copy_into(self, array: np.ndarray, place: int) -> None:
        shape = len(self.rows), *array.shape[1:]
        if self.raws[place].nbytes != shape[0] * array[:1].nbytes or self.rows.max() >= len(array):
            raise Damaged("its arrays have other sizes")
        array[self.rows] = self.raws[place].view(array.dtype).reshape(shape)


def write_chunk(path: Path, stamp: str, rows: np.ndarray, results: Rows) -> None:
    leaves = named_leaves(results)
    arrays = {"stamp": np.array(stamp), "rows": rows}
    arrays["names"] = np.array([leaf.name for leaf in leaves], str)
    for place, leaf in enumerate(leaves):
        arrays[f"arr_{place}"] = bytes_of(np.asarray(leaf.leaf))  # .npy has no bfloat16
    write_arrays(path / f"rows-{rows[0]}-{rows[-1]}.npz", arrays)


def read_chunks(
    path: Path, manifest: Mapping[str, Any], size: int, take: Callable[[Chunk], None], caller: str
) -> tuple[np.ndarray, list[str]]:
    """Give `take` each sound chunk. Returns which rows are there and, if not all, the damage."""
    done, damage, stamp = np.zeros(size, bool), [], stamp_of(manifest)
    for file in sorted(path.glob(CHUNKS)):
        try:
            stored = read_arrays(file)
            if "rows" not in stored or ("stamp" in stored) != ("names" in stored):
                raise Damaged("parts of it are missing")
            is_old = manifest["format"] == 1 and "stamp" not in stored
            if not is_old and stored.pop("stamp", None) != stamp:
                raise ValueError(
                    f"{caller}: {file} was not written for the work that {MANIFEST} describes."
                    f" Move it out of the folder or, if {MANIFEST} was changed, put that back."
                )
            rows, names = stored.pop("rows"), None if is_old else stored.pop("names").tolist()
            take(Chunk(rows, names, list(stored.values())))
            done[rows] = True
        except Damaged as error:
            damage.append(f"{file} is damaged ({error})")
    return done, [] if done.all() else damage


def write_arrays(file: Path, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_whole(file, content.getvalue())


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    content = io.BytesIO(file.read_bytes())
    try:
        # `np.load` on the archive can stop short of a member's end, where its CRC is checked.
        with zipfile.ZipFile(content) as archive:
            members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        return {name: np.load(io.BytesIO(m), allow_pickle=False) for name, m in members.items()}
    except Exception as error:  # a flipped bit raises any of a dozen kinds
        raise Damaged(str(error)[:100] or type(error).__name__) from None
