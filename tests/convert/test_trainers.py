"""The six trainers' options, files and refusals. Expected rates follow from their formulas."""

import math
import types

import numpy as np
import pytest

import jaxsched as js

ROOT_HALF = math.sqrt(0.5)
BASES = {
    "maxtext": {"learning_rate": 1, "steps": 5, "warmup_steps_fraction": 0},
    "levanter": {"learning_rate": 1, "num_train_steps": 4, "warmup": 0, "min_lr_ratio": 0},
    "timm": {"lr": 1, "epochs": 4, "warmup_epochs": 0, "steps_per_epoch": 1},
    "axolotl": {"learning_rate": 1, "max_steps": 4},
    "torchtitan": {"optimizer": {"lr": 1}, "training": {"steps": 4}},
    "neox": {"optimizer": {"type": "Adam", "params": {"lr": 1}}, "train_iters": 4, "warmup": 0},
}


def converted(framework, settings, **overrides):
    return js.convert(framework, BASES[framework] | settings, **overrides)


def assert_rates(schedule, expected):
    rates = np.asarray(schedule(np.arange(16)))[: len(expected)]
    np.testing.assert_allclose(rates, expected, rtol=1e-5, atol=1e-6)


RATES = [
    ("maxtext", {"steps": 5, "learning_rate_schedule_steps": 3}, [1, 0.55, 0.1, 0, 0]),
    ("maxtext", {"steps": 2, "warmup_steps_fraction": 0.5}, [0, 0.1]),
    ("maxtext", {"lr_schedule_type": "wsd", "wsd_decay_steps_fraction": 0.2}, [1] * 5),
    ("maxtext", {"steps": 2, "cosine_learning_rate_final_fraction": 0.5}, [1, 0.75]),
    ("maxtext", {"steps": 2, "teacher_overrides": {"model_name": "big"}}, [1, 0.55]),
    ("maxtext", {"student_overrides": {"learning_rate": 2}, "steps": 3}, [2, 1.1, 0.2]),
    ("maxtext", {"rl": {"num_iterations": 1}, "train_steps": 2}, [1, 0.5]),
    ("levanter", {"lr_schedule": {"type": "polynomial"}}, [1, 9 / 16, 1 / 4, 1 / 16]),
    ("levanter", {"lr_schedule": {"type": "cosine", "exponent": 2}, "decay": 2}, [1, 1, 1, 0.25]),
    ("levanter", {"lr_schedule": {"type": "inv_sqrt", "timescale": 1}}, [1, 1, ROOT_HALF]),
    ("levanter", {"lr_schedule": {"type": "inv_sqrt_decay", "decay_constant": 4}}, [1, ROOT_HALF]),
    (
        "levanter",
        {
            "lr_schedule": {"type": "inv_sqrt_decay", "decay_constant": 3},
            "num_train_steps": 5,
            "cooldown": 2,
        },
        [1, ROOT_HALF, 3**-0.5, 0.5, 0.25],
    ),
    ("levanter", {"lr_schedule": "linear", "warmup": 1}, [0, 0.25, 0.5, 0.75]),
    ("levanter", {"cycle_length": 2, "num_train_steps": 7}, [1, 0.5, 1, 0.5, 1, 0.75, 0.25]),
    ("levanter", {"cycle_length": [2], "lr_schedule": "linear"}, [1, 0.5, 1, 0.5]),
    ("timm", {"sched": "multistep", "decay_milestones": [1, 3]}, [1, 0.1, 0.01, 0.01]),
    ("timm", {"sched": "step", "decay_epochs": 1.5, "dr": 0.5}, [1, 1, 0.5, 0.25]),
    ("timm", {"sched": "constant", "warmup_epochs": 2, "warmup_lr": 0}, [0, 0.5, 1, 1]),
    ("timm", {"epochs": 1, "lr_cycle_limit": 2, "lr_cycle_mul": 2}, [1, 0.5, 0.25, 0]),
    (
        "timm",
        {"sched": "rsqrt", "lr_stable_timescale": 1, "decay_epochs": 2},
        [1, ROOT_HALF, 3**-0.5, 0.25],
    ),
    ("timm", {"lr": None, "b": 64, "world_size": 2}, [0.05]),
    ("timm", {"lr": None, "b": 64, "world_size": 2, "grad_accum_steps": 4}, [0.2]),
    ("timm", {"lr": None, "batch_size": 256, "world_size": 4, "opt": "adamw"}, [0.2]),
    ("axolotl", {"lr_scheduler": None, "warmup_steps": 1, "deepspeed": None}, [0, 0.5, 1, 0.5]),
    ("axolotl", {"lr_scheduler": "constant", "warmup_steps": 2}, [1, 1]),
    ("axolotl", {"lr_scheduler": "linear", "cosine_min_lr_ratio": 0.5}, [1, 0.75, 0.5, 0.25]),
    ("axolotl", {"max_steps": None, "cosine_min_lr_ratio": 1, "warmup_steps": 2}, [0, 0.5, 1, 1]),
    ("axolotl", {"lr_scheduler": "linear", "warmup_ratio": 0.6}, [0, 0.5, 1, 0.5]),
    ("axolotl", {"warmup_ratio": 0.6, "rl": "grpo"}, [0, 1 / 3, 2 / 3, 1]),
    ("axolotl", {"warmup_ratio": 1, "rl": "grpo"}, [0, 0.5, 1, 0.5]),
    ("axolotl", {"lr_scheduler": "rex", "max_steps": 2}, [10 / 11, 0]),
    (
        "axolotl",
        {"lr_scheduler": "constant", "jagged_restart_steps": 3, "jagged_restart_warmup_steps": 2},
        [1, 1, 0.001, 0.5005, 1, 0.001],
    ),
    ("torchtitan", {"lr_scheduler": {"warmup_steps": 2}}, [0.5, 1, 1, 0.5]),
    ("torchtitan", {"lr_scheduler": {"warmup_steps": 0, "lr_min": 0.2}}, [1, 0.8, 0.6, 0.4]),
    ("torchtitan", {"lr_scheduler": {"warmup_steps": 0, "total_steps": 2}}, [1, 0.5, 0, 0]),
    ("torchtitan", {"training": {"steps": 4, "warmup_steps": 2}}, [1 / 3, 2 / 3, 1, 0.5]),
    ("torchtitan", {"optimizer": {"optimizers": [{"lr": 2}, {"lr": 2}]}}, [0.5, 1, 1.5, 2]),
    ("torchtitan", {"validation": {"steps": 9}}, [0.25, 0.5, 0.75, 1]),
    ("neox", {"lr_decay_style": "cosine", "lr_decay_iters": 2}, [1, 0.5, 0, 0.5]),
    ("neox", {"warmup": 0.5, "lr": 7}, [0.5, 0.5, 1, 0.5]),
]


