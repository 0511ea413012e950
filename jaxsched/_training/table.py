"""Named numbers in one uint32 array, which no cast or average of a state's floats can touch.

Each number has a column of four words. The first is a checksum of its name, or 0 where a list goes
on. The others hold an integer, or a float as the sum of three float32s, which is exact whether or
not x64 is on. Checkpoints hold such arrays, so the encoding must never change.
"""

import dataclasses
import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, is_traced, numpy_for, to_float, with_gradient_of

HEADER = 28  # columns without names, at fixed places, for the counters
_FEWEST_COLUMNS = 128  # with room to spare, most changes of a schedule keep the array's shape


class Entry(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: type

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


@dataclasses.dataclass(frozen=True)
class Table:
    entries: dict[str, Entry]
    tags: np.ndarray  # the first row
    words: Array  # [4, columns]
    gradients: Array  # [columns]. Its values mean nothing: it carries the floats' gradients.

    @classmethod
    def empty_for(cls, numbers: Mapping[str, Array]) -> Self:
        entries, end = {}, HEADER
        for name, number in numbers.items():
            entries[name] = Entry(end, np.shape(number), _stored_type(number))
            end = entries[name].columns.stop
        width = max(_FEWEST_COLUMNS, 1 << (end - 1).bit_length())
        words, taken = np.zeros((4, width), np.uint32), set[int]()
        for name, entry in entries.items():
            tag = int(tag_of(name))
            while tag in taken:
                tag += 1
            taken.add(tag)
            words[0, entry.columns][:1] = tag
        return cls(entries, words[0].copy(), words, np.zeros(width, np.float32))

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            self._read[name] = self._decode(name)
        return self._read[name]

    @functools.cached_property
    def _read(self) -> dict[str, Array]:
        return {}

    def _decode(self, name: str) -> Array:
        entry = self.entries[name]
        if entry.dtype is not float:
            return self.words[1, entry.columns].reshape(entry.shape).astype(entry.dtype)[()]
        number = floats_in(self.words[1:, entry.columns]).reshape(entry.shape)[()]
        if not is_traced(self.gradients):
            return number
        return with_gradient_of(self.gradients[entry.columns].reshape(entry.shape), number)

    def holding(self, numbers: Mapping[str, Array], header: Sequence[Array] = ()) -> Self:
        """A copy with other numbers under some of the names, and these in its first columns."""
        news = [(Entry(column, (), np.uint32), word) for column, word in enumerate(header)]
        news += [(self.entries[k], v) for k, v in numbers.items() if v is not self._read.get(k)]
        known, is_known = np.zeros(self.words.shape, np.uint32), np.zeros(self.words.shape, bool)
        known[0], is_known[0], traced = self.tags, True, []
        for entry, number in news:
            if is_traced(number):
                traced.append((entry, number))
            else:
                known[1:, entry.columns] = _words_of(np.ravel(number), entry.dtype)
                is_known[1:, entry.columns] = True
        words = numpy_for(self.words).where(is_known, known, self.words)
        gradients = numpy_for(self.gradients).where(is_known[1], 0, self.gradients)
        if traced:
            words, gradients = _with_traced(jnp.asarray(words), jnp.asarray(gradients), traced)
        return dataclasses.replace(self, words=words, gradients=gradients)

    def with_words(self, words: Array, gradients: Array) -> Self:
        """This table's entries over another array, column for column."""
        width = self.words.shape[1]
        spare = max(width - words.shape[1], 0)
        words, gradients = jnp.pad(words, ((0, 0), (0, spare))), jnp.pad(gradients, (0, spare))
        return dataclasses.replace(self, words=words[:, :width], gradients=gradients[:width])

    def filled_from(self, words: np.ndarray) -> tuple[Self, set[str]]:
        """This table with what another array holds under the same names, and those names."""
        starts = {tag: column for column, tag in enumerate(words[0].tolist()) if tag}
        filled, found = np.array(self.words), set()
        for name, entry in self.entries.items():
            size = math.prod(entry.shape)
            if size and (start := starts.get(int(self.tags[entry.start]))):
                filled[1:, entry.columns] = words[1:, start : start + size]
                found.add(name)
        return dataclasses.replace(self, words=filled), found


def tag_of(name: str) -> np.uint32:
    return np.uint32(zlib.crc32(name.encode()) // 2 + 1)


def with_header(words: jax.Array, header: Sequence[Array]) -> jax.Array:
    news = [(Entry(column, (), np.uint32), word) for column, word in enumerate(header)]
    return _with_traced(words, jnp.zeros(words.shape[1], np.float32), news)[0]


def _with_traced(
    words: jax.Array, gradients: jax.Array, traced: Sequence[tuple[Entry, Array]]
) -> tuple[jax.Array, jax.Array]:
    """Selects, which fuse into one kernel. A stack would be a kernel for each number."""
    width = words.shape[1]
    integers, floats = jnp.zeros(width, np.uint32), jnp.zeros(width)
    is_float, is_new = np.zeros(width, bool), np.zeros(words.shape, bool)
    for entry, number in traced:
        is_new[1:, entry.columns] = True
        if entry.dtype is float:
            floats, is_float[entry.columns] = _put(floats, entry, to_float(number)), True
        else:
            integers = _put(integers, entry, number.astype(np.uint32))
    row, (high, middle, low) = jnp.arange(4)[:, None], _float_words(jax.lax.stop_gradient(floats))
    new = jnp.where(row == 1, integers | high, jnp.where(row == 2, middle, low))
    return jnp.where(is_new, new, words), jnp.where(is_float, floats.astype(np.float32), gradients)


def _put(row: jax.Array, entry: Entry, values: Array) -> jax.Array:
    if entry.shape:
        return jax.lax.dynamic_update_slice(row, values.ravel(), (entry.start,))
    return jnp.where(jnp.arange(len(row)) == entry.start, values, row)


def floats_in(words: Array) -> Array:
    """The floats behind three rows of words. On the host, float32 if they never had more digits."""
    high, middle, low = words.view(np.float32)
    precise = jnp.result_type(float) == jnp.float64 if is_traced(words) else (middle != 0).any()
    return (
        high.astype(np.float64) + middle.astype(np.float64) + low.astype(np.float64)
        if precise
        else high
    )


def _float_words(floats: Array) -> list[Array]:
    xp, parts = numpy_for(floats), []
    for _ in range(3):
        # A compiler may skip a cast to float32 and back, but not `reduce_precision`.
        part = jax.lax.reduce_precision(floats, 8, 23) if xp is jnp else floats.astype(np.float32)
        parts.append(part.astype(np.float32).view(np.uint32))
        floats = (
            xp.where(xp.isfinite(part), floats - part, 0)
            if floats.dtype == np.float64
            else xp.zeros_like(floats)
        )
    return parts


def _words_of(numbers: np.ndarray, dtype: type) -> np.ndarray:
    if dtype is float:
        with np.errstate(invalid="ignore"):
            return np.stack(_float_words(np.asarray(numbers, np.float64)))
    return np.pad(np.asarray(numbers).astype(np.uint32)[None], ((0, 2), (0, 0)))


def _stored_type(number: Array) -> type:
    dtype = np.dtype(number.dtype)
    return float if jnp.issubdtype(dtype, jnp.floating) else dtype.type
