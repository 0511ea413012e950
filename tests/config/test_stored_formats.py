"""Files that earlier releases wrote. They must open for ever: add to them, never rewrite them."""

import pickle
from pathlib import Path

import pytest

import jaxsched as js

FORMATS = Path(__file__).parents[1] / "data" / "formats"
PARTS = [
    js.WarmupStableDecay(
        peak_value=3e-4, warmup_steps=2, total_steps=10, decay_steps=4, curve="cosine"
    ),
    js.Noam(d_model=8),
    js.ExponentialDecay(peak_value=1, decay_steps=1.5e13, decay_rate=0.99999, staircase=True),
]
STORED = js.ByEpoch(js.Join(PARTS, boundaries=[10, 10**8 + 1]), steps_per_epoch=3)


@pytest.mark.parametrize("name", ["config.json", "config.yaml"])
def test_configs(name):
    assert js.load(FORMATS / name) == STORED


def test_pickles():
    stored = pickle.loads((FORMATS / "schedules.pickle").read_bytes())
    assert stored["schedule"] == STORED
    assert js.unstack(stored["grid"]) == [js.Noam(d_model=8), js.Noam(d_model=8, max_value=0.5)]
    assert js.unstack(stored["mixed"]) == [STORED, js.Constant(1)]
