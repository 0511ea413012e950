"""What each operation does with the counts and rates that `exactly` keeps track of.

A rule gets the original operation and its operands, and returns its results. The original operation
works on the floats alone, so a rule falls back to it where there is nothing to keep exact.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from jaxsched._core.arrays import Array, as_decimal
from jaxsched._core.exact.positions import (
    EXACT_BELOW,
    Position,
    carry,
    divide,
    select_position,
    to_float,
    unless_overflowed,
)

# By default a TPU's `exp` is off by up to 116 units in the last place, and its `expm1` by 1,772.
MOST_ACCURATE = lax.AccuracyMode.HIGHEST
APPROXIMATED = (lax.exp_p, lax.expm1_p, lax.log_p, lax.log1p_p)  # these ask for `MOST_ACCURATE`

Original: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[..., Any]


@dataclasses.dataclass
class Tracked:
    """A float that the formula sees, together with what is known more precisely about it."""

    value: jax.Array


Operand: TypeAlias = Tracked | jax.Array


@dataclasses.dataclass
class TrackedCount(Tracked):
    """A step or a count, with its exact position."""

    find_position: Callable[[], Position]  # lazy, because most positions are never needed
    signed: bool = True  # whether it may be negative or infinite; if not, rules skip some checks

    @functools.cached_property
    def position(self) -> Position:
        return self.find_position()


@dataclasses.dataclass
class TrackedQuotient(Tracked):
    """A division that keeps its operands, so that a later `floor` or `ceil` can be exact."""

    dividend: Operand
    divisor: Operand


@dataclasses.dataclass
class TrackedRate(Tracked):
    """A factor, with the logarithm from which its large powers are computed."""

    log: jax.Array


def untracked(operand: Operand) -> jax.Array:
    return operand.value if isinstance(operand, Tracked) else operand


def for_use_in_a_branch(operand: Operand) -> Operand:
    """Compute the lazy position now, so that no tracer is created inside a branch and leaks."""
    if isinstance(operand, TrackedCount):
        _ = operand.position
    return operand.value if isinstance(operand, TrackedQuotient) else operand


def _literal(operand: Operand) -> float | None:
    """The value of a scalar constant in the formula's text, and None for anything else."""
    constant = not isinstance(operand, Tracked | jax.Array) and np.ndim(operand) == 0
    if not constant:
        return None
    # A constant may reach the trace as a Python float or as a float32. Read both as the decimal.
    number = np.asarray(operand)
    return float(number) if float(number).is_integer() else float(as_decimal(number))


def _count(operand: Operand) -> TrackedCount:
    """Any number as a count.

    The whole part is truncated toward 0. Flooring would store -1e-9 as -1 + 0.999..., and lose it.
    """
    if isinstance(operand, TrackedCount):
        return operand
    number, literal = untracked(operand), _literal(operand)
    if literal is not None:
        whole = math.trunc(literal) if abs(literal) < EXACT_BELOW else 0
        position = Position(
            np.asarray(whole, np.int32), np.asarray(literal - whole, _working_dtype())
        )
        return TrackedCount(number, lambda: position, signed=not 0 <= literal < math.inf)

    def find_position() -> Position:
        if not _is_float(number):
            return Position.of(jnp.asarray(number))
        whole = jnp.where(jnp.abs(number) < float(EXACT_BELOW), number, 0).astype(jnp.int32)
        return Position(whole, number - to_float(whole))

    return TrackedCount(number, find_position)


def _working_dtype() -> np.dtype:
    return jnp.result_type(float)


def _is_float(operand: Operand) -> bool:
    return jnp.issubdtype(jnp.result_type(untracked(operand)), jnp.floating)


