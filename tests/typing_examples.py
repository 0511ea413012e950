"""A user's program, for mypy: `mypy tests/typing_examples.py` must pass. Nothing runs it."""

from typing import Any, assert_type

import jax
import numpy as np
import optax
from matplotlib.axes import Axes

import jaxsched as js

cosine = js.WarmupCosine(peak_value=1e-3, warmup_steps="5%", total_steps=1000)


def batches_keep_the_class_of_their_schedule(key: jax.Array) -> None:
    batch = js.grid(cosine, peak_value=[1e-3, 3e-3], warmup_steps=range(3))
    assert_type(batch, js.WarmupCosine)
    assert_type(js.sample(cosine, key, 8, peak_value=js.log_uniform(1e-4, 1)), js.WarmupCosine)
    assert_type(js.stack([cosine, batch]), js.WarmupCosine)
    assert_type(js.unstack(batch), list[js.WarmupCosine])
    assert_type(js.take(batch, 0), js.WarmupCosine)
    assert_type(js.take(batch, np.argmin(np.ones(6))), js.WarmupCosine)
    assert_type(js.take(batch, [0, 2]), js.WarmupCosine)
    assert_type(js.evaluate(batch, range(10)), jax.Array)


def mixed_classes_and_plain_functions_give_a_schedule() -> None:
    def halved(step: jax.Array) -> jax.Array:
        return step / 2

    assert_type(js.stack([cosine, js.Constant(0.1)]), js.Schedule)
    assert_type(js.stack([halved, cosine]), js.Schedule)
    assert_type(js.stack([halved]), js.Schedule)


def dicts_of_runs_stay_dicts(key: jax.Array) -> None:
    run = {"schedule": cosine, "weight_decay": 0.1, "seed": 0}
    runs = js.grid(run, peak_value=[1e-3, 3e-3], seed=range(3))
    assert_type(runs, dict[str, Any])
    assert_type(js.grid(runs, weight_decay=[0, 0.1]), dict[str, Any])
    assert_type(js.sample(run, key, 8, weight_decay=js.uniform(0, 1)), dict[str, Any])
    assert_type(js.stack([run, runs]), dict[str, Any])
    assert_type(js.unstack(runs), list[dict[str, Any]])
    assert_type(js.take(runs, slice(2)), dict[str, Any])


def a_study_has_a_result_and_a_law() -> None:
    runs = js.grid(cosine, total_steps=[1000, 2000])
    result = js.study(lambda rate: 0.0, lambda total, rate, _: total + rate, abs, runs, every=10)
    assert_type(result, js.StudyResult)
    assert_type(result.updates, int)
    law = js.forecast.fit(runs, result)
    assert_type(law.predict(cosine, 1000), jax.Array)
    assert_type(law.design(total_steps=4000), js.Schedule)
    assert_type(law.adapt((cosine, [1], [1.0])), js.forecast.Law)


def reports_and_helpers_have_exported_types(opt_state: optax.OptState) -> None:
    assert_type(js.check(cosine, accept="over-early"), list[js.Finding])
    assert_type(js.plot(cosine), Axes)
    assert_type(js.read_log("log.csv"), js.Log)
    assert_type(js.progress(opt_state), js.Progress)
    assert_type(js.convert("maxtext", "base.yml"), js.Schedule)
