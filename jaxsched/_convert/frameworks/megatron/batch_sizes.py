"""How many samples each of Megatron's updates consumes.

The global batch size is fixed, or grows by `rampup_batch_size` or `step_batch_size_schedule`.
"""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from jaxsched._convert import readers as read
from jaxsched._convert.readers import Reader
from jaxsched._convert.settings import Settings
from jaxsched._core import BadValue

T = TypeVar("T", int, float)

_SUFFIXES = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


@dataclasses.dataclass(frozen=True)
class BatchSizes:
    """The samples in an update: `sizes[0]`, and `sizes[i + 1]` from the step `boundaries[i]` on."""

    sizes: Sequence[int]
    boundaries: Sequence[int] = ()

    def first_step_past(self, samples: float) -> int:
        """The first step before which more than `samples` were consumed."""
        start = 0
        for size, stop in zip(self.sizes, self.boundaries, strict=False):
            if (stop - start) * size > samples:
                return start + int(samples // size) + 1
            start, samples = stop, samples - (stop - start) * size
        return start + int(samples // self.sizes[-1]) + 1

    def samples_in(self, steps: float) -> float:
        """The samples that the first `steps` updates consume. `steps` need not be whole."""
        start, samples = 0, 0
        for size, stop in zip(self.sizes, self.boundaries, strict=False):
            if steps < stop:
                return samples + (steps - start) * size
            start, samples = stop, samples + (stop - start) * size
        return samples + (steps - start) * self.sizes[-1]


def threshold_pairs(
    read_threshold: Reader[int], read_value: Reader[T]
) -> Reader[list[tuple[int, T]]]:
    """A reader of THRESHOLD:VALUE pairs such as `0:768 250B:1536`. It sorts them by threshold."""

    def read_pairs(given: object) -> list[tuple[int, T]]:
        entries = (word.partition(":") for word in read.text(given).replace(",", " ").split())
        try:
            found = sorted((read_threshold(at), read_value(value)) for at, _, value in entries)
        except BadValue as fault:
            reason = f"is not THRESHOLD:VALUE pairs: it has an item that {fault.reason}"
            raise BadValue(given, reason) from None
        thresholds = [at for at, _ in found]
        if thresholds[:1] != [0] or len(set(thresholds)) < len(thresholds):
            raise BadValue(given, "needs distinct thresholds, the first of them 0.")
        return found

    return read_pairs


def read_batch_sizes(settings: Settings) -> BatchSizes:
    if settings.is_set("step_batch_size_schedule"):
        return _by_token_thresholds(settings)
    final = settings.required("global_batch_size", read.positive_count)
    rampup = settings.optional("rampup_batch_size", read.list_of(read.positive_count))
    if not rampup:
        return BatchSizes([final])
    if len(rampup) != 3 or rampup[0] > final:
        reason = "is not [start, increment, samples] with a start of at most global_batch_size."
        settings.refuse("rampup_batch_size", reason)
    settings.warn(
        "rampup_batch_size",
        "is followed, as up to Megatron 0.17. From 0.18 on it is ignored: for that, pass"
        " rampup_batch_size=[].",
    )
    return _ramped_up(final, *rampup)


def _by_token_thresholds(settings: Settings) -> BatchSizes:
    """The sizes of a `step_batch_size_schedule`.

    Each begins with the first update after the run has consumed its threshold of tokens.
    """
    given = settings.optional(
        "step_batch_size_schedule", threshold_pairs(_abbreviated, _batch_size)
    )
    length = settings.required("seq_length", read.positive_count, "the thresholds count tokens")
    (_, first), *later = given or [(0, 1)]  # `given` is never None here, since it is set
    sizes, boundaries = [first], [0]
    consumed = 0
    for tokens, size in later:
        updates = max(_divide_rounding_up(tokens // length - consumed, sizes[-1]), 0)
        consumed += updates * sizes[-1]
        sizes.append(size)
        boundaries.append(boundaries[-1] + updates)
    return BatchSizes(sizes, boundaries[1:])


def _abbreviated(given: object) -> int:
    """The reader of a number that may end in K, M, B or T, such as `250B`."""
    word = read.text(given)
    factor = _SUFFIXES.get(word[-1:].upper())
    return int(read.number(word[:-1]) * factor if factor else read.number(word))


def _batch_size(given: object) -> int:
    return read.positive_count(_abbreviated(given))


def _ramped_up(final: int, start: int, increment: int, samples: int) -> BatchSizes:
    """The sizes of a `rampup_batch_size`.

    The size grows from `start` to `final` by `increment`, at equal intervals. That takes `samples`.
    """
    increments = (final - start) // increment
    sizes, boundaries = [], []
    step = consumed = 0
    while consumed <= samples:
        level = consumed * increments // samples
        size = start + level * increment
        # This size holds until the run has consumed `until` samples.
        if level < increments:
            until = _divide_rounding_up((level + 1) * samples, increments)
        else:
            until = samples + 1
        updates = _divide_rounding_up(until - consumed, size)
        step, consumed = step + updates, consumed + updates * size
        sizes.append(size)
        boundaries.append(step)
    return BatchSizes([*sizes, final], boundaries)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
