"""Defaults and corners that the recorded cases miss, against each framework's formula."""

import itertools
import math

import numpy as np
import pytest

import jaxsched as js

STEPS = np.arange(128)


def cosine(progress):
    return (1 + np.cos(np.pi * progress)) / 2


def check(schedule, expected):
    assert js.from_config(js.to_config(schedule)) == schedule
    expected = np.asarray(expected, float)
    values = np.asarray(schedule(STEPS))[: len(expected)]
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-6 * expected.max())


def trainer(name, warmup, total, **kwargs):
    arguments = {"lr_scheduler_type": name, "warmup_steps": warmup, "lr_scheduler_kwargs": kwargs}
    return js.convert("transformers", arguments, learning_rate=1, max_steps=total)


def torch(name, **arguments):
    return js.convert("torch", {"type": name, "lr": 1, **arguments})


def keras(name, **config):
    return js.convert("keras", {"class_name": name, "config": config})


def megatron(**flags):
    return js.convert("megatron", {"lr": 1, **flags})


@pytest.mark.parametrize(
    ("framework", "settings", "expected"),
    [
        ("transformers", {"max_steps": 9}, js.WarmupLinear(peak_value=5e-5, total_steps=9)),
        (
            "transformers",
            {"lr_scheduler_type": "inverse_sqrt"},
            js.InverseSqrt(peak_value=5e-5, timescale=10_000),
        ),
        (
            "transformers",
            {"max_steps": 101, "warmup_ratio": 0.1, "warmup_steps": 0},
            js.WarmupLinear(peak_value=5e-5, total_steps=101, warmup_steps=11),
        ),
        (
            "transformers",
            {"max_steps": 101, "warmup_ratio": 0, "warmup_steps": 5.9},
            js.WarmupLinear(peak_value=5e-5, total_steps=101, warmup_steps=5),
        ),
        (
            "torch",
            {"type": "LinearLR", "lr": 3},
            js.Ramp(init_value=1, end_value=3, steps=5),
        ),
        (
            "torch",
            {"type": "CyclicLR", "base_lr": 1, "max_lr": 2},
            js.Cyclic(init_value=1, peak_value=2, up_steps=2000, down_steps=2000),
        ),
        (
            "keras",
            {"class_name": "PolynomialDecay", "initial_learning_rate": 1, "decay_steps": 9},
            js.WarmupPolynomial(peak_value=1, total_steps=9, power=1, end_value=1e-4),
        ),
        (
            "keras",
            {
                "class_name": "CosineDecayRestarts",
                "initial_learning_rate": 1,
                "first_decay_steps": 9,
            },
            js.CosineRestarts(peak_value=1, period_steps=9, period_growth=2),
        ),
        ("megatron", {"lr": 1, "train_iters": 9}, js.WarmupLinear(peak_value=1, total_steps=9)),
        (
            "megatron",
            {"lr": 1, "train_samples": 90, "lr_warmup_fraction": 0.5, "global_batch_size": 10},
            js.WarmupLinear(peak_value=1, total_steps=9, warmup_steps=4.5),
        ),
        (
            "deepspeed",
            {"optimizer": {"params": {"lr": 2}}, "scheduler": {"type": "WarmupLR"}},
            js.Shift(js.LogRamp(init_value=0, end_value=2, steps=999), steps=-1),
        ),
        (
            "torcheasyrec",
            {"type": "ExponentialDecayLR", "lr": 1, "decay_size": 9},
            js.ExponentialDecay(peak_value=1, decay_steps=9, decay_rate=0.95, staircase=True),
        ),
        (
            "torcheasyrec",
            {"type": "ManualStepLR", "lr": 0, "schedule_sizes": [9], "learning_rates": [1]},
            js.Constant(0),
        ),
        (
            "torcheasyrec",
            {"type": "CosineAnnealingLR", "lr": 1, "T_max": 9, "warmup_size": 2},
            js.WarmupCosine(peak_value=1, total_steps=11, warmup_steps=2),
        ),
        (
            "torcheasyrec",
            {"type": "CosineAnnealingWarmRestartsLR", "lr": 1, "T_0": 9, "min_learning_rate": 0.1},
            js.CosineRestarts(peak_value=1, period_steps=9, end_value=0.1),
        ),
    ],
)
def test_defaults_and_the_plainest_class(framework, settings, expected):
    assert js.convert(framework, settings) == expected


def test_transformers_warmup_longer_than_the_run():
    check(trainer("cosine_with_restarts", 20, 10, num_cycles=3), STEPS[:10] / 20)


