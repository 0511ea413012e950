"""Seeing a schedule before running it: `describe`, `check` and `plot`."""

from jaxsched._report.arguments import as_concrete_schedule, as_total_steps
from jaxsched._report.axes import add_legend, axes_for, colours_for, literal
from jaxsched._report.check import check
from jaxsched._report.describe import describe
from jaxsched._report.extent import Extent
from jaxsched._report.finding import Finding
from jaxsched._report.logged import LoggedRates
from jaxsched._report.plot import plot
from jaxsched._report.probing import values_at, whole_stages
from jaxsched._report.wording import labelled_runs

__all__ = [
    "Extent",
    "Finding",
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
]
