"""The keywords given to `convert`, and what a conversion has to say about its settings."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

from jaxsched._convert.sections import plain_name
from jaxsched._core import suggest
from jaxsched._files import is_null


@dataclasses.dataclass(frozen=True)
class Fault:
    """Why the settings do not convert, and the override that mends it, such as `lr=...`."""

    cause: str
    override: str | None = None
    error: type[Exception] = ValueError
    advice: str = ""  # where no single override mends it


class Overrides:
    """The overrides, with what all the `Settings` of one conversion gather behind them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = {plain_name(name): value for name, value in values.items()}
        self.takers: Counter[str] = Counter()  # how many schedulers asked for each name
        self.assumed: dict[str, Any] = {}  # the defaults that stand for the rate or the shape
        self.faults: list[Fault] = []
        self.warnings: list[str] = []

    def share(self, *names: str) -> None:
        """Let these overrides serve all that asked for them."""
        for name in names:
            self.takers[name] = 1

    def check_taken(self) -> None:
        for name in (name for name, value in self.values.items() if not is_null(value)):
            if name not in self.takers:
                last = name.rpartition(".")[2]  # `steps` of `training.steps`
                hint = f"Pass it as {last}." if last in self.takers else suggest(name, self.takers)
                raise TypeError(f"the override {name!r} has no effect here. {hint}")
            if self.takers[name] > 1:
                raise ValueError(
                    f"the override {name!r} fits several schedulers. Override their whole list."
                )
