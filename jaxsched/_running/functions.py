"""A study's `init`, `step` and `measure`: traced afresh, and checked before any training.

The rest of a study sees a state only as a flat list of arrays. `StateLayout` converts between that
and the user's own pytree.
"""

import dataclasses
import functools
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval
from jax.sharding import Mesh, NamedSharding

from jaxsched._core import Array, PyTree, is_key, is_record, is_traced
from jaxsched._running.callbacks import reads_data_from_a_callback
from jaxsched._running.tracing import (
    Fingerprint,
    TraceScope,
    UserFunction,
    opened,
    reused,
    shapes_of,
    trace,
)

State: TypeAlias = list[jax.Array]  # the arrays of one state, or of many along a leading axis
T = TypeVar("T")

_BUILD_IT_IN_STEP = (
    "Build the optimizer inside step, from its values. For one that is kept, as in a TrainState,"
    " use optax.inject_hyperparams and set the rate in step with optax.tree_utils.tree_set."
)
_PASS_BATCHES = "Pass the data as batches=, and take it as step(state, values, index, batch)."
_PASS_MESH = "If the model is sharded, pass its mesh to study as mesh=."


@dataclasses.dataclass(frozen=True)
class StateLayout:
    """How a state is taken apart into arrays. A random key is held as its raw data."""

    structure: jax.tree_util.PyTreeDef
    names: list[str]  # of all leaves
    static: dict[int, object]  # the leaves that are no arrays, such as an activation function
    key_kinds: dict[int, object]  # the `jax.random.key_impl` of each leaf that is a key

    @staticmethod
    def of(state: PyTree) -> "StateLayout":
        named, structure = jax.tree.flatten_with_path(state)
        leaves = list(enumerate(leaf for _, leaf in named))
        is_static = _static_leaves(state)
        return StateLayout(
            structure,
            names=[jax.tree_util.keystr(path) for path, _ in named],
            static={index: leaf for index, leaf in leaves if is_static[index]},
            key_kinds={index: jax.random.key_impl(leaf) for index, leaf in leaves if is_key(leaf)},
        )

    @property
    def array_names(self) -> list[str]:
        return [name for index, name in enumerate(self.names) if index not in self.static]

    def flatten(self, state: PyTree) -> State:
        leaves = [x for index, x in enumerate(jax.tree.leaves(state)) if index not in self.static]
        return [jax.random.key_data(x) if is_key(x) else jnp.asarray(x) for x in leaves]

    def unflatten(self, arrays: Sequence[Array]) -> PyTree:
        remaining = iter(arrays)

        def leaf(index: int) -> object:
            if index in self.key_kinds:
                return jax.random.wrap_key_data(next(remaining), impl=self.key_kinds[index])  # type: ignore[arg-type]
            return self.static[index] if index in self.static else next(remaining)

        return jax.tree.unflatten(self.structure, map(leaf, range(len(self.names))))

    def require_kept(self, state: PyTree) -> None:
        """Check that what `step` returned differs from what it was given only in its arrays."""
        leaves, structure = jax.tree.flatten(state)
        difference = _first_difference(self.structure, structure)
        for index, old in () if difference else self.static.items():
            if is_traced(leaves[index]) or leaves[index] != old:
                difference = f"It changed state{self.names[index]}, which is no array."
        if difference:
            raise TypeError(
                f"study: step must return a state of the structure that init gives. {difference}"
            )


def _static_leaves(state: PyTree) -> list[bool]:
    """Which leaves are no arrays. A Python number counts as an array, except in an Equinox module.

    There, as in Equinox's own `filter_jit`, it is a setting such as the rate of a dropout.
    """
    module = getattr(sys.modules.get("equinox"), "Module", ())
    flags = []
    for part in jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, module)):
        numbers = () if isinstance(part, module) else (int, float, complex)
        arrays = (jax.Array, np.ndarray, np.generic, *numbers)
        flags += [not isinstance(leaf, arrays) for leaf in jax.tree.leaves(part)]
    return flags


