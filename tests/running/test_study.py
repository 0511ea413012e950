"""Studies against their runs made one by one."""

import functools
import math
import weakref

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js
from jaxsched._batches import Rows
from jaxsched._running import devices, lanes, route, sharing
from tests.optional import train_state

WSD = js.WarmupStableDecay(peak_value=1, warmup_steps=2, total_steps=20, decay_steps="20%")
FALL = js.Ramp(init_value=1, end_value=0, steps=6)
PRIME = 65_521


# The state is a hash of all that a run has seen, so any wrong value, step or state shows.
def init(values):
    return values["seed"] + 1


def step(state, values, index):
    for rate in (values["rate"], values["decay"]):
        state = (251 * state + jnp.int32(4096 * rate) + index) % PRIME
    return state


def measure(state):
    return state


def histories(runs, lengths):
    """What each run sees at each of its updates."""
    steps = range(max(lengths))
    rates, decays = (np.asarray(js.evaluate(runs[key], steps)) for key in ("rate", "decay"))
    return [
        [(int(runs["seed"][row]), rates[row, index], decays[row, index]) for index in range(length)]
        for row, length in enumerate(lengths)
    ]


def states_of(history):
    states = [history[0][0] + 1]
    for index, (_, *rates) in enumerate(history):
        state = states[-1]
        for rate in rates:
            state = (251 * state + int(4096 * rate) + index) % PRIME
        states.append(state)
    return states


def distinct_updates(seen):
    nodes = {}
    for history in seen:
        node = None
        for values in history:
            node = nodes.setdefault((node, values), len(nodes))
    return len(nodes)


@functools.cache
def random_runs(seed, count=16):
    """Runs of two classes, their lengths, and what they see."""
    rng = np.random.default_rng(seed)
    stable = js.grid(WSD, total_steps=[10, 20, 40], curve=["linear", "cosine"])
    flat = js.grid(js.WarmupConstant(peak_value=1), warmup_steps=[2, 3])
    drop = js.Piecewise(init_value=0.1, boundaries=[5], values=[0.2])
    runs = {
        "rate": js.take(js.stack([stable, flat]), rng.integers(8, size=count)),
        "decay": js.take(js.grid(drop, boundaries=[[5], [9], [30]]), rng.integers(3, size=count)),
        "seed": rng.integers(2, size=count),
    }
    lengths = rng.choice([1, 7, 10, 20, 40], count)
    return runs, lengths, histories(runs, lengths)


@pytest.mark.parametrize(("chunk_size", "devices"), [(None, 2), (1, 1), (3, 1), (4, 2)])
def test_random_trees_give_the_runs_made_one_by_one(chunk_size, devices):
    for seed, every in enumerate([None, 1, 3, 10]):
        runs, lengths, seen = random_runs(seed if chunk_size else 0)  # a wide tree compiles anew
        options = {"every": every, "chunk_size": chunk_size, "devices": jax.devices()[:devices]}
        result = js.study(init, step, measure, runs, steps=lengths, **options)
        states = [states_of(history) for history in seen]
        assert result.final.tolist() == [run[-1] for run in states]
        assert result.steps.tolist() == (
            sorted({*range(every, 41, every), *lengths}) if every else []
        )
        curves = [[run[at] if at < len(run) else np.nan for at in result.steps] for run in states]
        np.testing.assert_array_equal(result.curves, curves)
        assert result.updates == distinct_updates(seen) == js.plan(runs, lengths).updates


@pytest.mark.parametrize("drops", [range(1, 201), [32_767, 32_768, 32_769, 36_864, 50_000]])
def test_many_runs_and_long_ones_part_on_the_right_step(drops):
    drop = js.Piecewise(init_value=1, boundaries=[1], values=[0.5])
    plan = js.plan(js.grid(drop, boundaries=[[step] for step in drops]), steps=50_001)
    assert plan.updates == drops[-1] + sum(50_001 - step for step in drops)


def test_long_runs_part_on_the_right_step_without_all_their_values(monkeypatch):
    drop, drops = js.Piecewise(init_value=1, boundaries=[1], values=[0.5]), [511, 512, 513, 2000]
    runs = js.grid({"rate": drop, "decay": 0.0, "seed": 0}, boundaries=[[at] for at in drops])
    seen = [[(0, 1 if index < at else 0.5, 0) for index in range(2001)] for at in drops]
    sizes, call_batch = [], sharing.call_batch
    monkeypatch.setattr(
        sharing,
        "call_batch",
        lambda batch, steps: sizes.append(len(steps)) or call_batch(batch, steps),
    )
    result = js.study(init, step, measure, runs, steps=2001, chunk_size=2)
    assert result.final.tolist() == [states_of(history)[-1] for history in seen]
    assert (result.updates, max(sizes)) == (distinct_updates(seen), 512)


