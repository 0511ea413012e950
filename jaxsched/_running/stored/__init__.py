"""The folder in which a sweep or a study saves its results and states.

A folder belongs to the functions and the data, not to one batch. A run is known by its own fields
and length. Every file is written once, whole, and says which work it came from. So tasks need no
lock, a kill spoils nothing, and no file depends on another.

| File | Holds |
| --- | --- |
| `sweep.json` | the manifest: the `Identity` of the first call, which claims the folder |
| `runs-*.npz` | some finished runs: their keys, fields and results |
| `states/STEP-ID/` | an orbax checkpoint with the states of some branches |
| `states/STEP-ID.npz` | their runs, curves and checksum. It is written after the checkpoint. |
| `trusted-*.json` | which differences a call with `trust_folder=True` has vouched for |

The modules, from the bottom up:

- `files`: the names of the files, and reading and writing them with checksums
- `run_keys`: what a run is known by
- `identity`: what a folder belongs to, and when another call may use it
- `results`: the files of finished runs
- `older_formats`: reading formats 1 and 2
- `folder`: claiming, checking, loading and saving
- `states`: the saved states
- `loading`: `load_results`
- `study_runs`: a study's runs with all their fields, for a forecast

Users' folders hold all of this, so a change to what is written needs a new format.
"""

from jaxsched._running.stored.files import locate
from jaxsched._running.stored.folder import Folder
from jaxsched._running.stored.identity import Call, is_sampled_update
from jaxsched._running.stored.loading import load_results
from jaxsched._running.stored.results import History, Results
from jaxsched._running.stored.states import (
    DamagedState,
    SavedState,
    StateFiles,
    require_place_for_states,
)
from jaxsched._running.stored.study_runs import SavedRun, is_results_folder, read_study

__all__ = [
    "Call",
    "DamagedState",
    "Folder",
    "History",
    "Results",
    "SavedRun",
    "SavedState",
    "StateFiles",
    "is_results_folder",
    "is_sampled_update",
    "load_results",
    "locate",
    "read_study",
    "require_place_for_states",
]
