import re

import jax.numpy as jnp
import optax
import pytest

import jaxsched as js
from jaxsched._core import Steps
from tests.catalogue.cases import ORDINARY
from tests.report.custom import HalvedEvery, SquareOf, Trapezoid

COSINE = js.WarmupCosine(peak_value=1, warmup_steps=100, total_steps=1000, end_value=0.1)
FALL = js.Ramp(init_value=1, end_value=0.1, steps=500)
STAIRS = js.Piecewise(init_value=1, boundaries=[300, 600], values=[0.1, 0.01])
RESTARTS = js.CosineRestarts(peak_value=1, period_steps=100)
STABLE = js.WarmupStableDecay(
    peak_value=1, warmup_steps=20, total_steps=500, decay_steps=50, end_value=0.1
)
FLOORED = js.ExponentialDecay(peak_value=1, decay_steps=100, decay_rate=0.5, min_value=0.125)


def stretched(record, factor):
    """The same shape over `factor` times the steps."""
    if isinstance(record, js.ByEpoch):
        return record.replace(steps_per_epoch=record.steps_per_epoch * factor)

    def stretch(value, is_count):
        if isinstance(value, tuple):
            return [stretch(item, is_count) for item in value]
        if isinstance(value, js.Schedule | js.Phase):
            return stretched(value, factor)
        return value * factor if is_count and value else value

    return record.replace(
        **{
            name: stretch(getattr(record, name), isinstance(getattr(kind, "inner", kind), Steps))
            for name, kind in ((name, field.kind) for name, field in record._fields.items())
            if name != "batch_sizes"
        }
    )


every_scale = pytest.mark.parametrize("factor", [1, 1_000_003, 100_000_000_003])


@every_scale
@pytest.mark.parametrize("schedule", ORDINARY.values(), ids=lambda case: type(case).__name__)
def test_ordinary_uses_have_no_findings(schedule, factor):
    schedule = stretched(schedule, factor)
    assert js.check(schedule) == []
    assert js.check(schedule, js.describe(schedule).total_steps) == []


SOUND = {
    "a few steps too many": (COSINE, 1040),
    "a few steps too few": (COSINE, 950),
    "stairs": (STAIRS, 1000),
    "stairs that rise": (STAIRS.replace(values=[2, 3]), 1000),
    "joined stairs": (js.Join([js.Constant(1), js.Constant(0.1)], boundaries=[500]), 1000),
    "restarts cut short": (RESTARTS, 1050),
    "joined restarts": (js.Join([FALL.replace(curve="cosine")] * 2, boundaries=[500]), 1000),
    "an endless decay": (FLOORED, 50),
    "a plateau": (js.WarmupConstant(peak_value=1, warmup_steps=10), 10_000),
    "WSD-S": (
        js.Join([STABLE, *[STABLE.replace(warmup_steps=0)] * 2], boundaries=[500, 1000]),
        1500,
    ),
    "WSD-S that warms up again": (js.Join([STABLE] * 3, boundaries=[500, 1000]), 1500),
    "a polynomial as a warmup": (
        js.Join(
            [js.WarmupPolynomial(peak_value=0.1, end_value=1, total_steps=50, power=0.5), FALL],
            boundaries=[50],
        ),
        550,
    ),
    "epsilon-greedy": (FALL, 5000),
    "own class": (Trapezoid(warmup_steps=10, length=1000), 1000),
    "own stairs": (HalvedEvery(every=100), 1000),
    "own combinator": (SquareOf(RESTARTS), 1000),
    "own combinator of stairs": (SquareOf(STAIRS.replace(values=[2, 1])), 1000),
}


@every_scale
@pytest.mark.parametrize(("schedule", "total_steps"), SOUND.values(), ids=SOUND)
def test_sound_runs(schedule, total_steps, factor):
    assert js.check(stretched(schedule, factor), total_steps * factor) == []


