"""A folder of finished runs, tied to the work that they came from."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from jaxsched._batches import Rows
from jaxsched._core.stored import format_1_leaves
from jaxsched._files import remove_drafts
from jaxsched._running.stored import digests, files
from jaxsched._running.stored.chunks import Chunk, Damaged, read_chunks, write_chunk
from jaxsched._running.stored.columns import Columns, is_described
from jaxsched._running.stored.states import states_in, with_states_upgraded

_MEANINGS = {
    "batch": "a different batch",
    "shared": "different shared data",
    "steps": "runs of other lengths",
    "every": "a different value of every",
}
_UPGRADE = "upgrade.json"
_PROGRAM = "a different traced program"


class Folder:
    """Claims a new folder for the work of `kind`, "sweep" or "study", or checks that it is its own.

    An upgrade changes the traced program. `is_verified` is then False, until the caller has redone
    some saved runs and called `settle`, which notes the new program in `upgrade.json`.
    """

    def __init__(self, path: Path, kind: str, program: str, data: Mapping[str, Rows]) -> None:
        self._path, self._kind = path, kind
        environment = digests.environment_digest(*data.values())
        self._gained: list[tuple[type, str]] = []  # fields that a folder of format 1 lacks
        self._identity = lambda: {
            "kind": kind,
            "program": program,
            "environment": environment,
            **{key: digests.leaf_digests(rows) for key, rows in data.items()},
        }
        owner = self._manifest = files.claim(path, self._identity, kind)
        self._stamp = files.stamp_of(owner)
        if owner.get("kind", "sweep") != kind:
            self.refuse(f"a {owner.get('kind', 'sweep')}")
        changed = [key for key in data if not self._holds(owner.get(key), data[key])]
        upgrade = files.read_json(path / _UPGRADE, kind) if (path / _UPGRADE).exists() else {}
        if upgrade.get("stamp") == self._stamp:
            owner = upgrade
            changed = [key for key in changed if not self._holds(owner.get(key), data[key])]
        is_upgraded = owner.get("environment") != environment
        # An upgrade may lay an optimizer's state out anew, so that its digest says nothing.
        self.in_doubt = [key for key in changed if is_upgraded and states_in(data[key])]
        self.is_verified = owner.get("program") == program and not self.in_doubt
        changes = [_MEANINGS[key] for key in changed if key not in self.in_doubt]
        if not (self.is_verified or is_upgraded):
            changes.append(f"{_PROGRAM} (the function, or what it closes over, changed)")
        if changes:
            self.refuse(" and ".join(changes))

    def _holds(self, saved: Any, data: Rows) -> bool:
        if isinstance(saved, dict):
            return digests.matches(data, saved)
        gained = digests.fields_gained(data, str(saved))
        self._gained += gained or ()
        return gained is not None

    def refuse(self, other_work: str) -> NoReturn:
        raise ValueError(f"{self._kind}: {self._path} belongs to {other_work}. {files.FIX}")

    @property
    def _is_writable(self) -> bool:
        return os.access(self._path, os.W_OK)

    def settle(self, *, reproduced: bool) -> None:
        if not reproduced:
            causes = " or ".join([*map(_MEANINGS.__getitem__, self.in_doubt), _PROGRAM])
            self.refuse(f"{causes}: saved runs were redone, and came out differently")
        if not self._is_writable:
            return
        if any(self._path.glob(files.CHUNKS)):
            files.write_json(self._path / _UPGRADE, {"stamp": self._stamp, **self._identity()})
        else:  # nothing shows that it is the same work, so a job that is still at it must not save
            self._manifest = {"format": files.FORMAT, **self._identity()}
            self._stamp = files.stamp_of(self._manifest)
            files.write_json(self._path / files.MANIFEST, self._manifest)

    def load(self, results: Rows, size: int) -> np.ndarray:
        """Fill in the saved rows, and return which they are."""
        wanted = digests.named_leaves(results)
        by_name = {leaf.name: np.asarray(leaf.leaf) for leaf in wanted}
        required = {leaf.name for leaf in wanted if leaf.default is None}

        def take(chunk: Chunk) -> None:
            if chunk.names is None:
                arrays = list(map(np.asarray, format_1_leaves(results.raw_tree(), self._gained)))
                chunk = with_states_upgraded(chunk, results, self._gained)
            else:
                known = required <= set(chunk.names) <= set(by_name)
                arrays = [by_name[name] for name in chunk.names] if known else []
            if not chunk.fits(arrays):
                if not self.is_verified:
                    self.refuse(f"{_PROGRAM}: its results have another structure")
                raise Damaged("its arrays have other sizes")
            for place, array in enumerate(arrays):
                chunk.copy_into(array, place)

        for _, array, default in wanted:
            if default is not None:
                array[:] = default
        done, damage = read_chunks(self._path, self._manifest, size, take, self._kind)
        for message in damage:
            warnings.warn(f"{message}: its runs are redone.", stacklevel=4)
        return done

    def prepare(self, columns: Columns, *, is_finished: bool) -> None:
        """Get ready to be written to, and to be read without the program."""
        if self._is_writable:
            remove_drafts(self._path)
            if not is_described(self._path, self._stamp):
                columns.write(self._path, self._stamp, self._gained)
        elif not is_finished:
            raise PermissionError(
                f"{self._kind}: cannot write to the folder {self._path}, and it lacks some runs."
                " Copy it to where you can."
            )

    def save(self, rows: np.ndarray, results: Rows) -> None:
        try:
            is_ours = files.read_manifest(self._path, self._kind) == self._manifest
        except (FileNotFoundError, ValueError):
            is_ours = False
        if is_ours:
            write_chunk(self._path, self._stamp, rows, results)
        else:  # an error would lose the results that are still in memory
            message = f"{self._path} was emptied or taken by other work: runs are not being saved."
            warnings.warn(f"{self._kind}: {message}", stacklevel=3)
