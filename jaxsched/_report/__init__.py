"""Seeing a schedule before running it: `describe`, `check` and `plot`."""

from jaxsched._core.schedule import Schedule
from jaxsched._report.notebook import as_html

# Attached from here, because the core imports nothing of ours.
Schedule._repr_html_ = as_html  # type: ignore[attr-defined]
