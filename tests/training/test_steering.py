import functools

import chex
import jax
import jax.numpy as jnp
import optax
import pytest

import jaxsched as js
from tests.optional import serialization
from tests.training import job
from tests.training.runs import LINEAR, ONES, PARAMS, STABLE, run, scheduled, sgd

SLOW = js.WarmupLinear(peak_value=1, total_steps=100)
LABELS = {"kernel": "slow", "bias": "fast"}
GROUPS = {"slow": STABLE, "fast": 2 * STABLE}
MUON_COOLED_BY_HAND = optax.contrib.muon(
    1.0, adam_learning_rate=optax.linear_schedule(0.5, 0.25, 2)
)


@functools.cache
def grouped():
    return optax.partition({label: sgd(schedule) for label, schedule in GROUPS.items()}, LABELS)


@pytest.mark.parametrize("schedule", [STABLE, js.Constant(0.5) * 2, lambda step: 1.0])
def test_a_cooldown_changes_neither_the_trace_nor_the_layout(schedule):
    optimizer = sgd(schedule)
    step = jax.jit(lambda state: optimizer.update(1.0, state))
    state, rates = step(optimizer.init(0.0))[1], []
    for index in range(7):
        if index in (0, 2):  # the second one starts from where the first has got to
            state = js.cool_down(state, steps=4, end_value="50%" if index else 0)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, optimizer.init(0.0))
        update, state = step(state)
        rates.append(-float(update))
    assert rates == [1, 0.75, 0.5, 0.4375, 0.375, 0.3125, 0.25]
    assert step._cache_size() == 1
    assert js.in_force(state)["learning_rate"](range(3, 8)).tolist() == rates[2:]


def test_a_further_cooldown_at_the_same_step_starts_from_the_cooled_rate():
    state = js.cool_down(sgd(STABLE).init(PARAMS), steps=4)
    state = js.cool_down(js.set_progress(state, steps=2), steps=100)
    assert run(sgd(STABLE), 3, js.cool_down(state, steps=2))[0] == [0.5, 0.25, 0]


def test_cool_down_inside_jit():
    optimizer = sgd(js.Constant(1))

    def step(state, index):
        state = jax.lax.cond(
            index == 1, lambda s: js.cool_down(s, steps=index + 1), lambda s: s, state
        )
        _, state = optimizer.update(1.0, state)
        return state, js.hyperparameters(state)["learning_rate"]

    assert jax.lax.scan(step, optimizer.init(0.0), jnp.arange(4))[1].tolist() == [1, 1, 0.5, 0]


@pytest.mark.parametrize("clock", ["tokens", js.DecayByTokens(total_tokens=10_000)])
def test_on_a_token_clock_a_cooldown_is_in_tokens(clock):
    optimizer = sgd(STABLE, clock=clock)
    state = js.cool_down(run(optimizer, 1, tokens=10)[1], tokens=40)
    assert run(optimizer, 5, state, tokens=10)[0] == pytest.approx([1, 0.75, 0.5, 0.25, 0])


@pytest.mark.parametrize("adam_rate", [js.Constant(0.5), 0.5, optax.constant_schedule(0.5)])
def test_both_of_muons_rates_cool(adam_rate):
    decay = js.Constant(0.25)
    optimizer = js.scheduled(
        optax.contrib.muon, STABLE, adam_learning_rate=adam_rate, weight_decay=decay
    )
    rates, state = run(optimizer, 3, js.cool_down(optimizer.init(PARAMS), steps=2, end_value="50%"))
    assert rates == pytest.approx(run(MUON_COOLED_BY_HAND, 3)[0])  # of the bias, which is Adam's
    expected = {"learning_rate": 0.5, "adam_learning_rate": 0.25, "weight_decay": 0.25}
    assert js.hyperparameters(state) == jax.jit(js.hyperparameters)(state) == expected
    with pytest.warns(UserWarning, match="adam_learning_rate stays as it is"):
        js.reschedule(state, js.Constant(0.5))


def test_an_optax_schedule_as_another_argument_runs_on_the_clock():
    decay = optax.linear_schedule(0, 1, 1000)
    optimizer = js.scheduled(
        optax.adamw,
        js.Constant(1),
        clock="tokens",
        weight_decay=decay,
        mask=lambda params: jax.tree.map(lambda _: True, params),
    )
    rates, state = run(optimizer, 2, tokens=500)
    assert rates == pytest.approx([1, 1.5], rel=1e-4)
    assert js.hyperparameters(js.resume(state, js.Constant(1)))["weight_decay"] == 0.5


