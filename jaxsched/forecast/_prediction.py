"""Evaluating the law on schedules under `jit`, at a cost that does not grow with the run's length.

Every loss is first computed on a few coarse cells (see `_formula`), along with an estimate of the
error that they cause. If that is too large, as after a jump or with many cycles, the loss is
computed again on fine cells, which are concentrated where the error came from.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsched._core import Array, Schedule, batch_size, rows_of
from jaxsched.forecast._formula import Parameters, Units, loss_of_cells, split_into_cells

_COARSE_CELLS = 256  # enough for a schedule without jumps or cycles, whatever its length
_FINE_CELLS = 8192
_TOLERANCE = 5e-5  # the error, relative to the loss, above which fine cells are used
# Losses are computed in groups of this size, and a group pays for fine cells if any of its losses
# needs them. Larger groups are slower on a CPU.
_GROUP_SIZE = 8


class Prediction(NamedTuple):
    loss: jax.Array  # NaN after a rate that is negative or not finite
    peak: jax.Array  # the highest rate so far
    error: jax.Array  # an estimate of how far `loss` is from the exact sum over every step


@jax.jit
def predictions(law: Parameters, units: Units, schedule: Schedule, steps: jax.Array) -> Prediction:
    """A prediction for each step, and for each schedule if it is a batch."""
    size = batch_size(schedule)
    shape = steps.shape if size is None else (size, *steps.shape)
    count = (size or 1) * steps.size
    if not count:
        return Prediction(*[jnp.zeros(shape)] * 3)

    def predict_one(index: jax.Array, edges: Array) -> tuple[Prediction, jax.Array]:
        """`index` counts through all pairs of a schedule and a step."""
        item = schedule if size is None else rows_of(schedule, index // steps.size)
        return _predict_on_cells(law, units, item, steps.ravel()[index % steps.size], edges)

    @jax.checkpoint  # otherwise a gradient would keep the fine cells of every group in memory
    def predict_group(indices: jax.Array) -> Prediction:
        coarse_edges = np.linspace(0, 1, _COARSE_CELLS + 1)
        coarse, cell_errors = jax.vmap(predict_one, (0, None))(indices, coarse_edges)
        # A gradient with respect to a count, such as `decay_steps`, depends on exactly where the
        # decay begins. So fine cells are used whenever the schedule is being differentiated.
        is_too_rough = coarse.error > _TOLERANCE * coarse.loss
        needs_fine = is_too_rough | (_is_differentiated(coarse.peak) > 0)

        def refine() -> Prediction:
            fine, _ = jax.vmap(predict_one)(indices, jax.vmap(_fine_edges)(cell_errors))
            # If the coarse and the fine cells agree, the error is small whatever the estimate says.
            fine = fine._replace(error=jnp.minimum(fine.error, jnp.abs(fine.loss - coarse.loss)))
            return jax.tree.map(functools.partial(jnp.where, needs_fine), fine, coarse)

        return jax.lax.cond(needs_fine.any(), refine, lambda: coarse)

    group_size = min(count, _GROUP_SIZE)
    padding = -count % group_size  # the last group is filled up with repeats of the last index
    groups = jnp.minimum(jnp.arange(count + padding), count - 1).reshape(-1, group_size)
    by_group = jax.lax.map(predict_group, groups)
    return jax.tree.map(lambda x: x.ravel()[:count].reshape(shape), by_group)


@jax.jit
def standard_deviations(
    law: Parameters, covariance: jax.Array, units: Units, schedule: Schedule, steps: jax.Array
) -> jax.Array:
    """How uncertain the losses are because the parameters are, to first order (the delta method).

    `covariance` is that of the parameters' logarithms.
    """

    def losses(log_factors: jax.Array) -> jax.Array:
        changed = Parameters(*(jnp.stack(law) * jnp.exp(log_factors)))
        return predictions(changed, units, schedule, steps).loss

    slopes = jax.jacfwd(losses)(jnp.zeros(len(law)))
    variance = jnp.einsum("...i,ij,...j->...", slopes, covariance, slopes, precision="highest")
    return jnp.sqrt(jnp.maximum(variance, 1e-12))


def _predict_on_cells(
    law: Parameters, units: Units, schedule: Schedule, step: jax.Array, edges: Array
) -> tuple[Prediction, jax.Array]:
    """The prediction for one schedule at one step, and the estimated error of each cell."""
    first_steps, widths = split_into_cells(jnp.maximum(step, 0), edges)
    middles = first_steps + jnp.maximum(widths - 1, 0) / 2
    # Empty cells at the end lie at `step` itself. No update uses that rate, and it may be invalid.
    rates = schedule(jnp.minimum(middles, jnp.maximum(step - 1, 0)))
    loss, sensitivity = loss_of_cells(law, units, rates, widths)

    # Fourth differences are about 0 where the rates are smooth. Around a jump their sizes add up to
    # eight times its height, and the jump is misplaced by up to half a cell: hence the 16.
    roughness = jnp.abs(jnp.diff(jnp.pad(jnp.sqrt(rates / units.rate), 2, "edge"), 4))
    # A cell of a single step is exact. A jump may lie in a cell or in the one before it.
    exposure = jnp.where(widths > 1, jnp.maximum(sensitivity, jnp.roll(sensitivity, 1)), 0)
    cell_errors = jax.lax.stop_gradient(roughness * exposure / 16)

    checked_loss = jnp.where(rates.min() >= 0, loss, jnp.nan)
    return Prediction(checked_loss, rates.max(), cell_errors.sum()), cell_errors


@jax.custom_jvp
def _is_differentiated(value: jax.Array) -> jax.Array:
    """1 if `value` depends on something that is being differentiated, and otherwise 0.

    JAX then calls the rule below in place of this function, and the rule returns ones.
    """
    return jnp.zeros_like(value)


_is_differentiated.defjvp(lambda values, _: (jnp.ones_like(values[0]), jnp.zeros_like(values[0])))


def _fine_edges(cell_errors: jax.Array) -> jax.Array:
    """Edges for the fine cells, from the errors of the coarse ones.

    Half of the fine cells are spread evenly over the coarse ones, and half in proportion to their
    errors.
    """
    cumulative = jnp.append(0.0, jnp.cumsum(cell_errors + cell_errors.mean() + 1e-12))
    quantiles = jnp.linspace(0, cumulative[-1], _FINE_CELLS + 1)
    return jnp.interp(quantiles, cumulative, np.linspace(0, 1, _COARSE_CELLS + 1)).at[-1].set(1)