def _first_difference(given: jax.tree_util.PyTreeDef, returned: jax.tree_util.PyTreeDef) -> str:
    if given == returned:
        return ""
    ours, theirs = given.node_data(), returned.node_data()
    if ours == theirs and len(given.children()) == len(returned.children()):
        return next(filter(None, map(_first_difference, given.children(), returned.children())))
    if ours and theirs and ours[0] is theirs[0] and ours[0] not in (dict, list, tuple):
        return f"It changed a static field of {ours[0].__name__}. {_BUILD_IT_IN_STEP}"
    return f"It was given {given!s:.300}, and returned {returned!s:.300}."


class Inputs(NamedTuple):
    """Examples of what the functions are given."""

    run: PyTree  # one run, with its schedules
    batch: tuple[PyTree, ...]  # one data batch, or nothing if the study has none
    shared: tuple[PyTree, ...]


class Functions:
    """The user's three functions on flat states. `mesh` is the user's own, if the study has one."""

    layout: StateLayout

    def __init__(
        self,
        init: UserFunction,
        step: UserFunction,
        measure: UserFunction,
        inputs: Inputs,
        mesh: Mesh | None,
    ) -> None:
        self._init, self._step, self._measure, self._mesh = init, step, measure, mesh
        self.scope = TraceScope()
        self.step, self.measure = jax.jit(self._flat_step), jax.jit(self._flat_measure)

        rate = np.zeros((), jax.dtypes.result_type(float))
        values = jax.tree.map(lambda x: rate if is_record(x) else x, inputs.run, is_leaf=is_record)
        batch, shared = shapes_of((inputs.batch, inputs.shared), keep_shardings=mesh is not None)
        self._step_arguments = *shapes_of((values, np.int32(0))), batch, shared
        try:
            programs = self._in_scope(self.scope, self._trace_all)
        except (RuntimeError, ValueError, NameError) as error:
            if mesh is None and "mesh" in str(error).lower():
                error.add_note(f"study: {_PASS_MESH}")
            raise
        self.measurement_shapes: PyTree = programs[2].out_info
        self._traced_step = programs[1]

        _warn_of_unused_schedules(self._traced_step, len(self.state_shapes), inputs.run)
        if _closed_over_tracers(self._traced_step):
            raise TypeError(f"study: step uses a value that init closed over. {_BUILD_IT_IN_STEP}")
        if reads_data_from_a_callback(self._traced_step):
            raise ValueError(
                "study: step uses what an io_callback returns, or a pure_callback that is not pure."
                " That is called once for each branch and in no fixed order, so the runs would not"
                f" see the same data. {_PASS_BATCHES}"
            )
        self.traces = programs
        self.fingerprint = Fingerprint.of(*programs)
        if mesh is None and _shards_arrays(self.fingerprint):
            raise ValueError(f"study: the functions shard their arrays over a mesh. {_PASS_MESH}")

    def init(self, values: PyTree, shared: tuple[PyTree, ...]) -> State:
        arrays = self.layout.flatten(self._init(values, *shared))
        return [
            jnp.asarray(x, like.dtype) for x, like in zip(arrays, self.state_shapes, strict=True)
        ]

    @property
    def state_bytes(self) -> int:
        return sum(math.prod(like.shape) * like.dtype.itemsize for like in self.state_shapes)

    def compiled(self, build: Callable[["Functions", Mesh], T], mesh: Mesh) -> T:
        """The programs that `build` makes of these functions, now or in an earlier call."""

        def checked_and_built() -> T:
            self._refuse_data_from_python()
            return build(self, mesh)

        key = self._init, self._step, self._measure, self.fingerprint, build, mesh
        return reused(key, checked_and_built)

    def _flat_step(
        self, state: State, values: PyTree, index: jax.Array, batch: PyTree, shared: PyTree
    ) -> State:
        new = self._step(self.layout.unflatten(state), values, index, *batch, *shared)
        self.layout.require_kept(new)
        return self.layout.flatten(new)

    def _flat_measure(self, state: State, shared: PyTree) -> PyTree:
        return self._measure(self.layout.unflatten(state), *shared)

    def _in_scope(self, scope: TraceScope, action: Callable[[], T]) -> T:
        if self._mesh is not None:
            return scope.bind(action, self._mesh)()
        with scope.entered():
            return action()

    def _trace_all(self) -> list[jax.stages.Traced]:
        values, _, _, shared = self._step_arguments

        def first_state(values: PyTree, shared: PyTree) -> State:
            state = self._init(values, *shared)
            self.layout = StateLayout.of(state)
            if not self.layout.array_names:
                raise TypeError(
                    f"study: init returned {state!r}: return the state that step goes on from."
                )
            return self.layout.flatten(state)

        init = trace(first_state, values, shared)
        self.state_shapes: list[jax.ShapeDtypeStruct] = init.out_info
        step = self.step.trace(self.state_shapes, *self._step_arguments)
        if any(like.weak_type for like in self.state_shapes):
            self.state_shapes = list(map(_with_settled_dtype, self.state_shapes, step.out_info))
            step = self.step.trace(self.state_shapes, *self._step_arguments)
        for name, old, new in zip(
            self.layout.array_names, self.state_shapes, step.out_info, strict=True
        ):
            if (old.dtype, old.shape) != (new.dtype, new.shape):
                raise TypeError(
                    f"study: step turns state{name} from {old.dtype}{list(old.shape)} into"
                    f" {new.dtype}{list(new.shape)}: have init give it the dtype and shape that"
                    " step keeps."
                )
        return [init, step, self.measure.trace(self.state_shapes, shared)]

    def _refuse_data_from_python(self) -> None:
        """`next(iterator)` in `step` runs only while tracing, and gives each trace other data."""
        trace_again = functools.partial(self.step.trace, self.state_shapes, *self._step_arguments)
        again = self._in_scope(TraceScope(), trace_again)
        if Fingerprint.of(again).numbers != Fingerprint.of(self._traced_step).numbers:
            raise ValueError(
                "study: two traces of step hold different numbers, as when it calls next(iterator)"
                " or NumPy's random functions. Python code in step runs only while it is traced, so"
                f" every update would see the same data. {_PASS_BATCHES}"
            )


