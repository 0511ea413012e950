"""A chart made of characters."""

import numpy as np

from jaxsched._report import wording
from jaxsched._report.survey import Survey

_ROWS = 10
_BRAILLE = 0x2800
_BRAILLE_DOTS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


def draw_chart(survey: Survey, width: int, *, plain: bool) -> str:
    low, high = (float(f.reduce(survey.values, initial=0)) for f in (np.fmin, np.fmax))
    labels = [wording.rate(high), *[""] * (_ROWS - 2), wording.rate(low)]
    margin = max(map(len, labels))
    columns = max(width - margin - 2, 10)
    dots = np.ones((1, 1), int) if plain else _BRAILLE_DOTS
    down, across = dots.shape

    lowest, highest = _column_ranges(survey, columns * across)
    top, bottom = (
        np.round((high - v) / (high - low or 1) * (_ROWS * down - 1)) for v in (highest, lowest)
    )
    if high == low:
        top = bottom = top + _ROWS * down - 1
    row = np.arange(_ROWS * down)[:, None]
    lit = ((top <= row) & (row <= bottom)).reshape(_ROWS, down, columns, across)
    cells = np.einsum("rdca,da->rc", lit, dots)

    def character(cell: int) -> str:
        return " " if not cell else "*" if plain else chr(_BRAILLE + cell)

    lines = [
        f"{label:>{margin}} |{''.join(map(character, line))}".rstrip()
        for label, line in zip(labels, cells, strict=True)
    ]
    axis = f"{'':{margin}} +{'-' * columns}"
    return "\n".join([*lines, axis, f"{'':{margin}}  0{survey.total_steps:>{columns - 1},}"])


def _column_ranges(survey: Survey, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value in each column, so that nothing brief falls between two."""
    last = max(survey.total_steps - 1, 1)
    at_edges = np.interp(np.linspace(0, last, columns + 1), survey.steps, survey.values)
    column = np.minimum(survey.steps / last * columns, columns - 1).astype(int)
    lowest, highest = (f(at_edges[:-1], at_edges[1:]) for f in (np.fmin, np.fmax))
    np.fmin.at(lowest, column, survey.values)
    np.fmax.at(highest, column, survey.values)
    return lowest, highest