def two_rates(learning_rate, adam_learning_rate):
    return optax.partition(
        {"slow": optax.sgd(learning_rate), "fast": optax.sgd(adam_learning_rate)}, LABELS
    )


def test_a_constant_second_rate_cools_in_proportion():
    optimizer = js.scheduled(two_rates, STABLE, adam_learning_rate=0.125)
    cooling = js.Cooldown(STABLE, start_step=0, steps=2, end_value=0.5)
    rates, state = run(optimizer, 1, js.reschedule(optimizer.init(PARAMS), cooling))
    rates += run(optimizer, 3, js.cool_down(state, steps=2))[0]
    assert rates == [0.125, 0.09375, 0.046875, 0]


def test_a_second_rate_that_is_a_function_cools_from_where_it_stood():
    optimizer = js.scheduled(two_rates, STABLE, adam_learning_rate=optax.linear_schedule(1, 0, 4))
    state = js.cool_down(run(optimizer, 2)[1], steps=4)
    assert run(optimizer, 3, state)[0] == [0.5, 0.375, 0.25]


def test_changing_only_the_second_rate_is_a_warning():
    state = js.scheduled(two_rates, STABLE, adam_learning_rate=STABLE).init(PARAMS)
    with pytest.warns(UserWarning, match=": learning_rate stays as it is"):
        js.reschedule(state, adam_learning_rate=LINEAR)
    both = js.reschedule(state, LINEAR, adam_learning_rate=LINEAR)
    assert js.in_force(both) == {"learning_rate": LINEAR, "adam_learning_rate": LINEAR}


def test_a_cooldown_goes_on_for_a_second_rate_that_has_changed():
    def optimizer(second):
        return scheduled(two_rates, STABLE, adam_learning_rate=second)

    _, state = run(optimizer(SLOW), 1, js.cool_down(optimizer(SLOW).init(PARAMS), steps=2))
    assert run(optimizer(SLOW.replace(peak_value=9)), 2, state)[0] == [0.5, 0]


@pytest.mark.parametrize("suffix", job.FORMATS)
@pytest.mark.parametrize("decay", [js.Constant(0), lambda step: 0.0])
def test_a_replacement_outlasts_a_newly_scheduled_argument(suffix, decay, tmp_path):
    before = js.scheduled(optax.lion, STABLE, weight_decay=0.0)
    job.save(js.reschedule(before.init(PARAMS), LINEAR), path := tmp_path / f"state.{suffix}")
    optimizer = scheduled(optax.lion, STABLE, weight_decay=decay)
    if not isinstance(decay, js.Schedule):  # optax keeps a count for a function
        state = js.reschedule(before.init(PARAMS), LINEAR)
        state = state._replace(inner_state=optimizer.init(PARAMS).inner_state)
    else:
        state = job.restore(job.template(optimizer.init(PARAMS), path), path)
        if suffix != "pickle":
            state = js.resume(state, STABLE, weight_decay=decay, policy="checkpoint")
    assert run(optimizer, 2, state)[0] == [1, 0.75]


def test_a_cooldown_in_tokens_outlasts_a_new_budget():
    def optimizer(budget):
        return sgd(SLOW, clock=js.DecayByTokens(total_tokens=budget))

    state = js.cool_down(run(optimizer(1000), 5, tokens=100)[1], tokens=200)
    assert run(optimizer(2000), 3, state, tokens=100)[0] == pytest.approx([0.5, 0.25, 0])


def test_a_cooldown_that_is_left_in_an_odd_place_is_a_warning():
    _, state = run(sgd(SLOW), 2, tokens=5)
    with pytest.warns(UserWarning, match="cooldown, which will come again"):
        js.set_progress(js.cool_down(state, steps=2), steps=0)
    state = js.cool_down(js.resume(state, SLOW, policy="override"), steps=40)
    with pytest.warns(UserWarning, match="another kind of clock"):
        js.learning_rate(run(sgd(SLOW, clock="tokens"), 1, state, tokens=5)[1])


def test_a_factory_that_skips_updates_is_a_warning():
    with pytest.warns(UserWarning, match="MultiStepsState.*outside"):
        js.scheduled(lambda rate: optax.MultiSteps(optax.sgd(rate), 4), LINEAR).init(PARAMS)


