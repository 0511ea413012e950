"""Studies on `batches=`: the right batch at every update, and streams that go wrong."""

import itertools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import jaxsched as js
from jaxsched._running import lanes
from tests.running.hashed import DATA, RUNS, expected, init, measure, step, study


def from_start(start):
    buffer = np.zeros(2, int)  # reused, as some loaders do
    for batch in DATA[start:]:
        buffer[:] = batch["tokens"]
        yield {"tokens": buffer}


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("batches", [DATA, from_start])
def test_every_run_sees_the_batch_of_its_update(batches, chunk_size):
    runs = js.grid(RUNS, total_steps=[10, 150, 700])
    result = study(runs, batches=batches, chunk_size=chunk_size, every=100)
    assert result.final.tolist() == expected(runs)


@pytest.mark.program
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_a_grain_dataset(chunk_size):
    import grain

    test_every_run_sees_the_batch_of_its_update(grain.MapDataset.source(DATA).repeat(), chunk_size)


def test_a_batch_may_hold_any_kind_of_array():
    def add(total, _, index, batch):
        return total + sum(jnp.sum(leaf, dtype=jnp.float32) for leaf in batch)

    others = np.zeros((0, 2)), jnp.bfloat16(1), np.ones((2, 3), bool).T, np.float64(0.5)
    batches = [(update, *others) for update in range(130)]
    result = js.study(abs, add, abs, np.zeros(1), batches=batches, steps=130)
    assert result.final.tolist() == [sum(range(130)) + 130 * 7.5]


def test_one_read_serves_all_lanes_and_overlaps_with_training(monkeypatch):
    reads, next_block_is_read, advance = [], threading.Event(), lanes.Lanes.advance

    def batches(start):
        for update in itertools.count(start):
            reads.append(update)
            if update == 199:
                next_block_is_read.set()
            yield DATA[update]

    def waits_for_the_reader(*arguments):
        assert next_block_is_read.wait(60)
        return advance(*arguments)

    monkeypatch.setattr(lanes.Lanes, "advance", waits_for_the_reader)
    study(js.grid(RUNS, total_steps=[50, 200]), batches=batches)
    assert [update for update in reads if update > 2] == list(range(3, 200))
    assert not [thread for thread in threading.enumerate() if "jaxsched" in thread.name]


ONE_ITERATOR = itertools.cycle(DATA)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (DATA[:19], "ends before update 19, but the longest run makes 20"),
        (lambda start: [], "ends before update 0"),
        (lambda start: iter(DATA), r"batches\(1\) .* must honour start"),
        (lambda start: ONE_ITERATOR, "different data for update 0"),
        (iter(DATA), "only from its start"),
        ({"tokens": np.zeros((20, 2))}, "a dict that is not indexed by the update"),
        (lambda update: DATA[update], "must return an iterator"),
        (["text"] * 20, "give arrays of numbers"),
        ([DATA[0], {"tokens": np.zeros(3, int)}] * 10, r"update 1 is .*int64\[3\].*int64\[2\]"),
        ([{"tokens": np.array([2**31, 0])}] * 20, "do not fit in int32"),
    ],
)
def test_a_bad_stream_is_refused_before_training(batches, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        study(batches=batches, folder=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rest", "message"),
    [([], "ends before update 15"), ([{"tokens": np.zeros(1, int)}], "batch of update 15 is")],
)
def test_a_stream_that_fails_later_leaves_the_finished_runs(rest, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        study(batches=lambda start: (DATA[:15] + rest)[start:], folder=tmp_path)
    assert [row["total_steps"] for row in js.load_results(tmp_path)] == [10, 10]
    assert study(folder=tmp_path).final.tolist() == expected()


def test_a_stream_that_honours_only_an_early_start_is_caught_at_a_branch():
    runs = js.grid(RUNS, total_steps=[300, 600])
    with pytest.raises(ValueError, match="must honour start"):
        study(
            runs, batches=lambda start: DATA[start % 100 :], chunk_size=1, devices=jax.devices()[:1]
        )


def test_a_stream_that_differs_from_the_folders_is_refused(tmp_path):
    study(folder=tmp_path)
    with pytest.raises(ValueError, match="belongs to different batches"):
        study(folder=tmp_path, batches=DATA[1:])
    with pytest.raises(ValueError, match="update 19 differs from the one that the folder's"):
        study(folder=tmp_path, batches=DATA[:12] + DATA[20:])
    with pytest.raises(ValueError, match="update 14 differs from the one that the folder's"):
        study(folder=tmp_path, batches=DATA[:13] + DATA[50:53] + DATA[16:])
    with pytest.raises(ValueError, match="update 1 differs from the one that the folder's"):
        study(folder=tmp_path, batches=lambda start: [DATA[0], DATA[9], *DATA[2:]][start:])


def test_data_that_comes_from_inside_step_is_refused():
    def study_with(get_batch):
        js.study(init, lambda *arguments: step(*arguments, get_batch()), measure, RUNS)

    batches, shape = iter(DATA), {"tokens": jax.ShapeDtypeStruct((2,), jnp.int32)}
    starts = itertools.count()
    for get_batch in (
        lambda: next(batches),
        jax.jit(lambda: next(batches)),
        lambda: {"tokens": jax.lax.dynamic_slice_in_dim(jnp.arange(99), next(starts), 2)},
        lambda: {"tokens": jax.lax.index_in_dim(jnp.arange(99), next(starts))},
        lambda: io_callback(lambda: next(batches), shape),
        jax.jit(lambda: io_callback(lambda: next(batches), shape)),
        lambda: jax.pure_callback(lambda _: next(batches), shape, 0),
    ):
        with pytest.raises(ValueError, match="batches="):
            study_with(get_batch)


def test_a_pure_callback_may_look_up_the_batch_of_an_update():
    def looking_up(state, rate, index):
        tokens = jax.pure_callback(lambda i: np.int32(DATA[int(i)]["tokens"]), state, index)
        return step(state, rate, index, {"tokens": tokens})

    assert js.study(init, looking_up, measure, RUNS).final.tolist() == expected()


def test_a_callback_may_log_and_is_never_an_earlier_calls():
    logs = {}

    def logging_step(state, values, index, batch):
        log = logs["current"]
        io_callback(lambda index: log.append(int(index)), None, index)
        return step(state, values, index, batch)

    for _ in range(2):
        logs["current"] = []
        js.study(init, logging_step, measure, RUNS, batches=DATA, steps=3)
        assert set(logs["current"]) == {0, 1, 2}
