"""Fields given as a share of another: a warmup of "5%" of the run, a floor of "10%" of the peak."""

import dataclasses
import decimal
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.errors import BadValue, brief
from jaxsched._core.kinds import (
    Kind,
    Leaves,
    Wrapper,
    is_traced,
    numpy_for,
    plain,
    with_gradient_of,
)
from jaxsched._core.numbers import LIKE_A_RATIO, Real, Steps, is_real
from jaxsched._core.position import (
    EXACT_BELOW,
    Array,
    Number,
    Position,
    as_decimal,
    select_position,
    to_float,
)

_Tree = TypeVar("_Tree")

_PERCENTAGE = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s?%\s*", re.IGNORECASE)
_MILLION = 1_000_000


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, repr=False)
class Share:
    """A field as a share of `total_steps` or `peak_value`, which follows when that one changes.

    `"5%"` is short for `Share(0.05)`. A count is rounded to the nearest whole step, a half upward.

    The gradient ignores that rounding.

    Args:
        fraction: a number, 0 or more, which may be traced.

    >>> schedule = js.WarmupCosine(peak_value=1, warmup_steps=js.Share(0.05), total_steps=1000)
    >>> schedule.warmup_steps, schedule.warmup_steps.fraction
    ('5%', 0.05)
    """

    fraction: Number

    def __post_init__(self) -> None:
        if not is_real(self.fraction):
            raise TypeError(
                f"Share: fraction={brief(self.fraction)} is not a number: write Share(0.05), or"
                " just '5%'."
            )
        if not (is_traced(self.fraction) or np.ndim(self.fraction)):
            object.__setattr__(self, "fraction", as_decimal(self.fraction).item())

    def __str__(self) -> str:
        if not isinstance(self.fraction, float):
            return f"100 * {self.fraction}%"
        return f"{decimal.Decimal(repr(self.fraction + 0.0)).scaleb(2).normalize():f}%"

    def __repr__(self) -> str:
        known = isinstance(self.fraction, float)
        return repr(str(self)) if known else f"Share({self.fraction!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Share, (self.fraction,)  # pickles name this module and class

    def tree_flatten(self) -> tuple[tuple[Number], None]:
        return (self.fraction,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Number]) -> "Share":
        share = object.__new__(cls)
        vars(share)["fraction"] = leaves[0]
        return share


def read_share(given: Any) -> Any:
    """A percentage as a `Share`. Anything else is left as it is."""
    match = isinstance(given, str) and _PERCENTAGE.fullmatch(given)
    return Share(float(decimal.Decimal(match[1]).scaleb(-2))) if match else given


def shares_as_text(value: Any) -> Any:
    """A field's value as files and tables hold it."""
    if isinstance(value, tuple):
        return tuple(map(shares_as_text, value))
    return str(value) if isinstance(value, Share) else value


class NumberOrShare(NamedTuple):
    """`number` is always what formulas use. For a share, `rescale` keeps it up to date."""

    number: Leaves
    is_share: Array  # 0 or 1, as int32: mapping arithmetic over the leaves would fail on a bool
    fraction: Array


@dataclasses.dataclass(frozen=True)
class Shareable(Wrapper):
    """A number, or a share of the field `base`. Both have the same leaves, and so one trace."""

    base: str

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"{self.inner.takes}, or a share of {self.base} such as '5%'"

    def accept(self, given: Any) -> Any:
        share = read_share(given)
        if isinstance(share, str):
            reason = f"is not a number or a share of {self.base}: write it like 5, or like '5%'."
            raise BadValue(given, reason, error=TypeError)
        if not isinstance(share, Share):
            return self._suggesting_shares(self.inner.accept, given)
        try:
            return Share(Real().accept(share.fraction))
        except BadValue as fault:
            raise BadValue(given, fault.reason, error=fault.error) from None

    def encode(self, value: Any) -> NumberOrShare:
        if isinstance(value, Share):
            return _paired(self.inner.encode(0), True, Real().encode(value.fraction))
        return _paired(self.inner.encode(value), False, Real().encode(0))

    def column(self, values: Any) -> NumberOrShare:
        if isinstance(values, Share):
            fractions = Real().column(values.fraction)
            return _paired(self.inner.column(np.zeros(len(fractions))), True, fractions)
        if not is_real(values) and any(isinstance(value, str | Share) for value in values):
            return super().column(values)
        numbers = self._suggesting_shares(self.inner.column, values)
        return _paired(numbers, False, np.zeros(len(values)))

    def decode(self, leaves: NumberOrShare) -> Any:
        flags = leaves.is_share
        if is_traced(leaves) or np.asarray(flags).dtype != np.int32 or not np.any(flags):
            return self.inner.decode(leaves.number)
        shares = np.vectorize(Share, otypes=[object])(as_decimal(leaves.fraction))
        return plain(np.where(flags, shares, np.asarray(self.inner.decode(leaves.number), object)))

    def _suggesting_shares(self, check: Callable[[Any], Any], given: Any) -> Any:
        try:
            return check(given)
        except BadValue as fault:
            if fault.reason == LIKE_A_RATIO:
                fault.reason = LIKE_A_RATIO.replace(
                    "give", f"write {Share(fault.value)!r}, or give"
                )
            raise


