import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsched as js
from tests.report.custom import HalvedEvery, SquareOf, Trapezoid

COSINE = js.WarmupCosine(peak_value=1, warmup_steps=100, total_steps=1000)
FALL = js.Ramp(init_value=1, end_value=0.5, steps=10)


def rows(schedule, total_steps=None):
    table = js.describe(schedule, total_steps).split("\n\n")[0].splitlines()[1:]
    return [re.sub(r" {2,}", " | ", line) for line in table]


def summed_rate(schedule, total_steps):
    return float(re.search(r"steps: (?:about )?(.*)\.", js.describe(schedule, total_steps))[1])


def test_nested_combinators():
    inner = js.Shift(js.Warmup(FALL, steps=5, curve="cosine"), steps=-2)
    schedule = 2 * js.Join([inner, js.Repeat(FALL, period_steps=10)], boundaries=[20])
    assert rows(schedule, 50) == [
        "0 to 2 | hold | constant | 0 | 0",
        "2 to 7 | warmup | cosine | 0 | 2",
        "7 to 17 | decay | linear | 2 | 1",
        "17 to 20 | hold | constant | 1 | 1",
        "20 to 30 | decay | linear | 2 | 1.1",
        "30 to 50 | cycles | repeats | 2 | 1.1",
    ]


def test_a_row_does_not_end_on_a_small_jump_back_up():
    schedule = js.Join([FALL, js.Constant(0.6)], boundaries=[10])
    assert rows(schedule, 20)[0] == "0 to 10 | decay | linear | 1 | 0.55"


def test_counts_in_tokens_become_steps():
    tokens = COSINE.replace(warmup_steps=1e10, total_steps=1e13)
    assert rows(js.ByExamples(tokens, batch_sizes=[2e6, 4e6], boundaries=[1000])) == [
        "0 to 3,000 | warmup | linear by examples | 0 | 1",
        "3,000 to 2,500,500 | decay | cosine by examples | 1 | 0",
    ]
    assert rows(tokens)[1] == "10,000,000,000 to 10,000,000,000,000 | decay | cosine | 1 | 0"


def test_a_floor_is_a_phase_from_its_exact_step():
    decay = js.ExponentialDecay(peak_value=1, decay_steps=1000, decay_rate=0.5, min_value=0.1)
    assert rows(decay, 1e9) == [
        "0 to 3,322 | decay | exponential | 1 | 0.1",
        "3,322 to 1,000,000,000 | hold | constant | 0.1 | 0.1",
    ]


def test_classes_of_users_and_plain_functions():
    assert rows(Trapezoid(warmup_steps=10, length=100_000)) == [
        "0 to 10 | warmup | linear | 0 | 1",
        "10 to 75,000 | hold | constant | 1 | 1",
        "75,000 to 100,000 | decay | linear | 1 | 0",
    ]
    assert rows(HalvedEvery(every=7), 14) == [
        "0 to 7 | hold | constant | 1 | 1",
        "7 to 14 | hold | constant | 0.5 | 0.5",
    ]
    assert rows(SquareOf(COSINE)) == [
        "0 to 100 | warmup | other | 0 | 1",
        "100 to 1,000 | decay | other | 1 | 0",
    ]
    warmup, decay = rows(optax.warmup_cosine_decay_schedule(0, 1, 777, 10**9), 1e9)
    assert warmup == "0 to 777 | warmup | linear | 0 | 1"
    assert decay == "777 to 1,000,000,000 | decay | cosine | 1 | 0"


def test_a_peak_between_boundaries_is_found():
    rise = js.Ramp(init_value=0, end_value=1, steps=1e6)
    peak = re.search(r"Peak: (.*) at step (.*)\.", js.describe(rise * (1 - rise)))
    assert float(peak[1]) == 0.25
    assert int(peak[2].replace(",", "")) == pytest.approx(500_000, rel=1e-3)


@pytest.mark.parametrize(
    ("schedule", "tolerance"),
    [
        (COSINE.replace(total_steps=2e6), 1e-3),
        (js.ExponentialDecay(peak_value=1, decay_steps=100, decay_rate=0.5), 1e-3),
        (js.InverseSqrt(peak_value=1, warmup_steps=10), 1e-3),
        (js.Repeat(FALL.replace(steps=256, end_value=0), period_steps=256), 2e-2),
    ],
)
def test_the_summed_rate_of_a_long_run(schedule, tolerance):
    exact = np.asarray(schedule(np.arange(2**21)), np.float64).sum()
    printed_to_three_digits = 5e-3
    assert summed_rate(schedule, 2**21) == pytest.approx(
        exact, rel=tolerance + printed_to_three_digits
    )


