"""Reading a framework's settings by name, and noticing those that were not read but matter."""

import difflib
import enum
import numbers
import re
from collections.abc import Callable, Collection, Sequence
from typing import NoReturn, TypeVar

from jaxsched._convert.conversion import Conversion, Fault
from jaxsched._convert.readers import Reader
from jaxsched._convert.sections import CLASS_KEYS, Section, is_section
from jaxsched._core import BadValue, brief, spelling_key
from jaxsched._files import Unreadable, is_null, read_flag, read_number

T = TypeVar("T")
Default = TypeVar("Default")

# What `steps_per_epoch` means, for the error that asks for it.
EPOCH_LENGTH = "the number of updates in an epoch"

# A value that another program fills in later: DeepSpeed's `auto`, Hydra's `???`, or `${LR}`.
_PLACEHOLDER = re.compile(r"^(auto|\?\?\?)$|\$[{(\w]", re.IGNORECASE)
# The names that frameworks have for the peak rate, and for the type of schedule.
_PEAK_KEY = re.compile(r"((max|peak|base|init|initial)_)?(lr|learning_rate)")
_TYPE_KEY = re.compile(
    r"((lr|learning_rate)_)?(sched(uler?)?(_(type|name|config))?|decay_(style|type))|lr_policy"
)
_LR = "(lr|learning_rate)"
_SCHEDULE_OPTION = re.compile(
    rf"((num|n|t|scheduler|{_LR})_)*warm_?up.*"
    rf"|(cosine_)?(min|minimum|end|final|floor)_(decay_)?{_LR}(_.*)?"
    rf"|{_LR}_(min|end|final|floor|decay|wsd)(_.*)?"
    r"|eta_min|(min|end)_value|by_epoch",
    re.IGNORECASE,
)
# A missing or bad value is replaced by the first of these that its reader accepts. They suit a
# length, a fraction, a list, and Megatron's THRESHOLD:VALUE pairs.
_DUMMY_VALUES = (10**6, 1, [1], "0:1")


def is_schedule_option(key: object) -> bool:
    """Whether this is some library's name for a warmup, a floor or a decay."""
    return bool(_SCHEDULE_OPTION.fullmatch(str(key).replace("-", "_")))


def is_placeholder(value: object) -> bool:
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value))


def is_in_effect(value: object) -> bool:
    """Whether a value is anything but null, 0, false or empty, also when written as text."""
    if is_null(value):
        return False
    plain = read_number(read_flag(value))
    # `bool` can raise for other types, such as arrays.
    return bool(plain) if isinstance(plain, numbers.Number | str | list | tuple | dict) else True


