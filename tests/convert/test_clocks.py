"""What steps a scheduler: updates, micro-batches or epochs."""

import numpy as np
import pytest

import jaxsched as js
from tests.convert.test_edges import STEPS, check, cosine

HALVING = {"type": "ExponentialLR", "gamma": 0.5}
BY_CALL = js.ExponentialDecay(peak_value=1, decay_steps=1, decay_rate=0.5)
PIPELINE = """
model_dir: "runs/{name}"  # a comment
train_config {
  sparse_optimizer {
    adagrad_optimizer { lr: 1 }
    exponential_decay_learning_rate { decay_size: 1 decay_factor: 0.5f }
  }
  dense_optimizer {
    adam_optimizer { lr: 4 }
    manual_step_learning_rate { schedule_sizes: 1 learning_rates: 3 schedule_sizes: 4
      learning_rates: [2] }
    ema { decay: 0.999 }
    part_optimizers { regex_pattern: "head.*" sgd_optimizer {} }
  }
}
feature_configs { id_feature { feature_name: "a" } }
feature_configs { id_feature { feature_name: "b" } }
"""


def lightning(trainer, **scheduler):
    return {"lr": 1, "trainer": trainer, "scheduler": HALVING | scheduler}


def mmengine(*members, batches=1, **config):
    wrapper = {"optimizer": {"type": "SGD", "lr": 1}, "accumulative_counts": batches}
    config |= {"param_scheduler": list(members), "train_cfg": {"max_epochs": 6}}
    return js.convert("torch", config | {"optim_wrapper": wrapper}, steps_per_epoch=4)


def test_an_unstated_unit_in_a_run_of_epochs_is_a_warning_whose_advice_ends_it():
    config = lightning({"max_epochs": 9})
    with pytest.warns(UserWarning, match="trainer.max_epochs.*steps_per_epoch=.*interval='step'"):
        assert js.convert("torch", config) == BY_CALL
    assert js.convert("torch", config, interval="step") == BY_CALL
    assert js.convert("torch", config, steps_per_epoch=5) == js.ByEpoch(BY_CALL, steps_per_epoch=5)


@pytest.mark.parametrize(
    ("config", "sign"),
    [
        ({"model": {"scheduler": {"class_path": "ExponentialLR", "gamma": 0.5}}}, "class_path"),
        ({"lr_scheduler": {"scheduler": HALVING, "monitor": "loss"}}, "monitor"),
        (HALVING | {"intervall": "epoch"}, "intervall"),
        (HALVING | {"epochs": 90}, "epochs"),
    ],
)
def test_other_signs_of_epochs_are_a_warning(config, sign):
    with pytest.warns(UserWarning, match=f"{sign} suggests"):
        js.convert("torch", config, lr=1)


@pytest.mark.parametrize(
    "config",
    [
        lambda unit: {"scheduler": HALVING, "scheduler_interval": unit},
        lambda unit: {"scheduler": HALVING, "lr_scheduler_config": {"interval": unit}},
        lambda unit: {"lr_scheduler": {"scheduler": HALVING, "interval": unit}},
    ],
)
def test_an_interval_beside_the_scheduler(config):
    by_step, by_epoch = (
        js.convert("torch", config(unit), lr=1, steps_per_epoch=5) for unit in ("step", "epoch")
    )
    assert (by_step, by_epoch) == (BY_CALL, js.ByEpoch(BY_CALL, steps_per_epoch=5))


def test_a_lone_frequency_beside_the_scheduler_is_refused():
    with pytest.raises(ValueError, match="override interval="):
        js.convert("torch", {"lr": 1, "lr_scheduler": {"scheduler": HALVING, "frequency": 3}})


def test_one_cycle_takes_steps_per_epoch_as_its_argument():
    cycle = {"type": "OneCycleLR", "max_lr": 1}
    by_epochs = js.convert("torch", {"scheduler": cycle | {"epochs": 4}}, steps_per_epoch=5)
    assert by_epochs == js.convert("torch", cycle, total_steps=20)


def test_one_cycle_in_lightning_cli_takes_steps_per_epoch_for_its_clock_too():
    cycle = {"class_path": "OneCycleLR", "init_args": {"max_lr": 1, "epochs": 4}}
    by_call = js.convert("torch", {"type": "OneCycleLR", "max_lr": 1, "total_steps": 20})
    schedule = js.convert("torch", {"lr_scheduler": cycle}, steps_per_epoch=5)
    assert schedule == js.ByEpoch(by_call, steps_per_epoch=5)


