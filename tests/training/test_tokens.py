import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js
from tests.training.runs import LINEAR, ONES, PARAMS, run, sgd

RUNS = json.loads((Path(__file__).parents[1] / "data" / "token_runs.json").read_text())


def rates_over(optimizer, tokens):
    def step(state, count):
        updates, state = optimizer.update(ONES, js.consume(state, count))
        return state, -updates["bias"][0]

    return jax.lax.scan(step, optimizer.init(PARAMS), jnp.asarray(tokens))


def decayed_by_tokens(schedule, budget, tokens):
    clock = js.DecayByTokens(total_tokens=budget)
    return rates_over(js.scheduled(optax.sgd, schedule, clock=clock), tokens)


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize(
    ("case", "is_traced"),
    [pytest.param(case, True, id=f"{case['name']}-traced") for case in RUNS]
    + [
        pytest.param(case, False, id=case["name"], marks=[] if index == 5 else pytest.mark.slow)
        for index, case in enumerate(RUNS)
    ],
)
@pytest.mark.accuracy
def test_reproduces_megatron(case, is_traced):
    """Traced schedules share one compile. Each untraced one needs its own, which is slow."""
    schedule, train = js.from_config(case["config"]), decayed_by_tokens
    state, rates = (jax.jit(train) if is_traced else train)(
        schedule, float(case["total_tokens"]), np.int32(case["tokens_per_update"])
    )
    np.testing.assert_allclose(rates, case["values"], rtol=0, atol=2e-6 * schedule.peak_value)
    assert js.progress(state).tokens == sum(case["tokens_per_update"])


def test_one_token_past_a_huge_budget_is_past_the_end():
    schedule = js.Annealing(peak_value=1, total_steps=10**6, style="constant", min_value=0.25)
    optimizer = sgd(schedule, clock=js.DecayByTokens(total_tokens=1.5e13))
    _, state = run(optimizer, 1, tokens=15 * 10**12 - 1)
    assert run(optimizer, 3, state, tokens=1)[0] == [1, 1, 0.25]


def test_counts_exactly_past_1_5e13():
    counts = np.random.default_rng(0).integers(2**30, 2**31, 10_000)
    schedule = js.WarmupLinear(peak_value=1, total_steps=2e13)
    state, rates = rates_over(sgd(schedule, clock="tokens"), counts)
    assert js.progress(state).tokens == sum(counts.tolist()) > 1.5e13
    np.testing.assert_allclose(rates, 1 - (np.cumsum(counts) - counts) / 2e13, rtol=1e-6)


def test_micro_batches_are_summed():
    optimizer = optax.chain(
        optax.clip(9), optax.MultiSteps(sgd(LINEAR.replace(total_steps=400), clock="tokens"), 4)
    )
    state, rates = rates_over(optimizer, [10, 20, 30, 40, 1, 1, 1, 1, 7])
    assert (rates[3], rates[7], js.progress(state)) == (1, 0.75, (2, 104))


@pytest.mark.parametrize("tokens", [np.int8(100), np.uint32(2**32 - 1), np.float32(3 * 2**40), 4e6])
def test_counts_of_any_type_traced_or_not(tokens):
    for consume in (js.consume, jax.jit(js.consume)):
        before = sgd(LINEAR).init(PARAMS)
        after = consume(consume(before, tokens), tokens)
        assert js.progress(run(sgd(LINEAR), 1, after)[1]).tokens == 2 * int(tokens)
        assert js.progress(run(sgd(LINEAR), 1, before)[1]).tokens == 0


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_count_in_16_bits_is_refused_unless_it_cannot_have_been_rounded(dtype):
    state, mask = sgd(LINEAR).init(PARAMS), jnp.ones(4111, dtype)
    for count in (js.consume, lambda s, n: js.set_progress(s, steps=n)):
        for call in (count, jax.jit(count)):
            with pytest.raises(TypeError, match=r"float16, which rounds.*dtype=int"):
                call(state, mask.sum())
    assert js.consume(state, mask[:200].sum()).decode()["pending_tokens"] == 200
    assert js.consume(state, mask.sum(dtype=int)).decode()["pending_tokens"] == 4111


