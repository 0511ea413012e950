"""The final losses of many schedules, against the law's sum over every step in NumPy."""

import json
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import jaxsched as js
from benchmarks.measure import race


def saved_law(law):
    """The parameters and the units, as the law's file has them."""
    with tempfile.TemporaryDirectory() as folder:
        law.save(Path(folder, "law.json"))
        data = json.loads(Path(folder, "law.json").read_text())
    return SimpleNamespace(**data["parameters"], **data["units"])


def summed_loss(law, rates):
    """The loss after updates at these rates, with a term for each, as docs/forecast.md has it."""
    rates = rates / law.rate
    progress = (1 + np.sum(rates**law.r * (1 + law.h) / (rates + law.h))) / law.steps
    left = (1 + law.C * np.cumsum(rates[::-1])[::-1]) ** -law.beta
    noise = np.sum(rates**law.q * np.diff(left, append=1))
    reducible = law.A * progress**-law.alpha * (1 + law.D / (progress + law.D))
    return law.L0 + reducible + (law.B + law.E * reducible) * noise


def candidates(total_steps):
    wsd = js.WarmupStableDecay(
        peak_value=1, warmup_steps=300, total_steps=total_steps, decay_steps=1
    )
    decays = np.linspace(0.02, 0.9, 40) * total_steps
    return js.grid(wsd, peak_value=np.geomspace(5e-4, 2e-3, 25), decay_steps=decays.round())


def rows(law):
    short, long, numbers = candidates(10**5), candidates(10**7), saved_law(law)
    steps = np.arange(10**5, dtype=float)

    def by_numpy():
        pairs = zip(short.peak_value, short.decay_steps, strict=True)
        corners = (([0, 300, 10**5 - decay, 10**5], [0, peak, peak, 0]) for peak, decay in pairs)
        return np.array([summed_loss(numbers, np.interp(steps, *table)) for table in corners])

    with warnings.catch_warnings(action="ignore"):  # of lengths far beyond the fitted runs
        ours = {"1e5": lambda: law.predict(short, 10**5), "1e7": lambda: law.predict(long, 10**7)}
        times = race(ours, rounds=21) | race({"numpy": by_numpy}, rounds=3)
        gap = np.abs(ours["1e5"]() - by_numpy()).max()
    yield "1,000 final losses at 1e5 steps: milliseconds", 1e3 * times["1e5"], None, None
    yield "The same: times as fast as NumPy", times["numpy"] / times["1e5"], 100, None
    yield "The same: largest difference from NumPy", gap, None, 2e-4
    yield "At 1e7 steps: time over that at 1e5", times["1e7"] / times["1e5"], None, 2
