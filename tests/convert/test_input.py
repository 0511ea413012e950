"""The forms that settings come in, and what is refused."""

import argparse
import dataclasses
import enum
import json
import re
import typing
from pathlib import Path

import numpy as np
import pytest

import jaxsched as js
from jaxsched._convert import dispatch

COSINE = js.WarmupCosine(peak_value=2e-5, total_steps=100, warmup_steps=10)
TRAINER = {
    "lr_scheduler_type": "cosine",
    "learning_rate": 2e-5,
    "warmup_steps": 10,
    "max_steps": 100,
}
MEGATRON = {"lr_decay_style": "cosine", "lr": 2e-5, "lr_warmup_iters": 10, "train_iters": 100}
FLAGS = " ".join(f"--{name} {value}" for name, value in MEGATRON.items())
STEP_LR = {"type": "StepLR", "lr": 0.1, "step_size": 30}
STAIRS = js.ExponentialDecay(peak_value=0.1, decay_steps=30, decay_rate=0.1, staircase=True)
KERAS = {
    "class_name": "ExponentialDecay",
    "config": {"initial_learning_rate": 0.1, "decay_steps": 30, "decay_rate": 0.1, "staircase": 1},
}
AUTO = {"type": "WarmupLR", "params": {"warmup_max_lr": "auto", "warmup_num_steps": "auto"}}
LINEAR_LR, COSINE_LR = {"type": "LinearLR"}, {"type": "CosineAnnealingLR", "T_max": 9}


class SchedulerType(enum.Enum):
    COSINE = "cosine"


@dataclasses.dataclass
class TrainingArguments:
    lr_scheduler_type: SchedulerType = SchedulerType.COSINE
    learning_rate: float = 2e-5
    warmup_steps: float = 0.1
    max_steps: int = 100

    @property
    def device(self):
        raise AssertionError("Reading this would set up a device.")


def holding(name, *members, **arguments):
    return {"type": name, "lr": 1, "schedulers": list(members), **arguments}


@pytest.mark.parametrize(
    "settings",
    [
        TrainingArguments(),
        argparse.Namespace(**TRAINER, seed=1, warmup_ratio=None, lr_scheduler_kwargs=None),
        argparse.Namespace(training=TrainingArguments()),
        {key: str(value) for key, value in TRAINER.items()},
        TRAINER | {"max_steps": np.int64(100), "lr_scheduler_type": "SchedulerType.COSINE"},
        TRAINER | {"lr_scheduler_kwargs": '{"num_cycles": 0.5}', "output_dir": "${HOME}"},
        {"sft": TRAINER, "profiler": {"warmup_steps": 5}, "evaluation": {"max_steps": 1}},
        {
            "optimizer": {"learning_rate": 2e-5},
            "scheduler": {"lr_scheduler_type": "cosine", "warmup_steps": 10},
            "trainer": {"max_steps": 1e2},
        },
    ],
)
def test_forms_of_training_arguments(settings):
    assert js.convert("transformers", settings) == COSINE


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"--lr": "2e-5", "--lr-decay-style": "cosine", "--train-iters": 100}'),
        ("a.yaml", "optim:\n  lr: 2e-5\nlr-decay-style: cosine\ntrain_iters: 100\ndtype: bf16"),
        ("a.toml", '[run]\nlr = 2e-5\nlr_decay_style = "cosine"\ntrain_iters = 100'),
    ],
)
def test_files(name, content, tmp_path):
    (path := tmp_path / name).write_text(content)
    assert js.convert("megatron", path, lr_warmup_iters="10") == COSINE
    assert js.convert("Megatron", str(path), lr_warmup_fraction=0.1) == COSINE


