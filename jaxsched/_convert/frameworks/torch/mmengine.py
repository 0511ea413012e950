"""mmengine's `param_scheduler`, a list of schedulers that are called its members here.

Each member changes the rate that it finds in the optimizer, from its `begin` to its `end`. The
members have PyTorch's names, but differ in two ways. They count epochs unless `by_epoch` is false,
and most reach their last value one step before `end`. An iteration is one micro-batch.
"""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Sequence

from jaxsched._catalogue import ByEpoch, Constant, ExponentialDecay, Join
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.frameworks.torch.schedulers import constant, linear, polynomial
from jaxsched._convert.sections import Section, is_section
from jaxsched._convert.settings import EPOCH_LENGTH, Settings
from jaxsched._convert.shapes import accumulated, cosine_wave, drops
from jaxsched._core import Schedule

_LOOP_SECTIONS = ("train_cfg", "optim_wrapper", "optimizer")
_OTHER_PARAMETER = re.compile("Momentum|WeightDecay")


@dataclasses.dataclass
class _Loop:
    """The training loop's settings: its length, base rate, and micro-batches in an update."""

    settings: Settings
    lr: float
    micro_batches: int

    def epoch_length(self) -> int:
        """The iterations in an epoch."""
        meaning = f"{EPOCH_LENGTH}, for mmengine counts epochs"
        updates = self.settings.required("steps_per_epoch", read.positive, meaning)
        return max(round(updates * self.micro_batches), 1)

    def length(self, by_epoch: bool) -> int | None:
        """The length of the run in epochs, or else in iterations. None if the config omits it."""
        epochs = self.settings.optional("max_epochs", read.positive_count)
        if by_epoch:
            return epochs
        if not epochs:
            return self.settings.optional("max_iters", read.positive_count)
        return epochs * self.epoch_length()


@dataclasses.dataclass
class _Member:
    """One scheduler of the list. It turns the rate `r` into `floor + (r - floor) * factor`.

    Attributes:
        settings: its arguments.
        lr: the optimizer's base rate.
        span: its steps from `begin` to `end`, if that is known.
        stretch: the factor on all its counts. That is the iterations in an epoch with
            `convert_to_iter_based`, and otherwise 1.
        is_alone: whether it is the only member.
        floor: its `eta_min`. The function that builds its factor sets this.
    """

    settings: Settings
    lr: float
    span: int | None
    stretch: int
    is_alone: bool
    floor: float = 0

    def steps(self) -> int:
        """The `span`, for a member that cannot do without it."""
        return self.span or self.settings.required("end", read.positive_count)

    def until_end(self, factor: Schedule, value_at: Callable[[int], float]) -> Schedule:
        """`factor`, frozen from `end` on at its last value. `value_at` is its formula in Python."""
        if not self.span:
            return factor
        return Join([factor, Constant(value_at(self.span - 1))], boundaries=[self.span])


@dataclasses.dataclass
class _Effect:
    """A member's factor as a function of the iteration. It changes only from `first` to `last`."""

    member: _Member
    factor: Schedule
    first: float
    last: float


def is_mmengine(sections: Sequence[Section]) -> bool:
    return any(sections[0].values_of("param_scheduler"))


