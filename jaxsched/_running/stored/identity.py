"""What a folder belongs to, and whether another call is the same work."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxsched._batches import Rows
from jaxsched._core import PyTree
from jaxsched._running.devices import data_digest
from jaxsched._running.stored.files import Json, checksum_of
from jaxsched._running.stored.run_keys import RunKeys, is_default, named_leaves

# An upgrade of one of these can change a traced program although the user's code is the same.
_LIBRARIES = ("jaxsched", "jax", "jaxlib", "numpy", "optax", "flax", "equinox", "haiku", "keras")
_FUNCTIONS, _CALLBACKS = "functions", "callbacks"


@dataclasses.dataclass(frozen=True)
class Call:
    """What a folder must know of one call of `sweep` or `study`."""

    kind: Literal["sweep", "study"]
    runs: Rows
    shared: Rows
    functions_digest: str  # of the program that is the same for all runs
    digest_for: Callable[[PyTree], str]  # given one run: of the program for runs of its form
    mesh: Mesh
    callbacks_digest: str | None  # of the Python functions whose results that program uses
    is_sharded: bool = False  # whether the mesh is the user's own
    lengths: np.ndarray | None = None
    every: int | None = None
    # Of some data batches, by update. The study adds to it as it reads.
    batch_digests: Mapping[int, str] = dataclasses.field(default_factory=dict)


def is_sampled_update(update: int) -> bool:
    """Whether a folder records the data batch of this update, to compare later streams with.

    These are 0 to 7, and then four in each doubling: 8, 10, 12, 14, 16, 20, 24 and so on.
    """
    return update % (1 << max(update.bit_length() - 3, 0)) == 0


class Doubt(NamedTuple):
    """A difference between two calls that need not mean that the user's code differs."""

    token: str  # a digest of the difference, which is recorded after `trust_folder=True`
    change: str


@dataclasses.dataclass(frozen=True)
class Identity:
    """The work that a file came from. Only the runs are not part of it."""

    kind: str
    programs: dict[str, str]  # digests: of the functions, of any callbacks, and for each form
    fields: dict[str, str]  # for each form, a digest of the names of its leaves
    shared: str
    every: int | None
    first_batch: str | None
    versions: dict[str, str]
    device: str
    mesh: str

    @staticmethod
    def of(call: Call, keys: RunKeys) -> "Identity":
        programs = {text: form.program for text, form in keys.forms.items()}
        programs[_FUNCTIONS] = call.functions_digest
        if call.callbacks_digest is not None:
            programs[_CALLBACKS] = call.callbacks_digest
        # Leaves at their defaults are left out, so that a shared schedule's class may gain fields.
        shared = [x for x in named_leaves(call.shared.raw_tree()) if not is_default(*x[1:])]
        kinds = {device.device_kind for device in call.mesh.devices.flat}
        return Identity(
            kind=call.kind,
            programs=programs,
            fields={text: checksum_of(form.leaf_names) for text, form in keys.forms.items()},
            shared=checksum_of({name: data_digest(leaf) for name, leaf, _ in shared}),
            every=call.every,
            first_batch=call.batch_digests.get(0),
            versions={name: version for name in _LIBRARIES if (version := _version_of(name))},
            device=" and ".join(sorted(kinds)),
            mesh=str(dict(call.mesh.shape)) if call.is_sharded else "none",
        )

    def as_json(self) -> Json:
        return dataclasses.asdict(self)

    def other_work(self, saved: "Identity") -> list[str]:
        """In what the saved work certainly differs from this one."""
        if saved.kind != self.kind:
            return [f"a {saved.kind}"]
        differences = {
            "different shared data": saved.shared != self.shared,
            "different batches": saved.first_batch != self.first_batch,
            f"a different value of every ({saved.every})": saved.every != self.every,
            "a different traced program (a function, what it closes over, or the names, shapes or"
            " dtypes of its arguments changed)": any(
                not self._changes_since(saved, name) for name in self._changed_programs(saved)
            ),
        }
        return [text for text, differs in differences.items() if differs]

    def doubts(self, saved: "Identity") -> Iterator[Doubt]:
        if saved.device != self.device:  # the same program gives other numbers there
            token = checksum_of(sorted([saved.device, self.device]))
            yield Doubt(token, f"the device was {saved.device} and is {self.device}")
        for name in self._changed_programs(saved):
            token = checksum_of(sorted([saved.programs[name], self.programs[name]]))
            yield from (Doubt(token, change) for change in self._changes_since(saved, name))

    def _changed_programs(self, saved: "Identity") -> list[str]:
        return [name for name, x in self.programs.items() if saved.programs.get(name, x) != x]

    def _changes_since(self, saved: "Identity", program: str) -> list[str]:
        """What could have changed a traced program, other than the user's code."""
        if program == _CALLBACKS:  # the change may be harmless, such as a cache that has filled
            return ["the Python code behind a callback has changed, or a variable that it reads"]
        # A library that only one of the calls had imported cannot have been in use.
        pairs = {
            x: (saved.versions[x], new) for x, new in self.versions.items() if x in saved.versions
        }
        pairs |= {"the device": (saved.device, self.device), "the mesh": (saved.mesh, self.mesh)}
        changes = [
            f"{name} was {old} and is {new}" for name, (old, new) in pairs.items() if old != new
        ]
        if saved.fields.get(program) != self.fields.get(program):
            changes.append(f"a class has other fields in {program}")
        return changes


def _version_of(library: str) -> str | None:
    """None unless it has been imported. An upgrade of an unused library explains no change."""
    return getattr(sys.modules.get(library), "__version__", None)
