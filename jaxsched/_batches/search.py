"""Grid search and random search: batches in which some fields of a run vary."""

import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import Self, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._batches.search_axes import (
    AxisValues,
    as_axis_values,
    check_batch_size,
    entry_column,
    fill_axes,
)
from jaxsched._batches.stacking import RunDict, RunMapping, Runs, ScheduleT, as_batch
from jaxsched._core import (
    Array,
    Field,
    Leaves,
    NumberList,
    PyTree,
    Real,
    Schedule,
    ScheduleLike,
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


@overload
def grid(schedule: ScheduleT, /, **axes: object) -> ScheduleT: ...
@overload
def grid(schedule: RunMapping, /, **axes: object) -> RunDict: ...
@overload
def grid(schedule: ScheduleLike, /, **axes: object) -> Schedule: ...
def grid(schedule: Runs, /, **axes: object) -> Schedule | RunDict:
    """The Cartesian product of the axes as a batch, with the last axis changing fastest.

    Args:
        schedule: gives what does not vary: a schedule, or a dict of schedules and plain values. If
            it is a batch, it is the first axis.
        axes: a list of values for each field or key, at any depth. Where a name occurs twice, give
            its path, as in `schedules__1__peak_value`.

    >>> batch = js.grid(js.WarmupConstant(peak_value=1), peak_value=[1, 2], warmup_steps=[0, 10])
    >>> batch.peak_value, batch.warmup_steps
    (array([1., 1., 2., 2.]), array([ 0, 10,  0, 10]))
    >>> js.grid({"schedule": js.Constant(0), "seed": 0}, value=[1, 2], seed=range(2))["seed"]
    array([0, 1, 0, 1])
    """
    base, base_size = as_batch(schedule, "grid")
    if not axes:
        raise ValueError("grid: there is no axis: name a field, as in peak_value=[1e-4, 1e-3].")
    values = {name: as_axis_values(given, name, "grid") for name, given in axes.items()}
    shape = (base_size or 1, *map(len, values.values()))  # the given runs are axis 0
    axis_numbers = {name: number for number, name in enumerate(values, start=1)}
    check_batch_size(math.prod(shape), "grid")

    def new_field(name: str, field: Field, owner: str) -> Leaves:
        column = encode_column(field, values[name], name, owner)
        return _repeat_over_grid(column, axis_numbers[name], shape)

    def new_entry(name: str, old_entry: PyTree) -> PyTree:
        column = entry_column(values[name], old_entry, name, "grid")
        return _repeat_over_grid(column, axis_numbers[name], shape)

    batch = _repeat_over_grid(base, 0, shape)
    return fill_axes(batch, values, "grid", new_field=new_field, new_entry=new_entry)


def _repeat_over_grid(column: PyTree, axis: int, shape: tuple[int, ...]) -> PyTree:
    """Turn a row for each value of one axis into a row for each point of the grid.

    In a grid of shape (2, 3), `[a, b]` on axis 0 becomes `[a, a, a, b, b, b]`, and `[x, y, z]` on
    axis 1 becomes `[x, y, z, x, y, z]`.
    """
    size, before, after = math.prod(shape), math.prod(shape[:axis]), math.prod(shape[axis + 1 :])

    def repeat(leaf: Array) -> Array:
        xp, row_shape = numpy_for(leaf), leaf.shape[1:]
        if xp is np and (leaf == leaf[0]).all():
            # Many leaves are the same in every row, such as `is_share`. A view saves their memory.
            return np.broadcast_to(leaf[0], (size, *row_shape))
        blocks = xp.broadcast_to(leaf[:, None], (before, shape[axis], after, *row_shape))
        return blocks.reshape(size, *row_shape)

    return jax.tree.map(repeat, column)


@dataclasses.dataclass(frozen=True)
class Interval:
    """The range that an axis of `sample` is drawn from. `uniform` and `log_uniform` make one."""

    low: float
    high: float
    logarithmic: bool
    of_shares: bool = False  # then `low` and `high` are the shares' fractions: 0.05 for "5%"

    @classmethod
    def between(
        cls, low: float | str | Share, high: float | str | Share, *, logarithmic: bool
    ) -> Self:
        ends = read_share(low), read_share(high)
        if all(isinstance(end, Share) for end in ends):
            return cls(ends[0].fraction, ends[1].fraction, logarithmic, of_shares=True)
        return cls(low, high, logarithmic)  # type: ignore[arg-type]  # checked in __post_init__

    @property
    def ends(self) -> list[float | Share]:
        """`low` and `high` as a field takes them."""
        return [Share(end) if self.of_shares else end for end in (self.low, self.high)]

    def __post_init__(self) -> None:
        ends = (self.low, self.high)
        if not all(is_real(end) and np.ndim(end) == 0 for end in ends):
            raise TypeError(f"{self}: low and high must be numbers, or both percentages.")
        if not all(map(math.isfinite, ends)) or self.low > self.high:
            raise ValueError(f"{self}: give finite numbers, the lower one first.")
        if self.logarithmic and self.low <= 0:
            raise ValueError(f"{self}: low must be above 0. To include 0, use uniform or a list.")

    def __repr__(self) -> str:
        name = "log_uniform" if self.logarithmic else "uniform"
        return f"{name}({self.ends[0]!r}, {self.ends[1]!r})"

    def draw(self, key: jax.Array, count: int, *, whole: bool) -> Array:
        """`count` random numbers from the range. With `whole`, they are whole numbers."""
        # Always drawn in float32, so that a key gives the same runs with x64 on and off.
        fractions = jax.random.uniform(key, (count,), jnp.float32)
        xp = numpy_for(fractions)
        fractions = xp.asarray(fractions, float)
        low, high = (math.ceil(self.low), math.floor(self.high)) if whole else (self.low, self.high)
        if low > high:
            raise ValueError(f"{self} holds no whole number, and the field is a count: widen it.")
        low, high = float(low), float(high)  # under jit, an int of 2**31 or more would overflow
        top = high + 1 if whole else high  # rounding down must reach `high` too
        if self.logarithmic:
            drawn = low * (top / low) ** fractions
        else:
            drawn = low + (top - low) * fractions
        return xp.clip(xp.floor(drawn) if whole else drawn, low, high)


def uniform(low: float | str | Share, high: float | str | Share) -> Interval:
    """An axis of `sample` that is spread evenly from `low` to `high`.

    Args:
        low: the least number, or a percentage such as "1%".
        high: the greatest, likewise.
    """
    return Interval.between(low, high, logarithmic=False)


def log_uniform(low: float | str | Share, high: float | str | Share) -> Interval:
    """An axis of `sample` whose logarithm is spread evenly: the usual choice for a rate.

    Args:
        low: the least number, or a percentage such as "1%".
        high: the greatest, likewise.
    """
    return Interval.between(low, high, logarithmic=True)


@overload
def sample(schedule: ScheduleT, /, key: jax.Array, count: int, **axes: object) -> ScheduleT: ...
@overload
def sample(schedule: RunMapping, /, key: jax.Array, count: int, **axes: object) -> RunDict: ...
@overload
def sample(schedule: ScheduleLike, /, key: jax.Array, count: int, **axes: object) -> Schedule: ...
def sample(schedule: Runs, /, key: jax.Array, count: int, **axes: object) -> Schedule | RunDict:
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
    base, base_size = as_batch(schedule, "sample")
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"sample: key={brief(key)} is not a key: pass jax.random.key(seed).")
    if not (is_real(count) and np.ndim(count) == 0 and count >= 1 and count % 1 == 0):
        raise ValueError(f"sample: count={brief(count)} is not a whole number, 1 or more.")
    if not axes:
        raise ValueError("sample: there is no axis: name a field, as in peak_value=uniform(0, 1).")
    count = int(count)
    check_batch_size(count, "sample")

    def key_for(name: str) -> jax.Array:
        """An axis's key comes from its name, so adding an axis does not change the other draws."""
        return jax.random.fold_in(key, zlib.crc32(name.encode()) >> 1)

    def draw_choices(name: str, as_column: Callable[[AxisValues], PyTree]) -> PyTree:
        choices = as_axis_values(axes[name], name, "sample")
        rows = jax.random.randint(key_for(name), (count,), 0, len(choices), jnp.int32)
        return rows_of(as_column(choices), rows)

    def new_field(name: str, field: Field, owner: str) -> Leaves:
        axis = axes[name]
        if isinstance(axis, Interval):
            return _draw_field(field, axis, key_for(name), count, name, owner)
        return draw_choices(name, lambda choices: encode_column(field, choices, name, owner))

    def new_entry(name: str, old_entry: PyTree) -> PyTree:
        def as_column(values: AxisValues) -> PyTree:
            return entry_column(values, old_entry, name, "sample")

        axis = axes[name]
        if isinstance(axis, Interval):
            as_column(axis.ends)  # raises for shares, which only a schedule's fields can hold
            return as_column(axis.draw(key_for(name), count, whole=False))
        return draw_choices(name, as_column)

    if base_size:
        batch = rows_of(base, jax.random.randint(key, (count,), 0, base_size))
    else:
        batch = broadcast_leaves(rows_of(base, 0), (count,))
    return fill_axes(batch, axes, "sample", new_field=new_field, new_entry=new_entry)


def _draw_field(
    field: Field, axis: Interval, key: jax.Array, count: int, name: str, owner: str
) -> Leaves:
    """The leaves of a field for `count` runs, with random values from the interval."""
    kind = innermost(field.kind)
    if not isinstance(kind, Real) or isinstance(field.kind, NumberList):
        raise TypeError(f"{owner}: {name} is not a number, so {axis} cannot fill it: list choices.")
    # Check both ends, so that a range with invalid values fails for every key and not by chance.
    encode_column(field, axis.ends, name, owner)
    drawn = axis.draw(key, count, whole=isinstance(kind, Steps) and not axis.of_shares)
    return encode_column(field, Share(drawn) if axis.of_shares else drawn, name, owner)
