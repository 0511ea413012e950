"""Building batches of schedules, taking them apart, and listing their runs beside the results."""

from jaxsched._batches.rows import Rows, leading_size
from jaxsched._batches.search import grid, log_uniform, sample, uniform
from jaxsched._batches.stacking import as_batch, evaluate, stack, take, unstack
from jaxsched._batches.tabulation import (
    StudyResult,
    column_name,
    input_columns,
    tabulate,
    varying_fields,
)

__all__ = [
    "Rows",
    "StudyResult",
    "as_batch",
    "column_name",
    "evaluate",
    "grid",
    "input_columns",
    "leading_size",
    "log_uniform",
    "sample",
    "stack",
    "tabulate",
    "take",
    "uniform",
    "unstack",
    "varying_fields",
]
