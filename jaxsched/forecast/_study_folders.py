"""From a study's folder back to what `study` took and returned: a batch, and its result."""

from collections.abc import Mapping

import numpy as np

from jaxsched._batches import InputKey, StudyResult, stack
from jaxsched._config import from_config
from jaxsched._core import Child, Children, PyTree, fields_of, registry
from jaxsched._files import PathLike, path_text
from jaxsched._running import SavedRun, read_study


def study_in(folder: PathLike) -> tuple[PyTree, StudyResult]:
    """All finished runs as one study, whichever calls or tasks trained them."""
    runs = read_study(folder, "fit")
    try:
        batch = _batch_of(runs)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"fit: the schedules in {path_text(folder)} cannot be rebuilt: {error} Give fit the"
            " batch, and what study returns for it."
        ) from None
    return batch, _result_of(runs)


def _batch_of(runs: list[SavedRun]) -> dict[str, PyTree]:
    batch: dict[str, PyTree] = {}
    for key in runs[0].inputs:
        entry, *path = key
        if not path:
            batch[entry] = np.array([run.inputs[key] for run in runs])
        elif path == ["type"]:
            batch[entry] = stack([from_config(_config_at((entry,), run.inputs)) for run in runs])
    return batch


def _config_at(path: InputKey, inputs: Mapping[InputKey, object]) -> dict[str, object]:
    """The config of the schedule whose fields begin with `path`."""
    # In a batch of several classes, the inputs of the other classes are there too, as None.
    schedules = [key[:-1] for key, value in inputs.items() if key[-1] == "type" and value]
    if path not in schedules:
        raise ValueError("a plain function of the step is not saved.")
    config = {"type": inputs[*path, "type"]}
    for name, field in fields_of(registry.find(config["type"])).items():
        if isinstance(field.kind, Children):
            count = 1 + max((int(x[-1]) for x in schedules if x[:-1] == (*path, name)), default=0)
            config[name] = [_config_at((*path, name, str(i)), inputs) for i in range(count)]
        elif isinstance(field.kind, Child):
            config[name] = _config_at((*path, name), inputs)
        elif (*path, name) in inputs:  # otherwise the class has gained the field since
            config[name] = inputs[*path, name]
    return config


def _result_of(runs: list[SavedRun]) -> StudyResult:
    """Calls with other lengths have measured at other steps. A curve is NaN at those it lacks."""
    steps = np.unique(np.concatenate([run.steps for run in runs]))
    final, curves = {}, {}
    for measured, first in runs[0].curves.items():
        if first.ndim != 1 or np.iscomplexobj(first):  # it cannot be a loss
            continue
        name = measured or "result"  # as `tabulate` calls a bare number
        final[name], curves[name] = (
            np.full(len(runs), np.nan),
            np.full((len(runs), len(steps)), np.nan),
        )
        for row, run in enumerate(runs):
            curves[name][row, np.searchsorted(steps, run.steps)] = run.curves[measured]
            if run.length is not None:
                final[name][row] = curves[name][row, np.searchsorted(steps, run.length)]
    return StudyResult(final, steps, curves, updates=0)