def _paired(number: Leaves, is_share: bool, fraction: Array) -> NumberOrShare:
    return NumberOrShare(number, np.full(np.shape(fraction), is_share, np.int32)[()], fraction)


def base_of(name: str, kind: Kind, kinds: dict[str, Kind]) -> str | None:
    """The field among `kinds` that this one may be a share of."""
    if type(kind) is Steps and name != "total_steps":
        return "total_steps" if type(kinds.get("total_steps")) is Steps else None
    if type(kind) is Real and name in ("init_value", "end_value", "min_value"):
        return "peak_value" if type(kinds.get("peak_value")) is Real else None
    return None


def rescale(leaves: Leaves, base: Position | Array) -> Leaves:
    """A field's leaves with the numbers of its shares worked out from `base`."""

    def update(part: NumberOrShare) -> NumberOrShare:
        if not is_traced(part.is_share) and not np.any(part.is_share):
            return part
        is_list = np.ndim(part.fraction) > np.ndim(jax.tree.leaves(base)[0])
        whole = jax.tree.map(lambda leaf: leaf[..., None], base) if is_list else base
        if isinstance(whole, Position):
            number: Leaves = _share_of_count(part.fraction, whole)
        else:
            number = _share_of_value(part.fraction, whole)
        xp = numpy_for((part, number))
        both = jax.tree.map(
            lambda *two: xp.where(part.is_share == 1, *two)[()], number, part.number
        )
        return part._replace(number=both)

    return _map_shares(update, leaves)


def without_shares(tree: _Tree) -> _Tree:
    """The same schedules with each share's number in its place."""
    if not any(is_traced(part.is_share) or np.any(part.is_share) for part in _shares_in(tree)):
        return tree
    return _map_shares(lambda x: _paired(x.number, False, np.zeros(np.shape(x.fraction))[()]), tree)


def without_derived(tree: _Tree) -> _Tree:
    """For comparing: a share's number says nothing new, and a trace may round it differently."""

    def clear(part: NumberOrShare) -> NumberOrShare:
        if is_traced(part) or getattr(part.is_share, "dtype", None) != np.int32:
            return part
        flags = np.asarray(part.is_share)
        return part._replace(number=jax.tree.map(lambda x: np.where(flags, 0, x), part.number))

    return _map_shares(clear, tree)


def _is_shareable(part: Any) -> bool:
    return isinstance(part, NumberOrShare)


def _shares_in(tree: Any) -> list[NumberOrShare]:
    return list(filter(_is_shareable, jax.tree.leaves(tree, is_leaf=_is_shareable)))


def _map_shares(change: Callable[[NumberOrShare], NumberOrShare], tree: _Tree) -> _Tree:
    return jax.tree.map(lambda x: change(x) if _is_shareable(x) else x, tree, is_leaf=_is_shareable)


def _share_of_value(fraction: Array, value: Array) -> Array:
    if is_traced((fraction, value)):
        return to_float(fraction) * to_float(value)
    product = np.asarray(as_decimal(fraction) * as_decimal(value))
    if product.ndim:
        return product
    return np.asarray(float(f"{product:.15g}"))  # 10% of 0.002 is not 0.00020000000000000004


def _share_of_count(fraction: Array, total: Position) -> Position:
    def nearest(product: Array) -> Array:
        return numpy_for(product).floor(product * (1 + 1e-15) + 0.5)  # 14.5% of 100 is 14.4999...

    if not is_traced((fraction, total)):
        return Position.on_host(nearest(as_decimal(fraction) * Steps().decode(total)))
    product = to_float(fraction) * to_float(total)
    count = Position.of(to_float(nearest(jax.lax.stop_gradient(product))))
    if product.dtype == jnp.float32:
        fits = (product < 0.999 * EXACT_BELOW) & ~total.is_large & (fraction < 1000)
        count = select_position(
            fits, Position.of(_nearest_in_integers(to_float(fraction), total)), count
        )
    return count._replace(rest=with_gradient_of(product, count.rest))


def _nearest_in_integers(fraction: jax.Array, total: Position) -> jax.Array:
    """The step that the host would find. Float32 is 64 steps off at 1e9, and misjudges halves."""
    exact = fraction * _MILLION
    millionths = jnp.round(exact)
    finer = jnp.where(jnp.abs(exact - millionths) <= exact * 2**-23, 0, exact - millionths)
    guess = (to_float(total.whole) * millionths / _MILLION).astype(jnp.int32)
    # Both products overflow int32, but their small difference comes out right.
    excess = total.whole * millionths.astype(jnp.int32) - guess * _MILLION
    excess += (to_float(total.whole) * finer + total.rest * exact).astype(jnp.int32)
    return guess + (excess + _MILLION // 2) // _MILLION
