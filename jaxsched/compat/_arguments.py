"""The catalogue's field rules for a function's arguments, so that errors name the user's call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

from jaxsched._core import Real, Schedule, Steps, is_traced, kind_of, to_float

_Arguments = ParamSpec("_Arguments")


def accept(annotation: Any, given: Any, caller: str, name: str) -> Any:
    """`given` as a Python value or a tracer, if a field with this annotation would take it."""
    kind = kind_of(annotation)
    accepted = given if kind is None else kind.accept_as(name, given, caller)
    # Products of traced values must not be taken in bfloat16 or int32. Counts stay exact.
    is_value = isinstance(kind, Real) and not isinstance(kind, Steps)
    return to_float(accepted) if is_value and is_traced(accepted) else accepted


def checked(constructor: Callable[_Arguments, Schedule]) -> Callable[_Arguments, Schedule]:
    """Pass each argument through `accept` before the constructor sees it."""
    caller, signature = constructor.__name__, inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Schedule:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise TypeError(f"{caller}: {error}. Its arguments are {names}.") from None
        for name, given in bound.arguments.items():
            annotation = signature.parameters[name].annotation
            bound.arguments[name] = accept(annotation, given, caller, name)
        return constructor(*bound.args, **bound.kwargs)

    return construct
