"""Running work over a batch: `sweep` and `study`."""

from jaxsched._running.runner import sweep
from jaxsched._running.stored import load_results
from jaxsched._running.study import study

__all__ = ["load_results", "study", "sweep"]
