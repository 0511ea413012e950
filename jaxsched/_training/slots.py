"""One scheduled argument: its configured schedule, a replacement, and a cooldown on top."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._catalogue import Constant, Cooldown, Ramp
from jaxsched._core import (
    Array,
    Position,
    Schedule,
    at_working_precision,
    call_schedule,
    carry,
    fields_of,
    from_leaves,
    holds_function,
    leaves_of,
    numpy_for,
    select_position,
    stored_leaves,
    structure_text,
    to_float,
)
from jaxsched._training.counters import NO_TOKENS, ZERO
from jaxsched._training.outlines import Outlines
from jaxsched._training.table import tag_of
from jaxsched._training.tokens import Tokens

_Result = TypeVar("_Result")

RATE = "learning_rate"
NO: Array = np.asarray(False)
YES: Array = np.asarray(True)
# Scalars, because JAX would keep a shared array's float32 form, and reuse it once x64 is on.
_ZERO: Any = np.float64(0)
_ONE: Any = np.float64(1)


class Cooling(NamedTuple):
    """Every rate has room for one, so that it changes neither the trace nor the checkpoint."""

    active: Array = NO
    start: Position = Position.on_host(0)
    steps: Position = Position.on_host(0)
    curve: Array = fields_of(Ramp)["curve"].kind.encode("linear")
    end_value: Array = _ZERO
    end_is_share: Array = NO
    begin: Array = _ZERO  # the value at `start`
    restarted: Array = NO  # whether it began in another cooldown, which `begin` stands for
    share_left: Array = _ONE  # of the uncooled rate, at `start`: below 1 if restarted
    in_tokens: Array = NO  # whether `steps` are tokens, where positions are not: DecayByTokens
    start_tokens: Tokens = NO_TOKENS

    def timing(self, position: Position, tokens: Tokens) -> tuple[Array, Position, Position]:
        """Whether it has begun, where the uncooled schedule is read, and how far it has got."""
        start = at_working_precision(self.start)
        steps = steps_since(start, position)
        begun = jnp.where(
            self.in_tokens, self.start_tokens.beyond(tokens) == 0, to_float(steps) >= 0
        )
        cools = self.active & begun
        since = select_position(
            self.in_tokens, Position.of(tokens.beyond(self.start_tokens)), steps
        )
        return cools, select_position(cools, start, position), since

    def share_at(self, position: Position, tokens: Tokens) -> jax.Array:
        """The share of the uncooled rate that is left, for the rates that follow this one."""
        cools, _, since = self.timing(position, tokens)
        of_begin = jnp.where(
            self.begin > 0, self.end_value / jnp.where(self.begin > 0, self.begin, 1), 0
        )
        end = jnp.where(self.end_is_share, self.end_value, of_begin)
        ramp = ramp_of(self._replace(begin=self.share_left, end_value=end, end_is_share=YES))
        return jnp.where(cools, call_schedule(ramp, since), 1)


class Slot(NamedTuple):
    """Checkpoints hold the names of the fields after the first two, and those of `Cooling`."""

    configured: Schedule
    replacement: Schedule
    replaced: Array = NO
    value: Array = _ZERO  # the last one applied
    digest: Array = ZERO  # of `configured`, by which an update sees that it has changed
    cooling: Cooling | None = None  # only for learning rates

    @staticmethod
    def fresh(name: str, configured: Schedule) -> "Slot":
        return Slot(configured, spare_for(configured), cooling=Cooling() if is_rate(name) else None)

    @property
    def outlines(self) -> Outlines:
        return Outlines(structure_text(self.configured), structure_text(self.replacement))

    @property
    def is_changed(self) -> Array:
        """Whether anything but the configured schedule is in force."""
        return self.replaced | self.cooling.active if self.cooling else self.replaced

    @property
    def uncooled(self) -> Schedule:
        """Only for a concrete state."""
        return self.replacement if self.replaced else self.configured

    def with_uncooled(self, compute: Callable[[Schedule], _Result]) -> _Result:
        """`compute(self.uncooled)`, for a traced state too."""
        if not isinstance(self.replaced, jax.core.Tracer):
            return compute(self.uncooled)

        def choose(*options: Any) -> Any:
            return jax.tree.map(lambda *two: jnp.where(self.replaced, *two), *options)

        if len(set(self.outlines)) == 1:  # choosing the numbers halves the compile
            return compute(choose(self.replacement, self.configured))
        return choose(compute(self.replacement), compute(self.configured))

    def at(self, position: Position, tokens: Tokens) -> "Slot":
        """With the `value` of an update at this position, after so many tokens."""
        cooling = at_working_precision(self.cooling)
        if cooling is None:
            return self._replace(value=self.with_uncooled(lambda s: call_schedule(s, position)))
        cools, held, since = cooling.timing(position, tokens)
        value = self.with_uncooled(lambda s: call_schedule(s, held))
        # The helpers cannot call a plain function, and go by what the last update noted.
        noted = cooling.restarted | ~cools | jnp.isnan(value)
        cooling = cooling._replace(begin=jnp.where(noted, cooling.begin, value))
        cooled = call_schedule(ramp_of(cooling), since)
        return self._replace(value=jnp.where(cools, cooled, value), cooling=cooling)

    def replaced_by(self, schedule: Schedule) -> "Slot":
        """With another schedule in force. A `Cooldown` goes into the room that is kept for one."""
        cooling = self.cooling and Cooling()
        if (
            cooling
            and type(schedule) is Cooldown
            and structure_text(schedule) != structure_text(self.configured)
        ):
            parts = leaves_of(schedule)
            schedule = parts["schedule"]
            cooling = Cooling(
                YES, parts["start_step"], parts["steps"], parts["curve"], parts["end_value"]
            )
        return self._replace(replacement=schedule, replaced=YES, cooling=cooling)


def is_rate(name: str) -> bool:
    """Whether a cooldown applies to this argument, as it does to Muon's `adam_learning_rate`."""
    return f"_{name}".endswith((f"_{RATE}", "_lr"))


def digest_of(schedule: Schedule) -> Array:
    """Of its classes and float32 numbers. Defaults add nothing, so a class may gain a field."""
    xp, total = numpy_for(schedule), np.array([tag_of(structure_text(schedule))])

    def scrambled(name: str, leaf: Array) -> Array:
        floating = jnp.issubdtype(leaf.dtype, jnp.floating)
        bits = xp.ravel(leaf).astype(np.float32 if floating else np.int32).view(np.uint32)
        bits = bits ^ (tag_of(name) * np.arange(1, len(bits) + 1, dtype=np.uint32))
        for _ in range(2):
            bits = (bits ^ (bits >> 15)) * np.uint32(0x2C1B_3C6D)
        return bits.sum(keepdims=True, dtype=np.uint32)

    for name, leaf, default in stored_leaves(schedule):
        total = total + scrambled(name, leaf)
        if default is not None:
            whole = np.shape(default) or np.shape(leaf)
            total = total - scrambled(name, np.broadcast_to(default, whole))
    return total[0]


def spare_for(configured: Schedule) -> Schedule:
    """An unused copy reserves the room, so that a replacement of this class does not retrace."""
    return Constant(0) if holds_function(configured) else configured


def steps_since(start: Position, now: Position) -> Position:
    return carry(jax.tree.map(jnp.subtract, now, start))


def ramp_of(cooling: Cooling) -> Ramp:
    end = jnp.where(cooling.end_is_share, cooling.end_value * cooling.begin, cooling.end_value)
    leaves = {"init_value": cooling.begin, "end_value": end, "steps": cooling.steps}
    return from_leaves(Ramp, leaves | {"curve": cooling.curve})