def test_a_real_optimizer_with_keys_and_mixed_dtypes():
    def init(values, target):
        params = jax.random.normal(values["key"], target.shape)
        extras = {"key": values["key"], "half": jnp.bfloat16(0), "odd": False, "total": 0}
        extras["unused"] = np.zeros(2)
        return params, params, optax.adamw(values["schedule"]).init(params), extras

    def step(state, values, index, target):
        params, average, opt_state, extras = state
        key, noise = jax.random.split(extras["key"])
        optimizer = optax.adamw(values["schedule"], weight_decay=values["weight_decay"])
        gradient = params - target + 0.1 * jax.random.normal(noise, target.shape)
        updates, opt_state = optimizer.update(gradient, opt_state, params)
        total = extras["total"] + values["schedule"]
        extras |= {"key": key, "half": extras["half"] + 1, "odd": ~extras["odd"], "total": total}
        return params + updates, (average + params) / 2, opt_state, extras

    def measure(state, target):
        return {"error": state[1] - target, **{k: state[3][k] for k in ("half", "odd", "total")}}

    base = {"schedule": WSD.replace(peak_value=0.1), "weight_decay": 0.0, "key": jax.random.key(0)}
    keys, target = jax.random.split(jax.random.key(1), 2), np.arange(3.0)
    runs = js.grid(base, total_steps=[5, 10], weight_decay=[0, 0.5], key=keys)
    result = js.study(init, step, measure, runs, target)
    start, update = jax.jit(init), jax.jit(step)
    for row, run in enumerate(js.unstack(runs)):
        schedule = run["schedule"]
        state = start(run | {"schedule": schedule(0)}, target)
        for index in range(schedule.total_steps):
            state = update(state, run | {"schedule": schedule(index)}, index, target)
        for name, expected in jax.jit(measure)(state, target).items():
            np.testing.assert_allclose(
                np.float64(result.final[name][row]), np.float64(expected), rtol=1e-5
            )
    assert result.updates == 4 * 10
    assert js.tabulate(runs, result)[6] == {
        "total_steps": 10,
        "weight_decay": 0.5,
        "half": 10,
        "odd": 0,
        "total": pytest.approx(0.8),
    }


def zero(_):
    return 0


def add(total, rate, _):
    return total + rate


def summed(runs, measure=abs, **options):
    return js.study(zero, add, measure, runs, **options)


def test_in_float64(x64):
    result = summed(js.grid(js.Constant(0), value=[1, 1 + 1e-12]), steps=4)
    assert (result.final.tolist(), result.updates) == ([4, 4 + 4e-12], 8)


def lengths_of(runs):
    """Each run gets a seed of its own. It is then one segment, and no value has to be computed."""
    seeds = np.arange(len(js.unstack(runs)))
    return [segment.stop for segment in js.plan((runs, seeds))]


def test_lengths_are_found_in_mixed_and_scaled_schedules():
    cosine = js.WarmupCosine(peak_value=1, total_steps=7)
    runs = js.stack([WSD, 2 * cosine, js.Clip(cosine.replace(total_steps=3), max_value=0.5)])
    runs = js.stack([runs, js.Cooldown(WSD, start_step=8, steps=4)])
    assert lengths_of(runs) == [20, 7, 3, 12]


def test_a_combinator_moves_the_end_of_its_schedule():
    runs = [
        js.Join([FALL, WSD], boundaries=[3]),
        js.Warmup(FALL, steps=4),
        js.Shift(WSD, steps=5),
        js.ByEpoch(WSD, steps_per_epoch=2),
    ]
    assert lengths_of(js.stack(runs)) == [3 + 20, 4 + 6, 20 - 5, 20 * 2]


def test_a_stated_length_decides_and_constants_do_not_count():
    runs = [
        {"rate": WSD, "decay": FALL},
        {"rate": js.Noam(d_model=4), "decay": WSD},
        {"rate": FALL, "decay": js.Constant(0.1)},
        {"rate": FALL, "decay": 2 * js.Constant(0.1)},
        {"rate": FALL, "decay": 2 * FALL},
    ]
    assert lengths_of(js.stack(runs)) == [20, 20, 6, 6, 6]


