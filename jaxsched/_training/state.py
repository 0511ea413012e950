"""The state of `scheduled` as users meet it: it can be printed, pickled and restored.

Pickles name `ScheduledState` and `restore` in this module, so neither may move or be renamed.
"""

from collections.abc import Callable
from typing import Self

import jax
import numpy as np

from jaxsched._core import Array, PyTree, Steps, as_decimal, is_traced
from jaxsched._training import stored
from jaxsched._training.clocks import BY_STEPS, DECAY_BY_TOKENS, KIND_NAMES
from jaxsched._training.cooldowns import CURVE, CooldownState
from jaxsched._training.run import ScheduledArgument


class ScheduledState(stored.StoredState):
    """The state of a `scheduled` optimizer.

    `inner_state` is the state of the optimizer that the factory built. The other fields hold the
    clock and the schedules in encoded form. To see them, print the state or call `decode`.
    """

    __slots__ = ()

    def __new__(cls, *fields: PyTree, **named: PyTree) -> Self:
        # JAX calls this with positional fields after every compiled step, so that must be quick.
        # flax restores a state with keywords.
        state = super().__new__(cls, *fields, **named) if named else tuple.__new__(cls, fields)
        if named or stored.may_be_outdated(state):
            return stored.after_restore(state)
        return state

    def __reduce__(self) -> tuple[Callable[..., "ScheduledState"], tuple[PyTree, ...]]:
        return restore, (self.configured_structure, *self)

    def decode(self) -> dict[str, object]:
        """The clock, the warnings and the scheduled arguments as Python values, for debugging.

        It raises an error if the state is traced, stacked by `vmap` or damaged.
        """
        if not _holds_numbers(self):
            raise TypeError("decode: the state is traced or abstract: call it outside jit.")
        run = stored.decode(self)
        clock, flags = run.clock, run.flags
        view: dict[str, object] = {
            "clock": KIND_NAMES[int(clock.kind)],
            "steps": int(clock.steps),
            "tokens": clock.tokens.as_int(),
            "pending_tokens": clock.pending_tokens.as_int(),
        }
        if clock.kind == DECAY_BY_TOKENS:
            view["warmup_tokens"] = clock.warmup_tokens.as_int()
            view["total_tokens"] = clock.total_tokens.as_int()
        warnings = {
            "steering_ignored": flags.steering_ignored,
            "differs_from_resume": flags.differs_from_resume,
            "wrong_unit": flags.wrong_unit,
            "clock_changed": flags.clock_changed,
            "invalid_count": flags.invalid_count,
            "missed_consume": flags.missed_consume and clock.kind != BY_STEPS,
        }
        view["warnings"] = [name for name, is_set in warnings.items() if is_set]
        arguments = {name: _argument_view(argument) for name, argument in run.arguments.items()}
        external = {name: {"value": _decimal(x)} for name, x in run.external_values.items()}
        return view | {"arguments": arguments | external}

    def __repr__(self) -> str:
        """The decoded state, or else its raw fields. It never raises, since users debug with it."""
        fields, reasons = self._asdict(), []
        # Gathering from other processes would hang, unless they all print the state too.
        if _holds_numbers(self) and not _needs_other_processes(self):
            try:
                fields = self.decode() | {"inner_state": self.inner_state}
            except Exception as error:
                reasons.append(f"<cannot be decoded: {error}>")
        shown = [f"{name}={_safe_repr(value)}" for name, value in fields.items()]
        return f"ScheduledState({', '.join(reasons + shown)})"


def restore(configured_structure: str, *fields: PyTree) -> ScheduledState:
    """Rebuild a pickled state."""
    return stored.after_restore(ScheduledState.subclass_for(configured_structure)(*fields))


def is_state(part: object) -> bool:
    return isinstance(part, ScheduledState)


def _holds_numbers(state: ScheduledState) -> bool:
    """False in a trace, and for a tree of shapes or shardings that has the form of a state."""
    leaves = jax.tree.leaves(state._replace(inner_state=None))
    are_arrays = all(isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves)
    return bool(leaves) and are_arrays and not is_traced(leaves)


def _needs_other_processes(state: ScheduledState) -> bool:
    arrays = jax.tree.leaves(state._replace(inner_state=None))
    return any(isinstance(x, jax.Array) and stored.needs_other_processes(x) for x in arrays)


def _safe_repr(value: object) -> str:
    try:
        return repr(value)
    except Exception as error:  # as for an array that was donated to a compiled step
        return f"<{error}>"


def _argument_view(argument: ScheduledArgument) -> dict[str, object]:
    view: dict[str, object] = {"value": _decimal(argument.value), "configured": argument.configured}
    if argument.replaced:
        view["replacement"] = argument.replacement
    if cooldown := argument.active_cooldown:
        view["cooldown"] = _cooldown_view(cooldown)
    return view


def _cooldown_view(cooldown: CooldownState) -> dict[str, object]:
    start = cooldown.start_tokens.as_int() if cooldown.in_tokens else Steps().decode(cooldown.start)
    return {
        "start": start,
        "length": Steps().decode(cooldown.length),
        "curve": CURVE.decode(cooldown.curve),
        "end_value": _decimal(cooldown.concrete_end_value()),
    }


def _decimal(number: Array) -> float:
    return float(as_decimal(number))
