"""Schedules of different classes behind one pytree structure."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.arrays import Array, immutable, is_traced, numpy_for
from jaxsched._core.batches import unmixed
from jaxsched._core.fields.kinds import FieldValue
from jaxsched._core.fields.numbers import Count
from jaxsched._core.lengths import Length, length_of
from jaxsched._core.schedule import Schedule, Schedules
from jaxsched._core.structure import batch_shape, fields_of


class Mixed(Schedule, internal=True):
    """The schedule `members[which]`, where the members are of different classes.

    In a batch, every member has a row for every item. The rows that `which` does not point to are
    padding.
    """

    members: Schedules
    which: Count

    _is_mixed = True

    def formula(self, step: jax.Array) -> jax.Array:
        value = self.members[0](step)
        for index, member in enumerate(self.members[1:], start=1):
            value = jnp.where(self.which == index, member(step), value)
        return value

    def _length(self) -> Length:
        lengths = [length_of(member) for member in self._leaves["members"]]
        which = self._leaves["which"].whole

        def choose(*options: Array) -> Array:
            xp = numpy_for((which, options))
            return xp.select([which == index for index in range(len(options))], options, options[0])

        steps, is_stated, spans, constants = zip(*lengths, strict=True)
        span = jax.tree.map(choose, *spans) if all(spans) else None
        return Length(choose(*steps), choose(*is_stated), span, choose(*constants))

    def __getattr__(self, name: str) -> FieldValue:
        """A field that all the members have."""
        if name.startswith("_"):
            raise AttributeError(name)
        which = self._leaves["which"].whole
        if not (is_traced(which) or batch_shape(self)):
            return getattr(unmixed(self), name)
        for member in self._leaves["members"]:
            if name not in fields_of(member):
                raise AttributeError(
                    f"{type(member).__name__} in this batch has no field {name!r}."
                )
        options = [getattr(member, name) for member in self._leaves["members"]]
        if not all(isinstance(option, np.ndarray | jax.Array) for option in options):
            raise AttributeError(f"In a mixed batch, read {name} from the items of unstack(batch).")
        if is_traced(self):
            return jax.lax.select_n(which, *map(jnp.asarray, options))
        return immutable(np.stack(options)[which, np.arange(len(which))])
