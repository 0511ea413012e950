"""What every registered class promises."""

import json
import math
import pickle
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js
from jaxsched._core import registry
from tests.catalogue import reference
from tests.catalogue.cases import CASES, ORDINARY

pytestmark = pytest.mark.usefixtures("strict")

STEPS = np.arange(-2, 130, dtype=np.int32)
GRID = np.array([[0, 7, 10], [11, 64, 127]])
EVEN_RESTARTS = ORDINARY[js.CosineRestarts].replace(period_growth=1)
BUILT_IN = [
    cls
    for cls in registry.registered().values()
    if cls.__module__.startswith("jaxsched.") and issubclass(cls, js.Schedule)
]
every_case = pytest.mark.parametrize("schedule", CASES, ids=lambda case: type(case).__name__)
every_class = pytest.mark.parametrize("cls", BUILT_IN, ids=lambda cls: cls.__name__)


def assert_matches(actual, schedule, steps=STEPS, rtol=2e-6):
    expected = reference.values(js.to_config(schedule), steps)
    chex.assert_trees_all_close(np.asarray(actual, np.float64), expected, rtol=rtol, atol=0)


def assert_matches_on_the_grid(result, schedule):
    assert (result.shape, result.dtype, result.weak_type) == (GRID.shape, jnp.float32, False)
    assert_matches(result.ravel(), schedule, GRID.ravel())


def numeric_fields(schedule):
    config = js.to_config(schedule)
    return {k: v for k, v in config.items() if np.asarray(v).dtype.kind in "if" and np.size(v)}


def is_count(name):
    return "step" in name or name in ("boundaries", "offset", "timescale", "batch_sizes")


def with_empty_phases(schedule):
    """Copies with one count at 0, and then with all, as far as the class allows it."""
    cumulative, copies = schedule, []
    for name, given in numeric_fields(schedule).items():
        zero = {name: np.zeros_like(given).tolist()}
        if is_count(name):
            try:
                copies.append(schedule.replace(**zero))
                cumulative = cumulative.replace(**zero)
            except ValueError:
                continue
    return [*copies, cumulative]


