"""Schedules in other libraries' configs, with those libraries."""

import dataclasses
import json
import re
from pathlib import Path

import hydra.utils
import ml_collections
import numpy as np
import pydantic
import pytest
import tyro
from omegaconf import OmegaConf

import jaxsched as js
from tests.catalogue.cases import ORDINARY

COSINE = js.WarmupCosine(peak_value=3e-4, warmup_steps="5%", total_steps=1000)
HYDRA = """
defaults: [_self_, {model: small}, {experiment: null}]
seed: ${oc.env:SEED}
trainer: {steps: 1_000, rates: [3e-4, 0.1]}
length: ${trainer.steps}
optimizer:
  schedule:
    _target_: jaxsched.Join
    _convert_: all
    _args_:
      - - {_target_: jaxsched.Constant, value: "${trainer.rates[1]}"}
        - _target_: jaxsched.WarmupCosine
          peak_value: ${trainer.rates.0}
          warmup_steps: 5%
          total_steps: ${length}
    boundaries: ["${...first}"]
  first: 10
"""


@pytest.fixture
def loaded(tmp_path):
    def load(text, key):
        (tmp_path / "config.yaml").write_text(text)
        return js.load(tmp_path / "config.yaml", key=key)

    return load


def test_a_hydra_config_gives_what_hydra_builds(loaded):
    node = OmegaConf.create(HYDRA).optimizer.schedule
    expected = js.Join([js.Constant(0.1), COSINE], boundaries=[10])
    assert loaded(HYDRA, "optimizer.schedule") == expected
    assert js.from_config(node) == hydra.utils.instantiate(node, _convert_="none") == expected


@pytest.mark.parametrize("module", [js.Constant.__module__, "jaxsched._catalogue.long_gone"])
def test_a_target_may_name_any_module_of_ours(module):
    assert js.from_config({"_target_": f"{module}.Constant", "value": 1}) == js.Constant(1)


def test_flaws_elsewhere_in_the_file_do_not_matter(loaded):
    text = (
        "seed: 1\nseed: 2\ndata: !include data.yaml\ngroups: [{rate: {type: constant, value: 1}}]"
    )
    assert loaded(text, "groups[0].rate") == loaded(text, "groups.0.rate") == js.Constant(1)


@pytest.mark.parametrize(
    "entry",
    [
        "base",
        "{optimizer: adam}",
        "{/rates@optimizer.schedule: wsd}",
        "{experiment: long}",
        "{extras@_global_: long}",
    ],
)
def test_files_that_hydra_would_merge_in_are_named(loaded, entry):
    with pytest.warns(UserWarning, match="--cfg job"):
        loaded(HYDRA.replace("_self_", entry), "optimizer.schedule")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rates: 1", "the config has no key 'rate'. Did you mean 'rates'"),
        ("rate: 0.1", "A config is a mapping"),
        ("rate: !include rate.yaml", "has a tag"),
        ("rate: {type: constant, value: 1, value: 2}", "rate.value is set twice"),
        ("rate: {type: constant, value: '${eval:1/3}'}", "nothing is computed"),
        ("rate: {type: constant, value: '${.value}'}", "does not simply lead"),
        ("rate: {type: shift, schedule: '${rate}'}", "nested deeper"),
        ("rate: {type: constant, value: '${lr}'}", r"no key 'lr', which \$\{lr\} refers to"),
        ("rate: {_target_: os.getcwd}", "not a jaxsched class"),
        ("rate: {_target_: other.Constant, value: 1}", "not a jaxsched class"),
        ("rate: {_target_: jaxsched_extras.Constant, value: 1}", "not a jaxsched class"),
        ("rate: {_target_: jaxsched.compat.optax.constant, value: 1}", "not a jaxsched class"),
        ("rate: {type: constant, value: '${oc.env:HOME}'}", "nothing is computed"),
        ("rate: {_target_: jaxsched.load, path: x}", "not a known schedule"),
        ("rate: {_target_: jaxsched.Constant, _partial_: true}", "_partial_"),
        ("rate: {_target_: jaxsched.Constant, _args_: [1], value: 2}", "_args_"),
        ("rate: {_target_: jaxsched.Constant, _args_: [1, 2]}", "_args_"),
        ("rate: {type: wsd}", "Did you mean 'WarmupStableDecay'"),
        ("rate: {type: constant, lr: 1}", "Did you mean 'value'"),
        ("rate: {type: warmup_cosine, lr: 1}", "Did you mean 'peak_value'"),
        ("rate: {type: warmup_cosine, min_lr: 1}", "Did you mean 'end_value'"),
        ("rate: {type: annealing, min_lr: 1}", "Did you mean 'min_value'"),
    ],
)
def test_bad_sections(loaded, text, message):
    with pytest.raises((TypeError, ValueError), match=rf"config\.yaml: rate: .*{message}"):
        loaded(text, "rate")


@pytest.mark.parametrize(
    "holder", [OmegaConf.create, ml_collections.ConfigDict, ml_collections.FrozenConfigDict]
)
def test_every_class_comes_back_from_a_config_object(holder):
    for schedule in ORDINARY.values():
        config = js.to_config(schedule)
        if holder is ml_collections.FrozenConfigDict and "[{" in json.dumps(config):
            continue  # it takes no dict inside a list
        assert js.from_config(holder(config)) == schedule