def test_transformers_early_warmup_that_fills_the_run():
    check(trainer("cosine_warmup_with_min_lr", 2, 2, min_lr=0), [0.5, 1])


def test_transformers_warmup_from_a_rate():
    schedule = trainer("cosine_warmup_with_min_lr", 3, 7, min_lr=0, warmup_lr_rate=0.5)
    check(schedule, [0.5, 0.75, 1, *cosine(np.arange(1, 5) / 4)])


def test_transformers_decay_that_overlaps_the_warmup():
    schedule = trainer("warmup_stable_decay", 4, 10, num_decay_steps=8, decay_type="linear")
    check(schedule, [0, 0.25, 0.5, 0.75, *np.arange(6, -1, -1) / 8])


def test_transformers_stable_decay_with_cycles():
    schedule = trainer("warmup_stable_decay", 0, 10, num_decay_steps=8, num_cycles=1)
    check(schedule, [1, 1, *cosine(np.arange(8) / 4), 0])


def test_torch_milestones_repeat_in_any_order():
    check(torch("MultiStepLR", milestones=[3, 0, 3], gamma=0.5), [0.5, 0.5, 0.5, 0.125, 0.125])


@pytest.mark.parametrize("name", ["ConstantLR", "LinearLR"])
def test_torch_never_leaves_a_phase_of_no_steps(name):
    check(torch(name, total_iters=0), [1 / 3] * 3)


@pytest.mark.parametrize("three_phase", [False, True])
@pytest.mark.parametrize("share", [0, 0.04, 0.075, 0.3, 0.7, 1])
def test_torch_one_cycle_at_any_share(share, three_phase):
    top = share * 20 - 1
    knots = [(0, 0.04), (top, 1), *[(2 * top, 0.04)] * three_phase, (19, 4e-6)]

    def rate(step):
        (start, a), (stop, b) = next(p for p in itertools.pairwise(knots) if step <= p[1][0])
        return b + (a - b) * cosine((step - start) / (stop - start))

    arguments = {"epochs": 4, "steps_per_epoch": 5, "pct_start": share, "three_phase": three_phase}
    check(torch("OneCycleLR", max_lr=1, **arguments), [rate(step) for step in range(20)])


def test_torch_chained_warmup_and_cosine():
    members = [{"type": "LinearLR", "start_factor": 0.5}, {"type": "CosineAnnealingLR", "T_max": 9}]
    expected = np.minimum(0.5 + STEPS / 10, 1) * cosine(STEPS / 9)
    check(torch("ChainedScheduler", schedulers=members), expected)


def test_torch_chained_cosine_in_a_run_that_ends_in_time():
    members = [{"type": "ExponentialLR", "gamma": 0.9}, {"type": "CosineAnnealingLR", "T_max": 9}]
    expected = 0.9 ** STEPS[:10] * cosine(STEPS[:10] / 9)
    check(torch("ChainedScheduler", schedulers=members, total_steps=10), expected)
    with pytest.raises(ValueError, match="ends by T_max=9"):
        torch("ChainedScheduler", schedulers=members, total_steps=11)


def test_torch_cyclic_sets_the_base_rate_of_what_follows():
    cyclic = {"type": "CyclicLR", "base_lr": 4, "max_lr": 6, "step_size_up": 2}
    members = [cyclic, {"type": "ExponentialLR", "gamma": 0.5}]
    check(torch("SequentialLR", schedulers=members, milestones=[3]), [4, 5, 6, 4, 2, 1])


@pytest.mark.parametrize("staircase", [False, True])
def test_keras_inverse_time_faster_than_a_step(staircase):
    config = {"initial_learning_rate": 1, "decay_steps": 2, "decay_rate": 7, "staircase": staircase}
    elapsed = STEPS // 2 if staircase else STEPS / 2
    check(keras("InverseTimeDecay", **config), 1 / (1 + 7 * elapsed))


def test_keras_warmup_needs_a_target():
    schedule = keras("CosineDecay", initial_learning_rate=1, decay_steps=9, warmup_steps=5)
    assert schedule == js.WarmupCosine(peak_value=1, total_steps=9)


def test_megatron_inverse_root_without_warmup_counts_samples():
    schedule = megatron(lr_decay_style="inverse-square-root", train_iters=4, global_batch_size=4)
    check(schedule, [1, *(4.0 * STEPS[1:5]) ** -0.5, 0])