def from_mmengine(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    near = [part for part in sections if all(title in _LOOP_SECTIONS for title in part.path)]
    settings = Settings(near, conversion)
    settings.ignore("steps_per_epoch", "max_epochs", "max_iters")
    if settings.holds("auto_scale_lr", _is_enabled):
        settings.warn(
            "auto_scale_lr",
            "multiplies lr by the batch size over base_batch_size, which is not done here. Pass"
            " that product as lr, with auto_scale_lr=False.",
        )
    micro_batches = settings.get("accumulative_counts", read.positive_count, 1)
    loop = _Loop(settings, settings.required("lr", read.number), micro_batches)
    given = settings.required("param_scheduler", _one_or_more)
    parts = [Section(item, (f"param_scheduler[{i}]",)) for i, item in enumerate(given)]
    parts = list(filter(_drives_the_rate, parts))
    effects = [_effect(Settings([part], conversion), loop, len(parts) == 1) for part in parts]
    _refuse_overlapping_floors(effects)
    rate: Schedule | float = loop.lr
    for effect in sorted(effects, key=lambda it: it.first):
        floor = effect.member.floor
        rate = floor + (rate - floor) * effect.factor if floor else rate * effect.factor
    return accumulated(rate if isinstance(rate, Schedule) else Constant(rate), micro_batches)


def _drives_the_rate(member: Section) -> bool:
    """Whether a member changes the rate, and not the momentum or the weight decay.

    The classes `...ParamScheduler` say so in `param_name`, and the others in their own names.
    """
    if any(isinstance(name, str) and name != "lr" for name in member.values_of("param_name")):
        return False
    return not any(_OTHER_PARAMETER.search(str(name)) for name in member.values_of("type"))


def _class_name(given: object) -> str:
    """The reader of `type`. With `param_name="lr"`, a `LinearParamScheduler` is a `LinearLR`."""
    name = read.text(given)
    as_rate = name.replace("ParamScheduler", "LR")
    return read.one_of(_CLASSES)(as_rate if as_rate in _CLASSES else name)


def _is_enabled(given: object) -> bool:
    return is_section(given) and any(Section(given).values_of("enable"))


def _one_or_more(given: object) -> list[object]:
    """The reader of `param_scheduler`, which is a list of members or a single one."""
    return [given] if is_section(given) else read.list_of(read.mapping)(given)


def _effect(settings: Settings, loop: _Loop, is_alone: bool) -> _Effect:
    settings.ignore("verbose")
    settings.refuse_resumed("last_step", -1)
    name = settings.required("type", _class_name)
    if settings.holds("type", lambda given: "ParamScheduler" in str(given)):
        settings.required("param_name", read.one_of(["lr"]), "what the scheduler changes")
    by_epoch = settings.get("by_epoch", read.flag, True)
    unit = loop.epoch_length() if by_epoch else 1  # the iterations in one of the member's steps
    stretch = 1
    if settings.get("convert_to_iter_based", read.flag, False):
        unit, stretch = 1, unit
    begin = int(settings.get("begin", read.number, 0) * stretch)
    end = settings.optional("end", read.positive) or loop.length(by_epoch)
    span = int(end * stretch) - begin if end else None
    if span is not None and span < 1:
        settings.refuse("end", "is not after begin, which mmengine refuses.")
    member = _Member(settings, loop.lr, span, stretch, is_alone)
    factor = _CLASSES[name](member)
    settings.refuse_unread(strict=settings.sections)
    if begin:
        factor = Join([Constant(1), factor], boundaries=[begin])
    # The other classes have a factor of 1 at `begin`, so they first change the rate a step later.
    first = begin if name in ("LinearLR", "ConstantLR", "MultiStepLR") else begin + 1
    last = begin + span - 1 if span else math.inf
    by_iteration = factor if unit == 1 else ByEpoch(factor, steps_per_epoch=unit)
    return _Effect(member, by_iteration, first * unit, last * unit)


def _refuse_overlapping_floors(effects: Sequence[_Effect]) -> None:
    """Plain factors may overlap. With a floor, the result would depend on every earlier step."""
    for one, other in itertools.permutations(effects, 2):
        if one.member.floor and one.first <= other.last and other.first <= one.last:
            place = other.member.settings.sections[0].title
            reason = f"has no closed form while {place} changes the rate too."
            one.member.settings.refuse("type", f"with a floor {reason}", fix=None)


def _poly(member: _Member) -> Schedule:
    member.floor = member.settings.get("eta_min", read.number, 0)
    return polynomial(member.settings, 1, member.steps() - 1)


def _cosine(member: _Member) -> Schedule:
    settings = member.settings
    ratio = settings.get("eta_min_ratio", read.number, 0)
    member.floor = settings.get("eta_min", read.number, 0) or ratio * member.lr
    trough = settings.get("T_max", read.length, 0) * member.stretch or member.steps()
    if not member.is_alone and member.steps() > trough + 1:
        settings.refuse("T_max", "lies before end, and its climb has no closed form here.", None)
    wave = cosine_wave(1, 0, trough)
    return member.until_end(wave, lambda step: (1 + math.cos(math.pi * step / trough)) / 2)


def _stairs(member: _Member, size: int, gamma: float) -> Schedule:
    stairs = ExponentialDecay(peak_value=1, decay_steps=size, decay_rate=gamma, staircase=True)
    return member.until_end(stairs, lambda step: gamma ** (step // size))


def _step(member: _Member) -> Schedule:
    size = member.settings.required("step_size", read.positive_count) * member.stretch
    return _stairs(member, size, member.settings.get("gamma", read.number, 0.1))


def _multi_step(member: _Member) -> Schedule:
    given = member.settings.required("milestones", read.list_of(read.count))
    steps = [n * member.stretch for n in sorted(given)]
    in_time = [step for step in steps if step < (member.span or math.inf)]
    return drops(1, member.settings.get("gamma", read.number, 0.1), in_time)


_CLASSES: dict[str, Callable[[_Member], Schedule]] = {
    "LinearLR": lambda member: linear(member.settings, 1, member.steps() - 1),
    "ConstantLR": lambda member: constant(member.settings, 1, member.steps() - 1),
    "PolyLR": _poly,
    "CosineAnnealingLR": _cosine,
    "StepLR": _step,
    "MultiStepLR": _multi_step,
    "ExponentialLR": lambda member: _stairs(
        member, 1, member.settings.required("gamma", read.number)
    ),
}