@pytest.mark.parametrize(
    "flags",
    [
        "a.py --lr 2e-5 --lr-decay-style=cosine \\\n --train-iters 100 --lr-warmup-iters 10 # x",
        ["--lr", 2e-5, "--lr-decay-style cosine", "--train-iters=100", "--lr-warmup-iters", "10"],
        "--lr 1 --lr 2e-5 --swiglu --lr-decay-style cosine --train-iters 100 --lr-warmup-iters 10",
        f"--name run#3 --note 'a # b' # don't\n{FLAGS}",
        f"srun -c 4 torchrun $LAUNCH_ARGS a.py --data $DATA {FLAGS} 2>&1 | tee log",
    ],
)
def test_flags(flags):
    assert js.convert("megatron", flags) == COSINE


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (f"a.py $LR_ARGS {FLAGS}", "$LR_ARGS stands for flags"),
        (f"a.py {FLAGS} --bf16 ${{MORE_OPTIONS[@]}}", "stands for flags"),
        (f"launch --config_file gpus.yaml a.py recipe.yaml {FLAGS}", "build on recipe.yaml"),
        (f"a.py --config llama3_8b {FLAGS}", "build on llama3_8b"),
        ("python -m train base.yml steps=100", "each KEY=VALUE as an override"),
    ],
)
def test_a_command_line_that_holds_only_a_part_of_the_settings_is_refused(line, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        js.convert("megatron", line)


@pytest.mark.parametrize(
    ("flaw", "refusal"),
    [
        ("seed: 1\nseed: 2", None),
        ("lr: 2e-5", None),
        ("data: !include data.yaml", None),
        ("lr: 1", "lr=.* is set twice"),
        ("min_lr: !env FLOOR", "min_lr=!env FLOOR has a tag"),
        ("optimizer: !include adam.yaml", "optimizer=!include adam.yaml"),
    ],
)
def test_a_flaw_in_a_file_matters_only_where_it_is_read(flaw, refusal, tmp_path):
    lines = [f"{key}: {value}" for key, value in MEGATRON.items()]
    (path := tmp_path / "run.yaml").write_text("\n".join([*lines, flaw]))
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            js.convert("megatron", path)
    else:
        assert js.convert("megatron", path) == COSINE


def test_a_path_may_begin_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "run.json").write_text(json.dumps(TRAINER))
    assert js.convert("transformers", "~/run.json") == COSINE


@pytest.mark.parametrize(
    ("settings", "trainer"),
    [
        ({"learning_rate": 2e-5, "cosine_min_lr_ratio": 1}, "axolotl"),
        ({"optimizer": {"learning_rate": 1}, "scheduler": {"t_warmup": 9}}, "OLMo"),
        ({"optimizer": {"lr": 1}, "scheduler": {"t_warmup": "9ba"}}, "Composer"),
        ({"optimizer": {"_component_": "torch.optim.AdamW", "lr": 1}}, "torchtune"),
        ({"train_dataset": "x", "cutoff_len": 9, "micro_batch_size": 1}, "LLaMA-Factory v1"),
    ],
)
def test_another_trainers_file_is_named_and_not_forced_through(settings, trainer):
    with pytest.raises(ValueError, match=f"settings of {trainer},") as caught:
        js.convert("transformers", settings, max_steps=100)
    assert "override" not in str(caught.value)


def test_a_script_around_trainer_is_not_taken_for_axolotl():
    script = {"base_model": "x", "micro_batch_size": 4, "val_set_size": 9, "learning_rate": 1}
    schedule = js.convert("transformers", script, max_steps=9, lr_scheduler_type="linear")
    assert schedule == js.WarmupLinear(peak_value=1, total_steps=9)


def test_a_run_without_a_scheduler_is_not_led_to_a_third_of_its_rate():
    with pytest.raises(ValueError, match=r"Constant\(lr\), not ConstantLR"):
        js.convert("torch", {"optimizer": {"lr": 1}})


def test_all_missing_values_are_named_at_once():
    with pytest.raises(ValueError, match=r"override warmup_max_lr=\.+ and warmup_num_steps="):
        js.convert("deepspeed", AUTO)


def test_a_syntax_error_names_the_format(tmp_path):
    (path := tmp_path / "run.json").write_text("// a comment\n{}")
    with pytest.raises(ValueError, match=r"not valid JSON: .* line 1"):
        js.convert("megatron", path)


