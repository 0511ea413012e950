"""The best schedule of free form."""

import numpy as np
import scipy

from jaxsched._catalogue import Piecewise
from jaxsched.forecast._formula import Parameters, Units, cells, terms

_CORNERS = np.array([0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1])  # as shares of the decay
_CELLS = 1024


def design(law: Parameters, units: Units, total_steps: int, warmup_steps: int) -> Piecewise:
    """A warmup from 0 to at most `units.rate`, a plateau, and lines that never rise."""
    firsts, widths = cells(np.asarray(float(total_steps)), np.linspace(0, 1, _CELLS + 1))
    middles = firsts + (widths - 1) / 2

    def table(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the plateau's share of the run, the peak's of the highest, and each fall's ratio."""
        start = warmup_steps + shares[0] * (total_steps - warmup_steps)
        steps = np.append(warmup_steps, start + _CORNERS * (total_steps - start))
        return steps, units.rate * np.cumprod(np.insert(shares[1:], 1, 1))

    def final_loss(shares: np.ndarray) -> float:
        steps, values = table(shares)
        rates = np.interp(middles, np.append(0, steps), np.append(0, values))
        return float(terms(law, units, rates, widths).loss / law.B)

    linear = (1 - _CORNERS[1:]) / (1 - _CORNERS[:-1])
    starts = [np.array([plateau, 1, *linear]) for plateau in (0.1, 0.5, 0.8)]
    bounds = [(0, 0.99), (1e-3, 1), *[(0, 1)] * len(linear)]
    found = [scipy.optimize.minimize(final_loss, x, bounds=bounds, tol=1e-10) for x in starts]

    steps, values = table(min(found, key=lambda result: result.fun).x)
    steps, first = np.unique(steps.round().astype(int), return_index=True)
    short = [min(float(f"{value:.3g}"), units.rate) for value in values[first]]
    if not warmup_steps:
        return Piecewise(
            init_value=short[0], boundaries=steps[1:], values=short[1:], curve="linear"
        )
    return Piecewise(init_value=0.0, boundaries=steps, values=short, curve="linear")
