"""Fit a law to short runs, forecast the loss under any schedule, and choose a long run's."""

from jaxsched.forecast._fitting import fit
from jaxsched.forecast._law import Law, load
from jaxsched.forecast._law import plot_runs as _plot_runs  # noqa: F401 (for the command line)
from jaxsched.forecast._law import resolution as _resolution  # noqa: F401
from jaxsched.forecast._law import risks as _risks  # noqa: F401
from jaxsched.forecast._law import run_in_progress as _run_in_progress  # noqa: F401
from jaxsched.forecast._stored import is_saved_law as _is_saved_law  # noqa: F401

__all__ = ["Law", "fit", "load"]