@pytest.mark.parametrize("content", ["", "a: [1\nb: 2", "- 1", "lr: 1"])
def test_errors_name_the_file_in_one_line(content, tmp_path):
    (path := tmp_path / "run.yaml").write_text(content)
    with pytest.raises((TypeError, ValueError), match=r"\A.*run\.yaml.*\Z"):
        js.convert("megatron", path)


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        ("torch", STEP_LR | {"workers": 8, "frequency": 16_000, "dtype": "bf16", "last_epoch": -1}),
        (
            "torch",
            {
                "model": {"_target_": "models.ResNet"},
                "optimizer": {"_target_": "torch.optim.SGD", "lr": 0.1},
                "scheduler": {
                    "_target_": "torch.optim.lr_scheduler.StepLR",
                    "_partial_": True,
                    "step_size": 30,
                },
            },
        ),
        ("torch", {"lr": 0.1, "interval": "1d", "scheduler": {"type": "StepLR", "step_size": 30}}),
        (
            "torcheasyrec",
            {
                "dense_optimizer": {
                    "lr": 0.1,
                    "decay": {"type": "ExponentialDecayLR", "decay_size": 30, "decay_factor": 0.1},
                }
            },
        ),
        ("torch", {"lr": 0.1, "lr_scheduler": {"type": "StepLR", "params": {"step_size": 30}}}),
        ("keras", {"class_name": "Adam", "config": {"learning_rate": KERAS, "beta_1": 0.9}}),
    ],
)
def test_finds_the_scheduler_in_a_whole_config(framework, settings):
    assert js.convert(framework, settings) == STAIRS


def test_an_unrelated_key_may_resemble_an_argument():
    settings = {"type": "CyclicLR", "base_lr": 1, "max_lr": 2}
    assert js.convert("torch", settings | {"model": "resnet"}) == js.convert("torch", settings)


def test_megatron_passes_over_a_max_steps_that_is_unset():
    assert js.convert("megatron", MEGATRON | {"max_steps": -1}) == COSINE


def test_keras_tensors():
    d_model = {"class_name": "__tensor__", "config": {"value": 256.0, "dtype": "float32"}}
    serialized = {"class_name": "TransformerLRSchedule", "config": {"d_model": d_model}}
    assert js.convert("keras", serialized) == js.Noam(d_model=256)


def test_lightning_interval():
    schedule = js.convert("torch", STEP_LR, interval="epoch", frequency=2, steps_per_epoch=50)
    assert schedule == js.ByEpoch(STAIRS, steps_per_epoch=100)


def test_overrides_fill_placeholders():
    filled = js.convert("deepspeed", AUTO, warmup_max_lr="1e-3", warmup_num_steps=10)
    assert filled == js.Shift(js.LogRamp(init_value=0, end_value=1e-3, steps=9), steps=-1)

    sequence = holding("SequentialLR", LINEAR_LR, COSINE_LR, milestones=[5])
    open_ended = holding("SequentialLR", LINEAR_LR, COSINE_LR | {"T_max": "${epochs}"})
    assert js.convert("torch", open_ended, T_max=9, milestones="[5]") == js.convert(
        "torch", sequence
    )


def test_overrides_reach_the_kwargs_and_none_drops_a_key():
    settings = TRAINER | {"lr_scheduler_type": "cosine_with_min_lr", "warmup_epochs": 1}
    schedule = js.convert("transformers", settings, min_lr=1e-6, warmup_epochs=None)
    assert schedule == COSINE.replace(end_value=1e-6)


@pytest.mark.parametrize("flag", ["opt_param-scheduler", "opt-param-scheduler", "lr-scheduler"])
def test_a_schedule_that_a_checkpoint_may_replace_is_a_warning(flag):
    with pytest.warns(UserWarning, match="checkpoint's schedule win"):
        schedule = js.convert("megatron", f"{FLAGS} --use-checkpoint-{flag}")
    assert schedule == js.convert("megatron", f"{FLAGS} --override-{flag}")


def test_rampup_as_the_words_of_a_flag():
    flags = {"lr": 1, "train_samples": 999, "global_batch_size": 16}
    with pytest.warns(UserWarning, match=r"0\.18 .* rampup_batch_size=\[\]"):
        forms = [js.convert("megatron", flags, rampup_batch_size=x) for x in ([4, 4, 99], "4 4 99")]
    assert forms[0] == forms[1]
    ramped = flags | {"rampup_batch_size": [4, 4, 99]}
    assert js.convert("megatron", ramped, rampup_batch_size=[]) == js.convert("megatron", flags)


