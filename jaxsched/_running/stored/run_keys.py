"""What a folder knows a run by: its form, the values of its fields, and its length.

A run's form is the text of its structure: the names of its entries, the classes of its schedules,
and the dtypes and shapes of its plain values. Computed rates play no part, because they can differ
by a digit between backends.
"""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np

from jaxsched._batches import Rows, in_own_classes, rows_by_class
from jaxsched._core import Array, PyTree, holds_function, is_record, structure_text
from jaxsched._core.stored import StoredLeaf, stored_leaves
from jaxsched._running.devices import as_jax_sees, bytes_of
from jaxsched._running.stored.files import Json


def named_leaves(tree: PyTree) -> list[StoredLeaf]:
    """Each array with the name that a folder knows it by.

    A schedule's leaves are named after its fields. So the names stay the same when its class gains
    a field, as the order of the leaves would not.
    """
    leaves = []
    for path, part in jax.tree.leaves_with_path(tree, is_leaf=is_record):
        name = jax.tree_util.keystr(path)
        if is_record(part):
            leaves += stored_leaves(part, (f"{name}:{structure_text(part)}",))
        else:
            leaves.append(StoredLeaf(name, part, None))
    return leaves


def is_default(leaf: Array, default: Array | None) -> bool:
    if default is None or np.shape(default) not in ((), np.shape(leaf)[-np.ndim(default) :]):
        return False
    return bool(np.all(as_jax_sees(leaf) == as_jax_sees(default)))


@dataclasses.dataclass(frozen=True)
class Form:
    """The runs of a call that have one form."""

    text: str
    program: str  # a digest of the code that depends on the form
    rows: np.ndarray
    leaves: list[StoredLeaf]  # with a row for each of `rows`

    @property
    def leaf_names(self) -> list[str]:
        return [leaf.name for leaf in self.leaves]


class RunKeys:
    """The keys of a call's runs, and which of its runs a stored key stands for."""

    def __init__(
        self, runs: Rows, lengths: np.ndarray | None, digest_of: Callable[[PyTree], str]
    ) -> None:
        self._runs, size = runs, len(runs.arrays[0])
        self._lengths = np.zeros(size, int) if lengths is None else lengths
        groups = collections.defaultdict(list)
        for rows in rows_by_class(runs.raw_tree(), size):
            first = in_own_classes(runs[rows[:1]].tree())
            program = digest_of(jax.tree.map(lambda leaf: leaf[0], first))
            groups[_form_text(first, program), program].append(rows)

        self.forms: dict[str, Form] = {}
        self._keys, self._form_of = np.empty(size, object), np.empty(size, object)
        for (text, program), parts in groups.items():
            if text in self.forms:
                raise ValueError(
                    f"Two classes of schedules have the same name in {text}: rename one."
                )
            each = [named_leaves(in_own_classes(runs[rows].raw_tree())) for rows in parts]
            leaves = [
                same[0]._replace(leaf=as_jax_sees(np.concatenate([x.leaf for x in same])))
                for same in zip(*each, strict=True)
            ]
            form = self.forms[text] = Form(text, program, np.concatenate(parts), leaves)
            self._keys[form.rows], self._form_of[form.rows] = self._keys_by(form, form.leaves), text
        self.batch_digest = hashlib.sha256("".join(self._keys).encode()).hexdigest()[:32]
        self._rows_by_key: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def _keys_by(self, form: Form, leaves: Iterable[StoredLeaf]) -> list[str]:
        """A key for each of the form's runs, made from the given leaves."""
        ordered = sorted(leaves, key=lambda leaf: leaf.name)
        arrays = [self._lengths[form.rows].astype("<i8"), *(leaf.leaf for leaf in ordered)]
        table = np.hstack([bytes_of(array).reshape(len(form.rows), -1) for array in arrays])
        prefix = "\n".join([form.text, *(leaf.name for leaf in ordered)]).encode()
        return [hashlib.sha256(prefix + row.tobytes()).hexdigest()[:32] for row in table]

    def describe(self, rows: np.ndarray) -> Json:
        """What a file records of these runs, for `find`."""
        texts = dict.fromkeys(self._form_of[rows])
        forms = {text: self.forms[text].leaf_names for text in texts}
        return {"keys": self._keys[rows].tolist(), "forms": forms}

    def find(self, described: Json) -> tuple[np.ndarray, np.ndarray]:
        """The rows of this call's runs that a file holds, and the position of each in the file."""
        tables = [self._table_for(text, names) for text, names in described["forms"].items()]
        pairs = [
            (row, position)
            for position, key in enumerate(described["keys"])
            for table in tables
            for row in table.get(key, ())
        ]
        rows, positions = np.array(pairs, int).reshape(-1, 2).T
        return rows, positions

    def _table_for(self, text: str, names: Sequence[str]) -> dict[str, list[int]]:
        """The rows by the keys that they would have had when their class had just these leaves."""
        if (text, *names) not in self._rows_by_key:
            table = self._rows_by_key[text, *names] = collections.defaultdict(list)
            if (form := self.forms.get(text)) is not None:
                old = [leaf for leaf in form.leaves if leaf.name in names]
                gained = [leaf for leaf in form.leaves if leaf.name not in names]
                for index, key in enumerate(self._keys_by(form, old)):
                    if all(is_default(leaf.leaf[index], leaf.default) for leaf in gained):
                        table[key].append(int(form.rows[index]))
        return self._rows_by_key[text, *names]

    def fields_of(self, row: int) -> Json:
        """All of one run's fields, for `rebuild`."""
        leaves = named_leaves(in_own_classes(self._runs[row : row + 1].raw_tree()))
        values = {name: as_jax_sees(leaf).tobytes().hex() for name, leaf, _ in leaves}
        return {"form": self._form_of[row], "leaves": values}

    def rebuild(self, fields: Json) -> Rows | None:
        """A stored run as a row like this call's, or None if the call has no run of its form."""
        if (form := self.forms.get(fields["form"])) is None:
            return None
        run, values = self._runs[form.rows[:1]], dict(fields["leaves"])
        for name, array, default in named_leaves(in_own_classes(run.raw_tree())):
            if name in values:
                stored = np.frombuffer(
                    bytes.fromhex(values.pop(name)), jax.dtypes.result_type(array)
                )
                array[...] = stored.reshape(array.shape)  # type: ignore[index]
            elif default is not None:
                array[...] = default  # type: ignore[index]
            else:
                return None
        return None if values else run


def _form_text(run: PyTree, program: str) -> str:
    """Plain functions of the step have no fields, so only their code tells them apart."""
    parts = [
        f"{jax.tree_util.keystr(path)}:"
        + (structure_text(x) if is_record(x) else f"{jax.typeof(x).dtype}{list(x.shape[1:])}")
        for path, x in jax.tree.leaves_with_path(run, is_leaf=is_record)
    ]
    return " ".join([*parts, program[:32]] if holds_function(run) else parts)
