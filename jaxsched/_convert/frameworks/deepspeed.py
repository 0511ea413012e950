"""DeepSpeed: the `scheduler` block of its config.

Its warmups start at iteration -1, so the update at step `s` has the rate of iteration `s - 1`.
"""

from collections.abc import Callable, Sequence

from jaxsched._catalogue import ByEpoch, ByExamples, Constant, Join, LogRamp, Ramp, Shift
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.frameworks.torch import CLASSES as TORCH_CLASSES
from jaxsched._convert.frameworks.torch import torch_schedule
from jaxsched._convert.sections import Section, scheduler_section, surroundings
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import inverse_time
from jaxsched._core import BadValue, Schedule

_RANGE_TEST_STEPS = 2**30  # the range test climbs without end, but a `Ramp` needs a length
_NO_BLOCK = "without a scheduler block, the schedule is the training script's own"


def from_deepspeed(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    section = scheduler_section(sections, "type")
    settings = Settings(section.with_subsections("params"), conversion)
    optimizer = Settings(surroundings(sections, section), conversion)
    name = settings.required("type", read.one_of([*_CLASSES, *TORCH_CLASSES]), _NO_BLOCK)
    if name in TORCH_CLASSES:  # DeepSpeed also takes PyTorch's classes, and steps them each update
        schedule = torch_schedule(section, optimizer)
        conversion.count_as_one_use("type")  # it was read here and by `torch_schedule`
        return schedule
    settings.ignore("params", "lr", "total_num_steps")
    settings.refuse_resumed("last_batch_iteration", -1)
    schedule = _CLASSES[name](settings, optimizer)
    settings.refuse_unread(strict=settings.sections[1:])  # `params`, if it is there
    return schedule


def _warmup_lr(settings: Settings, optimizer: Settings) -> Schedule:
    peak = settings.optional("warmup_max_lr", read.number)
    if peak is None:
        peak = optimizer.required("lr", read.number)
    return Shift(_warmup(settings, settings.get("warmup_min_lr", read.number, 0), peak), steps=-1)


def _warmup_decay_lr(settings: Settings, optimizer: Settings) -> Schedule:
    floor = settings.get("warmup_min_lr", read.number, 0)
    if settings.is_null("warmup_max_lr"):  # here only null, and no absent key, selects `lr`
        peak = optimizer.required("lr", read.number)
    else:
        peak = settings.get("warmup_max_lr", read.number, 1e-3)
    decay = Ramp(init_value=peak, end_value=floor, steps=_decay_steps(settings))
    phases = Join([_warmup(settings, floor, peak), decay], boundaries=[_warmup_steps(settings)])
    return Shift(phases, steps=-1)


def _warmup_cosine_lr(settings: Settings, optimizer: Settings) -> Schedule:
    """`WarmupCosineLR`, whose first update has a rate of 0.

    Its warmup lags by a step, like the others. Its cosine adds 1 to the iteration, so does not lag.
    """
    peak = optimizer.required("lr", read.number)
    warmup = _warmup(settings, peak * settings.get("warmup_min_ratio", read.number, 0), peak)
    floor = peak * settings.get("cos_min_ratio", read.number, 1e-4)
    decay = Ramp(init_value=peak, end_value=floor, steps=_decay_steps(settings), curve="cosine")
    phases = [Constant(0), warmup, Shift(decay, steps=1)]
    return Join(phases, boundaries=[1, 1 + _warmup_steps(settings)])


def _one_cycle(settings: Settings, optimizer: Settings) -> Schedule:
    settings.ignore("cycle_momentum", "cycle_min_mom", "cycle_max_mom", "decay_mom_rate")
    low, high = (settings.required(f"cycle_{end}_lr", read.number) for end in ("min", "max"))
    up = settings.get("cycle_first_step_size", read.positive_count, 2000)
    down = settings.optional("cycle_second_step_size", read.count)
    down = up if down is None else down
    stairs_up = settings.get("cycle_first_stair_count", read.count, 0)
    stairs_down = settings.optional("cycle_second_stair_count", read.count)
    stairs_down = stairs_up if stairs_down is None else stairs_down
    if stairs_up or stairs_down:
        settings.warn(
            f"cycle_{'first' if stairs_up else 'second'}_stair_count",
            "makes stairs, as in DeepSpeed 0.20. Older versions ignore it and draw a line: for"
            " that, pass 0 for both stair counts.",
        )
    rate = settings.get("decay_lr_rate", read.number, 0)
    size = settings.get("decay_step_size", read.number, 0)
    phases = [
        _stairs(low, high, up, stairs_up, offset=0),
        _stairs(high, low, down, stairs_down if down else 0, offset=down - 1),
        inverse_time(low, size / rate) if rate and size else Constant(low),
    ]
    return Join(phases, boundaries=[up, up + down])


def _stairs(start: float, end: float, steps: int, stairs: int, offset: int) -> Schedule:
    """A line from `start` to `end`, drawn in `stairs` equal jumps unless that is 0.

    The number of jumps made by a step is `(step * stairs + offset) // steps`.
    """
    line = Ramp(init_value=start, end_value=end, steps=stairs or steps)
    if not stairs:
        return line
    by_stair = Shift(ByEpoch(line, steps_per_epoch=steps), steps=offset)
    return ByExamples(by_stair, batch_sizes=[stairs])


def _range_test(settings: Settings, optimizer: Settings) -> Schedule:
    low = settings.get("lr_range_test_min_lr", read.number, 1e-3)
    size = settings.get("lr_range_test_step_size", read.positive_count, 2000)
    rate = settings.get("lr_range_test_step_rate", read.number, 1)
    line = Ramp(
        init_value=low, end_value=low * (1 + rate * _RANGE_TEST_STEPS), steps=_RANGE_TEST_STEPS
    )
    staircase = settings.get("lr_range_test_staircase", read.flag, False)
    return ByEpoch(line, steps_per_epoch=size, staircase=staircase)


def _warmup(settings: Settings, start: float, peak: float) -> Schedule:
    """The warmup as a function of DeepSpeed's iteration, which the caller shifts by a step."""
    steps = _warmup_steps(settings)
    if settings.get("warmup_type", _warmup_type, "log") == "linear":
        return Ramp(init_value=start, end_value=peak, steps=steps)
    return LogRamp(init_value=start, end_value=peak, steps=steps - 1)


def _warmup_type(given: object) -> str:
    if given not in ("log", "linear"):
        raise BadValue(given, "is not exactly 'log' or 'linear'; DeepSpeed would take it as 'log'.")
    return str(given)


def _warmup_steps(settings: Settings) -> int:
    """DeepSpeed lengthens a warmup of 0 or 1 steps to 2."""
    return max(settings.get("warmup_num_steps", read.count, 1000), 2)


def _decay_steps(settings: Settings) -> int:
    total = settings.required("total_num_steps", read.positive_count)
    return max(total - _warmup_steps(settings), 0)


_CLASSES: dict[str, Callable[[Settings, Settings], Schedule]] = {
    "WarmupLR": _warmup_lr,
    "WarmupDecayLR": _warmup_decay_lr,
    "WarmupCosineLR": _warmup_cosine_lr,
    "OneCycle": _one_cycle,
    "LRRangeTest": _range_test,
}