REFUSED = {
    "transformers": [
        (TRAINER | {"max_steps": -1}, "max_steps"),
        (TRAINER | {"max_steps": None, "num_train_epochs": 3}, "max_steps"),
        (TRAINER | {"learning_rate": "${LR}"}, "learning_rate"),
        (TRAINER | {"learning_rate": None}, "learning_rate"),
        (TRAINER | {"learning_rate": True}, "learning_rate"),
        (TRAINER | {"learning_rate": "nan"}, "learning_rate"),
        (TRAINER | {"warmup_steps": "1,000"}, "warmup_steps"),
        (TRAINER | {"warmup_steps": -1}, "warmup_steps"),
        (TRAINER | {"lr_scheduler_type": "reduce_lr_on_plateau"}, "lr_scheduler_type"),
        (TRAINER | {"lr_scheduler_type": "cosine_with_min_lr"}, "min_lr"),
        (TRAINER | {"lr_scheduler_kwargs": "{num_cycles: 1}"}, "lr_scheduler_kwargs"),
        (TRAINER | {"training_args": {"learning_rate": 1}}, "learning_rate"),
        ({"max_steps": 9, "lr_scheduler": "cosine"}, "lr_scheduler_type"),
        ({"max_steps": 9, "lr": 1e-3}, "learning_rate"),
        ({"max_steps": 9, "sft": {"warmup_steps": 3}}, "warmup_steps"),
        ({"max_steps": 9, "learning_rat": 1e-3}, "learning_rate"),
    ],
    "torch": [
        ({"type": "ReduceLROnPlateau"}, "type"),
        ({"_target_": "torch.optim.lr_scheduler.LambdaLR"}, "_target_"),
        ({"_target_": "mmengine.optim.StepLR"}, "_target_"),
        ({"type": "GradualWarmupScheduler", "after": STEP_LR}, "type"),
        (STEP_LR | {"lr": None}, "lr"),
        (STEP_LR | {"gama": 0.5}, "gamma"),
        (STEP_LR | {"step_size": 2.5}, "step_size"),
        (STEP_LR | {"interval": "epoch"}, "steps_per_epoch"),
        (STEP_LR | {"interval": "batch"}, "interval"),
        (STEP_LR | {"frequency": 2}, "interval"),
        ({"lr": 1, "param_scheduler": {"type": "StepLR", "step_size": 3}}, "steps_per_epoch"),
        ({"type": "OneCycleLR", "max_lr": 1}, "total_steps"),
        ({"type": "OneCycleLR", "max_lr": [1, 2], "total_steps": 9}, "max_lr"),
        (holding("SequentialLR", LINEAR_LR, milestones=[5]), "milestones"),
        (holding("SequentialLR", {"type": "OneCycleLR"}, milestones=[]), "schedulers"),
        (holding("ChainedScheduler", LINEAR_LR, {"type": "CyclicLR"}), "schedulers"),
        (holding("ChainedScheduler", LINEAR_LR | {"end_factor": 0.5}, COSINE_LR), "total_steps"),
    ],
    "keras": [
        ({"class_name": "WarmUp", "config": {"decay_schedule_fn": KERAS}}, "class_name"),
        (KERAS | {"module": "my_schedules"}, "module"),
    ],
    "megatron": [
        (MEGATRON | {"train_iters": None}, "train_iters"),
        (MEGATRON | {"lr_warmup_iters": 100}, "lr_warmup_iters"),
        (MEGATRON | {"--lr-warmup-iters": 20}, "lr_warmup_iters"),
        (MEGATRON | {"min_lr": 1}, "min_lr"),
        (MEGATRON | {"lr_decay_style": "WSD"}, "lr_wsd_decay_iters"),
        (MEGATRON | {"rampup_batch_size": [4, 4], "global_batch_size": 8}, "rampup_batch_size"),
        ({"lr": 1, "train_samples": 999}, "global_batch_size"),
        ({"train_iters": 9, "optim": {"lr": 1, "sched": {"name": "Cosine"}}}, "lr_decay_style"),
        (MEGATRON | {"max_steps": 99}, "max_steps"),
        (MEGATRON | {"step_batch_size_schedule": "0:8 1K:16"}, "seq_length"),
        (MEGATRON | {"step_batch_size_schedule": "1K:16"}, "step_batch_size_schedule"),
        (MEGATRON | {"step_batch_size_schedule": "0:8 16"}, "step_batch_size_schedule"),
        (MEGATRON | {"step_lr_rescale_schedule": "0:1 9:2"}, "global_batch_size"),
    ],
    "deepspeed": [
        (AUTO, "warmup_max_lr"),
        ({"optimizer": {"type": "Adam"}}, "type"),
        ({"scheduler": {"type": "OneCycle"}}, "cycle_min_lr"),
        ({"type": "WarmupDecayLR"}, "total_num_steps"),
        ({"type": "WarmupLR", "lr": 1, "params": {"warmup_type": "Linear"}}, "warmup_type"),
    ],
    "torcheasyrec": [
        ({"type": "CosineAnnealingLR", "lr": 1, "T_max": 9, "by_epoch": True}, "steps_per_epoch"),
    ],
}


