"""Each threshold in docs/inspecting.md, from just below and from just above."""

import itertools
import re
from pathlib import Path
from typing import get_args

import jax.numpy as jnp
import pytest

import jaxsched as js
from jaxsched._report import FindingKind


def line(*points):
    """Straight lines through (step, value) points. Two points at one step make a jump."""
    parts = [
        (stop, js.Ramp(init_value=begin, end_value=end, steps=stop - start))
        for (start, begin), (stop, end) in itertools.pairwise(points)
        if stop > start
    ]
    return js.Join([ramp for _, ramp in parts], boundaries=[stop for stop, _ in parts[:-1]])


def cosine(**fields):
    return js.WarmupCosine(**{"peak_value": 2, "total_steps": 1000, "end_value": 0.2} | fields)


def wave(floor=0):
    return js.convert("torch", {"type": "CosineAnnealingLR", "lr": 1, "T_max": 1000}, eta_min=floor)


def floored(at):
    return js.ExponentialDecay(peak_value=2, decay_steps=at, decay_rate=0.5, min_value=1)


def stair(at, value=0.1):
    return js.Piecewise(init_value=1, boundaries=[at], values=[value])


def cycles(period):
    return js.CosineRestarts(peak_value=1, period_steps=period)


def restart(low=0.1, top=2):
    parts = [cosine(total_steps=500, end_value=low), cosine(total_steps=500, peak_value=top)]
    return js.Join(parts, boundaries=[500])


def stairs_of_a_function(count):
    return lambda step: 1 + jnp.minimum(step // 200, count) - step / 2000


def dip(length, value=0):
    return js.Piecewise(init_value=1, boundaries=[300, 300 + length], values=[value, 1])


# The kind, a run of one number, a number that passes and a number that is reported.
THRESHOLDS = {
    "1% below the peak": ("no-peak", lambda x: (line((0, 0), (1000, 2)), x), 993, 989),
    "90% in the warmup": ("all-warmup", lambda x: (cosine(warmup_steps=x), 1000), 900, 901),
    "1% climbed back": ("climbs-back", lambda x: (wave(), x), 1060, 1070),
    "a trough at half": ("climbs-back", lambda x: (wave(floor=x), 1500), 0.51, 0.49),
    "5% of the fall": ("cut-short", lambda x: (line((0, 2), (1000, 1)), x), 953, 949),
    "10% of the steps": ("cut-short", lambda x: (cosine(), x), 902, 898),
    "short of the warmup": ("cut-short", lambda x: (cosine(warmup_steps=20), x), 977, 980),
    "4% after the end": ("over-early", lambda x: (cosine(total_steps=x), 1000), 961, 959),
    "1.5% at 0": ("over-early", lambda x: (cosine(total_steps=x, end_value=0), 1000), 986, 984),
    "over by the warmup": ("over-early", lambda x: (cosine(warmup_steps=20), x), 1023, 1020),
    "a probability rests": ("over-early", lambda x: (line((0, 1), (x, 0.1)), 1000), 790, 810),
    "...from 0.5": ("over-early", lambda x: (line((0, x), (100, 0.1)), 1000), 0.51, 0.49),
    "...to 1": ("over-early", lambda x: (line((0, x), (100, 0.1)), 1000), 1, 1.01),
    "a third at a floor": ("floor", lambda x: (floored(x), 1000), 670, 663),
    "90% on the last stair": ("floor", lambda x: (stair(x), 1000), 102, 98),
    "5% at zero": ("zero", lambda x: (dip(x), 1000), 48, 52),
    "a millionth of the peak": ("zero", lambda x: (dip(100, x), 1000), 1.1e-6, 0.9e-6),
    "1.5 times the peak": ("above-peak", lambda x: (cosine(end_value=x), 1000), 2.98, 3.02),
    "30 times the warmup": (
        "above-peak",
        lambda x: (line((0, 0), (50, 1), (1000, x)), 1000),
        29,
        31,
    ),
    "30 times the stair": ("above-peak", lambda x: (stair(500, x), 1000), 29, 31),
    "a flat warmup of 10%": ("above-peak", lambda x: (stair(x, 100), 1000), 98, 102),
    "20 cycles": ("short-cycles", lambda x: (cycles(10), x), 200, 210),
    "more cycles than steps": ("short-cycles", lambda x: (cycles(50), x), 2500, 2550),
    "200 steps in a cycle": ("short-cycles", lambda x: (cycles(x), 1e6), 201, 199),
    "a jump of 5%": (
        "jump",
        lambda x: (line((0, 1), (500, 1), (500, x), (1000, 0.9)), 1000),
        0.952,
        0.948,
    ),
    "a jump of 0.1% of the peak": (
        "jump",
        lambda x: (line((0, 1), (400, 0.002), (500, 0.002), (500, 0.002 + x), (1000, 0.004)), 1000),
        0.00095,
        0.00105,
    ),
    "4 times the slope": (
        "jump",
        lambda x: (line((0, 0), (10, 10), (10, 9 + x), (20, 19 + x)), 20),
        3.9,
        4.1,
    ),
    "a restart from half": ("jump", lambda x: (restart(low=x), 1000), 0.98, 1.02),
    "a restart 5% higher": ("jump", lambda x: (restart(top=x), 1000), 2.08, 2.12),
    "a second warmup from half": (
        "jump",
        lambda x: (line((0, 2), (500, x), (500, 0), (600, 2), (1000, 0.1)), 1000),
        0.98,
        1.02,
    ),
    "three jumps alike": ("jump", lambda x: (stairs_of_a_function(x), 1000), 3, 2),
    "a jump at step 1": ("jump", lambda x: (line((0, 9), (x, 9), (x, 2), (1000, 1)), 1000), 1, 2),
}


@pytest.mark.parametrize(("kind", "run", "passes", "fails"), THRESHOLDS.values(), ids=THRESHOLDS)
def test_both_sides(kind, run, passes, fails):
    assert js.check(*run(passes)) == []
    assert {finding.kind for finding in js.check(*run(fails))} == {kind}


def test_the_docs_list_every_kind():
    page = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text()
    assert re.findall(r"^\| `([a-z-]+)` \|", page.partition("### Findings")[2], re.M) == list(
        get_args(FindingKind)
    )


def test_every_step_is_seen_up_to_16384():
    assert "about" not in js.describe(cosine(), 16_384)
    assert "about" in js.describe(cosine(), 16_385)
