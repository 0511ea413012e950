"""Fields that hold one of a few options, and choosing among them in a trace."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.arrays import Array, immutable, is_traced
from jaxsched._core.errors import BadValue, suggest
from jaxsched._core.fields.kinds import FieldValue, Kind


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TracedChoice:
    """One of `options`, picked by a traced index. A choice reads as this inside a trace."""

    options: tuple[object, ...] = dataclasses.field(metadata={"static": True})
    index: jax.Array

    def __eq__(self, option: object) -> jax.Array:  # type: ignore[override]
        return self.index == (self.options.index(option) if option in self.options else -1)

    def __ne__(self, option: object) -> jax.Array:  # type: ignore[override]
        return ~(self == option)

    def __bool__(self) -> bool:
        raise TypeError(f"The choice among {self.options} is traced: branch with jnp.where.")


def select(choice: object, compute: Callable[[Any], jax.Array]) -> jax.Array:
    """`compute(option)` for the chosen option.

    If the choice is traced, every option is computed, and each must be finite to keep gradients so.
    """
    if not isinstance(choice, TracedChoice):
        return compute(choice)
    result = compute(choice.options[0])
    for index, option in enumerate(choice.options[1:], start=1):
        result = jnp.where(choice.index == index, compute(option), result)
    return result


class Choice(Kind):
    """One of a `Literal`'s options."""

    def __init__(self, options: Sequence[object]) -> None:
        self.options, self.takes = tuple(options), f"one of {', '.join(map(repr, options))}"
        # The leaf is a checksum of the option's name and not its index, so that a checkpoint keeps
        # its meaning when options are added or reordered.
        self.codes = np.array([zlib.crc32(str(o).encode()) >> 1 for o in options], np.int32)

    def accept(self, given: FieldValue) -> FieldValue:
        if isinstance(given, TracedChoice) and set(given.options) <= set(self.options):
            return given
        option = given.item() if isinstance(given, np.generic) else given
        if isinstance(option, str | int | float | None) and option in self.options:
            return self.options[self.options.index(option)]
        raise BadValue(given, f"is not an option. {suggest(given, map(str, self.options))}")

    def encode(self, value: FieldValue) -> Array:
        if isinstance(value, TracedChoice):
            return jnp.asarray(Choice(value.options).codes)[value.index]
        return self.codes[self.options.index(value)]

    def decode(self, leaves: Array) -> FieldValue:
        if is_traced(leaves):
            return TracedChoice(self.options, self.index(leaves))
        matches = np.asarray(leaves)[..., None] == self.codes
        if not matches.any(axis=-1).all():
            raise ValueError(f"The stored choice is none of {self.options}.")
        return immutable(np.array(self.options, object)[matches.argmax(axis=-1), ...])

    def index(self, leaves: Array) -> jax.Array:
        index = jnp.zeros_like(leaves)
        for place, code in enumerate(self.codes[1:], start=1):
            index = jnp.where(leaves == code, place, index)
        return index


class Flag(Kind):
    """True or False."""

    options, takes = (False, True), "True or False"

    def accept(self, given: FieldValue) -> FieldValue:
        if isinstance(given, jax.core.Tracer) and given.ndim == 0:
            return given
        number = isinstance(given, int | np.generic | np.ndarray | jax.Array) and not np.ndim(given)
        if number and given in (0, 1):
            return bool(given)
        raise BadValue(given, "is not a flag: give True or False.", error=TypeError)

    def encode(self, value: FieldValue) -> Array:
        return value.astype(bool) if is_traced(value) else np.bool_(value)  # type: ignore[return-value]

    def decode(self, leaves: Array) -> FieldValue:
        return leaves if is_traced(leaves) else immutable(np.asarray(leaves, bool))

    def index(self, leaves: Array) -> jax.Array:
        return jnp.asarray(leaves).astype(jnp.int32)
