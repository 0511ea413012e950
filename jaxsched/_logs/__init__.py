"""Losses and learning rates from the files that training runs write."""

from jaxsched._logs.log import Log
from jaxsched._logs.names import is_held_out
from jaxsched._logs.read import read_log

__all__ = ["Log", "is_held_out", "read_log"]
