import pickle
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js

RECIPE = js.WarmupCosine(peak_value=1e-3, warmup_steps="5%", end_value="10%", total_steps=1000)
LONGER = js.WarmupCosine(peak_value=2e-3, warmup_steps=200, end_value=2e-4, total_steps=4000)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_shares_follow_their_bases(transform):
    def stretch(schedule, total, peak):
        return schedule.replace(total_steps=total, peak_value=peak)

    changed = transform(stretch)(RECIPE, 4000, 2e-3)
    assert (changed.warmup_steps, changed.end_value) == (js.Share(0.05), js.Share(0.1))
    assert changed == RECIPE.replace(total_steps=4000, peak_value=2e-3) != LONGER
    assert js.resolve(changed).warmup_steps == 200
    np.testing.assert_allclose(changed([100, 200, 4000]), [1e-3, 2e-3, 2e-4], rtol=2e-7)


def test_resolve_gives_the_numbers_as_one_would_type_them():
    changed = RECIPE.replace(total_steps=4000, peak_value=2e-3)
    assert js.to_config(js.resolve(2 * changed)) == js.to_config(2 * LONGER)
    assert js.resolve(LONGER) is LONGER
    assert js.resolve(js.grid(RECIPE, total_steps=[100, 200])).warmup_steps.tolist() == [5, 10]


def test_a_count_is_the_nearest_step_in_a_trace_too():
    rng = np.random.default_rng(0)
    totals = np.r_[1010, 100, 10, 2**31 - 1, np.exp(rng.uniform(0, 21.4, 500))].astype(np.int32)
    millionths = np.r_[50_000, 145_000, 150_000, 500_000, rng.integers(0, 2000, 500) * 500]
    exact = [
        int(Fraction(int(m) * int(t), 10**6) + Fraction(1, 2))
        for m, t in zip(millionths, totals, strict=True)
    ]

    def build(total, fraction):
        return RECIPE.replace(total_steps=total, warmup_steps=js.Share(fraction))

    fractions = millionths / 1e6
    on_host = js.stack(map(build, totals.tolist(), fractions.tolist()))
    for batch in (on_host, jax.jit(jax.vmap(build))(totals, fractions)):
        assert js.resolve(batch).warmup_steps.tolist() == exact


def test_a_share_of_a_token_budget():
    traced = jax.jit(lambda total: RECIPE.replace(total_steps=total))(1.5e13)
    assert js.resolve(RECIPE.replace(total_steps=1.5e13)).warmup_steps == 750 * 10**9
    assert js.resolve(traced).warmup_steps == pytest.approx(7.5e11, rel=2e-7)


@pytest.mark.parametrize("typed", ["7%", " 7 %", "7.0%", "0.07e2%", js.Share(0.07)])
def test_it_prints_and_saves_as_a_percentage(typed, tmp_path):
    schedule = RECIPE.replace(warmup_steps=typed)
    assert "warmup_steps='7%'" in repr(schedule)
    assert js.to_config(schedule)["warmup_steps"] == "7%"
    js.save(schedule, tmp_path / "recipe.yaml")
    assert js.load(tmp_path / "recipe.yaml") == pickle.loads(pickle.dumps(schedule)) == schedule


def test_shares_are_axes():
    batch = js.grid(RECIPE, total_steps=[100, 200], warmup_steps=[3, "10%"])
    assert js.resolve(batch).warmup_steps.tolist() == [3, 10, 3, 20]
    assert [row["warmup_steps"] for row in js.tabulate(batch, {})] == [3, "10%"] * 2
    assert js.unstack(pickle.loads(pickle.dumps(batch))) == js.unstack(batch)

    drawn = js.sample(RECIPE, jax.random.key(0), 50, warmup_steps=js.uniform("1%", "10%"))
    assert all(0.01 <= share.fraction <= 0.1 for share in drawn.warmup_steps)
    assert len(set(js.resolve(drawn).warmup_steps)) > 20


def test_a_share_has_a_gradient():
    def rate(step, **fields):
        return RECIPE.replace(**fields)(step)

    by_warmup = jax.grad(lambda x: rate(25, warmup_steps=js.Share(x)))(0.05)
    assert by_warmup == pytest.approx(-1e-3 * 25 / 50**2 * 1000)
    assert jax.grad(lambda x: rate(1000, end_value=js.Share(x)))(0.1) == pytest.approx(1e-3)
    assert jax.grad(lambda peak: rate(1000, peak_value=peak))(1e-3) == pytest.approx(0.1)


def test_the_reports_understand_shares():
    assert js.describe(2 * RECIPE) == js.describe(2 * js.resolve(RECIPE))
    assert js.check(RECIPE) == []
    assert "before the peak" in js.check(RECIPE, total_steps=20)[0].message


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: js.WarmupConstant(peak_value=1, warmup_steps="5%"),
            "warmup_steps='5%' cannot be a percentage",
        ),
        (
            lambda: js.Ramp(init_value=1, end_value=js.Share(0.1), steps=5),
            "end_value='10%' cannot be a percentage",
        ),
        (
            lambda: RECIPE.replace(total_steps="50%"),
            "total_steps='50%' cannot be a percentage.*give a number",
        ),
        (lambda: RECIPE.replace(warmup_steps="5"), "warmup_steps='5' .*like '5%'"),
        (lambda: RECIPE.replace(warmup_steps="5 %%"), "warmup_steps='5 %%' .*like '5%'"),
        (lambda: RECIPE.replace(warmup_steps="-5%"), "warmup_steps='-5%' is negative: give 0"),
        (lambda: RECIPE.replace(end_value=js.Share(jnp.nan)), "end_value=.*finite"),
        (lambda: RECIPE.replace(warmup_steps=0.05), "warmup_steps=0.05 .*write '5%'"),
        (lambda: js.grid(RECIPE, warmup_steps=["5%", 0.1]), "warmup_steps=0.1 .*write '10%'"),
        (lambda: js.Share("5"), r"write Share\(0.05\)"),
        (lambda: js.uniform("1%", 10), "both percentages"),
        (
            lambda: js.OneCycle(
                peak_value=1, total_steps=9, warmup_steps=1, init_value="0%", curve="geometric"
            ),
            "init_value=.* must be above 0",
        ),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
