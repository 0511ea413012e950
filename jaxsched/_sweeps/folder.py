"""A folder of finished chunks, tied to the work that they came from."""

import io
import json
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsched._core.storage import write_whole
from jaxsched._sweeps.digests import bytes_of, data_digest, program_digest
from jaxsched._sweeps.rows import Rows

_FORMAT = 1
_MEANINGS = {
    "batch": "a different batch",
    "shared": "different shared data",
    "program": "a different traced program (the function, what it closes over, or JAX changed)",
    "format": "another version of jaxsched",
}


class Folder:
    """`sweep.json` holds digests of the work; each `rows-*.npz` holds the results of one chunk."""

    def __init__(self, path: Path, train: Callable[..., Any], items: Rows, shared: Any) -> None:
        # One run's program, so that the chunk size and the devices may change between attempts.
        common = Rows.of(shared)
        program = jax.jit(train).trace(items[0].tree(), *common.tree())
        self._path, self._result = path, program.out_info
        self._claim(
            {
                "batch": data_digest(items),
                "shared": data_digest(common),
                "program": program_digest(program),
                "format": _FORMAT,
            }
        )

    def _claim(self, identity: dict[str, Any]) -> None:
        manifest, fix = self._path / "sweep.json", "Name another folder, or empty this one."
        self._path.mkdir(parents=True, exist_ok=True)
        if not manifest.exists():
            if any(self._path.glob("rows-*.npz")):
                raise ValueError(f"sweep: {self._path} holds results but no sweep.json. {fix}")
            write_whole(manifest, json.dumps(identity, indent=2).encode())
        try:
            owner = dict(json.loads(manifest.read_bytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(f"sweep: {manifest} cannot be read ({error}). {fix}") from None
        if changes := [_MEANINGS[key] for key in identity if owner.get(key) != identity[key]]:
            raise ValueError(f"sweep: {self._path} belongs to {' and '.join(changes)}. {fix}")

    def load(self, size: int) -> tuple[Rows, np.ndarray]:
        """Results for all rows, and which of the rows are real."""
        results, done = Rows.blank_like(self._result, size), np.zeros(size, bool)
        for file in sorted(self._path.glob("rows-*.npz")):
            try:
                with file.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
                    rows = stored["rows"]
                    for index, array in enumerate(results.arrays):
                        raw = stored[f"arr_{index}"]
                        array[rows] = raw.view(array.dtype).reshape(len(rows), *array.shape[1:])
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
                warnings.warn(f"{file} is damaged ({error}): its runs are redone.", stacklevel=3)
            else:
                done[rows] = True
        return results, done

    def save(self, rows: np.ndarray, chunk: Rows) -> None:
        content = io.BytesIO()
        np.savez(content, *map(bytes_of, chunk.arrays), rows=rows)  # .npy has no bfloat16
        write_whole(self._path / f"rows-{rows[0]}-{rows[-1]}.npz", content.getvalue())
