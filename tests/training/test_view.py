"""The decoded view of a state, for debugging."""

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxsched as js
from tests.training.runs import LINEAR, PARAMS, STABLE, run, sgd


def test_the_view_has_the_clock_and_all_that_is_in_force():
    clock = js.DecayByTokens(total_tokens=2**40)
    optimizer = js.scheduled(
        optax.lion, STABLE, clock=clock, b1=js.Constant(0.9), weight_decay=lambda step: 0.1
    )
    state = js.set_progress(optimizer.init(PARAMS), steps=3, tokens=2**33)
    state = js.reschedule(state, b1=js.Constant(0.901))
    state = js.consume(js.cool_down(state, tokens=500, end_value="10%", curve="cosine"), 7)
    cooldown = {"start": 2**33, "length": 500, "curve": "cosine", "end_value": 0.1}
    assert state.decode() == {
        "clock": "DecayByTokens",
        "steps": 3,
        "tokens": 2**33,
        "pending_tokens": 7,
        "warmup_tokens": 0,
        "total_tokens": 2**40,
        "warnings": [],
        "arguments": {
            "learning_rate": {"value": 1, "configured": STABLE, "cooldown": cooldown},
            "b1": {
                "value": 0.901,
                "configured": js.Constant(0.9),
                "replacement": js.Constant(0.901),
            },
            "weight_decay": {"value": 0.1},
        },
    }
    assert "steps=3, tokens=8589934592" in repr({"nested": state})


@pytest.mark.parametrize(("clock", "expected"), [("steps", []), ("tokens", ["missed_consume"])])
def test_the_view_lists_warnings_without_giving_them(clock, expected):
    assert run(sgd(LINEAR, clock=clock), 1)[1].decode()["warnings"] == expected


def deleted(state):
    state.counters.delete()
    return state


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (optax.tree.zeros_like, "were zeroed"),
        (lambda state: optax.tree.cast(state, jnp.float32), "were cast to float32"),
        (lambda state: jax.tree.map(lambda x: jnp.stack([x, x]), state), "a batch of 2"),
        (lambda state: jax.eval_shape(lambda: state), "counters=ShapeDtypeStruct"),
        (lambda state: jax.tree.map(jnp.shape, state), "counters=(4, 128)"),
        (lambda state: jax.tree.map(lambda _: None, state), "counters=None"),
        (deleted, "deleted"),
    ],
)
def test_printing_never_raises_where_decoding_does(change, shown):
    state = change(sgd(LINEAR).init(PARAMS))
    assert shown in repr(state)
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        state.decode()


def test_printing_in_a_trace():
    state, printed = sgd(LINEAR).init(PARAMS), []
    jax.eval_shape(lambda traced: printed.extend([repr(traced), repr(state)]), state)
    assert "uint32[4,128]" in printed[0]
    assert printed[1] == repr(state)
