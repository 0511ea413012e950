"""No converter drops another trainer's key in silence, and the list of those keys is complete."""

import ast
import contextlib
import itertools
import re
import warnings
from pathlib import Path

import pytest

import jaxsched as js
from jaxsched._convert import dispatch, frameworks
from jaxsched._convert.settings import Settings
from jaxsched._convert.trainer_keys import TRAINER_KEYS
from tests.convert import test_reference, test_trainers

INPUTS = Path(__file__).parent / "inputs"
# These name a scheduler's class. Every other converter is a trainer's, a new one too.
WITH_CLASSES = {
    "torch": {"type": "StepLR", "lr": 1, "step_size": 3},
    "keras": {"class_name": "SGD", "config": {"learning_rate": 1}},
    "deepspeed": {"scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 1}}},
    "torcheasyrec": {"type": "CosineAnnealingLR", "lr": 1, "T_max": 9},
}
TRAINERS = [name for name in dispatch._CONVERTERS if name not in WITH_CLASSES]
ALL_KEYS = set(itertools.chain(*TRAINER_KEYS.values()))
SOUND = test_trainers.BASES | {
    "transformers": {"learning_rate": 1, "max_steps": 4, "lr_scheduler_type": "cosine"},
    "megatron": {"lr": 1, "train_iters": 4},
}

# What a converter reads although it does not change the rate in another trainer's config.
NO_KEYS_OF_THE_RATE = {
    "a length in other units than updates": "num_train_epochs epochs train_samples",
    "what turns one unit into another": "steps_per_epoch global_batch_size seq_length",
    "what scales timm's lr_base": "batch_size grad_accum_steps world_size opt",
    "a kind of optimizer or of training": "type optim optimizer rl teacher_overrides",
    "a place of further settings": "base_config deepspeed scheduler param_groups optimizers",
    "where a run resumes": "start_epoch last_iter last_epoch",
    "without effect": "lr_div_factor wd_incr_steps",
}
# The arguments inside `lr_scheduler_kwargs` or Levanter's `lr_schedule`, which are keys themselves.
INNER_PATHS = ("lr_scheduler_kwargs", "lr_schedule")


def names_in_the_source(trainer):
    """Each name that the converter passes as a literal to a method of its `Settings`."""
    path = Path(frameworks.__file__).parent / trainer
    for file in path.glob("*.py") if path.is_dir() else [path.with_suffix(".py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
                reads = node.func.attr in vars(Settings) and isinstance(node.args[0], ast.Constant)
                owner = ast.unparse(node.func.value)
                if reads and node.func.attr != "ignore" and re.search("settings|scheduler", owner):
                    yield node.args[0].value


def names_looked_up(trainer, monkeypatch):
    """Each name that the converter looks up for the tests' configs. Some names are computed."""
    names, look_up = set(), Settings._look_up

    def record(settings, name):
        if not any(set(part.path) & set(INNER_PATHS) for part in settings.sections):
            names.add(name)
        return look_up(settings, name)

    monkeypatch.setattr(Settings, "_look_up", record)
    cases = test_reference.FRAMEWORKS + test_reference.TRAINERS + test_reference.REAL_INPUTS
    for case in (case for case in cases if case["framework"] == trainer):
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            js.convert(trainer, case["settings"], **case.get("overrides", {}))
    return names


@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_key_that_a_converter_reads_is_listed(trainer, monkeypatch):
    read = {*names_in_the_source(trainer), *names_looked_up(trainer, monkeypatch)}
    assert len(read) > 5
    assert trainer in TRAINER_KEYS
    assert read - ALL_KEYS - set(" ".join(NO_KEYS_OF_THE_RATE.values()).split()) == set()


@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_key_of_the_others_is_refused(trainer):
    sound = js.convert(trainer, SOUND[trainer])
    foreign = ALL_KEYS - set(TRAINER_KEYS[trainer])
    for name in sorted(foreign):
        for extra in ({name: 7}, {"trainer": {name: 7}}, {f"--optimizer.{name}": "7"}):
            with pytest.raises(ValueError, match=rf"\b{name}\b"):
                js.convert(trainer, SOUND[trainer] | extra)
        assert js.convert(trainer, SOUND[trainer] | {name: None}) == sound


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(
    "name", NO_KEYS_OF_THE_RATE["a length in other units than updates"].split()
)
def test_a_length_in_other_units_never_gives_way_to_a_default(trainer, name):
    lengths = [*TRAINER_KEYS[trainer].length.split(), "epochs", "training"]
    config = {key: value for key, value in SOUND[trainer].items() if key not in lengths}
    if (trainer, name) != ("timm", "epochs"):
        with pytest.raises(ValueError, match="is not set"):
            js.convert(trainer, config | {name: 7})


@pytest.mark.parametrize("framework", WITH_CLASSES)
def test_a_trainers_distinctive_key_beside_a_schedulers_class_is_refused(framework):
    config = WITH_CLASSES[framework] | {"jagged_restart_steps": 50}
    with pytest.raises(ValueError, match="jagged_restart_steps=50 is a setting of axolotl"):
        js.convert(framework, config)
    passed_over = js.convert(framework, config, jagged_restart_steps=None)
    assert passed_over == js.convert(framework, WITH_CLASSES[framework])


@pytest.mark.parametrize("framework", WITH_CLASSES)
def test_no_option_beside_a_schedulers_class_is_dropped_in_silence(framework):
    options = {name for keys in TRAINER_KEYS.values() for name in keys.options.split()}
    own = {"decay"} if framework == "keras" else set()  # an argument of Keras's optimizers too
    for name in sorted(options - own):
        with pytest.raises((ValueError, UserWarning), match=rf"\b{name}\b"):
            js.convert(framework, WITH_CLASSES[framework] | {name: 7})


def test_axolotls_quadratic_warmup_as_transformers():
    with pytest.raises(ValueError, match="lr_quadratic_warmup=True is a setting of axolotl"):
        js.convert("transformers", INPUTS / "foreign_option.yaml")
    schedule = js.convert("transformers", INPUTS / "foreign_option.yaml", lr_quadratic_warmup=None)
    assert schedule == js.WarmupCosine(peak_value=3e-4, warmup_steps=40, total_steps=400)


def test_keys_that_agree_or_are_off_or_elsewhere_pass():
    plain = SOUND["transformers"]
    harmless = {
        **{"lr": "1.0", "lr_scheduler": "COSINE", "train_iters": 4, "min_lr_ratio": 0},
        **{"num_train_steps": -1, "optimizer": {"lr": "auto"}},
        **{"sched_on_updates": False, "ema": {"decay": 0.99}, "profiler.warmup": 2},
    }
    assert js.convert("transformers", plain | harmless) == js.convert("transformers", plain)
    assert js.convert("transformers", plain | {"lr": 5}, learning_rate=1).peak_value == 1


@pytest.mark.parametrize(
    ("trainer", "config"),
    [
        ("maxtext", {"learning_rate": 1, "steps": 100, "warmup_steps": 0}),
        ("maxtext", {"learning_rate": 1, "steps": 100, "min_lr_ratio": 0}),
        ("axolotl", {"learning_rate": 1, "max_steps": 100, "warmup": 0}),
    ],
)
def test_a_zero_does_not_give_way_to_a_default_warmup_or_floor(trainer, config):
    with pytest.raises(ValueError, match="=0 is a setting of"):
        js.convert(trainer, config)


@pytest.mark.parametrize(
    "extra", [{"steps": 50}, {"decay": 0.99}, {"optimizer_kwargs": {"decay_rate": -0.8}}]
)
def test_an_everyday_name_in_a_trainers_whole_config_is_only_a_warning(extra):
    whole = SOUND["transformers"] | {"per_device_train_batch_size": 8, "num_train_epochs": 3}
    with pytest.warns(UserWarning, match="is not read here"):
        schedule = js.convert("transformers", whole | extra)
    assert schedule == js.WarmupCosine(peak_value=1, total_steps=4)


def test_axolotls_saved_arguments_do_not_pass_for_a_cosine():
    with pytest.raises(ValueError, match="alternate_lr_scheduler_type='rex'"):
        js.convert("transformers", SOUND["transformers"] | {"alternate_lr_scheduler_type": "rex"})
