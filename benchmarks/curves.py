"""Reading public loss curves, and scoring forecasts of their final losses.

The folder has a JSON file for each model: a list of runs with a name, a schedule's config, steps
and losses. docs/forecast.md says where the runs come from.
"""

import json
from typing import NamedTuple

import numpy as np

import jaxsched as js
from jaxsched import forecast


class Run(NamedTuple):
    name: str  # shape_peak_length
    schedule: js.Schedule
    steps: np.ndarray
    losses: np.ndarray

    @property
    def length(self):
        return int(self.name.split("_")[-1])

    @property
    def is_finished_decay(self):
        return self.steps[-1] >= self.length - 250 and not self.name.startswith("constant")

    @property
    def curve(self):
        """The run as `fit` and `adapt` take it."""
        return self.schedule, self.steps, self.losses

    def until(self, step):
        kept = self.steps <= step
        return self._replace(steps=self.steps[kept], losses=self.losses[kept])


def read_runs(folder, model):
    runs = json.loads((folder / f"{model}.json").read_text())
    return {
        r["name"]: Run(
            r["name"], js.from_config(r["schedule"]), np.array(r["steps"]), np.array(r["losses"])
        )
        for r in runs
    }


def fit(runs):
    return forecast.fit([run.curve for run in runs])


def finals(law, runs):
    """The rows: real final losses, forecasts, and the two ends of their intervals."""
    ends = [(run.schedule, run.steps[-1]) for run in runs]
    forecasts = [(law.predict(*end), *law.interval(*end)) for end in ends]
    return np.array([[run.losses[-1] for run in runs], *np.transpose(forecasts)])


def mean_error(rows):
    return np.abs(rows[1] - rows[0]).mean()


def share_held(rows):
    real, _, low, high = rows[:4]
    return np.mean((low <= real) & (real <= high))


def half_width(rows):
    return np.median(rows[3] - rows[2]) / 2
