"""Checksums that show whether anything but jaxsched has changed the table.

Summing the whole table would add a kernel to every update. Three words make that unnecessary:

- The checksum is a weighted sum of all words, so an update adds only the changes that it makes.
- The balancing word brings the weighted sum of the configured schedules to 0. An update can
  therefore overwrite those schedules without reading the old ones, and the checksum stays right.
- The hash of the checksum is stored next to the checksum. If different tables are averaged or
  added, the two no longer agree. An update sees that from these two words alone.

Tables of 0.1.0 have 0 in all three words, and are not checked.
"""

import functools

import numpy as np

from jaxsched._core import Array, is_traced, numpy_for
from jaxsched._training.stored.integer_table import Cells, with_cells

# These two share a column with the pending tokens. Release 0.1.0 clears that column whenever it
# changes a table, so it never leaves a stale checksum behind.
_CHECKSUM, _HASH_OF_CHECKSUM = (2, 5), (3, 5)
_BALANCE = (3, 27)


def has_checksum(words: Array) -> Array:
    return words[..., *_HASH_OF_CHECKSUM] != 0


def was_summed_or_averaged(words: Array) -> Array:
    """The quick test: whether this is a sum or an average of different tables."""
    return _hash(words[..., *_CHECKSUM]) != words[..., *_HASH_OF_CHECKSUM]


def was_changed(words: Array) -> Array:
    """The full test: whether any word differs from what jaxsched wrote."""
    weights = _weights(words.shape[-1]).reshape((1,) * (words.ndim - 2) + words.shape[-2:])
    total = (words * weights).sum(axis=(-2, -1), dtype=np.uint32)
    return has_checksum(words) & (total != words[..., *_CHECKSUM])


def with_balancing_word(configuration: Cells, width: int) -> Cells:
    """The cells of the configuration, and the word that brings their weighted sum to 0."""
    with np.errstate(over="ignore"):
        return configuration | {_BALANCE: -_weighted_sum(configuration, width)}


def with_new_checksum(changes: Cells, words: Array, *, only_if: Array) -> Cells:
    """`changes`, and the cells that bring the checksum up to date with them.

    Only the differences are added, so a table that was damaged still fails its check afterwards.
    If `only_if` is false, the checksum is set to 0, which means that the table has none.
    """

    def present(row: int, column: int, like: Array) -> Array:
        return words[row, column : column + len(like)] if np.ndim(like) else words[row, column]

    with np.errstate(over="ignore"):
        differences = {at: new - present(*at, like=new) for at, new in changes.items()}
        old = words[_CHECKSUM]
        new = old + _weighted_sum(differences, words.shape[1])
        hashed = words[_HASH_OF_CHECKSUM] - _hash(old) + _hash(new)
    xp, zero = numpy_for((new, only_if)), np.uint32(0)
    return changes | {
        _CHECKSUM: xp.where(only_if, new, zero),
        _HASH_OF_CHECKSUM: xp.where(only_if, hashed, zero),
    }


def _weighted_sum(cells: Cells, width: int) -> Array:
    weights = _weights(width)
    concrete = {at: new for at, new in cells.items() if not is_traced(new)}
    total = (with_cells(np.zeros_like(weights), concrete) * weights).sum(dtype=np.uint32)
    for (row, column), new in cells.items():
        if is_traced(new) and new.ndim:
            total = total + (new * weights[row, column : column + len(new)]).sum(dtype=np.uint32)
        elif is_traced(new):
            total = total + new * weights[row, column]
    return total


@functools.cache
def _weights(width: int) -> np.ndarray:
    """A weight for each word. They are odd, so a change to one word always changes the sum."""
    numbers = np.arange(4 * width, dtype=np.uint32).reshape(width, 4).T
    weights = np.asarray(_hash(_hash(numbers)) | np.uint32(1))
    weights[_CHECKSUM] = weights[_HASH_OF_CHECKSUM] = 0
    weights[_BALANCE] = 1
    return weights


def _hash(word: Array) -> Array:
    """A hash that is 0 only for 0."""
    with np.errstate(over="ignore"):
        word = (word ^ (word >> 16)) * np.uint32(0x2C1B_3C6D)
    return word ^ (word >> 15)