class HalvedInner(js.Schedule):
    inner: js.Schedule

    def formula(self, step):
        return self.inner(step) / 2


LONG = js.WarmupCosine(peak_value=1, total_steps=1000)
THEN_CONSTANT = js.Join([LONG, js.Constant(0.1)], boundaries=[1000])
THEN_FALL = js.Join([LONG, FALL], boundaries=[1000])


@pytest.mark.parametrize(
    "rate", [THEN_CONSTANT, THEN_FALL, HalvedInner(inner=LONG), js.Repeat(LONG, period_steps=1000)]
)
def test_a_length_inside_a_schedule_is_not_cut_short_by_another(rate):
    for run in ({"rate": rate, "decay": WSD}, rate * WSD, js.Warmup(WSD + rate, steps=2)):
        with pytest.raises(ValueError, match=r"run 0 has no .*steps="):
            js.plan(js.stack([run]))
    with pytest.raises(ValueError, match=r"run 1 has no .*steps="):
        js.plan(js.stack([{"rate": x, "decay": WSD} for x in (FALL, rate)]))


def test_a_length_inside_a_schedule_may_agree_or_be_replaced():
    as_long = LONG.replace(total_steps=1006)
    for run, length in [
        ({"rate": THEN_FALL, "decay": as_long}, 1006),
        (THEN_FALL * as_long, 1006),
        (js.Cooldown(THEN_CONSTANT * WSD, start_step=5, steps=2), 7),
    ]:
        assert js.plan(js.stack([run])).updates == length


def test_an_optimizer_that_is_kept_in_the_state():
    def run(make, before=lambda state, rate: state):
        def init(rate):
            return train_state.TrainState.create(apply_fn=None, params={"x": 0.0}, tx=make(rate))

        def step(state, rate, _):
            return before(state, rate).apply_gradients(grads={"x": -1.0})

        return js.study(init, step, lambda state: state.params["x"], js.stack([WSD])).final

    def with_rate(state, rate):
        return state.replace(
            opt_state=optax.tree_utils.tree_set(state.opt_state, learning_rate=rate)
        )

    injected = optax.inject_hyperparams(optax.sgd)
    np.testing.assert_allclose(run(injected, with_rate), 0.5 + 15 + 0.75 + 0.5 + 0.25)
    with pytest.warns(UserWarning, match="values has no effect on step.*tree_set"):
        run(injected)
    with (
        pytest.warns(UserWarning, match="no effect"),
        pytest.raises(TypeError, match="closed over"),
    ):
        run(optax.adam)
    with pytest.raises(TypeError, match=r"static field of TrainState.*tree_set"):
        run(lambda _: optax.sgd(0.0), lambda state, rate: state.replace(tx=optax.sgd(rate)))


def test_no_run_is_trained_past_its_end():
    seen = set()

    def step(state, values, index):
        jax.debug.callback(lambda *pair: seen.add(tuple(map(int, pair))), values, index)
        return state

    js.study(abs, step, abs, np.array([2, 5, 9]), steps=[2, 5, 9])
    assert seen == {(length, index) for length in (2, 5, 9) for index in range(length)}


def test_few_traces_and_compiles_for_many_branch_points(monkeypatch):
    traces, runs = [], js.grid(WSD, total_steps=range(10, 70), peak_value=[1, 2])

    def step(total, rate, _):
        traces.append(1)
        return total + rate

    widths = widths_used(monkeypatch)
    options = {"every": 5, "keep": lambda total, _: total < 50, "devices": jax.devices()[:1]}
    js.study(jnp.zeros_like, step, abs, runs, **options)
    assert 2 <= len(widths) <= 5
    assert len(traces) <= 3  # the checks trace it too, but another width does not


def widths_used(monkeypatch):
    widths, advance = set(), lanes.Lanes.advance

    def noted(self, states, series, *others):
        widths.add(len(jax.tree.leaves(series)[0]))
        return advance(self, states, series, *others)

    monkeypatch.setattr(lanes.Lanes, "advance", noted)
    return widths


def test_the_default_chunk_fits_the_states_into_memory(monkeypatch):
    widths = widths_used(monkeypatch)
    monkeypatch.setattr(devices, "memory_per_device", lambda _: 8 * 3 * 4000)
    runs = np.arange(12.0)
    result = js.study(lambda x: jnp.full(1000, x), lambda x, *_: x + 1, jnp.max, runs, steps=2)
    assert (result.final.tolist(), widths) == ((runs + 2).tolist(), {3 * 2})


