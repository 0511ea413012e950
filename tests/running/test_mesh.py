"""Sharded models, and states that are models of flax NNX or Equinox."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxsched as js
from tests.optional import nnx
from tests.running import job
from tests.running.job import BATCHES, SHARDED_RUNS, mesh_of


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.program
def test_a_sharded_study_is_continued_on_another_number_of_devices(kind, tmp_path):
    options = {"folder": tmp_path, "checkpoint_every": 5, "keep_states": True}
    first = job.sharded_study(mesh_of(2, kind), **options)
    chex.assert_trees_all_close(first.final, job.sharded_one_by_one().sum(axis=(1, 2)), rtol=1e-5)
    assert first.updates == js.plan(SHARDED_RUNS).updates
    assert first.state(0)["weights"].addressable_shards[0].data.shape == (4, 2)

    longer = js.grid(js.take(SHARDED_RUNS, [0]), total_steps=[16])
    result = job.sharded_study(mesh_of(1, kind), longer, **options)
    assert (result.updates, len(result.state(0)["weights"].devices())) == (16 - 10, 1)
    np.testing.assert_allclose(result.state(0)["weights"], job.sharded_one_by_one(longer)[0], 1e-5)


def test_a_sharded_study_gives_the_runs_made_one_by_one():
    result = job.sharded_study(mesh_of(2, AxisType.Auto))
    chex.assert_trees_all_close(result.final, job.sharded_one_by_one().sum(axis=(1, 2)), rtol=1e-5)
    assert result.updates == js.plan(SHARDED_RUNS).updates


def test_batches_and_shared_data_keep_their_shardings():
    mesh, seen = mesh_of(2, AxisType.Explicit), set()
    rows = jax.device_put(np.arange(4.0), NamedSharding(mesh, P("x")))

    def step(total, rate, _, batch, shared):
        seen.update(jax.typeof(x).sharding.spec for x in (batch, shared))
        return total + rate * batch * shared

    runs, options = js.grid(js.Constant(0), value=[1, 2]), {"steps": 3, "keep_states": True}
    with jax.set_mesh(mesh):
        functions = lambda _, shared: 0 * shared, step, lambda total, _: total.sum()
        result = js.study(*functions, runs, rows, batches=[rows] * 3, mesh=mesh, **options)
    assert (result.final.tolist(), seen) == ([42, 84], {P("x")})
    assert (result.state(1).tolist(), result.state(1).sharding) == ([0, 6, 24, 54], rows.sharding)


@pytest.mark.parametrize("sharding", [P("x"), NamedSharding(mesh_of(2, AxisType.Auto), P("x"))])
def test_a_sharded_model_without_mesh_is_told_to_pass_it(sharding):
    def init(_):
        return jax.lax.with_sharding_constraint(jnp.zeros(4), sharding)

    with pytest.raises((ValueError, RuntimeError), match="pass its mesh to study as mesh="):
        js.study(init, lambda x, rate, _: x + rate, jnp.sum, SHARDED_RUNS)


def nnx_functions():
    def init(rate):
        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(4, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        injected = optax.inject_hyperparams(optax.sgd)(0.0, momentum=0.5)
        return model, nnx.Optimizer(model, injected, wrt=nnx.Param)

    def step(state, rate, _, batch):
        model, optimizer = state
        optimizer.opt_state.hyperparams["learning_rate"][...] = rate
        optimizer.update(model, nnx.grad(lambda model: (model(batch) ** 2).mean())(model))
        return state

    return init, step, lambda state: state[0].layers[0].kernel[...]


def equinox_functions():
    def init(rate):
        layers = eqx.nn.MLP(4, 2, 3, 1, jnp.tanh, key=jax.random.key(0)), eqx.nn.Dropout(0.5)
        return layers, optax.adam(rate).init(eqx.filter(layers, eqx.is_array))

    def step(state, rate, index, batch):
        def loss(layers):
            return (layers[1](jax.vmap(layers[0])(batch), key=jax.random.key(index)) ** 2).mean()

        updates, opt_state = optax.adam(rate).update(eqx.filter_grad(loss)(state[0]), state[1])
        return eqx.apply_updates(state[0], updates), opt_state

    return init, step, lambda state: state[0][0].layers[0].weight


@pytest.mark.parametrize("mesh", [None, mesh_of(2, AxisType.Auto)], ids=["lanes", "mesh"])
@pytest.mark.parametrize(
    ("functions", "jit"),
    [(nnx_functions, jax.jit), (equinox_functions, eqx.filter_jit)],
    ids=["nnx", "equinox"],
)
@pytest.mark.program
def test_a_model_with_its_optimizer_is_a_state(functions, jit, mesh, tmp_path):
    (init, step, measure), runs = functions(), js.take(SHARDED_RUNS, [1])
    schedule, update = js.take(runs, 0), jit(step)
    state = init(0.0)
    for index in range(schedule.total_steps):
        state = update(state, schedule(index), jnp.int32(index), BATCHES[index])

    options = {"batches": BATCHES, "mesh": mesh, "folder": tmp_path, "keep_states": True}
    js.study(init, step, measure, runs, steps=5, **options)
    result = js.study(init, step, measure, runs, **options)
    assert result.updates == 12 - 5
    np.testing.assert_allclose(
        [result.final[0], measure(result.state(0))], [measure(state)] * 2, 1e-4
    )
