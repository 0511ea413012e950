"""Fit a law to short runs, forecast the loss under any schedule, and choose one untrained."""

from jaxsched.forecast._fitting import fit
from jaxsched.forecast._law import Law, load

__all__ = ["Law", "fit", "load"]
