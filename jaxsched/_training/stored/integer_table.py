"""Named numbers in one uint32 array of four rows.

One array, because each further leaf of a state slows a small training step. Integers, because
trainers cast or average the floats of a state, and that must not change its schedules.

Each number has a column. Row 0 holds a checksum of its name, called its tag. An array of numbers
takes several columns, and only the first has a tag. An integer is in row 1. A float is the sum of
three float32s in rows 1 to 3, which is exact whether or not x64 is on.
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

HEADER_COLUMNS = 28  # these come first and have no tags: they are found by their index
_FEWEST_COLUMNS = 128  # more than most runs need, so that another schedule rarely changes the shape


class Entry(NamedTuple):
    """Where a number or an array of numbers is in the table."""

    start: int
    shape: tuple[int, ...]
    dtype: type  # `float` for floats of any precision, or else a NumPy type

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


@dataclasses.dataclass(frozen=True)
class Table:
    entries: dict[str, Entry]
    tags: np.ndarray  # row 0
    words: Array  # of shape [4, columns]
    # No gradient flows through integers. So this float array, of shape [columns], stands in for the
    # table's floats under differentiation. Its values mean nothing.
    gradients: Array

    @classmethod
    def empty_for(cls, numbers: Mapping[str, Array]) -> Self:
        """A table of zeros, with entries of these numbers' names, shapes and types."""
        entries, end = {}, HEADER_COLUMNS
        for name, number in numbers.items():
            entries[name] = Entry(end, np.shape(number), _stored_type(number))
            end = entries[name].columns.stop
        width = max(_FEWEST_COLUMNS, 1 << (end - 1).bit_length())  # a power of two
        words, taken = np.zeros((4, width), np.uint32), set[int]()
        for name, entry in entries.items():
            tag = int(checksum(name))
            while tag in taken:
                tag += 1
            taken.add(tag)
            words[0, entry.columns][:1] = tag  # an empty array has no column
        return cls(entries, words[0].copy(), words, np.zeros(width, np.float32))

    def __getitem__(self, name: str) -> Array:
        if name not in self._decoded:
            self._decoded[name] = self._decode(name)
        return self._decoded[name]

    @functools.cached_property
    def _decoded(self) -> dict[str, Array]:
        """The numbers that were read, so that `with_numbers` can tell which have not changed."""
        return {}

    def _decode(self, name: str) -> Array:
        entry = self.entries[name]
        if entry.dtype is not float:
            return self.words[1, entry.columns].reshape(entry.shape).astype(entry.dtype)[()]
        number = decode_floats(self.words[1:, entry.columns]).reshape(entry.shape)[()]
        if not is_traced(self.gradients):
            return number
        return with_gradient_of(self.gradients[entry.columns].reshape(entry.shape), number)

    def with_numbers(self, numbers: Mapping[str, Array], header: Mapping[int, Array] = {}) -> Self:
        """A copy with these numbers under their names, and `header`'s in the columns of its keys.

        A number that was read from this very table is not written again, which saves the step work.
        """
        changes = _header_entries(header)
        for name, number in numbers.items():
            if number is not self._decoded.get(name):
                changes.append((self.entries[name], number))

        # Encode concrete numbers with NumPy, so that they enter a trace as one constant.
        concrete = np.zeros(self.words.shape, np.uint32)
        is_concrete = np.zeros(self.words.shape, bool)
        concrete[0], is_concrete[0] = self.tags, True
        traced = []
        for entry, number in changes:
            if is_traced(number):
                traced.append((entry, number))
            else:
                concrete[1:, entry.columns] = _encode_concrete(np.ravel(number), entry.dtype)
                is_concrete[1:, entry.columns] = True
        words = numpy_for(self.words).where(is_concrete, concrete, self.words)
        gradients = numpy_for(self.gradients).where(is_concrete[1], 0, self.gradients)
        if traced:
            words, gradients = _write_traced(jnp.asarray(words), jnp.asarray(gradients), traced)
        return dataclasses.replace(self, words=words, gradients=gradients)

    def filled_by_column(self, words: Array, gradients: Array) -> Self:
        """This table's entries over another table's arrays, cut or padded to this one's width."""
        width = self.words.shape[1]
        padding = max(width - words.shape[1], 0)
        words, gradients = jnp.pad(words, ((0, 0), (0, padding))), jnp.pad(gradients, (0, padding))
        return dataclasses.replace(self, words=words[:, :width], gradients=gradients[:width])

    def filled_by_name(self, words: np.ndarray) -> tuple[Self, set[str]]:
        """Copy the numbers that another table has under the same names. Also gives those names."""
        starts = {tag: column for column, tag in enumerate(words[0].tolist()) if tag}
        filled, found = np.array(self.words), set()
        for name, entry in self.entries.items():
            size = math.prod(entry.shape)
            if size and (start := starts.get(int(self.tags[entry.start]))):
                filled[1:, entry.columns] = words[1:, start : start + size]
                found.add(name)
        return dataclasses.replace(self, words=filled), found


