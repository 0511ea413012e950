"""A user's own class gets everything that a built-in one has."""

import pickle
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched as js


class Bend(js.Schedule):
    base: js.Schedule
    at_step: js.Count
    factor: js.Value = 0.5
    mode: Literal["drop", "square"] = "drop"
    enabled: bool = True
    floor: js.Value | None = None

    def formula(self, step):
        assert isinstance(step, jax.Array)
        assert isinstance(self.at_step, jax.Array)
        bent = self.factor if self.mode == "drop" else step**2 / self.at_step**2
        value = self.base(step) * jnp.where(self.enabled & (step >= self.at_step), bent, 1)
        return value if self.floor is None else jnp.maximum(value, self.floor)


BEND = Bend(js.Constant(2), at_step=10)


@pytest.mark.usefixtures("strict")
def test_every_kind_of_field_can_be_swept():
    batch = js.grid(BEND, mode=["drop", "square"], enabled=[True, False], floor=[None, 1.5])
    assert js.evaluate(batch, [20])[:, 0].tolist() == [1, 1.5, 2, 2, 8, 8, 2, 2]
    assert jax.grad(lambda factor: BEND.replace(factor=factor)(10))(0.5) == 2


def test_round_trips_and_checks():
    assert js.from_config(js.to_config(BEND) | {"type": "bend"}) == BEND
    assert pickle.loads(pickle.dumps(BEND)) == BEND
    assert repr(BEND) == "Bend(Constant(2), at_step=10)"
    with pytest.raises(ValueError, match=r"Bend: at_step=0\.1"):
        BEND.replace(at_step=0.1)


def test_comparisons_with_a_count_are_exact():
    steps = np.arange(10**8 - 3, 10**8 + 5)
    values = BEND.replace(at_step=10**8 + 1)(steps)
    np.testing.assert_array_equal(values, np.where(steps < 10**8 + 1, 2, 1))


def test_a_product_of_steps_does_not_wrap():
    assert BEND.replace(mode="square", at_step=10**5)(10**6) == pytest.approx(200)


def test_a_name_belongs_to_one_module():
    def define(name, module):
        return type(name, (js.Schedule,), {"__module__": module, "formula": lambda self, step: 7})

    with pytest.raises(ValueError, match=r"Noam is already taken by jaxsched\."):
        define("Noam", "elsewhere")
    define("Seven", "notebook")
    again = define("Seven", "notebook")
    assert js.from_config({"type": "Seven"}) == again()
    assert js.evaluate(js.stack([again(), again()]), [0]).tolist() == [[7], [7]]


def test_a_subclass_may_change_a_default_but_not_a_built_in_formula():
    class SlowStart(js.WarmupConstant):
        warmup_steps = 4

    assert SlowStart(peak_value=1)(1) == 0.25
    with pytest.raises(TypeError, match="cannot be overridden"):
        type("Ignored", (js.WarmupCosine,), {"formula": lambda self, step: 0})


@pytest.mark.parametrize(
    ("annotations", "message"),
    [({"rate": float}, "rate is annotated.*jaxsched.Value"), ({"shape": js.Value}, "reserved")],
)
def test_bad_declarations(annotations, message):
    with pytest.raises(TypeError, match=message):
        type("Bad", (js.Schedule,), {"__annotations__": annotations})


@pytest.mark.parametrize("hook", ["__init__", "__post_init__", "__call__"])
def test_a_method_that_would_be_bypassed_is_refused(hook):
    with pytest.raises(TypeError, match=hook):
        type("Bypassed", (js.WarmupCosine,), {hook: lambda self: None})


def test_a_class_without_a_formula_cannot_be_built():
    with pytest.raises(TypeError, match="no formula"):
        js.Schedule()
