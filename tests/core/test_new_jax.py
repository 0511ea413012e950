"""When JAX renames or rebuilds what `exactly` relies on, steps stay exact or there is an error."""

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import primitives

import jaxsched as js
from jaxsched._core import calling
from jaxsched._core.exact import recognition, rules

EDGE = 10**8 + 1
SWITCH = js.Join([js.Constant(1), js.Constant(2)], boundaries=[EDGE])
UNSUPPORTED = f"with JAX {jax.__version__}, because it does not recognise"


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    recognition.primitive_rules.cache_clear()
    calling._packed_call.cache_clear()
    calling._at_step.clear_cache()
    calling._at_steps.clear_cache()
    yield
    recognition.primitive_rules.cache_clear()


def test_renamed_primitives_keep_their_rules(monkeypatch):
    for primitive in {primitives.jit_p, primitives.cond_p, *recognition.primitive_rules()}:
        monkeypatch.setattr(primitive, "name", f"new_{primitive.name}")
    recognition.primitive_rules.cache_clear()
    assert SWITCH([EDGE - 1, EDGE]).tolist() == [1, 2]
    decay = js.ExponentialDecay(peak_value=1, decay_steps=1, decay_rate=0.99999)
    assert decay(10**6) == pytest.approx(0.99999**10**6, rel=3e-6)


@pytest.mark.parametrize("key", rules.FOR_FUNCTIONS, ids=lambda key: key[0])
def test_a_function_under_another_name_is_an_error(key, monkeypatch):
    name, *counts = key
    renamed = {k: v for k, v in rules.FOR_FUNCTIONS.items() if k != key}
    monkeypatch.setattr(
        rules, "FOR_FUNCTIONS", renamed | {("old", *counts): rules.FOR_FUNCTIONS[key]}
    )
    monkeypatch.setitem(recognition._SAMPLE_CALLS, "old", recognition._SAMPLE_CALLS[name])
    for _ in range(2):  # a failed check is not remembered as passed
        with pytest.raises(RuntimeError, match=f"{UNSUPPORTED} the function old"):
            SWITCH(0)


def test_functions_that_moved_to_another_folder_are_an_error(monkeypatch):
    monkeypatch.setattr(recognition, "_JAX_FOLDER", "elsewhere")
    with pytest.raises(
        RuntimeError, match=f"{UNSUPPORTED} the function divmod, the function floor"
    ):
        SWITCH(0)


def test_an_operation_built_from_another_primitive_is_an_error(monkeypatch):
    monkeypatch.setattr(jnp, "clip", lambda x, low, high: jax.lax.clamp(low, x, high))
    with pytest.raises(RuntimeError, match=f"{UNSUPPORTED} the primitive clamp"):
        SWITCH(0)


@pytest.mark.parametrize("primitive", rules.FOR_PRIMITIVES, ids=str)
def test_a_primitive_that_jax_has_replaced_is_an_error(primitive, monkeypatch):
    monkeypatch.delitem(rules.FOR_PRIMITIVES, primitive)
    with pytest.raises(RuntimeError, match=f"{UNSUPPORTED} the primitive {primitive.name}"):
        recognition.primitive_rules()


def test_the_first_call_may_come_inside_shard_map():
    mesh = jax.make_mesh((1, 2), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)
    mapped = jax.shard_map(SWITCH, mesh=mesh, in_specs=jax.P("b"), out_specs=jax.P("b"))
    assert mapped(jnp.array([EDGE - 1, EDGE])).tolist() == [1, 2]


def test_the_first_call_may_come_under_any_settings(strict):
    with jax.set_mesh(jax.make_mesh((1, 2), ("a", "b"))), jax.disable_jit():
        assert SWITCH(EDGE) == 2
