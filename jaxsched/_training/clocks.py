"""Clocks: from what a run has counted to the position at which its schedules are read."""

import dataclasses
from typing import Any, Literal, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxsched._core.curves import at_least
from jaxsched._core.errors import brief, suggest
from jaxsched._core.kinds import is_traced
from jaxsched._core.position import Number, Position, gap, pick
from jaxsched._core.schedule import Schedule
from jaxsched._training.counters import NO_TOKENS, OVERRIDDEN, Counters
from jaxsched._training.tokens import Tokens

# Stored in checkpoints.
BY_STEPS, BY_TOKENS, DECAY_BY_TOKENS = range(3)

_JUST_PAST = 1e-6  # of a step: enough to survive rounding


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecayByTokens:
    """A clock that warms up in steps and decays in tokens, as Megatron does.

    Through step `W = warmup_steps` the position is the step. From then on it goes from `W` to
    `total_steps` as the tokens go from those of the warmup to `total_tokens`.
    """

    total_tokens: Number

    def __post_init__(self) -> None:
        Tokens.checked(self.total_tokens, "DecayByTokens: total_tokens")
        if not is_traced(self.total_tokens) and self.total_tokens == 0:
            raise ValueError("DecayByTokens: total_tokens=0 is no budget: give a number above 0.")


Clock: TypeAlias = Literal["steps", "tokens"] | DecayByTokens


def clock_code(clock: Clock) -> int:
    if isinstance(clock, DecayByTokens):
        return DECAY_BY_TOKENS
    if not isinstance(clock, str) or clock not in ("steps", "tokens"):
        known = ("steps", "tokens", "DecayByTokens(total_tokens=...)")
        raise ValueError(f"scheduled: clock={brief(clock)} is unknown. {suggest(clock, known)}")
    return BY_STEPS if clock == "steps" else BY_TOKENS


def with_clock(counters: Counters, clock: Clock) -> Counters:
    """The clock and its budget come from the optimizer's arguments, never from a checkpoint."""
    budget = NO_TOKENS
    if isinstance(clock, DecayByTokens):
        budget = Tokens.checked(clock.total_tokens, "DecayByTokens: total_tokens")
    code = np.uint32(clock_code(clock))
    changed = (counters.clock != code) & (counters.steps > 0) & (counters.resumed != OVERRIDDEN)
    changed = counters.clock_changed | changed.astype(np.uint32)
    return counters._replace(clock=code, total_tokens=budget, clock_changed=changed)


def check_fits(code: int, rate: Schedule, caller: str) -> None:
    if code == DECAY_BY_TOKENS and None in _run_of(rate):
        raise ValueError(
            f"{caller}: DecayByTokens needs a schedule with warmup_steps and total_steps, and"
            f" {type(rate).__name__} lacks them. Use one such as WarmupCosine, or give this"
            " schedule's counts in tokens with clock='tokens'."
        )


def in_warmup(counters: Counters, rate: Schedule) -> Any:
    """Whether the next update is one of the first `warmup_steps`."""
    warmup, _ = _run_of(rate)
    return False if warmup is None else gap(warmup, Position.of(counters.steps)) >= 1


def position(code: int, counters: Counters, rate: Schedule) -> Position:
    """Where the next update reads its schedules, while `rate` is the learning rate's."""
    steps = Position.of(counters.steps)
    if code == BY_STEPS:
        return steps
    if code == BY_TOKENS:
        return counters.tokens.as_position()

    check_fits(code, rate, "scheduled")
    warmup, total = _run_of(rate)
    total = pick(total < warmup, warmup, total)
    tokens, first, last = counters.tokens, counters.warmup_tokens, counters.total_tokens
    steps_per_token = gap(total, warmup) / at_least(last.beyond(first), 1)
    done, left, over = tokens.beyond(first), last.beyond(tokens), tokens.beyond(last)
    # From the nearer end, as the curves are.
    within = pick(done < left, warmup + done * steps_per_token, total - left * steps_per_token)
    past = total + jnp.maximum(over * steps_per_token, _JUST_PAST)
    return pick(steps <= warmup, steps, pick(over > 0, past, within))


def _run_of(rate: Schedule) -> tuple[Any, Any]:
    """`warmup_steps` and `total_steps`, each None where the schedule has no such count."""
    return rate._count("warmup_steps"), rate._count("total_steps")