class Settings:
    """Looks settings up in some sections of a config. An override takes precedence over them.

    A missing or bad value does not raise. It is added to `conversion.faults`, and the converter
    goes on with a dummy value, so that one error can name all the faults.

    Args:
        sections: where to look. If several have the same setting, their values must agree.
        conversion: the overrides, and the place for faults and warnings.
        outer_names: names whose overrides do not apply here, because they are meant for an
            enclosing scheduler. For example, `type=` changes a `SequentialLR` and not its members.
    """

    def __init__(
        self, sections: Sequence[Section], conversion: Conversion, outer_names: Collection[str] = ()
    ) -> None:
        self.sections, self.conversion, self._outer_names = sections, conversion, outer_names
        conversion.sections_read += sections
        self.defaults_taken: dict[str, object] = {}
        self._looked_up: set[str] = set()
        self._ignored: set[str] = set()
        self._readers: dict[str, Reader[object]] = {}  # for each setting whose value was read
        self._absent: list[str] = []  # read, but not from the sections: missing, or overridden

    def optional(self, name: str, read: Reader[T]) -> T | None:
        """The value, or None if it is absent or null."""
        found = [(place, given) for place, given in self._look_up(name) if not is_null(given)]
        self._readers[name] = read
        if not found or self._is_overridden(name):
            self._absent.append(name)
        values = [self._read(name, place, given, read) for place, given in found]
        if any(value != values[0] for value in values):
            clash = " and ".join(f"{place}={brief(given)}" for place, given in found)
            self._add_fault(name, f"{clash} disagree.")
        return values[0] if values else None

    def required(self, name: str, read: Reader[T], meaning: str = "") -> T:
        """The value. If it is missing, the error explains it with `meaning`."""
        if (value := self.optional(name, read)) is not None:
            return value
        explanation = f": {meaning}" if meaning else ""
        self._add_fault(name, f"{self._place(name)} is not set{explanation}.")
        return _dummy_value(read)

    def get(self, name: str, read: Reader[T], default: Default) -> T | Default:
        """The value, or the framework's default if the setting is absent.

        A null in the config is accepted only if the default is None, 0 or false. Otherwise it is
        a fault, because the framework would use the null and not its default.
        """
        if (value := self.optional(name, read)) is not None:
            return value
        self.defaults_taken[name] = default
        if default:
            self.conversion.defaulted.add(name)
        if default and self._look_up(name) and not self._is_overridden(name):
            reason = f"is null, which does not select the default of {default!r}."
            self._add_fault(name, f"{self._describe(name)} {reason}")
        elif default and (_PEAK_KEY.fullmatch(name) or _TYPE_KEY.fullmatch(name)):
            self.conversion.assumed[name] = default
        return default

    def holds(self, name: str, test: Callable[[object], object]) -> bool:
        """Whether the setting is there, with a value that passes the test."""
        return any(test(given) for _, given in self._look_up(name) if not is_null(given))

    def has(self, name: str) -> bool:
        """Whether the setting is there, and is not null."""
        return self.holds(name, lambda _: True)

    def is_set(self, name: str) -> bool:
        """Whether the setting is there, and is not null, 0, false or empty."""
        return self.holds(name, is_in_effect)

    def is_null(self, name: str) -> bool:
        """Whether the config itself says null. To some frameworks that differs from no key."""
        nulls = [is_null(given) for _, given in self._look_up(name)]
        return bool(nulls) and all(nulls) and not self._is_overridden(name)

    def is_in_config(self, name: str) -> bool:
        """Whether the config itself has the key, whatever the overrides say."""
        return any(section.values_of(name) for section in self.sections)

    def ignore(self, *names: str) -> None:
        """Allow these keys and overrides, even if the converter turns out not to read them."""
        self._ignored.update(names)
        for name in names:
            self.conversion.uses.setdefault(name, 0)

    def warn(self, name: str, reason: str) -> None:
        """Add a warning that begins with the setting and its value, and goes on with `reason`."""
        self.conversion.warnings.append(f"{self._describe(name)} {reason}")

    def refuse(self, name: str, reason: str, fix: str | None = "...") -> NoReturn:
        """Stop the conversion because of this setting.

        The error advises the override `name=fix`, or no override if `fix` is None. Never advise
        dropping a setting that changes the rate: the user would get a wrong schedule.
        """
        if not self.conversion.faults:  # after a fault, a dummy value may be the real reason
            self._add_fault(name, f"{self._describe(name)} {reason}", fix)
        raise ValueError(reason)

    def refuse_if_set(self, name: str, reason: str) -> None:
        """Add a fault if an option that we do not reproduce is on. `reason` holds any advice."""
        if self.is_set(name):
            self._add_fault(name, f"{self._describe(name)} {reason}", fix=None)

    def refuse_resumed(self, name: str, fresh: int) -> None:
        """Add a fault unless the scheduler's step counter, `name`, has its initial value `fresh`.

        A scheduler that starts at a later step depends on a checkpoint that we cannot see.
        """
        if self.holds(name, lambda given: read_number(given) != fresh):
            reason = "resumes a run. Convert the run from its start, and jaxsched.Shift the result."
            self._add_fault(name, f"{self._describe(name)} {reason}", fix=None)

    def unread(self, section: Section) -> list[str]:
        """The public names in a section that were not looked up, ignored or overridden."""
        known = self._looked_up | self._ignored
        return [
            name
            for name in section.names.values()
            if not (name in known or name.startswith("_") or self._is_overridden(name))
        ]

    def refuse_unread(self, *, strict: Sequence[Section] = ()) -> None:
        """Add faults for the keys that were not read, but seem meant to change the rate.

        That is a key that misspells a missing setting, or that names a warmup, a floor or a decay.
        The `strict` sections hold only a scheduler's arguments, so there every key counts.
        """
        lost = []
        for section in self.sections:
            for name in self.unread(section):
                if meant := self._setting_meant_by(name, section):
                    if not self._is_overridden(meant):
                        cause = f"{_describe_in(section, name)} seems to mean {meant}."
                        self._add_fault(meant, cause)
                elif _would_be_lost(name, section, strict=section in strict):
                    lost.append(_describe_in(section, name))
        if lost:
            advice = (
                f"This scheduler reads only {', '.join(self._readers)}. Restate what bears on the"
                " rate with those, or build the schedule directly. An override of None passes"
                " over a key that is restated or unrelated."
            )
            cause = f"{', '.join(lost[:8])} would be lost."
            self.conversion.faults.append(Fault(cause, advice=advice))

    def _setting_meant_by(self, name: str, section: Section) -> str | None:
        """The absent setting that the unread key `name` was probably meant to be.

        It may be a misspelling, such as `gama`. Or it may be another framework's name for a
        setting whose default was assumed, such as `lr` for `learning_rate`.
        """
        for absent in self._absent:
            if _is_misspelling(name, of=absent):
                read = self._readers[absent]
                if any(_can_read(read, value) for value in section.values_of(name)):
                    return absent
            elif absent in self.conversion.assumed:
                synonyms = _PEAK_KEY if _PEAK_KEY.fullmatch(absent) else _TYPE_KEY
                if synonyms.fullmatch(name) and any(map(_makes_a_choice, section.values_of(name))):
                    return absent
        return None

    def _is_overridden(self, name: str) -> bool:
        return name in self.conversion.overrides and name not in self._outer_names

    def _look_up(self, name: str) -> list[tuple[str, object]]:
        """The place and the raw value of each occurrence of a setting. This marks it as read."""
        if name not in self._looked_up and name not in self._outer_names:
            self.conversion.uses[name] += 1
        self._looked_up.add(name)
        if self._is_overridden(name):
            return [(name, self.conversion.overrides[name])]
        return [
            (section.place_of(name), value)
            for section in self.sections
            for value in section.values_of(name)
        ]

    def _read(self, name: str, place: str, given: object, read: Reader[T]) -> T:
        """`read(given)`. For a bad value, add a fault and return a dummy."""
        try:
            if isinstance(given, Unreadable):
                raise BadValue(given, given.reason)
            if is_placeholder(given):
                raise BadValue(given, "is an unresolved placeholder.")
            return read(given.value if isinstance(given, enum.Enum) else given)
        except BadValue as fault:
            self._add_fault(name, f"{place}={brief(given)} {fault.reason}", error=fault.error)
        return _dummy_value(read)

    def _add_fault(
        self, name: str, cause: str, fix: str | None = "...", error: type[Exception] = ValueError
    ) -> None:
        if fix is None:
            override = None
        elif name in self._outer_names:  # an override of this name would not reach this scheduler
            override = "schedulers=[...]"
        else:
            override = f"{name}={fix}"
        self.conversion.faults.append(Fault(cause, override, error))

    def _describe(self, name: str) -> str:
        """A setting as messages show it: `optimizer.lr=0.1`, or only its place if it is absent."""
        if found := self._look_up(name):
            place, given = found[0]
            return f"{place}={brief(given)}"
        return self._place(name)

    def _place(self, name: str) -> str:
        """Where an absent setting is expected."""
        return self.sections[0].place_of(name) if self.sections else name


