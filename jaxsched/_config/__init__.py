"""Schedules as plain data, in config files, on a command line, and in pydantic and tyro."""

from jaxsched._config.command_line import read_schedule, read_settings, split_at_sources
from jaxsched._config.config_files import load, save
from jaxsched._config.mapping import from_config, to_config

__all__ = [
    "from_config",
    "load",
    "read_schedule",
    "read_settings",
    "save",
    "split_at_sources",
    "to_config",
]
