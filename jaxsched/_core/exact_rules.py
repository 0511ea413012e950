"""What each operation does with the counts and rates that `exactly` keeps track of.

A rule gets the original operation and its operands, and returns its results.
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

from jaxsched._core.position import (
    EXACT_BELOW,
    Array,
    Position,
    as_decimal,
    carry,
    divide,
    select_position,
    to_float,
    unless_wrapped,
)

Original: TypeAlias = Callable[..., Any]


@dataclasses.dataclass
class Tracked:
    value: jax.Array  # the float that the formula sees


Operand: TypeAlias = Tracked | jax.Array


@dataclasses.dataclass
class Count(Tracked):
    locate: Callable[[], Position]  # put off, because most positions are never needed
    signed: bool = True  # whether it may be negative or infinite, which costs some checks

    @functools.cached_property
    def position(self) -> Position:
        return self.locate()


@dataclasses.dataclass
class Quotient(Tracked):
    dividend: Operand
    divisor: Operand


@dataclasses.dataclass
class Rate(Tracked):
    log: jax.Array


def plain(operand: Operand) -> jax.Array:
    return operand.value if isinstance(operand, Tracked) else operand


def settled(operand: Operand) -> Operand:
    """The operand with nothing put off, so that it can be used in a branch."""
    if isinstance(operand, Count):
        _ = operand.position
    return operand.value if isinstance(operand, Quotient) else operand


def _literal(operand: Operand) -> float | None:
    constant = not isinstance(operand, Tracked | jax.Array) and np.ndim(operand) == 0
    if not constant:
        return None
    number = np.asarray(operand)  # in float32, 1.1 is one number however it reached the trace
    return float(number) if float(number).is_integer() else float(as_decimal(number))


def _count(operand: Operand) -> Count:
    """Any number as a count. Cut toward 0, a small negative one keeps its digits in `rest`."""
    if isinstance(operand, Count):
        return operand
    number, literal = plain(operand), _literal(operand)
    if literal is not None:
        whole = math.trunc(literal) if abs(literal) < EXACT_BELOW else 0
        position = Position(np.asarray(whole, np.int32), np.asarray(literal - whole, _float()))
        return Count(number, lambda: position, signed=not 0 <= literal < math.inf)

    def locate() -> Position:
        if not _is_float(number):
            return Position.of(jnp.asarray(number))
        whole = jnp.where(jnp.abs(number) < float(EXACT_BELOW), number, 0).astype(jnp.int32)
        return Position(whole, number - to_float(whole))

    return Count(number, locate)


def _float() -> np.dtype:
    return jnp.result_type(float)


def _is_float(operand: Operand) -> bool:
    return jnp.issubdtype(jnp.result_type(plain(operand)), jnp.floating)


def _gap(later: Count, earlier: Count) -> jax.Array:
    """`later - earlier`. The integers are subtracted first, so its sign is exact."""
    one, other = later.position, earlier.position
    wholes = to_float(one.whole - other.whole)
    if later.signed or earlier.signed:
        rough = to_float(one.whole) - to_float(other.whole)
        wholes = jnp.where(jnp.abs(rough) < EXACT_BELOW / 2, wholes, rough)
    return wholes + (one.rest - other.rest)


def _negate(count: Count) -> Count:
    return Count(-count.value, lambda: jax.tree.map(operator.neg, count.position))


def _subtract(_: Original, left: Operand, right: Operand) -> Count:
    left, right = _count(left), _count(right)
    value = _gap(left, right)

    def locate() -> Position:
        exact = jax.tree.map(operator.sub, left.position, right.position)
        return unless_wrapped(exact, value) if left.signed or right.signed else exact

    return Count(value, locate)


def _add(original: Original, left: Operand, right: Operand) -> Count:
    one, other = _count(left), _count(right)
    if one.signed or other.signed:
        return _subtract(original, one, _negate(other))
    value = original(one, other)

    def locate() -> Position:
        return unless_wrapped(jax.tree.map(operator.add, one.position, other.position), value)

    return Count(value, locate, signed=False)


def _multiply(original: Original, left: Operand, right: Operand) -> Operand:
    value = original(left, right)
    if not all(isinstance(x, Count) or (_literal(x) or 0.5) % 1 == 0 for x in (left, right)):
        return value
    left, right = _count(left), _count(right)

    def locate() -> Position:
        one, other = left.position, right.position
        rest = to_float(one.whole) * other.rest + one.rest * to_float(other)
        return unless_wrapped(Position(one.whole * other.whole, rest), value)

    return Count(value, locate, left.signed or right.signed)


def _compare(original: Original, left: Operand, right: Operand) -> jax.Array:
    if 0 in (_literal(left), _literal(right)):  # a float has the sign of its position
        return original(left, right)
    one, other = _count(left), _count(right)
    gap = _gap(one, other)
    exact = original(gap, jnp.zeros_like(gap))
    may_be_infinite = one.signed or other.signed
    return jnp.where(jnp.isnan(gap), original(left, right), exact) if may_be_infinite else exact


def _extreme(original: Original, left: Operand, right: Operand, *, larger: bool) -> Count:
    one, other = _count(left), _count(right)

    def locate() -> Position:
        beaten = _gap(one, other) < 0 if larger else _gap(one, other) > 0
        return select_position(beaten | jnp.isnan(other.value), other.position, one.position)

    signed = (all if larger else any)((one.signed, other.signed))
    return Count(original(one, other), locate, signed)


def _divmod(dividend: Operand, divisor: Operand) -> list[Count]:
    dividend, divisor = _count(dividend), _count(divisor)
    cycles, offset = divide(carry(dividend.position), carry(divisor.position))
    return [
        Count(to_float(cycles), lambda: cycles, dividend.signed or divisor.signed),
        Count(to_float(offset), lambda: offset, divisor.signed),
    ]


def _floor(original: Original, number: Operand) -> Operand:
    if isinstance(number, Quotient):
        return _divmod(number.dividend, number.divisor)[0]
    count = _count(number)
    whole, rest = count.position
    position = carry(Position(whole, jnp.floor(rest)))
    return Count(to_float(position), lambda: position, count.signed)


def _ceil(original: Original, number: Operand) -> Operand:
    if isinstance(number, Quotient):
        return _negate(_divmod(_negate(_count(number.dividend)), number.divisor)[0])
    return _negate(_count(_floor(original, _negate(_count(number)))))


def _convert(original: Original, number: Operand) -> Operand:
    result, before = original(number), jnp.result_type(plain(number))
    literal: Any = _literal(number)
    if literal is not None and result.dtype == _float() and abs(literal) <= 2**24:
        return result.dtype.type(literal)  # still a literal to the other rules
    if result.dtype == _float() and jnp.issubdtype(before, jnp.integer):
        return dataclasses.replace(_count(number), value=result)
    if isinstance(number, Tracked) and result.dtype == before:
        return dataclasses.replace(number, value=result)
    if isinstance(number, Count | Quotient) and result.dtype in (jnp.int32, jnp.int64):
        floor = _count(_floor(original, number)).position
        usable = (number.value >= 0) & ~floor.is_large
        return jnp.where(usable, floor.whole.astype(result.dtype), result)
    return result


def _move(original: Original, *operands: Operand, adds: bool = False) -> Any:
    """An operation that selects, moves or sums numbers does the same to both parts."""
    values, floats = original(*operands), [x for x in operands if _is_float(x)]
    rates = all(isinstance(x, Rate) or (_literal(x) or 0) > 0 for x in floats)
    if rates and not (adds or isinstance(values, list)):
        return Rate(values, original(*(_log(x) if _is_float(x) else x for x in operands)))
    if not any(isinstance(operand, Count) for operand in floats):
        return values
    counts = [_count(x) if _is_float(x) else x for x in operands]

    def part(number: Operand, index: int) -> Array | Operand:
        if not isinstance(number, Count):
            return number
        half = number.position[index]
        return half + jnp.zeros_like(number.value, half.dtype)

    @functools.cache
    def locate() -> Position:
        wholes, rests = ([part(count, index) for count in counts] for index in (0, 1))
        position = Position(original(*wholes, as_integers=True), original(*rests))
        return unless_wrapped(position, values) if adds else position

    signed = any(isinstance(count, Count) and count.signed for count in counts)
    if not isinstance(values, list | tuple):
        return Count(values, locate, signed)
    items = zip(values, *locate(), strict=True)
    return [Count(v, functools.partial(Position, *parts), signed) for v, *parts in items]


def _log(number: Operand) -> jax.Array:
    return number.log if isinstance(number, Rate) else jnp.log(plain(number))


def _power(original: Original, base: Operand, exponent: Operand) -> jax.Array:
    """Near 1, the power comes from the logarithm. Elsewhere `0.5**2` is exactly 0.25."""
    if isinstance(base, Rate):
        log, near = base.log, jnp.abs(base.log) < 0.2
    elif isinstance(exponent, Count | Quotient) and _float() == jnp.float32:
        # Without a logarithm from the host, the float32 of 0.99999 is taken to mean 0.99999.
        above = plain(base) - 1
        typed = jax.lax.stop_gradient(jnp.round(above * 1e6) / 1e6 - above)
        near = (jnp.abs(above) < 0.01) & (jnp.abs(typed) <= jnp.where(above < 0, 2**-25, 2**-24))
        log = jnp.log1p(jnp.where(near, above + typed, 0))
    else:
        return original(base, exponent)
    from_log = jnp.exp(to_float(plain(exponent)) * jnp.where(near, log, 0))
    return jnp.where(near, from_log, original(jnp.where(near, 1, plain(base)), exponent))


def _search(original: Original, table: Operand, number: Operand) -> Any:
    if np.ndim(plain(number)) or not (_is_float(table) and _is_float(number)):
        return original(table, number)
    return original(_gap(_count(table), _count(number)), jnp.zeros_like(plain(number)))


def _as_count(original: Original, whole: Operand, rest: Operand, signed: bool = False) -> Any:
    (value,) = original(whole, rest)
    return [Count(value, lambda: Position(plain(whole), plain(rest)), signed)]


def _as_position(original: Original, number: Operand) -> Any:
    if not isinstance(number, Count):
        return original(number)
    return [jnp.broadcast_to(part, number.value.shape) for part in carry(number.position)]


def _of_counts(rule: Callable[..., Any]) -> Callable[..., Any]:
    """The rule if an operand is a count, and else the original."""

    def guarded(original: Original, *operands: Operand) -> Any:
        tracked = any(isinstance(operand, Count) for operand in operands)
        return rule(original, *operands) if tracked else original(*operands)

    return guarded


_MOVES = """broadcast_in_dim concatenate copy dynamic_slice gather pad pvary reshape reshard rev
    select_n slice split squeeze stack stop_gradient transpose unstack""".split()  # noqa: SIM905

FOR_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_MOVES, _move),
    **dict.fromkeys(("cumsum", "reduce_sum"), functools.partial(_move, adds=True)),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), _of_counts(_compare)),
    "add": _of_counts(_add),
    "sub": _of_counts(_subtract),
    "neg": _of_counts(lambda _, count: _negate(count)),
    "mul": _multiply,
    "div": _of_counts(lambda original, *both: Quotient(original(*both), *both)),
    "max": _of_counts(functools.partial(_extreme, larger=True)),
    "min": _of_counts(functools.partial(_extreme, larger=False)),
    "floor": _floor,
    "ceil": _ceil,
    "convert_element_type": _convert,
    "pow": _power,
    "log": lambda _, number: _log(number),
}

# By name, and by the numbers of arguments and results, which differentiation changes.
FOR_FUNCTIONS: dict[tuple[str, int, int] | None, Callable[..., Any]] = {
    ("as_count", 2, 1): _as_count,
    ("as_signed_count", 2, 1): functools.partial(_as_count, signed=True),
    ("as_position", 1, 2): _as_position,
    ("as_rate", 2, 1): lambda _, number, log: [Rate(plain(number), plain(log))],
    ("rounded", 1, 1): lambda _, number: [plain(number)],
    ("divmod", 2, 2): _of_counts(lambda _, *both: _divmod(*both)),
    ("floor_divide", 2, 1): _of_counts(lambda _, *both: _divmod(*both)[:1]),
    ("remainder", 2, 1): _of_counts(lambda _, *both: _divmod(*both)[1:]),
    ("searchsorted", 2, 1): _of_counts(_search),
}