@pytest.mark.slow
class Variants(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_every_case_matches_the_reference(self):
        for schedule in CASES:
            assert_matches(self.variant(lambda s, steps: s(steps))(schedule, STEPS), schedule)


@every_class
def test_is_exported_and_has_a_case(cls):
    assert getattr(js, cls.__name__) is cls
    assert cls in ORDINARY
    assert not any(
        hasattr(ORDINARY[cls], n) for n in ("shape", "dtype", "init", "update", "__len__")
    )


@every_case
@pytest.mark.accuracy
def test_closed_over_and_step_by_step(schedule):
    assert_matches(jax.jit(schedule)(STEPS), schedule)
    assert_matches([schedule(step) for step in STEPS.tolist()], schedule)


@every_case
@pytest.mark.accuracy
def test_x64(schedule, x64):
    result = schedule(STEPS)
    assert result.dtype == jnp.float64
    assert_matches(result, schedule, rtol=1e-12)


@every_class
def test_vmap_over_each_numeric_field(cls):
    schedule = ORDINARY[cls]
    for name, given in numeric_fields(schedule).items():
        column = np.array([given, np.multiply(given, 2 if is_count(name) else 0.75)])
        rows = jax.jit(jax.vmap(lambda x, name=name: schedule.replace(**{name: x})(STEPS)))(column)
        for row, number in zip(rows, column.tolist(), strict=True):
            assert_matches(row, schedule.replace(**{name: number}), rtol=3e-6)


@every_class
def test_empty_phases_are_skipped_and_gradients_are_finite(cls):
    @jax.jit
    def values_and_gradients(schedule, fields):
        def run(fields):
            return schedule.replace(**fields)(STEPS)

        return run(fields), jax.grad(lambda fields: run(fields).sum())(fields)

    for schedule in [c for c in CASES if type(c) is cls] + with_empty_phases(ORDINARY[cls]):
        fields = {k: np.asarray(v, np.float32) for k, v in numeric_fields(schedule).items()}
        values, gradients = values_and_gradients(schedule, fields)
        assert_matches(values, schedule, rtol=3e-6)
        chex.assert_tree_all_finite(gradients)


@pytest.mark.parametrize(
    "schedule", [*ORDINARY.values(), EVEN_RESTARTS], ids=lambda s: type(s).__name__
)
@pytest.mark.slow
def test_gradients_match_differences_of_the_reference(schedule, x64):
    steps = np.arange(0.37, 100, 3)  # between the kinks
    fields = {k: float(v) for k, v in numeric_fields(schedule).items() if np.ndim(v) == 0 and v}
    gradients = jax.jit(jax.grad(lambda fields: schedule.replace(**fields)(steps).sum()))(fields)
    for name, given in fields.items():
        low, high = (
            reference.values(js.to_config(schedule) | {name: given * factor}, steps).sum()
            for factor in (1 - 1e-6, 1 + 1e-6)
        )
        np.testing.assert_allclose(gradients[name], (high - low) / (2e-6 * given), rtol=1e-5)


@every_case
def test_round_trips(schedule):
    copies = [
        js.from_config(json.loads(json.dumps(js.to_config(schedule), allow_nan=False))),
        pickle.loads(pickle.dumps(schedule)),
        eval(repr(schedule), vars(js).copy()),
        jax.device_put(schedule),
        js.unstack(pickle.loads(pickle.dumps(js.stack([schedule, schedule]))))[1],
    ]
    for copy in copies:
        assert copy == schedule
        assert hash(copy) == hash(schedule)
        assert js.to_config(copy) == js.to_config(schedule)


@every_class
def test_one_trace_for_different_values(cls):
    schedule, traces = ORDINARY[cls], []
    run = jax.jit(lambda schedule: traces.append(1) or schedule(3))
    run(schedule)
    for name, given in numeric_fields(schedule).items():
        for factor in (1.0, 1.1, 1e12) if is_count(name) else (0.75,):
            run(schedule.replace(**{name: np.multiply(given, factor).tolist()}))
    assert len(traces) == 1


@every_class
@pytest.mark.slow
def test_traced_step_types(cls):
    dtypes = "int8 uint8 int16 uint16 int32 uint32 float16 bfloat16 float32"
    all_types = jax.jit(lambda s, steps: [s(steps.astype(dtype)) for dtype in dtypes.split()])
    for result in all_types(ORDINARY[cls], GRID):
        assert_matches_on_the_grid(result, ORDINARY[cls])


@every_class
def test_step_types_and_shapes_on_the_host(cls):
    schedule = ORDINARY[cls]
    for steps in (*map(GRID.astype, ("int64", "uint64", "float64")), GRID.tolist()):
        assert_matches_on_the_grid(schedule(steps), schedule)
    for step in (7, 7.0, np.uint8(7), np.float32(7)):
        assert isinstance(schedule(step), jax.Array)
        assert_matches([schedule(step)], schedule, [7])
    assert schedule(np.zeros((0, 3))).shape == (0, 3)


@every_class
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.slow
def test_lowers_for_accelerators(cls, platform):
    export = jax.export.export(jax.jit(lambda s, steps: s(steps)), platforms=[platform])
    exported = export(ORDINARY[cls], STEPS)
    assert exported.platforms == (platform,)
    assert "custom_call" not in exported.mlir_module()
    approximated = re.findall(r"stablehlo\.(?:exponential|log).*", exported.mlir_module())
    assert [line for line in approximated if "HIGHEST" not in line] == []


@every_class
def test_a_batch_outside_vmap_is_an_error(cls):
    batch = js.stack([ORDINARY[cls]] * 2)
    for step in (0, np.arange(2)):
        with pytest.raises(ValueError, match=r"batch of 2.*jax\.vmap.*evaluate"):
            batch(step)


@every_class
@pytest.mark.slow
def test_steps_sharded_over_explicit_axes(cls):
    split = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x"))
    schedule, steps = ORDINARY[cls], jax.device_put(STEPS, split)
    with jax.set_mesh(split.mesh):
        mapped = jax.vmap(schedule)(steps)
    for result in (jax.jit(schedule)(steps), mapped):
        assert result.sharding.spec == split.spec
        assert_matches(result, schedule)


@every_class
@pytest.mark.slow
def test_vmap_with_jit_disabled(cls):
    with jax.disable_jit():
        assert_matches(jax.vmap(ORDINARY[cls])(STEPS), ORDINARY[cls])


@pytest.mark.parametrize(
    "schedule",
    [js.WarmupLinear(peak_value=1, total_steps=99, warmup_steps=warmup) for warmup in (0, 9)]
    + [case for case in CASES if type(case) in (js.Annealing, js.ExponentialDecay, js.Ramp)],
    ids=lambda case: type(case).__name__,
)
@pytest.mark.accuracy
def test_very_many_steps_take_a_branch_of_their_own(schedule):
    assert_matches(schedule(np.resize(STEPS, 2**15))[: len(STEPS)], schedule)


def shares_for(schedule):
    """A share for each field that may be one, and the number that it stands for."""
    config, shares = js.to_config(schedule), {}
    for name in numeric_fields(schedule):
        if "total_steps" in config and is_count(name) and name != "total_steps":
            shares[name] = "12%", math.floor(0.12 * 3 * config["total_steps"] + 0.5)
        if "peak_value" in config and name in ("init_value", "end_value", "min_value"):
            shares[name] = "25%", 0.25 * 2 * config["peak_value"]
    return shares


@pytest.mark.parametrize(
    "cls", [cls for cls in BUILT_IN if shares_for(ORDINARY[cls])], ids=lambda cls: cls.__name__
)
def test_shares(cls):
    plain, shares, traces = ORDINARY[cls], shares_for(ORDINARY[cls]), []
    factors = {"total_steps": 3, "peak_value": 2}
    bases = {k: getattr(plain, k) * factor for k, factor in factors.items() if hasattr(plain, k)}
    shared = plain.replace(**{name: share for name, (share, _) in shares.items()})
    expected = plain.replace(**bases, **{name: number for name, (_, number) in shares.items()})

    @jax.jit
    def stretched(schedule, bases):
        traces.append(1)
        return schedule.replace(**bases), schedule.replace(**bases)(STEPS)

    stretched(plain, bases)
    copy, values = stretched(shared, bases)
    assert len(traces) == 1
    assert_matches(values, expected)
    for same in (
        copy,
        js.take(js.grid(shared, **{name: [base] for name, base in bases.items()}), 0),
        pickle.loads(pickle.dumps(copy)),
        js.from_config(json.loads(json.dumps(js.to_config(copy)))),
        eval(repr(copy), vars(js).copy()),
    ):
        assert same == shared.replace(**bases)
        assert {str(getattr(same, name)) for name in shares} <= {"12%", "25%"}
        assert_matches(js.resolve(same)(STEPS), expected)
