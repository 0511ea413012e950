"""The nested parts of a training config, and which of them describe the schedule."""

import argparse
import dataclasses
import functools
import re
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxsched._convert.namespaces import as_mapping
from jaxsched._core import brief
from jaxsched._files import Unreadable, check_size

_TRAINING_TITLE = re.compile(r"sched|optim|^(lr|train(er|ing)?)(_(arg.*|config))?$", re.IGNORECASE)
_SCHEDULE_HOLDER = re.compile(r"sched|optim", re.IGNORECASE)
CLASS_KEYS = ("type", "_target_", "class_path", "class_name")
_SCHEDULER_CLASS = re.compile(r"lr$|sched|warm|(?<!weight)decay|anneal|plateau", re.IGNORECASE)
_SCHEDULER_TITLE = re.compile(r"sched|^learning_rate$", re.IGNORECASE)


def plain_name(key: Any) -> str:
    """`lr_decay_style` for the flag `--lr-decay-style`."""
    return str(key).strip().lstrip("-").replace("-", "_")


class Section:
    """One mapping or namespace in a config, and the keys that lead to it."""

    def __init__(self, source: Any, path: tuple[str, ...] = ()) -> None:
        self.source, self.path = source, path
        self.file: Path | None = None  # of a top level that was read from one
        self._content: Mapping[Any, Any] = as_mapping(source, "settings")
        self.names = {key: plain_name(key) for key in self._content}
        self._spellings: dict[str, list[Any]] = {}
        for key, name in self.names.items():
            self._spellings.setdefault(name, []).append(key)

    @property
    def title(self) -> str:
        return self.path[-1] if self.path else ""

    def place_of(self, name: str) -> str:
        return ".".join((*self.path, name))

    def values_of(self, name: str) -> list[Any]:
        """One value for each spelling of the name."""
        return [self._content[key] for key in self._spellings.get(name, ())]

    def encloses(self, other: "Section") -> bool:
        return self.path == other.path[: len(self.path)] and self.path != other.path

    def items(self) -> Iterator[tuple[str, Any]]:
        """The names and values. Properties are not read: some set up devices."""
        for key, name in self.names.items():
            declared = getattr(type(self.source), str(key), None)
            if not isinstance(declared, property | functools.cached_property):
                yield name, self._content[key]

    def parts(self) -> Iterator["Section"]:
        """The sections directly in this one."""
        return (Section(v, (*self.path, name)) for name, v in self.items() if is_section(v))

    def with_parts(self, *titles: str) -> list["Section"]:
        return [self, *(part for part in self.parts() if part.title in titles)]


def is_section(value: Any) -> bool:
    return not isinstance(value, type) and (
        callable(getattr(value, "items", None))
        or isinstance(value, argparse.Namespace | types.SimpleNamespace)
        or dataclasses.is_dataclass(value)
    )


def all_sections(config: Any) -> list[Section]:
    """The config itself, then every section in it, the outer ones first."""
    sections = [Section(config)]
    for section in sections:
        check_size(values=len(sections), depth=len(section.path))
        sections.extend(section.parts())
    return sections


def refuse_hidden_sections(sections: Sequence[Section], dropped: Collection[str]) -> None:
    """Refuse `optimizer: !include other.yaml`, which leaves a part of the schedule unseen."""
    for section in sections:
        for name, value in section.items():
            if isinstance(value, Unreadable) and value.hides_keys and name not in dropped:
                title = _SCHEDULE_HOLDER if section.path else _TRAINING_TITLE
                if title.search(name):
                    raise ValueError(
                        f"{section.place_of(name)}={brief(value)} {value.reason} It may hold"
                        " settings of the schedule: write them out in its place."
                    )


def is_training_section(section: Section) -> bool:
    return not section.path or bool(_TRAINING_TITLE.search(section.title))


def training_sections(sections: Sequence[Section], telltales: Collection[str]) -> list[Section]:
    """The top level, and each section with a telltale key or a title such as `trainer`."""
    return [
        section
        for section in sections
        if is_training_section(section) or any(name in telltales for name in section.names.values())
    ]


def scheduler_section(sections: Sequence[Section], *class_keys: str) -> Section:
    """The one section that names a scheduler's class, or is titled as one, or the top level.

    Unknown classes count too: to look past one would drop, say, the warmup that it wraps.
    """
    found = [section for section in sections if _is_scheduler(section, class_keys)]
    found = found or [section for section in sections if _SCHEDULER_TITLE.search(section.title)]
    outermost = [inner for inner in found if not any(outer.encloses(inner) for outer in found)]
    if len(outermost) > 1:
        places = " and ".join(".".join(section.path) for section in outermost)
        raise ValueError(f"{places} each hold a scheduler. Pass one of them as the settings.")
    return outermost[0] if outermost else sections[0]


def names_a_scheduler(sections: Sequence[Section]) -> bool:
    return any(_is_scheduler(section, CLASS_KEYS) for section in sections)


def _is_scheduler(section: Section, class_keys: Sequence[str]) -> bool:
    classes = [str(value) for key in class_keys for value in section.values_of(key)]
    titled = _SCHEDULER_TITLE.search(section.title)
    return any(titled or _SCHEDULER_CLASS.search(name) for name in classes)


def surroundings(sections: Sequence[Section], scheduler: Section) -> list[Section]:
    """Where a scheduler's base rate may be: with it, around it, or in an optimizer's section."""
    return [
        section
        for section in sections
        if section is scheduler
        or section.encloses(scheduler)
        or any("optim" in title.lower() for title in section.path[-2:])
    ]
