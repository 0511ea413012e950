"""Seeing a schedule before running it: `describe`, `check`, `plot` and the view in a notebook.

They build on three modules. `survey` samples a run's values, `segments` divides the samples into
the phases that a reader sees, and `extent` says what the schedule does beyond any one run.
"""

from jaxsched._report import wording
from jaxsched._report.checking import check
from jaxsched._report.describing import describe
from jaxsched._report.extent import Extent
from jaxsched._report.figures import add_legend, axes_for, colours_for, literal
from jaxsched._report.findings import Finding, FindingKind
from jaxsched._report.logged_rates import LoggedRates
from jaxsched._report.plotting import plot
from jaxsched._report.report_arguments import as_concrete_schedule, as_total_steps
from jaxsched._report.survey import values_at, whole_stages
from jaxsched._report.wording import labelled_runs

__all__ = [
    "Extent",
    "Finding",
    "FindingKind",
    "LoggedRates",
    "add_legend",
    "as_concrete_schedule",
    "as_total_steps",
    "axes_for",
    "check",
    "colours_for",
    "describe",
    "labelled_runs",
    "literal",
    "plot",
    "values_at",
    "whole_stages",
    "wording",
]
