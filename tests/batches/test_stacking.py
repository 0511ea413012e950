import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js
from tests.catalogue import reference
from tests.catalogue.cases import CASES, COSINE, FALL, ORDINARY

STEPS = np.arange(0, 100, 3)
NOAM = js.Noam(d_model=64, warmup_steps=20)


def assert_holds(batch, schedules):
    assert js.unstack(batch) == schedules
    expected = [reference.values(js.to_config(schedule), STEPS) for schedule in schedules]
    np.testing.assert_allclose(js.evaluate(batch, STEPS), expected, rtol=2e-6)


@pytest.mark.parametrize("cls", ORDINARY, ids=lambda cls: cls.__name__)
@pytest.mark.slow
def test_stack_of_one_class(cls):
    schedules = [case for case in CASES if type(case) is cls]
    assert_holds(js.stack(schedules), schedules)


@pytest.mark.usefixtures("strict")
def test_mixed_batch_gives_the_originals_back():
    schedules = [COSINE, NOAM, js.ByEpoch(FALL, steps_per_epoch=2), COSINE.replace(peak_value=1)]
    batch = js.stack(schedules)
    for copy in (batch, pickle.loads(pickle.dumps(batch)), jax.device_put(batch)):
        assert_holds(copy, schedules)
    assert [js.to_config(s) for s in js.unstack(batch)] == [js.to_config(s) for s in schedules]


def test_stack_splices_batches():
    cosines, mixed = js.grid(COSINE, peak_value=[1, 2]), js.stack([NOAM, COSINE])
    batch = js.stack([cosines, FALL, mixed])
    assert_holds(batch, [*js.unstack(cosines), FALL, NOAM, COSINE])


def test_fields_of_a_batch_are_arrays():
    batch = js.stack([COSINE.replace(total_steps=n) for n in (10**8 + 1, 1.5e13)])
    assert batch.total_steps.tolist() == [10**8 + 1, 15 * 10**12]
    assert js.grid(NOAM, max_value=[None, 0.5]).max_value.tolist() == [None, 0.5]
    assert js.grid(FALL, curve=["cosine", "linear"]).curve.tolist() == ["cosine", "linear"]
    with pytest.raises(ValueError, match="read-only"):
        batch.peak_value[0] = 5


def test_a_mixed_batch_has_the_fields_that_its_members_share():
    batch = js.stack([COSINE, NOAM])
    assert batch.warmup_steps.tolist() == [10, 20]
    assert jax.vmap(lambda schedule: schedule.warmup_steps)(batch).tolist() == [10, 20]
    assert_holds(batch.replace(warmup_steps=5), [s.replace(warmup_steps=5) for s in (COSINE, NOAM)])
    with pytest.raises(AttributeError, match="Noam in this batch has no field 'peak_value'"):
        _ = batch.peak_value


def test_a_batch_can_be_wrapped_and_changed_as_a_whole():
    batch = js.grid(COSINE, peak_value=[1, 2])
    joined = js.Join([FALL, batch.replace(end_value=0)], boundaries=[5])
    ones = [COSINE.replace(peak_value=peak, end_value=0) for peak in (1, 2)]
    assert_holds(joined, [js.Join([FALL, one], boundaries=[5]) for one in ones])
    with pytest.raises(ValueError, match="2 and 3 items"):
        js.Join([batch, js.stack([FALL] * 3)], boundaries=[5])


def test_batches_are_built_inside_a_trace_too():
    def rates(peaks):
        batch = js.stack([js.grid(COSINE, peak_value=peaks), js.Constant(peaks[0])])
        return js.evaluate(batch, 10)

    assert jax.jit(rates)(jnp.array([1.0, 2.0])).tolist() == [1, 2, 1]


def test_take():
    batch = js.stack([COSINE, NOAM, FALL])
    assert [js.take(batch, index) for index in (1, -1, jnp.int32(0))] == [NOAM, FALL, COSINE]
    for index in ([0, 2], jnp.array([-3, 2]), slice(None, None, 2), np.array([True, False, True])):
        assert_holds(js.take(batch, index), [COSINE, FALL])
    rate_of = jax.jit(lambda index: js.take(batch, index)(5))
    assert rate_of(2) == FALL(5)
    assert jnp.isnan(rate_of(3))
    with pytest.raises(IndexError, match=r"index=3 is out of range .* from 0 to 2"):
        js.take(batch, [0, 3])


def test_a_traced_take_has_full_precision_once_x64_is_on():
    batch = js.grid(js.Constant(0), value=[0.1, 0.2])
    rate_of = jax.jit(lambda index: js.take(batch, index)(0))
    assert float(rate_of(0)) == float(np.float32(0.1))
    with jax.enable_x64():
        assert float(rate_of(0)) == 0.1


def test_plain_functions_are_taken_as_schedules():
    def halved(step):
        return step / 2

    assert js.evaluate(halved, [2, 4]).tolist() == [1, 2]
    assert js.evaluate(js.stack([halved, js.Constant(7)]), 4).tolist() == [2, 7]
    shifted = js.grid(js.Shift(FALL, steps=2), schedule=[halved, js.Constant(7)])
    assert js.evaluate(shifted, 4).tolist() == [3, 7]


def test_evaluate_of_one_schedule_has_the_shape_of_the_steps():
    assert js.evaluate(COSINE, range(5)).shape == (5,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.stack([]), "empty"),
        (lambda: js.stack(COSINE), "not a list"),
        (lambda: js.stack([COSINE, 0.1]), "item 1 is 0.1, not a jaxsched schedule"),
        (lambda: js.unstack(COSINE), "is one schedule"),
        (lambda: js.take(COSINE, 0), "is one schedule"),
        (lambda: js.take(js.stack([COSINE]), 0.5), "index=0.5 is not an integer"),
        (lambda: js.take(js.stack([COSINE]), []), "picks nothing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
