"""What a run has counted so far, and whether the array that holds it is intact."""

import enum
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from jaxsched._core import Array, numpy_for
from jaxsched._training.tokens import Tokens

FORMAT = 2
ZERO: Array = np.zeros((), np.uint32)
ONE: Array = np.ones((), np.uint32)
NO_TOKENS = Tokens(ZERO, ZERO)

# The first counter is this plus FORMAT. Whatever is done to every leaf of a state is done to it
# too, and it has more digits than float32, so that rounding shows.
_MARK = 0xA5C3_9600


class Fault(enum.IntEnum):
    NONE, ZEROED, ROUNDED, ALTERED, NEWER, UNREADABLE, BAD_STEPS = range(7)


class Counters(NamedTuple):
    """The first columns of the state's table, in this order. Checkpoints depend on it."""

    mark: Array = np.asarray(_MARK + FORMAT, np.uint32)
    fault: Array = ZERO  # the first damage that an update has met
    steps: Array = ZERO  # finished updates
    tokens: Tokens = NO_TOKENS  # of the finished updates
    pending: Tokens = NO_TOKENS  # given to `consume` for the next update
    warmup_tokens: Tokens = NO_TOKENS  # of the updates of the warmup
    total_tokens: Tokens = NO_TOKENS  # the budget; only helpers read it, and each update resets it
    clock: Array = ZERO  # likewise
    updated: Array = ZERO  # 1 after the first update
    consumed: Array = ZERO  # 1 if `consume` was called for the next update
    uncounted: Array = ZERO  # 1 once an update had no count
    miscounted: Array = ZERO  # 1 once a traced count was negative, fractional or not finite
    overridden: Array = ZERO  # 1 from `resume` with "override" until the next update
    clock_changed: Array = ZERO  # 1 if a restored run went on with another kind of clock, unasked
    steered: Array = ZERO  # 1 from `reschedule` or `cool_down` until the next update
    ignored: Array = ZERO  # 1 if a changed configuration ended such a change before it applied
    layout: Array = ZERO  # a checksum of the names of the table's entries
    arguments: Array = ZERO  # and one of the names of the scheduled arguments
    others_changed: Array = ZERO  # 1 while any but the learning rate is replaced or cooling
    text_columns: Array = ZERO  # the length of the schedules' outlines

    @staticmethod
    def read(words: Array) -> "Counters":
        """With `fault` set if the words are damaged. They may have leading axes."""
        structure: Any = jax.tree.structure(Counters())
        counters = jax.tree.unflatten(
            structure, [words[..., 1, i] for i in range(structure.num_leaves)]
        )
        xp, mark, fault = numpy_for(words), counters.mark, counters.fault
        fault = xp.where(mark == np.uint32(_MARK + FORMAT), fault, np.uint32(Fault.ALTERED))
        newer = (mark >> 8 == _MARK >> 8) & (mark > np.uint32(_MARK + FORMAT))
        for damaged, cause in (
            (newer, Fault.NEWER),
            (mark == np.uint32(_MARK), Fault.ROUNDED),
            (mark == 0, Fault.ZEROED),
        ):
            fault = xp.where(damaged, np.uint32(cause), fault)
        return counters._replace(fault=fault)

    def with_fault(self, condition: Array, fault: Fault) -> "Counters":
        """An earlier fault stays."""
        first = condition & (self.fault == 0)
        return self._replace(fault=numpy_for(first).where(first, np.uint32(fault), self.fault))

    def after_update(self, in_warmup: Array | bool) -> "Counters":
        tokens = self.tokens.plus(self.pending)
        pairs = zip(tokens, self.warmup_tokens, strict=True)
        return self._replace(
            steps=optax.safe_increment(self.steps),
            tokens=tokens,
            pending=NO_TOKENS,
            warmup_tokens=Tokens(*(jax.numpy.where(in_warmup, *pair) for pair in pairs)),
            updated=ONE,
            consumed=ZERO,
            uncounted=self.uncounted | (self.consumed ^ 1),
            overridden=ZERO,
            steered=ZERO,
        )


def raise_if_damaged(counters: Counters) -> None:
    fault = int(np.max(counters.fault))
    if fault == Fault.NEWER:
        raise ValueError(newer_format(int(np.max(counters.mark)) - _MARK))
    if fault == Fault.UNREADABLE:
        raise ValueError(
            "The run was restored with a cooldown or a replacement in force, and with classes or"
            " fields that the compiled step could not read, so its rate has been NaN. Restore it"
            " again, and call jaxsched.resume before the first update."
        )
    if fault == Fault.BAD_STEPS:
        raise ValueError(
            "set_progress was given traced steps that are not a whole number, 0 or more, so the"
            " rate is NaN. Restore a checkpoint."
        )
    if fault != Fault.NONE:
        raise ValueError(damaged(_CAUSES.get(fault, _CAUSES[Fault.ALTERED])))


_CAUSES: dict[int, str] = {
    Fault.ZEROED: "were zeroed",
    Fault.ROUNDED: "were cast to floats and back, as by ravel_pytree",
    Fault.ALTERED: "were altered, as by a cast, a sum or an average",
}


def damaged(cause: str) -> str:
    return (
        "The optimizer's state is damaged: the integers that hold its schedules and its clock"
        f" {cause}. Restore a checkpoint, and change only the float leaves or inner_state."
    )


def newer_format(number: int) -> str:
    named = f"format {number}" if number > FORMAT else "a newer format"
    return (
        f"The optimizer's state has {named}, and this jaxsched reads up to format {FORMAT}:"
        " upgrade jaxsched."
    )