@pytest.mark.parametrize(("framework", "settings", "expected"), RATES, ids=str)
def test_rates(framework, settings, expected):
    assert_rates(converted(framework, settings), expected)


REFUSALS = [
    ("maxtext", {"steps": -1}, "steps=-1"),
    ("maxtext", {"lr_schedule_type": "linear"}, "lr_schedule_type='linear'"),
    ("maxtext", {"warmup_steps": 100}, "warmup_steps=100 would be lost"),
    ("maxtext", {"base_config": "sft.yml"}, "'sft.yml', which was not found"),
    ("maxtext", {"rl": {"num_iterations": 1}}, "train_steps=..."),
    (
        "maxtext",
        {"lr_schedule_type": "wsd", "cosine_learning_rate_final_fraction": 0.1},
        "from before wsd",
    ),
    ("levanter", {"lr_schedule": {"type": "power"}}, "'power'"),
    ("levanter", {"lr_schedule": {"type": "cosine", "power": 2}}, "power=2 would be lost"),
    ("levanter", {"warmup": 2.5}, "warmup=2.5"),
    ("levanter", {"optimizer": {"stable": 0.8}}, "decay=..."),
    ("levanter", {"cycles": [3, 2]}, "cycles=[3, 2]"),
    ("levanter", {"cycles": 2, "cycle_length": 2}, "beside cycles"),
    ("levanter", {"cycles": 1000, "num_train_steps": 2500}, "limit of 100 unlike"),
    ("levanter", {"cycle_length": 2, "num_train_steps": 10**12}, "limit of 100,000"),
    ("timm", {"sched": "plateau"}, "sched='plateau'"),
    ("timm", {"sched": "none"}, "sched='constant' and warmup_epochs=0"),
    ("timm", {"lr_noise": [0.4, 0.9]}, "lr_noise"),
    ("timm", {"lr_k_decay": 2}, "lr_k_decay=2"),
    ("timm", {"sched": "wsd", "decay_epochs": 1, "lr_decay_fn": "exp"}, "lr_decay_fn='exp'"),
    ("timm", {"start_epoch": 3}, "resumes a run"),
    ("timm", {"lr": None, "steps_per_epoch": None}, "steps_per_epoch=... and world_size=..."),
    ("timm", {"lr": None, "learning_rate": 1}, "does not read learning_rate"),
    ("axolotl", {"max_steps": None, "learning_rate": None}, "learning_rate=... and max_steps=..."),
    ("axolotl", {"scheduler": {"name": "linear"}}, "seems to mean lr_scheduler"),
    ("axolotl", {"jagged_restart_steps": 2}, "jagged_restart_steps=2"),
    ("axolotl", {"jagged_restart_steps": 20, "lr_scheduler": "rex"}, "not reproduced with rex"),
    ("axolotl", {"relora_steps": 20}, "as jagged_restart_steps"),
    ("axolotl", {"warmup_steps": 2, "warmup_ratio": 0.1}, "keep one"),
    ("axolotl", {"rl": "dpo", "warmup_ratio": 0.5}, "warmup_steps=..."),
    ("axolotl", {"lr_scheduler_type": "linear"}, "transformers"),
    ("axolotl", {"lr_scheduler": "one_cycle", "lr_scheduler_kwargs": {"div": 2}}, "div=2"),
    ("torchtitan", {"lr_scheduler": {"decay_steps": 2}}, "decay_steps=2 would be lost"),
    ("torchtitan", {"optimizer": {"optimizers": [{"lr": 1}, {"lr": 2}]}}, "disagree"),
    ("torchtitan", {"training": {"max_steps": 4}}, "training.max_steps is not read"),
    ("neox", {"optimizer": {"type": "OneBitAdam"}}, "WarmupDecayLR"),
    ("neox", {"optimizer": {"type": "Adam"}, "lr": 0.1}, "not under optimizer.params"),
    ("neox", {"use_checkpoint_lr_scheduler": True}, "from a checkpoint"),
    ("neox", {"decay_lr_to": 0.1}, "min_lr=decay_lr_to * lr"),
    ("neox", {"lr_decay_style": "wsd"}, "lr_decay_style='wsd'"),
    ("neox", {"warmup": 100}, "warmup=100"),
]


