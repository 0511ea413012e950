"""Causes of a mismatch in which the run had another schedule: one field differed, or the scale.

A field is fitted by a search over its values, and not by its gradient. A boundary has no gradient,
and a schedule with other numbers needs no new compilation, so each try is cheap.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from jaxsched._core import (
    BoundField,
    Choice,
    Flag,
    Real,
    Schedule,
    Steps,
    field_names,
    innermost,
    nested_fields,
    resolve,
)
from jaxsched._report.findings import Cause
from jaxsched._report.logged_rates import LoggedRates

_MOST_NUMBERS = 64  # the fields of a schedule with more numbers than this are not fitted
_SAMPLE_SIZE = 512  # a field is fitted on about twice as many rates, and then tested on all
_FIRST_CANDIDATES = 24
_NEARBY_CANDIDATES = 13
_LATER_CANDIDATES = 9
_MOST_ROUNDS = 12  # each narrows the range to a quarter
# Near the best candidate, the error hardly falls by more than so many times its rise around it.
_MOST_FALL_PER_RISE = 2
_MOST_DIGITS = 8
# A value is given as it is if one that differs by the first fraction no longer fits, and as a rough
# one if that takes the second. Otherwise the log shows only that it was larger or smaller.
_SHARP, _ROUGH = 0.002, 0.1


def scaling(schedule: Schedule, logged: LoggedRates) -> Iterator[Cause]:
    """A factor on the whole schedule that gives all the rates, if there is one."""
    around = logged.around(schedule)
    if not (logged.rates.any() and np.isfinite(around).all() and around.any(axis=1).all()):
        return
    factors = around @ logged.rates / np.sum(around**2, axis=1)  # least squares, for each shift
    best = factors[np.abs(factors[:, None] * around - logged.rates).sum(axis=1).argmin()]

    def cause(factor: float, is_exact: bool) -> Cause:
        return Cause(
            f"The rate was scaled by {factor:g}: look for another peak, a group's multiplier,"
            " or scaling by the batch size or the devices.",
            is_exact,
        )

    roundings = _roundings(best)
    if exact := [it for it in roundings if logged.fits_exactly(schedule, factor=it)]:
        yield cause(exact[0], True)
    elif close := [
        it for it in roundings if logged.fits_closely(schedule, factor=it, instead_of=schedule)
    ]:
        yield cause(close[0], False)


@dataclasses.dataclass(frozen=True)
class _Number:
    """A number in a schedule: a field's value, or the item at `index` if that is a list."""

    schedule: Schedule
    place: BoundField
    index: int | None = None

    @property
    def value(self) -> float:
        """The number now. An absent one counts as 0."""
        return (self.place.value if self.index is None else self.place.value[self.index]) or 0

    @property
    def is_count(self) -> bool:
        return isinstance(innermost(self.place.field.kind), Steps)

    @property
    def name(self) -> str:
        return _name(self.schedule, self.place) + ("" if self.index is None else f"[{self.index}]")

    def set_to(self, value: float) -> Schedule | None:
        if self.index is None:
            return _replaced(self.schedule, self.place, value)
        items = self.place.value
        new_items = [*items[: self.index], value, *items[self.index + 1 :]]
        return _replaced(self.schedule, self.place, new_items)


def _name(schedule: Schedule, place: BoundField) -> str:
    """The field's name as `replace` takes it: with its path, if another field has the same name."""
    is_unique = field_names(schedule).count(place.field.name) == 1
    return place.field.name if is_unique else "__".join(place.path)


def _replaced(schedule: Schedule, place: BoundField, value: object) -> Schedule | None:
    """The schedule with this value in the field, or None if the schedule refuses the value."""
    try:
        return schedule.replace(**{"__".join(place.path): value})
    except (TypeError, ValueError):
        return None


def field_causes(schedule: Schedule, logged: LoggedRates) -> Iterator[Cause]:
    """Each field that gives all the rates if it alone has another value."""
    numbers = []
    # Values are read with the shares worked out. They are set in `schedule` itself, so that a
    # share follows its base as it would have in the run.
    for place in nested_fields(resolve(schedule)):
        kind = innermost(place.field.kind)
        if isinstance(kind, Choice | Flag):
            yield from _other_options(schedule, logged, place, kind)
        elif isinstance(kind, Real):
            indices = range(len(place.value)) if isinstance(place.value, tuple) else [None]
            numbers += [_Number(schedule, place, index) for index in indices]
    if len(numbers) > _MOST_NUMBERS:
        return
    missed = logged.misses(schedule)
    sample = logged[np.union1d(_thinned(np.arange(len(logged))), _thinned(missed))]
    for number in numbers:
        if cause := _other_number(number, logged, sample):
            yield cause