@pytest.mark.parametrize("count", [0.25, jnp.inf, 1e30])
def test_a_traced_count_that_is_no_count_is_a_warning_on_any_clock(count):
    state = jax.jit(js.consume)(sgd(LINEAR).init(PARAMS), count)
    with pytest.warns(UserWarning, match="no valid count"):
        js.progress(state)


def test_going_on_at_twice_the_batch_and_twice_the_rate():
    _, state = run(sgd(SLOW), 40)
    doubled = SLOW.replace(peak_value=2, total_steps=50)
    assert run(sgd(doubled), 2, js.set_progress(state, steps=20))[0] == pytest.approx([1.2, 1.16])


def test_a_fine_tune_keeps_the_moments_and_starts_at_0():
    optimizer = js.scheduled(optax.adam, SLOW)
    _, state = run(optimizer, 3)
    restarted = js.set_progress(state, steps=0)
    chex.assert_trees_all_equal(restarted.inner_state, state.inner_state)
    assert js.learning_rate(run(optimizer, 1, restarted)[1]) == 1


def test_joining_a_run_that_decays_by_tokens():
    optimizer = sgd(SLOW.replace(warmup_steps=10), clock=js.DecayByTokens(total_tokens=1000))
    joined = js.set_progress(optimizer.init(PARAMS), steps=55, tokens=550)
    assert js.learning_rate(joined) == pytest.approx(0.5)
    with pytest.warns(UserWarning, match="Give tokens= too"):
        js.set_progress(joined, steps=0)


@pytest.mark.parametrize(
    "schedule",
    [2 * LINEAR, js.Clip(LINEAR * 2, max_value=9), LINEAR.replace(peak_value=2, warmup_steps="1%")],
)
def test_decay_by_tokens_sees_through_wrappers_and_shares(schedule):
    assert run(sgd(schedule, clock=js.DecayByTokens(total_tokens=40)), 2, tokens=20)[0] == [2, 1]


def test_all_groups_at_once():
    _, state = run(grouped(), 2)
    assert js.progress(js.resume(state, GROUPS)) == (2, 0)
    assert js.progress(js.set_progress(state, steps=7)) == (7, 0)
    cooling = js.cool_down(state, steps=2, end_value="50%")
    assert js.learning_rates(run(grouped(), 3, cooling)[1]) == {"slow": 0.5, "fast": 1}
    shorter = {label: s.replace(total_steps=4, decay_steps=2) for label, s in GROUPS.items()}
    changed = js.reschedule(state, shorter)
    assert js.learning_rates(run(grouped(), 2, changed)[1]) == {"slow": 0.5, "fast": 1}
    with pytest.raises(
        ValueError, match=r"'slow'(.|\n)*'fast', learning_rate.right.total_steps: 1000"
    ):
        js.resume(state, shorter)
    with pytest.raises(ValueError, match="the groups disagree"):
        js.progress(js.set_progress(state, steps=7, group="slow"))


@pytest.mark.parametrize("suffix", job.FORMATS)
def test_a_plain_restore_goes_on_cooling(suffix, tmp_path):
    _, state = run(sgd(STABLE), 1)
    for index, cooling in enumerate(
        [
            js.cool_down(state, steps=2),
            js.reschedule(state, js.Cooldown(STABLE, start_step=1, steps=2)),
        ]
    ):
        job.save(cooling, path := tmp_path / f"{index}.{suffix}")
        assert run(sgd(STABLE), 3, job.restore(sgd(STABLE).init(PARAMS), path))[0] == [1, 0.5, 0]


def test_an_override_does_not_outlast_the_configuration():
    state = js.resume(sgd(js.Constant(0.1)).init(PARAMS), js.Constant(0.1), policy="override")
    rates, state = run(sgd(js.Constant(0.001)), 1, state)
    assert rates == pytest.approx([0.001])
    with pytest.warns(UserWarning, match="differs from the one given to resume"):
        js.learning_rate(state)


def test_a_change_that_a_new_configuration_would_swallow_is_a_warning():
    state = js.reschedule(run(sgd(STABLE), 1)[1], STABLE.replace(total_steps=500))
    with pytest.warns(UserWarning, match="had no effect"):
        js.learning_rate(run(sgd(SLOW), 1, state)[1])


