"""The Python functions that a traced program calls back, of which a trace shows nothing."""

import contextlib
import dataclasses
import functools
import os
import site
import sys
import types
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import JaxprEqn, Literal, Primitive

from jaxsched._core import PyTree
from jaxsched._running.devices import data_digest
from jaxsched._running.tracing import UserFunction, nested_jaxprs, sha256


def reads_data_from_a_callback(program: jax.stages.Traced) -> bool:
    """A callback may log, but nothing may use what it returns unless it is a pure function."""
    return any(map(_is_impure, _used_callbacks(program)))


def callbacks_digest(programs: Iterable[jax.stages.Traced]) -> str | None:
    """A digest of the callbacks whose results are used, or None if there are none.

    It covers their code, and the variables and the user's own functions that they refer to.
    """
    callbacks = [x.params["callback"] for program in programs for x in _used_callbacks(program)]
    return sha256(_content(callbacks, {})) if callbacks else None


def _used_callbacks(program: jax.stages.Traced) -> Iterator[JaxprEqn]:
    for jaxpr in nested_jaxprs(program.lojax.jaxpr):
        if callbacks := [equation for equation in jaxpr.eqns if "callback" in equation.params]:
            atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
            used = {atom for atom in atoms if not isinstance(atom, Literal)}
            yield from (equation for equation in callbacks if used.intersection(equation.outvars))


def _is_impure(equation: JaxprEqn) -> bool:
    """A `pure_callback` that takes only integers, such as the index, may be reading an iterator.

    It is called twice to find out, which JAX allows. Others are not tried on made-up arguments.
    """
    kinds: list[PyTree] = [atom.aval for atom in equation.invars]
    if equation.primitive is _primitive_of(jax.pure_callback) and all(
        not kind.shape and jnp.issubdtype(kind.dtype, jnp.integer) for kind in kinds
    ):
        zeros = [np.zeros((), kind.dtype) for kind in kinds]
        with contextlib.suppress(Exception):  # 0 may be invalid
            first, second = (data_digest(equation.params["callback"](*zeros)) for _ in range(2))
            return first != second
    return equation.primitive is _primitive_of(io_callback)


@functools.cache
def _primitive_of(callback: UserFunction) -> Primitive:
    """JAX does not export those of its callbacks."""
    return jax.make_jaxpr(lambda: callback(print, None))().eqns[0].primitive


def _content(value: object, seen: dict[int, object]) -> object:
    """What a Python object holds, in a form whose `repr` is the same in every process."""
    if isinstance(value, int | float | complex | str | bytes | range | os.PathLike | None):
        return value
    if isinstance(value, np.memmap):  # it may be far too large to read
        return value.filename, value.shape
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        with contextlib.suppress(TypeError, RuntimeError):  # it holds text, or has been donated
            return data_digest(value)
    if id(value) in seen:
        return None
    seen[id(value)] = value  # kept alive, so that no other object gets its identity
    name = getattr(value if callable(value) else type(value), "__name__", None)
    return name, [_content(part, seen) for part in _parts(value)]


def _parts(value: object) -> Iterable[object]:
    """What an object refers to. It does not follow an installed library's variables."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, types.FunctionType):
        read = _variables_read_by(value) if _is_users(value) else vars(value).get("__wrapped__")
        return value.__code__, read
    if isinstance(value, type) and _is_users(value):
        return *vars(value).items(), *value.__bases__
    if _is_users(type(value)):
        return getattr(value, "__dict__", None), type(value)
    if dataclasses.is_dataclass(value):  # JAX wraps each callback in one
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return [getattr(value, "__wrapped__", None)]


def _variables_read_by(function: types.FunctionType) -> list[object]:
    names = list(_names_in(function.__code__))
    values = [function.__defaults__, function.__kwdefaults__, *map(function.__globals__.get, names)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    return values + [vars(module).get(name) for module in modules for name in names]


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The names of the globals and attributes that the code uses, inner functions included."""
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, types.CodeType) else ()


def _is_users(definition: type | types.FunctionType) -> bool:
    """Whether a function or class is from outside Python itself and the installed packages."""
    module = str(definition.__module__)
    if module.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return not file.startswith((*site.getsitepackages(), site.getusersitepackages()))