def test_megatron_warmup_shorter_than_an_update():
    schedule = megatron(train_iters=4, lr_warmup_fraction=0.125, global_batch_size=8)
    check(schedule, [0, 3 / 3.5, 2 / 3.5, 1 / 3.5, 0])


@pytest.mark.parametrize(
    ("anneal", "expected"),
    [(0, [0, 0.5, 1, 1, 1, 0]), (4, [0, 0.5, 1, 2**0.25 - 1, 0]), (1, [0, 0.5, 1, 1, 0])],
)
def test_megatron_annealing_of_any_length(anneal, expected):
    flags = {"train_iters": 4, "lr_warmup_iters": 2, "global_batch_size": 8}
    check(megatron(lr_decay_style="WSD", lr_wsd_decay_iters=anneal, **flags), expected)


@pytest.mark.parametrize("style", ["linear", "inverse-square-root"])
@pytest.mark.parametrize("samples", [5, 96, 333, 2000])
def test_megatron_batch_size_rampup(samples, style):
    consumed = [0]
    for _ in STEPS[1:]:
        seen = consumed[-1]
        consumed.append(seen + (16 if seen > samples else 4 + 4 * (seen * 3 // samples)))
    decays = {"linear": lambda n: 1 - n / 500, "inverse-square-root": lambda n: max(n, 1) ** -0.5}
    flags = {"train_samples": 500, "global_batch_size": 16, "rampup_batch_size": [4, 4, samples]}
    expected = [decays[style](seen) if seen <= 500 else 0 for seen in consumed]
    with pytest.warns(UserWarning, match="rampup_batch_size"):
        check(megatron(lr_decay_style=style, **flags), expected)


def test_megatron_iterations_under_a_batch_size_schedule():
    flags = {"step_batch_size_schedule": "0:2, 0.05K:8", "seq_length": 10, "lr_warmup_iters": 4}
    consumed = np.array([0, 2, 4, 6, 14, 22, 30])
    check(megatron(train_iters=6, **flags), np.interp(consumed, [0, 14, 30], [0, 1, 0]))


def test_megatron_rescales_along_a_line():
    flags = {"step_lr_rescale_schedule": "0:1 8:2 16:1", "step_lr_rescale_warmup_samples": 8}
    schedule = megatron(lr_decay_style="constant", global_batch_size=4, **flags)
    check(schedule, [1, 1, 1, 1.5, 2, 1.5, 1, 1])


def test_megatron_max_steps_is_the_schedulers_only():
    flags = {"train_iters": 10, "lr_decay_iters": 5}
    assert megatron(**flags, scheduler={"max_steps": 20}).total_steps == 20
    assert megatron(**flags, trainer={"max_steps": 20}).total_steps == 5


def test_deepspeed_one_cycle():
    params = {"cycle_min_lr": 1, "cycle_max_lr": 7, "cycle_first_step_size": 3}
    block = {"type": "OneCycle", "params": params | {"decay_lr_rate": 2, "decay_step_size": 1}}
    check(js.convert("deepspeed", block), [1, 3, 5, 7, 5, 3, 1, 1 / 3, 1 / 5])
    with pytest.warns(UserWarning, match="stair_count"):
        stairs = js.convert("deepspeed", block, cycle_first_stair_count=2)
    check(stairs, [1, 1, 4, 7, 4, 1, 1, 1 / 3])


def test_deepspeed_range_test():
    params = {"lr_range_test_min_lr": 1, "lr_range_test_step_size": 2}
    check(js.convert("deepspeed", {"type": "LRRangeTest", "params": params}), 1 + STEPS / 2)


def test_deepspeed_steps_a_class_of_pytorch_at_each_update():
    block = {"type": "StepLR", "params": {"step_size": 3}}
    config = {"optimizer": {"type": "Adam", "params": {"lr": 1}}, "scheduler": block}
    assert js.convert("deepspeed", config) == torch("StepLR", step_size=3)


def test_deepspeed_warms_up_for_at_least_two_steps():
    params = {"warmup_num_steps": 1, "total_num_steps": 4, "warmup_type": "linear"}
    schedule = js.convert("deepspeed", {"type": "WarmupDecayLR", "params": params})
    check(schedule, 1e-3 * np.array([0, 0, 0.5, 1, 0.5, 0, 0]))


def test_deepspeed_cosine_shorter_than_its_warmup():
    params = {"warmup_num_steps": 3, "total_num_steps": 2}
    schedule = js.convert("deepspeed", {"type": "WarmupCosineLR", "params": params}, lr=1)
    check(schedule, [0, 0, math.log(2, 3), 1, 1e-4, 1e-4])