def _thinned(indices: np.ndarray) -> np.ndarray:
    return indices[:: math.ceil(len(indices) / _SAMPLE_SIZE)]


def _other_options(
    schedule: Schedule, logged: LoggedRates, place: BoundField, kind: Choice | Flag
) -> Iterator[Cause]:
    for option in kind.options:
        if option != place.value and (changed := _replaced(schedule, place, option)):
            is_exact = logged.fits_exactly(changed)
            if is_exact or logged.fits_closely(changed, instead_of=schedule):
                yield _cause(f"{_name(schedule, place)}={option!r}", is_exact)


def _cause(setting: str, is_exact: bool) -> Cause:
    if is_exact:
        return Cause(f"One field explains every rate: the run had {setting}.", True)
    return Cause(f"One field comes close to every rate: the run may have had {setting}.", False)


def _other_number(number: _Number, logged: LoggedRates, sample: LoggedRates) -> Cause | None:
    """The value with the fewest digits that gives all the rates, if there is one."""

    def fits_exactly(value: float) -> bool:
        changed = number.set_to(value)
        return bool(changed and sample.fits_exactly(changed) and logged.fits_exactly(changed))

    def fits_closely(value: float) -> bool:
        changed = number.set_to(value)
        return bool(changed and logged.fits_closely(changed, instead_of=number.schedule))

    best = _best_value(number, sample)
    if not (changed := number.set_to(best)) or len(sample.misses(changed)) > len(sample) / 2:
        return None
    for fits in (fits_exactly, fits_closely):
        for value in filter(fits, [0, *_roundings(best)]):
            is_exact = fits is fits_exactly
            return _cause(_setting(number, value, fits, is_exact), is_exact)
    return None


def _roundings(value: float) -> list[float]:
    """The value with one significant digit, then with two, and so on."""
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, _MOST_DIGITS + 1))
    return list(dict.fromkeys(rounded))


def _setting(number: _Number, value: float, fits: Callable[[float], bool], is_exact: bool) -> str:
    """Words such as `warmup_steps=300`, which claim no more than the log shows."""

    def others_fit(fraction: float) -> bool:
        distance = fraction * (value or number.value)
        distance = math.ceil(distance) if number.is_count else distance
        return fits(value - distance) or fits(value + distance)

    if others_fit(_ROUGH):
        return f"a {'larger' if value > number.value else 'smaller'} {number.name}"
    is_sharp = is_exact and not others_fit(_SHARP)
    text = f"{value:.0f}" if number.is_count else f"{value:.8g}"
    return f"{'' if is_sharp and float(text) == value else 'roughly '}{number.name}={text}"


def _best_value(number: _Number, logged: LoggedRates) -> float:
    """The value with the least error. A wide grid is narrowed around its best point."""

    @functools.cache  # each grid has several points in common with the one before
    def error(value: float) -> float:
        changed = number.set_to(value)
        return float(logged.summed_error(changed)) if changed else math.inf

    tolerated = np.sum(logged.tolerance / logged.precision)
    candidates = _first_candidates(number, logged)
    for _ in range(_MOST_ROUNDS):
        errors = np.array([error(value) for value in candidates])
        (tied,) = np.nonzero(errors == errors.min())
        best = candidates[tied[len(tied) // 2]]
        # The next grid spans the neighbours of the first and of the last of the tied values. A log
        # that ends on a plateau ties all long runs, and the true length may lie just below them.
        neighbours = np.add.outer(tied[[0, -1]], [-1, 1])
        rise = errors[max(tied[0] - 2, 0) : tied[-1] + 3].max() - errors.min()
        is_hopeless = errors.min() - _MOST_FALL_PER_RISE * rise > tolerated
        if is_hopeless or len(tied) == len(candidates):
            break
        low, high = candidates.take(neighbours, mode="clip").T
        candidates = np.union1d(np.linspace(low, high, _LATER_CANDIDATES), best)
    return float(best)


def _first_candidates(number: _Number, logged: LoggedRates) -> np.ndarray:
    """0, values near the number's own, and values at every scale that it may have had."""
    if number.is_count:
        low, high = 1.0, 100 * max(logged.steps[-1], number.value, 1)
    else:
        scale = abs(number.value) or np.abs(logged.rates).max()
        low, high = scale / 1000, scale * 1000
    nearby = number.value * 2 ** np.linspace(-1, 1, _NEARBY_CANDIDATES)
    return np.unique([0, *nearby, *np.geomspace(low, high, _FIRST_CANDIDATES)])
