"""An optimizer wrapper whose state holds the schedules, the clock and the applied values.

Start with `run.py`: a `Run` is the decoded state, and everything here works on one. An update is
put together in `optimizer.py`. Only the `stored` package knows how a run is laid out in the state's
arrays.

The words that recur:

- configured schedule: the one that was given to `scheduled`.
- replacement: a schedule that `reschedule` has put in place of the configured one.
- steered: a replacement or a cooldown is in force.
- plain function: a function of the step that is no `Schedule`, such as one of optax's.
- external argument: an argument of the optimizer that follows the clock, but whose schedule the
  state does not hold. An example is `b2=optax.linear_schedule(...)`.
- helper: a public function that reads or changes a state, such as `progress` or `cool_down`.
"""

from jaxsched._training.clocks import DecayByTokens
from jaxsched._training.groups import has_groups
from jaxsched._training.history import RateHistory, rate_histories
from jaxsched._training.optimizer import scheduled
from jaxsched._training.queries import (
    Progress,
    hyperparameters,
    in_force,
    learning_rate,
    learning_rates,
    progress,
    remaining,
)
from jaxsched._training.resuming import reschedule, resume, template
from jaxsched._training.state import ScheduledState, is_state
from jaxsched._training.steering import consume, cool_down, set_progress

__all__ = [
    "DecayByTokens",
    "Progress",
    "RateHistory",
    "ScheduledState",
    "consume",
    "cool_down",
    "has_groups",
    "hyperparameters",
    "in_force",
    "is_state",
    "learning_rate",
    "learning_rates",
    "progress",
    "rate_histories",
    "remaining",
    "reschedule",
    "resume",
    "scheduled",
    "set_progress",
    "template",
]