@pytest.mark.parametrize(("peak", "warns"), [(1.009, False), (1.012, True)])
def test_resume_warns_of_a_jump_above_one_percent(peak, warns, recwarn):
    js.resume(run(sgd(STABLE), 1)[1], STABLE.replace(peak_value=peak), policy="override")
    assert any("jumps from 1 to" in str(warning.message) for warning in recwarn) == warns


@pytest.mark.parametrize(
    "short",
    [
        LINEAR,
        2 * LINEAR,
        js.Cooldown(SLOW, start_step=1, steps=3),
        js.Ramp(init_value=1, end_value=0, steps=4),
        js.Join([js.Constant(1), LINEAR.replace(total_steps=3, end_value=0.5)], boundaries=[1]),
    ],
)
def test_resume_warns_of_a_run_that_is_over(short):
    state = sgd(short).init(PARAMS)
    js.resume(js.set_progress(state, steps=3), short)
    with pytest.warns(UserWarning, match=r"already over: its clock is at 4.*set_progress"):
        js.resume(js.set_progress(state, steps=4), short)


def test_a_run_is_not_over_until_a_longer_warmup_has_finished():
    short = LINEAR.replace(warmup_steps=6)
    js.resume(js.set_progress(sgd(short).init(PARAMS), steps=5), short)  # warnings are errors
    with pytest.warns(UserWarning, match="its schedule ends at 6"):
        js.resume(js.set_progress(sgd(short).init(PARAMS), steps=6), short)


def test_only_arguments_named_as_rates_cool_down():
    one = js.Constant(1)
    optimizer = js.scheduled(lambda rate, **_: optax.sgd(rate), one, head_lr=one, xlr=one)
    state = js.set_progress(js.cool_down(optimizer.init(PARAMS), steps=2), steps=1)
    assert js.hyperparameters(state) == {"learning_rate": 0.5, "head_lr": 0.5, "xlr": 1}


def test_moving_the_clock_keeps_the_counted_tokens_of_the_warmup():
    optimizer = sgd(SLOW.replace(warmup_steps=10), clock=js.DecayByTokens(total_tokens=1000))
    warm = js.set_progress(optimizer.init(PARAMS), steps=10, tokens=200)
    assert js.learning_rate(js.set_progress(warm, steps=20, tokens=600)) == pytest.approx(0.5)


def test_an_end_above_the_present_rate_is_a_warning():
    with pytest.warns(UserWarning, match=r"will rise, from 0\.0003 to end_value=0\.1"):
        js.cool_down(sgd(js.Constant(3e-4)).init(PARAMS), steps=5, end_value=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda state: js.cool_down(state), "give its length once"),
        (lambda state: js.cool_down(state, steps=5, tokens=5), "give its length once"),
        (lambda state: js.cool_down(state, tokens=5), "give the length as steps="),
        (lambda state: js.template(state, None), "fresh CheckpointManager"),
        (lambda state: js.cool_down(state, steps=0), "steps=0 is not positive"),
        (lambda state: js.cool_down(state, steps=-5), "steps=-5 is not positive"),
        (lambda state: js.cool_down(state, steps=5, curve="geometric"), "must be above 0"),
        (lambda state: js.cool_down(state, steps=5, end_value="10"), "like '5%'"),
        (lambda state: js.cool_down(state, steps=5, group="fats"), "Did you mean 'fast'"),
        (lambda state: js.resume(state, {"slow": STABLE}), "no schedule for the group 'fast'"),
        (lambda state: js.reschedule(state, GROUPS | {"slo": STABLE}), "Did you mean 'slow'"),
        (lambda state: js.set_progress(state, steps=-1), "steps=-1 is not a count"),
        (lambda state: js.set_progress(state, tokens=-1), "tokens=-1 is not a count"),
        (lambda state: js.set_progress(state), "give steps="),
        (lambda state: js.template(state, serialization.to_bytes(ONES)), "of another tree"),
        (
            lambda _: js.template(
                js.scheduled(optax.adam, LINEAR).init(PARAMS),
                serialization.to_state_dict(sgd(LINEAR).init(PARAMS)),
            ),
            "has no inner_state/0/count",
        ),
    ],
)
def test_bad_input_changes_nothing(call, message):
    state = grouped().init(PARAMS)
    with pytest.raises((TypeError, ValueError), match=message):
        call(state)
    chex.assert_trees_all_equal(state, grouped().init(PARAMS))
