"""A training config as a list of sections, and how to find those that describe the schedule.

A section is one mapping or namespace at any depth. `{"optimizer": {"lr": 1}}` has two: the top
level, and the one with the title `optimizer`.
"""

import argparse
import dataclasses
import functools
import re
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from jaxsched._core import brief
from jaxsched._files import AnyPath, Unreadable, check_size

# The keys under which configs name a class: in general, in Hydra, in LightningCLI and in Keras.
CLASS_KEYS = ("type", "_target_", "class_path", "class_name")

_TRAINING_TITLE = re.compile(r"sched|optim|^(lr|train(er|ing)?)(_(arg.*|config))?$", re.IGNORECASE)
_SCHEDULER_OR_OPTIMIZER_TITLE = re.compile(r"sched|optim", re.IGNORECASE)
_SCHEDULER_TITLE = re.compile(r"sched|^learning_rate$", re.IGNORECASE)
_SCHEDULER_CLASS = re.compile(r"lr$|sched|warm|(?<!weight)decay|anneal|plateau", re.IGNORECASE)


def plain_name(key: object) -> str:
    """A key without a flag's dashes: `--lr-decay-style` becomes `lr_decay_style`."""
    return str(key).strip().lstrip("-").replace("-", "_")


def as_mapping(settings: object, caller: str) -> Mapping[Any, object]:
    """A mapping's items, or the public attributes of a namespace, dataclass or named tuple."""
    if callable(items := getattr(settings, "items", None)):
        return dict(items())
    if not any(hasattr(settings, name) for name in ("__dict__", "__slots__")):
        raise TypeError(f"{caller}: {brief(settings)} is not a mapping or a namespace.")
    return _Attributes(settings)