def _difference(later: TrackedCount, earlier: TrackedCount) -> jax.Array:
    """`later - earlier`. The integers are subtracted first, so its sign is exact."""
    one, other = later.position, earlier.position
    wholes = to_float(one.whole - other.whole)
    if later.signed or earlier.signed:
        # With opposite signs the int32 difference can overflow. Use floats for large differences.
        in_floats = to_float(one.whole) - to_float(other.whole)
        wholes = jnp.where(jnp.abs(in_floats) < EXACT_BELOW / 2, wholes, in_floats)
    return wholes + (one.rest - other.rest)


def _negate(count: TrackedCount) -> TrackedCount:
    return TrackedCount(-count.value, lambda: jax.tree.map(operator.neg, count.position))


def _subtract(_: Original, left: Operand, right: Operand) -> TrackedCount:
    left, right = _count(left), _count(right)
    value = _difference(left, right)

    def find_position() -> Position:
        exact = jax.tree.map(operator.sub, left.position, right.position)
        return unless_overflowed(exact, value) if left.signed or right.signed else exact

    return TrackedCount(value, find_position)


def _add(original: Original, left: Operand, right: Operand) -> TrackedCount:
    one, other = _count(left), _count(right)
    if one.signed or other.signed:
        return _subtract(original, one, _negate(other))
    value = original(one, other)

    def find_position() -> Position:
        return unless_overflowed(jax.tree.map(operator.add, one.position, other.position), value)

    return TrackedCount(value, find_position, signed=False)


def _multiply(original: Original, left: Operand, right: Operand) -> Operand:
    """The product is a count if each factor is a count or a whole constant other than 0."""

    def is_count_like(factor: Operand) -> bool:
        literal = _literal(factor)
        return isinstance(factor, TrackedCount) or bool(literal and literal % 1 == 0)

    value = original(left, right)
    if not (is_count_like(left) and is_count_like(right)):
        return value
    left, right = _count(left), _count(right)

    def find_position() -> Position:
        one, other = left.position, right.position
        rest = to_float(one.whole) * other.rest + one.rest * to_float(other)
        return unless_overflowed(Position(one.whole * other.whole, rest), value)

    return TrackedCount(value, find_position, left.signed or right.signed)


def _compare(original: Original, left: Operand, right: Operand) -> jax.Array:
    if 0 in (_literal(left), _literal(right)):  # rounding never changes the sign
        return original(left, right)
    one, other = _count(left), _count(right)
    difference = _difference(one, other)
    exact = original(difference, jnp.zeros_like(difference))
    if not (one.signed or other.signed):
        return exact
    return jnp.where(jnp.isnan(difference), original(left, right), exact)  # inf - inf is NaN


def _max_or_min(original: Original, left: Operand, right: Operand, *, larger: bool) -> TrackedCount:
    one, other = _count(left), _count(right)

    def find_position() -> Position:
        other_wins = _difference(one, other) < 0 if larger else _difference(one, other) > 0
        return select_position(other_wins | jnp.isnan(other.value), other.position, one.position)

    signed = (all if larger else any)((one.signed, other.signed))
    return TrackedCount(original(one, other), find_position, signed)


def _divmod(dividend: Operand, divisor: Operand) -> list[TrackedCount]:
    dividend, divisor = _count(dividend), _count(divisor)
    cycles, offset = divide(carry(dividend.position), carry(divisor.position))
    return [
        TrackedCount(to_float(cycles), lambda: cycles, dividend.signed or divisor.signed),
        TrackedCount(to_float(offset), lambda: offset, divisor.signed),
    ]


def _floor(original: Original, number: Operand) -> Operand:
    if isinstance(number, TrackedQuotient):
        return _divmod(number.dividend, number.divisor)[0]
    count = _count(number)
    whole, rest = count.position
    position = carry(Position(whole, jnp.floor(rest)))
    return TrackedCount(to_float(position), lambda: position, count.signed)


def _ceil(original: Original, number: Operand) -> Operand:
    if isinstance(number, TrackedQuotient):
        return _negate(_divmod(_negate(_count(number.dividend)), number.divisor)[0])
    return _negate(_count(_floor(original, _negate(_count(number)))))


