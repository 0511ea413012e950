"""One call's use of a folder: claiming it, checking whose work it holds, loading and saving."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from jaxsched._batches import all_inputs, as_written
from jaxsched._files import AnyPath, remove_drafts
from jaxsched._running.stored import files, results
from jaxsched._running.stored.files import MANIFEST, Damaged, Json
from jaxsched._running.stored.identity import Call, Identity, is_sampled_update
from jaxsched._running.stored.older_formats import CHUNKS, OlderFolder, is_older
from jaxsched._running.stored.results import Results
from jaxsched._running.stored.run_keys import RunKeys

_PATIENCE_SECONDS = 5  # for a process that has created the manifest to fill it
_SAVED_WORK = files.RESULTS, f"{files.STATES}/*.npz", CHUNKS


class StateIndex(NamedTuple):
    """The file beside a checkpoint, which says what the checkpoint holds."""

    name: str
    header: Json
    arrays: Mapping[str, np.ndarray]


class Folder:
    """Claims a new folder for a call, or checks that every file in it is of the same work.

    `like` has the structure of the call's results. Apart from the claim, nothing is written before
    `prepare`, so a call that is refused leaves the folder as it was.
    """

    def __init__(self, path: AnyPath, call: Call, like: Results, trust: bool) -> None:
        self.path, self.call, self.like, self._trust = path, call, like, trust
        self.keys = RunKeys(call.runs, call.lengths, call.digest_for)
        self._identity = Identity.of(call, self.keys)
        self._started = time.time()
        self._varying: list[tuple[str, ...]] | None = None

        self.batch_digests: dict[int, str] = {}  # of the data batches that files were trained on
        self.state_indexes: list[StateIndex] = []
        self._finished: list[tuple[np.ndarray, Results]] = []
        self._to_convert: tuple[np.ndarray, Results] | None = None  # the runs of an older format
        self._damage: list[str] = []
        self._checked: list[Json] = []  # the identities that have been compared with ours
        self._vouched_earlier: set[str] = set()  # each is the `token` of a `Doubt`
        self._vouched_now: set[str] = set()
        self._warned: set[str] = set()

        self._manifest = self._claim()
        self._read_trust()
        if is_older(path, self._manifest):
            self._read_older_format()
        if self._manifest and self._manifest["format"] == files.FORMAT:
            self._check(self._manifest["identity"], path)
        self._read_results()
        self._read_state_indexes()

    def _claim(self) -> Json | None:
        """The manifest, or None if it is lost. Of several new processes, only one writes it."""
        file, content = self.path / MANIFEST, {"identity": self._identity.as_json()}
        if not file.exists() and not self._has_saved_work():
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                if _create(file):
                    files.write_json(file, content)
            except OSError as error:
                reason = "it is a file" if self.path.is_file() else error.strerror or error
                message = f"{self.call.kind}: cannot write to the folder {self.path}: {reason}."
                raise type(error)(message) from None
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while file.exists() and not file.read_bytes() and not self._has_saved_work():
            if time.monotonic() > deadline:  # the first process was killed between its two steps
                files.write_json(file, content)
            time.sleep(0.01)
        try:
            return files.read_json(file, self.call.kind)
        except (Damaged, FileNotFoundError) as error:
            if self._has_saved_work():
                return None
            raise ValueError(
                f"{self.call.kind}: {file} is damaged or is not ours ({error}). The folder holds no"
                " results, so move that file away, or name another folder."
            ) from None

    def _has_saved_work(self) -> bool:
        return any(files.listed(self.path, x) for x in _SAVED_WORK)

    def _read_trust(self) -> None:
        records = {}
        for file in files.listed(self.path, files.TRUSTED):
            with contextlib.suppress(Damaged):  # the user is then asked again
                records[file] = files.read_json(file, self.call.kind)
        self._vouched_earlier = {token for x in records.values() for token in x["vouched"]}
        for file, record in records.items():
            self._check(record["identity"], file)

    def _read_older_format(self) -> None:
        older = OlderFolder(self.path, self._manifest, self.call.kind)
        if differences := older.other_work(self.call):
            self.refuse(
                " and ".join(differences),
                "It is of an older jaxsched, and can grow only after it has been continued once by"
                " the call that made it, with trust_folder=True.",
            )
        if not self._trust:
            self._ask_for_trust(["it was written by an older jaxsched"])
        self._to_convert = older.finished_runs(self.call, self.like)
        if self._to_convert is None:
            self.refuse("a different traced program: its results have another structure")
        self._finished.append(self._to_convert)
        self._damage += older.damage

    def _read_results(self) -> None:
        for file in files.listed(self.path, files.RESULTS):
            try:
                header, arrays = self._read(file)
                rows, positions = self.keys.find(header)
                if len(rows):
                    saved = results.decode(header, arrays, self.like, len(header["keys"]))
                    self._finished += [(rows, results.selected(saved, positions))] if saved else []
            except Damaged as error:
                self._damage.append(f"{file} is damaged ({error})")

    def _read_state_indexes(self) -> None:
        entries = {entry.name: entry for entry in files.listed(self.path / files.STATES, "*")}
        for name in entries:
            if file := entries.get(f"{name}.npz"):  # a checkpoint counts only with its index
                try:
                    self.state_indexes.append(StateIndex(name, *self._read(file)))
                except Damaged as error:
                    self._damage.append(f"{file} is damaged ({error})")

    def _read(self, file: AnyPath) -> tuple[Json, dict[str, np.ndarray]]:
        header, arrays = files.read_archive(file, self.call.kind)
        self._check(header.pop("identity"), file)
        self.batch_digests |= {int(update): x for update, x in header["batch_digests"].items()}
        return header, arrays

    def _check(self, stored: Json, source: AnyPath) -> None:
        """Raise an error unless the identity in `source`, a file or the folder, is of our work."""
        if stored in self._checked:
            return
        saved = Identity(**stored)
        if differences := self._identity.other_work(saved):
            other = " and ".join(differences)
            if source is not self.path and self._checked:
                fix = "If that file was copied from another folder, move it out."
                self.refuse(f"{other}, says {source.name}", fix)
            self.refuse(other)
        doubts = [x for x in self._identity.doubts(saved) if x.token not in self._vouched_earlier]
        if doubts and not self._trust:
            self._ask_for_trust([doubt.change for doubt in doubts])
        self._vouched_now |= {doubt.token for doubt in doubts}
        self._checked.append(stored)

    def refuse(self, other_work: str, fix: str = "") -> NoReturn:
        fix = f"{fix} Otherwise name another folder." if fix else "Name another folder."
        raise ValueError(f"{self.call.kind}: {self.path} belongs to {other_work}. {fix}")

    def _ask_for_trust(self, changes: list[str]) -> NoReturn:
        raise ValueError(
            f"{self.call.kind}: {self.path} cannot be shown to hold the same work, because"
            f" {', and '.join(dict.fromkeys(changes))}. If your functions are unchanged, pass"
            " trust_folder=True once. Otherwise name another folder."
        )

    def finished_runs(self) -> Iterator[tuple[np.ndarray, Results]]:
        """Rows of the call with their saved results. To free memory, this works only once."""
        while self._finished:
            yield self._finished.pop()

    def prepare(self, *, lacks_runs: bool) -> None:
        """Report damage, convert older files, record trust, and repair a lost manifest."""
        for damage in self._damage if lacks_runs else ():
            self.warn(f"{damage}: what it held is trained again if it is needed.")
        if isinstance(self.path, Path) and not os.access(self.path, os.W_OK):
            if lacks_runs:
                raise PermissionError(
                    f"{self.call.kind}: cannot write to the folder {self.path}, and it lacks some"
                    " runs. Copy it to where you can."
                )
            return
        identity = {"identity": self._identity.as_json()}
        try:
            remove_drafts(self.path)
            if self._to_convert and len(self._to_convert[0]):
                self._write_results(*self._to_convert)
            if self._to_convert or self._vouched_now:  # this marks a conversion as complete
                record = identity | {"vouched": sorted(self._vouched_now)}
                name = files.TRUSTED.replace("*", files.checksum_of(record)[:16])
                files.write_json(self.path / name, record)
            if self._manifest is None:
                files.write_json(self.path / MANIFEST, identity)
                self.warn(
                    f"{self.path / MANIFEST} was damaged or missing. The results are recovered."
                )
        except OSError as error:
            self.warn_of_failure(error)
        self._to_convert = None

    def save_results(self, rows: np.ndarray, finished: Results) -> None:
        """A failure gives only a warning, because an error would lose the results in memory too."""
        if not self.is_still_ours():
            return
        try:
            self._write_results(rows, finished)
        except Exception as error:  # a bucket's driver has errors of its own
            self.warn_of_failure(error)

    def _write_results(self, rows: np.ndarray, finished: Results) -> None:
        if self._varying is None:
            inputs = all_inputs(self.call.runs.tree()).items()
            self._varying = [key for key, x in inputs if len(x) == 1 or len(set(x)) > 1]
        inputs = all_inputs(self.call.runs[rows].tree()).items()
        header, arrays = self.encoded(finished)
        header |= self.keys.describe(rows) | {
            "batch": self.keys.batch_digest,
            "started": self._started,
            "rows": rows.tolist(),
            "inputs": [(key, list(map(as_written, values))) for key, values in inputs],
            "varying": self._varying,
        }
        # The processes of one call all write this file, which is the same for each of them.
        digest = files.checksum_of([header[x] for x in ("identity", "batch", "rows")])[:16]
        name = files.RESULTS.replace("*", f"{rows[0]}-{rows[-1]}-{digest}")
        files.write_archive(self.path / name, header, arrays)

    def encoded(self, content: Results) -> tuple[Json, dict[str, np.ndarray]]:
        """A file's header and arrays, with the work and some data batches that they came from."""
        header, arrays = results.encode(content)
        last_updates = set((content.history.trained_steps - 1).tolist()) if content.history else ()
        latest = max(last_updates, default=-1)
        header["batch_digests"] = {
            update: digest
            for update, digest in self.call.batch_digests.items()
            if update in last_updates or (update < latest and is_sampled_update(update))
        }
        return header | {"identity": self._identity.as_json()}, arrays

    def is_still_ours(self) -> bool:
        """Whether the manifest is still that of our work.

        Two calls can both claim a bucket, and any folder may be emptied and used for other work.
        """
        try:
            manifest = files.read_json(self.path / MANIFEST, self.call.kind)
            if manifest["format"] == files.FORMAT:
                self._check(manifest["identity"], self.path)
        except (FileNotFoundError, ValueError):
            self.warn(f"{self.path} was emptied or taken by other work: runs are not being saved.")
            return False
        except Exception:
            # The next call repairs a damaged manifest. If the folder is out of reach, the attempt
            # to save will report that.
            pass
        return True

    def warn_of_failure(self, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or f"{error!s:.200}"
        self.warn(
            f"cannot save to {self.path} ({reason}). Training goes on and its results are"
            " returned, but the folder lacks some of them.",
            topic="failure",
        )

    def warn(self, message: str, topic: str = "") -> None:
        """Give each warning only once in a call."""
        if (topic or message) not in self._warned:
            self._warned.add(topic or message)
            warnings.warn(f"{self.call.kind}: {message}", stacklevel=4)


def _create(file: AnyPath) -> bool:
    """Whether this process is the one to write a new file."""
    if not isinstance(file, Path):
        return True  # if two write it, `is_still_ours` tells the loser
    # Exclusive creation works on network file systems and mounted buckets; locks and links may not.
    try:
        file.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
