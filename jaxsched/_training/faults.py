"""Why a run cannot go on.

A compiled step cannot raise an error. It records a fault in the state and makes the rate NaN, and
the next read of the state outside `jit` raises the error.
"""

import enum


class Fault(enum.IntEnum):
    """Checkpoints hold these numbers."""

    NONE = 0
    ZEROED = 1  # the state's integers were set to 0
    ROUNDED = 2  # they were cast to float32 and back
    ALTERED = 3  # they were changed in any other way
    NEWER = 4  # a later release of jaxsched wrote the state
    UNREADABLE = 5  # after a restore, the step could not find a cooldown or a replacement
    BAD_STEPS = 6  # `set_progress` got a traced count of steps that is not valid
    NO_TOKENS = 7  # a token clock has never moved


# The messages for faults other than damage. `stored` has the messages for damage.
EXPLANATIONS = {
    Fault.UNREADABLE: (
        "The run was restored with a cooldown or a replacement in force, and with classes or"
        " fields that the compiled step could not read, so its rate has been NaN. Restore it"
        " again, and call jaxsched.resume before the first update."
    ),
    Fault.BAD_STEPS: (
        "set_progress was given traced steps that are not a whole number, 0 or more, so the"
        " rate is NaN. Restore a checkpoint."
    ),
    Fault.NO_TOKENS: (
        "This run is on a token clock, but its first two updates had no valid count of tokens, so"
        " the schedule stood still and the rate is NaN. Start again, and call opt_state ="
        " jaxsched.consume(opt_state, tokens) with a whole number before each update. With flax"
        " NNX, call jaxsched.consume(optimizer, tokens)."
    ),
}
