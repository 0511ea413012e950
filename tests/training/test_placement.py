"""A state works wherever a trainer puts it, and the helpers leave it there."""

import socket
import subprocess
import sys

import jax
import optax
import orbax.checkpoint as ocp
import pytest
from orbax.checkpoint import v1

import jaxsched as js
from tests.training import hosts_job
from tests.training.runs import PARAMS, STABLE, placed, sgd

PLACEMENTS = ["auto rows", "auto columns", "explicit rows", "explicit columns", "host memory"]


def shardings(state):
    return jax.tree.map(lambda leaf: leaf.sharding, state)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_the_helpers_leave_every_array_where_it_was(placement):
    optimizer = sgd(STABLE, clock="tokens")
    state = placed(optimizer.init(0.0), placement)
    places, traces = shardings(state), []

    def step(state):
        traces.append(1)
        state = optimizer.update(1.0, js.consume(state, 1))[1]
        return state, js.learning_rate(state)

    step, rates = jax.jit(step, in_shardings=(places,), out_shardings=(places, None)), []
    for helper in (
        lambda state: js.resume(state, STABLE),
        lambda state: js.resume(state, STABLE, policy="override"),
        lambda state: js.reschedule(state, STABLE.replace(total_steps=2000)),
        lambda state: js.set_progress(state, steps=9, tokens=9),
        lambda state: js.consume(js.cool_down(state, tokens=4), 1),
        lambda state: state,
    ):
        state = helper(state)
        assert shardings(state) == places
        state, rate = step(state)
        rates.append(float(rate))
    assert (rates, len(traces)) == ([1, 1, 1, 1, 1, 0.5], 1)
    assert (js.progress(state), js.remaining(state)) == ((12, 13), 1)


@pytest.mark.parametrize(
    "placement", [pytest.param("explicit rows", marks=pytest.mark.slow), "explicit columns"]
)
def test_a_state_on_explicit_axes_can_be_the_carry_of_a_loop(placement):
    optimizer = optax.MultiSteps(sgd(js.Constant(1)), 2)

    def step(state, _):
        state = optimizer.update(1.0, js.cool_down(state, steps=2))[1]
        return state, js.remaining(state)

    state = placed(optimizer.init(0.0), placement)
    with jax.set_mesh(state.mini_step.sharding.mesh):
        state, left = jax.lax.scan(step, state, length=4)
        assert (left.tolist(), js.learning_rate(state)) == ([2, 1, 1, 0], 0.5)
        assert js.remaining(js.cool_down(state, steps=7)) == 7


def test_a_state_in_host_memory_stays_there_within_a_trace():
    def step(state):
        after = sgd(STABLE).update(1.0, js.consume(state, 1))[1]
        assert jax.typeof(after.counters).memory_space == jax.memory.Space.Host

    jax.jit(step).trace(placed(sgd(STABLE).init(0.0), "host memory"))


def test_a_wider_table_is_sharded_in_the_same_way():
    state = placed(sgd(STABLE).init(0.0), "explicit columns")
    wider = js.reschedule(state, js.Join([STABLE] * 9, boundaries=range(1, 9)))
    assert wider.counters.shape > state.counters.shape
    assert wider.counters.sharding == state.counters.sharding


@pytest.mark.program
def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, hosts_job.__file__, str(port)]
    jobs = [subprocess.Popen([*command, index]) for index in "01"]
    try:
        assert [job.wait(timeout=240) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
            job.wait()


@pytest.fixture
def saved():
    """A tree in which another class is in force, so that only a template fits it."""
    return {"opt.state": [js.reschedule(sgd(STABLE).init(PARAMS), js.Constant(1))]}


def fresh():
    return {"opt.state": [sgd(STABLE).init(PARAMS)]}


def test_template_takes_the_metadata_of_orbax_v1(saved, tmp_path):
    v1.save(tmp_path / "saved", saved)
    target = js.template(placed(fresh(), "auto columns"), v1.metadata(tmp_path / "saved"))
    restored = v1.load(tmp_path / "saved", target)
    assert js.in_force(restored) == {"learning_rate": js.Constant(1)}
    assert shardings(restored) == shardings(placed(restored, "auto columns"))


@pytest.mark.parametrize(
    "key_of",
    [
        jax.tree_util.keystr,
        lambda path: jax.tree_util.keystr(path, simple=True, separator="/"),
        lambda path: jax.tree_util.keystr(path, simple=True, separator="."),
        lambda path: tuple(jax.tree_util.keystr((key,), simple=True) for key in path),
    ],
)
def test_template_takes_a_flat_dict_of_leaves(saved, key_of):
    flat = {key_of(path): leaf for path, leaf in jax.tree.leaves_with_path(saved)}
    restored = jax.tree.map_with_path(
        lambda path, _: flat[key_of(path)], js.template(fresh(), flat)
    )
    assert js.in_force(restored) == {"learning_rate": js.Constant(1)}


def test_the_advice_for_a_fresh_checkpoint_manager_works(saved, tmp_path):
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=ocp.args.StandardSave(saved))
    with ocp.CheckpointManager(tmp_path) as manager:
        for nothing in (manager.item_metadata(1), manager.metadata(1)):
            with pytest.raises(ValueError, match=r"item_handlers=ocp\.StandardCheckpointHandler"):
                js.template(fresh(), nothing)
    with ocp.CheckpointManager(tmp_path, item_handlers=ocp.StandardCheckpointHandler()) as manager:
        target = js.template(fresh(), manager.item_metadata(1))
        restored = manager.restore(1, args=ocp.args.StandardRestore(target))
    assert js.in_force(restored) == {"learning_rate": js.Constant(1)}
