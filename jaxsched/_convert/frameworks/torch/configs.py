"""Finding a PyTorch scheduler's class and arguments in a config, and combining several.

`SequentialLR` and `ChainedScheduler` hold other schedulers, which are called their members here.
"""

import bisect
import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import NoReturn

from jaxsched._catalogue import Join
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.frameworks.torch.mmengine import from_mmengine, is_mmengine
from jaxsched._convert.frameworks.torch.schedulers import (
    FACTORS,
    FROM_BASE_RATE,
    WITH_OWN_RATES,
    total_iters,
)
from jaxsched._convert.frameworks.torch.stepping import STEPPING_KEYS, by_update
from jaxsched._convert.sections import Section, is_training_section, scheduler_section, surroundings
from jaxsched._convert.settings import Settings, is_in_effect, is_schedule_option
from jaxsched._core import BadValue, Schedule

_CLASS_KEYS = ("type", "_target_", "class_path")
# An override of one of these names is meant for the outermost scheduler, and not for its members.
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
    """One scheduler in a config: the name of its class, and its arguments."""

    name: str
    settings: Settings

    @classmethod
    def from_section(
        cls, section: Section, conversion: Conversion, outer_names: Sequence[str] = ()
    ) -> "_Scheduler":
        settings = Settings(section.with_subsections(*_ARGUMENT_SECTIONS), conversion, outer_names)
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
            _Scheduler.from_section(section, self.settings.conversion, _OUTER_KEYS)
            for section in sections
        ]

    def member_schedule(self, lr: float) -> Schedule:
        """This scheduler's rates as a member of another, with the base rate `lr`."""
        if self.name in WITH_OWN_RATES:
            schedule = WITH_OWN_RATES[self.name](self.settings)
        else:
            schedule = FROM_BASE_RATE[self.name](self.settings, lr)
        self.settings.refuse_unread(strict=self.settings.sections)
        return schedule

    def refuse_inside(self, holder: str, why: str) -> NoReturn:
        """Refuse this scheduler as a member of the class `holder`."""
        place = ".".join(self.settings.sections[0].path)
        raise ValueError(
            f"{place}: {self.name} inside {holder} is not reproduced: {why}."
            " Pass the override schedulers=[...]."
        )


