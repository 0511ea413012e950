"""PyTorch: a scheduler's class and arguments in a config, and the schedulers that hold others."""

import bisect
import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

from jaxsched._catalogue import Join
from jaxsched._convert import readers as read
from jaxsched._convert.mmengine import from_mmengine, is_mmengine
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import Section, is_training_section, scheduler_section, surroundings
from jaxsched._convert.settings import Settings
from jaxsched._convert.strays import is_in_effect, is_schedule_option
from jaxsched._convert.torch_clock import CLOCK_KEYS, on_clock
from jaxsched._convert.torch_schedulers import FACTORS, FROM_BASE_RATE, WITH_OWN_RATES, total_iters
from jaxsched._core import BadValue, Schedule

_CLASS_KEYS = ("type", "_target_", "class_path")
_OUTER_KEYS = (*_CLASS_KEYS, "lr", "schedulers", "milestones")
_ARGUMENT_SECTIONS = ("params", "init_args", "args", "kwargs")
CLASSES = (*FROM_BASE_RATE, *WITH_OWN_RATES, "SequentialLR", "ChainedScheduler")
_NO_CLASS = "the scheduler's class. A run without one is jaxsched.Constant(lr), not ConstantLR"
_NOT_SCHEDULES = {
    "ReduceLROnPlateau": "follows a metric, so it is not a function of the step.",
    **dict.fromkeys(("LambdaLR", "MultiplicativeLR"), "runs a lambda, which convert cannot read."),
}


@dataclasses.dataclass
class _Scheduler:
    name: str
    settings: Settings

    @classmethod
    def of(
        cls, section: Section, overrides: Overrides, shielded: Sequence[str] = ()
    ) -> "_Scheduler":
        settings = Settings(section.with_parts(*_ARGUMENT_SECTIONS), overrides, shielded)
        settings.ignore("optimizer", "verbose", *_CLASS_KEYS, *_ARGUMENT_SECTIONS)
        settings.refuse_resumed("last_epoch", -1)
        key = next(filter(settings.is_set, _CLASS_KEYS), "type")
        return cls(settings.required(key, _class_name, _NO_CLASS), settings)

    def members(self) -> list["_Scheduler"]:
        given = self.settings.required("schedulers", read.list_of(read.mapping))
        if not given:
            self.settings.refuse("schedulers", "is empty.")
        path = self.settings.sections[0].path
        sections = (Section(item, (*path, f"schedulers[{i}]")) for i, item in enumerate(given))
        return [
            _Scheduler.of(section, self.settings.overrides, _OUTER_KEYS) for section in sections
        ]

    def as_member(self, lr: float) -> Schedule:
        if self.name in WITH_OWN_RATES:
            schedule = WITH_OWN_RATES[self.name](self.settings)
        else:
            schedule = FROM_BASE_RATE[self.name](self.settings, lr)
        self.settings.refuse_unread(arguments=self.settings.sections)
        return schedule

    def refuse_inside(self, holder: str, why: str) -> NoReturn:
        place = ".".join(self.settings.sections[0].path)
        raise ValueError(
            f"{place}: {self.name} inside {holder} is not reproduced: {why}."
            " Pass the override schedulers=[...]."
        )