def test_the_summed_rate_of_a_short_run_is_exact():
    assert "Summed rate over 4 steps: 3.7." in js.describe(FALL, 4)


@pytest.mark.parametrize(
    ("schedule", "length"),
    [
        (COSINE, 1000),
        (js.Warmup(FALL, steps=5), 15),
        (js.ByEpoch(FALL, steps_per_epoch=3), 30),
        (js.WarmupConstant(peak_value=1, warmup_steps=50), 100),
        (js.Piecewise(init_value=1, boundaries=[30], values=[0.5]), 40),
        (js.ExponentialDecay(peak_value=1, decay_steps=1000, decay_rate=0.5), 4000),
        (js.Repeat(FALL, period_steps=5000), 25_000),
        (js.Constant(1), 1000),
    ],
)
def test_the_length_that_a_schedule_suggests(schedule, length):
    assert js.describe(schedule).total_steps == length


def test_a_long_table_stays_short():
    table = rows(js.Piecewise(init_value=1, boundaries=range(1, 1000), values=range(2, 1001)), 1000)
    assert (len(table), table[12]) == (25, "(976 more)")


def test_it_is_text():
    text = js.describe(COSINE)
    assert repr(text) == str(text) == pickle.loads(pickle.dumps(text))


def test_the_chart_shows_a_brief_spike():
    spike = js.Piecewise(init_value=0, boundaries=[5e8, 5e8 + 1], values=[1, 0])
    chart = js.describe(spike, 1e9).chart(40, plain=True)
    assert chart.isascii()
    assert max(map(len, chart.splitlines())) == 40
    assert chart.splitlines()[0].count("*") == 1


def test_the_chart_puts_the_highest_and_lowest_values_at_its_edges():
    stairs = js.Piecewise(init_value=1, boundaries=[50], values=[0])
    top, *_, bottom, _axis, _labels = js.describe(stairs, 100).chart(23).splitlines()
    assert top.startswith("1 |" + "\N{BRAILLE PATTERN DOTS-14}" * 9)
    assert bottom.endswith("\N{BRAILLE PATTERN DOTS-78}" * 9)


def test_a_schedule_of_a_mixed_batch_and_one_that_went_through_jit():
    assert js.describe(jax.jit(lambda same: same)(COSINE)) == js.describe(COSINE)
    second = jax.tree.map(lambda leaf: leaf[1], js.stack([FALL, COSINE]))
    assert js.describe(second) == js.describe(COSINE)


def test_with_x64(x64):
    assert rows(COSINE)[1] == "100 to 1,000 | decay | cosine | 1 | 0"


@pytest.mark.parametrize("report", [js.describe, js.check, js.plot])
def test_bad_arguments(report):
    with pytest.raises(TypeError, match="not a schedule"):
        report(js.WarmupCosine)
    with pytest.raises(TypeError, match="total_steps='100' is not a number"):
        report(COSINE, total_steps="100")
    for total_steps in (0, 0.5, -1, np.nan, 1e30):
        with pytest.raises(ValueError, match="not the length of a run"):
            report(COSINE, total_steps=total_steps)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda peak: report(COSINE.replace(peak_value=peak)))(jnp.ones(()))


def test_a_batch_is_refused():
    with pytest.raises(ValueError, match=r"batch of 2.*unstack"):
        js.describe(js.stack([COSINE, FALL]))


def test_an_ema_decay_is_no_warmup_and_is_not_rounded_to_one():
    lines = js.describe(js.Ramp(init_value=0.9999, end_value=0.99999, steps=100)).splitlines()
    assert lines[1].split()[3:] == ["rise", "linear", "0.9999", "0.99999"]
    assert "Peak: 0.99999 at step 100." in lines
    assert "0.999999" in js.describe(js.Constant(0.999999))


@pytest.mark.parametrize(
    ("schedule", "row"),
    [
        (js.Ramp(init_value=0.85, end_value=0.95, steps=10), "rise linear 0.85 0.95"),
        (js.Ramp(init_value=0.3, end_value=0.30002, steps=10), "rise linear 0.3 0.30002"),
        (js.Ramp(init_value=-1, end_value=0, steps=10), "rise linear -1 0"),
        (js.Ramp(init_value=0.5, end_value=1, steps=10), "warmup linear 0.5 1"),
        (js.WarmupConstant(init_value=0.8, peak_value=1, warmup_steps=10), "warmup linear 0.8 1"),
    ],
)
def test_which_rise_is_a_warmup(schedule, row):
    assert js.describe(schedule).splitlines()[1].split()[3:] == row.split()
