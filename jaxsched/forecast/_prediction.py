"""The law on schedules, at a cost that does not depend on the length of the run."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, Schedule, batch_size, rows_of
from jaxsched.forecast._formula import Parameters, Units, cells, terms

_CELLS = 256  # enough for a schedule without jumps or cycles, whatever its length
_FINE_CELLS = 8192
_TOLERANCE = 5e-5  # relative to the loss
_AT_ONCE = 8  # forecasts that share a choice of cells; more are slower on a CPU


class Prediction(NamedTuple):
    loss: jax.Array  # NaN after a rate that is negative or not finite
    peak: jax.Array  # the highest rate so far
    doubt: jax.Array  # about how far the cells may be from the sum over every step


@jax.jit
def predictions(law: Parameters, units: Units, schedule: Schedule, steps: jax.Array) -> Prediction:
    """For each step, and each schedule of a batch. Jumps, cycles and gradients get more cells."""
    size = batch_size(schedule)
    shape = steps.shape if size is None else (size, *steps.shape)
    count = (size or 1) * steps.size
    if not count:
        return Prediction(*[jnp.zeros(shape)] * 3)

    def one(index: jax.Array, edges: Array) -> tuple[Prediction, jax.Array]:
        item = schedule if size is None else rows_of(schedule, index // steps.size)
        return _prediction(law, units, item, steps.ravel()[index % steps.size], edges)

    @jax.checkpoint  # or a gradient would keep the fine cells of every forecast
    def several(indices: jax.Array) -> Prediction:
        coarse, doubts = jax.vmap(one, (0, None))(indices, np.linspace(0, 1, _CELLS + 1))
        # A slope by a count jumps at the count's corner, which coarse cells place too roughly.
        unsure = (coarse.doubt > _TOLERANCE * coarse.loss) | (_has_gradient(coarse.peak) > 0)

        def refined() -> Prediction:
            fine, _ = jax.vmap(one)(indices, jax.vmap(_fine_edges)(doubts))
            fine = fine._replace(doubt=jnp.minimum(fine.doubt, jnp.abs(fine.loss - coarse.loss)))
            return jax.tree.map(functools.partial(jnp.where, unsure), fine, coarse)

        return jax.lax.cond(unsure.any(), refined, lambda: coarse)

    width = min(count, _AT_ONCE)
    indices = jnp.minimum(jnp.arange(count + -count % width), count - 1).reshape(-1, width)
    return jax.tree.map(lambda x: x.ravel()[:count].reshape(shape), jax.lax.map(several, indices))


@jax.jit
def deviations(
    law: Parameters, covariance: jax.Array, units: Units, schedule: Schedule, steps: jax.Array
) -> jax.Array:
    """The standard deviations of the losses, from the covariance of the parameters' logarithms."""

    def losses(logarithms: jax.Array) -> jax.Array:
        return predictions(Parameters(*jnp.exp(logarithms)), units, schedule, steps).loss

    slopes = jax.jacfwd(losses)(jnp.log(jnp.stack(law)))
    variance = jnp.einsum("...i,ij,...j->...", slopes, covariance, slopes, precision="highest")
    return jnp.sqrt(jnp.maximum(variance, 1e-12))


def _prediction(
    law: Parameters, units: Units, schedule: Schedule, step: jax.Array, edges: Array
) -> tuple[Prediction, jax.Array]:
    """With the doubt of each cell."""
    firsts, widths = cells(jnp.maximum(step, 0), edges)
    middles = firsts + jnp.maximum(widths - 1, 0) / 2
    rates = schedule(jnp.minimum(middles, jnp.maximum(step - 1, 0)))  # empty cells lie at `step`
    loss, leverage = terms(law, units, rates, widths)

    # Fourth differences vanish where the rates are smooth, and add up to eight times a jump.
    roughness = jnp.abs(jnp.diff(jnp.pad(jnp.sqrt(rates / units.rate), 2, "edge"), 4))
    inexact = jnp.where(widths > 1, jnp.maximum(leverage, jnp.roll(leverage, 1)), 0)
    doubts = jax.lax.stop_gradient(roughness * inexact / 16)
    return Prediction(jnp.where(rates.min() >= 0, loss, jnp.nan), rates.max(), doubts.sum()), doubts


@jax.custom_jvp
def _has_gradient(value: jax.Array) -> jax.Array:
    """1 where `value` is being differentiated, and else 0."""
    return jnp.zeros_like(value)


_has_gradient.defjvp(lambda values, _: (jnp.ones_like(values[0]), jnp.zeros_like(values[0])))


def _fine_edges(doubts: jax.Array) -> jax.Array:
    """Half of the fine cells split the coarse ones evenly, and half go where the doubt is."""
    passed = jnp.append(0.0, jnp.cumsum(doubts + doubts.mean() + 1e-12))
    wanted = jnp.linspace(0, passed[-1], _FINE_CELLS + 1)
    return jnp.interp(wanted, passed, np.linspace(0, 1, _CELLS + 1)).at[-1].set(1)