MISTAKES = {
    "no peak": (COSINE, 50, (50, 100), "before the peak"),
    "no peak, own class": (Trapezoid(warmup_steps=100, length=1000), 50, (50, 100), "the peak"),
    "half a decay": (COSINE, 500, (500, 1000), "decay reaches 0.1 only"),
    "half a decay, own class": (SquareOf(COSINE), 500, (500, 1000), "decay reaches"),
    "no cooldown": (
        js.Cooldown(js.Constant(1), start_step=900, steps=100),
        900,
        (900, 1000),
        "ends",
    ),
    "a stair too late": (STAIRS, 500, (500, 600), "decay reaches 0.01"),
    "a warmup subtracted twice": (COSINE.replace(total_steps=900), 1000, (900, 1000), "10% of"),
    "a short warmup taken off": (
        COSINE.replace(warmup_steps=10, total_steps=990),
        1000,
        (990, 1000),
        "is the warmup",
    ),
    "a warmup on top": (js.Warmup(FALL, steps=10), 500, (500, 510), "is the warmup"),
    "5% at zero": (COSINE.replace(total_steps=950, end_value=0), 1000, (950, 1000), "5% of"),
    "an epoch at zero": (
        js.ByEpoch(COSINE.replace(warmup_steps=5, total_steps=100), steps_per_epoch=10),
        1000,
        (0, 10),
        "staircase=False",
    ),
    "a fixed decay length": (COSINE, 2000, (1000, 2000), "50% of the run sits at 0.1"),
    "too few epochs": (
        js.ByEpoch(FALL.replace(steps=9), steps_per_epoch=100),
        1000,
        (900, 1000),
        "10%",
    ),
    "a floor": (FLOORED, 1000, (300, 1000), "sits at 0.125"),
    "epochs for steps": (STAIRS, 80_000, (600, 80_000), "over 99%"),
    "a late start": (js.Shift(COSINE, steps=-250), 1250, (0, 250), "is 0 for 20%"),
    "a seam": (
        js.Join([js.Constant(0.5), FALL], boundaries=[500]),
        1000,
        (500, 500),
        "0.5 to 1 at",
    ),
    "a step up": (
        js.Join([js.Constant(1), js.Constant(9)], boundaries=[50]),
        99,
        (50, 50),
        "1 to 9",
    ),
    "a second warmup": (
        js.Warmup(js.Constant(1), steps=9) * js.Join([js.Constant(1), COSINE], boundaries=[50]),
        1050,
        (50, 50),
        "1 to 0",
    ),
    "a third stage": (
        js.ThreeStage(peak_value=1, decay_steps=990, decay_rate=0.1, end_value=0.01),
        1000,
        (990, 990),
        "to 0.01 at",
    ),
    "negative": (FALL.replace(end_value=-1), 1000, (250, 1000), "negative"),
    "not finite": (1 / FALL.replace(end_value=0), 1000, (500, 1000), "not finite"),
}