def checksum(text: str) -> np.uint32:
    """A CRC-32 that is never 0, since 0 marks a column without a tag."""
    return np.uint32(zlib.crc32(text.encode()) // 2 + 1)


def with_header(words: jax.Array, header: Mapping[int, Array]) -> jax.Array:
    """A traced table's array, with `header`'s numbers in the columns of its keys."""
    no_gradients = jnp.zeros(words.shape[1], np.float32)
    return _write_traced(words, no_gradients, _header_entries(header))[0]


def _header_entries(header: Mapping[int, Array]) -> list[tuple[Entry, Array]]:
    return [(Entry(column, (), np.uint32), word) for column, word in header.items()]


def _write_traced(
    words: jax.Array, gradients: jax.Array, changes: Sequence[tuple[Entry, Array]]
) -> tuple[jax.Array, jax.Array]:
    """Write numbers with `where`, which XLA fuses into one kernel. `stack` would need many."""
    width = words.shape[1]
    integers, floats = jnp.zeros(width, np.uint32), jnp.zeros(width)
    is_float, is_changed = np.zeros(width, bool), np.zeros(words.shape, bool)
    for entry, number in changes:
        is_changed[1:, entry.columns] = True
        if entry.dtype is float:
            floats = _put(floats, entry, to_float(number))
            is_float[entry.columns] = True
        else:
            integers = _put(integers, entry, number.astype(np.uint32))
    row = jnp.arange(4)[:, None]
    high, middle, low = _encode_floats(jax.lax.stop_gradient(floats))
    new_words = jnp.where(row == 1, integers | high, jnp.where(row == 2, middle, low))
    words = jnp.where(is_changed, new_words, words)
    return words, jnp.where(is_float, floats.astype(np.float32), gradients)


def _put(row: jax.Array, entry: Entry, values: Array) -> jax.Array:
    if entry.shape:
        return jax.lax.dynamic_update_slice(row, values.ravel(), (entry.start,))
    return jnp.where(jnp.arange(len(row)) == entry.start, values, row)


def decode_floats(words: Array) -> Array:
    """The floats in rows 1 to 3 of some columns.

    In a trace they have the working precision. On the host they are float64 only if they were
    stored with more digits than float32 has.
    """
    high, middle, low = words.view(np.float32)
    if is_traced(words):
        needs_float64 = jnp.result_type(float) == jnp.float64
    else:
        needs_float64 = bool((middle != 0).any())
    if not needs_float64:
        return high
    return high.astype(np.float64) + middle.astype(np.float64) + low.astype(np.float64)


def _encode_floats(floats: Array) -> list[Array]:
    """Rows 1 to 3 for these floats. Each row is the float32 nearest to what is still missing."""
    xp, rows = numpy_for(floats), []
    for _ in range(3):
        # A compiler may skip a cast to float32 and back, but not `reduce_precision`.
        part = jax.lax.reduce_precision(floats, 8, 23) if xp is jnp else floats.astype(np.float32)
        rows.append(part.astype(np.float32).view(np.uint32))
        if floats.dtype == np.float64:
            floats = xp.where(xp.isfinite(part), floats - part, 0)
        else:
            floats = xp.zeros_like(floats)
    return rows


def _encode_concrete(numbers: np.ndarray, dtype: type) -> np.ndarray:
    """Rows 1 to 3 for these numbers."""
    if dtype is float:
        with np.errstate(invalid="ignore"):
            return np.stack(_encode_floats(np.asarray(numbers, np.float64)))
    return np.pad(np.asarray(numbers).astype(np.uint32)[None], ((0, 2), (0, 0)))


def _stored_type(number: Array) -> type:
    dtype = np.dtype(number.dtype)
    return float if jnp.issubdtype(dtype, jnp.floating) else dtype.type
