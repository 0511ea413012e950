"""Runs that follow a known law, summed over every step with none of the package's code."""

import functools

import numpy as np

import jaxsched as js
from jaxsched import forecast
from jaxsched._logs.log import Log

PEAK, WARMUP, LENGTH = 1e-3, 100, 4000
TRUTH = {
    **{"L0": 2.6, "A": 0.35, "alpha": 0.4, "D": 0.004, "r": 0.9, "h": 8},
    **{"B": 0.25, "E": 0.25, "q": 0.6, "C": 0.6, "beta": 0.25},
}
SHARP_DECAYS_PAY = {"A": 1.0, "B": 0.3}  # changes after which a free form beats a plain decay
STEPS = np.arange(100, LENGTH + 1, 100)


def wsd(**fields):
    usual = {"peak_value": PEAK, "warmup_steps": WARMUP, "total_steps": LENGTH}
    return js.WarmupStableDecay(**usual | {"decay_steps": "20%"} | fields)


def rates_of(schedule, count):
    """In blocks of the size that the package uses, so that a class is compiled only once."""
    blocks = np.arange(count + -count % 4096, dtype=float).reshape(-1, 4096)
    return np.concatenate([schedule(block) for block in blocks], dtype=np.float64)[:count]


def true_losses(schedule, steps, law=TRUTH):
    """The noise as a sum over the rate's changes, where the package sums over the rates."""
    rates, losses = rates_of(schedule, int(np.max(steps))) / PEAK, []
    for step in np.ravel(steps):
        eta = rates[: int(step)]
        progress = (1 + np.sum(eta ** law["r"] * (1 + law["h"]) / (eta + law["h"]))) / LENGTH
        unlearnt = law["A"] * progress ** -law["alpha"] * (1 + law["D"] / (progress + law["D"]))
        felt = 1 - (1 + law["C"] * (eta.sum() - np.cumsum(eta) + eta)) ** -law["beta"]
        noise = np.diff(eta ** law["q"], prepend=0) @ felt
        losses.append(law["L0"] + unlearnt + (law["B"] + law.get("E", 0) * unlearnt) * noise)
    return np.reshape(losses, np.shape(steps))


def run(schedule, steps=STEPS):
    return schedule, steps, true_losses(schedule, steps)


@functools.cache
def runs():
    return tuple(run(wsd(decay_steps=length)) for length in ("10%", "40%", "90%"))


@functools.cache
def law():
    return forecast.fit(runs())


@functools.cache
def law_with(**changes):
    """The law fitted to runs that follow other parameters."""
    return forecast.fit(
        [(s, steps, true_losses(s, steps, TRUTH | changes)) for s, steps, _ in runs()]
    )


def top_of(schedule):
    """The step at which the warmup ends, and the rate there."""
    rates = rates_of(schedule, LENGTH)
    return rates.argmax(), rates.max()


def as_log(schedule, steps, losses, first=10, last=LENGTH, name="a.csv"):
    rate_steps = np.arange(first, last + 1, 10)
    return Log(steps, losses, rate_steps, rates_of(schedule, last + 1)[rate_steps], name)


def error_on_a_long_run(fitted):
    long = wsd(total_steps=3 * LENGTH, decay_steps="30%")
    return abs(float(fitted.predict(long, 3 * LENGTH)) - true_losses(long, 3 * LENGTH))
