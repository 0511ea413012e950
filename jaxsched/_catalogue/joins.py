"""Combinators that put one phase after another."""

import dataclasses
from typing import Any

import optax

from jaxsched._catalogue.rules import check_length, length_of
from jaxsched._core.numbers import Boundaries
from jaxsched._core.position import Position
from jaxsched._core.schedule import Schedule, Schedules


class Join(Schedule):
    """One schedule after another, as in `optax.join_schedules`.

    `schedules[i + 1]` takes over at `boundaries[i]`, and counts its own steps from 0.

    >>> js.Join([js.Constant(1), js.Constant(0.5)], boundaries=[10])([9, 10]).tolist()
    [1.0, 0.5]
    """

    schedules: Schedules = dataclasses.field(kw_only=False)
    boundaries: Boundaries

    def _check(self) -> None:
        needed = length_of(self, "schedules") - 1
        check_length(self, "boundaries", needed, "one between each two schedules")

    def _exact_formula(self, step: Position) -> Any:
        boundaries = [self.boundaries[i] for i in range(len(self.schedules) - 1)]
        return optax.join_schedules(self.schedules, boundaries)(step)