@pytest.mark.parametrize(("framework", "settings", "mention"), REFUSALS, ids=str)
def test_refusals_name_their_cause(framework, settings, mention):
    with pytest.raises(ValueError, match=framework) as refusal:
        converted(framework, settings)
    assert mention in str(refusal.value)


@pytest.mark.parametrize(
    ("framework", "settings", "mention", "first"),
    [
        ("maxtext", {"learning_rate_schedule_steps": 20}, "default of 3e-05", 0),
        ("maxtext", {"learning_rate": 1}, "default of 150001", 0),
        ("levanter", {"learning_rate": 1}, "default of 400000", 0),
        ("torchtitan", {"optimizer": {"lr": 1}}, "default of 10000", 1 / 200),
        ("levanter", {"trainer": {"learning_rate": 1}}, "min_lr_ratio=0", 0),
        ("levanter", {"trainer": {}, "optimizer": {"type": "muon", "lr": 1}}, "follows", 0),
        ("timm", {"steps_per_epoch": 1, "world_size": 1}, "default of cosine", 1e-5),
        ("neox", {"train_iters": 10}, "10 times lr", 0.01),
    ],
)
def test_warnings(framework, settings, mention, first):
    with pytest.warns(UserWarning, match=mention):
        assert_rates(js.convert(framework, settings), [first])