def test_frequency_counts_micro_batches_from_each_epochs_start():
    config = lightning(
        {"accumulate_grad_batches": 4, "max_epochs": 9}, interval="step", frequency=6
    )
    assert js.convert("torch", config, steps_per_epoch=9) == js.ByEpoch(BY_CALL, steps_per_epoch=3)
    with pytest.warns(UserWarning, match="multiple of 3 updates"):
        js.convert("torch", config)
    with pytest.raises(ValueError, match="multiple of 3 updates"):
        js.convert("torch", config, steps_per_epoch=10)


@pytest.mark.parametrize(
    ("trainer", "named"),
    [
        ({"warmup_steps": 5}, "trainer.warmup_steps"),
        ({"callbacks": [{"class_path": "StochasticWeightAveraging"}]}, "StochasticWeight"),
    ],
)
def test_what_changes_the_rate_outside_the_scheduler_is_a_warning(trainer, named):
    with pytest.warns(UserWarning, match=named):
        js.convert("torch", lightning(trainer))


def test_mmengine_multiplies_iterations_and_epochs():
    warmup = {"type": "LinearLR", "start_factor": 0.25, "by_epoch": False, "end": 7}
    drops = {"type": "MultiStepLR", "milestones": [1, 3, 5], "gamma": 0.5, "end": 5}
    momentum = {"type": "CosineAnnealingMomentum", "eta_min": 0.8}
    expected = np.interp(STEPS, [0, 6], [0.25, 1]) * 0.5 ** np.digitize(STEPS, [4, 12])
    check(mmengine(warmup, drops, momentum), expected)


def test_mmengine_decays_to_a_floor_from_the_rate_that_it_finds():
    half = {"type": "LinearLR", "start_factor": 1, "end_factor": 0.5, "end": 2}
    decay = {"type": "CosineAnnealingLR", "begin": 2, "eta_min": 0.1, "convert_to_iter_based": True}
    check(mmengine(half, decay), [1] * 4 + [0.5] * 4 + [*(0.1 + 0.4 * cosine(STEPS[:16] / 16))])
    with pytest.raises(ValueError, match="no closed form"):
        mmengine(half, decay | {"begin": 0})


def test_mmengine_counts_micro_batches():
    schedule = mmengine(HALVING | {"by_epoch": False, "end": 5}, batches=2)
    check(schedule, 0.5 ** np.array([1, 3, 4, 4]))


def test_mmengine_epochs_last_as_many_updates_with_accumulation():
    check(mmengine(HALVING, batches=2), 0.5 ** (STEPS[:24] // 4))


def test_mmengine_converts_a_step_size_from_epochs_to_iterations():
    stairs = {"type": "StepLR", "step_size": 2, "gamma": 0.5, "convert_to_iter_based": True}
    check(mmengine(stairs), 0.5 ** (STEPS[:24] // 8))


def test_mmengine_scales_the_rate_by_a_batch_size_that_we_cannot_see():
    with pytest.warns(UserWarning, match="auto_scale_lr"):
        mmengine(HALVING, auto_scale_lr={"enable": True, "base_batch_size": 16})


@pytest.mark.parametrize(
    ("optimizer", "batches", "expected"),
    [
        ("dense", 1, [4, 4, 3, 3, 3, 2]),
        ("dense", 2, [4, 3, 2]),
        ("sparse", 1, [1, 0.5, 0.25]),
        ("sparse", 2, [1, 1, 0.25, 0.25]),
        ("part0", 1, [0.002, 0.002, 3]),
    ],
)
def test_torcheasyrec_pipeline(optimizer, batches, expected, tmp_path):
    (path := tmp_path / "pipeline.config").write_text(PIPELINE)
    overrides = {"optimizer": optimizer, "gradient_accumulation_steps": batches}
    check(js.convert("torcheasyrec", path, **overrides), expected)


def test_torcheasyrec_asks_which_optimizer_only_if_they_differ():
    constant = {"sgd_optimizer": {"lr": 1}, "constant_learning_rate": {}}
    config = {"sparse_optimizer": constant, "dense_optimizer": constant}
    assert js.convert("torcheasyrec", config) == js.Constant(1)
    config["dense_optimizer"] = constant | {"sgd_optimizer": {"lr": 2}}
    with pytest.raises(ValueError, match="optimizer='sparse' or 'dense'"):
        js.convert("torcheasyrec", config)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PIPELINE[:150], "Line 6 of protobuf text"),
        (PIPELINE.replace("exponential_decay", "wavy"), "wavy_learning_rate"),
        (PIPELINE.replace("decay_factor", "gamma"), "gamma"),
        ("a {" * 10_000, "limit of 64 levels"),
    ],
    ids=["cut off", "unknown class", "unknown field", "deep"],
)
def test_torcheasyrec_refuses_a_bad_pipeline(text, message, tmp_path):
    (path := tmp_path / "pipeline.config").write_text(text)
    with pytest.raises(ValueError, match=message):
        js.convert("torcheasyrec", path, optimizer="sparse")
