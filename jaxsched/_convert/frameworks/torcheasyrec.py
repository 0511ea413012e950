"""TorchEasyRec: the optimizers of a pipeline config, or one scheduler's class and arguments.

A pipeline config is protobuf text. It has a `dense_optimizer`, a `sparse_optimizer` for the
embeddings, and perhaps `part_optimizers`. Each of these holds two messages: the algorithm, such as
`adam_optimizer`, and the scheduler, such as `constant_learning_rate`.
"""

from collections.abc import Callable, Sequence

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
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.sections import (
    Section,
    names_a_scheduler,
    scheduler_section,
    surroundings,
    training_sections,
)
from jaxsched._convert.settings import EPOCH_LENGTH, Settings
from jaxsched._convert.shapes import WarmupFields, accumulated
from jaxsched._core import Schedule, spelling_key

_SCHEDULER_SUFFIX = "_learning_rate"
_OPTIMIZER_NAMES = {"dense_optimizer": "dense", "sparse_optimizer": "sparse"}


def from_torcheasyrec(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    optimizers = _optimizers(sections)
    messages = [message for own in optimizers.values() for message in own]
    if optimizers and not names_a_scheduler(messages):
        return _pipeline_schedule(optimizers, Settings(training_sections(sections, ()), conversion))
    section = scheduler_section(sections, "type")
    settings = Settings([section], conversion)
    around = Settings(surroundings(sections, section), conversion)
    settings.ignore("lr", "steps_per_epoch")
    name, lr = settings.required("type", read.one_of(_CLASSES)), around.required("lr", read.number)
    return _schedule(name, lr, settings, around, lambda by_micro_batch: by_micro_batch)


def _schedule(
    name: str,
    lr: float,
    settings: Settings,
    around: Settings,
    by_update: Callable[[Schedule], Schedule],
) -> Schedule:
    """The schedule of the scheduler class `name`, with the arguments in `settings`.

    A scheduler counts epochs or micro-batches. `by_update` converts the latter to updates.
    """
    schedule = _CLASSES[name](settings, lr)
    by_epoch = settings.get("by_epoch", read.flag, False)
    settings.refuse_unread(strict=[part for part in settings.sections if part.path])
    if lr == 0 or isinstance(schedule, Constant):  # TorchEasyRec leaves a base rate of 0 at 0
        return Constant(lr)
    if not by_epoch:
        return by_update(schedule)
    length = around.required("steps_per_epoch", read.positive_count, EPOCH_LENGTH)
    return ByEpoch(schedule, steps_per_epoch=length)


def _optimizers(sections: Sequence[Section]) -> dict[str, list[Section]]:
    """The messages of each optimizer, by its name: "dense", "sparse", "part0" and so on.

    A part that has no scheduler takes that of the optimizer that it belongs to.
    """
    found = {}
    for section in (section for section in sections if section.title in _OPTIMIZER_NAMES):
        found[_OPTIMIZER_NAMES[section.title]] = own = list(section.subsections())
        for given in section.values_of("part_optimizers"):
            for i, part in enumerate(given if isinstance(given, list | tuple) else [given]):
                path = (*section.path, f"part_optimizers[{i}]")
                messages = list(Section(part, path).subsections())
                if not _ending_in(messages, _SCHEDULER_SUFFIX):
                    messages += _ending_in(own, _SCHEDULER_SUFFIX)
                found[f"part{i}"] = messages
    return found


def _ending_in(messages: Sequence[Section], suffix: str) -> list[Section]:
    return [message for message in messages if message.title.endswith(suffix)]


def _pipeline_schedule(optimizers: dict[str, list[Section]], training: Settings) -> Schedule:
    """The schedule of the optimizer that the override `optimizer` picks, or that all have."""
    training.ignore("steps_per_epoch")
    chosen = Settings([], training.conversion).optional("optimizer", read.one_of(optimizers))
    first, *others = (
        _optimizer_schedule(kind, optimizers[kind], training)
        for kind in ([chosen] if chosen else optimizers)
    )
    if any(other != first for other in others):
        choices = " or ".join(map(repr, optimizers))
        training.refuse("optimizer", "is not chosen, and their schedules differ.", fix=choices)
    # The schedules are equal, so an override that several of them read is not ambiguous.
    training.conversion.count_as_one_use(*training.conversion.uses)
    return first


def _optimizer_schedule(kind: str, messages: list[Section], training: Settings) -> Schedule:
    schedulers = _ending_in(messages, _SCHEDULER_SUFFIX)
    # The message `manual_step_learning_rate` stands for the class `ManualStepLR`, and so on.
    classes = {spelling_key(name.removesuffix("LR") + _SCHEDULER_SUFFIX): name for name in _CLASSES}
    names = [classes.get(spelling_key(section.title)) for section in schedulers]
    if len(names) != 1 or not names[0]:
        raise ValueError(
            f"The {kind} optimizer needs one scheduler that convert reproduces, such as"
            f" constant_learning_rate, but has {[section.title for section in schedulers]}."
        )
    optimizer = Settings(_ending_in(messages, "_optimizer"), training.conversion)
    lr = optimizer.get("lr", read.number, 0.002)
    micro_batches = training.get("gradient_accumulation_steps", read.count, 0)

    def by_update(by_micro_batch: Schedule) -> Schedule:
        if kind != "sparse" or micro_batches <= 1:
            return accumulated(by_micro_batch, micro_batches)
        # The embeddings are updated at every micro-batch, but their rate changes only when the
        # dense optimizer makes an update.
        return ByEpoch(
            ByExamples(by_micro_batch, batch_sizes=[micro_batches]), steps_per_epoch=micro_batches
        )

    return _schedule(names[0], lr, Settings(schedulers, training.conversion), training, by_update)


def _warmup(settings: Settings, lr: float) -> WarmupFields:
    return WarmupFields(
        peak_value=lr,
        warmup_steps=settings.get("warmup_size", read.count, 0),
        init_value=settings.get("warmup_learning_rate", read.number, 0),
    )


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
