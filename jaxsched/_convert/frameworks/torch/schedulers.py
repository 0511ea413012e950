"""PyTorch's schedulers that hold no other scheduler.

Here a step is one call of `scheduler.step()`. `stepping.py` converts those calls to updates.
"""

from collections.abc import Callable

from jaxsched._catalogue import (
    Constant,
    CosineRestarts,
    Cyclic,
    ExponentialDecay,
    OneCycle,
    Piecewise,
    Ramp,
    Shift,
    ThreeStage,
    WarmupPolynomial,
)
from jaxsched._convert import readers as read
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import cosine_wave, drops, with_first_value
from jaxsched._core import Curve, Schedule

_MOMENTUM = ("cycle_momentum", "base_momentum", "max_momentum")
_STRATEGIES: dict[str, Curve] = {"cos": "cosine", "linear": "linear"}


def total_iters(settings: Settings) -> int:
    """The length of a `ConstantLR`, `LinearLR` or `PolynomialLR`. With 0, its first rate holds."""
    return settings.get("total_iters", read.count, 5)


def _step(settings: Settings, lr: float) -> Schedule:
    return ExponentialDecay(
        peak_value=lr,
        decay_steps=settings.required("step_size", read.positive_count),
        decay_rate=settings.get("gamma", read.number, 0.1),
        staircase=True,
    )


def _multi_step(settings: Settings, lr: float) -> Schedule:
    milestones = settings.required("milestones", read.list_of(read.count))
    return drops(lr, settings.get("gamma", read.number, 0.1), sorted(milestones))


def constant(settings: Settings, lr: float, steps: int) -> Schedule:
    """`ConstantLR`, which scales the rate by `factor` for the first `steps`."""
    first = lr * settings.get("factor", read.fraction, 1 / 3)
    return (
        Piecewise(init_value=first, boundaries=[steps], values=[lr]) if steps else Constant(first)
    )


def linear(settings: Settings, lr: float, steps: int) -> Schedule:
    """`LinearLR`, whose factor goes from `start_factor` to `end_factor` in `steps`."""
    first = lr * settings.get("start_factor", read.fraction, 1 / 3)
    last = lr * settings.get("end_factor", read.fraction, 1)
    return Ramp(init_value=first, end_value=last, steps=steps) if steps else Constant(first)


def _exponential(settings: Settings, lr: float) -> Schedule:
    gamma = settings.required("gamma", read.number)
    return ExponentialDecay(peak_value=lr, decay_steps=1, decay_rate=gamma)


def polynomial(settings: Settings, lr: float, steps: int) -> Schedule:
    """`PolynomialLR`, which decays to 0 in `steps`."""
    power = settings.get("power", read.number, 1)
    if not (power and steps):
        return Constant(lr)
    return WarmupPolynomial(peak_value=lr, total_steps=steps, power=power)


def _cosine(settings: Settings, lr: float) -> Schedule:
    floor = settings.get("eta_min", read.number, 0)
    return cosine_wave(lr, floor, settings.required("T_max", read.positive_count))


def _warm_restarts(settings: Settings, lr: float) -> Schedule:
    return CosineRestarts(
        peak_value=lr,
        period_steps=settings.required("T_0", read.positive_count),
        period_growth=settings.get("T_mult", read.positive_count, 1),
        end_value=settings.get("eta_min", read.number, 0),
    )


def _cyclic(settings: Settings) -> Schedule:
    settings.ignore("scale_mode", "gamma", *_MOMENTUM)
    settings.refuse_if_set("scale_fn", "is a function, which convert cannot read.")
    low, high = settings.required("base_lr", read.number), settings.required("max_lr", read.number)
    up = settings.get("step_size_up", read.positive_length, 2000)
    down = settings.optional("step_size_down", read.length)
    mode = settings.get(
        "mode", read.one_of(["triangular", "triangular2", "exp_range"]), "triangular"
    )
    cyclic = Cyclic(
        init_value=low,
        peak_value=high,
        up_steps=up,
        down_steps=up if down is None else down,
        peak_decay=0.5 if mode == "triangular2" else 1,
    )
    if mode != "exp_range":
        return cyclic
    gamma = settings.get("gamma", read.number, 1)
    return low + (cyclic - low) * ExponentialDecay(peak_value=1, decay_steps=1, decay_rate=gamma)


