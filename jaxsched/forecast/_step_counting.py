"""Telling from its warmup whether a log counts the updates from 1. A schedule counts from 0."""

import numpy as np

from jaxsched._report import LoggedRates


def counts_from_one(logged: LoggedRates) -> bool:
    """Whether the rate that was logged at step `n` is surely the schedule's at `n - 1`.

    A linear warmup from 0 shows that: its line starts at step 1, and not at step 0. Any other
    warmup shows nothing, and neither does one that was logged too seldom or with too few digits.
    """
    top = int(np.argmax(logged.rates >= 0.98 * logged.rates.max()))
    # A single rate lies on a line from anywhere, unless it is the 0 at which the line starts.
    is_enough = top > 1 or logged.rates[0] == 0
    if logged.steps[0] < 1 or not is_enough:
        return False
    rise = logged[: top + 1]
    return _is_line_from(1, rise) and not _is_line_from(0, rise)


def _is_line_from(first_step: int, rise: LoggedRates) -> bool:
    """Whether a line that is 0 at `first_step` gives the rates to their last digit.

    The last rate may lie below the line, because the warmup may have ended before it.
    """
    distances = rise.steps - first_step
    least_slope = np.max((rise.rates - rise.precision) / np.maximum(distances, 1))
    # The 0.1% of slack is for rounding: one of the rates is exactly at the edge of its precision.
    is_near = np.abs(least_slope * distances - rise.rates) <= 1.001 * rise.precision
    return bool(is_near[:-1].all())