def _convert(original: Original, number: Operand) -> Operand:
    """A cast. An integer becomes a count, and a count becomes its exact integer part."""
    result, before = original(number), jnp.result_type(untracked(number))
    literal: Any = _literal(number)
    if literal is not None and result.dtype == _working_dtype() and abs(literal) <= 2**24:
        return result.dtype.type(literal)  # so that `_literal` still recognises it
    if result.dtype == _working_dtype() and jnp.issubdtype(before, jnp.integer):
        return dataclasses.replace(_count(number), value=result)
    if isinstance(number, Tracked) and result.dtype == before:
        return dataclasses.replace(number, value=result)
    if isinstance(number, TrackedCount | TrackedQuotient) and result.dtype in (
        jnp.int32,
        jnp.int64,
    ):
        floor = _count(_floor(original, number)).position
        usable = (number.value >= 0) & ~floor.is_large
        return jnp.where(usable, floor.whole.astype(result.dtype), result)
    return result


def move(original: Original, *operands: Operand, adds: bool = False) -> Any:
    """The rule for operations that select, rearrange or (with `adds`) sum numbers.

    The same operation is applied to the logarithms of rates, or to both parts of positions.
    Operands that are not floats, such as indices and conditions, are passed on as they are.
    """
    values, floats = original(*operands), [x for x in operands if _is_float(x)]
    all_rates = all(isinstance(x, TrackedRate) or (_literal(x) or 0) > 0 for x in floats)
    if all_rates and not (adds or isinstance(values, list)):
        return TrackedRate(values, original(*(_log(x) if _is_float(x) else x for x in operands)))
    if not any(isinstance(operand, TrackedCount) for operand in floats):
        return values
    counts = [_count(x) if _is_float(x) else x for x in operands]

    def part(number: Operand, index: int) -> Array | Operand:
        if not isinstance(number, TrackedCount):
            return number
        whole_or_rest = number.position[index]
        # Adding zeros gives the part the shape and the sharding of the float.
        return whole_or_rest + jnp.zeros_like(number.value, whole_or_rest.dtype)

    @functools.cache
    def find_position() -> Position:
        wholes, rests = ([part(count, index) for count in counts] for index in (0, 1))
        position = Position(original(*wholes, as_integers=True), original(*rests))
        return unless_overflowed(position, values) if adds else position

    signed = any(isinstance(count, TrackedCount) and count.signed for count in counts)
    if not isinstance(values, list | tuple):
        return TrackedCount(values, find_position, signed)
    items = zip(values, *find_position(), strict=True)
    return [TrackedCount(v, functools.partial(Position, *parts), signed) for v, *parts in items]


def _log(number: Operand) -> jax.Array:
    if isinstance(number, TrackedRate):
        return number.log
    return lax.log(untracked(number), accuracy=MOST_ACCURATE)


def _power(original: Original, base: Operand, exponent: Operand) -> jax.Array:
    """For a base near 1, compute the power from the logarithm, as the base has too few digits.

    Other bases use the ordinary power, so that `0.5**2` is exactly 0.25.
    """
    if isinstance(base, TrackedRate):
        log, near = base.log, jnp.abs(base.log) < 0.2
    elif isinstance(exponent, TrackedCount | TrackedQuotient) and _working_dtype() == jnp.float32:
        # The base is not declared as a `Rate`, so it has no precise logarithm. If it is the float32
        # of a number with six decimals, such as 0.99999, assume that this number was meant.
        excess = untracked(base) - 1
        correction = lax.stop_gradient(jnp.round(excess * 1e6) / 1e6 - excess)
        rounding_error = jnp.where(excess < 0, 2**-25, 2**-24)
        near = (jnp.abs(excess) < 0.01) & (jnp.abs(correction) <= rounding_error)
        log = lax.log1p(jnp.where(near, excess + correction, 0), accuracy=MOST_ACCURATE)
    else:
        return original(base, exponent)
    scaled_log = to_float(untracked(exponent)) * jnp.where(near, log, 0)
    from_log = lax.exp(scaled_log, accuracy=MOST_ACCURATE)
    return jnp.where(near, from_log, original(jnp.where(near, 1, untracked(base)), exponent))


