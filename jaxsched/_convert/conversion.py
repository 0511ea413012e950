"""The state of one call of `convert`: its overrides, and the faults and warnings found so far."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

from jaxsched._convert.sections import Section, plain_name
from jaxsched._core import suggest
from jaxsched._files import is_null


@dataclasses.dataclass(frozen=True)
class Fault:
    """One reason why the settings do not convert.

    Attributes:
        cause: what is wrong, as a sentence.
        override: the keyword argument that would fix it, such as `lr=...`.
        error: the class of exception to raise.
        advice: what to do instead, if no single override fixes it.
    """

    cause: str
    override: str | None = None
    error: type[Exception] = ValueError
    advice: str = ""


class Conversion:
    """What all the `Settings` of one call of `convert` have in common.

    Attributes:
        overrides: the keyword arguments of the call.
        uses: for each name that the converter knows, how many `Settings` have read it. An override
            of an unknown name would have no effect, and one that several read would be ambiguous.
        assumed: the defaults that were taken for the peak rate or for the type of schedule. These
            two do the most harm if the config does set them, under a name that was not read.
        defaulted: the names of all settings that took a default other than 0 or None.
        sections_read: the sections in which settings were looked up.
        faults: the reasons to refuse the settings.
        warnings: the messages to issue if the settings do convert.
    """

    def __init__(self, overrides: Mapping[str, object]) -> None:
        self.overrides = {plain_name(name): value for name, value in overrides.items()}
        self.uses: Counter[str] = Counter()
        self.assumed: dict[str, object] = {}
        self.defaulted: set[str] = set()
        self.sections_read: list[Section] = []
        self.faults: list[Fault] = []
        self.warnings: list[str] = []

    def count_as_one_use(self, *names: str) -> None:
        """Declare that these names have meant the same thing wherever they were read so far."""
        for name in names:
            self.uses[name] = 1

    def check_overrides_are_used(self) -> None:
        """Refuse an override that nothing read, or that several schedulers read."""
        for name, value in self.overrides.items():
            if is_null(value):  # None only drops a key, which need not be one that is read
                continue
            if name not in self.uses:
                last = name.rpartition(".")[2]  # `steps`, if the user passed `training.steps`
                hint = f"Pass it as {last}." if last in self.uses else suggest(name, self.uses)
                raise TypeError(f"the override {name!r} has no effect here. {hint}")
            if self.uses[name] > 1:
                raise ValueError(
                    f"the override {name!r} fits several schedulers. Override their whole list."
                )
