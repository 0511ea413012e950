"""What a state can tell of the rates that its run has applied, for `check` to compare with a log.

A state holds only the schedule that is now in force, so it can explain only the rates since the
schedule last changed.
"""

import dataclasses
import math
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import PyTree, Schedule, as_schedule, holds_function, to_float
from jaxsched._training import stored
from jaxsched._training.clocks import BY_STEPS, DECAY_BY_TOKENS, Tokens
from jaxsched._training.groups import groups_in
from jaxsched._training.queries import schedule_in_force, with_learning_rates
from jaxsched._training.run import RATE, Run


@dataclasses.dataclass(frozen=True)
class RateHistory:
    """The learning rate of one group since its last change."""

    _run: Run

    @property
    def in_force(self) -> Schedule:
        """The schedule, in the unit of its clock."""
        return schedule_in_force(self._run.arguments[RATE], self._run)

    @property
    def counts_tokens(self) -> bool:
        return bool(self._run.clock.kind != BY_STEPS)

    @property
    def first_update(self) -> int:
        """The number of updates before the last change."""
        return int(self._run.clock.steps_at_change)

    @property
    def first_position(self) -> float:
        """Where `in_force` was read by the first update after the last change."""
        clock = self._run.clock
        then = clock._replace(steps=clock.steps_at_change, tokens=clock.tokens_at_change)
        position = then.position(self._run.span())
        return int(position.whole) + float(position.rest)

    def by_update(self) -> Schedule:
        """The rate as a function of the update.

        On a token clock that is an estimate: it spreads the tokens evenly over the updates.
        """
        if not self.counts_tokens:
            return self.in_force
        run, (updates, tokens) = self._run, self._known_counts()

        @jax.jit
        def rate(update: jax.Array) -> jax.Array:
            so_far = Tokens.of_traced(jnp.interp(update, updates, tokens, right="extrapolate"))
            clock = run.clock._replace(steps=update.astype(np.uint32), tokens=so_far)
            return jnp.asarray(run._replace(clock=clock).upcoming()[RATE].value)

        # `exactly` has no rule for the barrier, so a plain float comes out of it. Given an exact
        # step, it would replay all of `rate`, which is slow and gains nothing for an estimate.
        return as_schedule(lambda step: rate(jax.lax.optimization_barrier(to_float(step))), "check")

    def as_updates(self, logged_steps: np.ndarray) -> np.ndarray:
        """Convert a log's steps to updates.

        On a token clock, a log may count updates or tokens. It is taken to count tokens if its last
        step is nearer to the run's tokens than to its updates, on a logarithmic scale.
        """
        updates, tokens = self._known_counts()
        steps, total = int(self._run.clock.steps), self._run.clock.tokens.as_int()
        if not self.counts_tokens or logged_steps[-1] <= math.sqrt(steps * total) or total <= steps:
            return logged_steps
        estimate = jnp.interp(logged_steps.astype(float), tokens, updates, right="extrapolate")
        # Loggers write the tokens either before or after the update. Take the middle.
        return np.asarray(estimate, np.float64) - 0.5

    def _known_counts(self) -> np.ndarray:
        """Two rows: the updates at which the state knows the tokens so far, and those tokens."""
        clock = self._run.clock
        known = {0: 0}
        warmup = float(to_float(self._run.span().warmup))
        if clock.kind == DECAY_BY_TOKENS and warmup < clock.steps:
            known[int(warmup)] = clock.warmup_tokens.as_int()
        known[self.first_update] = clock.tokens_at_change.as_int()
        known[max(int(clock.steps), 1)] = clock.tokens.as_int()
        return np.array(sorted(known.items()), np.float64).T


def rate_histories(opt_state: PyTree, caller: str) -> dict[Hashable, RateHistory]:
    """The history of each group that has a learning rate, by its label."""
    groups = groups_in(opt_state, caller)
    if any(state.is_traced for state in groups.values()):
        raise TypeError(f"{caller}: the state is traced: call it outside jit, scan and vmap.")
    runs = with_learning_rates({label: stored.decode(state) for label, state in groups.items()})
    if any(holds_function(run.arguments[RATE].uncooled) for run in runs.values()):
        raise TypeError(
            f"{caller}: this run's learning rate holds a plain function, which a state cannot hold."
            " Pass the function in place of the state."
        )
    return {label: RateHistory(_with_change_known(run)) for label, run in runs.items()}


def _with_change_known(run: Run) -> Run:
    """Estimate the time of the last change for a state of 0.1.0, which did not record it.

    If its cooldown interrupted another one, the change was at the cooldown's start.
    """
    cooldown = run.arguments[RATE].active_cooldown
    if run.clock.kind != BY_STEPS or run.clock.steps_at_change or not cooldown:
        return run
    start = cooldown.start.whole.astype(np.uint32) * cooldown.start_is_fixed
    return run._replace(clock=run.clock._replace(steps_at_change=start))
