"""Named numbers in one uint32 array of four rows.

It is a single array because each further leaf of a state slows a small training step. It holds
integers because trainers cast or average a state's floats, and that must not change the schedules.

Each number has a column. Row 0 holds a checksum of its name, called its tag. An array of numbers
takes several columns, and only the first has a tag. An integer is in row 1. A float is the sum of
three float32s in rows 1 to 3, which is exact whether or not x64 is on.
"""

import dataclasses
import functools
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, is_traced, numpy_for, to_float, with_gradient_of

HEADER_COLUMNS = 28  # these come first and have no tags: they are found by their index
_FEWEST_COLUMNS = 128  # more than most runs need, so that another schedule rarely changes the shape

# Words to write, by row and column. An array of words goes along its row, from that column on.
Cells: TypeAlias = dict[tuple[int, int], Array]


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
        """The numbers that were read, so that `cells_of` can tell which have not changed."""
        return {}

    def _decode(self, name: str) -> Array:
        entry = self.entries[name]
        if entry.dtype is not float:
            return self.words[1, entry.columns].reshape(entry.shape).astype(entry.dtype)[()]
        number = decode_floats(self.words[1:, entry.columns]).reshape(entry.shape)[()]
        if not is_traced(self.gradients):
            return number
        return with_gradient_of(self.gradients[entry.columns].reshape(entry.shape), number)

    def with_numbers(self, numbers: Mapping[str, Array]) -> Self:
        return dataclasses.replace(self, words=with_cells(self.words, self.cells_of(numbers)))

    def cells_of(self, numbers: Mapping[str, Array]) -> Cells:
        """The words that put these numbers under their names.

        A number that was read from this very table is left out, which saves the step work.
        """
        cells: Cells = {}
        for name, number in self._changed(numbers).items():
            entry = self.entries[name]
            number = number.ravel() if entry.shape else number
            rows = _encode_floats(number) if entry.dtype is float else [number.astype(np.uint32)]
            cells |= {(row, entry.start): words for row, words in enumerate(rows, start=1)}
        return cells

    def gradients_with(self, numbers: Mapping[str, Array]) -> Array:
        """`gradients`, changed so that differentiating an entry leads back to its new number."""
        floats = {k: v for k, v in self._changed(numbers).items() if self.entries[k].dtype is float}
        is_changed = self.columns_of(floats)
        gradients = numpy_for(self.gradients).where(is_changed, 0, self.gradients)
        for name, number in floats.items():
            if is_traced(number):
                entry, number = self.entries[name], number.astype(np.float32)
                values = number.ravel() if entry.shape else number
                gradients = _put(gradients, entry.start, values)
        return gradients

    def columns_of(self, names: Iterable[str]) -> np.ndarray:
        """A mask of the columns that these entries take."""
        mask = np.zeros(len(self.tags), bool)
        for name in names:
            mask[self.entries[name].columns] = True
        return mask

    def _changed(self, numbers: Mapping[str, Array]) -> dict[str, Array]:
        return {k: v for k, v in numbers.items() if np.size(v) and v is not self._decoded.get(k)}

    def filled_by_column(self, words: Array, gradients: Array) -> Self:
        """This table's layout with another table's contents, cut or padded to this one's width."""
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


def with_cells(words: Array, cells: Cells, *, cleared: np.ndarray | bool = False) -> Array:
    """A copy of a table's array with these cells written, and zeros in other `cleared` columns."""
    # Concrete words are put together with NumPy, so that they enter a trace as one constant.
    concrete, is_concrete = np.zeros(words.shape, np.uint32), np.full(words.shape, cleared)
    traced_rows: dict[int, jax.Array] = {}
    is_traced_cell = np.zeros(words.shape, bool)
    for (row, column), new in cells.items():
        columns = slice(column, column + np.size(new))
        if is_traced(new):
            so_far = traced_rows.get(row, jnp.zeros(words.shape[1], np.uint32))
            traced_rows[row], is_traced_cell[row, columns] = _put(so_far, column, new), True
        else:
            concrete[row, columns], is_concrete[row, columns] = new, True
    if not traced_rows:
        return numpy_for(words).where(is_concrete, concrete, words)
    new_words = jnp.asarray(concrete)
    for row, values in traced_rows.items():
        new_words |= jnp.where(jnp.arange(4)[:, None] == row, values[None], 0)
    return jnp.where(is_concrete | is_traced_cell, new_words, words)


def _put(row: Array, column: int, new: Array) -> jax.Array:
    """Write `new` into a row. A scalar uses `where`, as XLA fuses many of those into one kernel."""
    if new.ndim:
        return jax.lax.dynamic_update_slice(row, new, (column,))
    return jnp.where(jnp.arange(len(row)) == column, new, row)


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
    """Rows 1 to 3 for these floats. Each row holds the rounding error of the rows before it."""
    xp, rows = numpy_for(floats), []
    floats = jax.lax.stop_gradient(to_float(floats)) if xp is jnp else np.asarray(floats, float)
    if floats.dtype == np.float32:
        zeros = np.zeros(floats.shape, np.uint32)
        return [floats.view(np.uint32), zeros, zeros]
    for _ in range(3):
        # A compiler may skip a cast to float32 and back, but not `reduce_precision`.
        part = jax.lax.reduce_precision(floats, 8, 23) if xp is jnp else floats.astype(np.float32)
        rows.append(part.astype(np.float32).view(np.uint32))
        with np.errstate(invalid="ignore"):
            floats = xp.where(xp.isfinite(part), floats - part, 0)
    return rows


def _stored_type(number: Array) -> type:
    dtype = np.dtype(number.dtype)
    return float if jnp.issubdtype(dtype, jnp.floating) else dtype.type
