"""Fields that may be given as a `Share` of another field, and working out their numbers."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core.arrays import (
    Array,
    as_decimal,
    immutable,
    is_real,
    is_traced,
    numpy_for,
    with_gradient_of,
)
from jaxsched._core.errors import BadValue
from jaxsched._core.exact.positions import EXACT_BELOW, Position, select_position, to_float
from jaxsched._core.fields.kinds import FieldValue, Kind, Leaves, Wrapper
from jaxsched._core.fields.numbers import LIKE_A_RATIO, Real, Steps
from jaxsched._core.shares import Share, read_share

_Tree = TypeVar("_Tree")
_Result = TypeVar("_Result")

_MILLION = 1_000_000


class NumberOrShare(NamedTuple):
    """The leaves of a field that may be a share.

    Formulas always use `number`. For a share, `rescale` updates it whenever the base changes.
    """

    number: Leaves
    is_share: Array  # 0 or 1. A bool would fail when users map arithmetic over all leaves.
    fraction: Array


@dataclasses.dataclass(frozen=True)
class Shareable(Wrapper):
    """A number, or a share of the field `base`. Both have the same leaves, and so one trace."""

    base: str

    @property
    def takes(self) -> str:  # type: ignore[override]
        return f"{self.inner.takes}, or a percentage of {self.base} such as '5%'"

    def accept(self, given: FieldValue) -> FieldValue:
        share = read_share(given)
        if isinstance(share, str):
            reason = (
                f"is not a number or a percentage of {self.base}: write it like 5, or like '5%'."
            )
            raise BadValue(given, reason, error=TypeError)
        if not isinstance(share, Share):
            return self._suggesting_shares(self.inner.accept, given)
        try:
            return Share(Real().accept(share.fraction))
        except BadValue as fault:
            raise BadValue(given, fault.reason, error=fault.error) from None

    def encode(self, value: FieldValue) -> NumberOrShare:
        if isinstance(value, Share):
            return _number_or_share(self.inner.encode(0), True, Real().encode(value.fraction))
        return _number_or_share(self.inner.encode(value), False, Real().encode(0))

    def column(self, values: FieldValue) -> NumberOrShare:
        if isinstance(values, Share):
            fractions = Real().column(values.fraction)
            return _number_or_share(self.inner.column(np.zeros(len(fractions))), True, fractions)
        if not is_real(values) and any(isinstance(value, str | Share) for value in values):
            return super().column(values)
        numbers = self._suggesting_shares(self.inner.column, values)
        return _number_or_share(numbers, False, np.zeros(len(values)))

    def decode(self, leaves: NumberOrShare) -> FieldValue:
        flags = leaves.is_share
        if is_traced(leaves) or np.asarray(flags).dtype != np.int32 or not np.any(flags):
            return self.inner.decode(leaves.number)
        shares = np.vectorize(Share, otypes=[object])(as_decimal(leaves.fraction))
        return immutable(
            np.where(flags, shares, np.asarray(self.inner.decode(leaves.number), object))
        )

    def _suggesting_shares(self, check: Callable[[FieldValue], _Result], given: object) -> _Result:
        """Run the check. If it refuses a count such as 0.05, add "5%" to its advice."""
        try:
            return check(given)
        except BadValue as fault:
            if fault.reason == LIKE_A_RATIO:
                fault.reason = LIKE_A_RATIO.replace(
                    "give", f"write {Share(fault.value)!r}, or give"
                )
            raise


def _number_or_share(number: Leaves, is_share: bool, fraction: Array) -> NumberOrShare:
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
        aligned = jax.tree.map(lambda leaf: leaf[..., None], base) if is_list else base
        if isinstance(aligned, Position):
            number: Leaves = _share_of_count(part.fraction, aligned)
        else:
            number = _share_of_value(part.fraction, aligned)
        xp = numpy_for((part, number))
        merged = jax.tree.map(
            lambda *two: xp.where(part.is_share == 1, *two)[()], number, part.number
        )
        return part._replace(number=merged)

    return _map_shares(update, leaves)


def without_shares(tree: _Tree) -> _Tree:
    """The same schedules with each share's number in its place."""
    if not any(is_traced(part.is_share) or np.any(part.is_share) for part in _shares_in(tree)):
        return tree
    return _map_shares(
        lambda x: _number_or_share(x.number, False, np.zeros(np.shape(x.fraction))[()]), tree
    )


def without_derived(tree: _Tree) -> _Tree:
    """The tree with the number of each share set to 0, for comparing schedules.

    That number follows from the fraction and the base, and a trace may round it differently.
    """

    def clear(part: NumberOrShare) -> NumberOrShare:
        if is_traced(part) or getattr(part.is_share, "dtype", None) != np.int32:
            return part
        flags = np.asarray(part.is_share)
        return part._replace(number=jax.tree.map(lambda x: np.where(flags, 0, x), part.number))

    return _map_shares(clear, tree)


def _is_shareable(part: object) -> bool:
    return isinstance(part, NumberOrShare)


def _shares_in(tree: object) -> list[NumberOrShare]:
    return list(filter(_is_shareable, jax.tree.leaves(tree, is_leaf=_is_shareable)))


def _map_shares(change: Callable[[NumberOrShare], NumberOrShare], tree: _Tree) -> _Tree:
    return jax.tree.map(lambda x: change(x) if _is_shareable(x) else x, tree, is_leaf=_is_shareable)


def _share_of_value(fraction: Array, value: Array) -> Array:
    if is_traced((fraction, value)):
        return to_float(fraction) * to_float(value)
    product = np.asarray(as_decimal(fraction) * as_decimal(value))
    if product.ndim:
        return product
    # Round to 15 digits, so that 10% of 0.002 reads as 0.0002 and not 0.00020000000000000004.
    return np.asarray(float(f"{product:.15g}"))


def _share_of_count(fraction: Array, total: Position) -> Position:
    def nearest(product: Array) -> Array:
        # A half rounds upward, even where floats make 14.5% of 100 come out as 14.4999...
        return numpy_for(product).floor(product * (1 + 1e-15) + 0.5)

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
    """`round(fraction * total)` in a trace, equal to what float64 gives on the host.

    A float32 product would be up to 64 steps off at 1e9, and round some halves the wrong way. So
    the fraction is taken in millionths, and the float estimate is corrected in integers.
    """
    exact = fraction * _MILLION
    millionths = jnp.round(exact)
    finer = jnp.where(jnp.abs(exact - millionths) <= exact * 2**-23, 0, exact - millionths)
    guess = (to_float(total.whole) * millionths / _MILLION).astype(jnp.int32)
    # Both products overflow int32, but their small difference comes out right.
    excess = total.whole * millionths.astype(jnp.int32) - guess * _MILLION
    excess += (to_float(total.whole) * finer + total.rest * exact).astype(jnp.int32)
    return guess + (excess + _MILLION // 2) // _MILLION
