"""The states that a study saves into its folder, through orbax.

One checkpoint holds the states of the branches that were trained together, stacked along a leading
axis. On the user's mesh it holds one state, which each process saves and restores its part of.
"""

import collections
import contextlib
import dataclasses
import json
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
from jax.sharding import Mesh, Sharding

from jaxsched._batches import Rows
from jaxsched._core import Array
from jaxsched._files import AnyPath, remove_drafts
from jaxsched._running import devices
from jaxsched._running.stored import files, results
from jaxsched._running.stored.folder import Folder, StateIndex
from jaxsched._running.stored.results import History, Results


@dataclasses.dataclass(frozen=True, eq=False)
class SavedState:
    """One branch's state in a checkpoint."""

    step: int
    history: History  # of one run, up to the step
    _index: StateIndex
    _lane: int


class DamagedState(Exception):
    """A checkpoint that cannot be read, or does not hold what was written."""

    def __init__(self, place: AnyPath, cause: object) -> None:
        super().__init__(f"the saved state {place} is damaged ({cause!s:.200})")
        self.name = place.name

    def concerns(self, state: object) -> bool:
        return isinstance(state, SavedState) and state._index.name == self.name


def require_place_for_states(path: AnyPath, mesh: Mesh) -> None:
    """Refuse what orbax would not report as an error, although it cannot save the states."""
    _orbax()
    if len({device.process_index for device in mesh.devices.flat}) < jax.process_count():
        raise ValueError(
            "study: orbax saves states only if all processes of jax.distributed take part. Train"
            " on devices of all of them, or run separate work as separate jobs."
        )
    # orbax takes any other URL for a local path.
    if not isinstance(path, Path) and path.protocol != "gs":
        raise ValueError(
            f"study: orbax cannot write states to {path}, only to local paths and gs:// URLs. Name"
            " such a folder, or leave out checkpoint_every and keep_states."
        )


def _orbax() -> ModuleType:
    try:
        import orbax.checkpoint
    except ImportError as error:
        raise ImportError(
            'Saving states needs orbax. Install it with: pip install "jaxsched[checkpoints]"'
        ) from error
    return orbax.checkpoint


def _is_small_and_whole(array: Array) -> bool:
    """orbax saves such an array in half the time if it gets it from NumPy."""
    return array.nbytes <= 2**20 and getattr(array, "is_fully_replicated", True)


