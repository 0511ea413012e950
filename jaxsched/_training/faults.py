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
    UNREADABLE = 5
    BAD_STEPS = 6
    NO_TOKENS = 7
    NEEDS_TOKENS = 8
    NEEDS_STEPS = 9
    OTHER_SCHEDULE = 10
    OTHER_BUDGET = 11
    OTHER_FUNCTION = 12


_RESUME_AGAIN = "Restore the checkpoint again, and undo the change or resume with 'override'."

# For the faults that are no damage to the state.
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
        "This run is on a token clock, but two updates in a row had no valid count of tokens, so"
        " the schedule stood still and the rate is NaN. Restore a checkpoint, and call opt_state ="
        " jaxsched.consume(opt_state, tokens) with a whole number before each update. With flax"
        " NNX, call jaxsched.consume(optimizer, tokens)."
    ),
    Fault.NEEDS_TOKENS: (
        "cool_down was given steps= inside jit, but this run's clock counts tokens, so the rate is"
        " NaN. Restore a checkpoint, and give the length as tokens=."
    ),
    Fault.NEEDS_STEPS: (
        "cool_down was given tokens= inside jit, but this run's clock counts updates, so the rate"
        " is NaN. Restore a checkpoint, and give the length as steps=."
    ),
    Fault.OTHER_SCHEDULE: (
        "The optimizer is built with a schedule that differs from the one given to resume, so the"
        " rate is NaN. Restore the checkpoint again, and give resume exactly the schedules that"
        " scheduled was given, with any factor such as 4 * schedule."
    ),
    Fault.OTHER_BUDGET: (
        "The total_tokens of DecayByTokens differs from the checkpoint's, which resume was told to"
        f" match, so the rate is NaN. {_RESUME_AGAIN}"
    ),
    Fault.OTHER_FUNCTION: (
        "The optimizer is built with a plain function of the step that differs from the"
        f" checkpoint's, which resume was told to keep, so the rate is NaN. {_RESUME_AGAIN}"
    ),
}