class _Attributes(Mapping[str, object]):
    """An object's public attributes as a mapping.

    Each is read only when it is asked for, because a property can have side effects. For example,
    reading `TrainingArguments.device` sets up the devices.
    """

    def __init__(self, namespace: object) -> None:
        self._namespace = namespace
        self._names = [name for name in dir(namespace) if not name.startswith("_")]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> object:
        if name not in self:
            raise KeyError(name)
        return getattr(self._namespace, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Section:
    """One mapping or namespace in a config.

    Attributes:
        source: the mapping or namespace itself.
        path: the keys that lead to it from the top level.
        file: the file that it was read from. Only a top level has one.
        names: the `plain_name` of each of its keys.
    """

    def __init__(self, source: object, path: tuple[str, ...] = ()) -> None:
        self.source, self.path = source, path
        self.file: AnyPath | None = None
        self._content = as_mapping(source, "settings")
        self.names: dict[object, str] = {key: plain_name(key) for key in self._content}
        self._keys_by_name: dict[str, list[object]] = {}
        for key, name in self.names.items():
            self._keys_by_name.setdefault(name, []).append(key)

    @property
    def title(self) -> str:
        """The key under which the section stands. It is empty for a top level."""
        return self.path[-1] if self.path else ""

    def place_of(self, name: str) -> str:
        """A setting's full name for messages, such as `optimizer.lr`."""
        return ".".join((*self.path, name))

    def values_of(self, name: str) -> list[object]:
        """No value if the name is absent, and two if it is there as `min_lr` and as `--min-lr`."""
        return [self._content[key] for key in self._keys_by_name.get(name, ())]

    def encloses(self, other: "Section") -> bool:
        """Whether `other` lies inside this section, at any depth."""
        return self.path == other.path[: len(self.path)] and self.path != other.path

    def items(self) -> Iterator[tuple[str, object]]:
        """The names and values, leaving out properties, which can have side effects."""
        for key, name in self.names.items():
            declared = getattr(type(self.source), str(key), None)
            if not isinstance(declared, property | functools.cached_property):
                yield name, self._content[key]

    def subsections(self) -> Iterator["Section"]:
        """The sections directly in this one."""
        for name, value in self.items():
            if is_section(value):
                yield Section(value, (*self.path, name))

    def with_subsections(self, *titles: str) -> list["Section"]:
        """This section, followed by those directly in it that have one of the titles."""
        return [self, *(part for part in self.subsections() if part.title in titles)]


def is_section(value: object) -> bool:
    """Whether a value in a config holds further settings."""
    return not isinstance(value, type) and (
        callable(getattr(value, "items", None))
        or isinstance(value, argparse.Namespace | types.SimpleNamespace)
        or dataclasses.is_dataclass(value)
    )


def all_sections(config: object) -> list[Section]:
    """The config itself, then every section in it, the outer ones first."""
    sections = [Section(config)]
    for section in sections:  # a breadth-first search: the list grows as the loop goes through it
        check_size(values=len(sections), depth=len(section.path))
        sections.extend(section.subsections())
    return sections


def refuse_hidden_sections(sections: Sequence[Section], overridden: Collection[str]) -> None:
    """Refuse a config whose schedule may lie in a section that we cannot see.

    An example is `optimizer: !include other.yaml`. The same tag under `data` does no harm.
    """
    for section in sections:
        relevant_title = _SCHEDULER_OR_OPTIMIZER_TITLE if section.path else _TRAINING_TITLE
        for name, value in section.items():
            if not isinstance(value, Unreadable) or name in overridden:
                continue
            if value.hides_keys and relevant_title.search(name):
                raise ValueError(
                    f"{section.place_of(name)}={brief(value)} {value.reason} It may hold"
                    " settings of the schedule: write them out in its place."
                )


def is_training_section(section: Section) -> bool:
    """Whether this is a top level, or has a title such as `trainer`, `optimizer` or `scheduler`."""
    return not section.path or is_training_title(section.title)


def is_training_title(title: str) -> bool:
    return bool(_TRAINING_TITLE.search(title))


def training_sections(sections: Sequence[Section], keys: Collection[str]) -> list[Section]:
    """The sections that `is_training_section` accepts, and any other that has one of the `keys`."""
    return [
        section
        for section in sections
        if is_training_section(section) or any(name in keys for name in section.names.values())
    ]


def scheduler_section(sections: Sequence[Section], *class_keys: str) -> Section:
    """The section that describes the scheduler.

    That is the outermost one that names a scheduler's class under one of `class_keys`. Failing
    that, it is the one with a title such as `lr_scheduler`, and failing that the top level.

    A class that we do not know counts too, so that the converter refuses it. If we skipped an
    unknown warmup and converted the scheduler that it wraps, the warmup would be lost.
    """
    found = [section for section in sections if _is_scheduler(section, class_keys)]
    found = found or [section for section in sections if _SCHEDULER_TITLE.search(section.title)]
    outermost = [inner for inner in found if not any(outer.encloses(inner) for outer in found)]
    if len(outermost) > 1:
        places = " and ".join(".".join(section.path) for section in outermost)
        raise ValueError(f"{places} each hold a scheduler. Pass one of them as the settings.")
    return outermost[0] if outermost else sections[0]


def names_a_scheduler(sections: Sequence[Section]) -> bool:
    """Whether any of the sections names a scheduler's class, as `type: StepLR` does."""
    return any(_is_scheduler(section, CLASS_KEYS) for section in sections)


def _is_scheduler(section: Section, class_keys: Sequence[str]) -> bool:
    """Whether the section names a class, and that name or its own title suggests a scheduler."""
    classes = [str(value) for key in class_keys for value in section.values_of(key)]
    has_title = _SCHEDULER_TITLE.search(section.title)
    return any(has_title or _SCHEDULER_CLASS.search(name) for name in classes)


def surroundings(sections: Sequence[Section], scheduler: Section) -> list[Section]:
    """The sections that may hold a scheduler's base rate.

    These are its own, those that enclose it, the optimizer's, and those directly in the
    optimizer's, such as `optimizer.params`.
    """
    return [
        section
        for section in sections
        if section is scheduler
        or section.encloses(scheduler)
        or any("optim" in title.lower() for title in section.path[-2:])
    ]
