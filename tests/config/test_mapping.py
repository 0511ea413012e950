import argparse
import collections
import dataclasses

import jax
import numpy as np
import pytest

import jaxsched as js

DECAY = {"type": "ExponentialDecay", "peak_value": 1, "decay_steps": 2, "decay_rate": 0.5}
HPARAMS = {"scheduler": "warmup_constant", "learning_rate": 0.1, "warmup_steps": 5, "seed": 0}
WARMUP = js.WarmupConstant(peak_value=0.1, warmup_steps=5)


def test_config_is_plain_data_with_every_field():
    config = js.to_config(js.Noam(d_model=np.int64(8), scale=jax.numpy.float32(0.5)))
    expected = {"d_model": 8, "warmup_steps": 4000, "scale": 0.5, "offset": 0, "max_value": None}
    assert config == {"type": "Noam", **expected}
    assert (type(config["d_model"]), type(config["scale"])) == (int, float)


def test_flags_options_and_nulls_as_text():
    assert js.from_config(DECAY | {"staircase": "False"}).staircase is False
    assert js.from_config(DECAY | {"staircase": "yes"}).staircase is True
    assert js.from_config({"type": "Noam", "d_model": "8", "max_value": "None"}).max_value is None
    ramp = {"type": "ramp", "init_value": 1, "end_value": 0, "steps": 2, "curve": "One-Minus-Sqrt"}
    assert js.from_config(ramp).curve == "one_minus_sqrt"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"type": "WarmupCosin"}, "Did you mean 'WarmupCosine'"),
        ({"type": None}, "type=None is not a known schedule"),
        ({"peak_value": 1}, "has no 'type'"),
        (DECAY | {"decay_rat": 1}, "ExponentialDecay: the key 'decay_rat'.*mean 'decay_rate'"),
        ({"type": "Ramp", "steps": 1}, "Ramp: the config must also set init_value, end_value"),
        (
            {"type": "Join", "boundaries": [1], "schedules": [DECAY, DECAY | {"peak_value": -1}]},
            r"Join: schedules\[1\]: ExponentialDecay: peak_value=-1",
        ),
    ],
)
def test_bad_configs(config, message):
    with pytest.raises(ValueError, match=message):
        js.from_config(config)


def test_batches_and_traced_schedules_have_no_config():
    with pytest.raises(ValueError, match="unstack"):
        js.to_config(js.stack([WARMUP]))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(js.to_config)(WARMUP)


@pytest.mark.parametrize(
    "holder",
    [
        dict,
        argparse.Namespace,
        collections.namedtuple("Hparams", HPARAMS),
        dataclasses.make_dataclass("Hparams", list(HPARAMS), slots=True),
    ],
)
def test_hparams_holders(holder):
    assert js.from_hparams(holder(**HPARAMS)) == WARMUP
    assert js.from_hparams(holder(**HPARAMS), learning_rate="2e-5").peak_value == 2e-5


@pytest.mark.parametrize("key", ["warmup_ratio", "min_lr", "num_warmup_steps", "lr_end", "eta_min"])
def test_a_warmup_or_floor_is_never_dropped_unasked(key):
    with pytest.raises(ValueError, match=f"{key}=0.1 would have no effect.*{key}=None"):
        js.from_hparams(HPARAMS | {key: 0.1})
    assert js.from_hparams(HPARAMS | {key: 0.1}, **{key: None}) == WARMUP
    assert js.from_hparams(HPARAMS | {key: 0, "kl_warmup": 3, "min_length": 2}) == WARMUP


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"scheduler": "linear_warmup"}, "num_training_steps is not set"),
        ({"scheduler": "linear_warmp"}, "Did you mean 'linear_warmup'"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"learning_rate": -1}, "peak_value=-1 .*peak_value is learning_rate"),
    ],
)
def test_bad_hparams(overrides, message):
    with pytest.raises((ValueError, TypeError), match=message):
        js.from_hparams(HPARAMS, **overrides)
