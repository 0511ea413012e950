"""Training the runs of a batch: `sweep`, `study`, and the `plan` that a study carries out.

`sweeping`, `studying` and `planning` hold those three functions. They stand on:

- `arguments`, `lengths`: checking what the user gave
- `tracing`: fresh traces of the user's functions, and when an earlier compile may be reused
- `callbacks`: the Python functions that a traced program calls
- `progress_bar`: what is printed to stderr
- `devices`: placing arrays, and agreement between processes
- `stored`: the folder, with its results and saved states

A study also has:

- `functions`: `init`, `step` and `measure`, traced and checked
- `sharing`, `route`: which runs start alike, and the order in which the branches are trained
- `lanes`, `sharded`: training many branches side by side, or one at a time across a mesh
- `stream`: reading the data batches
- `measurements`, `state_store`: what is recorded and saved of the runs
- `trainer`: the loop that ties these together
"""

from jaxsched._running.planning import plan
from jaxsched._running.stored import SavedRun, is_results_folder, load_results, read_study
from jaxsched._running.studying import study
from jaxsched._running.sweeping import sweep

__all__ = ["SavedRun", "is_results_folder", "load_results", "plan", "read_study", "study", "sweep"]