@pytest.mark.parametrize("clock", ["tokens", js.DecayByTokens(total_tokens=100)])
@pytest.mark.parametrize("tokens", [None, 0.25])
def test_a_token_clock_that_stands_still_stops_the_run(clock, tokens):
    optimizer = sgd(LINEAR, clock=clock)
    state, rates = optimizer.init(PARAMS), []
    for _ in range(3):
        state = state if tokens is None else jax.jit(js.consume)(state, tokens)
        (rate,), state = run(optimizer, 1, state)
        rates.append(rate)
    np.testing.assert_array_equal(rates, [1, np.nan, np.nan])
    with pytest.raises(ValueError, match=r"first two updates.*consume"):
        js.learning_rate(state)


def test_a_clock_that_was_set_must_get_tokens_too():
    optimizer = sgd(LINEAR, clock="tokens")
    state = js.set_progress(optimizer.init(PARAMS), steps=1, tokens=1)
    np.testing.assert_array_equal(run(optimizer, 2, state)[0], [0.75, np.nan])


def test_a_clock_that_does_move_only_warns():
    optimizer = sgd(LINEAR, clock="tokens")
    rates, state = run(optimizer, 3, js.consume(optimizer.init(PARAMS), 1))  # once a rollout
    assert rates == [1, 0.75, 0.75]
    with pytest.warns(UserWarning, match="consume"):
        js.progress(state)

    state, rates = rates_over(optimizer, [1.25, 1.25, 1.25])  # the sum of a weighted mask
    assert rates.tolist() == [1, 0.75, 0.5]
    with pytest.warns(UserWarning, match="fractional"):
        js.progress(state)


@pytest.mark.parametrize(
    ("clock", "wrong", "right"),
    [
        ("tokens", "steps", "tokens"),
        (js.DecayByTokens(total_tokens=100), "steps", "tokens"),
        ("steps", "tokens", "steps"),
    ],
)
def test_a_cooldown_in_the_wrong_unit(clock, wrong, right):
    state = sgd(LINEAR, clock=clock).init(PARAMS)
    with pytest.raises(ValueError, match=f"length as {right}="):
        js.cool_down(state, **{wrong: 2000})
    state = jax.jit(js.cool_down)(state, **{wrong: 2000})
    rates, state = run(sgd(LINEAR, clock=clock), 1, state, tokens=1)
    assert rates == [1]
    assert "cooldown" not in state.decode()["arguments"]["learning_rate"]
    with pytest.raises(ValueError, match=f"length as {right}="):
        js.learning_rate(state)
    assert js.remaining(js.cool_down(state, **{right: 2})) == 2


def test_traced_int64_counts(x64):
    state = jax.jit(js.consume)(sgd(LINEAR).init(PARAMS), 2**40 + 1)
    assert js.progress(run(sgd(LINEAR), 1, state)[1]).tokens == 2**40 + 1


@pytest.mark.parametrize("clock", ["tokens", js.DecayByTokens(total_tokens=100)])
@pytest.mark.parametrize("read", [js.learning_rate, js.learning_rates, js.progress])
def test_forgetting_consume_is_a_warning(clock, read):
    with pytest.warns(UserWarning, match="consume"):
        read(run(sgd(LINEAR, clock=clock), 1)[1])


def test_a_traced_count_that_has_wrapped_is_a_warning():
    state, _ = rates_over(sgd(LINEAR, clock="tokens"), [0, -5])
    with pytest.warns(UserWarning, match="no valid count"):
        assert js.progress(state) == (2, 0)


@pytest.mark.parametrize("tokens", [-1, 0.5, float("nan"), 2**53 + 1, "3", True, np.ones(2)])
def test_bad_counts(tokens):
    with pytest.raises((TypeError, ValueError), match="consume: tokens="):
        js.consume(sgd(LINEAR).init(PARAMS), tokens)


def test_a_full_counter_is_an_error():
    state = sgd(LINEAR).init(PARAMS)
    state = jax.lax.fori_loop(0, 2**11 - 1, lambda _, state: js.consume(state, 2**53), state)
    with pytest.raises(ValueError, match=r"2\*\*64"):
        js.consume(state, 2**53)