def _with_settled_dtype(
    old: jax.ShapeDtypeStruct, new: jax.ShapeDtypeStruct
) -> jax.ShapeDtypeStruct:
    """As in `lax.scan`, a Python number in the state takes the dtype that `step` gives it."""
    if not old.weak_type:
        return old
    number = np.zeros((), old.dtype).item()
    return old.update(dtype=jnp.result_type(number, new.dtype), weak_type=False)


def _closed_over_tracers(program: jax.stages.Traced) -> int:
    """How many values of another trace the program uses. JAX makes them its first inputs."""
    return len(opened(program.jaxpr).invars) - len(jax.tree.leaves(program.args_info))


def _warn_of_unused_schedules(step: jax.stages.Traced, state_size: int, run: PyTree) -> None:
    jaxpr = opened(step.jaxpr)
    _, is_used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    first_value = _closed_over_tracers(step) + state_size  # each of the run's values is one input
    for index, (path, part) in enumerate(jax.tree.leaves_with_path(run, is_leaf=is_record)):
        if is_record(part) and not is_used[first_value + index]:
            warnings.warn(
                f"study: values{jax.tree_util.keystr(path)} has no effect on step, so no run"
                f" follows that schedule. {_BUILD_IT_IN_STEP}",
                stacklevel=4,
            )


def _shards_arrays(fingerprint: Fingerprint) -> bool:
    attached = jax.tree.leaves(fingerprint.attachments)
    return any(isinstance(part, NamedSharding) and any(part.spec) for part in attached)
