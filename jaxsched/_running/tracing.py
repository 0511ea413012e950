"""Tracing the user's functions afresh on every call, and reusing only the compile.

JAX caches traces by function, so a second call would not see that a global has changed. Each call
therefore traces in a new `TraceScope`, where no cache has an entry. If the trace has the
`Fingerprint` of an earlier one, the programs that were compiled then are used again.
"""

import collections
import functools
import hashlib
import itertools
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxsched._core import TRACE_CONTEXT, PyTree
from jaxsched._running.devices import data_digest, dtype_name

UserFunction: TypeAlias = Callable[..., PyTree]

P = ParamSpec("P")
T = TypeVar("T")

_SCOPE_NUMBERS = itertools.count()

_MOST_REUSED = 16
_REUSED: collections.OrderedDict[Hashable, object] = collections.OrderedDict()
_REUSED_LOCK = threading.RLock()

# The parameters of an operation that say where it runs or whom it calls, and not what it computes.
_NOT_COMPUTATION = re.compile("sharding|mesh|layout|^callback$")
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class TraceScope:
    """A set of traces and compiles that is apart from all others. The user's caches stay full."""

    def __init__(self) -> None:
        self._number = next(_SCOPE_NUMBERS)

    def entered(self) -> AbstractContextManager[None]:
        return TRACE_CONTEXT(self._number)

    def bind(self, function: Callable[P, T], mesh: jax.sharding.Mesh) -> Callable[P, T]:
        """The function, called in this scope and on this mesh in place of any that is set."""

        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            with self.entered(), jax.set_mesh(mesh):
                return function(*args, **kwargs)

        return bound


def reused(key: tuple[object, ...], build: Callable[[], T]) -> T:
    """What `build` gave for this key in a recent call, or else what it gives now.

    A part of the key that cannot be hashed counts by its identity.
    """
    hashable = tuple(map(_hashable, key))
    with _REUSED_LOCK:
        # The key is kept alive with the value, so that no other object gets one of its identities.
        _, value = cast("tuple[object, T]", _REUSED.pop(hashable, None) or (key, build()))
        _REUSED[hashable] = key, value
        if len(_REUSED) > _MOST_REUSED:
            _REUSED.popitem(last=False)
    return value


def _hashable(part: object) -> Hashable:
    try:
        hash(part)
    except TypeError:
        return id(part)
    return part


def trace(function: UserFunction, *arguments: PyTree) -> jax.stages.Traced:
    return jax.jit(functools.partial(function)).trace(*arguments)  # a partial is always hashable


def shapes_of(tree: PyTree, *, keep_shardings: bool = False) -> PyTree:
    """The shapes and dtypes of the leaves, without their values."""

    def shape_of(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(leaf)
        is_sharded = keep_shardings and not kind.sharding.mesh.empty
        sharding = leaf.sharding if is_sharded else None
        return jax.ShapeDtypeStruct(
            kind.shape, kind.dtype, sharding=sharding, weak_type=kind.weak_type
        )

    return jax.tree.map(shape_of, tree)


class Fingerprint(NamedTuple):
    """What tells traced programs apart.

    Folders record `digest`. A change to how it is computed makes them ask for `trust_folder`.
    """

    digest: str  # of the operations and constants. It is the same on any number of devices.
    numbers: str  # a digest of the numbers alone: constants, and parameters such as a slice's start
    attachments: tuple[Hashable, ...]  # shardings and callbacks, which a compile also depends on

    @staticmethod
    def of(*programs: jax.stages.Traced) -> "Fingerprint":
        reader = _JaxprReader()
        # This option changes the random numbers, and shows only when a program is lowered.
        parts: list[object] = [jax.config.jax_threefry_partitionable]  # type: ignore[attr-defined]
        for program in programs:
            outputs = jax.tree.leaves_with_path(program.out_info)
            # JAX's high-level operations, such as `custom_root`, hide their code in an object.
            # In `lojax` they are expanded into plain operations.
            code = reader.digest(program.lojax.jaxpr)
            parts += [code, [jax.tree_util.keystr(path) for path, _ in outputs]]
        return Fingerprint(sha256(parts), sha256(reader.numbers), tuple(reader.attachments))


class _JaxprReader:
    """Digests jaxprs. Their printed text would not do: it omits constants, and names the mesh."""

    def __init__(self) -> None:
        self.numbers: list[str] = []
        self.attachments: list[Hashable] = []
        self._digests: dict[int, str] = {}  # a jitted function may be called in many places

    def digest(self, closed: ClosedJaxpr | Jaxpr) -> str:
        if id(closed) not in self._digests:
            self._digests[id(closed)] = sha256(list(self._lines(closed)))
        return self._digests[id(closed)]

    def _lines(self, closed: ClosedJaxpr | Jaxpr) -> Iterator[object]:
        jaxpr = opened(closed)
        variables: dict[object, int] = {}

        def name(atom: object) -> object:
            if isinstance(atom, Literal):
                return self._constant(atom.val), dtype_name(atom.aval.dtype)  # type: ignore[attr-defined]
            return variables.setdefault(atom, len(variables))

        yield [self._constant(constant) for constant in getattr(closed, "consts", ())]
        for variable in (*jaxpr.constvars, *jaxpr.invars):
            kind = variable.aval
            yield name(variable), dtype_name(getattr(kind, "dtype", "")), getattr(kind, "shape", ())
        for equation in jaxpr.eqns:
            operands = [name(atom) for atom in (*equation.invars, *equation.outvars)]
            yield equation.primitive.name, operands, self._parameter(equation.params)
        yield [name(atom) for atom in jaxpr.outvars]

    def _constant(self, value: object) -> str:
        self.numbers.append(digest := data_digest(value))
        return digest

    def _parameter(self, value: object) -> object:
        """The value in a form whose `repr` is the same in every process."""
        if value is None or type(value) in (bool, int):  # most are, so they come first
            self.numbers.append(text := repr(value))
            return text
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self.digest(value)
        if isinstance(value, np.ndarray | jax.Array):
            return self._constant(value)
        if isinstance(value, tuple | list):
            return [self._parameter(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, Mapping):
            kept = []
            for key in sorted(value, key=str):
                if _NOT_COMPUTATION.search(str(key)):
                    self.attachments.append(_hashable(value[key]))
                elif key != "name":
                    kept.append((key, self._parameter(value[key])))
            return kept
        if not isinstance(value, type) and (callable(value) or hasattr(value, "call_wrapped")):
            return None  # such as the rule of a custom derivative, which has been applied by now
        return _ADDRESS.sub("", repr(value))


def sha256(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def opened(jaxpr: ClosedJaxpr | Jaxpr) -> Jaxpr:
    return cast(Jaxpr, getattr(jaxpr, "jaxpr", jaxpr))


def nested_jaxprs(
    closed: ClosedJaxpr | Jaxpr, skip: Callable[[JaxprEqn], bool] = lambda _: False
) -> Iterator[Jaxpr]:
    """A jaxpr and those inside it at any depth, except in the equations to `skip`."""
    jaxpr = opened(closed)
    yield jaxpr
    for equation in itertools.filterfalse(skip, jaxpr.eqns):
        for inner in jaxprs_in_params(equation.params):
            yield from nested_jaxprs(inner, skip)
