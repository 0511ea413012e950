"""Building batches of schedules, taking them apart, and listing their runs beside the results."""

from jaxsched._batches.plans import Plan, Segment
from jaxsched._batches.rows import Rows, in_own_classes, leading_size, rows_by_class
from jaxsched._batches.search import grid, log_uniform, sample, uniform
from jaxsched._batches.stacking import as_batch, evaluate, stack, take, unstack
from jaxsched._batches.tabulation import (
    Column,
    InputKey,
    StudyResult,
    all_inputs,
    as_written,
    column_name,
    input_columns,
    input_names,
    tabulate,
    varying_fields,
)

__all__ = [
    "Column",
    "InputKey",
    "Plan",
    "Rows",
    "Segment",
    "StudyResult",
    "all_inputs",
    "as_batch",
    "as_written",
    "column_name",
    "evaluate",
    "grid",
    "in_own_classes",
    "input_columns",
    "input_names",
    "leading_size",
    "log_uniform",
    "rows_by_class",
    "sample",
    "stack",
    "tabulate",
    "take",
    "uniform",
    "unstack",
    "varying_fields",
]