def settings_under(sections: Sequence[Section], conversion: Conversion, *titles: str) -> Settings:
    """The settings of the top level, and of the sections whose paths have only these titles.

    A dotted key at the top level, as from the flag `--optimizer.lr`, counts as a nested one.
    """
    dotted: dict[tuple[str, ...], dict[str, object]] = {}
    for top_level in (section for section in sections if not section.path):
        for key, value in top_level.items():
            *path, name = key.split(".")
            if path:
                dotted.setdefault(tuple(path), {})[name] = value
    parts = [*sections, *(Section(keys, path) for path, keys in dotted.items())]
    return Settings([part for part in parts if set(part.path) <= set(titles)], conversion)


def _describe_in(section: Section, name: str) -> str:
    return f"{section.place_of(name)}={brief(section.values_of(name)[0])}"


def _would_be_lost(name: str, section: Section, *, strict: bool) -> bool:
    """Whether an unread key has a value that the user expects to change the rate."""
    if strict:
        return not all(map(is_null, section.values_of(name)))
    return is_schedule_option(name) and any(map(is_in_effect, section.values_of(name)))


def _makes_a_choice(given: object) -> bool:
    """Whether this is a value in effect, or a section that names a scheduler, as NeMo's `sched`."""
    if is_section(given):
        return any(any(Section(given).values_of(key)) for key in ("name", *CLASS_KEYS))
    return is_in_effect(given)


def _dummy_value(read: Reader[T]) -> T:
    for candidate in _DUMMY_VALUES:
        if _can_read(read, candidate):
            return read(candidate)
    # A name such as the scheduler's class decides what else is read, so the converter stops here.
    # The user sees the fault that was just added, and not this message.
    raise ValueError("Nothing can stand in for a name.")


def _is_misspelling(name: str, *, of: str) -> bool:
    typed, meant = spelling_key(name), spelling_key(of)
    if abs(len(typed) - len(meant)) > 1:
        return False
    return difflib.SequenceMatcher(a=typed, b=meant).ratio() >= 0.85


def _can_read(read: Reader[object], given: object) -> bool:
    try:
        read(given)
    except BadValue:
        return False
    return True
