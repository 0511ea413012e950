import math

import jax
import optax
import pytest

import jaxsched as js
from tests.training.runs import LINEAR, PARAMS, STABLE, sgd

BUDGET = js.DecayByTokens(total_tokens=15 * 10**12)


def assert_remaining(state, expected):
    """Inside `jit` the result is a float32, and infinite for None."""
    left = js.remaining(state)
    assert (left, type(left)) == (expected, type(expected))
    in_jit = float(jax.jit(js.remaining)(state))
    assert in_jit == (math.inf if expected is None else pytest.approx(expected, rel=2e-7))


@pytest.mark.parametrize(
    ("schedule", "clock", "steps", "tokens", "expected"),
    [
        (2 * STABLE, "steps", 400, 7, 600),
        (STABLE, "steps", 1001, 7, 0),
        (STABLE.replace(total_steps=2 * 10**9 + 1), "steps", 2 * 10**9, 7, 1),
        (js.ByEpoch(LINEAR, steps_per_epoch=2.6), "steps", 1, 7, 10),
        (js.Constant(1), "steps", 1, 7, None),
        (optax.linear_schedule(1, 0, 9), "steps", 1, 7, None),
        (STABLE, "tokens", 400, 7, 993),
        (STABLE.replace(total_steps=15 * 10**12), "tokens", 4, 10**12 + 1, 14 * 10**12 - 1),
        (STABLE, BUDGET, 2000, 15 * 10**12 - 3, 3),
        (js.Cooldown(STABLE, start_step=100, steps=100), BUDGET, 5, 10**12, 2 * 10**12),
    ],
)
def test_what_is_left_of_the_schedule(schedule, clock, steps, tokens, expected):
    state = sgd(schedule, clock=clock).init(PARAMS)
    assert_remaining(js.set_progress(state, steps=steps, tokens=tokens), expected)


@pytest.mark.parametrize("clock", ["tokens", BUDGET])
def test_a_cooldown_in_tokens_is_counted_exactly(clock):
    state = sgd(STABLE.replace(total_steps=1e13), clock=clock).init(PARAMS)
    state = js.cool_down(js.set_progress(state, steps=5, tokens=10**12 + 1), tokens=10**9)
    assert_remaining(js.set_progress(state, steps=6, tokens=10**12 + 10**6), 999_000_001)


def test_a_replacement_and_a_cooldown_move_the_end():
    state = js.set_progress(sgd(js.Constant(1)).init(PARAMS), steps=10)
    assert_remaining(js.reschedule(state, STABLE), 990)
    assert_remaining(js.reschedule(state, js.Cooldown(STABLE, start_step=20, steps=5)), 15)
    assert_remaining(js.cool_down(state, steps=5), 5)


def test_the_group_that_ends_last_counts():
    states = {"a": sgd(LINEAR).init(PARAMS), "b": sgd(STABLE).init(PARAMS)}
    assert_remaining(states, 1000)
    assert js.remaining(states, group="a") == 4
    with pytest.raises(ValueError, match="some groups count steps and some tokens"):
        js.remaining(states | {"c": sgd(LINEAR, clock="tokens").init(PARAMS)})
    with pytest.raises(ValueError, match="different lengths"):
        js.remaining(sgd(LINEAR * STABLE).init(PARAMS))


def test_in_force_needs_no_group_where_they_agree():
    states = {"decayed": sgd(LINEAR).init(PARAMS), "others": sgd(LINEAR).init(PARAMS)}
    assert js.in_force(states) == {"learning_rate": LINEAR}


def test_in_force_gives_by_label_what_differs_between_groups():
    states = {"slow": sgd(LINEAR).init(PARAMS), "fast": sgd(4 * LINEAR).init(PARAMS)}
    assert js.in_force(states) == {"learning_rate": {"slow": LINEAR, "fast": 4 * LINEAR}}
    assert js.in_force(states, group="fast") == {"learning_rate": 4 * LINEAR}
    states["fast"] = sgd(LINEAR, momentum=STABLE).init(PARAMS)
    assert js.in_force(states) == {"learning_rate": LINEAR, "momentum": {"fast": STABLE}}
