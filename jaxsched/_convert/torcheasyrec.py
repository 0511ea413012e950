"""TorchEasyRec: the optimizers of a pipeline config, or one scheduler's class and arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from jaxsched._catalogue import (
    ByEpoch,
    ByExamples,
    Constant,
    CosineRestarts,
    ExponentialDecay,
    ManualStep,
    WarmupCosine,
    WarmupLinear,
)
from jaxsched._convert import readers as read
from jaxsched._convert.overrides import Overrides
from jaxsched._convert.sections import (
    Section,
    names_a_scheduler,
    scheduler_section,
    surroundings,
    training_sections,
)
from jaxsched._convert.settings import Settings
from jaxsched._convert.shapes import accumulated
from jaxsched._convert.torch_clock import EPOCH_LENGTH
from jaxsched._core import Schedule, spelling_key

_SCHEDULER = "_learning_rate"
_KINDS = {"dense_optimizer": "dense", "sparse_optimizer": "sparse"}


def from_torcheasyrec(sections: Sequence[Section], overrides: Overrides) -> Schedule:
    optimizers = _optimizers(sections)
    if optimizers and not names_a_scheduler([part for own in optimizers.values() for part in own]):
        return _of_pipeline(optimizers, Settings(training_sections(sections, ()), overrides))
    section = scheduler_section(sections, "type")
    settings = Settings([section], overrides)
    around = Settings(surroundings(sections, section), overrides)
    settings.ignore("lr", "steps_per_epoch")
    name, lr = settings.required("type", read.one_of(_CLASSES)), around.required("lr", read.number)
    return _schedule(name, lr, settings, around, lambda by_batch: by_batch)


def _schedule(
    name: str,
    lr: float,
    settings: Settings,
    around: Settings,
    by_update: Callable[[Schedule], Schedule],
) -> Schedule:
    schedule = _CLASSES[name](settings, lr)
    by_epoch = settings.get("by_epoch", read.flag, False)
    settings.refuse_unread(arguments=[part for part in settings.sections if part.path])
    if lr == 0 or isinstance(schedule, Constant):  # a base rate of 0 freezes its group
        return Constant(lr)
    if not by_epoch:
        return by_update(schedule)
    length = around.required("steps_per_epoch", read.positive_count, EPOCH_LENGTH)
    return ByEpoch(schedule, steps_per_epoch=length)


def _optimizers(sections: Sequence[Section]) -> dict[str, list[Section]]:
    """The messages of each optimizer. A part without a scheduler takes the dense one's."""
    found = {}
    for section in (section for section in sections if section.title in _KINDS):
        found[_KINDS[section.title]] = own = list(section.parts())
        for given in section.values_of("part_optimizers"):
            for i, part in enumerate(given if isinstance(given, list | tuple) else [given]):
                path = (*section.path, f"part_optimizers[{i}]")
                messages = list(Section(part, path).parts())
                inherited = [] if _titled(messages, _SCHEDULER) else _titled(own, _SCHEDULER)
                found[f"part{i}"] = messages + inherited
    return found


def _titled(messages: Sequence[Section], suffix: str) -> list[Section]:
    return [message for message in messages if message.title.endswith(suffix)]


def _of_pipeline(optimizers: dict[str, list[Section]], run: Settings) -> Schedule:
    run.ignore("steps_per_epoch")
    chosen = Settings([], run.overrides).optional("optimizer", read.one_of(optimizers))
    first, *others = (
        _of_optimizer(kind, optimizers[kind], run) for kind in ([chosen] if chosen else optimizers)
    )
    if any(other != first for other in others):
        choices = " or ".join(map(repr, optimizers))
        run.refuse("optimizer", "is not chosen, and their schedules differ.", fix=choices)
    run.overrides.share(*run.overrides.takers)
    return first


def _of_optimizer(kind: str, messages: list[Section], run: Settings) -> Schedule:
    schedulers = _titled(messages, _SCHEDULER)
    fields = {spelling_key(name.removesuffix("LR") + _SCHEDULER): name for name in _CLASSES}
    names = [fields.get(spelling_key(section.title)) for section in schedulers]
    if len(names) != 1 or not names[0]:
        raise ValueError(
            f"The {kind} optimizer needs one scheduler that convert reproduces, such as"
            f" constant_learning_rate, but has {[section.title for section in schedulers]}."
        )
    optimizer = Settings(_titled(messages, "_optimizer"), run.overrides)
    lr = optimizer.get("lr", read.number, 0.002)
    batches = run.get("gradient_accumulation_steps", read.count, 0)

    def by_update(by_batch: Schedule) -> Schedule:
        if kind != "sparse" or batches <= 1:
            return accumulated(by_batch, batches)
        # The embeddings are updated with each batch, but get a new rate only with the others.
        return ByEpoch(ByExamples(by_batch, batch_sizes=[batches]), steps_per_epoch=batches)

    return _schedule(names[0], lr, Settings(schedulers, run.overrides), run, by_update)


def _warmup(settings: Settings, lr: float) -> dict[str, Any]:
    return {
        "peak_value": lr,
        "warmup_steps": settings.get("warmup_size", read.count, 0),
        "init_value": settings.get("warmup_learning_rate", read.number, 0),
    }


def _floor(settings: Settings) -> float:
    return settings.get("min_learning_rate", read.number, 0)


def _exponential(settings: Settings, lr: float) -> Schedule:
    return ExponentialDecay(
        **_warmup(settings, lr),
        decay_steps=settings.required("decay_size", read.positive_count),
        decay_rate=settings.get("decay_factor", read.number, 0.95),
        staircase=settings.get("staircase", read.flag, True),
        min_value=_floor(settings),
    )


def _manual_step(settings: Settings, lr: float) -> Schedule:
    steps = settings.required("schedule_sizes", read.ordered(read.count))
    values = settings.required("learning_rates", read.list_of(read.number))
    if len(values) != len(steps):
        settings.refuse("learning_rates", "needs one item for each of schedule_sizes.")
    warmup = settings.get("warmup", read.flag, False)
    return ManualStep(init_value=lr, after_steps=steps, values=values, warmup=warmup)


def _cosine(settings: Settings, lr: float) -> Schedule:
    warmup = _warmup(settings, lr)
    total = warmup["warmup_steps"] + settings.required("T_max", read.positive_count)
    return WarmupCosine(**warmup, total_steps=total, end_value=_floor(settings))


def _linear(settings: Settings, lr: float) -> Schedule:
    total = settings.required("num_training_steps", read.positive_count)
    return WarmupLinear(**_warmup(settings, lr), total_steps=total, end_value=_floor(settings))


def _warm_restarts(settings: Settings, lr: float) -> Schedule:
    return CosineRestarts(
        **_warmup(settings, lr),
        period_steps=settings.required("T_0", read.positive_count),
        period_growth=settings.get("T_mult", read.positive_count, 1),
        end_value=_floor(settings),
    )


_CLASSES: dict[str, Callable[[Settings, float], Schedule]] = {
    "ConstantLR": lambda settings, lr: Constant(lr),
    "ExponentialDecayLR": _exponential,
    "ManualStepLR": _manual_step,
    "LinearDecayLR": _linear,
    "CosineAnnealingLR": _cosine,
    "CosineAnnealingWarmRestartsLR": _warm_restarts,
}
