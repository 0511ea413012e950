"""optax's schedule constructors, with the same arguments, returning catalogue schedules.

Unlike the rest of jaxsched, this module falls back silently where optax does:

- `transition_steps <= 0` or `decay_rate=0` gives the first value for ever.
- `transition_begin < 0` counts as 0, and surplus boundaries of `join_schedules` are ignored.
- `peak_value=0` in `warmup_cosine_decay_schedule` gives 0 after the warmup, whatever the end value.

Any number and `staircase` may be traced. A trace cannot raise, so these settings give NaN there: a
cosine or onecycle length that is not positive, `pct_start` and `pct_final` out of order, and a
negative scale, divisor or rate. Tracing has three limits:

- The boundaries in `boundaries_and_scales` are dict keys, which cannot be traced: use `Piecewise`.
- With x64 off, a traced onecycle finds its turning points in float32, and can turn a step later
  than optax. With the default fractions they agree for every length up to 100,000.
- A schedule with negative values that is returned from a trace gives the right values, but loading
  its saved form can be refused. To save it, build it outside the trace.

>>> from jaxsched.compat import optax as schedules
>>> schedules.warmup_cosine_decay_schedule(0, 3e-4, warmup_steps=100, decay_steps=1000)
WarmupCosine(peak_value=0.0003, total_steps=1000, warmup_steps=100)
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from jaxsched._catalogue import (
    Clip,
    Constant,
    ExponentialDecay,
    Join,
    OneCycle,
    Piecewise,
    Ramp,
    Shift,
    WarmupConstant,
    WarmupCosine,
    WarmupCosinePower,
    WarmupPolynomial,
)
from jaxsched._core import (
    BadValue,
    Number,
    PositiveValue,
    Schedule,
    ScheduleLike,
    SignedCount,
    SignedValue,
    Value,
    is_traced,
    suggest,
)
from jaxsched.compat._traceable import (
    check_argument,
    checked,
    choose,
    constant_if,
    exceeds,
    held_until,
    known,
    required,
    whole_steps,
    with_any_sign,
)

__all__ = [
    "constant_schedule",
    "cosine_decay_schedule",
    "cosine_onecycle_schedule",
    "exponential_decay",
    "join_schedules",
    "linear_onecycle_schedule",
    "linear_schedule",
    "piecewise_constant_schedule",
    "piecewise_interpolate_schedule",
    "polynomial_schedule",
    "sgdr_schedule",
    "warmup_constant_schedule",
    "warmup_cosine_decay_schedule",
    "warmup_exponential_decay_schedule",
]


@checked
def constant_schedule(value: SignedValue) -> Schedule:
    """`value` at every step.

    Args:
        value: any finite number.
    """
    return Constant(value)


@checked
def linear_schedule(
    init_value: SignedValue,
    end_value: SignedValue,
    transition_steps: SignedCount,
    transition_begin: SignedCount = 0,
) -> Schedule:
    """`polynomial_schedule` with a power of 1: a line from `init_value` to `end_value`.

    Args:
        init_value: the value at step 0.
        end_value: the value at which it arrives.
        transition_steps: the length of the change.
        transition_begin: the steps to wait before the change.
    """
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


@checked
def polynomial_schedule(
    init_value: SignedValue,
    end_value: SignedValue,
    power: Value,
    transition_steps: SignedCount,
    transition_begin: SignedCount = 0,
) -> Schedule:
    """`end_value + (init_value - end_value) * (1 - p)**power`.

    `p` goes from 0 to 1 over the `transition_steps` after `transition_begin`. If `transition_steps`
    is not positive, `init_value` holds for ever.

    Args:
        init_value: the value at step 0.
        end_value: the value at which it arrives.
        power: 1 is a line.
        transition_steps: the length of the change.
        transition_begin: the steps to wait before the change.
    """
    disabled = transition_steps <= 0
    steps = choose(disabled, 1, transition_steps)
    transition: Schedule
    if known(power == 1):
        transition = Ramp(init_value=init_value, end_value=end_value, steps=steps)
    else:
        shape = partial(WarmupPolynomial, total_steps=steps, power=power)
        transition = with_any_sign(shape, peak_value=init_value, end_value=end_value)
    return constant_if(disabled, init_value, held_until(transition_begin, init_value, transition))


@checked
def exponential_decay(
    init_value: SignedValue,
    transition_steps: SignedCount,
    decay_rate: Value,
    transition_begin: SignedCount = 0,
    staircase: bool = False,
    end_value: SignedValue | None = None,
) -> Schedule:
    """A factor of `decay_rate` every `transition_steps` after `transition_begin`.

    `end_value` is a floor if the rate is below 1, and otherwise a ceiling. If `transition_steps`
    is not positive or the rate is 0, `init_value` holds for ever.

    Args:
        init_value: the value at step 0.
        transition_steps: the steps in which the value changes by `decay_rate`.
        decay_rate: the factor, such as 0.5.
        transition_begin: the steps to wait before the change.
        staircase: whether the value changes only every `transition_steps`.
        end_value: a bound on the decay, or None.
    """
    no_steps, falls = transition_steps <= 0, decay_rate < 1
    shape = partial(
        ExponentialDecay,
        decay_steps=choose(no_steps, 1, transition_steps),
        decay_rate=decay_rate,
        staircase=staircase,
    )
    decay: Schedule
    if end_value is not None and known(falls & (end_value >= 0) & (end_value <= init_value)):
        decay, end_value = shape(peak_value=init_value, min_value=end_value), None
    elif known(init_value >= 0):
        decay = shape(peak_value=init_value)
    else:  # negative, or traced and so perhaps negative: the class would clamp that to 0
        decay = init_value * shape(peak_value=1)
    decay = held_until(transition_begin, init_value, decay)
    if end_value is not None:
        floor, ceiling = choose(falls, end_value, None), choose(falls, None, end_value)
        decay = Clip(decay, min_value=floor, max_value=ceiling)
    return constant_if(no_steps | (decay_rate == 0), init_value, decay)


@checked
def cosine_decay_schedule(
    init_value: SignedValue,
    decay_steps: SignedCount,
    alpha: SignedValue = 0.0,
    exponent: Value = 1.0,
) -> Schedule:
    """Half a cosine, to the power `exponent`, from `init_value` to `alpha * init_value`.

    Args:
        init_value: the value at step 0.
        decay_steps: the length of the whole schedule.
        alpha: the last value, as a ratio of the first.
        exponent: 1 is a plain cosine.
    """
    start = required(
        decay_steps > 0,
        init_value,
        f"cosine_decay_schedule requires positive decay_steps, got {decay_steps=}: give 1 or more.",
    )
    end = alpha * init_value
    if known(exponent == 1):
        return Ramp(init_value=start, end_value=end, steps=decay_steps, curve="cosine")
    shape = partial(WarmupCosinePower, total_steps=decay_steps, power=exponent)
    return with_any_sign(shape, peak_value=start, end_value=end)


@checked
def piecewise_constant_schedule(
    init_value: SignedValue, boundaries_and_scales: Mapping[SignedCount, Value] | None = None
) -> Schedule:
    """`init_value` times the scales of all the boundaries that the step has reached.

    Args:
        init_value: the value at step 0.
        boundaries_and_scales: `{step: factor}`.
    """
    return _piecewise_from_scales(
        "piecewise_constant_schedule", "step", init_value, boundaries_and_scales
    )


@checked
def piecewise_interpolate_schedule(
    interpolate_type: str,
    init_value: SignedValue,
    boundaries_and_scales: Mapping[SignedCount, Value] | None = None,
) -> Schedule:
    """The values of `piecewise_constant_schedule`, joined by `"linear"` or `"cosine"` curves.

    Args:
        interpolate_type: "linear" or "cosine".
        init_value: the value at step 0.
        boundaries_and_scales: `{step: factor}`.
    """
    caller, curves = "piecewise_interpolate_schedule", ("linear", "cosine")
    if interpolate_type not in curves:
        reason = f"is not an option. {suggest(interpolate_type, curves)}"
        raise BadValue(interpolate_type, reason).about(caller, "interpolate_type")
    return _piecewise_from_scales(caller, interpolate_type, init_value, boundaries_and_scales)


@checked
def linear_onecycle_schedule(
    transition_steps: SignedCount,
    peak_value: SignedValue,
    pct_start: Value = 0.3,
    pct_final: Value = 0.85,
    div_factor: PositiveValue = 25.0,
    final_div_factor: PositiveValue = 10000.0,
) -> Schedule:
    """Three lines: up to the peak, back to the first value, and on to that / `final_div_factor`.

    They end at the fractions `pct_start`, `pct_final` and 1 of `transition_steps`, rounded down.

    Args:
        transition_steps: the length of the whole cycle.
        peak_value: the highest value.
        pct_start: the fraction of the steps at which it peaks.
        pct_final: the fraction at which it is back at the first value.
        div_factor: the peak over the first value.
        final_div_factor: the first value over the last.
    """
    fractions = {"pct_start": pct_start, "pct_final": pct_final}
    start, peak, end = _onecycle_values(
        "linear", transition_steps, fractions, peak_value, div_factor, final_div_factor
    )
    turns = [whole_steps(transition_steps, fraction) for fraction in fractions.values()]
    return Piecewise(
        init_value=start,
        boundaries=[*turns, transition_steps],
        values=[peak, start, end],
        curve="linear",
    )


@checked
def cosine_onecycle_schedule(
    transition_steps: SignedCount,
    peak_value: SignedValue,
    pct_start: Value = 0.3,
    div_factor: PositiveValue = 25.0,
    final_div_factor: PositiveValue = 10000.0,
) -> Schedule:
    """Two cosines: up to the peak, and down to the first value / `final_div_factor`.

    They end at the fractions `pct_start` and 1 of `transition_steps`, rounded down.

    Args:
        transition_steps: the length of the whole cycle.
        peak_value: the highest value.
        pct_start: the fraction of the steps at which it peaks.
        div_factor: the peak over the first value.
        final_div_factor: the first value over the last.
    """
    fractions = {"pct_start": pct_start}
    start, peak, end = _onecycle_values(
        "cosine", transition_steps, fractions, peak_value, div_factor, final_div_factor
    )
    shape = partial(
        OneCycle,
        warmup_steps=whole_steps(transition_steps, pct_start),
        total_steps=whole_steps(transition_steps),
    )
    return with_any_sign(shape, init_value=start, peak_value=peak, end_value=end)


@checked
def warmup_constant_schedule(
    init_value: SignedValue, peak_value: SignedValue, warmup_steps: SignedCount
) -> Schedule:
    """A line from `init_value` to `peak_value`, which then holds.

    With `warmup_steps=0` it is the peak from the start, whereas optax stays at `init_value`.

    Args:
        init_value: the value at step 0.
        peak_value: the highest value.
        warmup_steps: the length of the warmup.
    """
    shape = partial(WarmupConstant, warmup_steps=choose(warmup_steps < 0, 0, warmup_steps))
    return with_any_sign(shape, init_value=init_value, peak_value=peak_value)


@checked
def warmup_cosine_decay_schedule(
    init_value: SignedValue,
    peak_value: SignedValue,
    warmup_steps: SignedCount,
    decay_steps: SignedCount,
    end_value: SignedValue = 0.0,
    exponent: Value = 1.0,
) -> Schedule:
    """A linear warmup, then half a cosine to the power `exponent`. `decay_steps` includes both.

    As in optax, a peak of 0 stays at 0 whatever `end_value` is.

    Args:
        init_value: the value at step 0.
        peak_value: the highest value.
        warmup_steps: the length of the warmup.
        decay_steps: the length of the whole schedule.
        end_value: the value at which it arrives.
        exponent: 1 is a plain cosine.
    """
    peak = required(
        exceeds(decay_steps, warmup_steps),
        peak_value,
        f"warmup_cosine_decay_schedule: {decay_steps=} leaves no decay after {warmup_steps=}."
        " It includes the warmup: give the length of the whole run.",
    )
    if known(warmup_steps < 0):
        length = decay_steps - warmup_steps
        decay = warmup_cosine_decay_schedule(0, peak, 0, length, end_value, exponent)
        return Shift(decay, steps=-warmup_steps)
    cosine = WarmupCosine if known(exponent == 1) else partial(WarmupCosinePower, power=exponent)
    shape = partial(cosine, warmup_steps=warmup_steps, total_steps=decay_steps)
    end = choose(peak_value == 0, 0, end_value)
    return with_any_sign(shape, init_value=init_value, peak_value=peak, end_value=end)


@checked
def warmup_exponential_decay_schedule(
    init_value: SignedValue,
    peak_value: SignedValue,
    warmup_steps: SignedCount,
    transition_steps: SignedCount,
    decay_rate: Value,
    transition_begin: SignedCount = 0,
    staircase: bool = False,
    end_value: SignedValue | None = None,
) -> Schedule:
    """A linear warmup, then `exponential_decay` from the peak. `end_value` bounds only that.

    Args:
        init_value: the value at step 0.
        peak_value: the highest value.
        warmup_steps: the length of the warmup.
        transition_steps: the steps in which the value changes by `decay_rate`.
        decay_rate: the factor, such as 0.5.
        transition_begin: the steps to wait before the change.
        staircase: whether the value changes only every `transition_steps`.
        end_value: a bound on the decay, or None.
    """
    decay = exponential_decay(
        peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )
    if isinstance(decay, ExponentialDecay) and known((init_value >= 0) & (warmup_steps >= 0)):
        return decay.replace(init_value=init_value, warmup_steps=warmup_steps)
    warmup = warmup_constant_schedule(init_value, peak_value, warmup_steps)
    return join_schedules([warmup, decay], [warmup_steps])


@checked
def sgdr_schedule(cosine_kwargs: Iterable[Mapping[str, SignedValue]]) -> Schedule:
    """One `warmup_cosine_decay_schedule(**kwargs)` after another, each for its `decay_steps`.

    Args:
        cosine_kwargs: the arguments of each cycle.
    """
    cycles, lengths = [], []
    for kwargs in cosine_kwargs:
        cycles.append(warmup_cosine_decay_schedule(**kwargs))
        lengths.append(
            check_argument(SignedCount, kwargs["decay_steps"], "sgdr_schedule", "decay_steps")
        )
    if not cycles:
        raise ValueError("sgdr_schedule: cosine_kwargs is empty: give at least one cycle.")
    if not is_traced(lengths):
        return join_schedules(cycles, itertools.accumulate(lengths))
    # A sum of traced lengths could overflow int32 or be rounded. Nested joins avoid the sum,
    # because each counts from the start of its own first cycle.
    later = cycles.pop()
    for cycle, length in reversed(list(zip(cycles, lengths, strict=False))):
        later = join_schedules([cycle, later], [length])
    return later


@checked
def join_schedules(
    schedules: Iterable[ScheduleLike], boundaries: Iterable[SignedCount]
) -> Schedule:
    """`schedules[i + 1]` takes over at `boundaries[i]`, and counts its own steps from there.

    A boundary with no schedule left to start has no effect.

    Args:
        schedules: schedules, or functions of the step.
        boundaries: the steps at which the next one takes over.
    """
    phases, starts = list(schedules), []
    for index, given in zip(range(1, len(phases)), boundaries, strict=False):
        start = check_argument(SignedCount, given, "join_schedules", f"boundaries[{index - 1}]")
        if known(start < 0):  # this schedule is already `-start` steps in at step 0
            phases[index], start = Shift(phases[index], steps=-start), 0
        starts.append(start)
    return Join(phases, boundaries=starts)


def _piecewise_from_scales(
    caller: str, curve: Any, init_value: Number, scales: Mapping[SignedCount, Value] | None
) -> Schedule:
    """A `Piecewise` whose values are `init_value` times the running product of the scales."""
    if not scales:
        return Constant(init_value)
    if not isinstance(scales, Mapping):
        reason = "is not a dict: give {step: scale}."
        raise BadValue(scales, reason, error=TypeError).about(caller, "boundaries_and_scales")
    steps, values, value = [], [], init_value
    for step in sorted(scales):
        steps.append(check_argument(SignedCount, step, caller, "boundary"))
        scale = check_argument(Value, scales[step], caller, f"boundaries_and_scales[{step}]")
        value = value * choose(scale >= 0, scale, math.nan)  # only a tracer can be negative here
        values.append(value)
    # `Piecewise` takes no negative boundary. So delay all of them, and shift the result back.
    delay = max(0, -steps[0])
    boundaries = [step + delay for step in steps]
    piecewise = Piecewise(init_value=init_value, boundaries=boundaries, values=values, curve=curve)
    return Shift(piecewise, steps=delay) if delay else piecewise


def _onecycle_values(
    curve: str,
    steps: Number,
    fractions: dict[str, Number],
    peak: Number,
    divisor: Number,
    final_divisor: Number,
) -> tuple[Number, Number, Number]:
    """Check a onecycle's settings, and return its first, its highest and its last value."""
    caller = f"{curve}_onecycle_schedule"
    error = f"{caller}: transition_steps={steps} leaves no {curve} onecycle: give 1 or more."
    peak = required(steps > 0, peak, error)
    listed = ", ".join(f"{name}={fraction}" for name, fraction in fractions.items())
    error = f"{caller}: {listed} is out of order: keep 0 <= {' <= '.join(fractions)} <= 1."
    for earlier, later in itertools.pairwise([0, *fractions.values(), 1]):
        peak = required(earlier <= later, peak, error)
    peak = choose((divisor > 0) & (final_divisor > 0), peak, math.nan)
    return peak / divisor, peak, peak / divisor / final_divisor
