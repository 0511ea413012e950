"""Random search."""

import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches.axes import check_batch_size, listed
from jaxsched._batches.runs import Runs, as_batch, column_of
from jaxsched._batches.varying import vary
from jaxsched._core import (
    Array,
    Field,
    Leaves,
    NumberList,
    Real,
    Share,
    Steps,
    brief,
    broadcast_leaves,
    encode_column,
    innermost,
    is_real,
    numpy_for,
    read_share,
    rows_of,
)


@dataclasses.dataclass(frozen=True)
class Interval:
    """The range that an axis of `sample` is drawn from."""

    low: float
    high: float
    logarithmic: bool
    of_shares: bool = False

    @classmethod
    def between(cls, low: Any, high: Any, *, logarithmic: bool) -> "Interval":
        ends = read_share(low), read_share(high)
        if all(isinstance(end, Share) for end in ends):
            return cls(ends[0].fraction, ends[1].fraction, logarithmic, of_shares=True)
        return cls(low, high, logarithmic)

    @property
    def ends(self) -> list[float | Share]:
        return [Share(end) if self.of_shares else end for end in (self.low, self.high)]

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        if not all(is_real(end) and np.ndim(end) == 0 for end in ends):
            raise TypeError(f"{self}: low and high must be numbers, or both shares.")
        if not all(map(math.isfinite, ends)) or self.low > self.high:
            raise ValueError(f"{self}: give finite numbers, the lower one first.")
        if self.logarithmic and self.low <= 0:
            raise ValueError(f"{self}: low must be above 0. To include 0, use uniform or a list.")

    def __repr__(self) -> str:
        return f"{'log_' * self.logarithmic}uniform({self.ends[0]!r}, {self.ends[1]!r})"

    def draw(self, key: jax.Array, count: int, *, whole: bool) -> Array:
        fraction: Any = jax.random.uniform(key, (count,), jnp.float32)
        xp = numpy_for(fraction)
        fraction = xp.asarray(fraction, float)
        low, high = (math.ceil(self.low), math.floor(self.high)) if whole else (self.low, self.high)
        if low > high:
            raise ValueError(f"{self} holds no whole number, and the field is a count: widen it.")
        low, high = float(low), float(high)  # a trace takes no int past 2**31
        top = high + 1 if whole else high  # so that flooring reaches `high` as often as the others
        drawn = low * (top / low) ** fraction if self.logarithmic else low + (top - low) * fraction
        return xp.clip(xp.floor(drawn) if whole else drawn, low, high)


def uniform(low: float | str | Share, high: float | str | Share) -> Interval:
    """An axis of `sample` that is spread evenly from `low` to `high`.

    Args:
        low: the least number, or a share such as "1%".
        high: the greatest, likewise.
    """
    return Interval.between(low, high, logarithmic=False)


def log_uniform(low: float | str | Share, high: float | str | Share) -> Interval:
    """An axis of `sample` whose logarithm is spread evenly: the usual choice for a rate.

    Args:
        low: the least number, or a share such as "1%".
        high: the greatest, likewise.
    """
    return Interval.between(low, high, logarithmic=True)


def sample(schedule: Runs, /, key: jax.Array, count: int, **axes: Any) -> Any:
    """A batch of `count` random runs. The same key gives the same batch.

    Args:
        schedule: gives what does not vary: a schedule, or a dict of schedules and plain values. If
            it is a batch, each draw starts from a random item of it.
        key: a JAX random key.
        count: the number of runs.
        axes: fields or keys, named as in `grid`. Each is `log_uniform(low, high)`,
            `uniform(low, high)` or a list of choices. A schedule's counts are drawn whole.

    >>> batch = js.sample(js.Constant(0), jax.random.key(0), 8, value=js.log_uniform(1e-4, 1e-2))
    >>> len(js.unstack(batch))
    8
    """
    batch, given_size = as_batch(schedule, "sample")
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

    def of_field(name: str, field: Field, owner: str) -> Leaves:
        if isinstance(axes[name], Interval):
            return _draw_field(field, axes[name], key_for(name), count, name, owner)
        return choose(name, lambda choices: encode_column(field, choices, name, owner))

    def of_entry(name: str, old: Any) -> Any:
        if not isinstance(axis := axes[name], Interval):
            return choose(name, lambda choices: column_of(choices, old, name, "sample"))
        column_of(axis.ends, old, name, "sample")  # only a schedule's fields can be shares
        return column_of(axis.draw(key_for(name), count, whole=False), old, name, "sample")

    def choose(name: str, rows_for: Callable[[Any], Leaves]) -> Leaves:
        choices = listed(axes[name], name, "sample")
        rows = jax.random.randint(key_for(name), (count,), 0, len(choices), jnp.int32)
        return rows_of(rows_for(choices), rows)

    if given_size:
        base = rows_of(batch, jax.random.randint(key, (count,), 0, given_size))
    else:
        base = broadcast_leaves(rows_of(batch, 0), (count,))
    return vary(base, axes, "sample", of_field=of_field, of_entry=of_entry)


def _draw_field(
    field: Field, axis: Interval, key: jax.Array, count: int, name: str, owner: str
) -> Leaves:
    kind = innermost(field.kind)
    if not isinstance(kind, Real) or isinstance(field.kind, NumberList):
        raise TypeError(f"{owner}: {name} is not a number, so {axis} cannot fill it: list choices.")
    encode_column(field, axis.ends, name, owner)  # a bad end is an error whatever is drawn
    drawn = axis.draw(key, count, whole=isinstance(kind, Steps) and not axis.of_shares)
    return encode_column(field, Share(drawn) if axis.of_shares else drawn, name, owner)