def test_large_states_are_regrouped_slice_by_slice():
    def init(_):
        return jnp.arange(30_011.0), jnp.zeros((3, 5), bool), jnp.zeros(0)

    def step(state, rate, _):
        return state[0] + rate, state[1] ^ (rate > 2), state[2]

    drop = js.Piecewise(init_value=1, boundaries=[1], values=[1])
    runs = js.grid(drop, init_value=[1, 5], values=[[2], [3], [4]])
    final = js.study(init, step, lambda state: state[:2], runs, steps=2).final
    np.testing.assert_array_equal(final[0], np.arange(30_011) + np.c_[[3, 4, 5, 7, 8, 9]])
    np.testing.assert_array_equal(final[1].mean(axis=(1, 2)), [0, 1, 1, 1, 0, 0])


def test_the_states_held_do_not_grow_with_the_runs(monkeypatch):
    most, advance = [0], lanes.Lanes.advance

    def counted(*arguments):
        states = [array for array in jax.live_arrays() if array.shape[1:] == (7, 11)]
        most[0] = max(most[0], sum(map(len, states)))
        return advance(*arguments)

    monkeypatch.setattr(lanes.Lanes, "advance", counted)
    jumps = {
        f"at_{at}": js.Piecewise(init_value=0, boundaries=[at], values=[0]) for at in (1, 2, 3)
    }
    runs = js.grid(jumps, **{f"{name}__values": [[0], [1], [2], [3]] for name in jumps})
    functions = lambda _: jnp.zeros((7, 11)), lambda x, rates, _: x + sum(rates.values()), jnp.max
    assert js.study(*functions, runs, steps=4, chunk_size=4).updates == 1 + 4 + 16 + 64
    assert 4 <= most[0] <= 4 * math.log2(64)


def test_few_sets_of_states_wait_when_the_lanes_are_just_too_few():
    # 33 pairs of runs for 32 lanes, and each pair parts at a step of its own. Unless the branches
    # are halved, every parting sends one more branch to wait, with a whole set of states.
    runs = js.stack(
        js.Piecewise(init_value=pair, boundaries=[pair], values=[last])
        for pair in range(1, 34)
        for last in (0, 0.5)
    )
    tree = sharing.Tree.of(Rows.of(runs), np.full(66, 40), sharing.Evaluator(Rows.of(runs)))
    held, counts = weakref.WeakSet(), []

    class States:
        pass

    def train(_, group):
        states = States()
        held.add(states)
        counts.append(len(held))
        return route.Outcome(states, group.stop, [True] * len(group.branches))

    route.traverse(tree, 32, line_up=lambda *_: None, train=train)
    assert max(counts) <= math.log2(66)


def test_diverged_runs_stop_and_are_reported():
    runs = js.grid(js.Constant(0), value=[1, 1e38, 2])
    with pytest.warns(UserWarning, match="1 of 3 runs diverged.*run 1: result is infinite after 4"):
        result = summed(runs, steps=10, every=2)
    np.testing.assert_array_equal(result.final, [10, np.nan, 20])
    np.testing.assert_array_equal(result.curves[1], np.float32([2e38, np.inf, *[np.nan] * 3]))
    assert (result.updates, result.stopped) == (24, {1: "result is infinite after 4 updates"})
    with pytest.warns(UserWarning, match="infinite after 10"):
        np.testing.assert_array_equal(summed(runs, steps=10).final, result.final)


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("loss", [(90, np.inf, None), (90, np.nan, None), (np.inf, 0.5, "loss is infinite")]),
        ("error", [(90, np.inf, None), (np.nan, 0.5, "error is NaN")]),
    ],
)
def test_a_side_measurement_stops_nothing(name, cases):
    main, side, causes = zip(*cases, strict=True)
    runs = {name: np.float32(main), "side": np.float32(side)}
    with pytest.warns(UserWarning, match="1 of . runs diverged"):
        result = js.study(dict, lambda state, *_: state, dict, runs, steps=4, every=2)
    assert result.stopped == {len(cases) - 1: f"{causes[-1]} after 2 updates"}
    np.testing.assert_equal(result.final, {k: [*x[:-1], np.nan] for k, x in runs.items()})


def test_the_length_of_one_run_does_not_stop_another():
    runs, options = js.grid(js.Constant(0), value=[1, 1]), {"steps": [3, 8], "every": 4}
    result = summed(runs, keep=lambda total, step: step != 3, **options)
    assert (result.steps.tolist(), result.curves[1].tolist()) == ([3, 4, 8], [3, 4, 8])


