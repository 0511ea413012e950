"""A framework's settings, read by name. Every error names the setting and what to do about it."""

import difflib
import enum
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn, TypeVar

from jaxsched._convert.overrides import Fault, Overrides
from jaxsched._convert.readers import Reader
from jaxsched._convert.sections import CLASS_KEYS, Section, is_section
from jaxsched._convert.strays import is_in_effect, is_schedule_option
from jaxsched._core import BadValue, brief, spelling_key
from jaxsched._files import Unreadable, is_null, read_number

T = TypeVar("T")
Default = TypeVar("Default")

_PLACEHOLDER = re.compile(r"^(auto|\?\?\?)$|\$[{(\w]", re.IGNORECASE)
_RATE = re.compile(r"((max|peak|base|init|initial)_)?(lr|learning_rate)")
_SHAPE = re.compile(
    r"((lr|learning_rate)_)?(sched(uler?)?(_(type|name|config))?|decay_(style|type))|lr_policy"
)
_STAND_INS = (10**6, 1, [1], "0:1")


class Settings:
    """The keys of some sections of a config, behind the overrides.

    A missing or bad value does not raise. It is noted in `overrides.faults`, and the converter
    goes on with a stand-in, so that one error can name them all.

    The overrides named in `shielded` belong to an enclosing scheduler and do not apply here.
    """

    def __init__(
        self, sections: Sequence[Section], overrides: Overrides, shielded: Collection[str] = ()
    ) -> None:
        self.sections, self.overrides, self._shielded = sections, overrides, shielded
        self.defaults: dict[str, Any] = {}  # those that were taken
        self._asked: set[str] = set()
        self._known: set[str] = set()
        self._readers: dict[str, Reader[Any]] = {}
        self._absent: list[str] = []  # from the sections, or overridden

    def optional(self, name: str, read: Reader[T]) -> T | None:
        """The value, or None if it is absent or null."""
        found = [(place, given) for place, given in self._given(name) if not is_null(given)]
        self._readers[name] = read
        if not found or self._is_overridden(name):
            self._absent.append(name)
        values = [self._read(name, place, given, read) for place, given in found]
        if any(value != values[0] for value in values):
            clash = " and ".join(f"{place}={brief(given)}" for place, given in found)
            self._note(name, f"{clash} disagree.")
        return values[0] if values else None

    def required(self, name: str, read: Reader[T], meaning: str = "") -> T:
        """The value. `meaning` tells what to pass, where a config never holds it."""
        if (value := self.optional(name, read)) is not None:
            return value
        self._note(name, f"{self._place(name)} is not set{meaning and f': {meaning}'}.")
        return _stand_in(read)

    def get(self, name: str, read: Reader[T], default: Default) -> T | Default:
        """The value, or the framework's default. Null stands only for a default of nothing."""
        if (value := self.optional(name, read)) is not None:
            return value
        self.defaults[name] = default
        if default and self._given(name) and not self._is_overridden(name):
            reason = f"is null, which does not select the default of {default!r}."
            self._note(name, f"{self._subject(name)} {reason}")
        elif default and (_RATE.fullmatch(name) or _SHAPE.fullmatch(name)):
            self.overrides.assumed[name] = default
        return default

    def holds(self, name: str, test: Callable[[Any], Any]) -> bool:
        """Whether the setting is there, with a value that passes the test."""
        return any(test(given) for _, given in self._given(name) if not is_null(given))

    def has(self, name: str) -> bool:
        """Whether the setting is there, and is not null."""
        return self.holds(name, lambda _: True)

    def is_set(self, name: str) -> bool:
        """Whether the setting is there, and is not 0, false or empty."""
        return self.holds(name, is_in_effect)

    def is_null(self, name: str) -> bool:
        """Whether the config itself says null, which some frameworks tell from an absent key."""
        found = [is_null(given) for _, given in self._given(name)]
        return bool(found) and all(found) and not self._is_overridden(name)

    def ignore(self, *names: str) -> None:
        """Accept settings of the framework that need not affect this schedule."""
        self._known.update(names)
        self.overrides.takers.update(dict.fromkeys(names, 0))

    def warn(self, name: str, reason: str) -> None:
        self.overrides.warnings.append(f"{self._subject(name)} {reason}")

    def refuse(self, name: str, reason: str, fix: str | None = "...") -> NoReturn:
        """`fix` is the override's value to advise: "None" only if that leaves the rate alone."""
        if not self.overrides.faults:  # or the reason may lie in a stand-in
            self._note(name, f"{self._subject(name)} {reason}", fix)
        raise ValueError(reason)

    def refuse_if_set(self, name: str, reason: str) -> None:
        """Refuse an option that is not reproduced. Any advice belongs in `reason`."""
        if self.is_set(name):
            self._note(name, f"{self._subject(name)} {reason}", fix=None)

    def refuse_resumed(self, name: str, fresh: int) -> None:
        """A scheduler that starts at a later step depends on a checkpoint that we cannot see."""
        if self.holds(name, lambda given: read_number(given) != fresh):
            reason = "resumes a run. Convert the run from its start, and jaxsched.Shift the result."
            self._note(name, f"{self._subject(name)} {reason}", fix=None)

    def unread(self, section: Section) -> list[str]:
        """The names in a section that nothing has asked for."""
        return [
            name
            for name in section.names.values()
            if not (name in self._known or name.startswith("_") or self._is_overridden(name))
        ]

    def refuse_unread(self, *, arguments: Sequence[Section] = ()) -> None:
        """Refuse what was not read, if it looks like a schedule option or is among `arguments`."""
        strays = []
        for section in self.sections:
            for name in self.unread(section):
                if meant := self._meant_by(name, section):
                    if not self._is_overridden(meant):
                        self._note(meant, f"{_subject_in(section, name)} seems to mean {meant}.")
                elif self._is_stray(name, section, strict=section in arguments):
                    strays.append(_subject_in(section, name))
        if strays:
            advice = (
                f"This scheduler reads only {', '.join(self._readers)}. Restate what bears on the"
                " rate with those, or build the schedule directly. An override of None passes"
                " over a key that is restated or unrelated."
            )
            cause = f"{', '.join(strays[:8])} would be lost."
            self.overrides.faults.append(Fault(cause, advice=advice))

    def _meant_by(self, name: str, section: Section) -> str | None:
        """The absent setting that this one misspells, or would replace in another trainer."""
        for absent in self._absent:
            if _is_misspelling(name, of=absent):
                is_meant = any(_can_read(self._readers[absent], v) for v in section.values_of(name))
            else:
                kind = _RATE if _RATE.fullmatch(absent) else _SHAPE
                is_alias = absent in self.overrides.assumed and bool(kind.fullmatch(name))
                is_meant = is_alias and any(map(_is_a_choice, section.values_of(name)))
            if is_meant:
                return absent
        return None

    def _is_stray(self, name: str, section: Section, *, strict: bool) -> bool:
        if strict:
            return not all(map(is_null, section.values_of(name)))
        return is_schedule_option(name) and any(map(is_in_effect, section.values_of(name)))

    def _is_overridden(self, name: str) -> bool:
        return name in self.overrides.values and name not in self._shielded

    def _given(self, name: str) -> list[tuple[str, Any]]:
        """Each place where the setting is, and what it holds there."""
        if name not in self._asked and name not in self._shielded:
            self.overrides.takers[name] += 1
        self._asked.add(name)
        self._known.add(name)
        if self._is_overridden(name):
            return [(name, self.overrides.values[name])]
        return [(part.place_of(name), v) for part in self.sections for v in part.values_of(name)]

    def _read(self, name: str, place: str, given: Any, read: Reader[T]) -> T:
        try:
            if isinstance(given, Unreadable):
                raise BadValue(given, given.reason)
            if isinstance(given, str) and _PLACEHOLDER.search(given):
                raise BadValue(given, "is an unresolved placeholder.")
            return read(given.value if isinstance(given, enum.Enum) else given)
        except BadValue as fault:
            self._note(name, f"{place}={brief(given)} {fault.reason}", error=fault.error)
        return _stand_in(read)

    def _note(
        self, name: str, cause: str, fix: str | None = "...", error: type[Exception] = ValueError
    ) -> None:
        override = "schedulers=[...]" if name in self._shielded else f"{name}={fix}"
        self.overrides.faults.append(Fault(cause, fix and override, error))

    def _subject(self, name: str) -> str:
        place, given = next(iter(self._given(name)), (None, None))
        return f"{place}={brief(given)}" if place else self._place(name)

    def _place(self, name: str) -> str:
        return self.sections[0].place_of(name) if self.sections else name


def _subject_in(section: Section, name: str) -> str:
    return f"{section.place_of(name)}={brief(section.values_of(name)[0])}"


def _is_a_choice(given: Any) -> bool:
    """Whether this is a value, or a section that names a scheduler, as NeMo's `sched` does."""
    if is_section(given):
        return any(any(Section(given).values_of(key)) for key in ("name", *CLASS_KEYS))
    return is_in_effect(given)


def _stand_in(read: Reader[T]) -> T:
    for candidate in _STAND_INS:
        if _can_read(read, candidate):
            return read(candidate)
    raise ValueError("Nothing can stand in for a name.")


def _is_misspelling(name: str, *, of: str) -> bool:
    typed, meant = spelling_key(name), spelling_key(of)
    if abs(len(typed) - len(meant)) > 1:
        return False
    return difflib.SequenceMatcher(a=typed, b=meant).ratio() >= 0.85


def _can_read(read: Reader[Any], given: Any) -> bool:
    try:
        read(given)
    except BadValue:
        return False
    return True