@pytest.mark.parametrize("framework", ["maxtext", "levanter", "torchtitan"])
def test_a_config_inside_another_does_not_get_the_defaults(framework):
    with pytest.raises(ValueError, match="out of place"):
        js.convert(framework, {"run": BASES[framework]})


def test_a_rate_elsewhere_and_under_another_name_does_not_get_the_default():
    config = {"trainer": {"num_train_steps": 9}, "optimizer": {"init_args": {"lr": 1}}}
    with pytest.raises(ValueError, match=r"init_args\.lr is out of place"):
        js.convert("levanter", config)


def test_an_override_that_the_old_layout_lacks_is_refused():
    with pytest.raises(TypeError, match="'decay_type' has no effect"):
        converted("torchtitan", {"training": {"warmup_steps": 2}}, decay_type="cosine")


def test_a_dotted_override_is_told_its_own_name():
    with pytest.raises(TypeError, match="Pass it as steps"):
        converted("torchtitan", {}, **{"training.steps": 9})


def test_dotted_flags():
    flags = "--optimizer.lr 1 --training.steps=4 --lr_scheduler.warmup-steps 2"
    assert_rates(js.convert("torchtitan", flags), [0.5, 1, 1, 0.5])


def test_neox_reads_several_files(tmp_path):
    model, run = tmp_path / "model.yml", tmp_path / "run.yml"
    model.write_text('{\n # the rate\n "optimizer": {"type": "Adam", "params": {"lr": 1e0,}},\n}')
    run.write_text('{"train-iters": 4, "warmup": 0}')
    assert_rates(js.convert("neox", [model, run]), [1, 0.75, 0.5, 0.25])


def test_maxtext_inherits_from_its_base_configs(tmp_path, monkeypatch):
    (folder := tmp_path / "configs" / "tuning").mkdir(parents=True)
    (folder.parent / "base.yml").write_text("steps: 3\nlearning_rate: 9\nwarmup_steps_fraction: 0")
    (folder / "sft.yml").write_text("base_config: base.yml\nlearning_rate: 1.e0")
    (folder / "mine.yml").write_text("base_config: sft.yml\nlearning_rate_final_fraction: 0")
    assert_rates(js.convert("maxtext", folder / "mine.yml"), [1, 0.5, 0])
    monkeypatch.setenv("HOME", str(folder))
    moved = js.convert("maxtext", {"base_config": "sft.yml"}, base_config="~/sft.yml")
    assert_rates(moved, [1, 0.55, 0.1])


def test_maxtext_takes_a_base_config_whose_name_begins_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~sft.yml").write_text("learning_rate: 0.5\nsteps: 100")
    assert js.convert("maxtext", {}, base_config="~sft.yml") == js.convert("maxtext", "~sft.yml")


def test_maxtext_takes_the_defaults_for_an_absent_base_yml():
    assert converted("maxtext", {"base_config": "base.yml"}) == converted("maxtext", {})


def test_maxtext_refuses_a_circle_of_base_configs(tmp_path):
    (path := tmp_path / "loop.yml").write_text("base_config: loop.yml")
    with pytest.raises(ValueError, match="circle"):
        js.convert("maxtext", path)


def test_maxtext_reads_its_hyperparameters_object():
    config = types.SimpleNamespace(get_keys=lambda: BASES["maxtext"])
    assert js.convert("maxtext", config) == converted("maxtext", {})
