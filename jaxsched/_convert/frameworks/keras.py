"""Keras: a serialized `LearningRateSchedule`, alone or in an optimizer, or an optimizer's rate."""

import re
from collections.abc import Callable, Mapping, Sequence

from jaxsched._catalogue import (
    ByEpoch,
    Constant,
    CosineRestarts,
    ExponentialDecay,
    ManualStep,
    Noam,
    PolynomialCycles,
    WarmupCosine,
    WarmupPolynomial,
)
from jaxsched._convert import readers as read
from jaxsched._convert.conversion import Conversion
from jaxsched._convert.sections import Section, as_mapping, is_section, scheduler_section
from jaxsched._convert.settings import Settings, is_in_effect, is_schedule_option
from jaxsched._convert.shapes import accumulated, inverse_time
from jaxsched._core import Schedule

_WRAPPER_CLASSES = ("__tensor__", "__numpy__", "__tuple__")
_OPTIMIZERS = (
    *("Adadelta", "Adafactor", "Adagrad", "Adam", "Adamax", "AdamW", "Ftrl", "Lamb", "Lion"),
    *("Muon", "Nadam", "RMSprop", "SGD"),
)
# An old Nadam's `schedule_decay` is about its momentum.
_SCHEDULE_HINT = re.compile("sched(?!ule_decay)|callbacks")


def from_keras(sections: Sequence[Section], conversion: Conversion) -> Schedule:
    section = scheduler_section(sections, "class_name")
    if not section.path and (optimizers := _optimizers_with_a_number(sections)):
        return _constant(optimizers, sections, conversion)
    optimizer = Settings([outer for outer in sections if outer.encloses(section)], conversion)
    if section.path and section.title == "learning_rate":
        for name in ("decay", "warmup_steps"):
            optimizer.refuse_if_set(name, "makes the optimizer change its schedule's rate.")
    micro_batches = optimizer.get("gradient_accumulation_steps", read.count, 0)
    return accumulated(_deserialize(section, conversion), micro_batches)


def _optimizers_with_a_number(sections: Sequence[Section]) -> list[Section]:
    """The arguments of each of Keras's own optimizers whose rate is a number and no schedule.

    They are the `config` beside a `class_name`, or else what `optimizer.get_config()` returns.
    """
    found = []
    for section in sections:
        classes = section.values_of("class_name")
        if not classes and section.title == "config":
            continue  # its `name` is the user's choice, and the class is in the section around it
        # Keras 2 writes `Custom>Adam` for its own Adam.
        names = [str(it).removeprefix("Custom>") for it in classes or section.values_of("name")]
        if any(read.find_option(name, _OPTIMIZERS) for name in names):
            found.append(section.with_subsections("config")[-1])
    return [part for part in found if not any(map(is_section, part.values_of("learning_rate")))]


def _constant(
    optimizers: Sequence[Section], sections: Sequence[Section], conversion: Conversion
) -> Schedule:
    """The rate of an optimizer that has no schedule, unless the config around it hints at one."""
    settings = Settings(optimizers, conversion)
    old_lr = settings.optional("lr", read.number)  # its name up to Keras 2.2
    lr = settings.optional("learning_rate", read.number)
    if lr is None:
        lr = settings.required("learning_rate" if old_lr is None else "lr", read.number)
    elif old_lr not in (None, lr) and "learning_rate" not in conversion.overrides:
        settings.refuse("lr", f"and learning_rate={lr} disagree: keep one.", fix=None)
    settings.refuse_if_set("decay", "lowers the rate to lr / (1 + decay * step): see PowerLaw.")
    if settings.is_set("relative_step"):
        settings.warn("relative_step", "makes Adafactor cap this rate at 1 / sqrt(step + 1).")
    outer = [part for part in sections if any(map(part.encloses, optimizers))]
    for part in [*optimizers, *outer]:
        for name, value in part.items():
            is_hint = is_schedule_option(name) or _SCHEDULE_HINT.search(name)
            if is_hint and is_in_effect(value) and name not in conversion.overrides:
                raise ValueError(
                    f"The optimizer's rate is a number, but {part.place_of(name)} may change it."
                    " If it does not, pass the optimizer's config alone."
                )
    return Constant(lr)


def _deserialize(section: Section, conversion: Conversion) -> Schedule:
    """The schedule of a `class_name` whose arguments are under `config`, or else beside it."""
    serialized = Settings([section], conversion)
    name = serialized.required("class_name", read.one_of(_CLASSES))
    if name in _BUILT_IN and "keras" not in (serialized.optional("module", read.text) or "keras"):
        reason = f"is not Keras's own, so its {name} may differ. If it is a copy, say so."
        serialized.refuse("module", reason, fix="'keras'")
    config = serialized.optional("config", read.mapping)
    holder = section if config is None else Section(config, (*section.path, "config"))
    arguments = {key: _unwrapped(value) for key, value in as_mapping(holder.source, name).items()}
    settings = Settings([Section(arguments, holder.path)], conversion)
    settings.ignore("name", "class_name", "module", "registered_name")
    schedule = _CLASSES[name](settings)
    settings.refuse_unread(strict=settings.sections)
    return schedule


