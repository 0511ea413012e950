"""How many samples each of Megatron's updates takes."""

import dataclasses
from collections.abc import Sequence

from jaxsched._convert import readers as read
from jaxsched._convert.settings import Settings


@dataclasses.dataclass(frozen=True)
class Batches:
    """`sizes[0]` samples an update, and `sizes[i + 1]` from the step `boundaries[i]` on."""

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


def read_batches(settings: Settings) -> Batches:
    final = settings.required("global_batch_size", read.positive_count)
    rampup = settings.optional("rampup_batch_size", read.list_of(read.positive_count))
    if not rampup:
        return Batches([final])
    if len(rampup) != 3 or rampup[0] > final:
        reason = "is not [start, increment, samples] with a start of at most global_batch_size."
        settings.refuse("rampup_batch_size", reason)
    return _ramped_up(final, *rampup)


def _ramped_up(final: int, start: int, increment: int, samples: int) -> Batches:
    increments = (final - start) // increment
    sizes, boundaries = [], []
    step = consumed = 0
    while consumed <= samples:
        level = consumed * increments // samples
        size = start + level * increment
        until = _ceiling((level + 1) * samples, increments) if level < increments else samples + 1
        updates = _ceiling(until - consumed, size)
        step, consumed = step + updates, consumed + updates * size
        sizes.append(size)
        boundaries.append(step)
    return Batches([*sizes, final], boundaries)


def _ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
