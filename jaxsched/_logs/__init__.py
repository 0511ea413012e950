"""Losses and learning rates from the files that training runs write."""

from jaxsched._logs.log import Log, read_log
from jaxsched._logs.names import is_held_out

__all__ = ["Log", "is_held_out", "read_log"]
