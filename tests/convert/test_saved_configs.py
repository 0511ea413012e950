"""Configs as runs save them: wrapped by W&B, by epochs, without a schedule, or with other ones."""

from pathlib import Path

import pytest
import yaml

import jaxsched as js

INPUTS = Path(__file__).parent / "inputs"
TRAINER = {"learning_rate": 1, "lr_scheduler_type": "linear", "warmup_ratio": 0.1}


def test_the_config_that_wandb_saves():
    expected = js.WarmupLinear(peak_value=4e-4, warmup_steps=20, total_steps=200)
    assert js.convert("transformers", INPUTS / "wandb_config_linear.yaml") == expected
    older = {
        name: entry if name == "wandb_version" else entry | {"desc": None}
        for name, entry in yaml.safe_load((INPUTS / "wandb_config_linear.yaml").read_text()).items()
    }
    own = {"_wandb": {"value": {"cli_version": "0.19.1", "t": {"1": [1, 11]}}}}
    assert js.convert("transformers", older | own) == expected


def test_a_nested_config_that_wandb_saves():
    config = {"optimizer": {"lr": 1}, "training": {"steps": 400}}
    wrapped = {name: {"value": value} for name, value in config.items()}
    assert js.convert("torchtitan", wrapped) == js.convert("torchtitan", config)


@pytest.mark.parametrize(
    ("settings", "total"),
    [
        ({"num_train_epochs": 2}, 250),
        ({"num_train_epochs": 2.5, "max_steps": -1}, 313),
        ({"num_train_epochs": 2, "max_steps": 90}, 90),
        ({}, 375),
    ],
)
def test_transformers_epochs(settings, total):
    schedule = js.convert("transformers", TRAINER | settings, steps_per_epoch=125)
    assert schedule == js.convert("transformers", TRAINER, max_steps=total)


def test_transformers_epochs_are_not_guessed():
    with pytest.raises(ValueError, match="steps_per_epoch"):
        js.convert("transformers", TRAINER | {"num_train_epochs": 2, "max_steps": -1})
    with pytest.raises(ValueError, match="epochs is not read"):
        js.convert("transformers", TRAINER | {"epochs": 2}, steps_per_epoch=125)
    with pytest.warns(UserWarning, match="default of num_train_epochs=3"):
        js.convert("transformers", TRAINER | {"n_passes": 2}, steps_per_epoch=125)


def test_axolotl_takes_false_as_the_default_annealing():
    schedule = js.convert("axolotl", INPUTS / "axolotl_anneal_false.yml")
    assert schedule([10, 45, 75]).tolist() == pytest.approx([0.001] * 3)
    one = js.convert("axolotl", INPUTS / "axolotl_anneal_false.yml", jagged_restart_anneal_steps=1)
    assert schedule == one


def test_a_neox_cosine_with_a_floor_depends_on_the_version():
    with pytest.warns(UserWarning, match=r"min_lr=0\.0001 .* August 2023"):
        assert float(js.convert("neox", INPUTS / "neox_floor.yml")(5000)) == pytest.approx(1e-4)
    js.convert("neox", INPUTS / "neox_floor.yml", min_lr=0)  # a warning would fail the test


@pytest.mark.parametrize("name", ["nemo", "NeMo", "torchtune", "tensorflow", "olmo"])
def test_another_trainer_is_no_misspelling(name):
    with pytest.raises(ValueError, match=f"'{name}' is unknown. Choose from"):
        js.convert(name, INPUTS / "nemo_like.yaml")


@pytest.mark.parametrize(
    ("name", "meant"), [("pytorch", "torch"), ("GPT-NeoX", "neox"), ("axolotol", "axolotl")]
)
def test_a_misspelt_framework(name, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
        js.convert(name, {})


ADAM = {"class_name": "Adam", "config": {"name": "mine", "learning_rate": 0.02}}


@pytest.mark.parametrize(
    "settings",
    [
        INPUTS / "keras_constant.json",
        {"name": "adamw", "learning_rate": 0.02, "weight_decay": 0.004},
        {"class_name": "Custom>Adam", "config": {"lr": 0.02, "decay": 0.0}},
        {"class_name": "Sequential", "config": {}, "compile_config": {"optimizer": ADAM}},
        {"class_name": "LossScaleOptimizer", "config": {"inner_optimizer": ADAM}},
    ],
)
def test_a_keras_optimizer_with_a_constant_rate(settings):
    assert js.convert("keras", settings) == js.Constant(0.02)


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ({"name": "SGD", "learning_rate": 0.02, "decay": 1e-4}, "decay=0.0001"),
        ({"class_name": "RectifiedAdam", "config": {"name": "Adam", "lr": 1}}, "RectifiedAdam"),
        ({"optimizer": ADAM, "lr_schedule": "cosine"}, "lr_schedule may change"),
        ({"optimizer": ADAM, "warmup_epochs": 5}, "warmup_epochs may change"),
        ({"optimizer": ADAM, "callbacks": ["ReduceLROnPlateau"]}, "callbacks may change"),
        ({"a": ADAM, "b": {"name": "sgd", "learning_rate": 1}}, "disagree"),
        ({"name": "sgd", "learning_rate": 1, "lr": 2}, "disagree"),
        ({"learning_rate": 0.02}, "class_name is not set"),
    ],
)
def test_a_keras_rate_that_may_not_be_constant(settings, mention):
    with pytest.raises(ValueError, match=mention):
        js.convert("keras", settings)


def test_mmengine_schedulers_of_other_parameters():
    def converted(*members):
        by_update = [{"by_epoch": False, "end": 100} | member for member in members]
        return js.convert("torch", {"lr": 1, "param_scheduler": by_update})

    general = {"type": "CosineAnnealingParamScheduler", "eta_min": 0.4}
    cosine = converted({"type": "CosineAnnealingLR", "eta_min": 0.4})
    decays = [general | {"param_name": "weight_decay"}, {"type": "CosineAnnealingWeightDecay"}]
    assert converted(general | {"param_name": "lr"}, *decays) == cosine
    assert converted(*decays) == js.Constant(1)
    with pytest.raises(ValueError, match="param_name is not set"):
        converted(general)


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ('{"min_lr": 0.1, "min_lr": 0.2}', "'min_lr' is set twice"),
        ('{"min_lr": 0.1' + " " * 2**20 + "}", "larger than the limit"),
        ('{"min_lr": ' + "[" * 99 + "]" * 99 + "}", "nested deeper"),
    ],
    ids=["repeat", "size", "depth"],
)
def test_json_inside_a_setting_has_the_limits_of_a_file(text, mention):
    settings = TRAINER | {"lr_scheduler_type": "cosine_with_min_lr", "lr_scheduler_kwargs": text}
    with pytest.raises(ValueError, match=mention):
        js.convert("transformers", settings, max_steps=100)