class StateFiles:
    """The saved states in a folder that have these arrays."""

    def __init__(
        self, folder: Folder, names: Sequence[str], shapes: Sequence[jax.ShapeDtypeStruct]
    ) -> None:
        self._folder, self._mesh, self._shapes = folder, folder.call.mesh, shapes
        self._path = folder.path / files.STATES
        self._layout = [
            [n, str(x.dtype), list(x.shape)] for n, x in zip(names, shapes, strict=True)
        ]
        found = {x.name: x for x in folder.state_indexes if x.header["state"] == self._layout}
        names_in_common = devices.known_to_every_process(found, self._mesh)
        self._indexes = {name: found[name] for name in sorted(names_in_common)}

    def by_run(self, last_step: int) -> list[tuple[Rows, list[SavedState]]]:
        """The runs that states up to a step are known by, each with its states in rising order."""
        states = collections.defaultdict(list)
        for index in sorted(self._indexes.values(), key=lambda index: index.header["step"]):
            if index.header["step"] <= last_step:
                with contextlib.suppress(files.Damaged):
                    for fields, state in zip(
                        index.header["runs"], self._states_in(index), strict=False
                    ):
                        states[json.dumps(fields)].append(state)
        runs = {text: self._folder.keys.rebuild(json.loads(text)) for text in states}
        return [(run, states[text]) for text, run in runs.items() if run is not None]

    def _states_in(self, index: StateIndex) -> list[SavedState]:
        lanes, states = len(index.header["runs"]), []
        if saved := results.decode(index.header, index.arrays, self._folder.like, lanes):
            for lane in range(lanes):
                history = results.selected(saved, np.array([lane])).history
                assert history is not None
                states.append(SavedState(index.header["step"], history, index, lane))
        return states

    def ignore(self, damage: DamagedState) -> None:
        """The files stay, because the cause may be one that passes, such as a network's."""
        del self._indexes[damage.name]

    def require_writable(self) -> None:
        """Save a tiny checkpoint, so that a place that orbax cannot use shows before training."""
        name = self._new_name("trial")
        try:
            remove_drafts(self._path)
            self._save(name, [np.zeros(1)])
            # The trial is deleted only once every process has looked for it.
            if not self._in_every_process((self._path / name).exists()):
                raise OSError("not every process sees what the others write there")
        except Exception as error:
            raise OSError(f"study: orbax cannot write states to {self._path}: {error}") from error
        finally:
            self._delete(name)

    def write(
        self, arrays: Sequence[Array], rows: np.ndarray, history: History, *, stacked: bool
    ) -> list[SavedState] | None:
        """Save the states of the runs `rows`. A failure gives a warning and None."""
        folder, step = self._folder, int(history.trained_steps[0])
        header, raw = folder.encoded(Results(folder.like.final.blank(len(rows)), history))
        header |= {
            "step": step,
            "runs": [folder.keys.fields_of(row) for row in rows.tolist()],
            "state": self._layout,
            "stacked": stacked,
            "checksums": self._checksums(arrays),
        }
        if not self._in_every_process(folder.is_still_ours()):
            return None
        name, is_saved = self._new_name(str(step)), True
        try:
            self._save(name, arrays)
            files.write_archive(self._path / f"{name}.npz", header, raw)
        except Exception as error:  # tensorstore reports a full disk as a ValueError
            folder.warn_of_failure(error)
            is_saved = False
        if not self._in_every_process(is_saved):
            self._delete(name)
            return None
        self._indexes[name] = StateIndex(name, header, raw)
        return self._states_in(self._indexes[name])

    def read(
        self, states: Sequence[SavedState], shardings: Sequence[Sharding] | None
    ) -> list[list[Array]]:
        """The arrays of each state: with these shardings, or else on the host."""
        found: dict[SavedState, list[Array]] = {}
        for index in {state._index.name: state._index for state in states}.values():
            is_stacked = index.header["stacked"]
            arrays = self._restore(index, None if is_stacked else shardings)
            for state in (state for state in states if state._index is index):
                found[state] = [np.array(x[state._lane]) for x in arrays] if is_stacked else arrays
                if is_stacked and shardings:
                    found[state] = list(map(devices.place, found[state], shardings))
        return [found[state] for state in states]

    def _save(self, name: str, arrays: Sequence[Array]) -> None:
        """It returns once the checkpoint is whole, so a kill loses at most one interval."""
        tree = {
            str(number): np.asarray(array) if _is_small_and_whole(array) else array
            for number, array in enumerate(arrays)
            if array.size  # orbax refuses an empty array
        }
        with _orbax().PyTreeCheckpointer() as checkpointer:
            checkpointer.save(str(self._path / name), args=_orbax().args.PyTreeSave(tree))

    def _restore(self, index: StateIndex, shardings: Sequence[Sharding] | None) -> list[Array]:
        ocp, lanes = _orbax(), (len(index.header["runs"]),) if index.header["stacked"] else ()
        wanted, arrays = {}, {}
        for number, like in enumerate(self._shapes):
            sharding = shardings[number] if shardings else None
            if not like.size:
                empty = np.zeros(lanes + like.shape, like.dtype)
                arrays[str(number)] = devices.place(empty, sharding) if sharding else empty
            elif sharding:
                wanted[str(number)] = ocp.ArrayRestoreArgs(
                    restore_type=jax.Array, sharding=sharding
                )
            else:
                wanted[str(number)] = ocp.RestoreArgs(restore_type=np.ndarray)

        place, cause = self._path / index.name, None
        try:
            with _orbax().PyTreeCheckpointer() as checkpointer:
                arguments = ocp.args.PyTreeRestore(dict.fromkeys(wanted, 0), wanted)
                arrays |= checkpointer.restore(str(place), args=arguments)
        except (MemoryError, jax.errors.JaxRuntimeError):
            raise  # such as a device that is out of memory: the files are not at fault
        except Exception as error:
            cause = error
        if not self._in_every_process(cause is None):
            raise DamagedState(place, cause or "another process cannot read it")
        restored = [arrays[str(number)] for number in range(len(self._shapes))]
        if self._checksums(restored) != index.header["checksums"]:  # orbax has none for the data
            raise DamagedState(place, "its checksum does not match")
        return restored

    def _checksums(self, arrays: Sequence[Array]) -> list[int]:
        """The sum of each array's bit patterns, which is the same however it is sharded."""
        is_first = jax.process_index() == self._mesh.devices.flat[0].process_index
        sums = np.zeros(len(arrays), np.uint32)
        for number, array in enumerate(arrays):
            if isinstance(array, jax.Array):
                parts = [shard.data for shard in array.addressable_shards if shard.replica_id == 0]
            else:
                parts = [array] if is_first else []
            unsigned = f"u{min(array.dtype.itemsize, 4)}"
            each = [
                devices.bytes_of(np.asarray(x)).view(unsigned).sum(dtype=np.uint32) for x in parts
            ]
            sums[number] = np.sum(each, dtype=np.uint32)
        return devices.from_each_process(sums, self._mesh).sum(axis=0, dtype=np.uint32).tolist()

    def _new_name(self, prefix: str) -> str:
        """A name that no other task uses, and that is the same in all processes of this one."""
        drawn = devices.from_each_process(np.frombuffer(uuid.uuid4().bytes, np.uint8), self._mesh)
        return f"{prefix}-{drawn[0].tobytes().hex()[:12]}"

    def _delete(self, name: str) -> None:
        """Remove a checkpoint, or the draft that orbax left of it."""
        with contextlib.suppress(OSError):
            for entry in files.listed(self._path, f"{name}*"):
                if isinstance(entry, Path):
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    entry.fs.rm(entry.path, recursive=True)

    def _in_every_process(self, holds: bool) -> bool:
        return bool(devices.true_in_every_process(np.array(holds), self._mesh))