def from_torch(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    if is_mmengine(sections):
        return from_mmengine(sections, conversion)
    section = scheduler_section(sections, *_CLASS_KEYS)
    scheduler = _Scheduler.from_section(section, conversion)
    settings = scheduler.settings
    around = Settings(surroundings(sections, section), conversion)
    settings.ignore("lr", "monitor", "name", "strict", *STEPPING_KEYS)
    schedule = _by_call(scheduler, around)
    _warn_of_other_schedules(around, section, sections)
    return by_update(schedule, scheduler.name, settings, around, sections)


def torch_schedule(section: Section, around: Settings) -> Schedule:
    """The rates of the scheduler in `section`, after each call of its `step()`."""
    scheduler = _Scheduler.from_section(section, around.conversion)
    scheduler.settings.ignore("lr")
    return _by_call(scheduler, around)


def _by_call(scheduler: _Scheduler, around: Settings) -> Schedule:
    """The scheduler's rates as a function of the calls of its `step()`. `around` holds `lr`."""
    settings = scheduler.settings
    if scheduler.name in WITH_OWN_RATES:
        schedule = WITH_OWN_RATES[scheduler.name](settings)
    elif scheduler.name in FROM_BASE_RATE:
        schedule = FROM_BASE_RATE[scheduler.name](settings, around.required("lr", read.number))
    elif scheduler.name == "SequentialLR":
        schedule = _sequential(scheduler, around)
    else:
        schedule = _chained(scheduler, around.required("lr", read.number))
    # The top level may hold a whole training config, so not every key there is an argument.
    settings.refuse_unread(strict=[part for part in settings.sections if part.path])
    return schedule


def _warn_of_other_schedules(around: Settings, own: Section, sections: Sequence[Section]) -> None:
    """Warn of keys outside the scheduler's `own` section that may change the rate too.

    A script may wrap the scheduler in a warmup, and Lightning's weight averaging replaces it.
    """
    conversion = around.conversion
    for section in (part for part in sections if part is not own and not own.encloses(part)):
        is_near = section in around.sections or is_training_section(section)
        for name, value in section.items():
            is_option = is_near and is_schedule_option(name) and is_in_effect(value)
            is_swa = name == "callbacks" and "StochasticWeightAveraging" in str(value)
            if (is_option or is_swa) and name not in conversion.overrides:
                what = "StochasticWeightAveraging" if is_swa else section.place_of(name)
                conversion.warnings.append(
                    f"{what} is no argument of the scheduler, so whatever it does to the rate is"
                    " missing here. jaxsched.Warmup, Clip and Join can add it."
                )


def _class_name(given: object) -> str:
    """The reader of a scheduler's class, with or without its module."""
    module, _, name = read.text(given).rpartition(".")
    if name in _NOT_SCHEDULES:
        raise BadValue(given, _NOT_SCHEDULES[name])
    name = read.one_of(CLASSES)(name)
    if not "torch.optim.lr_scheduler".endswith(module) and name != "TransformerLRScheduler":
        raise BadValue(given, f"is not PyTorch's own {name}, and may differ from it.")
    return name


def _sequential(scheduler: _Scheduler, around: Settings) -> Schedule:
    """`SequentialLR`: each member takes over at its milestone, and starts from its own step 0."""
    members = scheduler.members()
    milestones = scheduler.settings.required("milestones", read.ordered(read.count))
    if len(milestones) != len(members) - 1:
        scheduler.settings.refuse("milestones", "needs one item between each two schedulers.")
    first_used = bisect.bisect_right(milestones, 0)  # a milestone of 0 skips a member
    for index, member in enumerate(members):
        if member.name == "OneCycleLR":
            member.refuse_inside("SequentialLR", "it changes the base rate of the others")
        if member.name not in (*FROM_BASE_RATE, "CyclicLR"):
            member.refuse_inside("SequentialLR", "PyTorch does not start it from its own step 0")
        if index > first_used and member.name == "ConstantLR" and not total_iters(member.settings):
            member.refuse_inside("SequentialLR", "with total_iters=0 it drops its factor there")
    if members[0].name == "CyclicLR":  # it writes its base_lr into the optimizer before the others
        lr = members[0].settings.required("base_lr", read.number)
    else:
        lr = around.required("lr", read.number)
    return Join([member.member_schedule(lr) for member in members], boundaries=milestones)


def _chained(scheduler: _Scheduler, lr: float) -> Schedule:
    """`ChainedScheduler`: the base rate times the factors of all members."""
    first, *rest = members = scheduler.members()
    for member in members:
        if member.name not in FACTORS:
            member.refuse_inside("ChainedScheduler", "it overwrites the rate of the others")
        if member.name == "CosineAnnealingLR" and rest:
            others = [other for other in members if other is not member]
            _check_chained_cosine(member, others, scheduler.settings)
    factors = (member.member_schedule(1) for member in rest)
    return functools.reduce(operator.mul, factors, first.member_schedule(lr))


def _check_chained_cosine(
    cosine: _Scheduler, others: Sequence[_Scheduler], chain: Settings
) -> None:
    """Refuse a `CosineAnnealingLR` that would not act as a plain factor on the others' rate.

    That happens in two ways. With `eta_min` it adds a floor to the rate. And after reaching 0 at
    `T_max`, it climbs from the base rate as if it were alone, which drops the others' factors. The
    latter is harmless if those factors are 1 by then, or if the run ends first.
    """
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
    """Whether a member's factor is 1 at `step` and ever after."""
    ends_at_one = factor.name == "ConstantLR" or (
        factor.name == "LinearLR" and factor.settings.get("end_factor", read.fraction, 1) == 1
    )
    return ends_at_one and 0 < total_iters(factor.settings) <= step