def _search(original: Original, table: Operand, number: Operand) -> Any:
    """`searchsorted` for one number: search for 0 among the exact differences."""
    if np.ndim(untracked(number)) or not (_is_float(table) and _is_float(number)):
        return original(table, number)
    return original(_difference(_count(table), _count(number)), jnp.zeros_like(untracked(number)))


def _as_count(original: Original, whole: Operand, rest: Operand, signed: bool = False) -> Any:
    (value,) = original(whole, rest)
    return [TrackedCount(value, lambda: Position(untracked(whole), untracked(rest)), signed)]


def _as_position(original: Original, number: Operand) -> Any:
    if not isinstance(number, TrackedCount):
        return original(number)
    return [jnp.broadcast_to(part, number.value.shape) for part in carry(number.position)]


def _for_counts(rule: Rule) -> Rule:
    """Apply the rule only if an operand is a count."""

    def guarded(original: Original, *operands: Operand) -> Any:
        any_count = any(isinstance(operand, TrackedCount) for operand in operands)
        return rule(original, *operands) if any_count else original(*operands)

    return guarded


_MOVES = (
    lax.broadcast_in_dim_p,
    lax.concatenate_p,
    lax.copy_p,
    lax.dynamic_slice_p,
    lax.gather_p,
    lax.pad_p,
    lax.reshape_p,
    lax.rev_p,
    lax.select_n_p,
    lax.slice_p,
    lax.split_p,
    lax.squeeze_p,
    lax.stop_gradient_p,
    lax.transpose_p,
)
_COMPARISONS = (lax.lt_p, lax.le_p, lax.gt_p, lax.ge_p, lax.eq_p, lax.ne_p)

FOR_PRIMITIVES: dict[Primitive, Rule] = {
    **dict.fromkeys(_MOVES, move),
    **dict.fromkeys((lax.cumsum_p, lax.reduce_sum_p), functools.partial(move, adds=True)),
    **dict.fromkeys(_COMPARISONS, _for_counts(_compare)),
    lax.add_p: _for_counts(_add),
    lax.sub_p: _for_counts(_subtract),
    lax.neg_p: _for_counts(lambda _, count: _negate(count)),
    lax.mul_p: _multiply,
    lax.div_p: _for_counts(lambda original, *both: TrackedQuotient(original(*both), *both)),
    lax.max_p: _for_counts(functools.partial(_max_or_min, larger=True)),
    lax.min_p: _for_counts(functools.partial(_max_or_min, larger=False)),
    lax.floor_p: _floor,
    lax.ceil_p: _ceil,
    lax.convert_element_type_p: _convert,
    lax.pow_p: _power,
    lax.log_p: lambda _, number: _log(number),
}

# For jitted functions, by their name and their numbers of arguments and results.
FOR_FUNCTIONS: dict[tuple[str, int, int], Rule] = {
    ("as_count", 2, 1): _as_count,
    ("as_signed_count", 2, 1): functools.partial(_as_count, signed=True),
    ("as_position", 1, 2): _as_position,
    ("as_rate", 2, 1): lambda _, number, log: [TrackedRate(untracked(number), untracked(log))],
    ("as_plain_float", 1, 1): lambda _, number: [untracked(number)],
    ("divmod", 2, 2): _for_counts(lambda _, *both: _divmod(*both)),
    ("floor_divide", 2, 1): _for_counts(lambda _, *both: _divmod(*both)[:1]),
    ("remainder", 2, 1): _for_counts(lambda _, *both: _divmod(*both)[1:]),
    ("searchsorted", 2, 1): _for_counts(_search),
}