def one_cycle(settings: Settings) -> Schedule:
    """`OneCycleLR`, which reaches its final rate on the last step, and not after it."""
    settings.ignore("epochs", "steps_per_epoch", *_MOMENTUM)
    peak, total = settings.required("max_lr", read.number), _one_cycle_length(settings)
    first = peak / settings.get("div_factor", read.positive, 25)
    final = first / settings.get("final_div_factor", read.positive, 1e4)
    curve = _STRATEGIES[settings.get("anneal_strategy", read.one_of(_STRATEGIES), "cos")]
    peak_step = settings.get("pct_start", read.fraction, 0.3) * total - 1  # need not be whole
    last_step = total - 1
    three_phase = settings.get("three_phase", read.flag, False)
    if not three_phase and 1 <= peak_step < last_step:
        return OneCycle(
            peak_value=peak,
            total_steps=last_step,
            warmup_steps=peak_step,
            init_value=first,
            end_value=final,
            curve=curve,
        )
    # `OneCycle` cannot express the other cases, so list the step and the rate at each phase's end.
    knots = [(peak_step, peak), (2 * peak_step, first)] if three_phase else [(peak_step, peak)]
    if peak_step < 0:  # the earlier phases are over before step 0
        knots = knots[-1:]
    if knots[-1][0] < last_step:
        knots.append((last_step, final))
    # With a tiny `pct_start` a knot can lie as shifted as step -2, but a boundary of `Piecewise`
    # must be 1 or more. So build the cycle three steps late, and shift it back.
    delay = 0 if peak_step >= 1 else 3
    steps, values = [step + delay for step, _ in knots], [value for _, value in knots]
    cycle = Piecewise(init_value=first, boundaries=steps, values=values, curve=curve)
    if not delay:
        return cycle
    shifted = Shift(cycle, steps=delay)
    # If the peak lies between the steps 0 and 1, step 0 is still the start of the warmup.
    return with_first_value(first, shifted) if peak_step > 0 else shifted


def _one_cycle_length(settings: Settings) -> int:
    if not settings.is_set("total_steps") and settings.is_set("epochs"):
        epochs = settings.required("epochs", read.positive_count)
        return epochs * settings.required("steps_per_epoch", read.positive_count)
    return settings.required("total_steps", read.positive_count)


def _transformer(settings: Settings) -> Schedule:
    """`TransformerLRScheduler`, which is not part of PyTorch but is often used with it."""
    stages = ThreeStage(
        peak_value=settings.required("peak_lr", read.number),
        warmup_steps=settings.required("warmup_steps", read.count),
        decay_steps=settings.required("decay_steps", read.count),
        decay_rate=settings.required("final_lr_scale", read.positive),
        end_value=settings.required("final_lr", read.number),
    )
    return with_first_value(settings.required("init_lr", read.number), stages)


# These multiply the rate that they find in the optimizer, and so can be chained.
FACTORS: dict[str, Callable[[Settings, float], Schedule]] = {
    "StepLR": _step,
    "MultiStepLR": _multi_step,
    "ConstantLR": lambda settings, lr: constant(settings, lr, total_iters(settings)),
    "LinearLR": lambda settings, lr: linear(settings, lr, total_iters(settings)),
    "ExponentialLR": _exponential,
    "PolynomialLR": lambda settings, lr: polynomial(settings, lr, total_iters(settings)),
    "CosineAnnealingLR": _cosine,
}
# These take their peak from the optimizer's `lr`.
FROM_BASE_RATE = FACTORS | {"CosineAnnealingWarmRestarts": _warm_restarts}
# These ignore the optimizer's `lr`, because their rates are among their own arguments.
WITH_OWN_RATES: dict[str, Callable[[Settings], Schedule]] = {
    "CyclicLR": _cyclic,
    "OneCycleLR": one_cycle,
    "TransformerLRScheduler": _transformer,
}
