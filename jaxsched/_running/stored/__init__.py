"""The folder in which a sweep or a study saves its results."""

from jaxsched._running.stored.agreement import is_finite, reproduces
from jaxsched._running.stored.columns import Columns, load_results, study_columns, study_rows
from jaxsched._running.stored.digests import as_jax_sees, bytes_of, data_digest, program_digest
from jaxsched._running.stored.files import locate
from jaxsched._running.stored.folder import Folder

__all__ = [
    "Columns",
    "Folder",
    "as_jax_sees",
    "bytes_of",
    "data_digest",
    "is_finite",
    "load_results",
    "locate",
    "program_digest",
    "reproduces",
    "study_columns",
    "study_rows",
]