def test_keep_stops_a_branch_but_not_a_run_that_has_ended():
    runs, steps = js.grid(js.Constant(0), value=[1, 3, 3, 3]), [8, 4, 6, 8]
    result = summed(runs, steps=steps, every=2, keep=lambda total, step: total < 10)
    np.testing.assert_array_equal(result.final, [8, 12, np.nan, np.nan])
    np.testing.assert_array_equal(result.curves[3], [6, 12, np.nan, np.nan])
    assert result.updates == 12
    assert result.stopped == dict.fromkeys([2, 3], "keep returned False after 4 updates")


def test_the_progress_bar_counts_updates(capsys):
    result = summed(js.grid(WSD, total_steps=[20, 40]), progress_bar=True)
    assert f"{result.updates}/{result.updates}" in capsys.readouterr().err


def test_the_plot_has_steps_on_its_axis():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    runs = js.grid(WSD, total_steps=[20, 40])
    result = summed(runs, every=10)
    js.plot(runs, results=result, ax=figure.subplots())
    line = figure.axes[0].lines[1]
    chex.assert_trees_all_close(
        (line.get_xdata(), line.get_ydata()), (result.steps, result.curves[1])
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"runs": js.grid(js.Constant(0), value=[1, 2])}, "run 0 has no length.*steps="),
        ({"runs": js.stack([WSD, js.Noam(d_model=4)])}, "run 1 has no length"),
        ({"runs": (js.stack([WSD]), js.grid(WSD, total_steps=[9]))}, "of 9 and of 20"),
        ({"runs": js.stack([WSD * js.Shift(WSD, steps=5)])}, "parts of different lengths"),
        ({"runs": js.stack([WSD * js.Cooldown(WSD, start_step=1, steps=2)])}, "no one length"),
        ({"runs": js.stack([{"a": FALL, "b": js.Noam(d_model=4)}])}, "run 0 has no length"),
        ({"runs": js.stack([{"a": FALL, "b": FALL.replace(steps=9)}])}, "of 6 and of 9.*steps="),
        ({"runs": np.arange(2.0)}, "run 0 has no length"),
        ({"runs": WSD}, "no leading axis"),
        ({"steps": [1, 2, 3]}, "one for each of the 2 runs"),
        ({"steps": 0}, "steps=0 is not a count"),
        ({"steps": 2.5}, "steps=2.5 is not a count"),
        ({"every": "5"}, "every='5' is not a number"),
        ({"step": lambda total, *_: (total, total)}, "structure that init gives"),
        ({"step": lambda total, *_: jnp.stack([total] * 2)}, "structure|shape"),
        ({"init": lambda _: jnp.int32(0)}, r"from int32\[\] into float32"),
        ({"init": lambda _: None}, "init returned None"),
        ({"measure": lambda _: None}, "measure must return real numbers"),
        ({"measure": 3}, "measure=3 is not a function"),
        ({"keep": lambda *_: True}, "pass every="),
        ({"every": 2, "keep": lambda *_: [True, True]}, "one True or False"),
        ({"every": 2, "keep": lambda total, _: total}, "one True or False"),
        ({"folder": None, "checkpoint_every": 5}, "checkpoint_every needs .* folder="),
        ({"checkpoint_every": 0}, "checkpoint_every=0 is not a count"),
        ({"checkpoint_every": True}, "checkpoint_every=True is not a number"),
        ({"folder": "memory://run", "checkpoint_every": 5}, "orbax cannot write states to memory"),
        ({"folder": "memory://run", "keep_states": True}, "orbax cannot write states to memory"),
        ({"trust_folder": "no"}, "trust_folder='no' is not True or False"),
        ({"mesh": jax.make_mesh((2,), ("x",)), "devices": jax.devices()}, "not both"),
        ({"mesh": jax.make_mesh((2,), ("x",)), "chunk_size": 4}, "leave out chunk_size"),
        ({"mesh": jax.devices()}, "is not a mesh"),
    ],
)
def test_bad_input_is_refused_before_any_training(changes, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lanes.Lanes, "advance", lambda *_: pytest.fail("trained"))
    arguments = {
        "init": lambda _: 0.0,
        "step": lambda total, rate, _: total + rate,
        "measure": abs,
        "runs": js.grid(WSD, peak_value=[1, 2]),
        "folder": "results",
    }
    with pytest.raises((TypeError, ValueError), match=message):
        js.study(**arguments | changes)
    assert not list(tmp_path.iterdir())
