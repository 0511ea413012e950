"""Schedules as plain data and as files."""

from jaxsched._config.files import load, save
from jaxsched._config.mapping import from_config, to_config
from jaxsched._config.words import read_schedule, read_settings, split_at_sources

__all__ = [
    "from_config",
    "load",
    "read_schedule",
    "read_settings",
    "save",
    "split_at_sources",
    "to_config",
]
