"""Every constructor against the installed optax, which runs in float64 here."""

import functools
import inspect
import json

import chex
import jax
import numpy as np
import optax
import pytest

import jaxsched as js
from jaxsched.compat import optax as compat
from tests.catalogue import reference
from tests.compat.settings import STEPS, drawn

every_constructor = pytest.mark.parametrize("name", compat.__all__)
SAVEABLE = [name for name in compat.__all__ if name != "join_schedules"]


def optax_values(name, settings):
    with jax.enable_x64():
        schedule = getattr(optax.schedules, name)(**settings)
        return np.asarray(jax.vmap(schedule)(np.array(STEPS, np.float64)), np.float64)


def assert_close(actual, expected, tolerance, settings):
    """Relative to each value. A curve that crosses 0 is held to the largest value instead."""
    crosses = expected.min() < 0 < expected.max()
    floor = np.abs(expected).max() * (tolerance if crosses else 1e-14)
    np.testing.assert_allclose(actual, expected, tolerance, floor, False, str(settings))


def numbers_in(settings):
    """The numbers and flags among the settings, and a function that puts others in their place."""
    leaves, structure = jax.tree.flatten(settings)
    numbers = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, int | float)}
    return numbers, lambda given: structure.unflatten((dict(enumerate(leaves)) | given).values())


def test_has_every_constructor():
    functions = inspect.getmembers(optax.schedules, inspect.isfunction)
    assert compat.__all__ == [name for name, _ in functions if not name.startswith("inject_")]


@every_constructor
def test_same_arguments_and_defaults(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(compat, name), getattr(optax.schedules, name))
    )
    assert ours == theirs


@pytest.mark.parametrize("name", SAVEABLE)
@pytest.mark.slow
def test_saved_form_has_the_same_values(name):
    """Through the catalogue's float64 formulas, which cost no compile, so many settings fit."""
    for settings in drawn(name, 30):
        schedule = getattr(compat, name)(**settings)
        config = json.loads(json.dumps(js.to_config(schedule), allow_nan=False))
        assert js.from_config(config) == schedule
        assert_close(reference.values(config, STEPS), optax_values(name, settings), 1e-9, settings)


@every_constructor
@pytest.mark.accuracy
def test_same_values_in_float32(name):
    for settings in drawn(name, 2):
        actual = getattr(compat, name)(**settings)(STEPS)
        assert_close(actual, optax_values(name, settings), 5e-6, settings)


@every_constructor
@pytest.mark.slow
def test_same_values_and_finite_gradients_with_every_number_traced(name, x64):
    compiled = {}
    for settings in drawn(name, 30):
        numbers, rebuild = numbers_in(settings)
        if isinstance(settings.get("boundaries_and_scales"), dict) and len(compiled) == 2:
            break  # the boundaries are keys, so each set of them is a compile

        def values(numbers, rebuild=rebuild):
            result = getattr(compat, name)(**rebuild(numbers))(STEPS)
            return result.sum(), result

        layout = jax.tree.structure(settings), settings.get("interpolate_type")
        run = compiled.setdefault(layout, jax.jit(jax.grad(values, has_aux=True)))
        gradients, actual = run({index: np.float64(number) for index, number in numbers.items()})
        assert_close(actual, optax_values(name, settings), 1e-9, settings)
        chex.assert_tree_all_finite(gradients)


@every_constructor
def test_any_one_number_may_be_traced(name, strict):
    for settings in drawn(name, 2):
        numbers, rebuild = numbers_in(settings)
        for index, number in numbers.items():
            build = functools.partial(_with_one, getattr(compat, name), rebuild, index)
            assert isinstance(jax.eval_shape(build, number), js.Schedule)


def _with_one(constructor, rebuild, index, number):
    return constructor(**rebuild({index: number}))