def from_torch(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    if is_mmengine(sections):
        return from_mmengine(sections, overrides)
    section = scheduler_section(sections, *_CLASS_KEYS)
    scheduler = _Scheduler.of(section, overrides)
    settings, around = scheduler.settings, Settings(surroundings(sections, section), overrides)
    settings.ignore("lr", "monitor", "name", "strict", *CLOCK_KEYS)
    schedule = _by_call(scheduler, around)
    _warn_of_other_schedules(around, section, sections)
    return on_clock(schedule, scheduler.name, settings, around, sections)


def torch_schedule(section: Section, around: Settings) -> Schedule:
    """The rates of the scheduler in `section`, after each call of its `step()`."""
    scheduler = _Scheduler.of(section, around.overrides)
    scheduler.settings.ignore("lr")
    return _by_call(scheduler, around)


def _by_call(scheduler: _Scheduler, around: Settings) -> Schedule:
    settings = scheduler.settings
    if scheduler.name in WITH_OWN_RATES:
        schedule = WITH_OWN_RATES[scheduler.name](settings)
    elif scheduler.name in FROM_BASE_RATE:
        schedule = FROM_BASE_RATE[scheduler.name](settings, around.required("lr", read.number))
    elif scheduler.name == "SequentialLR":
        schedule = _sequential(scheduler, around)
    else:
        schedule = _chained(scheduler, around.required("lr", read.number))
    settings.refuse_unread(arguments=[part for part in settings.sections if part.path])
    return schedule


def _warn_of_other_schedules(around: Settings, own: Section, sections: Sequence[Section]) -> None:
    """A script may wrap the scheduler in a warmup, and a Lightning callback may replace it."""
    overrides = around.overrides
    for section in (part for part in sections if part is not own and not own.encloses(part)):
        is_near = section in around.sections or is_training_section(section)
        for name, value in section.items():
            is_option = is_near and is_schedule_option(name) and is_in_effect(value)
            is_swa = name == "callbacks" and "StochasticWeightAveraging" in str(value)
            if (is_option or is_swa) and name not in overrides.values:
                what = "StochasticWeightAveraging" if is_swa else section.place_of(name)
                overrides.warnings.append(
                    f"{what} is no argument of the scheduler, so whatever it does to the rate is"
                    " missing here. jaxsched.Warmup, Clip and Join can add it."
                )


def _class_name(given: Any) -> str:
    module, _, name = read.text(given).rpartition(".")
    if name in _NOT_SCHEDULES:
        raise BadValue(given, _NOT_SCHEDULES[name])
    name = read.one_of(CLASSES)(name)
    if not "torch.optim.lr_scheduler".endswith(module) and name != "TransformerLRScheduler":
        raise BadValue(given, f"is not PyTorch's own {name}, and may differ from it.")
    return name


def _sequential(scheduler: _Scheduler, around: Settings) -> Schedule:
    members = scheduler.members()
    milestones = scheduler.settings.required("milestones", read.ordered(read.count))
    if len(milestones) != len(members) - 1:
        scheduler.settings.refuse("milestones", "needs one item between each two schedulers.")
    opening = bisect.bisect_right(milestones, 0)
    for index, member in enumerate(members):
        if member.name == "OneCycleLR":
            member.refuse_inside("SequentialLR", "it changes the base rate of the others")
        if member.name not in (*FROM_BASE_RATE, "CyclicLR"):
            member.refuse_inside("SequentialLR", "PyTorch does not start it from its own step 0")
        if index > opening and member.name == "ConstantLR" and not total_iters(member.settings):
            member.refuse_inside("SequentialLR", "with total_iters=0 it drops its factor there")
    if members[0].name == "CyclicLR":  # it writes its base_lr into the optimizer before the others
        lr = members[0].settings.required("base_lr", read.number)
    else:
        lr = around.required("lr", read.number)
    return Join([member.as_member(lr) for member in members], boundaries=milestones)


def _chained(scheduler: _Scheduler, lr: float) -> Schedule:
    first, *rest = members = scheduler.members()
    for member in members:
        if member.name not in FACTORS:
            member.refuse_inside("ChainedScheduler", "it overwrites the rate of the others")
        if member.name == "CosineAnnealingLR" and rest:
            others = [other for other in members if other is not member]
            _check_chained_cosine(member, others, scheduler.settings)
    factors = (member.as_member(1) for member in rest)
    return functools.reduce(operator.mul, factors, first.as_member(lr))


def _check_chained_cosine(
    cosine: _Scheduler, others: Sequence[_Scheduler], chain: Settings
) -> None:
    """A cosine is a factor only without a floor, and climbs from 0 as if it were alone."""
    if cosine.settings.is_set("eta_min"):
        cosine.settings.refuse(
            "eta_min", "has no closed form in a ChainedScheduler. A SequentialLR has.", fix=None
        )
    trough = cosine.settings.required("T_max", read.positive_count)
    chain.ignore("total_steps")
    if not all(_is_one_from(trough, other) for other in others):
        total = chain.optional("total_steps", read.positive_count)
        if total is None or total > trough + 1:
            reason = f"must say that the run ends by T_max={trough}, where the chain breaks."
            chain.refuse("total_steps", reason, fix=f"{trough}.")


def _is_one_from(step: int, factor: _Scheduler) -> bool:
    ends_at_one = factor.name == "ConstantLR" or (
        factor.name == "LinearLR" and factor.settings.get("end_factor", read.fraction, 1) == 1
    )
    return ends_at_one and 0 < total_iters(factor.settings) <= step