def test_a_typed_config_takes_a_rate_in_place_of_a_zero():
    config = ml_collections.ConfigDict(js.to_config(COSINE))
    config.end_value, config.total_steps = 1e-5, 10
    assert js.from_config(config) == COSINE.replace(end_value=1e-5, total_steps=10)
    table = js.to_config(js.Piecewise(init_value=1, boundaries=[5], values=[0]))
    assert repr((table["boundaries"], table["values"])) == "([5], [0.0])"


class Model(pydantic.BaseModel):
    rate: js.Schedule
    decay: js.WarmupCosine | None = COSINE


def test_a_pydantic_field():
    model = Model(rate=2 * COSINE, decay={"peak_value": "1e-2", "total_steps": 9})
    assert model.decay == js.WarmupCosine(peak_value=0.01, total_steps=9)
    assert model.model_dump()["rate"] == js.to_config(2 * COSINE)
    assert Model.model_validate_json(model.model_dump_json()) == model
    assert Model(rate=COSINE, decay=None).model_dump()["decay"] is None
    for mode in ("validation", "serialization"):
        assert Model.model_json_schema(mode=mode)["properties"]["rate"]["type"] == "object"
    with pytest.raises(pydantic.ValidationError, match=r"(?s)rate.*is a mapping.*not a Constant"):
        Model(rate=0.1, decay=js.Constant(1))


def parsed(annotation, line, default=dataclasses.MISSING):
    field = "rate", annotation, dataclasses.field(default=default)
    return tyro.cli(dataclasses.make_dataclass("Arguments", [field]), args=line.split()).rate


def test_tyro_keeps_the_fields_of_a_default():
    assert parsed(js.WarmupCosine, "", COSINE) == COSINE
    changed = parsed(js.WarmupCosine, "--rate.end-value 10% --rate.total-steps 1e4", COSINE)
    assert changed == COSINE.replace(end_value="10%", total_steps=10_000)


def test_tyro_keeps_the_class_of_a_default(capsys):
    class Flat(js.Schedule):
        value: js.Value

        def formula(self, step):
            return self.value

    class Halved(Flat):
        def formula(self, step):
            return self.value / 2

    assert parsed(Flat, "--rate.value 4", Halved(value=1))(0) == 2
    assert parsed(Flat | None, "", Halved(value=1))(0) == 0.5
    with pytest.raises(SystemExit, match="2"):
        parsed(js.WarmupCosine, "", js.WarmupLinear(peak_value=1, total_steps=10))
    assert "WarmupLinear" in capsys.readouterr().err


def test_tyro_takes_any_class_or_a_choice_of_them(tmp_path):
    js.save(COSINE, file := tmp_path / "cosine.json")
    assert parsed(js.Schedule, "", COSINE) == COSINE
    assert parsed(js.Schedule, "--rate Constant value=0.1", COSINE) == js.Constant(0.1)
    assert parsed(js.Schedule | None, f"--rate {file} peak_value=1", None).peak_value == 1
    assert parsed(js.Constant | js.Noam, "rate:noam --rate.d-model 8") == js.Noam(d_model=8)
    assert parsed(js.WarmupLinear | js.WarmupCosine | None, "", COSINE) == COSINE
    line = "rate:warmup-cosine --rate.peak-value 1"
    assert parsed(js.WarmupLinear | js.WarmupCosine, line, COSINE) == COSINE.replace(peak_value=1)
    nested = parsed(js.ByEpoch, f"--rate.schedule {file} --rate.steps-per-epoch 5")
    assert nested == js.ByEpoch(COSINE, steps_per_epoch=5)
    line = ["--init-value", "1", "--boundaries", "5", "9", "--values", "[0.1, 0]"]
    assert tyro.cli(js.Piecewise, args=line).boundaries == (5, 9)


@pytest.mark.parametrize("cls", ORDINARY, ids=lambda cls: cls.__name__)
def test_tyro_explains_every_class(cls, capsys):
    assert parsed(cls, "", ORDINARY[cls]) == ORDINARY[cls]
    with pytest.raises(SystemExit, match="0"):
        parsed(cls, "--help", ORDINARY[cls])
    assert "Takes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("annotation", "line", "words"),
    [
        (js.WarmupCosine, "--rate.warmup-steps 0.05", "ratio"),
        (js.WarmupCosine, "--rate.peak-value fast", "number"),
        (js.Schedule, "--rate Constant value=fast", "number"),
        (js.Schedule, "--rate missing.yaml", "No such file"),
    ],
)
def test_tyro_reports_a_bad_value(annotation, line, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(annotation, line, COSINE)
    assert words in capsys.readouterr().err


def test_the_documented_keras_schedule_trains_and_reloads(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    page, names = (Path(__file__).parents[2] / "docs/configs.md").read_text(), {"js": js}
    names["cosine"] = schedule = js.WarmupCosine(peak_value=0.1, warmup_steps=2, total_steps=8)
    exec(re.search(r"```python\n(import os\n.*?)```", page, re.S)[1], names)
    keras, ones = names["keras"], np.ones((6, 1))
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(names["optimizer"], "mae")
    for _ in range(2):
        model.fit(ones, 10 * ones, batch_size=1, verbose=0)
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.get_weights()[0].item() == pytest.approx(schedule(range(6)).sum())
