"""An optimizer wrapper whose state holds the schedule, the clock and the applied rate."""

from jaxsched._training.changes import reschedule, resume
from jaxsched._training.clocks import DecayByTokens
from jaxsched._training.optimizer import scheduled
from jaxsched._training.restoring import template
from jaxsched._training.state import ScheduledState, is_state, unwrapped
from jaxsched._training.steering import cool_down, set_progress
from jaxsched._training.tracking import (
    consume,
    hyperparameters,
    in_force,
    learning_rate,
    learning_rates,
    progress,
)

__all__ = [
    "DecayByTokens",
    "ScheduledState",
    "consume",
    "cool_down",
    "hyperparameters",
    "in_force",
    "is_state",
    "learning_rate",
    "learning_rates",
    "progress",
    "reschedule",
    "resume",
    "scheduled",
    "set_progress",
    "template",
    "unwrapped",
]
