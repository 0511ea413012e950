"""What a study returns."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class StudyResult:
    """The measurements of a study as NumPy arrays of floats, in the structure that `measure` gave.

    Attributes:
        final: a row for each run, measured after its last update. NaN if the run was stopped.
        steps: the numbers of updates after which the curves were measured.
        curves: of shape `[runs, steps, ...]`. NaN after a run has ended or was stopped.
        updates: how many were computed. What runs share counts once, and saved runs not at all.
    """

    final: Any
    steps: np.ndarray
    curves: Any
    updates: int