@every_scale
@pytest.mark.parametrize(("schedule", "total", "steps", "words"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(schedule, total, steps, words, factor):
    (finding,) = js.check(stretched(schedule, factor), total * factor)
    assert words in finding.message
    assert finding.steps == pytest.approx([step * factor for step in steps], rel=1e-5, abs=1)


SMALL = COSINE.replace(peak_value=3e-4, end_value=0)
RATIOS = {
    "end_value=0.1 is 333.3 times the peak of 0.0003": SMALL.replace(end_value=0.1),
    "give 3e-05": SMALL.replace(end_value=0.1, warmup_steps=0),
    "init_value=0.01 is": SMALL.replace(init_value=0.01),
    "WarmupCosine's end_value": 0.5 * js.Shift(SMALL.replace(end_value=0.1), steps=1),
    "ExponentialDecay's min_value": FLOORED.replace(peak_value=1e-3),
    "Cooldown's end_value": js.Cooldown(SMALL, start_step=900, steps=100, end_value=0.1),
    "Warmup's init_value": js.Warmup(js.Constant(3e-4), steps=10, init_value=0.1),
    "Clip's min_value": js.Clip(SMALL, min_value=0.1),
    "After step 300 the value climbs to 0.1": STAIRS.replace(init_value=3e-4),
    "After step 100 the value climbs to 0.1": js.Phases(
        [js.Phase(steps=100, end_value=3e-4), js.Phase(steps=900, end_value=0.1, curve="cosine")]
    ),
    "from at most 0.0003": js.Warmup(optax.cosine_decay_schedule(3e-4, 900, 333), steps=100),
}


@pytest.mark.parametrize("words", RATIOS)
def test_a_ratio_typed_as_a_rate(words):
    (finding,) = js.check(RATIOS[words], 1000)
    assert finding.kind == "above-peak"
    assert words in finding.message


def test_such_a_climb_is_not_described_as_a_warmup():
    def phases(schedule):
        return re.findall(r"warmup|rise", js.describe(schedule))

    assert phases(SMALL.replace(end_value=0.1)) == ["warmup", "rise"]
    assert phases(SMALL.replace(end_value=0.1, warmup_steps=0)) == ["rise"]


@pytest.mark.parametrize(
    "schedule",
    [
        RESTARTS.replace(period_steps=20),
        js.Repeat(FALL.replace(steps=20), period_steps=20),
        js.Cyclic(init_value=0.1, peak_value=1, up_steps=10, down_steps=10),
        lambda step: 1 - step % 20 / 20,
    ],
)
def test_a_period_in_epochs_given_as_steps(schedule):
    (finding,) = js.check(schedule, 5000)
    assert "about 250 cycles of 20 steps" in finding.message
    assert [finding.kind for finding in js.check(schedule, 1e9)] == ["short-cycles"]


def test_cycles_that_grow_or_count_epochs():
    assert js.check(RESTARTS.replace(period_steps=10, period_growth=2), 1e5) == []
    assert js.check(js.ByEpoch(RESTARTS.replace(period_steps=20), steps_per_epoch=50), 5000) == []


def test_a_first_epoch_at_zero():
    by_epoch = js.ByEpoch(SMALL.replace(warmup_steps=5, total_steps=10), steps_per_epoch=391)
    for schedule, total_steps in ((by_epoch, None), (lambda step: SMALL(step // 391), 391_000)):
        (finding,) = js.check(schedule, total_steps)
        assert (finding.kind, finding.steps) == ("zero-start", (0, 390))
    assert js.check(by_epoch.replace(staircase=False), 3910) == []
    assert js.check(by_epoch.replace(init_value=1e-5), 3910) == []


def test_accepting_a_finding_leaves_the_others():
    def kinds(schedule, *accept):
        return [finding.kind for finding in js.check(schedule, 2000, accept=accept)]

    late = js.Shift(COSINE, steps=-250)
    assert kinds(late) == ["zero", "over-early"]
    assert kinds(late, "over-early") == ["zero"]
    assert kinds(js.stack([late, late]), "zero", "over-early") == []
    assert kinds(SMALL, "over-early") == []
    assert kinds(COSINE - 0.5) == ["negative"]
    assert kinds(COSINE - 0.5, "negative") == ["over-early"]
    with pytest.raises(ValueError, match=r"'jumps' is no kind of finding\. Did you mean 'jump'"):
        js.check(COSINE, accept="jumps")


def test_accepted_nans_still_stop_the_checks_on_length():
    def with_a_gap(step):
        return jnp.where(step == 500, jnp.nan, COSINE(step))

    assert js.check(with_a_gap, 2000, accept="not-finite") == []


def test_plain_functions():
    assert js.check(optax.warmup_cosine_decay_schedule(0, 1, 100, 10**9), 1e9) == []
    assert js.check(optax.exponential_decay(1, 100, 0.5, end_value=0.01), 300) == []
    assert js.check(lambda step: 1 - step % 1000 / 1000, 1e9) == []
    (short,) = js.check(js.Warmup(optax.linear_schedule(1, 0, 900), steps=100), 500)
    assert short.steps == (500, 1000)
    (jump,) = js.check(lambda step: jnp.where(step < 123_456_789, 1, 2) - step / 2e9, 1e9)
    assert jump.steps == (123_456_788, 123_456_789)


def test_one_bad_step_in_a_short_run():
    (finding,) = js.check(lambda step: jnp.where(step == 12_345, jnp.inf, 1), 16_000)
    assert (finding.steps, str(finding)) == ((12_345, 12_345), finding.message)


def test_the_run_defaults_to_the_schedules_own_length():
    (finding,) = js.check(COSINE.replace(warmup_steps=2000))
    assert finding.steps == (1000, 1999)


def test_many_jumps_are_summed_up():
    findings = js.check(js.Join([FALL] * 20, boundaries=range(500, 10_000, 500)), 10_000)
    assert len(findings) == 6
    assert "14 more times" in findings[-1].message


def test_a_batch():
    (finding,) = js.check(js.grid(COSINE, total_steps=[1000, 500]), 1000)
    assert finding.message.startswith("total_steps=500: The decay is over")


@pytest.mark.parametrize(
    "schedule", [COSINE, STAIRS, RESTARTS, Trapezoid(warmup_steps=9, length=1000)]
)
def test_the_work_does_not_grow_with_the_run(schedule, monkeypatch):
    calls, call = [], js.Schedule.__call__
    monkeypatch.setattr(js.Schedule, "__call__", lambda *given: calls.append(0) or call(*given))

    def work(factor):
        calls.clear()
        js.check(stretched(schedule, factor), 1000 * factor)
        return len(calls)

    work(10)  # tracing calls the children too
    assert work(1_000_000) <= 2 * work(10)


def kinds_of(schedule, total_steps=None, **options):
    return [finding.kind for finding in js.check(schedule, total_steps, **options)]


TORCH_COSINE = {"type": "CosineAnnealingLR", "lr": 0.004, "T_max": 60}
LEVEL = js.WarmupCosine(peak_value=7e-5, warmup_steps=30, total_steps=800, end_value=7e-5)
NO_DECAY = [
    LEVEL,
    LEVEL.replace(warmup_steps=0),
    js.WarmupLinear(peak_value=1, total_steps=800, end_value=1),
    STABLE.replace(total_steps=800, end_value="100%"),
    2 * LEVEL,
    FLOORED.replace(decay_rate=1),
    FLOORED.replace(min_value=1),
    js.Cooldown(js.Constant(1), start_step=700, steps=100, end_value=1),
    js.convert("torch", TORCH_COSINE | {"eta_min": 0.004, "T_max": 800}),
]


@pytest.mark.parametrize("schedule", NO_DECAY, ids=lambda it: type(it).__name__)
def test_a_decay_that_ends_at_its_peak(schedule):
    assert kinds_of(schedule, 800) == ["no-decay"]


@pytest.mark.parametrize(
    "schedule",
    [
        js.Phases([js.Phase(steps=10, end_value=1), js.Phase(steps=790, end_value=1)]),
        js.Piecewise(init_value=0, boundaries=[10, 800], values=[1, 1], curve="linear"),
        js.WarmupConstant(peak_value=1, warmup_steps=10, init_value=1),
        STABLE.replace(total_steps=800, decay_steps=0, end_value=1),
        js.Join([LEVEL, LEVEL.replace(warmup_steps=0, end_value=0)], boundaries=[400]),
    ],
)
def test_a_plateau_is_no_such_decay(schedule):
    assert "no-decay" not in kinds_of(schedule, 800)


@pytest.mark.parametrize("factor", [1, 1_000_003])
@pytest.mark.parametrize(
    "schedule",
    [
        js.WarmupCosine(peak_value=3e-4, warmup_steps=700, total_steps=700),
        js.WarmupConstant(peak_value=1, warmup_steps=700),
        js.Warmup(js.Constant(1), steps=700),
        js.Phases([js.Phase(steps=690, end_value=1), js.Phase(steps=10, end_value=0)]),
    ],
)
def test_a_warmup_that_fills_the_run(schedule, factor):
    assert kinds_of(stretched(schedule, factor), 700 * factor) == ["all-warmup"]


def test_a_value_that_is_meant_to_rise_is_no_warmup():
    assert js.check(js.Ramp(init_value=0.996, end_value=1, steps=700, curve="cosine"), 700) == []


def test_a_cosine_that_climbs_back():
    wave = js.convert("torch", TORCH_COSINE)
    (finding,) = js.check(wave, 90)
    assert (finding.kind, finding.steps) == ("climbs-back", (60, 89))
    assert "reaches 0 at step 60, and then climbs back to 0.002" in finding.message
    assert (
        kinds_of(wave, 60) == kinds_of(wave, 61) == kinds_of(wave, 90, accept="climbs-back") == []
    )
    assert kinds_of(wave, 400) == ["climbs-back"]
    assert kinds_of(wave, 50_000) == ["short-cycles"]
    assert kinds_of(js.ByEpoch(wave, steps_per_epoch=391), 90 * 391) == ["climbs-back"]
    assert kinds_of(js.Warmup(wave, steps=10), 100) == ["climbs-back"]
    assert kinds_of(lambda step: 1 + jnp.cos(jnp.pi * step / 600), 900) == ["climbs-back"]


def test_a_second_warmup_and_a_momentum_may_climb():
    def cosines(*phases):
        parts = [js.Phase(steps=steps, end_value=end, curve="cosine") for steps, end in phases]
        return js.Phases(parts, init_value=0.95)

    assert js.check(cosines((500, 0.1), (50, 0.95), (450, 0.1)), 1000) == []
    assert js.check(cosines((500, 0.85), (500, 0.95)), 1000) == []
