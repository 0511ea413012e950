"""The user's factory: which of its arguments run on the clock, and how it is given their values."""

import functools
import inspect
import itertools
import re
import warnings
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxsched._catalogue import Constant
from jaxsched._core import (
    Array,
    Number,
    PyTree,
    Schedule,
    ScheduleLike,
    as_schedule,
    is_real,
    to_float,
)
from jaxsched._training.run import RATE, is_rate

Values: TypeAlias = Mapping[str, Array]  # one value for each argument that runs on the clock
_Result = TypeVar("_Result")

# The states of optax's wrappers that skip some updates.
_SKIPPING = (optax.MultiStepsState, optax.ConditionallyMaskState, optax.ConditionallyTransformState)

# The first parameter of a user's own factory counts as a learning rate, unless it has such a name.
_OTHER_THAN_RATES = re.compile(
    r"(weight_)?decay(_rate)?|ema(_\w+)?|wd|momentum|beta\d?|b\d|eps(ilon)?|max_norm|tau"
)


class Factory:
    """A function such as `optax.adamw`, with the other arguments that the user gave for it."""

    def __init__(
        self, function: Callable[..., optax.GradientTransformation], kwargs: Mapping[str, object]
    ) -> None:
        self._function, self._kwargs = function, dict(kwargs)
        parameters = inspect.signature(function).parameters
        self._parameters = list(parameters)
        self.is_debiased_ema = _without_partial(function) is optax.ema and bool(
            kwargs.get("debias", parameters["debias"].default)
        )
        # The arguments that are plain functions of the step.
        self.functions = {
            name: as_schedule(cast(ScheduleLike, given), "scheduled", name)
            for name, given in kwargs.items()
            if not isinstance(given, Schedule) and _is_function_of_the_step(given)
        }
        # All arguments that run on the clock although they are not a `Schedule`. Muon's second
        # learning rate is one even as a number, so that it cools down with the first.
        self.external = dict(self.functions)
        if _is_scalar(second_rate := kwargs.get("adam_learning_rate")):
            self.external["adam_learning_rate"] = Constant(cast(Number, second_rate))
        # For "init" and "update": which of `functions` the factory accepts as functions.
        self._passed_as_functions: dict[str, tuple[str, ...]] = {}

    def takes_a_rate(self, inner_state: PyTree) -> bool:
        """Whether the main schedule is a learning rate, and not, say, the decay of `optax.ema`."""
        if RATE in self._parameters:
            return True
        first = next(iter(self._parameters), "")
        if getattr(_without_partial(self._function), "__module__", "").startswith("optax."):
            return is_rate(first) or first.startswith("step_size")
        if is_rate(first):
            return True
        return not (_OTHER_THAN_RATES.fullmatch(first) or isinstance(inner_state, optax.EmaState))

    def init(self, values: Values, params: PyTree) -> PyTree:
        return self._use("init", values, lambda inner: inner.init(params))

    def update(
        self, values: Values, *arguments: PyTree, extra_args: Mapping[str, object]
    ) -> tuple[optax.Updates, PyTree]:
        return self._use("update", values, lambda inner: inner.update(*arguments, **extra_args))

    def _use(
        self,
        purpose: str,
        values: Values,
        use: Callable[[optax.GradientTransformationExtraArgs], _Result],
    ) -> _Result:
        """Build the inner optimizer with these values, and use it.

        Optax accepts a function for some arguments, such as `weight_decay`, and then keeps a step
        count in its state. Checkpoints hold that count, so such an argument must be passed as a
        function. Other arguments, such as `b1`, must be passed as numbers. A signature does not
        say which is which, so try each combination, with the most functions first.
        """
        if purpose in self._passed_as_functions:
            return use(self._build(values, self._passed_as_functions[purpose]))
        for count in range(len(self.functions), 0, -1):
            for as_functions in itertools.combinations(self.functions, count):
                try:
                    result = use(self._build(values, as_functions))
                except (TypeError, ValueError, AttributeError):
                    continue
                self._passed_as_functions[purpose] = as_functions
                return result
        result = use(self._build(values, ()))  # if this fails too, let the user see why
        self._passed_as_functions[purpose] = ()
        return result

    def _build(
        self, values: Values, as_functions: tuple[str, ...]
    ) -> optax.GradientTransformationExtraArgs:
        # Weakly typed like a Python float, so that bfloat16 moments and updates are not promoted.
        arguments = self._kwargs | {k: jax.lax.full_like(0.0, v) for k, v in values.items()}
        for name in as_functions:
            given = cast(Callable[[Number], object], self._kwargs[name])
            arguments[name] = functools.partial(_on_our_clock, given, arguments[name])
        positional = () if RATE in self._parameters else (arguments.pop(RATE),)
        return optax.with_extra_args_support(self._function(*positional, **arguments))

    def check(self, values: Values, params: PyTree) -> None:
        """Refuse an optimizer that would ignore a schedule, and warn of one that skips updates."""
        init = functools.partial(self.init, params=params)
        traced, state = jax.make_jaxpr(init, return_shape=True)(values)
        # If a value flows into the initial state, the optimizer goes on using that first value.
        for name, variable in zip(sorted(values), traced.jaxpr.invars, strict=True):
            derived = {id(variable)}
            for equation in traced.jaxpr.eqns:
                if derived.intersection(map(id, equation.invars)):
                    derived.update(map(id, equation.outvars))
            if derived.intersection(map(id, traced.jaxpr.outvars)):
                raise TypeError(
                    f"scheduled: this optimizer keeps its first {name} in its state, so a schedule"
                    " would have no effect. Pass the factory without inject_hyperparams, or a"
                    " number."
                )
        for part in jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, _SKIPPING)):
            if isinstance(part, _SKIPPING):
                warnings.warn(
                    f"scheduled: the factory's optimizer has a {type(part).__name__}, so it skips"
                    " updates, but the schedule's clock counts every call. Put that wrapper"
                    " outside: optax.MultiSteps(jaxsched.scheduled(optax.adamw, schedule), k).",
                    stacklevel=3,
                )


