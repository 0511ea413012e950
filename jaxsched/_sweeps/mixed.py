"""Schedules of different classes behind one pytree structure."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.kinds import is_traced, plain
from jaxsched._core.numbers import Count
from jaxsched._core.operands import Chosen
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule, Schedules


class Mixed(Schedule, internal=True):
    """`members[which]`. In a batch, the rows of a member that are not its own are filler."""

    members: Schedules
    which: Count

    def _exact_formula(self, step: Position) -> Any:
        which = Chosen(tuple(range(len(self.members))), Position.of(self.which).whole)
        return which.select(lambda index: self._members()[index](step))

    def _members(self) -> tuple[Schedule, ...]:
        return self._leaves["members"]

    def _item(self, index: int) -> Any:
        which = self._leaves["which"].whole[index]
        if is_traced(which):
            return super()._item(index)
        return self._members()[int(which)]._item(index)

    def _resolved(self) -> Schedule:
        return self._members()[int(self.which)]

    def _count(self, name: str) -> Position | None:
        counts = [member._count(name) for member in self._members()]
        if None in counts:
            return None
        which = self._leaves["which"].whole
        return jax.tree.map(lambda *options: jax.lax.select_n(which, *options), *counts)

    def __getattr__(self, name: str) -> Any:
        """A field that all the members have."""
        if name.startswith("_"):
            raise AttributeError(name)
        if not (is_traced(self._leaves["which"]) or self._batch_shape()):
            return getattr(self._resolved(), name)
        for member in self._members():
            if name not in member._fields:
                raise AttributeError(
                    f"{type(member).__name__} in this batch has no field {name!r}."
                )
        options = [getattr(member, name) for member in self._members()]
        if not all(isinstance(option, np.ndarray | jax.Array) for option in options):
            raise AttributeError(f"In a mixed batch, read {name} from the items of unstack(batch).")
        which = self._leaves["which"].whole
        if is_traced(self):
            return jax.lax.select_n(which, *map(jnp.asarray, options))
        return plain(np.stack(options)[which, np.arange(len(which))])

    def replace(self, **fields: Any) -> Self:
        members = tuple(member.replace(**fields) for member in self._members())
        return self._from_leaves(self._leaves | {"members": members})