def _unwrapped(value: object) -> object:
    """The plain value of a tensor or a tuple, which Keras serializes as a small config."""
    if isinstance(value, Mapping) and value.get("class_name") in _WRAPPER_CLASSES:
        return value.get("config", {}).get("value", value)
    return value


def _exponential(settings: Settings) -> ExponentialDecay:
    return ExponentialDecay(
        peak_value=settings.required("initial_learning_rate", read.number),
        decay_steps=settings.required("decay_steps", read.positive_length),
        decay_rate=settings.required("decay_rate", read.number),
        staircase=settings.get("staircase", read.flag, False),
    )


def _bound_exponential(settings: Settings) -> Schedule:
    return _exponential(settings).replace(min_value=settings.get("min_lr", read.number, 0))


def _inverse_time(settings: Settings) -> Schedule:
    lr = settings.required("initial_learning_rate", read.number)
    steps = settings.required("decay_steps", read.positive_length)
    rate = settings.required("decay_rate", read.number)
    staircase = settings.get("staircase", read.flag, False)
    if rate == 0:
        return Constant(lr)
    decay = inverse_time(lr, (1 if staircase else steps) / rate)
    return ByEpoch(decay, steps_per_epoch=steps) if staircase else decay


def _piecewise_constant(settings: Settings) -> Schedule:
    boundaries = settings.required("boundaries", read.ordered(read.length))
    values = settings.required("values", read.list_of(read.number))
    if len(values) != len(boundaries) + 1:
        settings.refuse("values", "needs one item more than boundaries.")
    return ManualStep(init_value=values[0], after_steps=boundaries, values=values[1:])


def _polynomial(settings: Settings) -> Schedule:
    lr = settings.required("initial_learning_rate", read.number)
    steps = settings.required("decay_steps", read.positive_length)
    end = settings.get("end_learning_rate", read.number, 1e-4)
    power, cycle = settings.get("power", read.number, 1), settings.get("cycle", read.flag, False)
    if power == 0:
        return Constant(lr)
    if cycle:
        return PolynomialCycles(peak_value=lr, period_steps=steps, power=power, end_value=end)
    return WarmupPolynomial(peak_value=lr, total_steps=steps, power=power, end_value=end)


def _cosine(settings: Settings) -> Schedule:
    lr = settings.required("initial_learning_rate", read.number)
    steps = settings.required("decay_steps", read.positive_length)
    alpha = settings.get("alpha", read.number, 0)
    warmup = settings.get("warmup_steps", read.length, 0)
    target = settings.optional("warmup_target", read.number)
    if target is None:  # without a target, Keras ignores warmup_steps
        return WarmupCosine(peak_value=lr, total_steps=steps, end_value=alpha * lr)
    return WarmupCosine(
        peak_value=target,
        warmup_steps=warmup,
        init_value=lr,
        total_steps=warmup + steps,
        end_value=alpha * target,
    )


def _cosine_restarts(settings: Settings) -> Schedule:
    lr = settings.required("initial_learning_rate", read.number)
    return CosineRestarts(
        peak_value=lr,
        period_steps=settings.required("first_decay_steps", read.positive_length),
        period_growth=settings.get("t_mul", read.positive, 2),
        peak_decay=settings.get("m_mul", read.number, 1),
        end_value=lr * settings.get("alpha", read.number, 0),
    )


def _noam(settings: Settings) -> Noam:
    return Noam(
        d_model=settings.required("d_model", read.positive),
        warmup_steps=settings.get("warmup_steps", read.length, 4000),
    )


def _transformer(settings: Settings) -> Schedule:
    offset = settings.get("init_steps", read.length, 0)
    return _noam(settings).replace(
        offset=offset, max_value=settings.optional("max_lr", read.number)
    )


def _san(settings: Settings) -> Schedule:
    return _noam(settings).replace(scale=settings.required("lamb", read.number))


_BUILT_IN: dict[str, Callable[[Settings], Schedule]] = {
    "ExponentialDecay": _exponential,
    "InverseTimeDecay": _inverse_time,
    "PiecewiseConstantDecay": _piecewise_constant,
    "PolynomialDecay": _polynomial,
    "CosineDecay": _cosine,
    "CosineDecayRestarts": _cosine_restarts,
}
# The others are not part of Keras, but are widely copied subclasses of `LearningRateSchedule`.
_CLASSES = _BUILT_IN | {
    "TransformerLRSchedule": _transformer,
    "SANSchedule": _san,
    "BoundExponentialDecay": _bound_exponential,
}
