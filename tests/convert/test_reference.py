"""Rates recorded from the frameworks themselves, and from the logs of public training runs."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js

pytestmark = pytest.mark.accuracy

ROOT = Path(__file__).parents[2]
FRAMEWORKS, TRAINERS, REAL_INPUTS = (
    json.loads((ROOT / "tests" / "data" / f"{name}.json").read_text())
    for name in ("frameworks", "trainers", "real_inputs")
)
LOGS = ROOT.parent / "shared" / "reference" / "logged_runs.json"
ABSENT = pytest.mark.skip(reason="../shared/reference/logged_runs.json is absent")
LOGGED = (
    json.loads(LOGS.read_text())
    if LOGS.exists()
    else [pytest.param({"name": "logged_runs"}, marks=ABSENT)]
)
SAME_SHAPE = 128  # padded steps let the cases of one structure share a compile


def is_neox_cosine_with_a_floor(case):
    if case["framework"] != "neox":
        return False
    settings = {name.replace("-", "_"): value for name, value in case["settings"].items()}
    return settings.get("lr_decay_style") == "cosine" and bool(settings.get("min_lr"))


@pytest.mark.parametrize("case", FRAMEWORKS + TRAINERS + LOGGED, ids=lambda case: case["name"])
def test_gives_the_recorded_rates(case):
    if "config" in case:
        schedule = js.from_config(case["config"])
    else:
        versioned = re.search("AnnealingLR(?=')|rampup_batch_size", str(case["settings"]))
        differs = versioned[0] if versioned and case["framework"] == "megatron" else None
        if is_neox_cosine_with_a_floor(case):
            differs = "min_lr"
        with pytest.warns(UserWarning, match=differs) if differs else contextlib.nullcontext():
            schedule = js.convert(case["framework"], case["settings"])
    restored = js.from_config(json.loads(json.dumps(js.to_config(schedule))))
    assert restored == schedule

    steps, expected = case["steps"], case["values"]
    padded = np.pad(steps, (0, -len(steps) % SAME_SHAPE))
    for candidate in (schedule, restored):
        np.testing.assert_allclose(
            np.asarray(candidate(padded))[: len(steps)],
            expected,
            rtol=1e-5 + case.get("rtol", 0),
            atol=1e-6 * max(expected) + case.get("atol", 0),
        )


@pytest.mark.parametrize("case", REAL_INPUTS, ids=lambda case: case["name"])
def test_inputs_modelled_on_real_configs(case):
    def convert():
        return js.convert(case["framework"], case["settings"], **case.get("overrides", {}))

    if "mentions" in case:
        with pytest.raises((ValueError, UserWarning), match=case["mentions"]):  # warnings raise
            convert()
    else:
        expected = case["values"]
        values = convert()(case["steps"])
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-6 * max(expected))
