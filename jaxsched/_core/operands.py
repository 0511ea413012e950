"""What an exact formula sees in its choices, optional numbers and rates: all of them traced."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True, eq=False)
class Chosen:
    """One of `options`, picked by a traced index. A choice reads as this inside a trace."""

    options: tuple[Any, ...]
    index: Any

    def __eq__(self, option: object) -> jax.Array:  # type: ignore[override]
        return self.index == (self.options.index(option) if option in self.options else -1)

    def __ne__(self, option: object) -> jax.Array:  # type: ignore[override]
        return ~(self == option)

    def __bool__(self) -> bool:
        raise TypeError(f"The choice among {self.options} is traced: branch with jnp.where.")

    def __getitem__(self, index: Any) -> "Chosen":
        return Chosen(self.options, self.index[index])

    def select(self, compute: Callable[[Any], jax.Array]) -> jax.Array:
        """`compute(option)` for the option in force. The others must be finite too."""
        if not isinstance(self.index, jax.Array):
            return compute(self.options[int(self.index)])
        result = compute(self.options[0])
        for index, option in enumerate(self.options[1:], start=1):
            result = jnp.where(self.index == index, compute(option), result)
        return result


def chosen(field: Any) -> Chosen:
    """A choice or flag as an exact formula sees it. This only tells the type checker."""
    return field


def or_else(optional: Any, default: Any) -> Any:
    """The number in an optional field, or `default` where it is None."""
    present, number = optional
    return jax.tree.map(lambda given, other: jnp.where(present, given, other), number, default)


def log_of(rate: Any) -> jax.Array:
    """The logarithm of a `Rate` field, as it was taken when the schedule was built."""
    return rate[1]