@pytest.mark.parametrize(
    ("framework", "settings", "name"),
    [(framework, *case) for framework, cases in REFUSED.items() for case in cases],
)
def test_a_refusal_is_one_line_that_names_the_override(framework, settings, name):
    with pytest.raises((TypeError, ValueError)) as caught:
        js.convert(framework, settings)
    assert re.fullmatch(
        rf"convert\('{framework}'\): .* Pass the override {name}=.*", str(caught.value)
    )


@pytest.mark.parametrize(
    ("framework", "settings", "name"),
    [
        ("transformers", TRAINER | {"lr_scheduler_kwargs": {"min_lr": 1e-6}}, "min_lr"),
        ("transformers", TRAINER | {"num_warmup_steps": 5}, "num_warmup_steps"),
        ("transformers", TRAINER | {"deepspeed": {"scheduler": AUTO}}, "deepspeed"),
        ("torch", holding("ChainedScheduler", LINEAR_LR, COSINE_LR | {"eta_min": 0.1}), "eta_min"),
        ("megatron", MEGATRON | {"lr_decay_samples": 999}, "train_iters"),
        ("megatron", MEGATRON | {"lr_warmup_fraction": 0.1}, "lr_warmup_iters"),
        ("torch", STEP_LR | {"last_epoch": 5}, "last_epoch"),
        ("torch", {"scheduler": STEP_LR | {"begin": 5}}, "begin"),
        ("torch", {"type": "CyclicLR", "base_lr": 1, "max_lr": 2, "scale_fn": abs}, "scale_fn"),
        ("keras", KERAS | {"config": KERAS["config"] | {"min_lr": 0.1}}, "min_lr"),
        ("megatron", MEGATRON | {"lr_decay_tokens": 3e11}, "lr_decay_tokens"),
        ("megatron", MEGATRON | {"decoupled_lr": 1e-3}, "decoupled_lr"),
        (
            "deepspeed",
            {"type": "WarmupLR", "lr": 1, "params": {"cos_min_ratio": 0.1}},
            "cos_min_ratio",
        ),
        (
            "torcheasyrec",
            {"type": "CosineAnnealingLR", "lr": 1, "T_max": 9, "eta_min": 0.1},
            "eta_min",
        ),
    ],
)
def test_no_refusal_advises_dropping_what_changes_the_rate(framework, settings, name):
    with pytest.raises(ValueError, match=rf"\b{name}=") as caught:
        js.convert(framework, settings)
    assert "=None" not in str(caught.value)


def test_an_override_without_effect_is_refused():
    with pytest.raises(TypeError, match=r"'max_step' has no effect.*Did you mean 'max_steps'"):
        js.convert("transformers", TRAINER, max_step=5)


def test_an_override_for_two_schedulers_is_refused():
    with pytest.raises(ValueError, match="'total_iters' fits several schedulers"):
        js.convert("torch", holding("ChainedScheduler", LINEAR_LR, LINEAR_LR), total_iters=9)


def test_two_schedulers_in_one_config_are_refused():
    with pytest.raises(ValueError, match="generator and critic each hold a scheduler"):
        js.convert("torch", {"generator": STEP_LR, "critic": STEP_LR})


def test_a_config_that_contains_itself_is_refused():
    config = dict(TRAINER)
    config["parent"] = config
    with pytest.raises(ValueError, match="nested deeper"):
        js.convert("transformers", config)


def test_an_unknown_framework_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'torch'"):
        js.convert("pytorch", STEP_LR)


def test_the_signature_the_converters_and_the_docs_name_the_same_frameworks():
    names = typing.get_args(typing.get_type_hints(js.convert)["framework"])
    assert names == tuple(dispatch._CONVERTERS)
    in_docstring = js.convert.__doc__.partition("framework:")[2].partition("settings:")[0]
    assert tuple(re.findall(r'"(\w+)"', in_docstring)) == names
    manual = (Path(__file__).parents[2] / "docs" / "coming-from.md").read_text()
    assert set(re.findall(r'^\| `"(\w+)"`', manual, re.MULTILINE)) == set(names)