def rescaled_for_decay(state: optax.EmaState, last_decay: Array, decay: Array) -> optax.EmaState:
    """Prepare the state of a debiased `optax.ema` for an update with another decay.

    Optax gives `state.ema / (1 - decay**count)`, which is an average only if the decay has never
    changed. So scale the state to what it would be if the same average had come from this decay.
    """
    before, now = (1 - each ** to_float(state.count) for each in (last_decay, decay))
    is_changed = (last_decay != decay) & (before > 0)
    factor = jnp.where(is_changed, now / jnp.where(is_changed, before, 1), 1)
    return state._replace(ema=jax.tree.map(lambda x: x * factor.astype(x.dtype), state.ema))


def _without_partial(function: Callable[..., object]) -> Callable[..., object]:
    return _without_partial(function.func) if isinstance(function, functools.partial) else function


def _on_our_clock(given: Callable[[Number], object], value: object, count: Number) -> object:
    """Replaces the user's function `given`. For any step count from optax, it returns `value`."""
    is_step = is_real(count) and jnp.issubdtype(jnp.result_type(count), jnp.integer)
    return value if is_step else given(count)


def _is_scalar(given: object) -> bool:
    return is_real(given) and np.ndim(cast(Number, given)) == 0


def _is_function_of_the_step(given: object) -> bool:
    """Whether it maps an integer to one float. A mask, a dtype or an initializer does not."""
    if not callable(given) or isinstance(given, type):
        return False
    try:
        result = jax.eval_shape(lambda step: given(step), jnp.int32(0))
    except Exception:  # it takes something else, such as parameters
        return False
    return getattr(result, "shape", None) == () and jnp.issubdtype(result.dtype, jnp.floating)
