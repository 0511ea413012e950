"""Building batches of schedules, and tables of them."""

from jaxsched._batches.batch import evaluate, stack, take, unstack
from jaxsched._batches.grid import grid
from jaxsched._batches.outcome import StudyResult
from jaxsched._batches.rows import Rows, leading_size
from jaxsched._batches.runs import as_batch
from jaxsched._batches.sampling import log_uniform, sample, uniform
from jaxsched._batches.table import column_name, input_columns, tabulate, varying_fields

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
