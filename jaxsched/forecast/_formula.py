"""The formula of the loss, on NumPy's arrays for fitting and on JAX's for forecasts.

The law, which docs/forecast.md writes out, sums over every update so far. To make the cost
independent of the length of the run, the updates are grouped into *cells*: stretches of
consecutive steps, in which the rate is taken to be constant.
"""

from typing import NamedTuple

import numpy as np

from jaxsched._core import Array, Number, is_traced, numpy_for, with_gradient_of


class Parameters(NamedTuple):
    """The parameters of `loss = L0 + R + (B + E * R) * N`. All are positive, but `E` may be 0.

    `R = A * P**-alpha * (1 + D / (P + D))` is the loss that more learning would remove, where `P`
    is the amount of learning so far. `N` is the noise that is still in the weights.
    """

    L0: Number  # the loss after endless training
    A: Number  # the scale of the loss that learning removes
    alpha: Number  # how fast learning removes it
    D: Number  # the amount of learning that the slow start lasts for
    r: Number  # a step learns as this power of its rate
    h: Number  # the rate above which a step's returns diminish
    B: Number  # the scale of the loss that noise adds
    E: Number  # how much more it adds while there is much left to learn
    q: Number  # a step adds noise as this power of its rate
    C: Number  # how soon old noise begins to fade
    beta: Number  # how fast it then fades


class Units(NamedTuple):
    """What the formula divides rates and steps by, so that its parameters have no units."""

    rate: float  # the highest peak of the fitted runs, or what stands for it in a larger model
    steps: float  # the length of the longest one


class LossOfCells(NamedTuple):
    loss: Array
    # For each cell, roughly how far the loss moves if the cell's rate goes from 0 to `Units.rate`.
    sensitivity: Array


def split_into_cells(steps: Array, edges: Array) -> tuple[Array, Array]:
    """Split the updates before `steps` into cells, and return each cell's first step and width.

    The cells are a new last axis. `edges` rise from 0 to 1, and are mapped to steps unevenly:
    evenly spaced edges give narrow cells in the warmup, and narrower ones at the end, which matters
    most to the loss. A cell may be empty.
    """
    xp = numpy_for((steps, edges))
    unrounded = steps[..., None] * xp.sin(np.pi / 2 * (1 - edges)) ** 4
    remaining = unrounded.round()  # the number of updates after each edge
    if is_traced(unrounded):
        remaining = with_gradient_of(unrounded, remaining)
    return remaining[..., :1] - remaining[..., :-1], remaining[..., :-1] - remaining[..., 1:]


class Cells:
    """The sums over the cells on the last axis. A cell is `widths` updates at `rates`."""

    def __init__(self, units: Units, rates: Array, widths: Array) -> None:
        xp = self._xp = numpy_for(rates)
        # An update at rate 0 does nothing, but the logarithm of 0 would spoil the gradient. So such
        # a cell gets the rate 1 and the width 0.
        is_positive = rates > 0
        self._units, self._rates = units, xp.where(is_positive, rates / units.rate, 1)
        self._log_rates, self.widths = xp.log(self._rates), xp.where(is_positive, widths, 0)
        self._sum_of_later_rates = xp.cumsum((self._rates * self.widths)[..., ::-1], -1)[..., ::-1]

    def learning(self, r: Number, h: Number) -> Array:
        """A step at a higher rate learns more, but less than in proportion."""
        per_step = self._xp.exp(r * self._log_rates) * (1 + h) / (self._rates + h)
        return (1 + (per_step * self.widths).sum(-1)) / self._units.steps

    def noise_weights(self, C: Number, beta: Number) -> Array:
        """A step's noise fades as the rates of later steps add up, so recent cells weigh most."""
        xp = self._xp
        unfaded = xp.exp(-beta * xp.log(1 + C * self._sum_of_later_rates))
        return xp.concatenate([unfaded[..., 1:], xp.ones_like(unfaded[..., :1])], -1) - unfaded

    def added_noise(self, q: Number) -> Array:
        """The noise that each cell's rate would leave if it were held for ever."""
        return self._xp.exp(q * self._log_rates)


def loss_of_cells(law: Parameters, units: Units, rates: Array, widths: Array) -> LossOfCells:
    """The loss after all the cells on the last axis."""
    cells = Cells(units, rates, widths)
    learning, weights = cells.learning(law.r, law.h), cells.noise_weights(law.C, law.beta)
    reducible_loss = _reducible_loss(law, learning)
    noise_scale = law.B + law.E * reducible_loss
    gain_per_step = law.alpha * reducible_loss / (learning * units.steps)
    return LossOfCells(
        loss=loss_of_sums(law, learning, noise=(weights * cells.added_noise(law.q)).sum(-1)),
        sensitivity=gain_per_step[..., None] * cells.widths + noise_scale[..., None] * weights,
    )


def loss_of_sums(law: Parameters, learning: Array, noise: Array) -> Array:
    reducible_loss = _reducible_loss(law, learning)
    return law.L0 + reducible_loss + (law.B + law.E * reducible_loss) * noise


def _reducible_loss(law: Parameters, learning: Array) -> Array:
    return law.A * learning**-law.alpha * (1 + law.D / (learning + law.D))
