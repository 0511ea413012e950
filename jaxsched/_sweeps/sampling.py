"""Random search."""

import dataclasses
import math
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.errors import brief
from jaxsched._core.fields import Field
from jaxsched._core.kinds import Maybe, is_traced
from jaxsched._core.numbers import Real, Steps, is_real
from jaxsched._core.record import spread
from jaxsched._core.schedule import Schedule
from jaxsched._sweeps.axes import check_batch_size, column, listed, resolve_axes
from jaxsched._sweeps.batch import batch_size, require_schedule, take
from jaxsched._sweeps.paths import rebuild


@dataclasses.dataclass(frozen=True)
class Interval:
    """The range that an axis of `sample` is drawn from."""

    low: float
    high: float
    logarithmic: bool

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        if not all(is_real(end) and np.ndim(end) == 0 for end in ends):
            raise TypeError(f"{self}: low and high must be numbers.")
        if not all(map(math.isfinite, ends)) or self.low > self.high:
            raise ValueError(f"{self}: give finite numbers, the lower one first.")
        if self.logarithmic and self.low <= 0:
            raise ValueError(f"{self}: low must be above 0. To include 0, use uniform or a list.")

    def __repr__(self) -> str:
        return f"{'log_' * self.logarithmic}uniform({self.low!r}, {self.high!r})"

    def draw(self, key: jax.Array, count: int, *, whole: bool) -> Any:
        fraction: Any = jax.random.uniform(key, (count,), jnp.float32)
        xp: Any = jnp if is_traced(fraction) else np
        fraction = xp.asarray(fraction, float)
        low, high = (math.ceil(self.low), math.floor(self.high)) if whole else (self.low, self.high)
        if low > high:
            raise ValueError(f"{self} holds no whole number, and the field is a count: widen it.")
        low, high = float(low), float(high)  # a trace takes no int past 2**31
        top = high + 1 if whole else high  # so that flooring reaches `high` as often as the others
        drawn = low * (top / low) ** fraction if self.logarithmic else low + (top - low) * fraction
        return xp.clip(xp.floor(drawn) if whole else drawn, low, high)


def uniform(low: float, high: float) -> Interval:
    """An axis of `sample` that is spread evenly from `low` to `high`."""
    return Interval(low, high, logarithmic=False)


def log_uniform(low: float, high: float) -> Interval:
    """An axis of `sample` whose logarithm is spread evenly: the usual choice for a rate."""
    return Interval(low, high, logarithmic=True)


def sample(schedule: Schedule, /, key: jax.Array, count: int, **axes: Any) -> Schedule:
    """A batch of `count` random schedules. The same key gives the same batch.

    An axis is named as in `grid`, and is `log_uniform(low, high)`, `uniform(low, high)` or a list
    of choices. Counts are drawn as whole numbers. If `schedule` is a batch, each draw starts from
    a random item of it.

    >>> batch = js.sample(js.Constant(0), jax.random.key(0), 8, value=js.log_uniform(1e-4, 1e-2))
    >>> len(js.unstack(batch))
    8
    """
    given_size = batch_size(require_schedule(schedule, "sample: schedule"))
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"sample: key={brief(key)} is not a key: pass jax.random.key(seed).")
    if not (is_real(count) and np.ndim(count) == 0 and count >= 1 and count % 1 == 0):
        raise ValueError(f"sample: count={brief(count)} is not a whole number, 1 or more.")
    if not axes:
        raise ValueError("sample: there is no axis: name a field, as in peak_value=uniform(0, 1).")
    count = int(count)
    check_batch_size(count, "sample")

    def key_for(name: str) -> jax.Array:  # by name, so that adding an axis leaves the others alone
        return jax.random.fold_in(key, zlib.crc32(name.encode()) >> 1)

    owner = f"sample of {type(schedule).__name__}"
    varied = {
        path: _draw(field, axes[name], key_for(name), count, name, owner)
        for name, fields in resolve_axes(schedule, axes, "sample").items()
        for path, field in fields.items()
    }
    if given_size:
        return rebuild(take(schedule, jax.random.randint(key, (count,), 0, given_size)), varied)
    return rebuild(spread(schedule, (count,)), varied)


def _draw(field: Field, axis: Any, key: jax.Array, count: int, name: str, owner: str) -> Any:
    if not isinstance(axis, Interval):
        choices = listed(axis, name, "sample")
        rows = jax.random.randint(key, (count,), 0, len(choices), jnp.int32)
        return take(column(field, choices, name, owner), rows)
    kind = field.kind.inner if isinstance(field.kind, Maybe) else field.kind
    if not isinstance(kind, Real):
        raise TypeError(f"{owner}: {name} is not a number, so {axis} cannot fill it: list choices.")
    column(field, [axis.low, axis.high], name, owner)  # a bad end is an error whatever is drawn
    return column(field, axis.draw(key, count, whole=isinstance(kind, Steps)), name, owner)
