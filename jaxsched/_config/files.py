"""Schedules to and from files."""

import os
from pathlib import Path

from jaxsched._config.mapping import from_config, to_config
from jaxsched._config.sections import section_of
from jaxsched._core import Schedule
from jaxsched._files import read_data, write_data


def save(schedule: Schedule, path: str | os.PathLike[str]) -> None:
    """Write a schedule as JSON or YAML, by extension. A failure leaves the old file whole.

    Args:
        schedule: one schedule, with no plain function in it.
        path: ends in .json, .yaml or .yml.
    """
    write_data(to_config(schedule), path)


def load(path: str | os.PathLike[str], key: str | None = None) -> Schedule:
    """Read a schedule from a JSON, YAML or TOML file, by extension. Nothing is imported or run.

    Args:
        path: ends in .json, .yaml, .yml or .toml.
        key: where the schedule is in a larger config, such as "optimizer.schedule".
    """
    return schedule_in(read_data(Path(path), foreign=key is not None), path, key)


def schedule_in(content: object, path: str | os.PathLike[str], key: str | None) -> Schedule:
    try:
        return from_config(section_of(content, key))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{path}: {f'{key}: ' if key else ''}{error}") from None
