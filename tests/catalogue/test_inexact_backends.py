"""The guarantees hold when exponentials and logarithms are as inexact as a TPU's.

The errors are the largest in JAX's own accuracy tests (tests/numerics in its repository). These
show that `AccuracyMode.HIGHEST` mends `exp` and `expm1`. They say nothing of it for logarithms, so
here those stay inexact.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Literal, primitives

import jaxsched as js

ULPS = {lax.exp_p: 116, lax.expm1_p: 1772, lax.log_p: 4030, lax.log1p_p: 4034, lax.pow_p: 4030}
MENDED = (lax.exp_p, lax.expm1_p)
NOISE = np.random.default_rng(0)


def run_inexactly(closed, arguments, mended):
    values = dict(zip(closed.jaxpr.invars, arguments, strict=True))
    values.update(zip(closed.jaxpr.constvars, closed.consts, strict=True))

    def read(atom):
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in closed.jaxpr.eqns:
        primitive, operands = equation.primitive, list(map(read, equation.invars))
        if primitive is primitives.jit_p:
            result = run_inexactly(equation.params["jaxpr"], operands, mended)
        else:
            result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
        asks = equation.params.get("accuracy") == lax.AccuracyMode.HIGHEST
        if primitive in ULPS and not (asks and primitive in mended):
            result *= 1 + np.float32(ULPS[primitive] * 2**-23 * NOISE.uniform(-1, 1, result.shape))
        results = result if primitive.multiple_results else [result]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, closed.jaxpr.outvars))


def on_a_tpu(schedule, steps, mended=MENDED):
    steps = jnp.asarray(steps, jnp.int32)
    traced = jax.make_jaxpr(schedule)(steps)
    return np.asarray(jax.jit(lambda steps: run_inexactly(traced, [steps], mended))(steps)[0])


class RateToThePower(js.Schedule):
    factor: js.Rate

    def formula(self, step):
        return self.factor**step


@pytest.mark.accuracy
@pytest.mark.parametrize(
    "schedule",
    [
        js.ExponentialDecay(peak_value=1, decay_steps=1, decay_rate=0.99999),
        js.ThreeStage(peak_value=1, decay_steps=2e6, decay_rate=0.99999**2e6, end_value=0),
        RateToThePower(factor=0.99999),
    ],
    ids=lambda schedule: type(schedule).__name__,
)
def test_exponentials_keep_their_accuracy(schedule):
    steps = np.linspace(0, 1e6, 500).round()
    np.testing.assert_allclose(on_a_tpu(schedule, steps), 0.99999**steps, rtol=3e-6)
    unmended = on_a_tpu(schedule, steps, mended=())
    assert np.max(np.abs(unmended / 0.99999**steps - 1)) > 3e-6


@pytest.mark.accuracy
@pytest.mark.parametrize(
    ("period", "growth", "cycles"),
    [(1000, 1.5, 12), (4096, 0.5, 10), (10, 2, 26), (30, 1.0001, 5000)],
)
def test_restarts_do_not_move(period, growth, cycles):
    schedule = js.CosineRestarts(peak_value=1, period_steps=period, period_growth=growth)
    starts = np.cumsum(period * float(growth) ** np.arange(cycles))
    first_steps = np.ceil(starts)
    # With a fractional growth a restart has six digits, so leave out those too near a whole step.
    is_clear = (first_steps == starts) | (np.abs(starts - starts.round()) > 1e-6 * starts)
    steps = first_steps[is_clear] + np.array([[-1], [0]])
    before, at = on_a_tpu(schedule, steps, mended=())
    assert len(at) > cycles / 2
    assert (before < 0.1).all()
    assert (at > 0.9).all()
