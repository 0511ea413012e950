"""The law, as a sum over cells of steps. It runs on NumPy's arrays and on JAX's alike."""

from typing import Any, NamedTuple

import numpy as np

from jaxsched._core import Array, is_traced, numpy_for, with_gradient_of


class Parameters(NamedTuple):
    """Of `L = L0 + A * P**-alpha * (1 + D / (P + D)) + B * N`. All are positive."""

    L0: Any
    A: Any
    alpha: Any
    D: Any
    r: Any
    h: Any
    B: Any
    q: Any
    C: Any
    beta: Any


class Units(NamedTuple):
    """What rates and steps are measured in: the highest peak and the longest of the fitted runs."""

    rate: Any
    steps: Any


def cells(steps: Array, edges: Array) -> tuple[Array, Array]:
    """The first step and the width of each cell of the updates before `steps`, on a new last axis.

    `edges` rise from 0 to 1. Even ones give cells that are narrow in the warmup, and narrower
    still at the end, which the loss depends on most.
    """
    xp = numpy_for((steps, edges))
    exact = steps[..., None] * xp.sin(np.pi / 2 * (1 - edges)) ** 4
    ahead = with_gradient_of(exact, exact.round()) if is_traced(exact) else exact.round()
    return ahead[..., :1] - ahead[..., :-1], ahead[..., :-1] - ahead[..., 1:]


class Terms(NamedTuple):
    loss: Array
    leverage: Array  # for each cell, about how far the loss moves if its rate goes from 0 to 1


def terms(law: Parameters, units: Units, rates: Array, widths: Array) -> Terms:
    """The loss after the cells on the last axis, each of `widths` updates at a rate of `rates`."""
    xp = numpy_for((law, rates))
    moving = rates > 0
    rates = xp.where(moving, rates / units.rate, 1)  # a power of 0 has no gradient
    log_rates, widths = xp.log(rates), xp.where(moving, widths, 0)

    # Progress: a higher rate learns more in a step, but less than in proportion.
    speeds = xp.exp(law.r * log_rates) * (1 + law.h) / (rates + law.h)
    progress = (1 + (speeds * widths).sum(-1)) / units.steps
    unlearnt = law.A * progress**-law.alpha * (1 + law.D / (progress + law.D))

    # Noise: each step adds some, which fades with the sum of the rates that follow.
    since = xp.cumsum((rates * widths)[..., ::-1], -1)[..., ::-1]
    left = xp.exp(-law.beta * xp.log(1 + law.C * since))
    weights = xp.concatenate([left[..., 1:], xp.ones_like(left[..., :1])], -1) - left
    noise = (weights * xp.exp(law.q * log_rates)).sum(-1)

    slope = law.alpha * unlearnt / (progress * units.steps)
    return Terms(law.L0 + unlearnt + law.B * noise, slope[..., None] * widths + law.B * weights)
