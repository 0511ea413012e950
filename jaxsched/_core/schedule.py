"""The base class of all schedules."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Annotated, Any, ClassVar, TypeAlias, cast

import jax
import jax.numpy as jnp

from jaxsched._core import registry
from jaxsched._core.arrays import Number
from jaxsched._core.batches import as_record
from jaxsched._core.calling import call_schedule
from jaxsched._core.children import Child, Children
from jaxsched._core.fields.kinds import Kind
from jaxsched._core.fields.shareable import without_shares
from jaxsched._core.lengths import Length, length_from_fields
from jaxsched._core.record import Record
from jaxsched._core.stages import Stage, stages_from_fields
from jaxsched._core.structure import is_view

Formula: TypeAlias = Callable[[Any, jax.Array], Number]


class Schedule(Record):
    """A pure function of the step, and an immutable pytree of its hyperparameters.

    To write one, declare its fields, its `formula`, and if it has rules between fields
    `__check_init__`. The constructor, `repr`, equality, pickles, configs and batches follow. The
    built-in classes are written the same way.

    >>> class HalvingRate(Schedule):
    ...     peak_value: js.Value
    ...     every: js.Count = 100
    ...
    ...     def formula(self, step):
    ...         return self.peak_value * 0.5 ** (step // self.every)
    >>> float(HalvingRate(peak_value=1)(200))
    0.25
    """

    _kind: ClassVar[Kind] = Child()

    def __init_subclass__(cls, *, internal: bool = False) -> None:
        super().__init_subclass__()
        if "__call__" in vars(cls):
            raise TypeError(f"{cls.__name__}: define formula(self, step), and not __call__.")
        if "formula" in vars(cls):
            if cls._stages is not Schedule._stages and "_stages" not in vars(cls):
                raise TypeError(
                    f"{cls.__name__}: the formula of a built-in schedule cannot be overridden, or"
                    " the reports would describe the old one. Subclass jaxsched.Schedule and hold"
                    " the built-in one in a field."
                )
            cls.formula = _callable_from_outside(vars(cls)["formula"])  # type: ignore[method-assign, assignment]
        if cls.formula is not Schedule.formula:
            registry.register(cls, internal=internal)
        cls.__tyro_markers__ = _TyroMarkers(cls)  # type: ignore[attr-defined]

    def __check_init__(self) -> None:
        """Rules between fields: raise an error where one is broken. Each base class's runs too.

        The fields are plain values, with percentages worked out. It runs for each item of a batch.
        A traced field cannot be checked, so once the method reads one, the rest of it is skipped.
        """
        if type(self).formula is Schedule.formula:
            raise TypeError(f"{type(self).__name__} has no formula: define formula(self, step).")

    def formula(self, step: jax.Array) -> Number:
        """The value at one step. Define this; to get a value, call the schedule itself.

        Numeric fields are JAX float arrays, with percentages worked out. Flags and choices are
        plain Python values, and an absent optional field is None.

        Args:
            step: a float, never negative. jaxsched tracks the exact step beside it. So below
                `2**31`, no rounding affects comparisons, `+`, `-`, `*`, `//` and `%` with counts,
                or a call of another schedule.
        """
        raise NotImplementedError

    def __call__(self, step: jax.typing.ArrayLike | Sequence[float]) -> jax.Array:
        """The value at a step.

        Args:
            step: a 0-based step, or a list or an array of them, which gives values of its shape.
        """
        return call_schedule(self, step)

    def _stages(self) -> list[Stage]:
        """The stages, for the reports. Each replaces earlier ones that start at or after it."""
        return stages_from_fields(self)

    def _length(self) -> Length:
        """Where the schedule ends. `length_of` has the rules."""
        return length_from_fields(self)

    def _repr_html_(self) -> str | None:
        return _import_later("_report.notebook").as_html(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> object:
        return _import_later("_config.for_pydantic").schema_of(cls)

    __array_ufunc__ = None  # so that `np.float32(2) * schedule` reaches `__rmul__`

    def __add__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(self, "add", other)

    def __radd__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(other, "add", self)

    def __sub__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(self, "subtract", other)

    def __rsub__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(other, "subtract", self)

    def __mul__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(self, "multiply", other)

    def __rmul__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(other, "multiply", self)

    def __truediv__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(self, "divide", other)

    def __rtruediv__(self, other: ScheduleOrNumber) -> Schedule:
        return _combine(other, "divide", self)

    def __neg__(self) -> Schedule:
        return _combine(-1, "multiply", self)

    def __round__(self) -> Callable[[jax.typing.ArrayLike], jax.Array]:
        """A function of the step that gives the values as int32, as for a batch size.

        A half goes to the even number, as in Python's `round`. The function can be pickled, and
        passed to `jit` and `vmap`.

        >>> round(js.Ramp(init_value=1, end_value=4, steps=4))(range(5)).tolist()
        [1, 2, 2, 3, 4]
        """
        return jax.tree_util.Partial(_rounded_value, self)


def _rounded_value(schedule: Schedule, step: jax.typing.ArrayLike) -> jax.Array:
    return jnp.round(schedule(step)).astype(jnp.int32)


@dataclasses.dataclass(frozen=True)
class _TyroMarkers:
    """The markers that `tyro.conf.configure` would set. They are lazy, as tyro is optional."""

    cls: type

    def __iter__(self) -> Iterator[object]:
        yield _import_later("_config.for_tyro").marker_of(self.cls)


Schedule.__tyro_markers__ = _TyroMarkers(Schedule)  # type: ignore[attr-defined]

ScheduleLike: TypeAlias = Annotated[Schedule | Callable[[Any], Any], Child()]
"""A schedule, or a plain function of the step."""

Schedules: TypeAlias = Annotated[Sequence[ScheduleLike], Children(Child())]
"""A field that holds a list of at least one schedule or function of the step."""

ScheduleOrNumber: TypeAlias = ScheduleLike | Number


def resolve(schedule: ScheduleLike) -> Schedule:
    """The same schedule with plain numbers in place of its percentages.

    Args:
        schedule: a schedule or a batch. The percentages of inner schedules are resolved too.

    >>> js.resolve(js.WarmupCosine(peak_value=0.1, warmup_steps="5%", total_steps=1000))
    WarmupCosine(peak_value=0.1, total_steps=1000, warmup_steps=50)
    """
    return without_shares(as_schedule(schedule, "resolve"))


def as_schedule(given: object, caller: str, name: str = "schedule") -> Schedule:
    """An argument that may be a plain function of the step, as a schedule."""
    return cast(Schedule, as_record(given, caller, name))


def _callable_from_outside(formula: Formula) -> Formula:
    """Make a direct `schedule.formula(step)` give the same as `schedule(step)`.

    A formula needs its fields as arrays, and only a call of the schedule provides those.
    """

    @functools.wraps(formula)
    def method(self: Schedule, step: jax.Array) -> Number:
        return formula(self, step) if is_view(self) else self(step)

    return method


def _import_later(module: str) -> ModuleType:
    """Import a higher layer of the package when a notebook, pydantic or tyro calls its hook."""
    return importlib.import_module(f"jaxsched.{module}")


def _combine(left: ScheduleOrNumber, operation: str, right: ScheduleOrNumber) -> Schedule:
    # By name, because the catalogue is built on this module.
    sides = (side if callable(side) else registry.find("Constant")(side) for side in (left, right))
    return registry.find("Arithmetic")(*sides, operation=operation)
