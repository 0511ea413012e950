"""The plan of a study as plain data: its segments, its cost, its table, and its parts for tasks."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple, overload

import numpy as np

from jaxsched._batches.tabulation import input_columns
from jaxsched._core import PyTree, brief

# `split` may part runs whose common start is one update, or this fraction of the shortest of them.
# All warmups from 0 have their first update in common, whatever their peaks.
_NEGLIGIBLE_START = 0.01


class Segment(NamedTuple):
    """The updates from `start` up to but not including `stop`, made once for all runs on them."""

    parent: int | None  # the segment whose last state it starts from; None for a new state
    start: int
    stop: int
    run: int  # a run whose values it follows: the longest of them
    ends: tuple[int, ...]  # the runs that are finished at `stop`


class Plan(Sequence[Segment]):
    """What `plan` returns: a sequence of segments, in which a parent comes before its children."""

    def __init__(self, runs: PyTree, segments: Sequence[Segment]) -> None:
        self.runs, self._segments = runs, tuple(segments)

    def __len__(self) -> int:
        return len(self._segments)

    @overload
    def __getitem__(self, index: int) -> Segment: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Segment]: ...
    def __getitem__(self, index: int | slice) -> Segment | Sequence[Segment]:
        return self._segments[index]

    @property
    def updates(self) -> int:
        """The number of updates in all segments."""
        return sum(segment.stop - segment.start for segment in self)

    @property
    def separate_updates(self) -> int:
        """The number of updates if each run were trained on its own."""
        return sum(segment.stop * len(segment.ends) for segment in self)

    def split(self, n: int) -> list[np.ndarray]:
        """At most `n` arrays of run indices for `take`, of about equal cost.

        Runs that share a start stay together, so there may be fewer than `n`.
        """
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"split: n={brief(n)} is not an integer, 1 or more.")
        families = sorted(self._families(), key=lambda family: -family[0])
        parts: list[list[int]] = [[] for _ in range(min(n, len(families)))]
        costs = [(0, part) for part in range(len(parts))]
        for cost, runs in families:  # the costliest first, each to the part that has the least
            total, part = costs[0]
            parts[part] += runs
            heapq.heapreplace(costs, (total + cost, part))
        return [np.array(runs) for runs in sorted(map(sorted, parts))]

    def _families(self) -> list[tuple[int, list[int]]]:
        """The cost and the runs of each group of runs that share a start worth sharing."""
        shortest = [segment.stop if segment.ends else np.inf for segment in self]
        for index, segment in reversed(list(enumerate(self))):
            if segment.parent is not None:
                shortest[segment.parent] = min(shortest[segment.parent], shortest[index])

        family_of: dict[int | None, int] = {}  # for each segment, the first one of its family
        costs: dict[int, int] = {}
        runs: dict[int, list[int]] = {}
        for index, (parent, start, stop, _, ends) in enumerate(self):
            if parent in family_of:
                family = family_of[index] = family_of[parent]
                costs[family] += stop - start
                runs[family] += ends
            elif ends or stop > max(1, _NEGLIGIBLE_START * shortest[index]):
                family_of[index], costs[index], runs[index] = index, stop, list(ends)
        return [(costs[family], runs[family]) for family in runs]

    def labels(self) -> dict[int, str]:
        """For each run, its index and the fields that vary: `run 0 (total_steps=100)`."""
        columns = list(input_columns(self.runs))
        labels = {}
        for run in sorted(run for segment in self for run in segment.ends):
            fields = [f"{name}={x[run]}" for name, x in columns if x[run] is not None]
            labels[run] = f"run {run} ({', '.join(fields)})" if fields else f"run {run}"
        return labels

    def __str__(self) -> str:
        labels = self.labels()
        rows = [["segment", "parent", "start", "stop", "run", "ends"]]
        for index, (parent, start, stop, run, ends) in enumerate(self):
            numbers = [index, "-" if parent is None else parent, f"{start:,}", f"{stop:,}", run]
            rows.append([*map(str, numbers), "; ".join(labels[run] for run in ends)])
        widths = [max(len(row[column]) for row in rows) for column in range(5)]
        lines = ["  ".join([*map(str.rjust, row, widths), row[5]]).rstrip() for row in rows]
        cost = f"{self.updates:,} updates, where separate runs take {self.separate_updates:,}."
        return "\n".join([*lines, cost])

    def __repr__(self) -> str:
        return f"<Plan of {len(self):,} segments and {self.updates:,} updates>"
