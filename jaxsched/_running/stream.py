"""A study's `batches=`: checked before training, and read ahead of it in a thread."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import NoReturn, Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, PyTree, brief
from jaxsched._running.arguments import refuse_wrapping
from jaxsched._running.devices import data_digest
from jaxsched._running.stored import is_sampled_update

_BYTES_PER_BLOCK = 2**24
_UPDATES_PROBED = 3
_ALIGNMENT = (
    64  # JAX on a CPU uses an array without copying it if its address is a multiple of this
)

# How many of a folder's data batches are compared before training. A function may have to skip all
# the batches before the one that is asked for, so it is asked less often.
_MOST_COMPARED_BY_INDEX, _MOST_COMPARED_BY_CALL = 128, 3


@runtime_checkable
class Indexed(Protocol):
    def __getitem__(self, update: int, /) -> PyTree: ...


Batches: TypeAlias = Indexed | Callable[[int], Iterable[PyTree]]


@dataclasses.dataclass(frozen=True)
class Block:
    """The data batches of some updates in a row."""

    updates: range
    # For each leaf of a batch, its value at each update. That is a list, or on request one array,
    # which may have more rows than there are updates.
    columns: list[list[Array]] | list[np.ndarray]
    structure: jax.tree_util.PyTreeDef
    error: Exception | None = None  # what kept the next batch from being read

    def batch(self, update: int) -> PyTree:
        return self.structure.unflatten(x[update - self.updates.start] for x in self.columns)


class Stream:
    """The data batches of a study whose longest run has `length` updates."""

    def __init__(self, batches: Batches, length: int) -> None:
        self._batches, self._length = batches, length
        if not (isinstance(batches, Indexed) or callable(batches)):
            raise TypeError(
                f"study: batches={brief(batches)} can be read only from its start, but a branch"
                " starts at any update. Give something that is indexed by the update, such as a"
                " list or a Grain MapDataset, or a function batches(start) that returns an"
                " iterator."
            )
        if isinstance(batches, Mapping) and 0 not in batches:
            raise TypeError(
                "study: batches is a dict that is not indexed by the update. Give a list with a"
                " dict for each update, or pass whole arrays after runs."
            )
        if isinstance(batches, Indexed) and isinstance(batches, Sized) and len(batches) < length:
            self._refuse_end(len(batches))

        first = next(self._unchecked_from(0))
        leaves, self.structure = jax.tree.flatten(first)
        arrays = list(map(_copied, leaves))
        if not arrays or not all(map(_holds_numbers, arrays)):
            raise TypeError(
                f"study: the first of the batches is {brief(first)}:"
                " give arrays of numbers, or a pytree of them."
            )
        self._forms = [(array.dtype, array.shape) for array in arrays]
        # The reading thread does not see a `with jax.enable_x64()`, so the dtypes are fixed here.
        self._dtypes = [jax.dtypes.result_type(array) for array in arrays]
        self.first: PyTree = jax.tree.unflatten(self.structure, arrays)
        self.bytes_per_batch = sum(array.nbytes for array in arrays)

        self.digests = {0: data_digest(self.first)}  # of the batches that have been seen, by update
        self._from_folder: set[int] = set()
        for start in (0, 0, 1, 2)[: length + 1]:
            for update, batch in zip(
                range(start, min(_UPDATES_PROBED, length)), self.read_from(start), strict=False
            ):
                self.compare(update, batch, start)

    def read_from(self, start: int) -> Iterator[list[Array]]:
        """The leaves of each batch from an update on. A loader may overwrite them with the next."""
        narrowed = [i for i, dtype in enumerate(self._dtypes) if dtype != self._forms[i][0]]
        for update, batch in enumerate(self._unchecked_from(start), start):
            leaves, structure = jax.tree.flatten(batch)
            arrays = list(map(_as_array, leaves))
            forms = [(array.dtype, array.shape) for array in arrays]
            if (structure, forms) != (self.structure, self._forms):
                raise ValueError(
                    f"study: the batch of update {update} is {_described(batch)}, but the first is"
                    f" {_described(self.first)}. All batches must have one structure, dtype and"
                    " shape: pad them, or drop the remainder of each epoch."
                )
            for i in narrowed:
                refuse_wrapping(arrays[i], self._dtypes[i], f"study: the batch of update {update}")
            yield arrays

    def empty_columns(self, rows: int) -> list[np.ndarray]:
        """For each leaf, an array with room for so many batches."""
        pairs = zip(self._forms, self._dtypes, strict=True)
        return [_aligned_empty((rows, *shape), dtype) for (_, shape), dtype in pairs]

    def compare(self, update: int, batch: PyTree, start: int) -> None:
        """Check that a batch, read from `start` on, is what its update had before, or record it."""
        digest = data_digest(batch)
        if self.digests.setdefault(update, digest) == digest:
            return
        if update in self._from_folder:
            _refuse_other_batch_than_the_folders(update)
        if isinstance(self._batches, Indexed) or start == 0:
            raise ValueError(
                f"study: batches gave different data for update {update} when it was read again."
                " Every branch must see the same data, so seed any shuffling, and have"
                " batches(start) make a new iterator each time."
            )
        raise ValueError(
            f"study: batches({start}) gives another batch for update {update} than reading from the"
            " beginning does. It must honour start, and return an iterator from that update on."
        )

    def compare_with_folder(self, digests: Mapping[int, str]) -> None:
        """Check some of the batches that a folder recorded now, and the rest as they are read."""
        updates = sorted(update for update in digests if update < self._length)
        for update in self.digests.keys() & digests.keys():
            if self.digests[update] != digests[update]:
                _refuse_other_batch_than_the_folders(update)
        self.digests.update(digests)
        self._from_folder.update(digests)
        most = _MOST_COMPARED_BY_CALL if callable(self._batches) else _MOST_COMPARED_BY_INDEX
        for update in updates[:: -(len(updates) // most + 1)]:
            self.compare(update, next(self.read_from(update)), update)

    def _unchecked_from(self, start: int) -> Iterator[PyTree]:
        update = start
        if isinstance(self._batches, Indexed):
            for update in itertools.count(start):
                try:
                    batch = self._batches[update]
                except LookupError as error:
                    self._refuse_end(update, error)
                yield batch
        else:
            iterator = self._batches(start)
            if not isinstance(iterator, Iterable | Indexed) or isinstance(iterator, Mapping):
                raise TypeError(
                    f"study: batches({start}) returned {brief(iterator)}: it must return an"
                    " iterator over the batches from that update on."
                )
            for batch in iterator:
                yield batch
                update += 1
            self._refuse_end(update)

    def _refuse_end(self, update: int, cause: Exception | None = None) -> NoReturn:
        raise ValueError(
            f"study: batches ends before update {update}, but the longest run makes"
            f" {self._length} updates. Repeat the data, or shorten the runs."
        ) from cause


def _refuse_other_batch_than_the_folders(update: int) -> NoReturn:
    raise ValueError(
        f"study: the batch of update {update} differs from the one that the folder's runs were"
        " trained on. Give the same batches, or name another folder."
    )


def _as_array(leaf: Array) -> Array:
    return leaf if type(leaf) is np.ndarray or isinstance(leaf, jax.Array) else np.asarray(leaf)


def _copied(leaf: Array) -> Array:
    return leaf if isinstance(leaf, jax.Array) else np.array(leaf)


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)


def _holds_numbers(array: Array) -> bool:
    return array.dtype == bool or jnp.issubdtype(array.dtype, jnp.number)


def _described(batch: PyTree) -> str:
    forms = jax.tree.map(lambda leaf: f"{_copied(leaf).dtype}{list(np.shape(leaf))}", batch)
    return f"{forms!s:.300}"


class Reader(contextlib.AbstractContextManager["Reader"]):
    """Reads a stream in blocks. While one block is trained on, a thread reads the next."""

    def __init__(self, stream: Stream, most_batches: int, *, stack: bool) -> None:
        self._stream, self._stack = stream, stack
        self._size = int(
            np.clip(_BYTES_PER_BLOCK // max(stream.bytes_per_batch, 1), 1, most_batches)
        )
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "jaxsched-batches")
        self._block = Block(range(0), [], stream.structure)
        self._next: concurrent.futures.Future[Block] | None = None
        self._abandoned = threading.Event()  # tells the thread that its block is not wanted
        self._start, self._batches = 0, stream.read_from(0)

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()
        self._thread.shutdown()

    def block_with(self, update: int, needed_until: int) -> Block:
        """The block that holds an update. Nothing from `needed_until` on is read ahead."""
        if update not in self._block.updates and update != self._block.updates.stop:
            self._jump_to(update)
        while update not in self._block.updates:
            if self._block.error is not None:
                raise self._block.error
            self._block = (self._next or self._read_next(needed_until)).result()
            has_more = self._block.error is None and self._block.updates.stop < needed_until
            self._next = self._read_next(needed_until) if has_more else None
            for new in self._block.updates:
                if new in self._stream.digests or is_sampled_update(new):
                    self.record(new)
        return self._block

    def record(self, update: int) -> None:
        """Have the stream remember the batch of an update in the current block, or compare it."""
        self._stream.compare(update, self._block.batch(update), self._start)

    def _jump_to(self, update: int) -> None:
        self._abandoned.set()
        self._abandoned = threading.Event()
        # Begin with a batch that is known, if possible. It shows whether the jump went right.
        self._start = update - 1 if update - 1 in self._stream.digests else update
        self._batches = self._stream.read_from(self._start)
        self._block = Block(range(self._start, self._start), [], self._stream.structure)
        self._next = None

    def _read_next(self, needed_until: int) -> concurrent.futures.Future[Block]:
        start = self._block.updates.stop
        count = min(self._size, needed_until - start)
        return self._thread.submit(self._read, self._batches, start, count, self._abandoned)

    def _read(
        self, source: Iterator[list[Array]], start: int, count: int, abandoned: threading.Event
    ) -> Block:
        stream, done, error = self._stream, 0, None
        columns: list[PyTree] = [[None] * count for _ in jax.tree.leaves(stream.first)]
        if self._stack:
            columns = stream.empty_columns(self._size)  # another size would recompile
        try:
            while done < count and not abandoned.is_set():
                for column, array in zip(columns, next(source), strict=True):
                    column[done] = np.asarray(array) if self._stack else _copied(array)
                done += 1
        except Exception as caught:  # raised once it matters, so that shorter runs can finish
            error = caught
        return Block(range(start, start + done), columns, stream.structure, error)
